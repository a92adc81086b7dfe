"""What each agent sees of itself and of its neighbours, in its own frame.

    own  (nodes, own_size)   a node's own motion
    a    (edges, edge_size)  sender j as receiver i sees it; a[:, pose] says where j is and faces

Nothing here changes when the whole scene is turned or moved.
"""

from typing import NamedTuple, Protocol

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import Graph
from tmnlite.fast.jit import in_place, scalar
from tmnlite.fast.vector import Vector, xyz
from tmnlite.layers.vectors import add_to, direction, put, to_local, to_local_backward, vector

TOUCHING = 0.02  # of the reach; nearer than this, the direction to a neighbour fades out
NEAR = 8.0  # closeness runs from NEAR to -NEAR: wide enough for sharp rules to be learnt quickly
CUE_SOFTNESS = 0.05  # where the neighbours' directions cancel to less, the cue fades out
VECTORS = 5  # on each edge


class Motion(NamedTuple):
    """The state of some nodes, or a gradient with respect to it. All float64."""

    position: Array  # (nodes, D) p
    velocity: Array  # (nodes, D) u
    trend: Array  # (nodes, trends, D) recent changes of velocity, summed with different decays
    axes: Array  # (nodes, D, D) Qᵀ, whose rows are the axes

    def part(self, nodes: slice) -> "Motion":
        return Motion(*[array[nodes] for array in self])

    def zeros(self) -> "Motion":
        """For a gradient to be added to."""
        return Motion(*[np.zeros(array.shape) for array in self])


class Features(Protocol):
    """A way to describe nodes and edges. Nothing is checked."""

    own_size: int
    velocity_size: int  # the first part of `own`, which is all that the encoder reads of it
    edge_size: int
    pose: slice

    def fill(self, motion: Motion, graph: Graph, own: Array, a: Array) -> None: ...

    def fill_backward(
        self, d_own: Array, da: Array, motion: Motion, graph: Graph, dmotion: Motion
    ) -> None:
        """Add to `dmotion`."""


class ContinuousFeatures:
    """Features without angles, so without jumps. With r = p_j - p_i and ρ = |r| / reach:

        own = Q_iᵀ [u_i, trend_i]
        a   = [NEAR (1 - ρ) / (1 + ρ),
               Q_iᵀ [r / (reach + |r|), ahead_j, direction(r), u_j - u_i, u_i]]

    Distances are squeezed into a fixed range, so a far-off neighbour cannot swamp the network.
    """

    def __init__(self, dimensions: int, trends: int, reach: float) -> None:
        self.velocity_size, self.own_size = dimensions, (1 + trends) * dimensions
        self.edge_size, self.pose = 1 + VECTORS * dimensions, slice(0, 1 + 2 * dimensions)
        self.reach = float(reach)

    def fill(self, motion: Motion, graph: Graph, own: Array, a: Array) -> None:
        _features(*motion, graph.sender, graph.receiver, self.reach, own, a)

    def fill_backward(
        self, d_own: Array, da: Array, motion: Motion, graph: Graph, dmotion: Motion
    ) -> None:
        edges, dvectors = (graph.sender, graph.receiver), np.empty((VECTORS, 3))
        _features_backward(d_own, da, *motion, *edges, self.reach, dvectors, *dmotion)


@scalar
def _slot(first: int, k: int, D: int) -> slice:
    """The k-th of the vectors that lie end to end in a row, from column `first` on."""
    return slice(first + k * D, first + (k + 1) * D)


@scalar
def _lengths(r: Vector, reach: float) -> tuple[float, float, float]:
    """|r|, and the factors that make r / (reach + |r|) and direction(r) of r."""
    square = r @ r
    distance = np.sqrt(square)
    return distance, 1 / (reach + distance), distance / (square + (TOUCHING * reach) ** 2)


@in_place
def _features(
    p: Array, u: Array, trend: Array, axes: Array, sender: Array, receiver: Array, reach: float,
    own: Array, a: Array,
) -> None:  # fmt: skip
    D = p.shape[1]
    for i in range(len(p)):
        for k in range(1 + trend.shape[1]):
            v = vector(trend[i, k - 1] if k else u[i])
            put(own[i, _slot(0, k, D)], to_local(axes[i], v))
    for e in range(len(a)):
        j, i = sender[e], receiver[e]
        r, u_i = vector(p[j]) - vector(p[i]), vector(u[i])
        distance, squeeze, to_unit = _lengths(r, reach)
        a[e, 0] = NEAR * (reach - distance) * squeeze
        vectors = squeeze * r, vector(axes[j, 0]), to_unit * r, vector(u[j]) - u_i, u_i
        for k in range(VECTORS):
            put(a[e, _slot(1, k, D)], to_local(axes[i], vectors[k]))


@in_place
def _features_backward(
    d_own: Array, da: Array,
    p: Array, u: Array, trend: Array, axes: Array, sender: Array, receiver: Array, reach: float,
    dvectors: Array, dp: Array, du: Array, dtrend: Array, daxes: Array,
) -> None:  # fmt: skip
    """Adds to dp, du, dtrend and daxes. dvectors serves each edge in turn."""
    D = p.shape[1]
    for i in range(len(p)):
        for k in range(1 + trend.shape[1]):
            v, dy = vector(trend[i, k - 1] if k else u[i]), vector(d_own[i, _slot(0, k, D)])
            add_to(dtrend[i, k - 1] if k else du[i], to_local_backward(dy, axes[i], v, daxes[i]))
    for e in range(len(da)):
        j, i = sender[e], receiver[e]
        r, u_i = vector(p[j]) - vector(p[i]), vector(u[i])
        distance, squeeze, to_unit = _lengths(r, reach)
        vectors = squeeze * r, vector(axes[j, 0]), to_unit * r, vector(u[j]) - u_i, u_i
        for k in range(VECTORS):
            dy = vector(da[e, _slot(1, k, D)])
            put(dvectors[k], to_local_backward(dy, axes[i], vectors[k], daxes[i]))
        doffset, dunit, dclosing = vector(dvectors[0]), vector(dvectors[2]), vector(dvectors[3])
        add_to(daxes[j, 0], vector(dvectors[1]))
        add_to(du[j], dclosing)
        add_to(du[i], vector(dvectors[4]) - dclosing)

        # The slopes in |r| of squeeze, closeness and to_unit are
        # -squeeze², -2 NEAR reach squeeze² and (below - 2 |r|²) / below².
        below = distance**2 + (TOUCHING * reach) ** 2
        ddistance = -(doffset @ r + 2 * NEAR * reach * da[e, 0]) * squeeze**2
        ddistance += (dunit @ r) * (below - 2 * distance**2) / below**2
        along = ddistance / distance if distance > 0 else 0.0  # the slope of |r| is r / |r|
        dr = squeeze * doffset + to_unit * dunit + along * r
        add_to(dp[j], dr)
        add_to(dp[i], -1.0 * dr)


def neighbour_cues(position: Array, velocity: Array, graph: Graph, reach: float) -> Array:
    """(nodes, 2, D) two directions that turn with the scene, to make up an incomplete frame.

    The first points at the neighbours. The second favours the near ones, and adds their velocity.
    """
    cues = np.zeros((len(position), 2, position.shape[1]))
    count = np.bincount(graph.receiver, minlength=graph.nodes)
    _cues(position, velocity, graph.sender, graph.receiver, count, reach, cues)
    return cues


@in_place
def _cues(
    p: Array, u: Array, sender: Array, receiver: Array, count: Array, reach: float, cues: Array
) -> None:
    for e in range(len(sender)):
        j, i = sender[e], receiver[e]
        r, share = vector(p[j]) - vector(p[i]), 1 / count[i]
        _, squeeze, to_unit = _lengths(r, reach)
        add_to(cues[i, 0], share * to_unit * r)
        add_to(cues[i, 1], share * ((to_unit - squeeze) * r + vector(u[j])))
    for i in range(len(p)):
        for k in range(2):
            put(cues[i, k], direction(vector(cues[i, k]), xyz(0.0, 0.0, 0.0), CUE_SOFTNESS))
