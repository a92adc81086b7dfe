"""The loss of `precedent`, in two parts. Each function returns its value and its gradient.

`path_loss` draws the paths to the truth. `belief_loss` then teaches the network what to expect of
those paths. It takes their errors as given, so that no path gains by being easy to judge.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.fast.elementary import sqrt
from tmnlite.fast.jit import in_place
from tmnlite.fast.lanes import lanes
from tmnlite.precedent.network import Output, log_spreads
from tmnlite.precedent.spans import KNOTS

MODES_WEIGHT, END_WEIGHT, BELIEF_WEIGHT = 1.0, 0.3, 0.03
TINY = 1e-4  # smooths a distance at zero
SURPRISE = 20  # an error beyond this many spreads pulls no harder


class Truth(NamedTuple):
    path: Array  # (n, D, KNOTS) as the network would give it
    stretch: Array  # (n, D) how much each axis counts in a distance
    weight: Array  # (n, KNOTS) turns the knots' distances into a mean over the steps
    end_weight: Array  # (n,) and the last knot's into the last step's
    stay: Array  # (n,) how many knots the agent stayed for
    stay_weight: Array  # (n,)


class Outcome(NamedTuple):
    """How the paths did."""

    winner: Array  # (n,) the nearest mode
    missed: Array  # (n, D - 1, 2 KNOTS) the errors of the one forecast, then of the winner
    ade: Array  # (n, 2) of the one forecast, and of the winner


def path_loss(paths: Array, truth: Truth, sharpness: float) -> tuple[float, Array, Outcome]:
    """The one forecast's mean distance, plus the best mode's, plus the best last step's."""
    n, rows, squared = len(paths), np.arange(len(paths)), np.square(truth.stretch)
    paths = shaped("paths", paths, (n, None, *truth.path.shape[1:]), truth.path.dtype)
    distance = np.empty((n, paths.shape[1], KNOTS), paths.dtype)
    _distances(paths, truth.path, squared, distance)
    ade = (distance @ truth.weight[..., None])[..., 0]  # (n, 1 + M)
    best, dbest = _soft_least(ade[:, 1:], sharpness)
    end, dend = _soft_least(distance[:, 1:, -1] * truth.end_weight[:, None], sharpness)
    loss = ade[:, 0].mean() + MODES_WEIGHT * best.mean() + END_WEIGHT * end.mean()

    dade = np.column_stack([np.ones(n, paths.dtype), MODES_WEIGHT * dbest]) / n
    ddistance = dade[..., None] @ truth.weight[:, None]
    ddistance[:, 1:, -1] += END_WEIGHT / n * dend * truth.end_weight[:, None]
    dpaths = np.empty_like(paths)
    _distances_backward(ddistance, paths, truth.path, squared, distance, dpaths)

    winner = ade[:, 1:].argmin(axis=1)
    missed = np.concatenate([paths[:, 0] - truth.path, paths[rows, 1 + winner] - truth.path], -1)
    missed[:, 1] = np.sqrt(np.square(missed[:, 0]) + np.square(missed[:, 1]))
    both = np.column_stack([ade[:, 0], ade[rows, 1 + winner]])
    return float(loss), dpaths, Outcome(winner, np.abs(missed[:, 1:]) + TINY, both)


@in_place
def _distances(paths: Array, truth: Array, squared: Array, distance: Array) -> None:
    for i in range(len(paths)):
        for m in range(paths.shape[1]):
            for k in lanes(KNOTS):
                # distance = |stretch (path - truth)|
                square = 0 * truth[i, 0, k] + TINY**2
                for d in range(paths.shape[2]):
                    error = paths[i, m, d, k] - truth[i, d, k]
                    square += squared[i, d] * error * error
                distance[i, m, k] = sqrt(square)


@in_place
def _distances_backward(
    ddistance: Array, paths: Array, truth: Array, squared: Array, distance: Array, dpaths: Array
) -> None:
    for i in range(len(paths)):
        for m in range(paths.shape[1]):
            for k in lanes(KNOTS):
                # dpath = ddistance stretch² (path - truth) / distance
                pull = ddistance[i, m, k] / distance[i, m, k]
                for d in range(paths.shape[2]):
                    dpaths[i, m, d, k] = pull * squared[i, d] * (paths[i, m, d, k] - truth[i, d, k])


def _soft_least(d: Array, p: float) -> tuple[Array, Array]:
    """Winner takes all, softened: L = mean(d⁻ᵖ)^(-1/p), which nears the least d as p grows.

    Return L (n,) and dL/dd = (L / d)ᵖ⁺¹ / M. Early on all modes learn; in the end only the nearest.
    """
    d = d + 1e-12
    least = d.min(axis=1, keepdims=True)
    ratio = np.maximum(least / d, 1e-12 ** (1 / p))  # any smaller power is as good as 0
    powers = ratio**p
    total = powers.sum(axis=1, keepdims=True)
    soft = least * (total / d.shape[1]) ** (-1 / p)
    return soft[:, 0], powers / total * soft / d


def belief_loss(
    output: Output, truth: Truth, outcome: Outcome
) -> tuple[float, Array, Array, Array]:
    """The loss, and the gradients of the output's modes, stay and spread."""
    n, scale = len(outcome.winner), BELIEF_WEIGHT / len(outcome.winner)
    scored = (truth.end_weight > 0).astype(output.modes.dtype) * scale  # (n,)
    which, dmodes = _cross_entropy(output.modes, outcome.winner, scored)
    leaving, dstay = _cross_entropy(output.stay, truth.stay, truth.stay_weight * scale)

    # log b + d / b is least where the spread b is the mean of the error d.
    one, knots, modes = log_spreads(output.spread)
    log_b = np.concatenate([one, knots + modes[np.arange(n), :, outcome.winner, None]], axis=-1)
    log_ratio = np.log(outcome.missed) - log_b
    capped = np.minimum(log_ratio, float(np.log(SURPRISE)))
    ratio = np.exp(capped)
    weight = (truth.stretch[:, 1:] > 0)[..., None] * scored[:, None, None] / KNOTS
    sized = np.sum(weight * (ratio * (1 + log_ratio - capped) - log_ratio - 1))

    dspread = np.zeros_like(output.spread)
    dspread[..., : 2 * KNOTS] = dlog_b = weight * (1 - ratio)
    dspread[np.arange(n), :, 2 * KNOTS + outcome.winner] = dlog_b[..., KNOTS:].sum(axis=-1)
    return which + leaving + float(sized), dmodes, dstay, dspread


def _cross_entropy(logits: Array, right: Array, weight: Array) -> tuple[float, Array]:
    """-Σ weight log p[right], where p = softmax(logits). Its gradient is weight (p - [right])."""
    rows, shifted = np.arange(len(logits)), logits - logits.max(axis=1, keepdims=True)
    p = np.exp(shifted)
    total = p.sum(axis=1)
    p /= total[:, None]
    p[rows, right] -= 1
    return float(weight @ (np.log(total) - shifted[rows, right])), weight[:, None] * p
