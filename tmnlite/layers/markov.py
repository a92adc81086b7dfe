"""Hidden Markov models whose states emit Gaussians: the forward pass, and Baum-Welch.

x       (steps, F, n)       n sequences of F features, each scaled to about ±1
real    (steps, n)          false at the steps before a sequence began
belief  (steps, S, n)       the chance of each of S states, given the steps so far

To run K chains at once, give each of their arrays a first axis of K, and x a second axis of 1.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array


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
