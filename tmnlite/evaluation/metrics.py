"""The errors of forecasts and the coverage of their regions, summed a batch at a time.

The errors are the TMN paper's six metrics (eq. 20-27) in their usual forms. As printed, its along-
and cross-track errors are signed, and so cancel, and its displacement errors are squared.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from tmnlite.arrays import Array, indices, shaped
from tmnlite.data.edges import GivenGraph
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Outcomes
from tmnlite.errors import InputError
from tmnlite.fast.jit import in_place
from tmnlite.models.regions import area, distances

DISC_PAIRS = 3_000_000  # windows x K²; beyond that, areas are measured on a sample of the windows
STRAIGHT = math.cos(math.radians(2))  # a path that turns by more than 2° in a step is bending
# Places in the totals: those kept for each step, and those summed over the steps.
DISTANCE, SQUARED, DISTANCE_IN_VIEW, IN_VIEW = range(4)
ALONG, CROSS, MOVING, ALTITUDE, ON_BENDS, BENDS, COMPLETE, WINDOWS = range(8)


class Errors:
    """Running totals of the errors of one forecaster, for each group of windows."""

    def __init__(
        self, horizon: int, dimensions: int, velocity_unit: float = 1.0, groups: int = 1
    ) -> None:
        """`velocity_unit` is the given velocity that goes with a displacement of 1 a step."""
        if dimensions not in (2, 3):
            raise ValueError("paths must be 2D or 3D")
        self.horizon, self.dimensions, self.velocity_unit = horizon, dimensions, velocity_unit
        self.coordinates = dimensions  # of a step, with any given velocities
        self.by_step, self.totals = np.zeros((groups, horizon, 4)), np.zeros((groups, 8))

    def add(self, outcomes: Outcomes, group: Array | None = None) -> Array:
        """Count these windows. Returns (2, n): the ADE and the FDE of each that is complete."""
        _, observed, forecast, truth, measured = outcomes
        n, d = len(observed.position), self.dimensions
        group = indices("group", np.zeros(n) if group is None else group, (n,), len(self.totals))
        past = shaped("observed", observed.position, (n, None, d), np.float64)
        guess = shaped("forecast", forecast.position, (n, self.horizon, d), np.float64)
        true = shaped("truth", truth.position, (n, self.horizon, d), np.float64)
        measured = shaped("measured", measured, (n, self.horizon), np.bool_)
        slipped, each = np.zeros((n, self.horizon)), np.zeros((2, n))
        if truth.velocity is not None:
            velocity = forecast.velocity
            if velocity is None:  # a forecast of positions alone implies its velocities
                velocity = self.velocity_unit * np.diff(guess, axis=1, prepend=past[:, -1:])
            slip = velocity - truth.velocity
            slipped, self.coordinates = np.einsum("ntd,ntd->nt", slip, slip, out=slipped), 2 * d
        _add_errors(past, guess, true, measured, slipped, group, self.by_step, self.totals, each)
        return each

    def means(self, groups: slice = slice(None)) -> dict[str, Any]:
        """Each metric as plain numbers; None where no step counts towards it."""
        by_step, totals = self.by_step[groups].sum(axis=0).T, self.totals[groups].sum(axis=0)
        windows, steps = totals[COMPLETE], totals[COMPLETE] * self.horizon
        in_view = mean(by_step[DISTANCE_IN_VIEW], by_step[IN_VIEW])
        return {
            "ade": mean(by_step[DISTANCE].sum(), steps),
            "fde": mean(by_step[DISTANCE, -1], windows),
            "n_ade": mean(totals[ON_BENDS], totals[BENDS]),
            "along_track_error": mean(totals[ALONG], totals[MOVING]),
            "cross_track_error": mean(totals[CROSS], totals[MOVING]),
            "altitude_error": mean(totals[ALTITUDE], steps if self.dimensions == 3 else 0),
            "error_by_step": mean(by_step[DISTANCE], windows),
            "mse_by_step": mean(by_step[SQUARED], windows * self.coordinates),
            "in_view": {
                "ade": over_steps(in_view),
                "fde": in_view[-1],
                "windows": int(totals[WINDOWS]),
                "error_by_step": in_view,
            },
        }


class Coverage:
    """Running totals for the regions of one forecaster, for each group of windows."""

    def __init__(self, level: float, horizon: int, group: Array) -> None:
        self.level, self.group = level, group
        self.by_step = np.zeros((group.max() + 1, 5, horizon))
        self.held, self.counted = np.zeros((2, len(group)))  # of each window's steps

    def add(self, part: slice, centre: Array, radii: Array, truth: Array) -> None:
        """Count these windows. `truth` is NaN where it was not measured, and `radii` if unknown."""
        outside = distances(centre, truth) - radii  # (n, K, horizon, D - 1)
        counted = ~np.isnan(outside[:, 0, :, 0])
        held = (np.maximum(outside[..., 0], outside[..., -1]) <= 0).any(axis=1)
        self.held[part], self.counted[part] = held.sum(axis=1), counted.sum(axis=1)

        every = len(self.group) * (radii.shape[1] ** 2 - 1) // DISC_PAIRS + 1
        some, covered = np.arange(part.start, part.stop) % every == 0, np.zeros(held.shape)
        covered[some] = area(centre[some], radii[some, ..., 0])
        # interval score = radius + (distance outside) / (1 - level), seen from above. Several discs
        # count as the one that has their area.
        missed = np.maximum(outside[..., 0].min(axis=1), 0)
        score = np.sqrt(covered / np.pi) + missed / (1 - self.level)
        sized = counted & some[:, None]
        values = [counted, held, sized, np.where(sized, covered, 0), np.where(sized, score, 0)]
        met, which = np.unique(self.group[part], return_inverse=True)
        members = (which == np.arange(len(met))[:, None]).astype(float)
        self.by_step[met] += np.stack([members @ one for one in values], axis=1)

    def means(self, windows: Array, groups: slice) -> dict[str, Any] | None:
        """For these groups, whose windows come in order of speed. None if none had a region."""
        counted, held, sized, covered, score = self.by_step[groups].sum(axis=0)
        if not len(windows := windows[self.counted[windows] > 0]):
            return None
        thirds = np.array_split(windows, 3)
        return {
            "level": self.level,
            "windows": len(windows),
            "coverage": over_steps(mean(held, counted)),
            "coverage_by_step": mean(held, counted),
            "coverage_by_speed": [mean(self.held[w].sum(), self.counted[w].sum()) for w in thirds],
            "area": over_steps(mean(covered, sized)),
            "area_by_step": mean(covered, sized),
            "interval_score": over_steps(mean(score, sized)),
            "interval_score_by_step": mean(score, sized),
        }


def mean(total: Array, count: Array | float) -> Any:
    """total / count, as a plain number or a list of them, with None where the count is 0."""
    return np.where(count, total / np.maximum(count, 1), np.array(None)).tolist()


def over_steps(by_step: list[float | None]) -> float | None:
    """The mean over the steps that have a value."""
    known = [value for value in by_step if value is not None]
    return sum(known) / len(known) if known else None


def best_of(futures: Array, truth: Array) -> Array:
    """(2, n) the lowest ADE and the lowest FDE among each window's futures, (n, K, T, D)."""
    error = futures - truth[:, None]
    distance = np.sqrt(sum(error[..., d] ** 2 for d in range(error.shape[-1])))  # (n, K, T)
    return np.stack([distance.mean(axis=2).min(axis=1), distance[..., -1].min(axis=1)])


@in_place
def _add_errors(
    past: Array,  # (n, observe, D)
    forecast: Array,  # (n, T, D)
    truth: Array,  # (n, T, D)
    measured: Array,  # (n, T)
    slipped: Array,  # (n, T) the squared error in velocity
    group: Array,  # (n,)
    all_steps: Array,  # (groups, T, 4)
    all_totals: Array,  # (groups, 8)
    each: Array,  # (2, n)
) -> None:
    n, horizon, dimensions = forecast.shape
    for i in range(n):
        by_step, totals, complete = all_steps[group[i]], all_totals[group[i]], True
        for t in range(horizon):
            complete &= measured[i, t]
        totals[WINDOWS] += 1
        totals[COMPLETE] += complete
        last, here = past[i, max(past.shape[1] - 2, 0)], past[i, past.shape[1] - 1]
        for t in range(horizon):
            earlier, last, here = last, here, truth[i, t]  # three steps of the true path
            error2 = move2 = before2 = turn = 0.0
            for d in range(dimensions):
                error = forecast[i, t, d] - here[d]
                move = here[d] - last[d]
                before = last[d] - earlier[d]
                error2 += error * error
                move2 += move * move
                before2 += before * before
                turn += move * before
                if d == 2 and complete:  # eq. 22: ALE = |error in z|
                    totals[ALTITUDE] += abs(error)

            distance = math.sqrt(error2)
            if measured[i, t]:
                by_step[t, DISTANCE_IN_VIEW] += distance
                by_step[t, IN_VIEW] += 1
            if not complete:  # the field scores only those who stay for the whole horizon
                continue

            # eq. 24, 25: ADE and FDE are the mean of |error| over all steps, and at the last
            by_step[t, DISTANCE] += distance
            each[0, i] += distance / horizon
            each[1, i] = distance
            by_step[t, SQUARED] += error2 + slipped[i, t]

            # eq. 26, 27: n-ADE is its mean where the true path bends
            if turn < STRAIGHT * math.sqrt(move2 * before2):
                totals[ON_BENDS] += distance
                totals[BENDS] += 1

            # eq. 20, 21: AE = |error . course| and CE = |error x course|, over the ground
            dx, dy = forecast[i, t, 0] - here[0], forecast[i, t, 1] - here[1]
            east = here[0] - last[0]
            north = here[1] - last[1]
            ground = math.sqrt(east * east + north * north)
            if ground > 0:  # a still agent has no course
                totals[ALONG] += abs(dx * east + dy * north) / ground
                totals[CROSS] += abs(dx * north - dy * east) / ground
                totals[MOVING] += 1


def interval(values: Array, track: Array, *seeds: Array) -> list[float] | None:
    """A 95% interval for the mean of the windows' `values`. None for fewer than two tracks.

    A track's windows are alike, so it is the tracks that count as independent. The noise of a mean
    over each of `seeds`, which has a score for each seed, is added.
    """
    windows = np.bincount(track)
    if (tracks := int(np.count_nonzero(windows))) < 2:
        return None
    # variance = Σ (a track's total - mean x its windows)² / windows², the cluster-robust estimate
    centre = float(values.mean())
    excess = np.bincount(track, values) - centre * windows
    parts = [(excess @ excess / len(track) ** 2 * tracks / (tracks - 1), tracks - 1)]
    parts += [(one.var(ddof=1) / len(one), len(one) - 1) for one in seeds if len(one) > 1]
    variance, freedom = np.array(parts).T
    half = total = variance.sum()
    if total > 0:  # Welch's degrees of freedom for a sum of variances
        half = stdtrit(1 / np.sum((variance / total) ** 2 / freedom), 0.975) * total**0.5
    return [centre - float(half), centre + float(half)]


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
