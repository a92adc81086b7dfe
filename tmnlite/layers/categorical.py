"""Distributions over edge types: sampling them, and the KL terms of the ELBO.

Arrays are (types, edges), so that a sum over the few types is a sum of long rows.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tmnlite.arrays import Array, shaped
from tmnlite.fast.elementary import exp
from tmnlite.fast.jit import in_place
from tmnlite.fast.lanes import lanes, where
from tmnlite.layers.messages import sum_into

TINY = 1e-30  # keeps the logarithm of a probability that has underflowed finite


def gumbel(rng: np.random.Generator, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """-log(-log(uniform)). The greatest of logits plus this noise is a draw from their softmax."""
    return -np.log(rng.standard_exponential(shape) + TINY).astype(dtype)


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=0)
    return shifted - np.log(np.exp(shifted).sum(axis=0))


@in_place
def softmax(logits: Array, temperature: float, z: Array) -> None:
    """z = softmax(logits / τ). With Gumbel noise added to the logits, z is a relaxed sample."""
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


def softmax_backward(dz: Array, z: Array, temperature: float) -> Array:
    return z * (dz - (z * dz).sum(axis=0)) / temperature


class Softmax:
    """`softmax` as a layer."""

    def __init__(self, temperature: float = 1.0) -> None:
        self.temperature = float(temperature)

    def forward(self, logits: Array) -> tuple[Array, Array]:
        types = max(len(logits), 1)
        logits = shaped(
            "logits", logits, (types, np.size(logits) // types), np.result_type(logits, np.float32)
        )
        z = np.empty_like(logits)
        softmax(logits, self.temperature, z)
        return z, z

    def backward(self, dz: Array, z: Array) -> Array:
        return softmax_backward(shaped("dz", dz, z.shape, z.dtype), z, self.temperature)


class KL:
    """Σ KL(q ‖ p) over the edges, where q and p are given by their logits."""

    def forward(self, q_logits: Array, p_logits: Array) -> tuple[float, Any]:
        log_q, log_p = log_softmax(q_logits), log_softmax(p_logits)
        q, log_ratio = np.exp(log_q), log_q - log_p
        kl = (q * log_ratio).sum(axis=0)  # (edges,)
        return float(kl.sum()), (q, log_p, log_ratio, kl)

    def backward(self, dy: float, cache: Any) -> tuple[Array, Array]:
        q, log_p, log_ratio, kl = cache
        # dq_logits = q (log q/p - KL), and dp_logits = p - q
        return dy * q * (log_ratio - kl), dy * (np.exp(log_p) - q)


class KLToFixed:
    """Σ KL(q̄ ‖ fixed) over groups of edges, where q̄ is the mean of q within a group."""

    def __init__(self, fixed: Array) -> None:
        self.log_fixed = np.log(fixed)[:, None]
        self.softmax = Softmax()

    def forward(self, q_logits: Array, group: Array | None = None) -> tuple[float, Any]:
        """`group` (edges,) numbers the groups from 0. Without it, each edge is a group."""
        mean = q = self.softmax.forward(q_logits)[0]
        size = None
        if group is not None:
            size = np.maximum(np.bincount(group), 1).astype(q.dtype)
            mean = sum_into(len(size), q.T, group).T / size
        log_ratio = np.log(mean + TINY) - self.log_fixed.astype(q.dtype)
        return float((mean * log_ratio).sum()), (q, log_ratio, group, size)

    def backward(self, dy: float, cache: Any) -> Array:
        q, log_ratio, group, size = cache
        # The slope in q̄ is log q̄/fixed + 1, and the softmax takes no notice of the 1.
        dq = log_ratio if group is None else (log_ratio / size)[:, group]
        return self.softmax.backward(dy * dq, q)
