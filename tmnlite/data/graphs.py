"""Who may influence whom: directed graphs as edge lists, and the ways to draw them.

One graph holds many scenes and steps side by side. `group` (nodes,) never decreases, and nodes
with the same value share a scene and a time. No edge leaves its group.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array, indices, shaped
from tmnlite.data.windows import ranges
from tmnlite.errors import InputError
from tmnlite.fast.jit import in_place, kernel, scalar

# Distances this close count as tied, so that rounding never decides who is a neighbour.
RELATIVE_SLACK, ABSOLUTE_SLACK = 1e-4, 1e-6
MOST_EDGES = 20_000_000
SLANT = (
    0.719,
    0.531,
    0.447,
)  # the direction of the search: one that roads and rows seldom lie across


class _Graph(NamedTuple):
    nodes: int
    sender: Array  # (edges,)
    receiver: Array  # (edges,)


class Graph(_Graph):
    """Edge e carries a message from node sender[e] to node receiver[e]."""

    def __new__(cls, nodes: int, sender: ArrayLike, receiver: ArrayLike) -> Self:
        sender = indices("sender", sender, (None,), nodes)
        receiver = indices("receiver", receiver, sender.shape, nodes)
        return super().__new__(cls, int(nodes), sender, receiver)

    @property
    def edges(self) -> int:
        return len(self.sender)

    def part(self, nodes: slice, edges: slice) -> "Graph":
        """These nodes, numbered from zero, with these edges among them."""
        first = nodes.start
        return Graph(nodes.stop - first, self.sender[edges] - first, self.receiver[edges] - first)


def side_by_side(graphs: Sequence[Graph]) -> Graph:
    """One graph of all the nodes and edges, in the order given."""
    if len(graphs) == 1:
        return graphs[0]
    first = np.cumsum([0] + [graph.nodes for graph in graphs])
    sender = np.concatenate([graph.sender + first[k] for k, graph in enumerate(graphs)])
    receiver = np.concatenate([graph.receiver + first[k] for k, graph in enumerate(graphs)])
    return Graph(int(first[-1]), sender, receiver)


def given(nodes: int, sender: Array, receiver: Array) -> Graph:
    """These edges, once each and without loops, in order of receiver and then sender.

    Every graph drawn here has its edges in that order.
    """
    pairs = np.sort((receiver * nodes + sender)[sender != receiver])
    receiver, sender = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(nodes, 1))
    return Graph(nodes, sender, receiver)


def complete(group: Array) -> Graph:
    """Every node hears every other in its group."""
    first = np.searchsorted(group, group)
    size = np.searchsorted(group, group, "right") - first
    _refuse_beyond_limit(size.sum())
    sender, receiver = ranges(first, size), np.repeat(np.arange(len(group)), size)
    return Graph(len(group), sender[sender != receiver], receiver[sender != receiver])


def within(position: Array, group: Array, radius: float) -> Graph:
    """Every node hears those of its group that are no further off than `radius`."""
    return near(position, group, 0, float(radius))


def nearest(position: Array, group: Array, k: int) -> Graph:
    """Every node hears the k nearest of its group, and all who tie for k-th place."""
    return near(position, group, k, np.inf)


def near(position: Array, group: Array, k: int, radius: float) -> Graph:
    """The k nearest within `radius` or, if k is 0, all within it."""
    position = shaped("position", position, (len(position), position.shape[-1]), np.float64)
    group = shaped("group", group, (len(position),), np.int64)
    room = 8 * len(group)
    while True:  # twice at most: a search that runs out of room tells how much it needs
        sender, receiver = np.empty(room, np.int64), np.empty(room, np.int64)
        edges = _search(position, group, k, radius, MOST_EDGES, sender, receiver)
        _refuse_beyond_limit(edges)
        if edges <= room:
            return Graph._make((len(group), sender[:edges], receiver[:edges]))  # needs no check
        room = edges


@kernel
def _search(
    position: Array, group: Array, k: int, radius: float, most: int, sender: Array, receiver: Array
) -> int:
    """Fill in the edges, and count them. Each group is first put in order along one direction."""
    n, edges, first = len(group), 0, 0
    order, place, found = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    x, number, square, best = np.empty(n), np.empty(n), np.empty(n), np.empty(min(k, n))
    while first < n and edges <= most:
        stop = first + 1
        while stop < n and group[stop] == group[first]:
            stop += 1
        row = order[first:stop]
        for i in range(first, stop):
            order[i], number[i], x[i] = i, i, 0
            for d in range(min(position.shape[1], len(SLANT))):
                x[i] += SLANT[d] * position[i, d]
        _sort(row, x)
        for rank in range(len(row)):
            place[row[rank]] = rank
        for i in range(first, stop):
            heard = found[: _around(position, x, row, place[i], radius, best, square, found)]
            if edges + len(heard) <= len(sender):
                _sort(heard, number)
                for e in range(len(heard)):
                    sender[edges + e], receiver[edges + e] = heard[e], i
            edges += len(heard)
            if edges > most:
                break
        first = stop
    return edges


@scalar
def _around(
    position: Array,
    x: Array,  # each node's coordinate along that direction
    row: Array,  # the group's nodes, in order of x
    rank: int,
    radius: float,
    best: Array,  # room for the k least squared distances
    square: Array,  # and for each node's
    found: Array,
) -> int:
    """Put the neighbours of node row[rank] in `found`, and count them.

    Walk outwards on both sides, until x alone is further off than the k-th nearest so far.
    """
    i, limit, count = row[rank], _with_slack(radius) ** 2, 0
    best.fill(np.inf)
    for step in range(1, len(row)):
        in_reach = False
        for other in (rank - step, rank + step):
            if 0 <= other < len(row) and (x[row[other]] - x[i]) ** 2 < limit:
                in_reach, j, total = True, row[other], 0.0
                for d in range(position.shape[1]):
                    total += (position[j, d] - position[i, d]) ** 2
                if total < limit:
                    found[count], square[j], count = j, total, count + 1
                    for m in range(len(best)):  # keeps `best` in rising order
                        best[m], total = min(best[m], total), max(best[m], total)
                    if len(best):
                        limit = min(limit, _with_slack(np.sqrt(best[-1])) ** 2)
        if not in_reach:
            break
    kept = 0
    for m in range(count):
        found[kept] = found[m]
        kept += square[found[m]] < limit
    return kept


@in_place
def _sort(nodes: Array, key: Array) -> None:
    """Put `nodes` in order of key[node]. Shell's sort is quick on few, and good enough on many."""
    gap = len(nodes)
    while gap > 1:
        gap = gap // 3 + 1 if gap > 8 else 1
        for n in range(gap, len(nodes)):
            node, slot = nodes[n], n
            while slot >= gap and key[nodes[slot - gap]] > key[node]:
                nodes[slot], slot = nodes[slot - gap], slot - gap
            nodes[slot] = node


@scalar
def _with_slack(distance: float) -> float:
    return distance * (1 + RELATIVE_SLACK) + ABSOLUTE_SLACK


def _refuse_beyond_limit(edges: int) -> None:
    if edges > MOST_EDGES:
        raise InputError(
            f"the graph would have over {MOST_EDGES:,} edges; use graph=nearest or a smaller "
            "radius, and check that thousands of agents do not share one position"
        )
