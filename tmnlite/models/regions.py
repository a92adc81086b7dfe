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


# Of a model's M futures, the K that cover the most.
#
# x_m, p_m, s_m   mode m: its path, its probability, and its spread: the error to expect if nearest
# c_k             a chosen future, which is a weighted mean of modes
# cost(m, k)      sqrt(|x_m - c_k|² + s_m²), with each square a mean over the steps
#
# The aim is the lowest expected best-of-K distance, Σ_m p_m min_k cost(m, k).

REFINEMENTS = 3
TINY = 1e-30


def choose(paths: Paths, K: int) -> tuple[Array, Array, Array, Array]:
    """Pick K modes greedily, then move each to the median of the modes that it serves.

    Returns their paths, spreads and probabilities, shaped as in `Paths` and with the likeliest
    first, and the quantiles of the distance to the nearest of them.
    """
    assert paths.modes is not None and paths.probability is not None
    assert paths.quantiles is not None and paths.mode_quantiles is not None
    assert paths.mode_spread is not None
    n, M, horizon, _ = paths.modes.shape
    origin = paths.position.mT.copy().mT[:, None]  # by axis: NumPy is slow along one of 2 or 3
    p = np.maximum(paths.probability, TINY, dtype=np.float64)  # (n, M)
    x = paths.modes - origin  # small numbers, wherever the scene lies
    s2 = np.square(paths.mode_spread)
    moment2 = s2 + squared_lengths(x)  # E |truth|², for each step
    # The error's mean square: with one future, and with all M.
    one, every = (np.einsum("nm,nmta->nta", p, part) for part in (moment2, s2))
    x, moment2 = (part.mT.reshape(n, M, -1) for part in (x, moment2))
    weights, share = _grouped(x @ x.mT / horizon, moment2.sum(axis=2) / horizon, p, K)

    agent, probability = np.arange(n)[:, None], share.sum(axis=2)
    order = np.argsort(-probability, axis=1, kind="stable")
    weights, share = weights[agent, order], _normalised(share[agent, order])
    centre, mean = ((w @ x).reshape(n, K, -1, horizon).mT for w in (weights, share))
    # s_k² = E (s_m² + |x_m - c_k|²) = E (s_m² + |x_m|²) - |E x_m|² + |E x_m - c_k|²
    moment2 = (share @ moment2).reshape(n, K, -1, horizon).mT
    spread2 = moment2 - squared_lengths(mean) + squared_lengths(mean - centre)
    spread2 = np.maximum(spread2, TINY**2)
    probability = _normalised(probability[agent, order])

    # Its quantiles lie between those of one future and of all M, as its mean square does.
    square = np.einsum("nk,nkta->nta", probability, spread2)
    left = np.clip((square - every) / np.maximum(one - every, TINY**2), 0, 1)[..., None]
    quantiles = np.sqrt(left * paths.quantiles**2 + (1 - left) * paths.mode_quantiles**2)
    return origin + centre, np.sqrt(spread2), probability, quantiles


def _grouped(gram: Array, own: Array, p: Array, K: int) -> tuple[Array, Array]:
    """Two of (n, K, M): the weights that make each future, and the p_m of the modes that it serves.

    Every cost follows from `gram`, the products x_i . x_j, and from `own`, |x_m|² + s_m².
    """

    def cost_of(weights: Array) -> Array:  # (n, K, M) for the futures c = weights x
        cx = weights @ gram  # c_k . x_m
        cc = np.sum(cx * weights, axis=-1, keepdims=True)
        return np.sqrt(np.maximum(own[:, None] - 2 * cx + cc, TINY**2))

    agent, seeds = np.arange(len(p))[:, None], np.empty((len(p), K), int)
    mode_cost, nearest = cost_of(np.eye(p.shape[1])), np.array(np.inf)
    for k in range(K):  # add the mode that lowers the expected cost the most
        expected = (np.minimum(mode_cost, nearest) @ p[..., None])[..., 0]  # (n, M)
        expected[agent, seeds[:, :k]] = np.inf
        seeds[:, k] = expected.argmin(axis=1)
        nearest = np.minimum(nearest, mode_cost[agent, seeds[:, k, None]])

    cost = mode_cost[agent, seeds]  # (n, K, M)
    for still_to_do in reversed(range(REFINEMENTS)):
        group = cost.argmin(axis=1)  # (n, M)
        group[agent, seeds] = np.arange(K)  # so that no group is empty
        share = (group[:, None] == np.arange(K)[:, None]) * p[:, None]
        # Weiszfeld's step: c_k = Σ w_m x_m, with w_m in proportion to p_m / cost(m, k)
        weights = _normalised(share / cost)
        cost = cost_of(weights) if still_to_do else cost
    return weights, share


def squared_lengths(offset: Array) -> Array:
    """(..., D) as (..., D - 1): the squared length from above and then, in 3D, in height."""
    squares = np.square(offset[..., 1:])
    squares[..., 0] += np.square(offset[..., 0])
    return squares


def _normalised(weights: Array) -> Array:
    return weights / np.einsum("...m->...", weights)[..., None]
