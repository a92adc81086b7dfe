"""Clustered tracks with a hidden Markov model each (after Ayhan and Samet, 2016).

A state emits a place and a velocity. The observed steps and the covariates say how likely each
cluster and state is now. The chains then run on, and μ(t) is the velocity expected t steps ahead:

    velocity(t) = course + A(t) (μ(0) - course) + B(t) (μ(t) - μ(0))

With A = B = 1 that is the plain HMM, and with A = B = 0 constant velocity. The chains are learnt by
Baum-Welch before the first gradient step. Only A and B have gradients.

Departures: states are Gaussians and not the cubes of a grid, and clusters come from k-means. The
forecast is the mean path and not the likeliest. Covariates choose among clusters, not states.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans, vq
from scipy.special import softmax

from tmnlite.arrays import Array, shaped
from tmnlite.data.baselines import constant_velocity
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Observed
from tmnlite.layers.parameters import Parameters
from tmnlite.precedent.covariates import numbers_in
from tmnlite.settings import TrainingSettings, setting
from tmnlite.tmn.features import Scales
from tmnlite.tmn.model import VelocityModel, require_room

# Hidden Markov models whose states emit Gaussians: the forward pass, and Baum-Welch.
#
# x       (steps, F, n)       n sequences of F features, each scaled to about ±1
# real    (steps, n)          false at the steps before a sequence began
# belief  (steps, S, n)       the chance of each of S states, given the steps so far
#
# To run K chains at once, give each of their arrays a first axis of K, and x a second axis of 1.


class Chain(NamedTuple):
    start: Array  # (S,) the chance of each state at the first step
    transition: Array  # (S, S) from the row's state to the column's
    mean: Array  # (S, F)
    variance: Array  # (S, F)


def log_density(mean: Array, variance: Array, x: Array) -> Array:
    """(..., S, n) log N(x; mean, variance). A feature that is NaN is left out."""
    known, x = np.isfinite(x), np.where(np.isfinite(x), x, 0)
    # -½ Σ ((x - μ)² / σ² + log 2πσ²), multiplied out so that the sum is one product
    terms = 1 / variance, -2 * mean / variance, mean**2 / variance + np.log(2 * np.pi * variance)
    return -0.5 * np.concatenate(terms, axis=-1) @ np.concatenate([x * x, x, known], axis=-2)


def gaussians(share: Array, x: Array) -> tuple[Array, Array]:
    """Means and variances (S, F), where Gaussian s owns share[s, n] of the point x[:, n].

    Each also owns one standard normal point, so that none is left empty or shrinks to a spike.
    """
    known, x = np.isfinite(x), np.where(np.isfinite(x), x, 0)
    count = share @ known.T + 1
    mean = share @ x.T / count
    return mean, (share @ (x * x).T + 1) / count - mean**2


def forward(chain: Chain, x: Array, real: Array) -> tuple[Array, Array, Array]:
    """Return the beliefs, each sequence's log-likelihood, and each step's `fit`.

    fit = p(x_t | state) / p(x_t | the steps before) is what turns a prediction into a belief.
    """
    density = log_density(chain.mean, chain.variance, x)
    top = density.max(axis=-2, keepdims=True)  # taken out, so that exp cannot underflow everywhere
    fit = np.exp(density - top)
    belief, likelihood = np.empty_like(fit), np.zeros(top.shape[1:])
    predicted = start = chain.start[..., None]
    for t in range(len(x)):
        total = (predicted * fit[t]).sum(axis=-2, keepdims=True)
        fit[t] /= total
        belief[t] = np.where(real[t], predicted * fit[t], start)
        predicted = np.where(real[t], chain.transition.mT @ belief[t], start)
        likelihood += real[t] * (np.log(total) + top[t])
    return belief, likelihood[..., 0, :], fit


def forward_backward(chain: Chain, x: Array, real: Array) -> tuple[Array, Array]:
    """Given whole sequences: each state's chance (steps, S, n), and the moves expected (S, S)."""
    belief, _, fit = forward(chain, x, real)
    belief, fit = belief * real[:, None], fit * real[:, None]
    later = np.ones_like(belief)  # β: how well each state explains the steps after it
    for t in reversed(range(len(x) - 1)):
        later[t] = chain.transition @ (fit[t + 1] * later[t + 1])
    moves = chain.transition * (belief[:-1] @ (fit * later)[1:].mT).sum(axis=0)
    return belief * later, moves


def estimate(share: Array, moves: Array, x: Array) -> Chain:
    """The chain that best explains what `forward_backward` found. No chance in it is zero.

    A forecast may begin anywhere along a track, so `start` is the time spent in each state.
    """
    time, moves = share.sum(axis=(0, 2)) + 1, moves + 0.1 / len(moves)
    emissions = gaussians(np.hstack(list(share)), np.hstack(list(x)))
    return Chain(time / time.sum(), moves / moves.sum(axis=1, keepdims=True), *emissions)


def baum_welch(x: Array, real: Array, states: int, rounds: int) -> Chain:
    """Learn a chain. At first its states are equal stages of each sequence, one after another."""
    stage = (real.cumsum(axis=0) - 1) * states // np.maximum(real.sum(axis=0), 1)  # < 0 if not real
    share = (stage[:, None] == np.arange(states)[:, None]).astype(float)
    chain = estimate(share, (share[:-1] @ share[1:].mT).sum(axis=0), x)
    for _ in range(rounds):
        chain = estimate(*forward_backward(chain, x, real), x)
    return chain


# The forecaster

SAMPLE = 400_000  # steps, at most, from which the chains are learnt
POINTS = 8  # of a track, by which it is clustered
LEAST_TRACKS = 5  # in a cluster, on average


@dataclass(frozen=True)
class HMMSettings(TrainingSettings):
    clusters: int = setting(64, "the most clusters of tracks", 1, 1024)
    states: int = setting(12, "hidden states in each cluster's chain", 1, 128)
    rounds: int = setting(5, "rounds of Baum-Welch", 0, 1000)
    evidence: float = setting(0.05, "the weight of an observed step in choosing a cluster", 0, 1)
    covariates: str = setting("", "other columns that help to choose it, as wind_x,wind_y")
    loss: str = setting("distance", "mean distance, or its square", "distance", "square")
    learning_rate: float = setting(0.03, "the learning rate at its highest", 0, 1e30)
    off_map: ClassVar[float] = 0  # its examples are neither varied nor played backwards
    backwards: ClassVar[float] = 0


class Cues(NamedTuple):
    course: Array  # (n, D)
    expected: Array  # (horizon + 1, n, D) μ


class Blend:
    """How far to trust the chains, at each step ahead."""

    def __init__(self, params: Parameters, horizon: int) -> None:
        self.a, self.b = (params.add(name, np.full((horizon, 1, 1), 0.5)) for name in "ab")

    def forward(self, cues: Cues) -> tuple[Array, Any]:
        course, expected = cues
        now, later = expected[:1] - course, expected[1:] - expected[0]
        return course + self.a.value * now + self.b.value * later, (now, later)

    def backward(self, dvelocity: Array, cache: Any) -> None:
        for weight, cue in zip((self.a, self.b), cache, strict=True):
            weight.grad += (dvelocity * cue).sum(axis=(1, 2), keepdims=True)


class HMM(VelocityModel):
    """Each agent is expected to go on as the training tracks that it resembles did."""

    name = "hmm"
    Settings = HMMSettings
    default_length = 1, 200, 200

    def measure(self, grid: Grid) -> dict[str, Array]:
        settings, rng = self.settings, np.random.default_rng(self.seed)
        scales = Scales.of(grid.position, grid.start)
        # A track of more than two windows counts as several.
        steps = 2 * (self.observe + self.horizon)
        ends = np.flatnonzero((grid.start[grid.track + 1] - 1 - np.arange(len(grid))) % steps == 0)
        ends = rng.permutation(ends)[: SAMPLE // steps]
        tracks = grid.observed(ends[np.argsort(grid.moment[ends], kind="stable")], steps)
        cluster = _clusters(tracks, scales, settings.clusters, rng)
        members = cluster == np.unique(cluster)[:, None]  # (K, tracks)

        x, real = _emitted(tracks, scales)
        how = settings.states, settings.rounds
        chains = [baum_welch(x[..., one], real[:, one], *how) for one in members]
        covariates = np.ma.masked_invalid(self._covariates(tracks))
        centre = covariates.mean(axis=1, keepdims=True).filled(0)
        spread = np.ma.masked_equal(covariates.std(axis=1, keepdims=True), 0).filled(1)
        mean, variance = gaussians(members * 1.0, (covariates.data - centre) / spread)
        return {
            **scales._asdict(),
            **Chain(*map(np.array, zip(*chains, strict=True)))._asdict(),
            "prior": members.mean(axis=1),
            "covariate_mean": centre.T + spread.T * mean,
            "covariate_variance": spread.T**2 * variance,
        }

    def build(self, params: Parameters) -> Blend:
        K, S, F = len(self.statistics["prior"]), self.settings.states, 2 * self.dimensions
        for name, shape in zip(Chain._fields, [(S,), (S, S), (S, F), (S, F)], strict=True):
            shaped(name, self.statistics[name], (K, *shape), np.float64)
        shaped("the scales", self.scales, (4, self.dimensions), np.float64)
        require_room(8 * max(self.settings.batch, 128) * self.observe * K * S)
        return Blend(params, self.horizon)

    def inputs(self, observed: Observed, on_map: Array | None = None) -> tuple[Cues, Array]:
        learnt, scales, now = self.statistics, self.scales, observed.position[:, -1]
        n, D = now.shape
        chains = Chain(*(learnt[name] for name in Chain._fields))
        x, real = _emitted(observed, scales)
        belief, likelihood, _ = forward(chains, x[:, None], real)
        # Steps that follow each other are much alike, so each counts for less than a whole one.
        score = np.log(learnt["prior"])[:, None] + self.settings.evidence * likelihood  # (K, n)
        usual = learnt["covariate_mean"], learnt["covariate_variance"]
        score += log_density(*usual, self._covariates(observed))
        chance = (softmax(score, axis=0)[:, None] * belief[-1]).reshape(-1, n)  # (K · S, n)

        ahead = [chains.mean[..., D:]]  # (K, S, D) the velocity expected t steps after each state
        for _ in range(self.horizon):
            ahead.append(chains.transition @ ahead[-1])
        expected = chance.T @ np.reshape(ahead, (self.horizon + 1, -1, D))
        course = (constant_velocity(observed, 1, self.smoothing)[:, 0] - now) / scales.speed
        # Far from the training tracks, the chains know nothing.
        return Cues(course, np.where(scales.familiar(now)[:, None], expected, course)), np.eye(D)

    def _covariates(self, observed: Observed) -> Array:
        """(covariates, n)"""
        names = [name.strip() for name in self.settings.covariates.split(",") if name.strip()]
        return numbers_in(observed, names).T


def _emitted(observed: Observed, scales: Scales) -> tuple[Array, Array]:
    """The place and velocity (steps, 2 D, n) at each step, and the steps that have both."""
    position = observed.position
    moved = np.diff(position, axis=1, prepend=position[:, :1])
    x = np.concatenate([(position - scales.centre) / scales.extent, moved / scales.speed], axis=2)
    return x.transpose(1, 2, 0), np.arange(x.shape[1], 0, -1)[:, None] < observed.length


def _clusters(tracks: Observed, scales: Scales, most: int, rng: np.random.Generator) -> Array:
    """(tracks,) each one's cluster, by k-means on a few evenly spread points."""
    back = np.rint((tracks.length[:, None] - 1) * np.linspace(1, 0, POINTS)).astype(np.int64)
    points = np.take_along_axis(tracks.position, -1 - back[..., None], axis=1)
    shapes = ((points - scales.centre) / scales.extent).reshape(len(points), -1)
    guess = rng.permutation(shapes)[: min(most, len(shapes) // LEAST_TRACKS + 1)]
    return vq(shapes, kmeans(shapes, guess)[0])[0]
