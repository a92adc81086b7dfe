"""What a model is given, what it gives back, and what came true."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array

REMEMBERED_STEPS = 1024  # of a finished track, counted from its end
QUANTILE_LEVELS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)  # at which a model may predict its own error


@dataclass(frozen=True)
class Observed:
    """The recent past of n agents. Steps before an agent appeared repeat its first."""

    position: Array  # (n, observe, D) float64; the last step is the time of the forecast
    length: Array  # (n,) how many of the steps are real: 1 to observe
    moment: Array  # (n,) never decreasing; equal for agents that share a scene and a time
    velocity: Array | None = None  # (n, observe, D), where the data gives it
    heading: Array | None = None  # (n, observe), where the data gives it
    ids: Array | None = None  # (n,)
    edges: Array | None = None  # (2, E) senders and receivers, where the data gives a graph
    extra: dict[str, Array] = field(default_factory=dict)  # (n,) each other column's latest value


class Finished(NamedTuple):
    """Tracks that have ended, end to end: track k is position[start[k]:start[k + 1]]."""

    position: Array  # (rows, D)
    start: Array  # (tracks + 1,)

    def between(self, first: int, stop: int) -> "Finished":
        start = self.start[first : stop + 1]
        return Finished(self.position[start[0] : start[-1]], start - start[0])


class Paths(NamedTuple):
    """The future of n agents, forecast or true."""

    position: Array  # (n, horizon, D) float64
    velocity: Array | None = None  # (n, horizon, D), in the unit of the given velocities

    # From a model that knows how unsure it is. An error is measured from above and then, in 3D, in
    # height, which makes an axis of D - 1.
    modes: Array | None = None  # (n, M, horizon, D) distinct futures
    probability: Array | None = None  # (n, M) that each mode is the nearest to the truth
    mode_spread: Array | None = None  # (n, M, horizon, D - 1) its mean error if it is the nearest
    present: Array | None = None  # (n, horizon) the probability of being still in view
    quantiles: Array | None = None  # (n, horizon, D - 1, levels) of the error of `position`
    mode_quantiles: Array | None = None  # the same for the nearest mode
    site_speed: Array | None = None  # (n, D - 1) the usual step at the site; 0 where unknown

    def of(self, agents: Any) -> "Paths":
        """The paths of some of the agents."""
        return Paths._make(None if part is None else part[agents] for part in self)

    @staticmethod
    def joined(parts: Sequence["Paths"], join: Any = np.concatenate) -> "Paths":
        """Several sets of paths as one."""
        columns: Any = zip(*parts, strict=True)
        return Paths._make(None if column[0] is None else join(column) for column in columns)


class Outcomes(NamedTuple):
    """What was seen, forecast and true, for n windows."""

    rows: Array  # (n,)
    observed: Observed
    forecast: Paths
    truth: Paths
    measured: Array  # (n, horizon) the steps at which the agent was in view; only they are truth


def error_in_view(pieces: Iterable[Outcomes], axes: slice = slice(None)) -> float:
    """Each step's mean distance over those in view at it, and then the mean over the steps."""
    total, count = np.zeros((2, 1))
    for outcomes in pieces:
        error = (outcomes.forecast.position - outcomes.truth.position)[..., axes]
        distance = np.sqrt(np.einsum("ntd,ntd->nt", error, error))
        total = total + np.sum(distance * outcomes.measured, axis=0)
        count = count + np.sum(outcomes.measured, axis=0)
    return float(np.mean(total[count > 0] / count[count > 0]))


def ranges(first: Array, count: Array) -> Array:
    """first[0], first[0] + 1, ... (count[0] of them), then first[1], ..., end to end."""
    return np.repeat(first - np.cumsum(count) + count, count) + np.arange(count.sum())


def as_vectors(heading: Array) -> Array:
    """Headings as unit vectors, which can be interpolated where angles would wrap."""
    return np.stack([np.cos(heading), np.sin(heading)], axis=-1)


def as_angles(vectors: Array) -> Array:
    """The inverse of `as_vectors`."""
    return np.arctan2(vectors[..., 1], vectors[..., 0])
