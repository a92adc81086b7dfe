"""What each agent sees of itself and of its neighbours, in its own frame.

    own  (nodes, own_size)   a node's own motion
    a    (edges, edge_size)  sender j as receiver i sees it; a[:, pose] says where j is and faces

Nothing here changes when the whole scene is turned or moved.
"""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data.graphs import Graph
from tmnlite.jit import kernel
from tmnlite.layers.messages import IncomingMean
from tmnlite.layers.vectors import Direction, Turn

TOUCHING = 0.02  # of the reach; nearer than this, the direction to a neighbour fades out
NEAR = 8.0  # closeness runs from NEAR to -NEAR: wide enough for sharp rules to be learnt quickly
CUE_SOFTNESS = 0.05  # where the neighbours' directions cancel to less, the cue fades out
VECTORS = 5  # on each edge


class Motion(NamedTuple):
    """The state of some nodes, or a gradient with respect to it. All float64."""

    position: Array  # (nodes, D) p
    velocity: Array  # (nodes, D) u
    trend: Array  # (nodes, trends, D) recent changes of velocity, summed with different decays
    axes: Array  # (nodes, D, D) Qᵀ

    def part(self, nodes: slice) -> "Motion":
        return Motion(*(array[nodes] for array in self))

    def checked(self, nodes: int) -> "Motion":
        """The same, contiguous and with shapes that agree."""
        D = np.shape(self.position)[-1]
        shapes = (nodes, D), (nodes, D), (nodes, None, D), (nodes, D, D)
        return Motion(*map(shaped, self._fields, self, shapes, [np.float64] * 4))


class ContinuousFeatures:
    """Features without angles, so without jumps. With r = p_j - p_i and ρ = |r| / reach:

        own = Q_iᵀ [u_i, trend_i]
        a   = [NEAR (1 - ρ) / (1 + ρ),
               Q_iᵀ [r / (reach + |r|), ahead_j, direction(r), u_j - u_i, u_i]]

    Distances are squeezed into a fixed range, so a far-off neighbour cannot swamp the network.
    """

    def __init__(self, dimensions: int, trends: int, reach: float) -> None:
        self.velocity_size = dimensions  # the part of `own` that is not a trend
        self.own_size = (1 + trends) * dimensions
        self.edge_size = 1 + VECTORS * dimensions
        self.pose = slice(0, 1 + 2 * dimensions)
        self.reach = float(reach)
        self.turn = Turn()

    def forward(self, motion: Motion, graph: Graph) -> tuple[tuple[Array, Array], Any]:
        p, u, trend, axes = motion = motion.checked(graph.nodes)
        own, own_cache = self.turn.forward(axes, np.concatenate([u[:, None], trend], axis=1))
        closeness, vectors = _world_vectors(motion, graph, self.reach)
        local, edge_cache = self.turn.forward(axes, vectors, graph.receiver)
        a = np.empty((graph.edges, self.edge_size))
        a[:, 0], a[:, 1:] = closeness, local.reshape(a[:, 1:].shape)
        return (own.reshape(graph.nodes, self.own_size), a), (p, graph, own_cache, edge_cache)

    def backward(self, dfeatures: tuple[Array, Array], cache: Any) -> Motion:
        (down, da), (p, graph, own_cache, edge_cache) = dfeatures, cache
        D = p.shape[1]
        daxes, dmoving = self.turn.backward(down.reshape(-1, self.own_size // D, D), own_cache)
        dseeing, dvectors = self.turn.backward(da[:, 1:].reshape(-1, VECTORS, D), edge_cache)
        daxes += dseeing
        dp, du = np.zeros_like(p), dmoving[:, 0].copy()
        dcloseness = shaped("da", da[:, 0], (graph.edges,), np.float64)
        _pairs_backward(
            dcloseness, dvectors, p, graph.sender, graph.receiver, self.reach, dp, du, daxes
        )
        return Motion(dp, du, dmoving[:, 1:], daxes)


def neighbour_cues(position: Array, velocity: Array, graph: Graph, reach: float) -> Array:
    """(nodes, 2, D) two directions that turn with the scene, to make up an incomplete frame.

    The first points at the neighbours. The second favours the near ones, and adds their velocity.
    """
    n, D = position.shape
    motion = Motion(position, velocity, np.zeros((n, 0, D)), np.zeros((n, D, D))).checked(n)
    vectors = _world_vectors(motion, graph, reach)[1].reshape(graph.edges, VECTORS * D)
    mean = IncomingMean().forward(vectors, np.ones(graph.edges), graph)[0].reshape(n, VECTORS, D)
    offset, _, direction, relative_velocity, own_velocity = mean.transpose(1, 0, 2)
    cues = np.hstack([direction, direction - offset + relative_velocity + own_velocity])
    cues, _ = Direction(CUE_SOFTNESS).forward(cues.reshape(2 * n, D), np.zeros((2 * n, D)))
    return cues.reshape(n, 2, D)


def _world_vectors(motion: Motion, graph: Graph, reach: float) -> tuple[Array, Array]:
    p, u, _, axes = motion
    closeness, vectors = np.empty(graph.edges), np.empty((graph.edges, VECTORS, p.shape[1]))
    _pairs(p, u, axes, graph.sender, graph.receiver, float(reach), closeness, vectors)
    return closeness, vectors


@kernel
def _pairs(
    p: Array,
    u: Array,
    axes: Array,
    sender: Array,
    receiver: Array,
    reach: float,
    closeness: Array,  # (edges,)
    vectors: Array,  # (edges, VECTORS, D)
) -> None:
    for e in range(len(sender)):
        j, i, square = sender[e], receiver[e], 0.0
        for d in range(p.shape[1]):
            square += (p[j, d] - p[i, d]) * (p[j, d] - p[i, d])
        distance = np.sqrt(square)
        squeeze = 1 / (reach + distance)
        to_unit = distance / (square + TOUCHING * reach * TOUCHING * reach)
        closeness[e] = NEAR * (reach - distance) * squeeze
        for d in range(p.shape[1]):
            r = p[j, d] - p[i, d]
            vectors[e, 0, d] = r * squeeze
            vectors[e, 1, d] = axes[j, 0, d]
            vectors[e, 2, d] = r * to_unit
            vectors[e, 3, d] = u[j, d] - u[i, d]
            vectors[e, 4, d] = u[i, d]


@kernel
def _pairs_backward(
    dcloseness: Array,
    dvectors: Array,
    p: Array,
    sender: Array,
    receiver: Array,
    reach: float,
    dp: Array,
    du: Array,
    daxes: Array,
) -> None:
    for e in range(len(sender)):
        j, i = sender[e], receiver[e]
        square = dsqueeze = dto_unit = 0.0
        for d in range(p.shape[1]):
            r = p[j, d] - p[i, d]
            square += r * r
            dsqueeze += dvectors[e, 0, d] * r
            dto_unit += dvectors[e, 2, d] * r
        distance = np.sqrt(square)
        squeeze, below = 1 / (reach + distance), square + TOUCHING * reach * TOUCHING * reach
        # The slopes in |r| of squeeze, closeness and to_unit are
        # -squeeze², -2 NEAR reach squeeze² and (below - 2 |r|²) / below².
        ddistance = -(dsqueeze + 2 * NEAR * reach * dcloseness[e]) * squeeze * squeeze
        ddistance += dto_unit * (below - 2 * square) / (below * below)
        along = ddistance / distance if distance > 0 else 0.0  # the slope of |r| is r / |r|
        for d in range(p.shape[1]):
            dr = dvectors[e, 0, d] * squeeze + dvectors[e, 2, d] * distance / below
            dr += along * (p[j, d] - p[i, d])
            dp[j, d] += dr
            dp[i, d] -= dr
            daxes[j, 0, d] += dvectors[e, 1, d]
            du[j, d] += dvectors[e, 3, d]
            du[i, d] += dvectors[e, 4, d] - dvectors[e, 3, d]
