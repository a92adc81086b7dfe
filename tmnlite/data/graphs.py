"""Who may influence whom: directed graphs as edge lists, and the ways to draw them.

One graph holds many scenes and steps side by side. `group` (nodes,) never decreases, and nodes
with the same value share a scene and a time. No edge leaves its group.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import cKDTree

from tmnlite.arrays import Array, indices
from tmnlite.data.windows import ranges
from tmnlite.errors import InputError

# Distances this close count as tied, so that rounding never decides who is a neighbour.
RELATIVE_SLACK, ABSOLUTE_SLACK = 1e-4, 1e-6
MOST_EDGES = 20_000_000


class Graph:
    """Edge e carries a message from node sender[e] to node receiver[e]."""

    def __init__(self, nodes: int, sender: ArrayLike, receiver: ArrayLike) -> None:
        self.nodes = nodes
        self.sender = indices("sender", sender, (None,), nodes)  # (edges,)
        self.receiver = indices("receiver", receiver, self.sender.shape, nodes)  # (edges,)
        self.edges = len(self.sender)
        # (edges,) each edge's share of its receiver's mean
        self.share = 1 / np.bincount(self.receiver, minlength=nodes)[self.receiver]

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
    first, size = _extent(group)
    _refuse_beyond_limit(size.sum())
    sender, receiver = ranges(first, size), np.repeat(np.arange(len(group)), size)
    return Graph(len(group), sender[sender != receiver], receiver[sender != receiver])


def within(position: Array, group: Array, radius: float) -> Graph:
    """Every node hears those of its group that are no further off than `radius`."""
    tree, _ = _tree(position, group)
    radius = min(radius, _diameter(position))
    if (_extent(group)[1].sum()) > MOST_EDGES:
        _refuse_beyond_limit(tree.count_neighbors(tree, _with_slack(radius)))
    one, other = tree.query_pairs(_with_slack(radius), output_type="ndarray").T
    return given(len(group), np.concatenate([one, other]), np.concatenate([other, one]))


def nearest(position: Array, group: Array, k: int) -> Graph:
    """Every node hears the k nearest of its group, and all who tie for k-th place."""
    if _extent(group)[1].max(initial=0) <= k + 1:
        return complete(group)
    tree, beyond = _tree(position, group)
    senders, receivers = [], []
    asking, asked = np.arange(len(group)), k + 2  # itself, k others, and one to show a tie
    while len(asking):
        _refuse_beyond_limit(len(asking) * asked)
        distance, found = tree.query(tree.data[asking], asked, distance_upper_bound=beyond)
        kept = (distance <= _with_slack(distance[:, k, None])) & (distance < beyond)
        more = kept[:, -1].copy()  # the tie may go on, so these ask again for more
        kept[more] = False
        senders.append(found[kept])
        receivers.append(np.repeat(asking, kept.sum(axis=1)))
        asking, asked = asking[more], 4 * asked
    return given(len(group), np.concatenate(senders), np.concatenate(receivers))


def _tree(position: Array, group: Array) -> tuple[cKDTree, float]:
    """One KD-tree for all groups, and a distance that exceeds any within a group.

    An extra coordinate sets the groups further apart than that.
    """
    beyond = 2 * _diameter(position)
    points = np.column_stack([position, 2 * beyond * np.cumsum(np.diff(group, prepend=0) != 0)])
    return cKDTree(points, balanced_tree=False), beyond


def _diameter(position: Array) -> float:
    """No two positions are as far apart as this."""
    return 2 * float(np.ptp(position)) + 1 if len(position) else 1.0


def _extent(group: Array) -> tuple[Array, Array]:
    """For each node, the first node of its group and the group's size."""
    first = np.searchsorted(group, group)
    return first, np.searchsorted(group, group, "right") - first


def _with_slack(distance: Array | float) -> Array | float:
    return distance * (1 + RELATIVE_SLACK) + ABSOLUTE_SLACK


def _refuse_beyond_limit(edges: int) -> None:
    if edges > MOST_EDGES:
        raise InputError(
            f"the graph would have over {MOST_EDGES:,} edges; use graph=nearest or a smaller "
            "radius, and check that thousands of agents do not share one position"
        )
