"""The loss of `precedent`, in two parts. Each function returns its value and its gradient.

`path_loss` draws the paths to the truth. `belief_loss` then teaches the network what to expect of
those paths. It takes their errors as given, so that no path gains by being easy to judge.

Every knot at which the agent was measured counts, whether or not it stayed to the end.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data.windows import QUANTILE_LEVELS
from tmnlite.fast.jit import empty, kernel
from tmnlite.fast.lanes import ZERO, lanes, sqrt, total, where
from tmnlite.layers.categorical import softmax
from tmnlite.precedent.network import GAPS, Output
from tmnlite.precedent.situation import KNOTS

END_WEIGHT, BELIEF_WEIGHT = 0.3, 0.03
TINY = 1e-4  # smooths a distance at zero
WIDEST_GAP = 5.0  # between the logarithms of two quantiles: one is at most e⁵ times the last
LEVELS = np.array(QUANTILE_LEVELS)


class Truth(NamedTuple):
    path: Array  # (n, D, KNOTS) as the network would give it
    height: Array  # (n,) how much an error in height counts, beside one along the ground
    weight: Array  # (n, KNOTS) turns the knots' distances into a mean; 0 where not measured
    end_weight: Array  # (n, KNOTS) and into the last step's distance
    stay: Array  # (n,) how many knots the agent stayed for
    stay_weight: Array  # (n,)


class Outcome(NamedTuple):
    """How the paths did."""

    winner: Array  # (n,) the nearest mode
    error: Array  # (n, D - 1, 2, KNOTS) of the one forecast and of the winner
    ade: Array  # (n,) of the same two, added


def path_loss(paths: Array, truth: Truth, sharpness: float) -> tuple[float, Array, Outcome]:
    """The one forecast's mean distance, plus the best mode's, plus the best last step's."""
    n, D, _ = truth.path.shape
    paths = shaped("paths", paths, (n, D, None, KNOTS), truth.path.dtype)
    distance, slope = _distances(paths, truth.path, truth.height)
    ade = (distance @ truth.weight[..., None])[..., 0]  # (n, 1 + M)
    best, dbest = soft_minimum(ade[:, 1:], sharpness)
    end, dend = soft_minimum(distance[:, 1:, -1] * truth.end_weight[:, -1:], sharpness)
    loss = (ade[:, 0] + best + END_WEIGHT * end).sum() / n

    dscores = np.zeros((*ade.shape, 2), ade.dtype)  # of each path's mean and last distance
    dscores[:, 0, 0], dscores[:, 1:, 0], dscores[:, 1:, 1] = 1, dbest, END_WEIGHT * dend
    ddistance = dscores @ (np.stack([truth.weight, truth.end_weight], axis=1) / n)
    dpaths = np.multiply(slope, ddistance[:, None], out=slope)

    rows, winner = np.arange(n), ade[:, 1:].argmin(axis=1)
    error = np.stack([paths[:, :, 0] - truth.path, paths[rows, :, 1 + winner] - truth.path], axis=2)
    error[:, 1] = np.sqrt(np.square(error[:, 0]) + np.square(error[:, 1]))
    both = ade[:, 0] + ade[rows, 1 + winner]
    return float(loss), dpaths, Outcome(winner, np.abs(error[:, 1:]) + TINY, both)


@kernel
def _distances(paths: Array, truth: Array, height: Array) -> tuple[Array, Array]:
    """distance = |(x, y)| + height |z|, of the error. Added so, neither part drowns the other.

    Also return its slope in the paths. That of a length |e| is e / |e|.
    """
    n, D, count, _ = paths.shape
    distance, slope = empty((n, count, KNOTS), paths), empty(paths.shape, paths)
    for i in range(n):
        for k in lanes(KNOTS):
            for m in range(count):
                x, y = paths[i, 0, m, k] - truth[i, 0, k], paths[i, 1, m, k] - truth[i, 1, k]
                length = sqrt(x * x + y * y + TINY**2)
                slope[i, 0, m, k], slope[i, 1, m, k] = x / length, y / length
                if D == 3:
                    z = paths[i, 2, m, k] - truth[i, 2, k]
                    climb = sqrt(z * z + TINY**2)
                    slope[i, 2, m, k] = height[i] * z / climb
                    length += height[i] * climb
                distance[i, m, k] = length
    return distance, slope


def soft_minimum(d: Array, p: float) -> tuple[Array, Array]:
    """Winner takes all, softened: L = mean(d⁻ᵖ)^(-1/p), which nears the least d as p grows.

    Return L (n,) and dL/dd = (L / d)ᵖ⁺¹ / M. Early on all modes learn; in the end only the nearest.
    """
    d = np.add(d.T, 1e-12, order="C")  # (M, n), which is quicker to sum over the modes
    least = d.min(axis=0)
    powers = np.maximum(least / d, 1e-12 ** (1 / p)) ** p  # any smaller is as good as 0
    whole = powers.sum(axis=0)
    soft = least * (whole / len(d)) ** (-1 / p)
    return soft, (powers * (soft / whole) / d).T


def belief_loss(output: Output, truth: Truth, outcome: Outcome) -> tuple[float, list[Array]]:
    """The loss, and the gradients of all of the output but its paths."""
    n, scale = len(outcome.winner), BELIEF_WEIGHT / len(outcome.winner)
    counted = np.sign(truth.weight) * (scale / KNOTS)  # (n, KNOTS)
    which, dmodes = _cross_entropy(output.modes, outcome.winner, counted.sum(axis=1))
    leaving, dstay = _cross_entropy(output.stay, truth.stay, truth.stay_weight * scale)

    winner = np.arange(n), slice(None), outcome.winner
    excess = np.log(outcome.error) - output.median  # over the median: (n, D - 1, 2, KNOTS)
    excess[:, :, 1] -= output.mode_scale[winner][..., None]
    weight = np.stack([counted, counted * np.sign(truth.height)[:, None]], axis=1)
    dmedian, dgaps = np.empty_like(excess), np.empty_like(output.gaps)
    sized = _pinball(excess, output.gaps, weight, dmedian, dgaps)
    dmode_scale = np.zeros_like(output.mode_scale)
    dmode_scale[winner] = dmedian[:, :, 1].sum(axis=-1)
    return which + leaving + sized, [dmodes, dstay, dmedian, dmode_scale, dgaps]


@kernel
def _pinball(excess: Array, gaps: Array, weight: Array, dmedian: Array, dgaps: Array) -> float:
    """Return Σ (r - q) (τ - [r < q]), which is least where a share τ of the errors r lie under q.

    r and q are logarithms. Each level's q is the last one's plus a gap, so they stay in order.
    """
    loss = 0.0
    for i, axis, path in np.ndindex(excess.shape[:3]):
        for k in lanes(KNOTS):
            over, whole, losses = excess[i, axis, path, k], ZERO, ZERO  # over = r - q
            for level in range(1 + GAPS):
                if level:
                    over = over - WIDEST_GAP * gaps[i, axis, path, level - 1, k]
                    dgaps[i, axis, path, level - 1, k] = whole  # for now, of the levels below it
                # dq = [r < q] - τ
                dq = weight[i, axis, k] * (where(over < 0, 1, 0 * over) - LEVELS[level])
                whole, losses = whole + dq, losses - dq * over
            # The median moves every level, and a gap those above it.
            dmedian[i, axis, path, k] = whole
            for gap in range(GAPS):
                dgaps[i, axis, path, gap, k] = WIDEST_GAP * (whole - dgaps[i, axis, path, gap, k])
            loss += total(losses)
    return loss


def quantiles(output: Output) -> Array:
    """(n, D - 1, 2, levels, KNOTS) the errors at QUANTILE_LEVELS, before any mode's own scale."""
    steps = np.concatenate([output.median[:, :, :, None], WIDEST_GAP * output.gaps], axis=3)
    return np.exp(np.cumsum(steps, axis=3, dtype=np.float64))


def _cross_entropy(logits: Array, right: Array, weight: Array) -> tuple[float, Array]:
    """-Σ weight log p[right], where p = softmax(logits). Its gradient is weight (p - [right])."""
    p, rows = softmax(logits.T.copy(), 1.0), np.arange(len(logits))  # (classes, n)
    loss = -weight @ np.log(p[right, rows])
    p[right, rows] -= 1
    return float(loss), (weight * p).T
