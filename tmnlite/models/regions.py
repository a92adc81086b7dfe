"""Discs around futures: how far out a truth lies, and how far the discs reach.

A truth is inside a region exactly when its score is at most a threshold, which calibration.py
finds. docs/regions.md derives both.
"""

import math

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import kernel
from tmnlite.models.modes import Modes, squared_lengths

HEADROOM = np.array([1.0, 2.0])  # height gets twice the room, since the area is what costs


def scores(modes: Modes, truth: Array) -> Array:
    """How far out each truth lies, in spreads: (n, horizon, 1), or D - 1 for a single disc."""
    away = _spreads_away(modes, truth)  # (n, K, horizon, D - 1)
    if away.shape[1] == 1:
        return away[:, 0]
    # score = min_k (max(r / s, |dz| / 2 s_z) + handicap)
    furthest = np.maximum(away[..., :1], away[..., -1:] / HEADROOM[1])
    return (furthest + _handicap(modes)).min(axis=1)


def reach(modes: Modes, threshold: Array) -> Array:
    """Each disc's radius and then its half-height, (n, K, horizon, D - 1): where score = threshold.

    `threshold` has the shape of `scores`.
    """
    if modes.centre.shape[1] == 1:
        return modes.spread * threshold[:, None]
    spreads_out = np.maximum(threshold[:, None] - _handicap(modes), 0)
    return modes.spread * HEADROOM[: modes.spread.shape[-1]] * spreads_out


def _spreads_away(modes: Modes, truth: Array) -> Array:
    offset = np.subtract(modes.centre.mT, truth.mT[:, None], order="C").mT  # quick along the steps
    return np.sqrt(squared_lengths(offset)) / modes.spread


def _handicap(modes: Modes) -> Array:
    """(n, K, horizon, 1) so that all of an agent's discs end at the same density.

    Mode k's density is (2 p / π s²) exp(-2 r / s). Half of its negative log is r / s + log(s / √p),
    but for a constant. Taking away the mean over the modes leaves a number with no unit.
    """
    p = modes.probability
    handicap = np.log(modes.spread[..., 0]) - 0.5 * np.log(p)[..., None]  # (n, K, horizon)
    return (handicap - p[:, None] @ handicap)[..., None]


def threshold_of_spreads(level: float, horizon: int, columns: int) -> Array:
    """(horizon, columns) the threshold that is right if the model's spreads are."""
    x = np.linspace(0, 20, 2001)
    outside = (1 + 2 * x) * np.exp(-2 * x)  # the chance that r > x s
    return np.tile(np.interp(level - 1, -outside, x) * HEADROOM[:columns], (horizon, 1))


def surprise(modes: Modes, truth: Array) -> Array:
    """(n,) the negative log of the mixture's density at the truth, averaged over the steps."""
    away, spread = _spreads_away(modes, truth), modes.spread
    p = modes.probability[..., None]
    log_density = np.log(2 * p / np.pi) - 2 * np.log(spread[..., 0]) - 2 * away[..., 0]
    if spread.shape[-1] == 2:  # in height, exp(-|dz| / s_z) / 2 s_z
        log_density -= np.log(2 * spread[..., 1]) + away[..., 1]
    peak = log_density.max(axis=1)
    return -(peak + np.log(np.exp(log_density - peak[:, None]).sum(axis=1))).mean(axis=1)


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
