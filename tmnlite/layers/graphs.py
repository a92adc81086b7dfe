"""Who may influence whom: directed graphs as edge lists, and the ways to draw them.

One graph holds many scenes and steps side by side. `group` (nodes,) never decreases, and nodes
with the same value share a scene and a time. No edge leaves its group.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array, indices, shaped
from tmnlite.errors import InputError
from tmnlite.fast.jit import empty, kernel, scalar

# Distances this close count as tied, so that rounding never decides who is a neighbour.
RELATIVE_SLACK, ABSOLUTE_SLACK = 1e-4, 1e-6
LARGE_GROUP = 300  # nodes; up to here, comparing all pairs is quicker than building a KD-tree
MOST_EDGES = 20_000_000
TOO_MANY = (
    f"the graph would have over {MOST_EDGES:,} edges; use graph=nearest or a smaller radius, and "
    "check that thousands of agents do not share one position"
)


class _Graph(NamedTuple):
    nodes: int
    sender: Array  # (edges,)
    receiver: Array  # (edges,)


class Graph(_Graph):
    """Edge e carries a message from node sender[e] to node receiver[e].

    Every graph drawn here has its edges in order of receiver, and then of sender.
    """

    def __new__(cls, nodes: int, sender: ArrayLike, receiver: ArrayLike) -> Self:
        sender = indices("sender", sender, (None,), nodes)
        receiver = indices("receiver", receiver, sender.shape, nodes)
        return super().__new__(cls, int(nodes), sender, receiver)

    @property
    def edges(self) -> int:
        return len(self.sender)


def given(nodes: int, sender: Array, receiver: Array) -> Graph:
    """These edges, once each and without loops."""
    pairs = np.sort((receiver * nodes + sender)[sender != receiver])
    receiver, sender = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(nodes, 1))
    return Graph(nodes, sender, receiver)


def nearest(position: Array, group: Array, k: int, radius: float = np.inf) -> Graph:
    """Every node gets edges from the k nearest of its group, and all who tie for k-th place.

    They must be within `radius`. With k = 0, it gets edges from all who are.
    """
    position = shaped("position", position, (len(position), position.shape[-1]), np.float64)
    group = shaped("group", group, (len(position),), np.int64)
    return search(group, k, radius).forward(position, group)


def search(group: Array, k: int, radius: float) -> "AllPairs":
    """The quicker way to find neighbours in groups of these sizes."""
    kind = ByTree if any_larger(group, LARGE_GROUP) else AllPairs
    return kind(k, float(radius), MOST_EDGES)


def any_larger(group: Array, size: int) -> bool:
    """Whether some group has more than `size` nodes."""
    return len(group) > size and bool((group[size:] == group[:-size]).any())


class AllPairs(NamedTuple):
    k: int
    radius: float
    most: int  # edges

    @kernel
    def forward(self, position: Array, group: Array) -> Graph:
        (k, radius, most), n, first, stop = self, len(group), 0, 0
        square, least = empty(n, position), empty(k, position)  # |r|²: all, and the k least
        sender, receiver = [], []
        for i in range(n):
            if i == stop:  # its group is the nodes first to stop - 1
                first = i
                while stop < n and group[stop] == group[i]:
                    stop += 1
            for m in range(k):
                least[m] = np.inf
            for j in range(first, stop):
                total = np.inf if j == i else 0.0
                for d in range(position.shape[1]):
                    total += (position[j, d] - position[i, d]) ** 2
                square[j] = total
                if k and total < least[-1]:
                    for m in range(k):  # keeps `least` in rising order
                        least[m], total = min(least[m], total), max(least[m], total)
            limit = _with_slack(min(radius, np.sqrt(least[-1])) if k else radius) ** 2
            for j in range(first, stop):
                if square[j] < limit:
                    sender.append(j)
                    receiver.append(i)
            if len(sender) > most:
                raise InputError(TOO_MANY)
        return Graph(n, np.array(sender, np.int64), np.array(receiver, np.int64))


class ByTree(AllPairs):
    def forward(self, position: Array, group: Array) -> Graph:
        """Ask for a few neighbours each, and for more where even the last was near enough."""
        from scipy.spatial import KDTree

        (k, radius, most), across = self, float(np.linalg.norm(np.ptp(position, axis=0))) + 1
        apart = 2 * across * np.cumsum(np.diff(group, prepend=0) != 0)  # an axis to part the groups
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
            if sum(map(len, senders)) + unsure.sum() * count > most:
                raise InputError(TOO_MANY)
            asking, count = asking[unsure], 2 * count
        return given(len(group), np.concatenate(senders), np.concatenate(receivers))


@scalar
def _with_slack(distance: Any) -> Any:
    return distance * (1 + RELATIVE_SLACK) + ABSOLUTE_SLACK
