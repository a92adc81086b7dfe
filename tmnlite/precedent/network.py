"""The whole network of `precedent`, forward and then backward. docs/precedent.md derives it.

h      (n, hidden)           an agent's state
x      (n, N, width)         its N precedents, or neighbours, in its own frame
e      (n, N, read)          what the agent makes of each
z      (n, read)             what it reads from them
paths  (n, 1 + M, D, KNOTS)  the one forecast and M modes: the mean velocity up to each knot,
                             less the agent's velocity now
"""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.affine import Affine
from tmnlite.layers.attention import Attend
from tmnlite.layers.layer_norm import LayerNorm
from tmnlite.layers.mlp import MLP, SIGMOID, SILU, Dense
from tmnlite.layers.parameters import Parameters
from tmnlite.precedent.frames import Seen, View, widths
from tmnlite.precedent.spans import KNOTS, LAGS, SHARED_KNOTS

MODES, HEADS, BLOCKS = 20, 4, 2
GATE = 0.1  # keeps the first gradient steps from throwing the gates far
# A path is drawn at the knots that a precedent has, and FINER interpolates it to all of them.
COARSE = len(SHARED_KNOTS)
FINER = np.array(
    [np.interp(range(KNOTS), [-1, *SHARED_KNOTS], [0, *one]) for one in np.eye(COARSE)], np.float32
)


class Output(NamedTuple):
    """What the network gives, in the agent's frame and unit. Its gradient has the same form."""

    paths: Array  # (n, 1 + MODES, D, KNOTS)
    modes: Array  # (n, MODES) logits: which mode will be the nearest
    stay: Array  # (n, 1 + KNOTS) logits: how many of the knots the agent will stay for
    spread: Array  # (n, D - 1, 2 KNOTS + MODES) logarithms; see `log_spreads`


def log_spreads(spread: Array) -> tuple[Array, Array, Array]:
    """The one forecast's at each knot; then a mode's, which is the knot's plus the mode's own."""
    return spread[..., :KNOTS], spread[..., KNOTS : 2 * KNOTS], spread[..., 2 * KNOTS :]


class Read:
    """Attention over others (the TMN's eq. 4 to 6), who are seen in a local frame (LoCS)."""

    def __init__(self, params: Parameters, width: int, hidden: int, read: int) -> None:
        self.query = Affine(params.scope("query"), hidden, read, bias=False)
        self.first = Dense(params.scope("1"), width, read, SILU)
        self.second = Dense(params.scope("2"), read, read, SILU)
        self.score = Affine(params.scope("score"), read, HEADS, bias=False)
        self.out = Affine(params.scope("out"), read, hidden, bias=False)

    def forward(self, others: Seen, h: Array) -> tuple[tuple[Array, Array], Any]:
        """Return what the read adds to h, and e as (n N, read)."""
        n, N, width = others.x.shape
        # e = SiLU(SiLU(x W₁ + h Wq) W₂)
        q, query = self.query.forward(h)
        hidden, first = self.first.forward(others.x.reshape(-1, width), q.repeat(N, axis=0))
        e, second = self.second.forward(hidden)
        # (4) m = e V,   (5) α = softmax(m),   (6) z = Σ α e, each head over its own part of e
        m, score = self.score.forward(e)
        z, attend = Attend().forward(m.reshape(n, N, -1), e.reshape(n, N, -1), others.real)
        read, out = self.out.forward(z)
        return (read, e), (query, first, second, score, out, attend)

    def backward(self, dread: Array, de: Array | None, cache: Any) -> Array:
        """Return dh. `de` is the gradient from any other use of e."""
        query, first, second, score, out, attend = cache
        dm, dvalues = Attend().backward(self.out.backward(dread, out), attend)
        n, N, _ = dm.shape
        de_all = self.score.backward(dm.reshape(n * N, -1), score)
        de_all += dvalues.reshape(n * N, -1)
        if de is not None:
            de_all += de
        dhidden = self.second.backward(de_all, second)
        _, dsum = self.first.backward_with_extra(dhidden, first, want_dx=False)
        # The query went to all N, so its gradient is the sum of theirs.
        dq = np.ones(N, dsum.dtype) @ dsum.reshape(n, N, -1)
        return self.query.backward(dq, query)


class Borrow:
    """Each path attends to the precedents, and takes on what they did next, number for number."""

    def __init__(self, params: Parameters, read: int) -> None:
        self.score = Affine(params, read, 1 + MODES, bias=False)
        # At first, each path leans to "none of these", and the one forecast most of all.
        self.caution = np.array([4] + [2] * MODES, params.dtype)

    def forward(self, e: Array, precedents: Seen) -> tuple[Array, Any]:
        """Return (n, 1 + M, D COARSE)."""
        n, N, _ = precedents.x.shape
        # β = softmax over the precedents of e U,   borrowed = Σ β future
        m, score = self.score.forward(e)
        beta = m.reshape(n, N, -1).copy()
        beta[:, 0] += self.caution
        beta[np.arange(N) >= precedents.real[:, None]] = -np.inf
        beta -= beta.max(axis=1, keepdims=True)
        np.exp(np.maximum(beta, -30, out=beta), out=beta)  # any less would be slow to multiply
        beta /= (np.ones(N, beta.dtype) @ beta)[:, None]
        return beta.mT @ precedents.future, (score, beta, precedents.future)

    def backward(self, dborrowed: Array, cache: Any) -> Array:
        """Return de."""
        score, beta, future = cache
        # dβ = future · dborrowed,   dm = β (dβ - Σ β dβ)
        dm = beta * (future @ dborrowed.mT)
        dm -= beta * (np.ones(beta.shape[1], beta.dtype) @ dm)[:, None]
        return self.score.backward(dm.reshape(-1, 1 + MODES), score)


class PrecedentNetwork:
    def __init__(self, params: Parameters, dimensions: int, hidden: int, inputs: int) -> None:
        """`inputs` counts the numbers made from covariates and from the place."""
        own, neighbour, precedent = widths(dimensions)
        scope, eighth = params.scope, HEADS * max(hidden // (8 * HEADS), 1)
        self.own = Dense(scope("own"), own, hidden, SILU)
        self.inputs = Affine(scope("inputs"), inputs, hidden, False, gain=0.1) if inputs else None
        self.state = Affine(scope("state"), hidden, hidden, gain=2)
        self.neighbours = Read(scope("neighbours"), neighbour, hidden, 2 * eighth)
        self.precedents = Read(scope("precedents"), precedent, hidden, 3 * eighth)
        self.blocks = [
            MLP(scope(f"block{n}"), [hidden] * 3, SILU, last_gain=1) for n in range(BLOCKS)
        ]

        self.borrow = Borrow(scope("borrow"), 3 * eighth)
        self.gates = Affine(scope("gates"), hidden, LAGS * KNOTS, gain=0.02)
        self.volume = Dense(scope("volume"), hidden, 2, SIGMOID, gain=0.02)
        self.free = Affine(scope("free"), hidden, dimensions * (1 + MODES) * COARSE, gain=0.1)
        beliefs = MODES + 1 + KNOTS + (dimensions - 1) * (2 * KNOTS + MODES)
        self.beliefs = Affine(scope("beliefs"), hidden, beliefs, gain=0.02)
        # The one forecast starts as constant velocity, and the modes as a fan around it.
        fan = params.rng.normal(size=(dimensions, 1 + MODES, 1)).repeat(COARSE, axis=2)
        fan[:, 0] = 0
        self.free.b.value[:], self.volume.b.value[:] = fan.ravel(), -1
        self.beliefs.b.value[MODES + 1 + KNOTS :] = -1

    def forward(self, view: View, inputs: Array) -> tuple[Output, "Cache"]:
        n, D, _ = view.changes.shape
        cache = Cache(view.changes)
        added, cache.inputs = self.inputs.forward(inputs) if self.inputs else (None, None)
        hidden, cache.own = self.own.forward(view.own, added)
        h, cache.state = self.state.forward(hidden)

        # h += what it reads from its neighbours, and from its precedents
        (near, _), cache.neighbours = self.neighbours.forward(view.neighbours, h)
        (before, e), cache.precedents = self.precedents.forward(view.precedents, h)
        h = h + near + before
        for block in self.blocks:
            # h += MLP(norm(h))
            normed, norm = LayerNorm().forward(h)
            change, mlp = block.forward(normed)
            h += change
            cache.blocks.append((norm, mlp))
        h, cache.norm = LayerNorm().forward(h)

        # The gates filter the agent's own past, and the volumes can turn the free parts down. So
        # steady motion is forecast as exactly as by the best smoothing.
        #   one = changes gates + borrowed₀ + volume₀ free₀
        #   mode = changes gates + borrowed + volume₀ free₀ + volume₁ free
        gates, cache.gates = self.gates.forward(h)
        volume, cache.volume = self.volume.forward(h)
        free, cache.free = self.free.forward(h)
        free = free.reshape(n, D, 1 + MODES, COARSE).swapaxes(1, 2).reshape(n, 1 + MODES, -1)
        coarse, cache.borrow = self.borrow.forward(e, view.precedents)
        coarse[:, 1:] += volume[:, 1, None, None] * free[:, 1:]
        shared = GATE * view.changes @ gates.reshape(n, LAGS, KNOTS)
        shared += (volume[:, :1] * free[:, 0]).reshape(n, D, COARSE) @ FINER
        paths = (coarse.reshape(-1, COARSE) @ FINER).reshape(n, 1 + MODES, D, KNOTS)
        paths += shared[:, None]
        cache.factors = volume, free

        beliefs, cache.beliefs = self.beliefs.forward(h)
        modes, stay, spread = np.split(beliefs, [MODES, MODES + 1 + KNOTS], axis=1)
        return Output(paths, modes, stay, spread.reshape(n, D - 1, -1)), cache

    def backward(self, doutput: Output, cache: "Cache") -> None:
        """Add to the weights' gradients."""
        dpaths, (n, D, _), (volume, free) = doutput.paths, cache.changes.shape, cache.factors
        dbeliefs = np.hstack([doutput.modes, doutput.stay, doutput.spread.reshape(n, -1)])
        dh = self.beliefs.backward(dbeliefs, cache.beliefs)

        # What all the paths share gets the sum of their gradients.
        dshared = (np.ones(1 + MODES, dh.dtype) @ dpaths.reshape(n, 1 + MODES, -1)).reshape(
            n, D, -1
        )
        dgates = GATE * cache.changes.mT @ dshared
        dcoarse = (dpaths.reshape(-1, KNOTS) @ FINER.T).reshape(n, 1 + MODES, -1)
        dfirst = (dshared @ FINER.T).reshape(n, -1)
        de = self.borrow.backward(dcoarse, cache.borrow)
        dfree = volume[:, 1, None, None] * dcoarse
        dfree[:, 0] = volume[:, :1] * dfirst
        dvolume = [
            np.vecdot(dfirst, free[:, 0]),
            np.vecdot(dcoarse[:, 1:].reshape(n, -1), free[:, 1:].reshape(n, -1)),
        ]
        dfree = dfree.reshape(n, 1 + MODES, D, COARSE).swapaxes(1, 2).reshape(n, -1)
        dh += self.free.backward(dfree, cache.free)
        dh += self.volume.backward(np.column_stack(dvolume), cache.volume)
        dh += self.gates.backward(dgates.reshape(n, -1), cache.gates)

        dh = LayerNorm().backward(dh, cache.norm)
        for block, (norm, mlp) in zip(self.blocks[::-1], cache.blocks[::-1], strict=True):
            # h += MLP(norm(h))
            dh += LayerNorm().backward(block.backward(dh, mlp), norm)
        # h += what it reads from its neighbours, and from its precedents
        dnear = self.neighbours.backward(dh, None, cache.neighbours)
        dh += dnear + self.precedents.backward(dh, de, cache.precedents)

        dhidden = self.state.backward(dh, cache.state)
        _, dadded = self.own.backward_with_extra(dhidden, cache.own, want_dx=False)
        if self.inputs:
            self.inputs.backward(dadded, cache.inputs, want_dx=False)


class Cache(SimpleNamespace):
    """What `backward` needs from `forward`: mostly each layer's own cache, under its name."""

    def __init__(self, changes: Array) -> None:
        super().__init__(changes=changes, blocks=[])

    @property
    def attention(self) -> Array:
        """(n, N) the weight of each precedent in the read, as a mean over the heads."""
        return self.precedents[-1].alpha.mean(axis=1)


def copy_corners(source: Parameters, target: Parameters) -> None:
    """Copy the corner that each two weights share. That turns a 3D network into a 2D one."""
    for name, weight in target.weights.items():
        if name in source.weights:
            theirs = source.weights[name].value
            corner = tuple(map(slice, np.minimum(theirs.shape, weight.value.shape)))
            weight.value[corner] = theirs[corner]
