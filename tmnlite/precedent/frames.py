"""A situation as its agent sees it: in its own frame, and in units of its own speed.

No coordinate and no unit of length gets through. That is what makes the forecast exactly symmetric,
and lets one set of weights serve any site. Whatever concerns z comes last in every array, and is
zero for flat motion, so a 2D network is a corner of a 3D one.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.jit import kernel, scalar, zeros
from tmnlite.fast.lanes import lanes, sqrt, where
from tmnlite.fast.vector import Vector, xyz
from tmnlite.locs.frames import upright
from tmnlite.precedent.situation import LAGS, SHARED, SHARED_KNOTS, SHARED_LAGS, Others, Situation

FLOOR = 0.5  # a still agent's unit, as a share of the site's speed
SOFTNESS = 1e-3  # in that unit: the speed below which a velocity gives no direction
CONTRADICTED = 0.25  # and how far reported velocities may be from the motion before they are unused
LARGEST = 6  # of any feature
OWN_FACTS, OWN_VECTORS, REPORT_VECTORS = 4, 2 * LAGS + 3, 3 * SHARED - 2
DIFFERENCE = np.float32(np.eye(LAGS) - np.eye(LAGS, k=1))  # from one lag to the next
OFFERS = len(SHARED_KNOTS) + 2  # the vectors that a path may borrow from a precedent


def widths(dimensions: int) -> tuple[int, int, int, int]:
    """How many numbers describe the agent, its reported velocities, a neighbour and a precedent."""
    other = 3 + SHARED
    return (
        OWN_FACTS + dimensions * OWN_VECTORS,
        1 + dimensions * REPORT_VECTORS,
        3 + dimensions * other,
        7 + dimensions * (other + len(SHARED_KNOTS)),
    )


class Frame(NamedTuple):
    velocity: Array  # (n, D)
    axes: Array  # (n, D, D) ahead, left and up, as rows
    unit: Array  # (n, D) the length that counts as 1 along each axis
    into: Array  # (n, D, D) axes / unit, which takes a vector of the world into the frame

    def relative(self, velocities: Array) -> Array:
        """Velocities (n, m, D), less the agent's own and in its frame: (n, D, m)."""
        return (self.into @ (velocities.mT - self.velocity[..., None])).astype(velocities.dtype)


class Edges(NamedTuple):
    """Each agent's others, end to end. The first of an agent's stands for "none of these"."""

    x: Array  # (edges, width) features
    start: Array  # (n + 1,) agent i has edges start[i]:start[i + 1]
    offers: Array  # (edges, D OFFERS) a precedent's future; then its velocity and place, less ours


class View(NamedTuple):
    """The network's input. Where the data reports no velocities, those two have no columns."""

    own: Array  # (n, width)
    changes: Array  # (n, D, LAGS) the velocity between two lags, less the agent's velocity
    reports: Array  # (n, width) how the reported velocities agree with the positions
    reported: Array  # (n, D, SHARED) the reported velocities, less the agent's
    inputs: Array  # (n, width) from covariates and the place
    neighbours: Edges
    precedents: Edges


@kernel
def frame_of(situation: Situation, mirrored: Array) -> Frame:
    """Each agent's frame. A `mirrored` one has left for right."""
    (n, D), like = situation.position.shape, situation.position
    velocity, unit = zeros((n, D), like), zeros((n, D), like)
    axes, into = zeros((n, D, D), like), zeros((n, D, D), like)
    for i in range(n):
        for d in range(D):
            velocity[i, d] = situation.past[i, situation.main[i], d]
        # u = √(|v|² + (s / 2)²), along the ground and in height
        level = np.hypot(velocity[i, 0], velocity[i, 1])
        unit[i, 0] = unit[i, 1] = np.hypot(level, FLOOR * situation.speed[i, 0])
        if D == 3:
            unit[i, 2] = np.hypot(velocity[i, 2], FLOOR * situation.speed[i, 1])

        per_unit = _inverse(unit[i, 0])
        stillness = min(2 - 4 * level * per_unit, 1.0)
        facing = stillness * _facing(situation, i, per_unit) if stillness > 0 else xyz(0, 0, 0)
        upright(per_unit * xyz(velocity[i, 0], velocity[i, 1], 0), facing, SOFTNESS, axes[i])
        for d in range(D):
            axes[i, 1, d] *= -1 if mirrored[i] else 1
            for axis in range(D):
                into[i, axis, d] = axes[i, axis, d] * _inverse(unit[i, axis])
    return Frame(velocity, axes, unit, into)


@scalar
def _facing(situation: Situation, i: int, per_unit: float) -> Vector:
    """A still agent faces the way that it last went or, failing that, towards the others."""
    cue, here = xyz(0, 0, 0), xyz(situation.position[i, 0], situation.position[i, 1], 0)
    for lag in range(LAGS):
        cue = cue + per_unit * xyz(situation.past[i, lag, 0], situation.past[i, lag, 1], 0)
    for others in (situation.neighbours, situation.precedents):
        for j in others.which[i]:
            if j >= 0:
                there = xyz(others.position[j, 0], others.position[j, 1], 0)
                offset = per_unit * situation.scale[i] * (there - here)
                cue = cue + 1e-2 / (1 + offset @ offset) * offset
    return np.sqrt(cue @ cue) / (cue @ cue + 1e-12) * cue


@scalar
def _inverse(x: float) -> float:
    """1 / x, or 0 where nothing has moved yet."""
    return 1 / x if x > 0 else 0.0


def view_of(situation: Situation, frame: Frame) -> View:
    n, dtype = len(situation.past), situation.past.dtype
    means = frame.relative(situation.past)  # (n, D, LAGS) the mean velocity since each lag
    lags = situation.lags[:, None].astype(dtype)
    steps = lags @ DIFFERENCE
    changes = (means * lags) @ DIFFERENCE / np.maximum(steps, 1)
    jolts = (changes @ DIFFERENCE * (steps > 0))[..., 1:]
    roughness = np.sqrt(np.stack([np.vecdot(changes, changes), np.vecdot(jolts, jolts)], axis=-1))
    # asinh is linear near zero and logarithmic beyond, so slight changes and sharp ones both show.
    scaled = np.arcsinh(3 * means), np.arcsinh(30 * changes) / 3, np.arcsinh(300 * roughness) / 3
    vectors = np.concatenate([*scaled, frame.into @ frame.velocity[..., None]], -1, dtype=dtype)
    seen = situation.lags[:, -1:]
    facts = np.log(situation.horizon[:, None] / 20), np.log((seen + 1) / 12), seen == 0, seen < 2
    own = np.hstack([*facts, vectors.reshape(n, -1)], dtype=dtype)

    shared = means[..., SHARED_LAGS]
    reports, reported = _reports(frame.relative(situation.reported), shared)
    turned = situation.vectors @ frame.axes[:, :2, :2].mT
    inputs = np.hstack([situation.numbers, turned.reshape(n, -1)], dtype=dtype)
    edges = (_edges(x, situation, frame) for x in (situation.neighbours, situation.precedents))
    return View(_bounded(own), _bounded(changes), reports, reported, _bounded(inputs), *edges)


def _reports(reported: Array, measured: Array) -> tuple[Array, Array]:
    """The features of the reported velocities, and those velocities with 0 for unknown.

    Over each lag, their mean is set beside the one `measured` from the positions. From how well
    the two have agreed, the network learns how far to trust the latest report.
    """
    if not reported.size:
        return np.empty((len(reported), 0), reported.dtype), reported
    now, means = reported[..., :1], reported[..., 1:]
    apart = np.hypot(*(means - measured)[:, :2, -1].T)  # over the longest lag
    known = (np.isfinite(reported).all(axis=(1, 2)) & (apart < CONTRADICTED))[:, None]
    vectors = np.concatenate([30 * reported, 100 * (means - measured), 300 * (means - now)], -1)
    vectors = np.where(known, np.arcsinh(vectors).reshape(len(known), -1) / 3, 0)
    features = np.hstack([known, vectors], dtype=reported.dtype)
    return _bounded(features), _bounded(np.where(known[..., None], reported, 0))


def _edges(others: Others, situation: Situation, frame: Frame) -> Edges:
    (n, _, facts), (_, D, spans) = others.facts.shape, others.motion.shape
    start = np.zeros(n + 1, np.int64)
    np.cumsum((others.which >= 0) @ np.ones(others.which.shape[1], np.int64) + 1, out=start[1:])
    x = np.zeros((start[-1], 2 + facts + D * (3 + spans)), others.motion.dtype)
    # The agent's own motion, laid out as the others' is, with nothing for the future
    own = np.zeros((n, D, spans), x.dtype)
    own[..., 0], own[..., 1:SHARED] = frame.velocity, situation.past[:, SHARED_LAGS].mT
    _describe(others, situation, own, frame.into, start, x)
    offers = np.empty((len(x), D, OFFERS if spans > SHARED else 0), x.dtype)
    if offers.size:  # a neighbour makes none
        _offers(x[:, 2 + facts :].reshape(len(x), D, -1), offers)
    _squash(x.ravel())
    return Edges(x, start, _bounded(offers).reshape(len(x), -1))


@kernel
def _describe(
    others: Others, situation: Situation, own: Array, into: Array, start: Array, x: Array
) -> None:
    """Fills x with each edge's facts, and then with its vectors along each axis."""
    which, facts, position, motion = others
    (_, D, spans), here = motion.shape, situation.position
    for i in range(len(which)):
        x[start[i], 0], edge, Q = 1, start[i], into[i]
        per_horizon = 1 / situation.horizon[i]
        for k in range(which.shape[1]):
            j = which[i, k]
            if j < 0:
                continue
            edge, square = edge + 1, 0.0
            for axis in range(D):
                vectors = x[edge, 2 + facts.shape[2] + axis * (3 + spans) :]
                a, b = (0, 1) if axis < 2 else (2, 0)  # the frame mixes only x with y
                qa, qb, velocities = Q[axis, a], Q[axis, b], vectors[3:]
                # Where it is, in horizons of travel, and its velocity
                offset = qa * (position[j, a] - here[i, a]) + qb * (position[j, b] - here[i, b])
                offset *= per_horizon * (situation.scale[i] if axis < 2 else 1)
                vectors[0], vectors[1], square = 2 * offset, 16 * offset, square + offset * offset
                vectors[2] = qa * motion[j, a, 0] + qb * motion[j, b, 0]
                # Its past, less the agent's, and how its velocity went on to change
                for s in lanes(spans):
                    turned = qa * (motion[j, a, s] - own[i, a, s])
                    velocities[s] = 4 * (turned + qb * (motion[j, b, s] - own[i, b, s]))
            x[edge, 1] = 2 / (1 + 8 * np.sqrt(square))  # its nearness
            for f in range(facts.shape[2]):
                x[edge, 2 + f] = facts[i, k, f]


@kernel
def _offers(vectors: Array, offers: Array) -> None:
    """A precedent's future, velocity and place, without the factors that they have as features."""
    future = vectors[:, :, 3 + SHARED :]
    for edge in range(len(offers)):
        for axis in range(offers.shape[1]):
            for c in lanes(OFFERS - 2):
                offers[edge, axis, c] = future[edge, axis, c] * 0.25
            offers[edge, axis, OFFERS - 2] = vectors[edge, axis, 3] / 4
            offers[edge, axis, OFFERS - 1] = vectors[edge, axis, 0] / 2


@kernel
def _squash(x: Array) -> None:
    """x / (1 + x²)^¼ is linear near zero, and a square root beyond."""
    limit = LARGEST**2
    for n in lanes(len(x)):
        value = where(x[n] > limit, limit, where(x[n] < -limit, -limit, x[n]))
        x[n] = value / sqrt(sqrt(1 + value * value))


def _bounded(x: Array) -> Array:
    return x.clip(-LARGEST, LARGEST, out=x)
