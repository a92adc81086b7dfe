"""A situation as its agent sees it: in its own frame, and in units of its own speed.

No coordinate and no unit of length gets through. That is what makes the forecast exactly symmetric,
and lets one set of weights serve any site. Whatever concerns z comes last in every array, and is
zero for flat motion, so a 2D network is a corner of a 3D one.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.elementary import sqrt
from tmnlite.fast.jit import in_place
from tmnlite.fast.lanes import lanes, where
from tmnlite.layers.frames import UprightFrames
from tmnlite.precedent.situation import Others, Situation
from tmnlite.precedent.spans import LAGS, SHARED_KNOTS, SHARED_LAGS

FLOOR = 0.5  # a still agent's unit, as a share of the site's speed
FRAMES = UprightFrames(softness=1e-3)
LARGEST = 6  # of any feature
OWN_FACTS, OWN_VECTORS = 4, 2 * LAGS + 3
SHARED = 1 + len(SHARED_LAGS)  # the spans of another's motion that can be compared with one's own


def widths(dimensions: int) -> tuple[int, int, int]:
    """How many numbers describe the agent, a neighbour and a precedent."""
    other = 3 + SHARED
    return (
        OWN_FACTS + dimensions * OWN_VECTORS,
        3 + dimensions * other,
        6 + dimensions * (other + len(SHARED_KNOTS)),
    )


class Frame(NamedTuple):
    velocity: Array  # (n, D)
    axes: Array  # (n, D, D) ahead, left and up, as rows
    unit: Array  # (n, D) the length that counts as 1 along each axis

    @property
    def into(self) -> Array:
        """(n, D, D) takes a vector of the world into the frame."""
        return self.axes * _inverse(self.unit)[..., None]


class Seen(NamedTuple):
    """Others in the agent's frame. The first of each agent's stands for "none of these"."""

    x: Array  # (n, 1 + k, width)
    real: Array  # (n,) how many of them are not padding
    future: Array  # (n, 1 + k, D knots) how a precedent's velocity went on to change


class View(NamedTuple):
    """The network's input."""

    own: Array  # (n, width)
    changes: Array  # (n, D, LAGS) the velocity between two lags, less the agent's velocity
    neighbours: Seen
    precedents: Seen


def frame_of(situation: Situation) -> Frame:
    past, (n, D) = situation.past, situation.position.shape
    velocity = past[np.arange(n), situation.main].astype(np.float64)
    level = np.hypot(velocity[:, 0], velocity[:, 1])
    own = np.column_stack([level, level, velocity[:, 2:]])
    unit = np.hypot(own, FLOOR * situation.speed[:, [0, 0, 1][:D]])
    per_unit = _inverse(unit[:, :1])

    # A still agent faces the way that it last went or, failing that, towards the others.
    last = np.zeros((n, D, D))
    if len(still := np.flatnonzero(level < 0.5 * unit[:, 0])):
        at, cue = situation.position[still, None, :2], past[still, :, :2].sum(axis=1)
        cue = cue * per_unit[still]
        for others in (situation.neighbours, situation.precedents):
            if len(others.position):
                which = others.which[still]
                offset = (others.position[which, :2] - at) * per_unit[still, None]
                pull = 1e-2 * (which >= 0) / (1 + np.vecdot(offset, offset))
                cue += np.einsum("nk,nkd->nd", pull, offset)
        last[still, 0, :2] = cue * np.sqrt(np.vecdot(cue, cue))[:, None]
        last[still, 0] /= np.vecdot(cue, cue)[:, None] + 1e-12
    fading = np.clip(2 - 4 * level * per_unit[:, 0], 0, 1)[:, None, None]
    return Frame(velocity, FRAMES.forward(velocity * per_unit, last * fading)[0], unit)


def view_of(situation: Situation, frame: Frame) -> View:
    into, dtype, n = frame.into, situation.past.dtype, len(situation.past)
    lags, horizon = situation.lags.astype(dtype), situation.horizon.astype(dtype)

    # (n, D, LAGS) the mean velocities since each lag, and those between two lags
    means = into.astype(dtype) @ (situation.past - frame.velocity[:, None].astype(dtype)).mT
    between = np.diff(lags, prepend=dtype.type(0))[:, None]
    changes = np.diff(means * lags[:, None], prepend=dtype.type(0)) / np.maximum(between, 1)
    jolts = np.diff(changes) * (between[..., 1:] > 0)
    rough = [np.sqrt(np.vecdot(x, x))[..., None] for x in (changes, jolts)]
    velocity = (into @ frame.velocity[..., None]).astype(dtype)
    # asinh is linear near zero and logarithmic beyond, so slight changes and sharp ones both show.
    vectors = np.arcsinh(np.concatenate([3 * means, 30 * changes, *(300 * x for x in rough)], -1))
    vectors[..., LAGS:] /= 3
    facts = [
        np.log(horizon / 20),
        np.log((lags[:, -1] + 1) / 12),
        lags[:, -1] == 0,
        lags[:, -1] < 2,
    ]
    own = [np.column_stack(facts), np.concatenate([vectors, velocity], -1).reshape(n, -1)]

    motion = situation.past[:, [0, *SHARED_LAGS]]
    motion[:, 0] = frame.velocity
    neighbours, precedents = (
        _seen(others, situation.position, np.ascontiguousarray(motion), into, horizon)
        for others in (situation.neighbours, situation.precedents)
    )
    features = np.hstack(own, dtype=dtype).clip(-LARGEST, LARGEST)
    return View(features, changes.clip(-LARGEST, LARGEST), neighbours, precedents)


def _seen(others: Others, position: Array, motion: Array, into: Array, horizon: Array) -> Seen:
    which, D = others.which, position.shape[1]
    count = 1 + (which >= 0).sum(axis=1)
    width = 2 + others.facts.shape[2] + D * (3 + others.motion.shape[1])
    x = np.zeros((len(which), count.max(), width), motion.dtype)
    future = np.zeros((*x.shape[:2], D * (others.motion.shape[1] - SHARED)), x.dtype)
    _describe(others, position, motion, into, horizon, x, future)
    return Seen(x, count, future.clip(-LARGEST, LARGEST, out=future))


@in_place
def _describe(
    others: Others,
    position: Array,
    motion: Array,
    into: Array,
    horizon: Array,
    x: Array,
    future: Array,
) -> None:
    facts, (_, spans, D) = others.facts.shape[2], others.motion.shape
    for i in range(len(x)):
        x[i, 0, 0], slot = 1, 1
        for k in range(others.which.shape[1]):
            j = others.which[i, k]
            if j < 0:
                continue
            square = 0.0
            for axis in range(D):
                # An upright frame mixes x with y, and leaves z alone.
                a, b = (0, 1) if axis < 2 else (2, 0)
                qa, qb, at = into[i, axis, a], into[i, axis, b], 2 + facts + axis * (3 + spans)
                offset = qa * (others.position[j, a] - position[i, a])
                offset = (offset + qb * (others.position[j, b] - position[i, b])) / horizon[i]
                square += offset * offset
                x[i, slot, at], x[i, slot, at + 1] = 2 * offset, 16 * offset
                x[i, slot, at + 2] = qa * others.motion[j, 0, a] + qb * others.motion[j, 0, b]
                for s in range(spans):
                    # Its past, less the agent's. Its future, less its own velocity.
                    less_a = motion[i, s, a] if s < SHARED else others.motion[j, 0, a]
                    less_b = motion[i, s, b] if s < SHARED else others.motion[j, 0, b]
                    along = qa * (others.motion[j, s, a] - less_a)
                    along += qb * (others.motion[j, s, b] - less_b)
                    x[i, slot, at + 3 + s] = 4 * along
                    if s >= SHARED:
                        future[i, slot, axis * (spans - SHARED) + s - SHARED] = along
            x[i, slot, 1] = 2 / (1 + 8 * np.sqrt(square))
            for f in range(facts):
                x[i, slot, 2 + f] = others.facts[i, k, f]
            slot += 1
        for slot in range(x.shape[1]):
            for c in lanes(x.shape[2]):
                # x / (1 + x²)^¼ is linear near zero, and a square root beyond.
                value = x[i, slot, c]
                value = where(
                    value > LARGEST**2,
                    LARGEST**2,
                    where(value < -(LARGEST**2), -(LARGEST**2), value),
                )
                x[i, slot, c] = value / sqrt(sqrt(1 + value * value))


def _inverse(x: Array) -> Array:
    """1 / x, or 0 where nothing has moved yet."""
    return np.divide(1, x, out=np.zeros_like(x), where=x > 0)
