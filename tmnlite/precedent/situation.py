"""All that a forecast rests on, in the world's coordinates: own past, neighbours, precedents."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tmnlite.arrays import Array
from tmnlite.data.windows import Observed
from tmnlite.precedent.settings import PrecedentSettings
from tmnlite.precedent.spans import Spans
from tmnlite.precedent.store import Found, Site, speeds

TIED = 1e-6  # distances this close count as equal, so that rounding never picks a neighbour


class Others(NamedTuple):
    """k others for each of n agents. One table serves all, since they share many."""

    which: Array  # (n, k) rows of the table; -1 for none
    facts: Array  # (n, k, facts) numbers that no turn of the scene changes
    position: Array  # (table, D)
    motion: Array  # (table, spans, D) mean velocities, as in `Site.entries`

    def of(self, agents: Any) -> "Others":
        return self._replace(which=self.which[agents], facts=self.facts[agents])

    def trimmed(self) -> "Others":
        """The same, with a table of its own that has only the rows in use."""
        rows, which = np.unique(np.append(-1, self.which), return_inverse=True)
        places = (which[1:] - 1).astype(np.int32).reshape(self.which.shape)
        return Others(places, self.facts, self.position[rows[1:]], self.motion[rows[1:]])

    @staticmethod
    def joined(parts: Sequence["Others"]) -> "Others":
        before = np.cumsum([0] + [len(part.position) for part in parts]).tolist()
        parts = [
            part._replace(which=np.where(part.which < 0, -1, part.which + rows))
            for part, rows in zip(parts, before, strict=False)
        ]
        return Others._make(map(np.concatenate, zip(*parts, strict=True)))


class Situation(NamedTuple):
    position: Array  # (n, D)
    past: Array  # (n, LAGS, D) the mean velocity over each lag
    lags: Array  # (n, LAGS) in steps; a newcomer's stop short
    main: Array  # (n,) which lag gives the agent's velocity
    horizon: Array  # (n,)
    speed: Array  # (n, 2) the site's usual step: along the ground, and up
    neighbours: Others
    precedents: Others

    def of(self, agents: Any) -> "Situation":
        return Situation._make(p.of(agents) if isinstance(p, Others) else p[agents] for p in self)

    @staticmethod
    def joined(parts: Sequence["Situation"]) -> "Situation":
        return Situation._make(
            Others.joined(column) if isinstance(column[0], Others) else np.concatenate(column)
            for column in zip(*parts, strict=True)
        )


class Gathering:
    """The situation of some of the agents in `observed`, before the memory has been asked."""

    def __init__(
        self, observed: Observed, wanted: Array, spans: Spans, settings: PrecedentSettings
    ) -> None:
        position = np.ascontiguousarray(observed.position[:, -1])
        past, lags = spans.past(observed.position, observed.length)
        past = past.astype(settings.dtype)
        moment = np.unique(observed.moment, return_inverse=True)[1]
        sums = np.column_stack([speeds(past[:, spans.velocity]), np.ones(len(past))])
        company = np.add.reduceat(sums, np.flatnonzero(np.diff(moment, prepend=-1)))
        which = _nearest(position, moment, wanted, settings.neighbours)
        facts = (lags[which, -1:] == 0).astype(np.float32)  # its velocity is not known yet

        self.spans, self.count, self.company = spans, settings.precedents, company[moment[wanted]]
        self.position, self.past, self.lags = position[wanted], past[wanted], lags[wanted]
        self.neighbours = Others(which, facts, position, past.take(spans.shared, axis=1))

    def ask(
        self, site: Site, agents: slice, track: Array, time: Array, mark: Array
    ) -> tuple[Situation, Found]:
        """The whole situation of `agents`, who are all in the scene that `site` is watching."""
        position, past, spans = self.position[agents], self.past[agents], self.spans
        velocity = past[:, spans.velocity]
        found = site.fetch(track, time, mark, position, velocity, self.company[agents], self.count)
        entries = site.entries
        lasted = entries["lasted"][found.entry] if len(entries) else found.age
        timing = [1 - lasted / spans.horizon, np.log1p(found.age / spans.horizon) / 4]
        facts = np.stack([*timing, found.here, found.own], axis=-1, dtype=np.float32)
        situation = Situation(
            position=position,
            past=past,
            lags=self.lags[agents].astype(np.int16),
            main=np.full(len(past), spans.velocity, np.int8),
            horizon=np.full(len(past), spans.horizon, np.int16),
            speed=found.speed,
            neighbours=self.neighbours.of(agents).trimmed(),
            precedents=Others(found.entry, facts, entries["position"], entries["motion"]).trimmed(),
        )
        return situation, found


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
