"""`Recording`: tracks as the memory watches them. It is also what is saved beside a model."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmnlite.arrays import Array, indices, shaped
from tmnlite.data.grid import Grid
from tmnlite.precedent.store import Site, marks

ROWS_AT_ONCE = 32_768


class Recording(NamedTuple):
    """Rows in order of scene, track and time, without the wild ones. It holds no Python objects."""

    time: Array  # (rows,)
    since: Array  # (rows,) the time from which a row may be used
    position: Array  # (rows, D)
    start: Array  # (tracks + 1,) the first row of each track
    ids: Array  # (tracks,) text
    first_track: Array  # (scenes + 1,)
    scenes: Array  # (scenes,) their names
    sites: Array  # (scenes,) the name of each one's site; "" where the data names none

    @staticmethod
    def of(grid: Grid) -> "Recording":
        tracks, rows = grid.tracks, grid.accepted
        first_track = np.searchsorted(grid.scene, np.arange(len(tracks.scene_names) + 1))
        first_rows = tracks.start[np.searchsorted(tracks.scene, np.arange(len(first_track) - 1))]
        named = (
            tracks.extra["site"][first_rows] if "site" in tracks.extra else [""] * len(first_rows)
        )
        return Recording(
            rows.time, rows.since, rows.position, rows.start, tracks.ids.astype(str)[grid.agent],
            first_track, tracks.scene_names.astype(str), np.array([*map(site_name, named)], str),
        )  # fmt: skip

    @staticmethod
    def checked(arrays: Mapping[str, Array], dimensions: int) -> "Recording":
        """From a file, which may be damaged."""
        one = Recording(**arrays)
        for edges, parts, count in [
            (one.start, one.ids, len(one.time)),
            (one.first_track, one.scenes, len(one.ids)),
            (one.first_track, one.sites, len(one.ids)),
        ]:
            if (np.diff(indices("a start", edges, (len(parts) + 1,), count + 1)) < 0).any():
                raise ValueError("the starts must rise")
        rows = np.column_stack([one.time, one.since, one.position])
        if not np.isfinite(shaped("the rows", rows, (None, 2 + dimensions), np.float64)).all():
            raise ValueError("the rows must be finite")
        return one

    def scenes_by_site(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for scene, name in enumerate(self.sites.tolist()):
            found.setdefault(name, []).append(scene)
        return found

    def play(self, scene: int, site: Site, ends: bool = True) -> Iterator[float]:
        """Let `site` watch a scene, a block at a time. Yield the time that it has reached."""
        start = self.start[self.first_track[scene] : self.first_track[scene + 1] + 1]
        order = start[0] + np.argsort(self.since[start[0] : start[-1]], kind="stable")
        for first in range(0, len(order), ROWS_AT_ONCE):
            rows, later = order[first : first + ROWS_AT_ONCE], order[first + ROWS_AT_ONCE :]
            track = np.searchsorted(start, rows, "right") - 1
            site.watch(track, self.time[rows], self.since[rows], self.position[rows])
            if len(later):
                site.wait_until(self.since[later[0]])
                yield site.now
        if ends:
            yield np.inf
            site.end_scene()

    def select(self, kept: Array) -> "Recording":
        """Only these rows. Tracks and scenes that are left with none go."""
        start = np.append(0, np.cumsum(kept))[self.start]
        tracks = np.diff(start) > 0
        first_track = np.append(0, np.cumsum(tracks))[self.first_track]
        scenes = np.diff(first_track) > 0
        return Recording(
            self.time[kept], self.since[kept], self.position[kept], np.unique(start),
            self.ids[tracks], np.unique(first_track), self.scenes[scenes], self.sites[scenes],
        )  # fmt: skip

    def latest(self, rows: int) -> "Recording":
        """At most so many rows of each site."""
        if len(self.time) <= rows:
            return self
        kept = np.zeros(len(self.time), bool)
        for scenes in self.scenes_by_site().values():
            room = rows
            for scene in reversed(scenes):
                first, stop = self.start[self.first_track[scene : scene + 2]]
                newest = np.argsort(-self.since[first:stop], kind="stable")[:room]
                kept[first + newest], room = True, room - len(newest)
        return self.select(kept)

    def then(self, later: "Recording") -> "Recording":
        """This and then `later`. A track that both have is kept once, as `later` has it."""
        theirs, ours = (marks(one.time, one.position) for one in (later, self))
        moved = np.minimum(self.start[:-1] + 2, self.start[1:] - 1)  # a start alone could be chance
        repeated = np.isin(ours[self.start[:-1]], theirs) & np.isin(ours[moved], theirs)
        this = self.select(~np.repeat(repeated, np.diff(self.start)))
        later = later._replace(
            start=later.start[1:] + len(this.time),
            first_track=later.first_track[1:] + len(this.ids),
        )
        return Recording._make(map(np.concatenate, zip(this, later, strict=True)))


def site_name(value: Any) -> str:
    """A site's name as text, the same whether a file or a frame gave it: 7 and 7.0 are "7"."""
    if pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
