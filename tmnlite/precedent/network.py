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
from tmnlite.fast.elementary import ZERO
from tmnlite.fast.jit import in_place
from tmnlite.fast.lanes import lanes, total
from tmnlite.layers.layer_norm import layer_norm, layer_norm_backward
from tmnlite.layers.mlp import MLP, SIGMOID, SILU, Affine, Dense
from tmnlite.layers.parameters import Parameters
from tmnlite.precedent.attention import HEADS, CrossAttention, FutureAttention
from tmnlite.precedent.frames import OFFERS, View, widths
from tmnlite.precedent.spans import KNOTS, LAGS, SHARED, SHARED_KNOTS

MODES, BLOCKS = 20, 2
GATE = 0.1  # keeps the first gradient steps from throwing the gates far
GAPS = len(QUANTILE_LEVELS) - 1
# A path is drawn at the knots that a precedent has, and FINER interpolates it to all of them.
COARSE = len(SHARED_KNOTS)
FINER = np.array(
    [np.interp(range(KNOTS), [-1, *SHARED_KNOTS], [0, *one]) for one in np.eye(COARSE)], np.float32
)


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


class Cache(SimpleNamespace):
    """What `backward` needs from `forward`: mostly each layer's own cache, under its name."""

    @property
    def attention(self) -> Array:
        """(edges,) the weight of each precedent in the read, as a mean over the heads."""
        return self.precedents.alpha.mean(axis=1)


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

        self.borrow = FutureAttention(scope("borrow"), 3 * eighth, 1 + MODES)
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

    def forward(self, view: View, inputs: Array) -> tuple[Output, Cache]:
        cache = Cache(view=view, blocks=[])
        h = self._state(view, inputs, cache)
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

    def _state(self, view: View, inputs: Array, cache: Cache) -> Array:
        """h, from the agent's own motion and from what it reads."""
        extra = np.zeros((len(view.own), len(self.own.b.value)), view.own.dtype)
        if view.reports.size:
            extra, cache.reports = self.reports.forward(view.reports)
        if self.inputs:
            added, cache.inputs = self.inputs.forward(inputs)
            extra += added
        hidden, cache.own = self.own.forward(view.own, extra)
        h, cache.state = self.state.forward(hidden)

        # h += what it reads from its neighbours, and from its precedents
        near, cache.neighbours = self.neighbours.forward(view.neighbours, h)
        before, cache.precedents = self.precedents.forward(view.precedents, h)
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
        dnear = self.neighbours.backward(dh, None, cache.neighbours)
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

        # borrowed = what the chosen precedents did next. `follow` also draws a path to their
        # velocity and their place, as a ship joins a lane.
        borrowed, cache.borrow = self.borrow.forward(cache.precedents.e, view.precedents)
        follow, cache.follow = self.follow.forward(h)
        basis = np.empty((n, OFFERS, KNOTS), h.dtype)
        basis[:, :COARSE], basis[:, COARSE:] = FINER, follow.reshape(n, -1, KNOTS)

        # free comes straight from h. Two volumes can turn it down to nothing, for steady motion.
        free, cache.free = self.free.forward(h)
        volume, cache.volume = self.volume.forward(h)
        free = free.reshape(n, D, 1 + MODES, COARSE)
        cache.parts = borrowed, basis, free, volume
        paths = np.empty((n, D, 1 + MODES, KNOTS), h.dtype)
        add_parts(filtered, borrowed, basis, free, volume, paths)
        return paths

    def _paths_backward(self, dpaths: Array, dh: Array, cache: Cache) -> Array:
        """Add to dh, and return the gradient of the precedents' e."""
        (n, D, _, _), view, (borrowed, basis, free, volume) = dpaths.shape, cache.view, cache.parts
        # Everything but `filtered` went through the basis.
        dborrowed = dpaths.reshape(n, -1, KNOTS) @ basis.mT.copy()
        dborrowed = dborrowed.reshape(n, D, 1 + MODES, OFFERS)
        dfiltered, dfollow = np.empty((n, D, KNOTS), dh.dtype), np.zeros_like(basis[:, COARSE:])
        dfree, dvolume = np.empty_like(free), np.empty_like(volume)
        gradients = dfiltered, dfollow, dfree, dvolume
        add_parts_backward(dpaths, dborrowed, borrowed, free, volume, *gradients)

        dh += self.free.backward(dfree.reshape(n, -1), cache.free)
        dh += self.volume.backward(dvolume, cache.volume)
        dh += self.follow.backward(dfollow.reshape(n, -1), cache.follow)
        dh += self.gates.backward((GATE * view.changes.mT @ dfiltered).reshape(n, -1), cache.gates)
        if view.reports.size:
            dh += self.trust.backward((view.reported.mT @ dfiltered).reshape(n, -1), cache.trust)
        return self.borrow.backward(dborrowed, cache.borrow)


@in_place
def add_parts(
    filtered: Array, borrowed: Array, basis: Array, free: Array, volume: Array, paths: Array
) -> None:
    """path_m = filtered + (borrowed_m + volume₀ free₀ + volume₁ free_m) basis

    The one forecast, m = 0, has no volume₁ term.
    """
    for i in range(len(paths)):
        for axis in range(paths.shape[1]):
            for k in lanes(KNOTS):
                common = filtered[i, axis, k]
                for c in range(COARSE):
                    common += volume[i, 0] * free[i, axis, 0, c] * basis[i, c, k]
                for m in range(1 + MODES):
                    own = ZERO
                    for c in range(COARSE):
                        own += free[i, axis, m, c] * basis[i, c, k]
                    path = common + volume[i, 1] * own if m else common
                    for c in range(OFFERS):
                        path += borrowed[i, axis, m, c] * basis[i, c, k]
                    paths[i, axis, m, k] = path


@in_place
def add_parts_backward(
    dpaths: Array, dborrowed: Array, borrowed: Array, free: Array, volume: Array,
    dfiltered: Array, dfollow: Array, dfree: Array, dvolume: Array,
) -> None:  # fmt: skip
    """Given dborrowed = dpaths basisᵀ. Adds to dfollow, the learnt rows of the basis."""
    for i in range(len(dpaths)):
        to_first = to_others = ZERO
        for axis in range(dpaths.shape[1]):
            # What all the paths share gets the sum of their gradients.
            for k in lanes(KNOTS):
                whole = to_velocity = to_place = ZERO
                for m in range(1 + MODES):
                    whole += dpaths[i, axis, m, k]
                    to_velocity += borrowed[i, axis, m, COARSE] * dpaths[i, axis, m, k]
                    to_place += borrowed[i, axis, m, COARSE + 1] * dpaths[i, axis, m, k]
                dfiltered[i, axis, k] = whole
                dfollow[i, 0, k] += to_velocity
                dfollow[i, 1, k] += to_place
            for c in lanes(COARSE):
                whole = dborrowed[i, axis, 0, c]
                for m in range(1, 1 + MODES):
                    whole += dborrowed[i, axis, m, c]
                    dfree[i, axis, m, c] = volume[i, 1] * dborrowed[i, axis, m, c]
                    to_others += dborrowed[i, axis, m, c] * free[i, axis, m, c]
                dfree[i, axis, 0, c] = volume[i, 0] * whole
                to_first += whole * free[i, axis, 0, c]
        dvolume[i, 0], dvolume[i, 1] = total(to_first), total(to_others)


def copy_corners(source: Parameters, target: Parameters) -> None:
    """Copy the corner that each two weights share. That turns a 3D network into a 2D one."""
    for name, weight in target.weights.items():
        if name in source.weights:
            theirs = source.weights[name].value
            corner = tuple(map(slice, np.minimum(theirs.shape, weight.value.shape)))
            weight.value[corner] = theirs[corner]
