"""`Session`: a model at work with its memory. It serves files, streams and explanations alike."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.spec import DataSpec
from tmnlite.data.windows import Observed, Paths
from tmnlite.fast.machine import MOST_THREADS, one_core_each
from tmnlite.models.memory import Block, Memory, Readers
from tmnlite.models.recording import Rows
from tmnlite.settings import number
from tmnlite.workers import Workers

AGENTS_AT_ONCE = 128  # few enough to stay in the processor's cache
ALONE_AT_ONCE = 256  # for a model with no edges between them
RECALLED_AT_ONCE = 1024  # for one that searches a memory


class Remembering(Protocol):
    """What a session needs of a `Model`."""

    observe: int
    spec: DataSpec
    remembered: list[Rows]

    @property
    def social(self) -> bool: ...

    def new_memory(self) -> Memory: ...

    def forecast(
        self, observed: Observed, recall: Any, rng: np.random.Generator | None
    ) -> Paths: ...


class Session:
    def __init__(self, model: Remembering, past: Grid | None, ended: int | None = None) -> None:
        """The memory starts from `past`, or else from what the model remembers of its training.

        The last scene is left open, for a stream to continue. `ended` then counts finished tracks.
        """
        self.model, self.memory = model, model.new_memory()
        self.memory.write(Block(model.remembered) if past is None else Block.of(past, ended))

    def forecast(
        self, observed: Observed, recall: Any, rng: np.random.Generator | None = None
    ) -> Paths:
        return self.model.spec.levelled(observed, self.model.forecast(observed, recall, rng))

    # A file

    def open(self, grid: Grid) -> "Session":
        """Let the grid follow the past. Its rows may then be asked for, in order of moment."""
        self.grid, self._scenes = grid, np.unique(grid.scene)
        self.memory.new_scene()
        self.memory.write(Block.of(grid))
        return self

    def read(self, rows: Array) -> tuple[Observed, Any, Array | slice]:
        """What `forecast` needs for `rows`, and which of its forecasts are theirs."""
        grid, memory, observe = self.grid, self.memory, self.model.observe
        agents = grid.company(rows) if self.model.social else rows
        order = np.argsort(agents)
        wanted = order[np.searchsorted(agents, rows, sorter=order)]
        track, latest = grid.track[agents], grid.known[agents]
        readers = Readers(
            observed=grid.observed(agents, observe),
            wanted=wanted,
            scene=self._scenes.searchsorted(grid.scene[track]) - len(self._scenes),
            time=grid.time(agents),
            track=track,
            last_time=grid.accepted.time[latest],
            last_position=grid.accepted.position[latest],
            ended=grid.finished_before(agents) if memory.steps else 0 * agents,
        )
        recall = memory.read(readers)
        if memory.holds_neighbours:
            return grid.observed(rows, observe), recall, slice(None)
        return readers.observed, recall, wanted if self.model.social else slice(None)

    def forecasts(
        self, rows: Array, rng: np.random.Generator | None, threads: int
    ) -> Iterator[tuple[Array, Paths]]:
        """(rows, their forecasts), a chunk at a time."""
        threads = number("threads", threads, int, 1, MOST_THREADS)
        jobs = ((x, *self.read(x), rng.spawn(1)[0] if rng else None) for x in self.chunks(rows))

        def work(job: tuple[Any, ...]) -> tuple[Array, Paths]:
            chunk, observed, recall, wanted, own_rng = job
            return chunk, self.forecast(observed, recall, own_rng).of(wanted)

        # Agents alone are forecast in a few long kernels, for which threads beat forks.
        with one_core_each(), Workers(threads, work, forks=self.model.social) as workers:
            yield from workers.map(jobs) if threads > 1 else map(work, jobs)

    def chunks(self, rows: Array) -> list[Array]:
        """A social model needs everyone present, so its chunks are of whole moments."""
        if not self.model.social:
            return [rows[n : n + ALONE_AT_ONCE] for n in range(0, len(rows), ALONE_AT_ONCE)]
        at_once = RECALLED_AT_ONCE if self.memory.holds_neighbours else AGENTS_AT_ONCE
        moment = self.grid.moment
        firsts = np.unique(moment[rows].searchsorted(moment[self.grid.company(rows)][::at_once]))
        return np.split(rows, firsts)[1:]
