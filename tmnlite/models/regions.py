"""Discs around futures: how far out a truth lies, and the radii that hold all up to a score.

A score says at which level a truth would have been held, if the model's quantiles were right:

    score = -log(1 - level)        0.69 at the median, 2.3 at 90%, 4.6 at 99%

`scores` and `radii` are each other's inverse, so a truth is inside a region exactly when its score
is at most the region's threshold. calibration.py finds that threshold.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data.forecast import Forecast
from tmnlite.data.windows import QUANTILE_LEVELS, Observed, Paths
from tmnlite.fast.jit import kernel
from tmnlite.models.modes import Chooser, squared_lengths

KNOTS = -np.log1p(-np.array([0, *QUANTILE_LEVELS]))  # the scores at 0 and at each quantile
HEADROOM = np.array([1.0, 1.6])  # height is given a higher score, since the area is what costs
TAIL = np.array([1.0, 10.0])  # in the site's usual moves; most agents hardly climb, but some do
FAVOUR = 1 / 3  # a disc's radius grows as this power of its future's density
ROUNDING = 1 + 1e-6  # keeps a truth on the very edge inside, though scores are saved as float32


class Discs(NamedTuple):
    """For n agents, the regions at every score. An axis of D - 1 is the ground and then height."""

    centre: Array  # (n, K, horizon, D)
    probability: Array  # (n, K)
    size: Array  # (n, K, horizon, D - 1) of each disc, against the agent's others
    quantiles: Array  # (n, horizon, D - 1, levels) a radius at each knot after 0; there may be none
    tail: Array  # (n, horizon, D - 1) its growth for each unit of score beyond the last of those
    origin: Array  # (n, D) where the agent was last seen
    speed: Array  # (n,) over its observed past, in units of `tail`; NaN after only one step
    longest: Array  # (n, D - 1) its longest observed step

    @staticmethod
    def around(paths: Paths, observed: Observed, usual: Array) -> "Discs":
        """Around the one forecast. If it has no quantiles, a score of 1 is the `usual` error."""
        n, horizon, D = paths.position.shape
        size = np.ones((n, 1, horizon, D - 1))
        quantiles, tail = np.empty((n, horizon, D - 1, 0)), usual * size[:, 0]
        if paths.quantiles is not None and paths.site_speed is not None:
            # The tail is the site's, not the agent's own. Else a moored ship that sets off scores
            # thousands, and the threshold that holds it makes every moving ship's disc absurd.
            quantiles = paths.quantiles
            tail = (TAIL[: D - 1] * paths.site_speed)[:, None] * np.arange(1, horizon + 1)[:, None]
        past = observed.position
        moved = np.linalg.norm(past[:, -1, :2] - past[:, 0, :2], axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            speed = moved / (observed.length - 1) / tail[:, 0, 0]
        motion = past[:, -1], speed, _longest_step(past)
        return Discs(paths.position[:, None], np.ones((n, 1)), size, quantiles, tail, *motion)

    def of_modes(self, chooser: Chooser, K: int) -> "Discs":
        """Around K futures. A disc grows with its spread, and where the truth lies more densely."""
        centre, spread, probability, quantiles = chooser.choose(K)
        p = probability[..., None, None]  # (n, K, 1, 1)
        size = spread * (p / spread[..., :1] ** 2) ** FAVOUR
        size /= np.sum(p * size, axis=1, keepdims=True)
        return self._replace(centre=centre, probability=probability, size=size, quantiles=quantiles)

    def of(self, agents: Array | slice) -> "Discs":
        return Discs._make(part[agents] for part in self)

    def scores(self, truth: Array) -> Array:
        """(n, horizon) the lowest score at which a disc holds the truth. NaN if none can."""
        distance = distances(self.centre, truth) / self.size
        if distance.shape[-1] == 1:  # a shortcut: the nearest disc has the lowest score
            distance = distance.min(axis=1, keepdims=True)
        score, below = np.zeros_like(distance), np.zeros(1)
        with np.errstate(divide="ignore", invalid="ignore"):
            # Each stretch between two quantiles adds the share of it that the distance covers.
            for level in range(self.quantiles.shape[-1]):
                above = self.quantiles[:, None, ..., level]
                share = np.clip((distance - below) / (above - below), 0, 1)
                score, below = score + share * (KNOTS[level + 1] - KNOTS[level]), above
            score += np.maximum(distance - below, 0) / self.tail[:, None]
        score /= HEADROOM[: score.shape[-1]]
        return np.maximum(score[..., 0], score[..., -1]).min(axis=1)

    def radii(self, threshold: Array, longest: Array) -> Array:
        """(n, K, horizon, D - 1) at each agent's `threshold`, (n, horizon). NaN if unknown.

        No disc reaches further than the agent could get with its own longest step, or `longest`.
        """
        score = threshold[..., None] * HEADROOM[: self.tail.shape[-1]]
        levels = self.quantiles.shape[-1]
        radius, below = np.maximum(score - KNOTS[levels], 0) * self.tail, np.zeros(1)
        for level in range(levels):
            above = self.quantiles[..., level]
            share = np.clip((score - KNOTS[level]) / (KNOTS[level + 1] - KNOTS[level]), 0, 1)
            radius, below = radius + share * (above - below), above
        radius = np.where(self.tail > 0, radius, np.nan)[:, None] * self.size

        longest = np.maximum(self.longest, longest)
        longest = np.where(longest > 0, longest, np.inf)  # nobody has moved, so nothing is known
        travel = longest[:, None, None] * np.arange(1, radius.shape[2] + 1)[:, None]
        return ROUNDING * np.minimum(radius, distances(self.centre, self.origin[:, None]) + travel)

    def motion(self, truth: Array) -> Array:
        """(n, D) each agent's `speed`, and then its longest step, observed or true."""
        path = np.concatenate([self.origin[:, None], truth], axis=1)
        return np.column_stack([self.speed, np.maximum(self.longest, _longest_step(path))])


def distances(centre: Array, points: Array) -> Array:
    """(n, K, horizon, D - 1) from each disc's centre to `points`, (n, horizon or 1, D)."""
    offset = np.subtract(centre.mT, points.mT[:, None], order="C").mT  # quick along the steps
    return np.sqrt(squared_lengths(offset))


def _longest_step(path: Array) -> Array:
    """(n, D - 1) of paths (n, steps, D), in which a step that was not measured is NaN."""
    return np.sqrt(np.fmax.reduce(squared_lengths(np.diff(path, axis=1)), axis=1, initial=0))


def area(centre: Array, radius: Array) -> Array:
    """(n, horizon) the area that the discs cover from above. What they share counts once."""
    n, K, horizon = radius.shape
    if K == 1:
        return np.pi * radius[:, 0] ** 2
    offset = (centre - centre[:, :1])[..., :2].transpose(0, 2, 1, 3).reshape(-1, K, 2)
    offset = shaped("centre", offset, (n * horizon, K, 2), np.float64)
    radius = np.ascontiguousarray(radius.transpose(0, 2, 1), np.float64).reshape(-1, K)
    areas = np.zeros(n * horizon)
    _add_union_areas(offset, radius, np.empty((K, 2)), areas)
    return areas.reshape(n, horizon)


@kernel
def _add_union_areas(
    centre: Array,  # (unions, K, 2)
    radius: Array,  # (unions, K)
    hidden: Array,  # (K, 2) room for the arcs of one circle that lie inside other discs
    areas: Array,  # (unions,)
) -> None:
    """Green's theorem: the area is ½ ∮ (x dy - y dx) along the arcs that no other disc hides."""
    turn = 2 * math.pi
    for u in range(len(radius)):
        for i in range(radius.shape[1]):
            x, y, r = centre[u, i, 0], centre[u, i, 1], radius[u, i]
            arcs, swallowed = 0, not r > 0
            for j in range(radius.shape[1]):
                dx, dy, R = centre[u, j, 0] - x, centre[u, j, 1] - y, radius[u, j]
                d = math.sqrt(dx * dx + dy * dy)
                swallowed = swallowed or (d <= R - r and (r < R or j < i))
                if not swallowed and abs(R - r) < d < R + r:
                    half = math.acos(min(max((d * d + r * r - R * R) / (2 * d * r), -1.0), 1.0))
                    begin = (math.atan2(dy, dx) - half) % turn
                    hidden[arcs, 0], hidden[arcs, 1] = begin, begin + 2 * half
                    arcs += 1
            if swallowed:
                continue

            a = 0.0  # go once around the circle, from the end of any arc that wraps past 0
            for arc in range(arcs):
                a = max(a, hidden[arc, 1] - turn)
            while a < turn:
                b, resume = turn, turn  # the first arc that ends after a
                for arc in range(arcs):
                    if hidden[arc, 1] > a and hidden[arc, 0] < b:
                        b, resume = hidden[arc, 0], hidden[arc, 1]
                if b > a:
                    sides = x * (math.sin(b) - math.sin(a)) - y * (math.cos(b) - math.cos(a))
                    areas[u] += r * (r * (b - a) + sides) / 2
                a = resume


def with_modes(
    forecast: Forecast,
    discs: Discs,
    modes: int | None,
    level: float | None = None,
    radii: Array | None = None,
) -> Forecast:
    """`forecast` with the discs' futures, if `modes` were asked for, and with their radii."""

    def by_mode(array: Array) -> Array:  # an empty frame of a stream has no modes to choose from
        return array.swapaxes(0, 1).reshape(modes or 1, len(forecast), *array.shape[2:])

    if modes:
        forecast = replace(
            forecast, modes=by_mode(discs.centre), probability=by_mode(discs.probability)
        )
    return forecast if radii is None else replace(forecast, level=level, reach=by_mode(radii))
