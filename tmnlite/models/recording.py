"""Rows as a memory is given them. A recording, a list of scenes' rows, is saved beside a model."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from tmnlite.arrays import Array, indices, shaped
from tmnlite.data.grid import Grid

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
