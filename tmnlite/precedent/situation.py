"""All that a forecast rests on, in the world's coordinates: own past, neighbours, precedents."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tmnlite.arrays import Array

# The few steps of a past and a future by which motion is described, for any observe and horizon.
#
# Motion is in mean velocities: (now - then) / lag looking back, and (then - now) / knot ahead.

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


# Situations

TIED = 1e-6  # distances this close count as equal, so that rounding never picks a neighbour


class Others(NamedTuple):
    """k others for each of n agents. One table serves all, since they share many."""

    which: Array  # (n, k) rows of the table; -1 for none
    facts: Array  # (n, k, facts) numbers that no turn of the scene changes
    position: Array  # (table, D)
    motion: Array  # (table, D, spans) mean velocities: now, over the shared lags, and what follows

    @staticmethod
    def picked(which: Array, facts: Array, position: Array, motion: Array) -> "Others":
        """With a table of its own: the rows in use of `position` and `motion` (rows, spans, D).

        Any mean velocities after the first SHARED are a future, which is kept as a change.
        """
        rows, places = np.unique(np.append(-1, which), return_inverse=True)
        which = (places[1:] - 1).astype(np.int32).reshape(which.shape)
        motion = motion[rows[1:]].mT.copy()
        motion[..., SHARED:] -= motion[..., :1]
        return Others(which, facts, position[rows[1:]], motion)


class Situation(NamedTuple):
    position: Array  # (n, D) on the map
    scale: Array  # (n,) the true length of one unit of the map's x and y, there
    past: Array  # (n, LAGS, D) the mean velocity over each lag
    reported: Array  # (n, SHARED, D) see `Spans.reported`; NaN or no columns, if there are none
    lags: Array  # (n, LAGS) in steps; a newcomer's stop short
    main: Array  # (n,) which lag gives the agent's velocity
    horizon: Array  # (n,)
    speed: Array  # (n, 2) the site's usual step: along the ground, and up
    numbers: Array  # (n, numbers) from covariates
    vectors: Array  # (n, vectors, 2) likewise
    neighbours: Others
    precedents: Others


def taken(part: Any, agents: Array) -> Any:
    """A copy of some agents' rows, from an array or from named tuples of them."""
    if isinstance(part, Others):
        return part._replace(which=part.which.take(agents, 0), facts=part.facts.take(agents, 0))
    if isinstance(part, tuple):
        return type(part)(*(taken(x, agents) for x in part))
    return part.take(agents, 0)


def joined(parts: Sequence[Any]) -> Any:
    """Several such, end to end."""
    if isinstance(parts[0], Others):
        before = np.cumsum([0] + [len(part.position) for part in parts]).tolist()
        parts = [
            part._replace(which=np.where(part.which < 0, -1, part.which + rows))
            for part, rows in zip(parts, before, strict=False)
        ]
    if isinstance(parts[0], tuple):
        return type(parts[0])(*map(joined, zip(*parts, strict=True)))
    return np.concatenate(parts)


def nearest(position: Array, moment: Array, wanted: Array, k: int) -> Array:
    """(wanted, k) the nearest others of each agent's moment. Those tied with the next are out."""
    position = position - position[np.searchsorted(moment, moment)]
    apart = 8 * np.abs(position).max() or 1.0  # moments lie this far apart, on an axis of their own
    points = np.column_stack([position, moment * apart])
    distance, which = cKDTree(points).query(points[wanted], k + 2, distance_upper_bound=apart / 2)
    which[(which == wanted[:, None]) | (distance >= distance[:, -1:] * (1 - TIED))] = -1
    return np.take_along_axis(which, np.argsort(which < 0, axis=1, kind="stable")[:, :k], axis=1)
