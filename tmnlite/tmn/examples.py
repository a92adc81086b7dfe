"""Training batches for the TMN: windows, and the memory writes that lead up to them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.tmn import features
from tmnlite.tmn.network import Inputs, Sequences

if TYPE_CHECKING:
    from tmnlite.tmn.velocities import VelocityModel

SHORT_SHARE = 0.3  # of windows, drawn from agents seen for fewer than `observe` steps
FRESH_SHARE = 0.1  # of runs, which start from an empty memory
EMPTY = -1  # in place of a track: a slot that holds nothing
TRACKS_AT_ONCE = 2048
PLENTY = 1_000_000  # windows: more than training sees, so none need be played backwards


class Batch(NamedTuple):
    inputs: Inputs
    truth: Array  # (horizon, n, D) the way from the last observed position, in the agent's axes


class Windows:
    """Every window with a whole future, in order of time."""

    def __init__(self, model: "VelocityModel", grid: Grid) -> None:
        self.model, self.grid, self.backwards = model, grid, isinstance(grid, BackwardsGrid)
        self.rows = grid.windows(1, model.horizon)
        track = grid.track[self.rows]
        whole = self.rows - grid.start[track] + 1 >= model.observe
        self.count = len(self.rows) if whole.any() else 0
        # A long track's windows are much alike, so it weighs as the root of their number.
        weight = whole / np.sqrt(np.maximum(np.bincount(track, whole), 1))[track]
        short = np.count_nonzero(~whole)
        weight[~whole] = weight.sum() * SHORT_SHARE / (1 - SHORT_SHARE) / max(short, 1)
        self.weight, self.cumulative = weight, np.concatenate([[0], np.cumsum(weight)])

    def __len__(self) -> int:
        return self.count

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        model = self.model
        if not model.remembers:
            return self._batch(self._pick(0, len(self.rows), size, rng), rng)

        # Runs from several times, end to end. Within one, the memory says much the same to every
        # window, so only their contrast shows what it is worth.
        count = min(-(-size * model.settings.runs // model.settings.batch), size)
        chosen, seen, writes = [], [], np.empty(0, np.int64)
        for run in range(count):
            windows, tracks, known = self._run((size + run) // count, rng)
            gap = np.full(model.lookback - known.min() if run else 0, EMPTY)  # hides the run before
            chosen.append(windows)
            seen.append(len(writes) + len(gap) + known)
            writes = np.concatenate([writes, gap, tracks])

        inputs, truth = self._batch(np.concatenate(chosen), rng)
        finished = Sequences(self._summaries[writes], (writes != EMPTY) * model.settings.points)
        return Batch(inputs._replace(finished=finished, seen=np.concatenate(seen)), truth)

    def _run(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Windows close in time, the tracks to write for them, and how many of those each knows.

        The writes reach back a whole memory's length, and all are made anew with the current
        weights. So no node is stale, and the gradient is exact.
        """
        thinning, lookback = self.model.settings.thinning, self.model.lookback
        since = self._seen[self._pick(0, len(self.rows), 1, rng)[0]] - rng.integers(size)
        first, stop = np.searchsorted(self._seen, [since, since + size])
        chosen = self._pick(first, stop, size, rng)
        seen = self._seen[chosen]

        # The same tree at every visit would name the moment, and let its tracks be learnt by heart.
        reach = 0 if rng.random() < FRESH_SHARE else int(2 * lookback / (1 - thinning))
        writes = np.arange(max(seen.min() - reach, 0), seen.max())
        writes = writes[rng.random(len(writes)) >= thinning]
        writes = writes[max(np.searchsorted(writes, seen.min()) - lookback, 0) :]
        return chosen, writes, np.searchsorted(writes, seen)

    def _pick(self, first: int, stop: int, size: int, rng: np.random.Generator) -> Array:
        """Windows first to stop - 1, each as likely as its weight."""
        drawn = rng.uniform(self.cumulative[first], self.cumulative[stop], size)
        return np.minimum(np.searchsorted(self.cumulative, drawn, "right"), stop) - 1

    def _batch(self, chosen: Array, rng: np.random.Generator) -> Batch:
        model, rows = self.model, self.rows[chosen]
        observed = self.grid.observed(rows, model.observe)
        past, ahead = observed.position, self.grid.future(rows, model.horizon).position
        off_map, mirror = self._augment(len(rows), rng)
        past[..., 1] *= mirror
        ahead[..., 1] *= mirror
        inputs, axes = model.inputs(observed, ~off_map)
        return Batch(inputs, ((ahead - past[:, -1:]) @ axes.mT).swapaxes(0, 1))

    def _augment(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Which examples have their place withheld, (size,), and the sign of y, (size, 1)."""
        off_map = rng.random(size) < (0 if self.backwards else self.model.settings.off_map)
        # Off the map, left and right are alike: mirror half of those examples.
        return off_map, np.where(off_map & (rng.random(size) < 0.5), -1, 1)[:, None]

    @cached_property
    def _seen(self) -> Array:
        """(windows,) how many tracks had ended by then."""
        return self.grid.finished_before(self.rows)

    @cached_property
    def _summaries(self) -> Array:
        """(tracks, points, features), in the order in which the tracks ended."""
        model: Any = self.model
        order = self.grid.finish_order
        parts = np.array_split(order, len(order) // TRACKS_AT_ONCE + 1)
        return np.concatenate([model.summaries(self.grid.finished(part)).x for part in parts])


class BackwardsGrid(Grid):
    """The same tracks, with time running the other way."""

    def __init__(self, grid: Grid) -> None:
        tracks = grid.tracks
        rows = (tracks.start[:-1] + tracks.start[1:] - 1)[tracks.agent] - np.arange(
            len(tracks.time)
        )
        tracks = replace(tracks, time=-tracks.time[rows], position=tracks.position[rows])
        tracks = replace(tracks, velocity=None, heading=None, graph=None, extra={}, outliers=None)
        super().__init__(tracks.select(np.ones(len(rows), bool)), grid.step)  # sorts the agents
        self._counted = True  # the user has been told of the gaps once


@dataclass
class BothWays:
    """Batches of the tracks as they are and, now and then, played backwards.

    Paths are used in both directions, so a small data set nearly doubles. Where they are not, as
    in a one-way street, a flag lets the network keep the two apart. Backwards batches teach
    the map, so they always have their place. They stop once there is a memory to learn, since they
    slow that down.
    """

    forwards: Windows
    backwards: Windows

    def __len__(self) -> int:
        return len(self.forwards)

    def draw(self, size: int, rng: np.random.Generator) -> Any:
        model = self.forwards.model
        if model.remembers or rng.random() >= model.settings.backwards:
            return self.forwards.draw(size, rng)
        batch = self.backwards.draw(size, rng)
        batch.inputs.past.x[..., 3 * model.dimensions] = features.BACKWARDS
        return batch


def both_ways(model: "VelocityModel", grid: Grid) -> Windows | BothWays:
    """The examples of `grid`, with those played backwards where they can teach the map."""
    settings = model.settings
    forwards = model.windows(grid)
    wanted = settings.backwards and settings.off_map < 1 and not model.remembers
    if wanted and 0 < len(forwards) < PLENTY:
        backwards = model.windows(BackwardsGrid(grid))
        if len(backwards):
            return BothWays(forwards, backwards)
    return forwards
