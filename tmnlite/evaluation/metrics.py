"""The errors of forecasts and the coverage of their regions, summed a batch at a time.

The errors are the TMN paper's six metrics (eq. 20-27) in their usual forms. As printed, its along-
and cross-track errors are signed, and so cancel, and its displacement errors are squared.
"""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from tmnlite.arrays import Array, shaped
from tmnlite.data.edges import GivenGraph
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Outcomes
from tmnlite.errors import InputError
from tmnlite.fast.jit import kernel, scalar
from tmnlite.models.regions import area, distances

DISC_PAIRS = 3_000_000  # windows x K²; beyond that, areas are measured on a sample of the windows
STRAIGHT = math.cos(math.radians(2))  # a path that turns by more than 2° in a step is bending
IN_VIEW, ADE, SQUARED, ON_BENDS, ALONG, CROSS, ALTITUDE, HELD, AREA, SCORE = MEASURES = range(10)


class Tally:
    """One forecaster's measures, summed in each way that a score needs.

    A `part` is the numbers of some windows. An axis of 2 is a sum, and the count of its terms.
    """

    def __init__(
        self, group: Array, track: Array, complete: Array, horizon: int, level: float | None
    ) -> None:
        """For each window: its group and its track, from 0, and whether all steps were measured."""
        self.group, self.track, self.complete, self.level = group, track, complete, level or 0
        self.by_group = np.zeros((group.max() + 1, len(MEASURES), 2, horizon))
        self.by_track = np.zeros((track.max() + 1, 2, horizon))  # of the distance in view
        self.each: dict[str, Array] = defaultdict(partial(np.full, len(group), np.nan))

    def add_errors(self, part: Array, outcomes: Outcomes, unit: float) -> None:
        """`unit` is the given velocity that goes with a move of 1 a step."""
        _, observed, forecast, truth, measured = outcomes
        past, true = observed.position, truth.position
        guess = shaped("forecast", forecast.position, true.shape, np.float64)
        slip = np.empty((*measured.shape, 0))
        if truth.velocity is not None:
            velocity = forecast.velocity
            if velocity is None:  # a forecast of positions alone implies its velocities
                velocity = unit * np.diff(guess, axis=1, prepend=past[:, -1:])
            slip = velocity - truth.velocity
        windows = self.complete[part], self.group[part], self.track[part]
        each = np.zeros((2, len(part)))
        _add_errors(past, guess, true, slip, measured, *windows, self.by_group, self.by_track, each)
        self.each["ade"][part], self.each["fde"][part] = each

    def add_futures(self, part: Array, futures: Array, truth: Array) -> None:
        """Keep each window's lowest ADE and FDE, among these futures and any that it had."""
        error = futures - truth[:, None]
        distance = np.sqrt(sum(error[..., d] ** 2 for d in range(error.shape[-1])))  # (n, K, T)
        for name, own in {"best_ade": distance.mean(axis=2), "best_fde": distance[..., -1]}.items():
            self.each[name][part] = np.fmin(self.each[name][part], own.min(axis=1))

    def add_regions(self, part: Array, centre: Array, radii: Array, truth: Array) -> None:
        """`truth` is NaN where it was not measured, and `radii` where they are unknown."""
        outside = distances(centre, truth) - radii  # (n, K, horizon, D - 1)
        counted = ~np.isnan(outside[:, 0, :, 0])
        held = (np.maximum(outside[..., 0], outside[..., -1]) <= 0).any(axis=1)
        self.each["counted"][part] = steps = counted.sum(axis=1)
        self.each["covered"][part] = held.sum(axis=1) / np.where(steps, steps, np.nan)

        every = len(self.group) * (radii.shape[1] ** 2 - 1) // DISC_PAIRS + 1
        some, covered = part % every == 0, np.zeros(held.shape)
        covered[some] = area(centre[some], radii[some, ..., 0])
        # interval score = radius + (distance outside) / (1 - level), seen from above. Several discs
        # count as the one that has their area.
        missed = np.maximum(outside[..., 0].min(axis=1), 0)
        score = np.sqrt(covered / np.pi) + missed / (1 - self.level)
        sized = counted & some[:, None]
        terms = [[held, counted], *([np.where(sized, x, 0), sized] for x in (covered, score))]
        met, which = np.unique(self.group[part], return_inverse=True)
        members = which == np.arange(len(met))[:, None]
        self.by_group[met, HELD:] += np.tensordot(members, np.array(terms), (1, 2))

    def scores(self, windows: Array, groups: slice) -> dict[str, Any]:
        """Of these windows, in order of speed, which make up these groups. None if none counts."""
        sums = self.by_group[groups].sum(axis=0).swapaxes(0, 1)  # (2, measures, horizon)
        by_step, overall = mean(*sums), mean(*sums.sum(axis=2))
        complete = windows[self.complete[windows]]
        ade, track = self.each["ade"][complete], self.track[complete]
        noise = interval(np.bincount(track, ade)[:, None], np.bincount(track)[:, None])
        scores = {
            "ade": overall[ADE],
            "fde": by_step[ADE][-1],
            "n_ade": overall[ON_BENDS],
            "along_track_error": overall[ALONG],
            "cross_track_error": overall[CROSS],
            "altitude_error": overall[ALTITUDE],
            "error_by_step": by_step[ADE],
            "mse_by_step": by_step[SQUARED],
            "in_view": {
                "ade": over_steps(by_step[IN_VIEW]),
                "fde": by_step[IN_VIEW][-1],
                "windows": len(windows),
                "error_by_step": by_step[IN_VIEW],
            },
            "median_ade": float(np.median(ade)) if len(ade) else None,
            "ade_interval": noise and [max(noise[0], 0.0), noise[1]],
        }
        return scores | {"region": self._region(windows, by_step)} if self.level else scores

    def _region(self, windows: Array, by_step: list[Any]) -> dict[str, Any] | None:
        covered, counted = self.each["covered"], self.each["counted"]
        if not len(windows := windows[counted[windows] > 0]):
            return None
        region: dict[str, Any] = {"level": self.level, "windows": len(windows)}
        for name, measure in {"coverage": HELD, "area": AREA, "interval_score": SCORE}.items():
            region |= {name: over_steps(by_step[measure]), f"{name}_by_step": by_step[measure]}
        thirds = [
            mean(covered[x] @ counted[x], counted[x].sum()) for x in np.array_split(windows, 3)
        ]
        return region | {"coverage_by_speed": thirds}

    def best(self, windows: Array) -> dict[str, Any]:
        """The mean of these windows' lowest ADE, and of their lowest FDE."""
        lowest = {name: self.each[f"best_{name}"][windows] for name in ("ade", "fde")}
        return {name: mean(each.sum(), len(each)) for name, each in lowest.items()}


def mean(total: Array, count: Array | float) -> Any:
    """total / count, as a plain number or a list of them, with None where the count is 0."""
    return np.where(count, total / np.maximum(count, 1), np.array(None)).tolist()


def over_steps(by_step: list[float | None]) -> float | None:
    """The mean over the steps that have a value."""
    known = [value for value in by_step if value is not None]
    return sum(known) / len(known) if known else None


@kernel
def _add_errors(
    past: Array,  # (n, observe, D)
    forecast: Array,  # (n, T, D)
    truth: Array,  # (n, T, D)
    slip: Array,  # (n, T, D or 0) the error in any given velocity
    measured: Array,  # (n, T)
    complete: Array,  # (n,)
    group: Array,  # (n,)
    track: Array,  # (n,)
    by_group: Array,  # (groups, measures, 2, T)
    by_track: Array,  # (tracks, 2, T)
    each: Array,  # (2, n) receives the ADE and the FDE
) -> None:
    n, horizon, dimensions = forecast.shape
    for i in range(n):
        sums = by_group[group[i]]
        last, here = past[i, max(past.shape[1] - 2, 0)], past[i, past.shape[1] - 1]
        for t in range(horizon):
            earlier, last, here = last, here, truth[i, t]  # three steps of the true path
            error2 = move2 = before2 = turn = 0.0
            for d in range(dimensions):
                move = here[d] - last[d]
                before = last[d] - earlier[d]
                error2 += (forecast[i, t, d] - here[d]) ** 2
                move2 += move * move
                before2 += before * before
                turn += move * before

            distance = math.sqrt(error2)
            if measured[i, t]:
                _count(sums[IN_VIEW], t, distance)
                _count(by_track[track[i]], t, distance)
            if not complete[i]:  # the field scores only those who stay for the whole horizon
                continue

            # eq. 24, 25: ADE and FDE are the mean of |error| over all steps, and at the last
            _count(sums[ADE], t, distance)
            each[0, i] += distance / horizon
            each[1, i] = distance
            for d in range(slip.shape[2]):
                error2 += slip[i, t, d] ** 2
            _count(sums[SQUARED], t, error2 / (dimensions + slip.shape[2]))

            # eq. 26, 27: n-ADE is its mean where the true path bends
            if turn < STRAIGHT * math.sqrt(move2 * before2):
                _count(sums[ON_BENDS], t, distance)

            # eq. 20, 21: AE = |error . course| and CE = |error x course|, over the ground
            dx, dy = forecast[i, t, 0] - here[0], forecast[i, t, 1] - here[1]
            east, north = here[0] - last[0], here[1] - last[1]
            ground = math.sqrt(east * east + north * north)
            if ground > 0:  # a still agent has no course
                _count(sums[ALONG], t, abs(dx * east + dy * north) / ground)
                _count(sums[CROSS], t, abs(dx * north - dy * east) / ground)
            if dimensions == 3:  # eq. 22: ALE = |error in z|
                _count(sums[ALTITUDE], t, abs(forecast[i, t, 2] - here[2]))


@scalar
def _count(sums: Array, step: int, value: float) -> None:
    sums[0, step] += value
    sums[1, step] += 1


def interval(total: Array, count: Array, *seeds: Array) -> list[float] | None:
    """A 95% interval for the mean of the steps' means, from sums (tracks, steps), if tracks > 1.

    A track's windows are alike, so it is the tracks that count as independent. The noise of a mean
    over each of `seeds`, which has a score for each seed, is added.
    """
    if (tracks := int(count.any(axis=1).sum())) < 2:
        return None
    # variance = Σ (a track's total - mean x its count)² / (Σ count)², the cluster-robust estimate
    by_step = total.sum(axis=0) / count.sum(axis=0)
    excess = np.mean((total - by_step * count) / count.sum(axis=0), axis=1)
    parts = [(excess @ excess * tracks / (tracks - 1), tracks - 1)]
    parts += [(one.var(ddof=1) / len(one), len(one) - 1) for one in seeds if len(one) > 1]
    variance, freedom = np.array(parts).T
    half = both = variance.sum()
    if both > 0:  # Welch's degrees of freedom for a sum of variances
        half = stdtrit(1 / np.sum((variance / both) ** 2 / freedom), 0.975) * both**0.5
    return [float(by_step.mean() - half), float(by_step.mean() + half)]


def edge_scores(grid: Grid, inferred: pd.DataFrame, true: pd.DataFrame) -> dict[str, float]:
    """F1 over every pair of agents at every step that has a next one. Any type but 0 is positive.

    `edge_f1` compares the edges of one step. But a true edge is usually recorded at the step that
    it led to, so `edge_f1_causal` compares each inferred edge with the truth of the next step.
    """
    rows = np.arange(len(grid))
    agent, time = grid.agent[grid.track], grid.time(rows)
    has_next = np.append(np.diff(grid.track) == 0, False)

    def positives(table: pd.DataFrame) -> Array:  # (2, E) the sender's row and the receiver's
        return GivenGraph(grid.tracks, table, grid.step).among(agent, grid.moment, time)

    def scored(ends: Array) -> Array:
        ends = ends[:, has_next[ends].all(axis=0)]
        return ends[0] * len(grid) + ends[1]

    def f1(found: Array, wanted: Array) -> float:
        total = len(found) + len(wanted)
        return 2 * len(np.intersect1d(found, wanted)) / total if total else 1.0

    truth, found = positives(true), scored(positives(inferred))
    if truth.size == 0:
        raise InputError(
            "the edge table has no edge between agents of these tracks; check that its scenes, "
            "times and ids are theirs"
        )
    return {"edge_f1": f1(found, scored(truth)), "edge_f1_causal": f1(found, scored(truth - 1))}
