"""Training batches for the TMN: windows, and the memory writes that lead up to them."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Observed
from tmnlite.tmn import features
from tmnlite.tmn.network import Sequences

SHORT_SHARE = 0.3  # of windows, drawn from agents seen for fewer than `observe` steps
FRESH_SHARE = 0.1  # of runs, which start from an empty memory
EMPTY = -1  # in place of a track: a slot that holds nothing
TRACKS_AT_ONCE = 2048
PLENTY = 1_000_000  # windows: more than training sees, so none need be played backwards


class Batch(NamedTuple):
    inputs: Any  # the network's
    truth: Array  # (horizon, n, D) the displacement from the present, in the agent's axes
    measured: Array  # (horizon, n) the steps at which the agent was in view; only they teach


class Batches:
    """Every window with a measured step ahead, as inputs for `model`, which is a `VelocityModel`.

    Those of agents who soon leave count too. Near an exit, the agents who stay for the whole
    horizon are those who slow down, and a model that saw only them would slow everyone.

    Now and then a batch is of the same tracks played backwards. Paths are used in both directions,
    so a small data set nearly doubles. Where they are not, as in a one-way street, a flag lets the
    network keep the two apart. Backwards batches teach the map, so they always have their place.
    They stop once there is a memory to learn, since they slow that down.
    """

    def __init__(self, model: Any, grid: Grid, backwards: bool = False) -> None:
        self.model, self.grid, self.backwards = model, grid, backwards
        observe, horizon, settings = model.observe, model.horizon, model.settings
        self.rows = grid.windows_in_view(1, horizon)  # in order of time
        track = grid.track[self.rows]
        age = self.rows - grid.start[track]
        whole, complete = age + 1 >= observe, np.isin(self.rows, grid.windows(observe, horizon))
        self.count = len(self.rows) if complete.any() else 0  # or nothing teaches the last steps
        # A long track's windows are much alike, so it weighs as the root of their number.
        weight = whole / np.sqrt(np.maximum(np.bincount(track, whole), 1))[track]
        # In short tracks, windows with little future left would drown the few with a whole one.
        # So half the weight goes to the ages that have those. An age, unlike a future, is known.
        lasting = weight * (np.bincount(age, complete) / np.maximum(np.bincount(age), 1))[age]
        weight += lasting * (weight.sum() / (lasting.sum() or 1))
        short = np.count_nonzero(~whole)
        weight[~whole] = weight.sum() * SHORT_SHARE / (1 - SHORT_SHARE) / max(short, 1)
        self.weight, self.cumulative = weight, np.concatenate([[0], np.cumsum(weight)])

        wanted = settings.backwards and settings.off_map < 1 and not (backwards or model.remembers)
        wanted = wanted and 0 < len(self) < PLENTY
        self.reversed = type(self)(model, _reversed(grid), backwards=True) if wanted else None

    def __len__(self) -> int:
        return self.count

    def pick(self, size: int, rng: np.random.Generator, first: int = 0, stop: int = 0) -> Array:
        """Windows first to stop - 1, or else any, each as likely as its weight."""
        stop = stop or len(self.rows)
        drawn = rng.uniform(self.cumulative[first], self.cumulative[stop], size)
        return np.minimum(np.searchsorted(self.cumulative, drawn, "right"), stop) - 1

    def at(self, rows: Array) -> tuple[Observed, Array, Array]:
        """What was observed, the displacements (n, horizon, D) after it, and which are measured."""
        observed = self.grid.observed(rows, self.model.observe)
        future, measured = self.grid.partial_future(rows, self.model.horizon)
        return observed, future.position - observed.position[:, -1:], measured

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        if self.model.remembers:
            return self._with_writes(size, rng)
        if self.reversed and rng.random() < self.model.settings.backwards:
            batch = self.reversed.draw(size, rng)
            batch.inputs.past.x[..., 3 * batch.truth.shape[2]] = features.BACKWARDS
            return batch
        return self._memoryless(size, rng)

    def _memoryless(self, size: int, rng: np.random.Generator) -> Batch:
        return self._batch(*self.at(self.rows[self.pick(size, rng)]), np.arange(size), rng)

    def _with_writes(self, size: int, rng: np.random.Generator) -> Batch:
        """Runs from several times, end to end.

        Within one, the memory says much the same to every window, so only their contrast shows
        what it is worth.
        """
        settings, lookback = self.model.settings, self.model.settings.lookback
        count = min(-(-size * settings.runs // settings.batch), size)
        chosen, seen, writes = [], [], np.empty(0, np.int64)
        for run in range(count):
            windows, tracks, known = self._run((size + run) // count, rng)
            gap = np.full(lookback - known.min() if run else 0, EMPTY)  # hides the run before
            chosen.append(windows)
            seen.append(len(writes) + len(gap) + known)
            writes = np.concatenate([writes, gap, tracks])

        batch = self._batch(*self.at(self.rows[np.concatenate(chosen)]), np.arange(size), rng)
        finished = Sequences(self._summaries[writes], (writes != EMPTY) * settings.points)
        inputs = batch.inputs._replace(finished=finished, seen=np.concatenate(seen))
        return batch._replace(inputs=inputs)

    def _run(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Windows close in time, the tracks to write for them, and how many of those each knows.

        The writes reach back a whole memory's length, and all are made anew with the current
        weights. So no node is stale, and the gradient is exact.
        """
        thinning, lookback = self.model.settings.thinning, self.model.settings.lookback
        since = self._seen[self.pick(1, rng)[0]] - rng.integers(size)
        chosen = self.pick(size, rng, *np.searchsorted(self._seen, [since, since + size]))
        seen = self._seen[chosen]

        # The same tree at every visit would name the moment, and let its tracks be learnt by heart.
        earlier = 0 if rng.random() < FRESH_SHARE else int(2 * lookback / (1 - thinning))
        writes = np.arange(max(seen.min() - earlier, 0), seen.max())
        writes = writes[rng.random(len(writes)) >= thinning]
        writes = writes[max(np.searchsorted(writes, seen.min()) - lookback, 0) :]
        return chosen, writes, np.searchsorted(writes, seen)

    def _batch(
        self, observed: Observed, ahead: Array, measured: Array, scene: Array,
        rng: np.random.Generator,
    ) -> Batch:  # fmt: skip
        """Withhold the place from some scenes. Left and right are then alike, so mirror half."""
        off_map = rng.random(len(scene)) < (0 if self.backwards else self.model.settings.off_map)
        mirror = np.where(off_map & (rng.random(len(scene)) < 0.5), -1, 1)[scene, None]
        observed.position[..., 1] *= mirror
        ahead[..., 1] *= mirror
        inputs, axes = self.model.inputs(observed, ~off_map[scene])
        return Batch(inputs, (ahead @ axes.mT).swapaxes(0, 1), measured.T)

    @cached_property
    def _seen(self) -> Array:
        """(windows,) how many tracks had ended by then."""
        return self.grid.finished_before(self.rows)

    @cached_property
    def _summaries(self) -> Array:
        """(tracks, points, features), in the order in which the tracks ended."""
        order = self.grid.finish_order
        pieces = np.array_split(order, len(order) // TRACKS_AT_ONCE + 1)
        return np.concatenate([self.model.summaries(self.grid.finished(one)).x for one in pieces])


def _reversed(grid: Grid) -> Grid:
    """The same tracks, with time running the other way."""
    tracks = grid.tracks
    rows = (tracks.start[:-1] + tracks.start[1:] - 1)[tracks.agent] - np.arange(len(tracks.time))
    tracks = replace(tracks, time=-tracks.time[rows], position=tracks.position[rows])
    tracks = replace(tracks, velocity=None, heading=None, graph=None, extra={}, outliers=None)
    backwards = Grid(tracks.select(np.ones(len(rows), bool)), grid.step)  # sorts the agents
    backwards._counted = True  # the user has been told of the gaps once
    return backwards
