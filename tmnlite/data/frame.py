"""The rows of one update of a stream, checked and brought to numbers before they change anything.

Arguments of the wrong shape or type are refused. A row that is merely unusable is left out, as in
a file, so that no single row stops a stream.
"""

from collections.abc import Hashable, Iterable, Mapping
from datetime import timedelta
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tmnlite.arrays import Array
from tmnlite.data.clock import Clock
from tmnlite.data.projection import Projection
from tmnlite.errors import InputError

LARGEST = 1e15  # of any coordinate
NO_FIX = ((0, 0), (91, 181))  # the latitude and longitude that receivers send when they have none

# Columns of equal length: id, time, position and perhaps velocity, heading and extra/NAME.
# NaN is unknown. With no columns, there are no rows.
Frame: TypeAlias = dict[str, Array]


def count(frame: Frame) -> int:
    return len(frame.get("time", ()))


def taken(frame: Frame, rows: Array) -> Frame:
    """The rows with these numbers, or where this mask is true."""
    rows = rows.nonzero()[0] if rows.dtype == bool else rows
    return {name: column.take(rows, axis=0) for name, column in frame.items()}


def joined(first: Frame, second: Frame) -> Frame:
    """The rows of both. A column that one lacks is unknown there."""
    if not (first and second):
        return first or second

    def column(frame: Frame, name: str, like: Array) -> Array:
        return frame[name] if name in frame else np.full((count(frame), *like.shape[1:]), np.nan)

    return {
        name: np.concatenate([column(first, name, like), column(second, name, like)])
        for name, like in (first | second).items()
    }


def extra_of(frame: Frame) -> dict[str, Array]:
    return {name[6:]: column for name, column in frame.items() if name.startswith("extra/")}


def remapped(frame: Frame, old: Projection | None, new: Projection | None) -> Frame:
    """Rows taken from one map to another. None is degrees, with velocities east and north."""
    frame = dict(frame)
    if old and count(frame):
        if "velocity" in frame:
            frame["velocity"] = old.along_map(frame["position"], frame["velocity"], back=True)
        frame["position"] = old.to_degrees(frame["position"])
    if new and count(frame):
        frame["position"] = new.to_metres(frame["position"])
        if "velocity" in frame:
            frame["velocity"] = new.along_map(frame["position"], frame["velocity"])
    return frame


def checked(
    dimensions: int | None,  # by default 2 or 3, as the positions have
    ids: Iterable[Hashable],
    positions: ArrayLike,
    velocities: ArrayLike | None,
    headings: ArrayLike | None,
    extra: Mapping[str, ArrayLike] | None,
) -> Frame:
    """All the columns but the time."""
    frame = {"id": _names(ids)}
    n = len(frame["id"])
    shape = n, dimensions or (3 if np.array(positions, object).shape[1:] == (3,) else 2)
    frame["position"] = _numbers("positions", positions, shape)
    if velocities is not None:
        frame["velocity"] = _numbers("velocities", velocities, shape)
    if headings is not None:
        frame["heading"] = _numbers("headings", headings, shape[:1])
    return frame if extra is None else frame | _columns(extra, n)


def clock_of(time: Any) -> Clock:
    """The clock of a scene whose first frame has this time, or these times."""
    if np.ndim(time):
        time = next((one for one in time if pd.notna(one)), 0)
    if isinstance(time, timedelta | np.timedelta64):
        return Clock("duration")
    if isinstance(time, Real):
        return Clock.of_numbers(np.array([float(time)]))
    try:
        return Clock("date", pd.to_datetime(time, format="ISO8601").tzinfo)
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"the time must be a number or a date, not {time!r}") from None


def times_of(time: Any, clock: Clock, n: int) -> Array:
    """One time, or one for each row, as numbers on the clock. A row's may be NaN."""
    if not np.ndim(time):
        return np.array([clock.parse(time)])
    if np.shape(time) != (n,):
        raise InputError(f"give one time, or one for each of the {n} ids")
    if "number" in (clock.kind, clock_of(time).kind):
        return np.array(pd.to_numeric(np.asarray(time), errors="coerce"), np.float64)
    if clock.kind == "duration":
        return pd.to_timedelta(pd.Index(time), errors="coerce").total_seconds().to_numpy()
    dates = pd.to_datetime(pd.Index(time), format="ISO8601", errors="coerce", utc=True)
    if clock_of(time).zone is None:  # a date with no zone is in the clock's
        dates = dates.tz_localize(None).tz_localize(clock.zone or "UTC", "NaT", "NaT")
    return ((dates.as_unit("us") - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(1, "us")).values / 1e6


def faults(frame: Frame, geographic: bool) -> dict[str, Array]:
    """Which rows cannot be used, under the names that a file's reader gives them."""
    position = frame["position"]
    incomplete = np.isnan(position).any(axis=1) | ~np.isfinite(frame["time"]) | pd.isna(frame["id"])
    if not geographic:
        return {"incomplete_rows": incomplete}
    no_fix = (position[:, None, :2] == NO_FIX).all(axis=2).any(axis=1)
    off_globe = (np.abs(position[:, :2]) > (90, 360)).any(axis=1) & ~no_fix
    if len(position) > 1 and off_globe.all():
        raise InputError("this model takes positions as latitude, longitude in degrees")
    return {"incomplete_rows": incomplete, "missing_fixes": (no_fix | off_globe) & ~incomplete}


def pairs_of(edges: Iterable[tuple[Hashable, Hashable]]) -> tuple[tuple[Hashable, Hashable], ...]:
    try:
        return tuple({(sender, receiver) for sender, receiver in edges})
    except (TypeError, ValueError):
        raise InputError("edges must be pairs of a sender's id and a receiver's") from None


def _names(ids: Any) -> Array:
    try:
        names = ids.tolist() if hasattr(ids, "tolist") else list(ids)
        if not isinstance(ids, str) and hash(tuple(names)) is not None:
            return np.fromiter(names, object)
    except TypeError:
        pass
    raise InputError("ids must be a list with a number or a text for each agent")


def _numbers(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    """A copy, with NaN for what is too large to be a measurement."""
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, of shape {shape}") from None
    if array.shape != shape and not array.size == shape[0] == 0:
        raise InputError(f"{name} must have shape {shape}, a row for each id, not {array.shape}")
    return np.where(np.abs(array) > LARGEST, np.nan, array).reshape(shape)


def _columns(extra: Any, n: int) -> Frame:
    """Each column as `Tracks.extra` has it: floats, or objects if it has text."""
    columns = {}
    try:
        for name, values in extra.items():
            column = np.array(values, object).reshape(n)
            column[pd.isna(column)] = np.nan
            kinds = set(map(type, column))
            if not all(issubclass(kind, str | Real | np.bool_) for kind in kinds):
                raise TypeError
            text = any(issubclass(kind, str) for kind in kinds)
            columns[f"extra/{name}"] = column if text else column.astype(np.float64)
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            "extra must map each column's name to a number or a text for each id"
        ) from None
    return columns
