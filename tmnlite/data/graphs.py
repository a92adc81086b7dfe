"""Who may influence whom: directed graphs as edge lists, and the ways to draw them.

One graph holds many scenes and steps side by side. `group` (nodes,) never decreases, and nodes
with the same value share a scene and a time. No edge leaves its group.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array, indices, shaped
from tmnlite.data.windows import ranges
from tmnlite.errors import InputError
from tmnlite.fast.jit import kernel, scalar

# Distances this close count as tied, so that rounding never decides who is a neighbour.
RELATIVE_SLACK, ABSOLUTE_SLACK = 1e-4, 1e-6
MOST_EDGES = 20_000_000
LARGE_GROUP = 300  # nodes; up to here, comparing all pairs is quicker than building a KD-tree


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
        ends = self.sender[edges] - first, self.receiver[edges] - first
        return Graph._make((int(nodes.stop - first), *ends))


def given(nodes: int, sender: Array, receiver: Array) -> Graph:
    """These edges, once each and without loops, in order of receiver and then sender.

    Every graph drawn here has its edges in that order.
    """
    pairs = np.sort((receiver * nodes + sender)[sender != receiver])
    receiver, sender = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(nodes, 1))
    return Graph(nodes, sender, receiver)


def complete(group: Array) -> Graph:
    """Every node gets an edge from every other in its group."""
    first = np.searchsorted(group, group)
    size = np.searchsorted(group, group, "right") - first
    _refuse_beyond_limit(size.sum())
    sender, receiver = ranges(first, size), np.repeat(np.arange(len(group)), size)
    return Graph(len(group), sender[sender != receiver], receiver[sender != receiver])


def within(position: Array, group: Array, radius: float) -> Graph:
    """Every node gets edges from those of its group that are within `radius`."""
    return near(position, group, 0, float(radius))


def nearest(position: Array, group: Array, k: int) -> Graph:
    """Every node gets edges from the k nearest of its group, and all who tie for k-th place."""
    return near(position, group, k, np.inf)


def near(position: Array, group: Array, k: int, radius: float) -> Graph:
    """The k nearest within `radius` or, if k is 0, all within it."""
    position = shaped("position", position, (len(position), position.shape[-1]), np.float64)
    group = shaped("group", group, (len(position),), np.int64)
    if len(group) > LARGE_GROUP and (group[LARGE_GROUP:] == group[:-LARGE_GROUP]).any():
        return _by_tree(position, group, k, radius)
    edges, sender, receiver = _by_all_pairs(position, group, k, radius, MOST_EDGES)
    _refuse_beyond_limit(edges)
    return Graph._make((len(group), sender, receiver))  # needs no check


@kernel
def _by_all_pairs(
    position: Array, group: Array, k: int, radius: float, most: int
) -> tuple[int, Array, Array]:
    """The number of edges, and their senders and receivers. It gives up beyond `most`."""
    n, first, stop, edges = len(group), 0, 0, 0
    square, least = np.empty(n), np.empty(min(k, n))  # squared distances: all, and the k least
    sender, receiver = np.empty(8 * n, np.int64), np.empty(8 * n, np.int64)
    for i in range(n):
        if i == stop:  # its group is the nodes first to stop - 1
            first, stop = i, i + 1
            while stop < n and group[stop] == group[i]:
                stop += 1
        for m in range(len(least)):
            least[m] = np.inf
        for j in range(first, stop):
            total = np.inf if j == i else 0.0
            for d in range(position.shape[1]):
                total += (position[j, d] - position[i, d]) ** 2
            square[j] = total
            if k and total < least[-1]:
                for m in range(len(least)):  # keeps `least` in rising order
                    least[m], total = min(least[m], total), max(least[m], total)
        limit = _with_slack(min(radius, np.sqrt(least[-1])) if k else radius) ** 2
        if edges + stop - first > len(sender):
            sender, receiver = _longer(sender, edges, n), _longer(receiver, edges, n)
        for j in range(first, stop):
            sender[edges], receiver[edges] = j, i
            edges += square[j] < limit
        if edges > most:
            break
    return edges, sender[:edges], receiver[:edges]


@scalar
def _longer(array: Array, kept: int, more: int) -> Array:
    longer = np.empty(2 * kept + more, np.int64)
    for e in range(kept):
        longer[e] = array[e]
    return longer


def _by_tree(position: Array, group: Array, k: int, radius: float) -> Graph:
    """Ask for a few neighbours each, and for more where even the last of them was near enough."""
    from scipy.spatial import KDTree

    across = float(np.linalg.norm(np.ptp(position, axis=0))) + 1
    apart = 2 * across * np.cumsum(np.diff(group, prepend=0) != 0)  # an axis that parts the groups
    tree, asking = KDTree(np.column_stack([position, apart])), np.arange(len(group))
    senders, receivers, count = [], [], k + 2 if k else 16
    while len(asking):
        distance, found = tree.query(tree.data[asking], count)  # each finds itself too
        limit = np.minimum(distance[:, k, None] if k else np.inf, min(radius, across))
        inside = distance < _with_slack(limit)
        unsure = inside[:, -1].copy()
        inside[unsure] = False
        senders.append(found[inside])
        receivers.append(asking[np.nonzero(inside)[0]])
        _refuse_beyond_limit(sum(map(len, senders)) + int(unsure.sum()) * count)
        asking, count = asking[unsure], 2 * count
    return given(len(group), np.concatenate(senders), np.concatenate(receivers))


@scalar
def _with_slack(distance: Any) -> Any:
    return distance * (1 + RELATIVE_SLACK) + ABSOLUTE_SLACK


def _refuse_beyond_limit(edges: int) -> None:
    if edges > MOST_EDGES:
        raise InputError(
            f"the graph would have over {MOST_EDGES:,} edges; use graph=nearest or a smaller "
            "radius, and check that thousands of agents do not share one position"
        )
