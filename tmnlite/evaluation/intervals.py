"""95% intervals for mean errors. A track's windows are alike, so whole tracks are resampled."""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from tmnlite.arrays import Array

RESAMPLES = 1000
MOST_LOTS = 1000  # more tracks are first dealt at random into so many lots, which are resampled


def resampled_means(values: Array, track: Array) -> tuple[Array, int]:
    """The means of `values` (columns, windows) as (columns, RESAMPLES); and the number of lots."""
    used = np.bincount(track - track.min()) > 0
    tracks = int(used.sum())
    lots = min(tracks, MOST_LOTS)
    lot = np.random.default_rng(0).permutation(tracks) % lots
    lot = lot[np.cumsum(used) - 1][track - track.min()]  # (windows,)
    totals = np.array([np.bincount(lot, column) for column in values])  # (columns, lots)
    draws = _draws(lots)
    return totals @ draws / (np.bincount(lot) @ draws), lots


@lru_cache(4)
def _draws(lots: int) -> Array:
    """(lots, RESAMPLES) how often each resample draws each lot."""
    drawn = np.random.default_rng(0).integers(lots, size=(lots, RESAMPLES))
    counts = np.bincount((drawn * RESAMPLES + np.arange(RESAMPLES)).ravel(), None, drawn.size)
    return counts.reshape(drawn.shape).astype(float)


def intervals(values: Array, track: Array) -> list[list[float] | None]:
    """[low, high] for the mean of each of `values` (columns, windows). One track gives None."""
    if not len(track) or track.min() == track.max():
        return [None] * len(values)
    means, lots = resampled_means(values, track)
    # Resampling few tracks understates the noise, so the tails move out to Student's.
    tail = special.ndtr(math.sqrt(lots / (lots - 1)) * special.stdtrit(lots - 1, 0.025))
    return np.quantile(means, [tail, 1 - tail], axis=1).T.tolist()


def difference(one: Array, other: Array, track: Array) -> tuple[float, list[float] | None]:
    """The mean of `one` less that of `other`, each (seeds, windows), and its interval.

    Both saw the same tracks, so they are resampled together. The seeds' noise is added to that.
    """
    gap = one.mean(axis=0) - other.mean(axis=0)
    means, lots = resampled_means(gap[None], track)
    if lots == 1:
        return float(gap.mean()), None
    parts = [(means.var() * lots / (lots - 1), lots - 1)]  # variance, degrees of freedom
    for seeds in (one, other):
        if len(seeds) > 1:
            parts.append((seeds.mean(axis=1).var(ddof=1) / len(seeds), len(seeds) - 1))
    variance, freedom = np.array(parts).T
    half = total = variance.sum()
    if total > 0:  # Welch's degrees of freedom for a sum of variances
        half = special.stdtrit(1 / np.sum((variance / total) ** 2 / freedom), 0.975) * total**0.5
    return float(gap.mean()), [float(gap.mean() - half), float(gap.mean() + half)]
