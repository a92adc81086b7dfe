"""All that a forecast rests on, in the world's coordinates: own past, neighbours, precedents."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tmnlite.arrays import Array
from tmnlite.data.projection import metres_per_unit
from tmnlite.data.windows import Observed
from tmnlite.models.base import Model
from tmnlite.precedent.spans import SHARED, spans_of
from tmnlite.precedent.store import Found, Site, speeds

TIED = 1e-6  # distances this close count as equal, so that rounding never picks a neighbour


class Others(NamedTuple):
    """k others for each of n agents. One table serves all, since they share many."""

    which: Array  # (n, k) rows of the table; -1 for none
    facts: Array  # (n, k, facts) numbers that no turn of the scene changes
    position: Array  # (table, D)
    motion: Array  # (table, D, spans) mean velocities: now, over the shared lags, and what follows

    def of(self, agents: Array) -> "Others":
        return self._replace(which=self.which.take(agents, 0), facts=self.facts.take(agents, 0))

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

    @staticmethod
    def joined(parts: Sequence["Others"]) -> "Others":
        before = np.cumsum([0] + [len(part.position) for part in parts]).tolist()
        parts = [
            part._replace(which=np.where(part.which < 0, -1, part.which + rows))
            for part, rows in zip(parts, before, strict=False)
        ]
        return Others._make(map(np.concatenate, zip(*parts, strict=True)))


class Situation(NamedTuple):
    position: Array  # (n, D) on the map
    scale: Array  # (n,) the true length of one unit of the map's x and y, there
    past: Array  # (n, LAGS, D) the mean velocity over each lag
    reported: Array  # (n, SHARED, D) see `Spans.reported`; NaN or no columns, if there are none
    lags: Array  # (n, LAGS) in steps; a newcomer's stop short
    main: Array  # (n,) which lag gives the agent's velocity
    horizon: Array  # (n,)
    speed: Array  # (n, 2) the site's usual step: along the ground, and up
    neighbours: Others
    precedents: Others

    def of(self, agents: Array) -> "Situation":
        return Situation._make(
            p.of(agents) if isinstance(p, Others) else p.take(agents, 0) for p in self
        )

    @staticmethod
    def joined(parts: Sequence["Situation"]) -> "Situation":
        return Situation._make(
            Others.joined(column) if isinstance(column[0], Others) else np.concatenate(column)
            for column in zip(*parts, strict=True)
        )


def without_precedents(
    observed: Observed, wanted: Array, model: Model, stride: float | None
) -> tuple[Situation, Array]:
    """The situation of the agents `wanted`, as far as `observed` tells it.

    `stride` is how far a reported velocity of 1 goes in a step, if they are to be used.
    Also return (wanted, 3): the `speeds` of all who are present with each, summed, and their count.
    """
    spans, n = spans_of(model.observe, model.horizon), len(wanted)
    position = np.ascontiguousarray(observed.position[:, -1])
    past, lags = spans.past(observed.position, observed.length)
    past = past.astype(model.settings.dtype)
    moment = np.unique(observed.moment, return_inverse=True)[1]
    sums = np.column_stack([speeds(past[:, spans.velocity]), np.ones(len(past))])
    everyone = np.add.reduceat(sums, np.flatnonzero(np.diff(moment, prepend=-1)))[moment[wanted]]

    scale, to_scale = metres_per_unit(model.projection, position), position.copy()
    to_scale[:, 2:] /= scale[:, None]
    which = _nearest(to_scale, moment, wanted, model.settings.neighbours)
    just_come = (lags[which, -1:] == 0).astype(np.float32)  # so its velocity is not known yet
    neighbours = Others.picked(which, just_come, position, past.take(spans.shared, axis=1))
    reported = np.empty((n, 0, position.shape[1]))
    if stride and observed.velocity is not None:
        reported = spans.reported(stride * observed.velocity[wanted], lags[wanted])
    situation = Situation(
        position=position[wanted],
        scale=scale[wanted],
        past=past[wanted],
        reported=reported.astype(past.dtype),
        lags=lags[wanted].astype(np.int16),
        main=np.full(n, spans.velocity, np.int8),
        horizon=np.full(n, spans.horizon, np.int16),
        speed=everyone[:, :2] / everyone[:, 2:],
        neighbours=neighbours,
        precedents=neighbours,  # until `precedents_of` has some
    )
    return situation, everyone


def precedents_of(found: Found, site: Site) -> Others:
    """What a search found, with five facts about each."""
    entries, horizon = site.entries, site.spans.horizon
    lasted = entries["lasted"][found.entry] if len(entries) else found.age
    timing = 1 - lasted / horizon, np.log1p(found.age / horizon) / 4
    facts = np.stack([*timing, found.here, found.own, found.other_class], -1, dtype=np.float32)
    return Others.picked(found.entry, facts, entries["position"], entries["motion"])


def _nearest(position: Array, moment: Array, wanted: Array, k: int) -> Array:
    """(wanted, k) the nearest others of each agent's moment. Those tied with the next are out."""
    if k == 0 or moment[-1] == len(moment) - 1:
        return np.full((len(wanted), k), -1)
    position = position - position[np.searchsorted(moment, moment)]
    apart = 8 * np.abs(position).max() or 1.0  # moments lie this far apart, on an axis of their own
    points = np.column_stack([position, moment * apart])
    distance, which = cKDTree(points).query(points[wanted], k + 2, distance_upper_bound=apart / 2)
    which[(which == wanted[:, None]) | (distance >= distance[:, -1:] * (1 - TIED))] = -1
    return np.take_along_axis(which, np.argsort(which < 0, axis=1, kind="stable")[:, :k], axis=1)
