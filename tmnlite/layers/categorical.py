"""Distributions over a few choices: the softmax, sampling, and the KL terms of the ELBO.

Arrays are (types, edges), or for attention (items, rows), so that a sum over the few choices is a
sum of long rows.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import log_softmax

from tmnlite.arrays import Array, shaped
from tmnlite.fast.jit import empty, kernel
from tmnlite.fast.lanes import exp, lanes, where
from tmnlite.layers.messages import sum_into

TINY = 1e-30  # keeps the logarithm of a probability that has underflowed finite


def gumbel(rng: np.random.Generator, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """-log(-log(uniform)). The greatest of logits plus this noise is a draw from their softmax."""
    return -np.log(rng.standard_exponential(shape) + TINY).astype(dtype)


@kernel
def softmax(logits: Array, temperature: float) -> Array:
    """z = softmax(logits / τ). With Gumbel noise added to the logits, z is a relaxed sample."""
    z = empty(logits.shape, logits)
    for e in lanes(z.shape[1] if len(z) else 0):
        greatest = logits[0, e]  # taken out, so that exp cannot overflow
        for k in range(1, len(z)):
            greatest = where(logits[k, e] > greatest, logits[k, e], greatest)
        total = 0 * greatest
        for k in range(len(z)):
            z[k, e] = exp((logits[k, e] - greatest) / temperature)
            total = total + z[k, e]
        for k in range(len(z)):
            z[k, e] /= total
    return z


@kernel
def softmax_backward(dz: Array, z: Array, temperature: float) -> Array:
    """dlogits = z (dz - z · dz) / τ"""
    dlogits = empty(z.shape, z)
    for e in lanes(z.shape[1] if len(z) else 0):
        along = z[0, e] * dz[0, e]
        for k in range(1, len(z)):
            along = along + z[k, e] * dz[k, e]
        for k in range(len(z)):
            dlogits[k, e] = z[k, e] * (dz[k, e] - along) / temperature
    return dlogits


class Softmax:
    """`softmax` as a layer."""

    def __init__(self, temperature: float = 1.0) -> None:
        self.temperature = float(temperature)

    def forward(self, logits: Array) -> tuple[Array, Array]:
        logits = shaped("logits", logits, (None, None), np.result_type(logits, np.float32))
        z = softmax(logits, self.temperature)
        return z, z

    def backward(self, dz: Array, z: Array) -> Array:
        return softmax_backward(shaped("dz", dz, z.shape, z.dtype), z, self.temperature)


class KL:
    """Σ KL(q ‖ p) over the edges, from the logits of q and of p."""

    def forward(self, q_logits: Array, p_logits: Array) -> tuple[float, Any]:
        # KL = Σ q log(q / p)
        log_q, log_p = log_softmax(q_logits, axis=0), log_softmax(p_logits, axis=0)
        q, log_ratio = np.exp(log_q), log_q - log_p
        each = (q * log_ratio).sum(axis=0)  # (edges,)
        return float(each.sum()), (q, log_p, log_ratio, each)

    def backward(self, dy: float, cache: Any) -> tuple[Array, Array]:
        q, log_p, log_ratio, each = cache
        return dy * q * (log_ratio - each), dy * (np.exp(log_p) - q)


def kl_to_fixed(q_logits: Array, fixed: Array, group: Array | None) -> tuple[float, Array]:
    """Σ KL(the mean of q within a group ‖ fixed) over groups of edges, and its gradient.

    `group` (edges,) numbers the groups from 0. Without it, each edge is a group.
    """
    mean = q = softmax(np.ascontiguousarray(q_logits), 1.0)
    if group is not None:
        size = np.maximum(np.bincount(group), 1).astype(q.dtype)
        mean = sum_into(len(size), q.T, group).T / size
    log_ratio = np.log(mean + TINY) - np.log(fixed).astype(q.dtype)[:, None]
    # The slope in the mean is log_ratio + 1, and the softmax takes no notice of the 1.
    dq = log_ratio if group is None else (log_ratio / size).take(group, axis=1)
    return float((mean * log_ratio).sum()), softmax_backward(dq, q, 1.0)
