"""Discs around futures: how far out a truth lies, and the radii that hold all up to a score.

A score says at which level a truth would have been held, if the model's quantiles were right:

    score = -log(1 - level)        0.69 at the median, 2.3 at 90%, 4.6 at 99%

`scores` and `radii` are each other's inverse, so a truth is inside a region exactly when its score
is at most the region's threshold. calibration.py finds that threshold.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.windows import QUANTILE_LEVELS, Observed, Paths
from tmnlite.models.modes import choose, squared_lengths

KNOTS = -np.log1p(-np.array(QUANTILE_LEVELS))  # the score at each quantile
HEADROOM = np.array([1.0, 1.6])  # height is given a higher score, since the area is what costs
TAIL = np.array([1.0, 10.0])  # in the site's usual moves; most agents hardly climb, but some do
FAVOUR = 1 / 3  # a disc's radius grows as this power of its future's density
ROUNDING = 1 + 1e-6  # keeps a truth on the very edge inside, though scores are saved as float32
TURN = 2 * np.pi


class Discs(NamedTuple):
    """For n agents, the regions at every score. An axis of D - 1 is the ground and then height."""

    centre: Array  # (n, K, horizon, D)
    probability: Array  # (n, K)
    size: Array  # (n, K, horizon, D - 1) of each disc, against the agent's others
    quantiles: Array  # (n, horizon, D - 1, levels) a radius at each knot; there may be none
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

    def of_modes(self, paths: Paths, K: int) -> "Discs":
        """Around K futures. A disc grows with its spread, and where the truth lies more densely."""
        centre, spread, probability, quantiles = choose(paths, K)
        p = probability[..., None, None]  # (n, K, 1, 1)
        size = spread * (p / spread[..., :1] ** 2) ** FAVOUR
        size /= np.sum(p * size, axis=1, keepdims=True)
        return self._replace(centre=centre, probability=probability, size=size, quantiles=quantiles)

    def of(self, agents: Array | slice) -> "Discs":
        return Discs._make(part[agents] for part in self)

    def scores(self, truth: Array) -> Array:
        """(n, horizon) the lowest score at which a disc holds the truth. NaN if none can."""
        distance = distances(self.centre, truth) / self.size
        knots = np.moveaxis(self.quantiles[:, None], -1, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            score = _interpolated(distance, knots, KNOTS, 1 / self.tail[:, None])
        score /= HEADROOM[: score.shape[-1]]
        return np.maximum(score[..., 0], score[..., -1]).min(axis=1)

    def radii(self, threshold: Array, longest: Array) -> Array:
        """(n, K, horizon, D - 1) at each agent's `threshold`, (n, horizon). NaN if unknown.

        No disc reaches further than the agent could get with its own longest step, or `longest`.
        """
        score = threshold[..., None] * HEADROOM[: self.tail.shape[-1]]
        radius = _interpolated(score, KNOTS, np.moveaxis(self.quantiles, -1, 0), self.tail)
        radius = np.where(self.tail > 0, radius, np.nan)[:, None] * self.size

        longest = np.maximum(self.longest, longest)
        longest = np.where(longest > 0, longest, np.inf)  # nobody has moved, so nothing is known
        travel = longest[:, None, None] * np.arange(1, radius.shape[2] + 1)[:, None]
        return ROUNDING * np.minimum(radius, distances(self.centre, self.origin[:, None]) + travel)

    def motion(self, truth: Array) -> Array:
        """(n, D) each agent's `speed`, and then its longest step, observed or true."""
        path = np.concatenate([self.origin[:, None], truth], axis=1)
        return np.column_stack([self.speed, np.maximum(self.longest, _longest_step(path))])


def _interpolated(x: Array, xs: Array, ys: Array, slope: Array) -> Array:
    """At x, the broken line from (0, 0) through any points (xs, ys), which goes on at `slope`."""
    y = x0 = y0 = np.zeros(1)
    for x1, y1 in zip(xs, ys, strict=False):  # each stretch adds the share of it that x covers
        y = y + np.clip((x - x0) / (x1 - x0), 0, 1) * (y1 - y0)
        x0, y0 = x1, y1
    return y + np.maximum(x - x0, 0) * slope


def distances(centre: Array, points: Array) -> Array:
    """(n, K, horizon, D - 1) from each disc's centre to `points`, (n, horizon or 1, D)."""
    offset = np.subtract(centre.mT, points.mT[:, None], order="C").mT  # quick along the steps
    return np.sqrt(squared_lengths(offset))


def _longest_step(path: Array) -> Array:
    """(n, D - 1) of paths (n, steps, D), in which a step that was not measured is NaN."""
    return np.sqrt(np.fmax.reduce(squared_lengths(np.diff(path, axis=1)), axis=1, initial=0))


def area(centre: Array, radius: Array) -> Array:
    """(n, horizon) the area that the discs cover from above. What they share counts once.

    By Green's theorem it is ½ ∮ (x dy - y dx), along the arcs that no other disc hides.
    """
    if (K := radius.shape[1]) == 1:
        return np.pi * radius[:, 0] ** 2
    # Circle i and disc j are the last two axes. Angles are several times quicker in float32.
    offset = centre - centre[:, :1]
    x, y, r = (v.mT[..., None].astype(np.float32) for v in (offset[..., 0], offset[..., 1], radius))
    dx, dy, R = x.mT - x, y.mT - y, r.mT
    d = np.sqrt(dx * dx + dy * dy)
    with np.errstate(divide="ignore", invalid="ignore"):
        cosine = np.clip((d * d + (r - R) * (r + R)) / (2 * d * r), -1, 1)
    # Disc j hides the arc within `half` of its direction. Of equal discs, the first hides the rest.
    half = np.where(np.isnan(cosine), np.tri(K, k=-1, dtype=r.dtype) * np.pi, np.arccos(cosine))
    begin = np.arctan2(dy, dx) - half
    begin[begin < -np.pi] += TURN
    begin, end = np.sort(begin), np.sort(begin + 2 * half)
    # The open arcs run from a, where one ends, to b, where the next begins. The last may wrap.
    a = np.maximum(end, end[..., -1:] - TURN)
    b = np.maximum(np.concatenate([begin[..., 1:], begin[..., :1] + TURN], axis=-1), a)
    sides = x * (np.sin(b) - np.sin(a)) - y * (np.cos(b) - np.cos(a))
    return np.sum(r * (r * (b - a) + sides), axis=(2, 3)) / 2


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
