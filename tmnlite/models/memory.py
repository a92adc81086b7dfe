"""`Memory`: what a model keeps of the agents that it has seen. `TrackMemory` is the TMN's.

A file is written as one large block, and a live frame as a small one. Each read sees only what was
known by its own time, so it makes no difference how the rows were cut into blocks.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from sys import maxsize
from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.frame import Frame, extra_of
from tmnlite.data.grid import Grid
from tmnlite.data.windows import REMEMBERED_STEPS, Finished, Observed
from tmnlite.errors import InputError
from tmnlite.models.recording import Rows, class_codes, row_hashes, scenes_of, text

WRITES_AT_ONCE = 1024
AGENTS_AT_ONCE = 128  # few enough to stay in the processor's cache
ALONE_AT_ONCE = 256  # for a model with no edges between them
RECALLED_AT_ONCE = 1024  # for one that searches a memory
NO_TRACKS = Finished(np.empty((0, 0)), np.zeros(1, np.int64))


class Block(NamedTuple):
    """What has become known. Its parts are made on demand, since no memory needs both."""

    scenes: Iterable[Rows]  # the first continues the memory's open scene, and the last stays open
    ended: int = 0  # tracks
    finished: Callable[[int, int], Finished] = NO_TRACKS.between  # in order of their ends

    @staticmethod
    def of(grid: Grid, ended: int | None = None) -> "Block":
        ended = len(grid.agent) if ended is None else ended
        return Block(scenes_of(grid), ended, lambda a, b: grid.finished(grid.finish_order[a:b]))

    @staticmethod
    def of_frame(frame: Frame, finished: Finished) -> "Block":
        """The rows that a stream has accepted, and the tracks that it now knows to have ended."""
        time, extra = frame["time"], extra_of(frame)
        site = text(extra["site"][0]) if "site" in extra and len(time) else ""
        classes = class_codes(extra, len(time))
        rows = Rows(frame["serial"], time, frame["since"], frame["position"], classes, site)
        return Block([rows] if len(time) else [], len(finished.start) - 1, finished.between)


class Readers(NamedTuple):
    """n agents who read a memory, in order of moment."""

    observed: Observed
    wanted: Array  # those to be forecast; the others are their neighbours
    time: Array  # (n,)
    track: Array  # (n,) as in the blocks, where a later scene's are higher
    row_hash: Array  # (n,) of the agent's latest row
    ended: Array  # (n,) how many of the latest block's tracks are known to have ended by then

    @staticmethod
    def of_frame(
        observed: Observed, now: float, track: Array, last_time: Array, last_position: Array
    ) -> "Readers":
        """Agents who may read all that has been written."""
        n, hashes = len(track), row_hashes(last_time, last_position)
        return Readers(observed, np.arange(n), np.full(n, now), track, hashes, np.full(n, maxsize))


class Memory:
    """This one remembers nothing."""

    steps = 0  # of each finished track that it needs, counted from the end
    holds_neighbours = False  # whether `read` gives all that a forecast needs of the other agents

    def write(self, block: Block) -> None:
        """Take a block. The work may be put off until a read needs it."""

    def read(self, readers: Readers) -> Any:
        """The `recall` for `Model.forecast`, as of each reader's time. Times never go back."""

    def new_scene(self) -> None:
        """End the open scene. The next rows may start from any time."""

    def catch_up(self) -> None:
        """Do the work that was put off. No later read is from before the end of what is written."""

    def state(self) -> dict[str, Array]:
        """All that has been written, as plain arrays that later writes leave alone."""
        return {}

    def restore(self, state: Mapping[str, Array]) -> None:
        """Go back to a `state()` of this model's memory."""


class TrackMemory(Memory):
    """Writes tracks into a network's `tree` as they end. `summarise` makes its encoder's input.

    Given a list of networks, it writes to the tree of each, and reads a list.
    """

    steps = REMEMBERED_STEPS
    block, written = Block([]), 0  # the latest block, and how many of its tracks have been written

    def __init__(self, network: Any, summarise: Callable[[Finished], Any]) -> None:
        self.several, self.summarise = isinstance(network, list), summarise
        self.networks = network if self.several else [network]
        self.slots: int = self.networks[0].tree.slots
        self.queues = [one.tree.queue() for one in self.networks]
        self.tracks: deque[Array] = deque(maxlen=self.slots)  # the latest, for figures
        self._unchanged: list[Array] = []  # one reader's nodes, until the next write

    def write(self, block: Block) -> None:
        self.catch_up()
        self.block = block

    def read(self, readers: Readers) -> Any:
        ended, parts = np.minimum(readers.ended, self.block.ended), []
        while len(ended):
            self._write_until(first := ended[0])
            seen, ended = np.split(ended, [ended.searchsorted(first + WRITES_AT_ONCE)])
            parts.append(self.advance(self.block.finished(first, seen[-1]), seen - first))
            self.written = seen[-1]
        if len(parts) == 1:
            return parts[0]
        nodes = np.concatenate(parts, axis=-2)  # (..., N, readers, k)
        return list(nodes) if isinstance(parts[0], list) else nodes

    def catch_up(self) -> None:
        self._write_until(self.block.ended)
        self.block, self.written = Block([]), 0

    def _write_until(self, ended: int) -> None:
        oldest = max(self.written, ended - self.slots)  # any before it would be pushed out again
        for first in range(oldest, ended, WRITES_AT_ONCE):
            tracks = self.block.finished(first, min(first + WRITES_AT_ONCE, ended))
            self.advance(tracks, np.empty(0, np.int64))

    def advance(self, finished: Finished, seen: Array) -> Any:
        """Write these tracks. Return the nodes that agent i reads, after seen[i] of the writes."""
        pairs = list(zip(self.networks, self.queues, strict=True))
        if len(finished.start) > 1:
            self.tracks.extend(np.split(finished.position, finished.start[1:-1]))
            summaries, self._unchanged = self.summarise(finished), []
            nodes = [net.tree.forward(*net.encode(summaries)[0], seen, q)[0] for net, q in pairs]
        else:  # as in most live frames
            if not self._unchanged:
                none = np.empty((0, self.networks[0].tree.hidden))
                self._unchanged = [net.tree.forward(none, none, [0], q)[0] for net, q in pairs]
            # A reader's nodes lie together, as the attention wants them.
            nodes = [x.swapaxes(0, 1).repeat(len(seen), 0).swapaxes(0, 1) for x in self._unchanged]
        return nodes if self.several else nodes[0]

    def state(self) -> dict[str, Array]:
        """Several networks add a first axis to each array."""
        self.catch_up()
        each = [queue.arrays() for queue in self.queues]
        stacked = {name: np.stack([arrays[name] for arrays in each]) for name in each[0]}
        return stacked if self.several else {name: x[0, ...] for name, x in stacked.items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        layouts = [{k: (x.shape, x.dtype) for k, x in s.items()} for s in (self.state(), state)]
        if layouts[0] != layouts[1]:
            raise InputError("the saved memory does not fit this model")
        for n, queue in enumerate(self.queues):
            for name, array in queue.arrays().items():
                array[...] = state[name][n] if self.several else state[name]
        self._unchanged = []


class Session:
    """A memory that follows a file, whose rows may then be asked for in order of moment."""

    def __init__(self, memory: Memory, grid: Grid, observe: int, social: bool) -> None:
        self.memory, self.grid, self.observe, self.social = memory, grid, observe, social
        memory.new_scene()
        memory.write(Block.of(grid))

    def read(self, rows: Array) -> tuple[Observed, Any, Array | slice]:
        """What `forecast` needs for `rows`, and which of its forecasts are theirs."""
        grid, memory, observe = self.grid, self.memory, self.observe
        agents = grid.company(rows) if self.social else rows
        order = np.argsort(agents)
        wanted = order[np.searchsorted(agents, rows, sorter=order)]
        latest = grid.known[agents]
        readers = Readers(
            observed=grid.observed(agents, observe),
            wanted=wanted,
            time=grid.time(agents),
            track=grid.track[agents],
            row_hash=row_hashes(grid.accepted.time[latest], grid.accepted.position[latest]),
            ended=grid.finished_before(agents) if memory.steps else 0 * agents,
        )
        recall = memory.read(readers)
        if memory.holds_neighbours:
            return grid.observed(rows, observe), recall, slice(None)
        return readers.observed, recall, wanted if self.social else slice(None)

    def chunks(self, rows: Array) -> list[Array]:
        """A social model needs everyone present, so its chunks are of whole moments."""
        if not self.social:
            return [rows[n : n + ALONE_AT_ONCE] for n in range(0, len(rows), ALONE_AT_ONCE)]
        at_once = RECALLED_AT_ONCE if self.memory.holds_neighbours else AGENTS_AT_ONCE
        moment = self.grid.moment
        firsts = np.unique(moment[rows].searchsorted(moment[self.grid.company(rows)][::at_once]))
        return np.split(rows, firsts)[1:]
