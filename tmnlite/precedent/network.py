"""The whole network of `precedent`, forward and then backward. docs/precedent.md derives it.

h      (n, hidden)           an agent's state
paths  (n, D, 1 + M, KNOTS)  the one forecast and M modes: the mean velocity up to each knot,
                             less the agent's velocity now
"""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.windows import QUANTILE_LEVELS
from tmnlite.layers.mlp import MLP, SIGMOID, SILU, Affine, Dense
from tmnlite.layers.norms import layer_norm, layer_norm_backward
from tmnlite.layers.parameters import Parameters
from tmnlite.precedent.attention import HEADS, CrossAttention, borrow, borrow_backward
from tmnlite.precedent.frames import OFFERS, View, widths
from tmnlite.precedent.situation import KNOTS, LAGS, SHARED, SHARED_KNOTS

MODES, BLOCKS = 20, 2
GATE = 0.1  # keeps the first gradient steps from throwing the gates far
CAUTION = np.array([4] + [2] * MODES, np.float32)  # each path's first lean to borrowing nothing
GAPS = len(QUANTILE_LEVELS) - 1
# A path is drawn at the knots that a precedent has, and FINER interpolates it to all of them.
COARSE = len(SHARED_KNOTS)
FINER = np.array(
    [np.interp(range(KNOTS), [-1, *SHARED_KNOTS], [0, *one]) for one in np.eye(COARSE)], np.float32
)
Cache = SimpleNamespace  # what `backward` needs: mostly each layer's own cache, under its name


class Output(NamedTuple):
    """What the network gives, in the agent's frame and unit. Its gradient has the same form.

    The last three describe the error to expect, along the ground and in height: first that of the
    one forecast, and then that of whichever mode turns out nearest.
    """

    paths: Array  # (n, D, 1 + MODES, KNOTS)
    modes: Array  # (n, MODES) logits: which mode will be the nearest
    stay: Array  # (n, 1 + KNOTS) logits: how many of the knots the agent will stay for
    median: Array  # (n, D - 1, 2, KNOTS) the logarithm of the median error
    mode_scale: Array  # (n, D - 1, MODES) and what each mode adds to that, if it is the nearest
    gaps: Array  # (n, D - 1, 2, GAPS, KNOTS) from each quantile's logarithm to the next; 0 to 1


class PrecedentNetwork:
    def __init__(self, params: Parameters, dimensions: int, hidden: int, inputs: int) -> None:
        """`inputs` counts the numbers made from covariates and from the place."""
        own, reports, neighbour, precedent = widths(dimensions)
        scope, eighth = params.scope, HEADS * max(hidden // (8 * HEADS), 1)
        self.own = Dense(scope("own"), own, hidden, SILU)
        self.inputs = Affine(scope("inputs"), inputs, hidden, False, gain=0.1) if inputs else None
        self.state = Affine(scope("state"), hidden, hidden, gain=2)
        self.neighbours = CrossAttention(scope("neighbours"), neighbour, hidden, 2 * eighth)
        self.precedents = CrossAttention(scope("precedents"), precedent, hidden, 3 * eighth)
        self.blocks = [
            MLP(scope(f"block{n}"), [hidden] * 3, SILU, last_gain=1) for n in range(BLOCKS)
        ]

        self.borrow = Affine(scope("borrow"), 3 * eighth, 1 + MODES, bias=False)
        self.gates = Affine(scope("gates"), hidden, LAGS * KNOTS, gain=0.02)
        self.volume = Dense(scope("volume"), hidden, 2, SIGMOID, gain=0.02)
        self.free = Affine(scope("free"), hidden, dimensions * (1 + MODES) * COARSE, gain=0.1)
        beliefs = MODES + 1 + KNOTS + (dimensions - 1) * (2 * KNOTS + MODES)
        self.beliefs = Affine(scope("beliefs"), hidden, beliefs, gain=0.02)
        gaps = (dimensions - 1) * 2 * GAPS * KNOTS
        self.gaps = Dense(scope("gaps"), hidden, gaps, SIGMOID, gain=0.02)
        self.follow = Affine(scope("follow"), hidden, (OFFERS - COARSE) * KNOTS, gain=0.02)
        self.reports = Affine(scope("reports"), reports, hidden, bias=False, gain=0.5)
        self.trust = Affine(scope("trust"), hidden, SHARED * KNOTS, gain=0.02)
        # The one forecast starts as constant velocity, and the modes as a fan around it.
        fan = params.rng.normal(size=(dimensions, 1 + MODES, 1)).repeat(COARSE, axis=2)
        fan[:, 0] = 0
        self.free.b.value[:], self.volume.b.value[:] = fan.ravel(), -1
        self.beliefs.b.value[MODES + 1 + KNOTS :], self.gaps.b.value[:] = -1, -2

    def forward(self, view: View) -> tuple[Output, Cache]:
        cache = Cache(view=view, blocks=[])
        h = self._state(view, cache)
        paths = self._paths(view, h, cache)

        n, D = paths.shape[:2]
        beliefs, cache.beliefs = self.beliefs.forward(h)
        gaps, cache.gaps = self.gaps.forward(h)
        modes, stay = beliefs[:, :MODES], beliefs[:, MODES : MODES + 1 + KNOTS]
        errors = beliefs[:, MODES + 1 + KNOTS :].reshape(n, D - 1, -1)
        median, mode_scale = errors[..., :-MODES].reshape(n, D - 1, 2, KNOTS), errors[..., -MODES:]
        gaps = gaps.reshape(n, D - 1, 2, GAPS, KNOTS)
        return Output(paths, modes, stay, median, mode_scale, gaps), cache

    def backward(self, d: Output, cache: Cache) -> None:
        """Add to the weights' gradients."""
        n, D = d.paths.shape[:2]
        derrors = np.concatenate([d.median.reshape(n, D - 1, -1), d.mode_scale], axis=-1)
        dbeliefs = np.hstack([d.modes, d.stay, derrors.reshape(n, -1)])
        dh = self.beliefs.backward(dbeliefs, cache.beliefs)
        dh += self.gaps.backward(d.gaps.reshape(n, -1), cache.gaps)
        de = self._paths_backward(d.paths, dh, cache)
        self._state_backward(dh, de, cache)

    def _state(self, view: View, cache: Cache) -> Array:
        """h, from the agent's own motion and from what it reads."""
        extra = np.zeros((len(view.own), len(self.own.b.value)), view.own.dtype)
        if view.reports.size:
            extra, cache.reports = self.reports.forward(view.reports)
        if self.inputs:
            added, cache.inputs = self.inputs.forward(view.inputs)
            extra += added
        hidden, cache.own = self.own.forward(view.own, extra)
        h, cache.state = self.state.forward(hidden)

        # h += what it reads from its neighbours, and from its precedents
        near, _, _, cache.neighbours = self.neighbours.forward(view.neighbours, h)
        before, cache.e, cache.alpha, cache.precedents = self.precedents.forward(view.precedents, h)
        h = h + near + before
        for block in self.blocks:
            # h += MLP(norm(h)), a residual block
            normed, norm = layer_norm(h)
            change, mlp = block.forward(normed)
            h += change
            cache.blocks.append((norm, mlp))
        h, cache.norm = layer_norm(h)
        return h

    def _state_backward(self, dh: Array, de: Array, cache: Cache) -> None:
        dh = layer_norm_backward(dh, cache.norm)
        for block, (norm, mlp) in zip(self.blocks[::-1], cache.blocks[::-1], strict=True):
            # h += MLP(norm(h))
            dh += layer_norm_backward(block.backward(dh, mlp), norm)
        # h += what it reads from its neighbours, and from its precedents
        dnear = self.neighbours.backward(dh, 0, cache.neighbours)
        dh += dnear + self.precedents.backward(dh, de, cache.precedents)

        dhidden = self.state.backward(dh, cache.state)
        _, dextra = self.own.backward_with_extra(dhidden, cache.own, want_dx=False)
        if self.inputs:
            self.inputs.backward(dextra, cache.inputs, want_dx=False)
        if cache.view.reports.size:
            self.reports.backward(dextra, cache.reports, want_dx=False)

    def _paths(self, view: View, h: Array, cache: Cache) -> Array:
        """Each path is the sum of three parts: filtered, borrowed and free."""
        n, D, _ = view.changes.shape
        # filtered = changes gates + reported trust: the agent's own past, weighed to suit its noise
        gates, cache.gates = self.gates.forward(h)
        filtered = GATE * view.changes @ gates.reshape(n, LAGS, KNOTS)  # (n, D, KNOTS)
        if view.reports.size:
            trust, cache.trust = self.trust.forward(h)
            filtered += view.reported @ trust.reshape(n, SHARED, KNOTS)

        # borrowed = Σ β offers, where β = softmax(e U): what each path's own precedents did next.
        # `follow` also draws a path to their velocity and their place, as a ship joins a lane.
        _, start, offers = view.precedents
        m, cache.borrow = self.borrow.forward(cache.e)
        m[start[:-1]] += CAUTION
        borrowed, beta = borrow(m, offers, start)
        borrowed = borrowed.reshape(n, D, OFFERS, 1 + MODES)
        follow, cache.follow = self.follow.forward(h)
        basis = np.empty((n, 1, OFFERS, KNOTS), h.dtype)
        basis[:, 0, :COARSE], basis[:, 0, COARSE:] = FINER, follow.reshape(n, -1, KNOTS)

        # F comes straight from h. Two volumes a can turn it down to nothing, for steady motion.
        free, cache.free = self.free.forward(h)
        volume, cache.volume = self.volume.forward(h)
        a = volume.repeat([COARSE, MODES * COARSE], axis=1)[:, None]  # a₀ for F₀, a₁ for the rest
        free = free.reshape(n, D, -1)
        cache.parts = beta, borrowed, basis, free, a

        # path_m = (filtered + a₀ F₀) + a₁ F_m + borrowed_m basis. The one forecast has no a₁ term.
        paths = ((a * free).reshape(-1, COARSE) @ FINER).reshape(n, D, 1 + MODES, KNOTS)
        shared = filtered + paths[:, :, 0]
        paths[:, :, 0] = 0
        paths += shared[:, :, None]
        paths += borrowed.mT @ basis
        return paths

    def _paths_backward(self, dpaths: Array, dh: Array, cache: Cache) -> Array:
        """Add to dh, and return the gradient of the precedents' e."""
        n, view, (beta, borrowed, basis, free, a) = len(dh), cache.view, cache.parts
        # What all the paths share gets the sum of their gradients.
        dshared = np.ones(1 + MODES, dh.dtype) @ dpaths  # (n, D, KNOTS)
        dh += self.gates.backward((GATE * view.changes.mT @ dshared).reshape(n, -1), cache.gates)
        if view.reports.size:
            dh += self.trust.backward((view.reported.mT @ dshared).reshape(n, -1), cache.trust)

        # dF = a d(a F),   da = Σ F d(a F)
        dscaled = (dpaths.reshape(-1, KNOTS) @ FINER.T.copy()).reshape(free.shape)
        dscaled[..., :COARSE] = dshared @ FINER.T.copy()
        dh += self.free.backward((a * dscaled).reshape(n, -1), cache.free)
        dvolume = np.add.reduceat(np.einsum("ndc,ndc->nc", free, dscaled), [0, COARSE], axis=1)
        dh += self.volume.backward(dvolume, cache.volume)

        # dbasis = borrowedᵀ dpaths,   dborrowed = dpaths basisᵀ
        dfollow = (borrowed[:, :, COARSE:] @ dpaths).sum(axis=1)
        dh += self.follow.backward(dfollow.reshape(n, -1), cache.follow)
        _, start, offers = view.precedents
        dborrowed = np.empty_like(borrowed)
        np.matmul(dpaths, basis.mT.copy(), out=dborrowed.mT)
        dm = borrow_backward(dborrowed.reshape(n, -1, 1 + MODES), beta, offers, start)
        return self.borrow.backward(dm, cache.borrow)
