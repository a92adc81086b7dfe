"""Forecasts at many moments of a grid, in chunks, with the memory kept up to date between them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Paths
from tmnlite.fast.machine import MOST_THREADS, one_core_each
from tmnlite.settings import number
from tmnlite.workers import Workers

if TYPE_CHECKING:
    from tmnlite.models.base import Model

AGENTS_AT_ONCE = 128  # few enough to stay in the processor's cache
ALONE_AT_ONCE = 256  # for a model with no edges between them
RECALLED_AT_ONCE = 1024  # for one that searches a memory
WRITES_AT_ONCE = 1024


def in_chunks(
    model: "Model",
    grid: Grid,
    rows: Array,
    history: Tracks | None,
    rng: np.random.Generator | None,
    threads: int,
) -> Iterator[tuple[Array, Paths]]:
    """(rows, their forecasts), a chunk at a time. `rows` are in order of moment."""
    threads = number("threads", threads, int, 1, MOST_THREADS)
    memory, recaller = remembering(model, history), model.recaller(grid, history)
    at_once = RECALLED_AT_ONCE if recaller else AGENTS_AT_ONCE if model.social else ALONE_AT_ONCE

    def jobs() -> Iterator[tuple[Any, ...]]:
        written = 0
        for wanted, agents in _chunks(grid, rows, at_once, model.social, memory is not None):
            recall = None
            if recaller:  # its recall has all that is needed of the others
                recall, agents = recaller(wanted, agents), wanted
            elif memory is not None:
                seen = grid.finished_before(agents)
                catch_up(memory, grid, written, seen[0])
                ending = grid.finished(grid.finish_order[seen[0] : seen[-1]])
                recall, written = memory.advance(ending, seen - seen[0]), seen[-1]
            yield wanted, agents, recall, rng.spawn(1)[0] if rng else None

    def work(job: tuple[Any, ...]) -> tuple[Array, Paths]:
        wanted, agents, recall, own_rng = job
        observed = grid.observed(agents, model.observe)
        paths = model.spec.levelled(observed, model.forecast(observed, recall, own_rng))
        if agents is not wanted:
            order = np.argsort(agents)
            places = order[np.searchsorted(agents, wanted, sorter=order)]
            paths = paths.of(places)
        return wanted, paths

    # An agent alone is forecast in a few long kernels, for which threads are quicker than forks.
    with one_core_each(), Workers(threads, work, forks=model.social) as workers:
        yield from workers.map(jobs()) if threads > 1 else map(work, jobs())


def remembering(model: "Model", history: Tracks | None) -> Any:
    """The model's memory, if it has one, after all the tracks of `history` have ended."""
    memory = model.new_memory()
    if memory is not None and history is not None:
        past = model.grid(history)
        catch_up(memory, past, 0, len(past.finish_order))
    return memory


def catch_up(memory: Any, grid: Grid, written: int, ended: int) -> None:
    """Write the tracks up to number `ended`, but for those that would be pushed out again."""
    for first in range(max(written, ended - memory.slots), ended, WRITES_AT_ONCE):
        tracks = grid.finish_order[first : min(first + WRITES_AT_ONCE, ended)]
        memory.advance(grid.finished(tracks), np.empty(0, np.int64))


def _chunks(
    grid: Grid, rows: Array, at_once: int, social: bool, remembers: bool
) -> Iterator[tuple[Array, Array]]:
    """(rows wanted, rows to forecast for them). A social model needs everyone at those moments."""
    agents = grid.company(rows) if social else rows
    moment, wanted_moment = grid.moment[agents], grid.moment[rows]
    seen = grid.finished_before(agents) if remembers else None
    first = 0
    while first < len(agents):
        stop = min(first + at_once, len(agents))
        if seen is not None:
            stop = min(stop, int(np.searchsorted(seen, seen[first] + WRITES_AT_ONCE)))
        if social:
            stop = int(np.searchsorted(moment, moment[stop - 1], "right"))
            a, b = np.searchsorted(wanted_moment, [moment[first], moment[stop - 1] + 1])
            yield rows[a:b], agents[first:stop]
        else:
            chunk = agents[first:stop]
            yield chunk, chunk
        first = stop
