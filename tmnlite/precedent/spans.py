"""The few steps of a past and a future by which motion is described, for any observe and horizon.

Motion is given as mean velocities: (now - then) / lag looking back, and (then - now) / knot ahead.
"""

from functools import cache

import numpy as np

from tmnlite.arrays import Array

LAGS, KNOTS = 10, 12
SHARED_LAGS, SHARED_KNOTS = [0, 2, 5, 9], [1, 3, 5, 7, 9, 11]  # those known of other agents
SHARED = 1 + len(SHARED_LAGS)  # with the velocity now: the spans that two agents compare


class Spans:
    def __init__(self, observe: int, horizon: int) -> None:
        self.observe, self.horizon = observe, horizon
        self.lags = np.minimum(_spread(LAGS, max(observe - 1, LAGS)), observe - 1)  # (LAGS,)
        self.knots = _spread(KNOTS, horizon)  # (KNOTS,)
        # An agent's velocity is its mean over about a third of what is observed.
        self.velocity = int(np.abs(self.lags - max(2, observe // 3)).argmin())  # which lag
        self.shared = [self.velocity, *SHARED_LAGS]
        # (horizon, KNOTS) interpolates from the knots to every step
        steps = np.arange(1, horizon + 1)
        self.between = np.array([np.interp(steps, self.knots, one) for one in np.eye(KNOTS)]).T

    def past(self, position: Array, length: Array) -> tuple[Array, Array]:
        """From (n, steps, D): the mean velocities (n, LAGS, D), and the lags that there are."""
        lags = np.minimum(self.lags, np.minimum(length, position.shape[1])[:, None] - 1)
        then = position[np.arange(len(lags))[:, None], -1 - lags]
        return (position[:, -1:] - then) / np.maximum(lags, 1)[..., None], lags

    def reported(self, velocity: Array, lags: Array) -> Array:
        """From reported velocities (n, steps, D): the latest, and the mean over each shared lag."""
        # The way travelled is the sum of (v(t - 1) + v(t)) / 2, back from now.
        back = velocity[:, ::-1]
        moved = np.cumsum(back, axis=1) - (back + back[:, :1]) / 2
        lags = lags[:, SHARED_LAGS, None]
        means = np.take_along_axis(moved, lags, axis=1) / np.maximum(lags, 1)
        return np.hstack([back[:, :1], means])


spans_of = cache(Spans)


def _spread(count: int, last: int) -> Array:
    """`count` whole steps from 1 to `last`, closer together at first. If need be, some repeat."""
    share = np.linspace(0, 1, count)
    even = min(count, last)
    return np.round(1 + (even - 1) * share + (last - even) * share**2).astype(np.int64)
