"""Distributions over edge types: sampling them, and the KL terms of the ELBO.

Arrays are (types, edges), so that a sum over the few types is a sum of long rows.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tmnlite.arrays import Array, shaped
from tmnlite.fast.allocate import empty
from tmnlite.fast.elementary import exp
from tmnlite.fast.jit import kernel
from tmnlite.fast.lanes import lanes, where
from tmnlite.layers.messages import sum_into

TINY = 1e-30  # keeps the logarithm of a probability that has underflowed finite


def gumbel(rng: np.random.Generator, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """-log(-log(uniform)). The greatest of logits plus this noise is a draw from their softmax."""
    return -np.log(rng.standard_exponential(shape) + TINY).astype(dtype)


@kernel
def softmax(logits: Array, temperature: float) -> Array:
    """z = softmax(logits / τ). With Gumbel noise added to the logits, z is a relaxed sample."""
    z = empty(logits.shape, logits)
    for e in lanes(z.shape[1]):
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
    for e in lanes(z.shape[1]):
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
        shape, dtype = (max(len(logits), 1), None), np.result_type(logits, np.float32)
        z = softmax(shaped("logits", logits, shape, dtype), self.temperature)
        return z, z

    def backward(self, dz: Array, z: Array) -> Array:
        return softmax_backward(shaped("dz", dz, z.shape, z.dtype), z, self.temperature)


def kl(q_logits: Array, p_logits: Array) -> tuple[float, Array, Array]:
    """Σ KL(q ‖ p) over the edges, and its gradients for the logits of q and of p."""
    log_q, log_p = log_softmax(q_logits), log_softmax(p_logits)
    q, log_ratio = np.exp(log_q), log_q - log_p
    each = (q * log_ratio).sum(axis=0)  # (edges,)
    return float(each.sum()), q * (log_ratio - each), np.exp(log_p) - q


def kl_to_fixed(q_logits: Array, fixed: Array, group: Array | None) -> tuple[float, Array]:
    """Σ KL(the mean of q within a group ‖ fixed) over groups of edges, and its gradient.

    `group` (edges,) numbers the groups from 0. Without it, each edge is a group.
    """
    mean = q = np.exp(log_softmax(q_logits))
    if group is not None:
        size = np.maximum(np.bincount(group), 1).astype(q.dtype)
        mean = sum_into(len(size), q.T, group).T / size
    log_ratio = np.log(mean + TINY) - np.log(fixed).astype(q.dtype)[:, None]
    # The slope in the mean is log_ratio + 1, and the softmax takes no notice of the 1.
    dq = log_ratio if group is None else (log_ratio / size).take(group, axis=1)
    return float((mean * log_ratio).sum()), softmax_backward(dq, q, 1.0)


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=0)
    return shifted - np.log(np.exp(shifted).sum(axis=0))


class KL:
    """`kl` as a layer."""

    def forward(self, q_logits: Array, p_logits: Array) -> tuple[float, Any]:
        value, *slopes = kl(q_logits, p_logits)
        return value, slopes

    def backward(self, dy: float, slopes: Any) -> tuple[Array, Array]:
        return dy * slopes[0], dy * slopes[1]
