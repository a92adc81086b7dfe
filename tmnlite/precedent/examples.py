"""Training windows. Precedents do not depend on the weights, so each window searches only once."""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.projection import to_own_plane
from tmnlite.models.base import Model
from tmnlite.precedent.frames import View, frame_of, view_of
from tmnlite.precedent.loss import Truth
from tmnlite.precedent.situation import LAGS, Situation, Spans, joined, spans_of, taken

NEWCOMERS = 0.1  # the share of draws whose past is shorter than `observe`
EVEN = 0.5  # a track with n windows is drawn n^(1 - EVEN) times as often as one with one
FORGETS_ALL, FORGETS, OVERLOOKS = 0.05, 0.2, 0.1  # the chances of losing precedents, or a neighbour
UNREPORTED = 0.1  # and that of losing the reported velocities
FASTER = 0.3  # the most that the logarithm of the site's speed is changed by
NOISY, NOISE = 0.25, 0.15  # the share of windows given noise, and its largest size, in usual steps
FURTHEST = 30  # in the frame's unit: the largest change of velocity that is aimed at
LEAST_HEIGHT = 0.02  # a usual climb counts at least this much of a usual step, so that it is learnt


class Windows(NamedTuple):
    situation: Situation
    future: Array  # (n, KNOTS, D) the mean velocity up to each knot
    knots: Array  # (n, KNOTS)
    weight: Array  # (n, KNOTS) turns errors in those into a mean distance, over the site's usual;
    # 0 where the agent was not measured
    stay: Array  # (n,) how many of the knots the agent stayed for
    stay_weight: Array  # (n,) undoes the uneven drawing, so that chances come out true


def choose(
    grid: Grid, spans: Spans, most: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """At most `most` rows, in order of moment; how often to draw each; and its `stay_weight`.

    Everyone in view takes part, however soon they leave.
    """
    if not len(grid.windows_in_view(spans.observe, spans.horizon)):
        return np.empty(0, np.int64), np.empty(0), np.empty(0)
    last = grid.moment[grid.start[:-1] + grid.lengths - 1]  # (tracks,)
    scene_ends = np.maximum.accumulate(last)[np.searchsorted(grid.scene, grid.scene, "right") - 1]
    # Near the end of a recording, nobody can tell who was going to leave.
    could_stay = scene_ends[grid.track] - grid.moment > spans.horizon  # (rows,)
    leaving = np.flatnonzero(could_stay & grid.present & (grid.moment == last[grid.track]))
    everyone = np.append(grid.windows_in_view(1, spans.horizon), leaving)
    new = everyone - grid.start[grid.track[everyone]] < spans.observe - 1

    rows, chance, natural = [], [], []
    for kind, share in [(everyone[~new], 1 - NEWCOMERS), (everyone[new], NEWCOMERS)]:
        if len(kind):
            # A long stay counts for more than a short one, but not in proportion.
            weight = np.bincount(grid.track[kind])[grid.track[kind]] ** -EVEN
            weight *= share / weight.sum()
            count = min(len(kind), int(share * most) + 1)
            some = np.sort(rng.choice(len(kind), count, replace=False))
            rows.append(kind[some])
            chance.append(weight[some] * len(kind) / count)
            natural.append(could_stay[kind[some]] * (len(kind) / count))
    order = np.argsort(grid.moment[np.concatenate(rows)], kind="stable")
    chosen, often, stands_for = (np.concatenate(x)[order] for x in (rows, chance, natural))
    often /= often.sum()
    return chosen, often, np.minimum(stands_for / (stands_for.sum() or 1) / often, 10)


def windows_at(model: Model, grid: Grid, rows: Array, stay_weight: Array) -> Windows:
    session, spans = model.session(grid), spans_of(model.observe, model.horizon)
    situation = joined([session.read(chunk)[1] for chunk in session.chunks(rows)])

    dtype = situation.past.dtype
    left = (grid.start[:-1] + grid.lengths)[grid.track[rows]] - rows - 1  # steps
    ahead = rows[:, None] + np.minimum(spans.knots, left[:, None])  # (n, KNOTS)
    future = to_own_plane(grid.tracks.projection, situation.position, grid.position.take(ahead, 0))
    future -= situation.position[:, None]
    future = (future / spans.knots[:, None]).astype(dtype)
    stayed = spans.knots <= left[:, None]
    weight = (stayed & grid.measured[ahead]) * (spans.between.mean(axis=0) * spans.knots)
    # The site's usual error is that of constant velocity, or a little of the way travelled.
    missed = np.linalg.norm(future - situation.past[:, spans.velocity, None], axis=-1)
    usual = np.sum(weight * (missed + 0.02 * np.linalg.norm(future, axis=-1)))
    weight *= len(rows) / (usual or np.inf)
    stay = stayed.sum(axis=1)
    knots = np.tile(spans.knots.astype(np.int16), (len(rows), 1))
    return Windows(situation, future, knots, weight.astype(dtype), stay, stay_weight.astype(dtype))


class PrecedentExamples:
    def __init__(self, windows: Windows, chance: Array, noisy: float = NOISY) -> None:
        self.windows, self.total, self.noisy = windows, np.cumsum(chance), noisy

    def __len__(self) -> int:
        return len(self.total)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[View, Truth]:
        rows = np.searchsorted(self.total[:-1], np.sort(rng.random(size)) * self.total[-1])
        windows = taken(self.windows, rows)
        _vary(windows, self.noisy, rng)
        # A place or a class may have a side that it keeps to, which a mirror would hide.
        sided = windows.situation.numbers.size
        return batch_of(windows, np.zeros(size, bool) if sided else rng.random(size) < 0.5)


def batch_of(windows: Windows, mirrored: Array) -> tuple[View, Truth]:
    frame, dtype = frame_of(windows.situation, mirrored), windows.future.dtype
    unit, horizon = frame.unit[:, :1].astype(dtype), windows.knots[:, -1].astype(dtype)
    height = frame.unit[:, 2:].sum(axis=1, dtype=dtype) / np.where(unit, unit, np.inf)[:, 0]
    weight, end_weight = windows.weight * unit, np.zeros_like(windows.weight)
    end_weight[:, -1] = weight.sum(axis=1) * (2 * horizon / (horizon + 1)) * (weight[:, -1] > 0)
    truth = Truth(
        path=frame.relative(windows.future).clip(-FURTHEST, FURTHEST),
        height=height.clip(LEAST_HEIGHT, 1) * (height > 0),
        weight=weight,
        end_weight=end_weight,
        stay=windows.stay,
        stay_weight=windows.stay_weight,
    )
    return view_of(windows.situation, frame), truth


def _vary(windows: Windows, noisy: float, rng: np.random.Generator) -> None:
    """Change the windows to how another site might have shown them."""
    situation, (n, D) = windows.situation, windows.situation.position.shape
    # It may remember less, or nothing yet, and may report no velocities.
    precedents, neighbours = situation.precedents.which, situation.neighbours.which
    forgets = np.where(rng.random((n, 1)) < FORGETS_ALL, 1, FORGETS)
    precedents |= -(rng.random(precedents.shape) < forgets).astype(np.int32)  # -1 is none
    neighbours |= -(rng.random(neighbours.shape) < OVERLOOKS).astype(np.int32)
    situation.reported[rng.random(n) < UNREPORTED] = np.nan
    # Its other agents may be faster or slower.
    situation.speed[:] *= np.exp(rng.uniform(-1, 1, (n, 1)) * FASTER)
    # Its tracker may be noisier.
    some = np.flatnonzero(rng.random(n) < noisy)
    size = rng.uniform(0, NOISE, (len(some), 1)) * situation.speed[some][:, [0, 0, 1][:D]]
    noise, lags = rng.normal(size=(len(some), 1 + LAGS, D)) * size[:, None], situation.lags[some]
    distinct = np.cumsum(np.diff(lags, prepend=0) > 0, axis=1)  # a lag may be repeated
    now, then = noise[:, :1], noise[np.arange(len(some))[:, None], distinct]
    situation.past[some] += (now - then) / np.maximum(lags, 1)[..., None]
    windows.future[some] -= now / windows.knots[some, :, None]
    now[..., :2] /= situation.scale[some, None, None]
    situation.position[some] += now[:, 0]
