"""What is usual in a scene so far: the size of a brisk move, and of a brisk given velocity.

An agent that is new or standing has no moves of its own to be judged by, so it is judged by these.
They are upper quartiles, read from a histogram, which neither wild rows nor the order of a frame's
rows can sway.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.jit import in_place

BINS, BINS_PER_DOUBLING = 512, 4


class Crowd(NamedTuple):
    """The usual sizes as they changed. Run k of rows looks them up in first[k]:stop[k]."""

    time: Array  # (samples,) in order within each scene
    size: Array  # (samples, 2) the usual move and speed after that time; 0 while unknown
    first: Array  # (n,)
    stop: Array  # (n,)


def is_sampled(number: Array) -> Array:
    """Whether an id's move with this number counts: the 1st, 2nd, 4th, 8th... do.

    So the cost is small, and one long stay does not outweigh many short ones.
    """
    return (number > 0) & (number & (number - 1) == 0)


def no_samples() -> Array:
    """An empty histogram of moves and of speeds."""
    return np.zeros((2, BINS), np.int64)


def usual_sizes(
    moved: Array,  # (samples, D) from the id's row before
    steps: Array,  # (samples,) since that row
    velocity: Array | None,  # (samples, D)
    scene: Array,  # (samples,) at each change of scene, counting starts again
    counts: Array,  # the histogram so far, which is brought up to date
) -> Array:
    """(samples, 2) the usual move and speed after each of these samples, in order of time."""
    square = np.zeros((len(moved), 2))
    square[:, 0] = np.einsum("nd,nd->n", moved, moved) / np.maximum(steps, 1) ** 2
    if velocity is not None:
        square[:, 1] = np.nansum(velocity**2, axis=1)
    counted = square > 0  # neither standing still nor unknown
    bins = np.log2(square, where=counted, out=square) * (BINS_PER_DOUBLING / 2) + BINS // 2
    bins = np.where(counted, np.ceil(bins).clip(0, BINS - 1), -1).astype(np.int64)
    if counts.shape != (2, BINS) or len(scene) != len(bins):
        raise ValueError("each sample needs a scene, and the histogram must be whole")
    _upper_quartiles(bins, scene.astype(np.int64), counts)
    return np.where(bins < 0, 0, np.exp2((bins - BINS // 2) / BINS_PER_DOUBLING))


@in_place
def _upper_quartiles(bins: Array, scene: Array, counts: Array) -> None:
    """Count each bin that is not -1, and replace it by the bin of the upper quartile so far."""
    for kind in range(2):
        count = counts[kind]
        total = at = below = 0  # `below` samples lie in the bins before `at`
        for b in range(BINS):
            total += count[b]
        for i in range(len(bins)):
            if i > 0 and scene[i] != scene[i - 1]:
                total = at = below = 0
                for b in range(BINS):
                    count[b] = 0
            if bins[i, kind] >= 0:
                count[bins[i, kind]] += 1
                total += 1
                below += bins[i, kind] < at
            rank = min(3 * total // 4, total - 3)  # one wild row makes two wild moves
            if rank < 0:
                bins[i, kind] = -1
                continue
            while below > rank:
                at -= 1
                below -= count[at]
            while below + count[at] <= rank:
                below += count[at]
                at += 1
            bins[i, kind] = at
