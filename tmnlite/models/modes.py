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


class Chooser:
    """What is common to the choices of any K from one set of forecasts."""

    def __init__(self, paths: Paths) -> None:
        assert paths.modes is not None and paths.probability is not None
        assert paths.quantiles is not None and paths.mode_quantiles is not None
        assert paths.mode_spread is not None
        n, M, horizon, _ = paths.modes.shape
        self.origin = _by_axis(paths.position).mT[:, None]
        self.p = np.maximum(paths.probability, TINY, dtype=np.float64)  # (n, M)
        x = paths.modes - self.origin  # small numbers, wherever the scene lies
        s2 = np.square(paths.mode_spread)
        moment2 = s2 + squared_lengths(x)  # E |truth|², for each step
        self.x, self.moment2 = (_by_axis(part).reshape(n, M, -1) for part in (x, moment2))

        # The error's quantiles and its mean square: with one future, and with all M.
        self.quantiles = paths.quantiles, paths.mode_quantiles
        self.squares = [np.einsum("nm,nmta->nta", self.p, part) for part in (moment2, s2)]

        # Every distance follows from the products x_i . x_j, so the choice never reads a path.
        self.gram = self.x @ self.x.transpose(0, 2, 1) / horizon  # (n, M, M)
        noise = np.einsum("nmtd->nm", s2) / horizon
        self.own = (np.einsum("nmm->nm", self.gram) + noise)[:, None]  # |x_m|² + s_m²: (n, 1, M)
        self.mode_cost = self._cost(np.broadcast_to(np.eye(M), (n, M, M)))
        self.seeds: list[Array] = []  # the greedy choices so far, each (n,)
        self.nearest = np.full((n, 1, M), np.inf)  # each mode's cost under those choices

    def choose(self, K: int) -> tuple[Array, Array, Array, Array]:
        """Pick K modes greedily, then move each to the median of the modes that it serves.

        Returns their paths, spreads and probabilities, shaped as in `Paths` and with the likeliest
        first, and the quantiles of the distance to the nearest of them.
        """
        while len(self.seeds) < K:
            self._add_seed()
        n = len(self.p)
        agent, seeds = np.arange(n)[:, None], np.column_stack(self.seeds[:K])  # (n, K)
        cost = self.mode_cost[agent, seeds]  # (n, K, M)
        for still_to_do in reversed(range(REFINEMENTS)):
            group = cost.argmin(axis=1)  # (n, M)
            group[agent, seeds] = np.arange(K)  # so that no group is empty
            share = (group[:, None] == np.arange(K)[:, None]) * self.p[:, None]  # (n, K, M)
            # Weiszfeld's step: c_k = Σ w_m x_m, with w_m in proportion to p_m / cost(m, k)
            weights = _normalised(share / cost)
            cost = self._cost(weights) if still_to_do else cost

        probability = share.sum(axis=2)
        order = np.argsort(-probability, axis=1, kind="stable")
        weights, share = weights[agent, order], _normalised(share[agent, order])
        shape = (n, K, -1, self.origin.shape[2])
        centre, mean = ((w @ self.x).reshape(shape).mT for w in (weights, share))
        # s_k² = E (s_m² + |x_m - c_k|²) = E (s_m² + |x_m|²) - |E x_m|² + |E x_m - c_k|²
        moment2 = (share @ self.moment2).reshape(shape).mT
        spread2 = moment2 - squared_lengths(mean) + squared_lengths(mean - centre)
        spread2 = np.maximum(spread2, TINY**2)
        probability = _normalised(probability[agent, order])

        # Its quantiles lie between those of one future and of all M, as its mean square does.
        (one, every), square = self.squares, np.einsum("nk,nkta->nta", probability, spread2)
        left = np.clip((square - every) / np.maximum(one - every, TINY**2), 0, 1)[..., None]
        quantiles = np.sqrt(left * self.quantiles[0] ** 2 + (1 - left) * self.quantiles[1] ** 2)
        return self.origin + centre, np.sqrt(spread2), probability, quantiles

    def _add_seed(self) -> None:
        """Add the mode that lowers the expected cost the most."""
        agent = np.arange(len(self.p))
        expected = (np.minimum(self.mode_cost, self.nearest) @ self.p[..., None])[..., 0]  # (n, M)
        for seed in self.seeds:
            expected[agent, seed] = np.inf
        self.seeds.append(expected.argmin(axis=1))
        self.nearest = np.minimum(self.nearest, self.mode_cost[agent, self.seeds[-1], None])

    def _cost(self, weights: Array) -> Array:
        """(n, K, M) for the futures c = weights x."""
        cx = weights @ self.gram  # c_k . x_m
        cc = np.einsum("nkm,nkm->nk", cx, weights)[..., None]
        return np.sqrt(np.maximum(self.own - 2 * cx + cc, TINY**2))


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
