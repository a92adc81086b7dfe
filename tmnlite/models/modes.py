"""Of a model's M futures, the K that cover the most.

x_m, p_m, s_m   mode m: its path, its probability, and its spread: the error to expect if nearest
c_k             a chosen future, which is a weighted mean of modes
cost(m, k)      sqrt(|x_m - c_k|² + s_m²), with each square a mean over the steps

The aim is the lowest expected best-of-K distance, Σ_m p_m min_k cost(m, k).
"""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.windows import Paths

REFINEMENTS = 3
TINY = 1e-30


def choose(paths: Paths, K: int) -> tuple[Array, Array, Array, Array]:
    """Pick K modes greedily, then move each to the median of the modes that it serves.

    Returns their paths, spreads and probabilities, shaped as in `Paths` and with the likeliest
    first, and the quantiles of the distance to the nearest of them.
    """
    assert paths.modes is not None and paths.probability is not None
    assert paths.quantiles is not None and paths.mode_quantiles is not None
    assert paths.mode_spread is not None
    n, M, horizon, _ = paths.modes.shape
    origin = _by_axis(paths.position).mT[:, None]
    p = np.maximum(paths.probability, TINY, dtype=np.float64)  # (n, M)
    x = paths.modes - origin  # small numbers, wherever the scene lies
    s2 = np.square(paths.mode_spread)
    moment2 = s2 + squared_lengths(x)  # E |truth|², for each step
    # The error's mean square: with one future, and with all M.
    one, every = (np.einsum("nm,nmta->nta", p, part) for part in (moment2, s2))
    x, moment2 = (_by_axis(part).reshape(n, M, -1) for part in (x, moment2))
    weights, share = _grouped(x @ x.mT / horizon, moment2.sum(axis=2) / horizon, p, K)

    agent, probability = np.arange(n)[:, None], share.sum(axis=2)
    order = np.argsort(-probability, axis=1, kind="stable")
    weights, share = weights[agent, order], _normalised(share[agent, order])
    centre, mean = ((w @ x).reshape(n, K, -1, horizon).mT for w in (weights, share))
    # s_k² = E (s_m² + |x_m - c_k|²) = E (s_m² + |x_m|²) - |E x_m|² + |E x_m - c_k|²
    moment2 = (share @ moment2).reshape(n, K, -1, horizon).mT
    spread2 = moment2 - squared_lengths(mean) + squared_lengths(mean - centre)
    spread2 = np.maximum(spread2, TINY**2)
    probability = _normalised(probability[agent, order])

    # Its quantiles lie between those of one future and of all M, as its mean square does.
    square = np.einsum("nk,nkta->nta", probability, spread2)
    left = np.clip((square - every) / np.maximum(one - every, TINY**2), 0, 1)[..., None]
    quantiles = np.sqrt(left * paths.quantiles**2 + (1 - left) * paths.mode_quantiles**2)
    return origin + centre, np.sqrt(spread2), probability, quantiles


def _grouped(gram: Array, own: Array, p: Array, K: int) -> tuple[Array, Array]:
    """Two of (n, K, M): the weights that make each future, and the p_m of the modes that it serves.

    Every cost follows from `gram`, the products x_i . x_j, and from `own`, |x_m|² + s_m².
    """

    def cost_of(weights: Array) -> Array:  # (n, K, M) for the futures c = weights x
        cx = weights @ gram  # c_k . x_m
        cc = np.sum(cx * weights, axis=-1, keepdims=True)
        return np.sqrt(np.maximum(own[:, None] - 2 * cx + cc, TINY**2))

    agent, seeds = np.arange(len(p))[:, None], np.empty((len(p), K), int)
    mode_cost, nearest = cost_of(np.eye(p.shape[1])), np.array(np.inf)
    for k in range(K):  # add the mode that lowers the expected cost the most
        expected = (np.minimum(mode_cost, nearest) @ p[..., None])[..., 0]  # (n, M)
        expected[agent, seeds[:, :k]] = np.inf
        seeds[:, k] = expected.argmin(axis=1)
        nearest = np.minimum(nearest, mode_cost[agent, seeds[:, k, None]])

    cost = mode_cost[agent, seeds]  # (n, K, M)
    for still_to_do in reversed(range(REFINEMENTS)):
        group = cost.argmin(axis=1)  # (n, M)
        group[agent, seeds] = np.arange(K)  # so that no group is empty
        share = (group[:, None] == np.arange(K)[:, None]) * p[:, None]
        # Weiszfeld's step: c_k = Σ w_m x_m, with w_m in proportion to p_m / cost(m, k)
        weights = _normalised(share / cost)
        cost = cost_of(weights) if still_to_do else cost
    return weights, share


def squared_lengths(offset: Array) -> Array:
    """(..., D) as (..., D - 1): the squared length from above and then, in 3D, in height."""
    squares = np.square(offset[..., 1:])
    squares[..., 0] += np.square(offset[..., 0])
    return squares


def _by_axis(paths: Array) -> Array:
    """(..., horizon, D) as (..., D, horizon). NumPy is slow along a last axis of 2 or 3."""
    return np.ascontiguousarray(paths.mT)


def _normalised(weights: Array) -> Array:
    return weights / np.einsum("...m->...", weights)[..., None]
