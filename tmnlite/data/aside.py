"""Taking wild rows out of `Tracks`, and putting them back.

Tables, figures and training have the whole recording to go by, so they get clean rows. A forecast
may not know what a later row will show, so it is made from the rows as they came.

`Tracks` imports this file, which therefore takes and gives them as `Any`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.judged import Judged
from tmnlite.data.screening import AGREEING
from tmnlite.data.windows import ranges

PER_ROW = ("time", "position", "velocity", "heading", "source")

# A time is wild if it lies further from the rest of its scene than both of these.
STRAY_STEPS = 1000
STRAY_SPANS = 3  # of the time that the rest of the scene covers


@dataclass(frozen=True)
class Aside:
    """Rows that were taken out."""

    place: Array  # (n,) each belongs before this one of the rows that stayed
    agent: Array  # (n,)
    columns: dict[str, Array]  # by their names in PER_ROW
    extra: dict[str, Array]

    def moved(self, move: Callable[[Array], Array]) -> "Aside":
        """The same rows on another map."""
        return replace(self, columns=self.columns | {"position": move(self.columns["position"])})


def screened(tracks: Any, times: bool = True) -> tuple[Any, dict[str, Array]]:
    """`tracks` without wild rows, wild velocities and, if asked, wild times; and what was found,
    as values of `tracks.source`."""
    judged = Judged(tracks, tracks.step)
    early, late = _stray_times(judged) if times else (np.empty(0, np.int64),) * 2
    strays = np.union1d(early, late)
    wild = np.setdiff1d(judged.wild_rows(), strays)
    found = {
        "wild_rows": wild,
        "wild_times": strays,
        "wild_velocities": np.setdiff1d(np.flatnonzero(judged.verdicts.wild_velocity), wild),
        "reused_ids": judged.leaps(),
    }
    source = getattr(tracks, "source", None)
    named = found if source is None else {kind: source[rows] for kind, rows in found.items()}

    if len(found["wild_velocities"]):
        tracks = replace(tracks, velocity=judged.velocity)
    if len(late):  # gone for good, since a scene's last time is when `predict` forecasts
        kept = np.ones(len(tracks.time), bool)
        kept[late] = False
        tracks = tracks.select(kept)
        return screened(tracks)[0], named
    return _without(tracks, np.union1d(wild, early)), named


def unscreened(tracks: Any) -> Any:
    """`tracks` with the rows that were set aside back in their places."""
    aside = getattr(tracks, "aside", None)
    if aside is None:
        return tracks

    def whole(kept: Array, out: Array | None) -> Array:
        # A column that was added since lacks these rows. It gets their neighbours' values.
        out = kept[np.maximum(aside.place - 1, tracks.start[aside.agent])] if out is None else out
        return np.insert(kept, aside.place, out, axis=0)

    return replace(
        tracks,
        **{name: whole(kept, aside.columns.get(name)) for name, kept in _columns(tracks).items()},
        extra={name: whole(kept, aside.extra.get(name)) for name, kept in tracks.extra.items()},
        start=tracks.start + np.searchsorted(aside.agent, np.arange(len(tracks.start))),
        aside=None,
    )


def leaps(tracks: Any) -> Array:
    """The rows at which an id passes to another agent at once."""
    return Judged(tracks, tracks.step).leaps()


def _columns(tracks: Any) -> dict[str, Array]:
    columns = {name: getattr(tracks, name, None) for name in PER_ROW}
    return {name: column for name, column in columns.items() if column is not None}


def _without(tracks: Any, rows: Array) -> Any:
    """Set these rows aside. Every agent must have another."""
    if len(rows) == 0:
        return tracks
    kept, columns = np.ones(len(tracks.time), bool), _columns(tracks)
    kept[rows] = False
    aside = Aside(
        place=rows - np.arange(len(rows)),
        agent=np.searchsorted(tracks.start, rows, "right") - 1,
        columns={name: column[rows] for name, column in columns.items()},
        extra={name: column[rows] for name, column in tracks.extra.items()},
    )
    return replace(
        tracks,
        **{name: _rows_where(kept, column) for name, column in columns.items()},
        extra={name: column[kept] for name, column in tracks.extra.items()},
        start=tracks.start - np.searchsorted(rows, tracks.start),
        aside=aside,
    )


def _rows_where(mask: Array, column: Array) -> Array:
    """column[mask]. NumPy does that many times faster if each row is one item."""
    if column.ndim == 1:
        return column[mask]
    items = np.ascontiguousarray(column).view(f"V{column[0].nbytes}")[:, 0]
    return items[mask].view(column.dtype).reshape(-1, column.shape[1])


def _stray_times(judged: Judged) -> tuple[Array, Array]:
    """The rows of one or two that lie far before all the real tracks of their scene, and after."""
    tracks, agent = judged.tracks, judged.agent
    (first, last), scene = judged.spans(), tracks.scene[agent]
    real = last - first + 1 >= AGREEING
    opens, closes = np.full((2, len(tracks.scene_names)), np.nan)
    np.fmin.at(opens, scene[real], tracks.time[first[real]])
    np.fmax.at(closes, scene[real], tracks.time[last[real]])
    margin = np.maximum(STRAY_STEPS * tracks.step, STRAY_SPANS * (closes - opens))

    early = tracks.time[last] < (opens - margin)[scene]
    early &= np.bincount(agent, real)[agent] > 0  # an id with no other rows does no harm there
    late = tracks.time[first] > (closes + margin)[scene]
    count = last - first + 1
    return ranges(first[early], count[early]), ranges(first[late], count[late])
