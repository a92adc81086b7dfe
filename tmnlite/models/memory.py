"""`Memory`: what a model keeps of the agents that it has seen. `TrackMemory` is the TMN's.

A file is written as one large block, and a live frame as a small one. Each read sees only what was
known by its own time, so it makes no difference how the rows were cut into blocks.
"""

import json
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from sys import maxsize
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmnlite.arrays import Array, indices, shaped
from tmnlite.data.frame import Frame, extra_of
from tmnlite.data.grid import Grid
from tmnlite.data.windows import REMEMBERED_STEPS, Finished, Observed
from tmnlite.errors import InputError

# Rows as a memory is given them. A recording, a list of scenes' rows, is saved beside a model.

UNKNOWN = 0  # the code of a class that is not given
ROUNDING = 2 ** np.array([10, 22, 22])  # of a row's time, x and y, in units of the last place
MIXING = np.array([0x5851F42D4C957F2D, 0x14057B7EF767814F, 0x2545F4914F6CDD1D])  # large and odd


class Rows(NamedTuple):
    """Rows of one scene, without outliers. Within a track, their times rise."""

    track: Array  # (rows,) a serial number
    time: Array  # (rows,)
    since: Array  # (rows,) the time from which a row may be used
    position: Array  # (rows, D)
    classes: Array  # (rows,) see `class_codes`
    site: str  # "" where the data names none
    scene: str = ""  # a file's rows have names too,
    ids: Array | None = None  # and are in order of track: row i is of the agent ids[track[i]]

    def select(self, kept: Array) -> "Rows":
        return Rows._make([*(column[kept] for column in self[:5]), *self[5:]])


def scenes_of(grid: Grid) -> Iterator[Rows]:
    """The rows of each scene that has any."""
    tracks, rows = grid.tracks, grid.accepted
    ids, sites = tracks.ids[grid.agent], tracks.extra.get("site")
    track = np.repeat(np.arange(len(ids), dtype=np.int32), np.diff(rows.start))
    classes = class_codes(rows.extra, len(track))
    scenes, first_track = np.unique(grid.scene, return_index=True)
    starts = rows.start[np.append(first_track, len(ids))]
    for scene, (first, stop) in zip(scenes, pairwise(starts), strict=True):
        site = "" if sites is None else text(sites[tracks.start[tracks.scene.searchsorted(scene)]])
        columns = (x[first:stop] for x in (track, rows.time, rows.since, rows.position, classes))
        yield Rows._make([*columns, site, str(tracks.scene_names[scene]), ids])


def text(value: object) -> str:
    """A site's or a class's name, the same whether a file or a frame gave it: 7 and 7.0 are "7"."""
    if pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def class_codes(extra: Mapping[str, Array], rows: int) -> Array:
    """(rows,) a hash of each name in the `class` column. Only whether two are equal matters."""
    if "class" not in extra:
        return np.full(rows, UNKNOWN, np.uint32)
    which, names = pd.factorize(extra["class"])  # -1 where it is missing; "" hashes to 0
    codes = [zlib.crc32(text(name).encode(errors="replace")) for name in names.tolist()]
    return np.array([*codes, UNKNOWN], np.uint32)[which]


def row_hashes(time: Array, position: Array) -> Array:
    """A hash of each row, blind to the last digits that a trip through a file may change."""
    bits = (np.column_stack([time, position[:, :2]]) + 0.0).view(np.int64)
    return (bits + ROUNDING // 2) // ROUNDING @ MIXING


def extended(earlier: Sequence[Rows], grid: Grid, capacity: int) -> list[Rows]:
    """`earlier` and then the grid's scenes, cut to the latest `capacity` rows of each site.

    A track that both have is kept once, as the grid has it.
    """
    later = _latest(list(scenes_of(grid)), capacity)
    theirs = pd.Index(np.concatenate([row_hashes(x.time, x.position) for x in later])).unique()
    kept = []
    for rows in earlier:
        _, first, count = np.unique(rows.track, return_index=True, return_counts=True)
        tried = np.append(first, first + np.minimum(count - 1, 2))  # a start alone could be chance
        found = theirs.get_indexer(row_hashes(rows.time[tried], rows.position[tried])) >= 0
        kept.append(rows.select(~np.repeat(found.reshape(2, -1).all(axis=0), count)))
    return _latest(kept + later, capacity)


def _latest(scenes: list[Rows], capacity: int) -> list[Rows]:
    kept, used = [], Counter[str]()
    for rows in reversed(scenes):
        if len(rows.time) > (room := capacity - used[rows.site]):
            rows = rows.select(np.sort(np.argsort(-rows.since, kind="stable")[:room]))
        used[rows.site] += len(rows.time)
        kept += [rows] if len(rows.time) else []
    return kept[::-1]


def to_arrays(recording: Sequence[Rows]) -> dict[str, Array]:
    """All scenes end to end. Names are JSON, since an array of text pads each to the longest."""
    ids, lengths = list[str](), []
    for rows in recording:
        assert rows.ids is not None
        track, count = np.unique(rows.track, return_counts=True)
        ids += map(str, rows.ids[track])
        lengths.append(count)
    names = [ids, [rows.scene for rows in recording], [rows.site for rows in recording]]
    return {
        **{n: np.concatenate([getattr(rows, n) for rows in recording]) for n in Rows._fields[1:5]},
        "start": np.concatenate([[0], *lengths]).cumsum(),  # (tracks + 1,) each track's first row
        "first_track": np.cumsum([0, *map(len, lengths)]),  # (scenes + 1,)
        "names": np.array(json.dumps(names).encode()),
    }


def from_arrays(arrays: Mapping[str, Array], dimensions: int) -> list[Rows]:
    """The reverse of `to_arrays`, for a file that may be damaged."""
    ids, scenes, sites = (np.array(x, object) for x in json.loads(arrays["names"].item()))
    n = len(arrays["time"])
    time, since = (shaped(name, arrays[name], (n,), np.float64) for name in ("time", "since"))
    position = shaped("position", arrays["position"], (n, dimensions), np.float64)
    if not all(np.isfinite(column).all() for column in (time, since, position)):
        raise ValueError("the rows must be finite")
    start = indices("start", arrays["start"], (len(ids) + 1,), n + 1)
    track = shaped("track", np.repeat(np.arange(len(ids)), np.diff(start)), (n,), np.int32)
    columns = track, time, since, position, shaped("classes", arrays["classes"], (n,), np.uint32)
    edges = pairwise(start[indices("first_track", arrays["first_track"], (None,), len(start))])
    return [
        Rows._make([*(column[first:stop] for column in columns), str(site), str(scene), ids])
        for (first, stop), site, scene in zip(edges, sites, scenes, strict=True)
    ]


# Memories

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
        leaves = [np.empty((2, 0, one.tree.hidden)) for one in self.networks]
        if len(finished.start) > 1:
            self.tracks.extend(np.split(finished.position, finished.start[1:-1]))
            summaries = self.summarise(finished)
            leaves = [one.encode(summaries)[0] for one in self.networks]
        each = zip(self.networks, leaves, self.queues, strict=True)
        nodes = [one.tree.forward(h, c, seen, queue)[0] for one, (h, c), queue in each]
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
