"""Training windows. Precedents do not depend on the weights, so each window searches only once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.precedent.covariates import Inputs
from tmnlite.precedent.frames import View, frame_of, view_of
from tmnlite.precedent.loss import Truth
from tmnlite.precedent.situation import Situation
from tmnlite.precedent.spans import KNOTS, LAGS, Spans
from tmnlite.precedent.watching import Replay

FULL, NEW, LEAVING = 0.8, 0.08, 0.12  # the shares of draws: see `choose`
EVEN = 0.5  # a track with n windows is drawn n^(1 - EVEN) times as often as one with one
FORGETS_ALL, FORGETS, OVERLOOKS = 0.05, 0.2, 0.1  # the chances of losing precedents, or a neighbour
FASTER = 0.3  # the most that the logarithm of the site's speed is changed by
NOISY, NOISE = 0.25, 0.15  # the share of windows given noise, and its largest size, in usual steps
AGENTS_AT_ONCE = 2048
FURTHEST = 30  # in the frame's unit: the largest change of velocity that is aimed at
LEAST_HEIGHT = 0.15  # a usual climb counts at least this much of a usual step, so that it is learnt


class Windows(NamedTuple):
    situation: Situation
    inputs: Inputs
    future: Array  # (n, KNOTS, D) the mean velocity up to each knot
    knots: Array  # (n, KNOTS)
    weight: Array  # (n, KNOTS) turns errors in those into a mean distance, over the site's usual
    stay: Array  # (n,) how many of the knots the agent stayed for
    stay_weight: Array  # (n,) undoes the uneven drawing, so that chances come out true

    def of(self, rows: Any) -> "Windows":
        return Windows(self.situation.of(rows), self.inputs.of(rows), *(x[rows] for x in self[2:]))

    @staticmethod
    def joined(parts: Sequence["Windows"]) -> "Windows":
        situations, inputs, *others = zip(*parts, strict=True)
        inputs = Inputs._make(map(np.concatenate, zip(*inputs, strict=True)))
        return Windows(Situation.joined(situations), inputs, *map(np.concatenate, others))


class Batch(NamedTuple):
    view: View
    inputs: Array
    truth: Truth


def choose(
    grid: Grid, spans: Spans, most: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """At most `most` rows, in order of moment; how often to draw each; and its `stay_weight`.

    Most draws are full windows. Some are of newcomers, and some of agents who are about to leave.
    """
    full, known = (grid.windows(observe, spans.horizon) for observe in (spans.observe, 1))
    if not len(full):
        return full, full, full
    last = grid.moment[grid.start[:-1] + grid.lengths - 1]  # (tracks,)
    left = last[grid.track] - grid.moment  # (rows,) steps
    scene_ends = np.maximum.accumulate(last)[np.searchsorted(grid.scene, grid.scene, "right") - 1]
    # Near the end of a recording, nobody can tell who was going to leave.
    judged = (scene_ends[grid.track] - grid.moment > spans.horizon) & grid.present & (left >= 0)
    leaving = np.flatnonzero(judged & (left < spans.horizon))
    new = known[known - grid.start[grid.track[known]] < spans.observe - 1]

    rows, chance, natural = [], [], []
    for kind, share in [(full, FULL), (new, NEW), (leaving, LEAVING)]:
        if len(kind):
            # A long stay counts for more than a short one, but not in proportion.
            weight = np.bincount(grid.track[kind])[grid.track[kind]] ** -EVEN
            weight *= share / weight.sum()
            count = min(len(kind), int(share * most) + 1)
            taken = np.sort(rng.choice(len(kind), count, replace=False))
            rows.append(kind[taken])
            chance.append(weight[taken] * len(kind) / count)
            natural.append(judged[kind[taken]] * (len(kind) / count))
    order = np.argsort(grid.moment[np.concatenate(rows)], kind="stable")
    chosen, often, stands_for = (np.concatenate(x)[order] for x in (rows, chance, natural))
    often /= often.sum()
    return chosen, often, np.minimum(stands_for / (stands_for.sum() or 1) / often, 10)


def windows_at(replay: Replay, rows: Array, stay_weight: Array, read: Any) -> Windows:
    """`read(rows)` gives their covariates."""
    grid, spans = replay.grid, replay.sites.spans
    moments = grid.moment[grid.company(rows)]
    cuts = np.unique(np.searchsorted(grid.moment[rows], moments[::AGENTS_AT_ONCE]))[1:]
    situation = Situation.joined(
        [replay(part, grid.company(part)) for part in np.split(rows, cuts)]
    )

    dtype, left = (
        situation.past.dtype,
        (grid.start[:-1] + grid.lengths)[grid.track[rows]] - rows - 1,
    )
    ahead = np.minimum(spans.knots, left[:, None])
    future = grid.position.take(rows[:, None] + ahead, axis=0) - situation.position[:, None]
    future = (future / spans.knots[:, None]).astype(dtype)
    stay = (ahead == spans.knots).sum(axis=1)
    weight = (stay == KNOTS)[:, None] * (spans.between.mean(axis=0) * spans.knots)
    # The site's usual error is that of constant velocity, or a little of the way travelled.
    missed = np.linalg.norm(future - situation.past[:, spans.velocity, None], axis=-1)
    usual = np.sum(weight * (missed + 0.02 * np.linalg.norm(future, axis=-1)))
    weight *= np.sum(stay == KNOTS) / (usual or np.inf)
    knots = np.tile(spans.knots.astype(np.int16), (len(rows), 1))
    return Windows(
        situation, read(rows), future, knots, weight.astype(dtype), stay, stay_weight.astype(dtype)
    )


class PrecedentExamples:
    def __init__(self, windows: Windows, chance: Array, noisy: float = NOISY) -> None:
        self.windows, self.total, self.noisy = windows, np.cumsum(chance), noisy

    def __len__(self) -> int:
        return len(self.total)

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        rows = np.searchsorted(self.total[:-1], np.sort(rng.random(size)) * self.total[-1])
        windows = _varied(self.windows.of(rows), self.noisy, rng)
        # A place or a class may have a side that it keeps to, which a mirror would hide.
        return batch_of(windows, None if windows.inputs.numbers.size else rng.random(size) < 0.5)


def batch_of(windows: Windows, mirrored: Array | None = None) -> Batch:
    frame, dtype = frame_of(windows.situation), windows.future.dtype
    if mirrored is not None:
        frame.axes[mirrored, 1] *= -1  # a mirror image is the same scene, with left for right
    path = frame.into.astype(dtype) @ (windows.future - frame.velocity[:, None].astype(dtype)).mT
    unit = frame.unit[:, :1].astype(dtype)
    stretch = np.divide(frame.unit, unit, out=np.zeros_like(path[..., 0]), where=unit > 0)
    weight = windows.weight * unit
    truth = Truth(
        path=path.clip(-FURTHEST, FURTHEST),
        stretch=np.where(stretch > 0, np.maximum(stretch, LEAST_HEIGHT), 0),
        weight=weight,
        end_weight=weight.sum(axis=1)
        * (2 * windows.knots[:, -1] / (windows.knots[:, -1] + 1)).astype(dtype),
        stay=windows.stay,
        stay_weight=windows.stay_weight,
    )
    return Batch(view_of(windows.situation, frame), windows.inputs.seen_in(frame), truth)


def _varied(windows: Windows, noisy: float, rng: np.random.Generator) -> Windows:
    """The same windows, as another site might have shown them."""
    situation, (n, D) = windows.situation, windows.situation.position.shape
    # It may remember less, or nothing yet.
    which = situation.precedents.which
    lost = rng.random(which.shape) < np.where(rng.random((n, 1)) < FORGETS_ALL, 1, FORGETS)
    precedents = situation.precedents._replace(which=np.where(lost, -1, which))
    which = situation.neighbours.which
    lost = rng.random(which.shape) < OVERLOOKS
    neighbours = situation.neighbours._replace(which=np.where(lost, -1, which))
    # Its other agents may be faster or slower.
    speed = situation.speed * np.exp(rng.uniform(-1, 1, (n, 1)) * FASTER)
    # Its tracker may be noisier.
    size = np.where(rng.random(n) < noisy, rng.uniform(0, NOISE, n), 0)
    noise = rng.normal(size=(n, 1 + LAGS, D)) * (size[:, None] * speed[:, [0, 0, 1][:D]])[:, None]
    distinct = np.cumsum(np.diff(situation.lags, prepend=0) > 0, axis=1)  # a lag may be repeated
    now, then = noise[:, :1], noise[np.arange(n)[:, None], distinct]
    past, future = situation.past, windows.future
    past += (now - then) / np.maximum(situation.lags, 1)[..., None]
    future -= now / windows.knots[..., None]
    position = situation.position + now[:, 0]
    situation = situation._replace(precedents=precedents, neighbours=neighbours)
    return windows._replace(situation=situation._replace(position=position, speed=speed))
