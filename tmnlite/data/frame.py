"""One frame of a stream, checked and brought to numbers before anything is changed by it."""

from collections import Counter
from collections.abc import Hashable
from datetime import timedelta
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tmnlite.arrays import Array
from tmnlite.data.clock import Clock
from tmnlite.errors import InputError

LARGEST = 1e15  # of any coordinate
NO_FIX = ((0, 0), (91, 181))  # the latitude and longitude that receivers send when they have none


class Frame(NamedTuple):
    """The n agents seen at one time."""

    ids: list[Hashable]
    position: Array  # (n, D)
    velocity: Array | None  # (n, D), NaN where unknown
    heading: Array | None  # (n,), likewise
    extra: dict[str, Array]  # (n,) each: numbers, or objects for text

    @classmethod
    def checked(
        cls, dimensions: int, ids: Any, positions: Any, velocities: Any, headings: Any, extra: Any
    ) -> "Frame":
        """With 0 for `dimensions`, positions may have 2 coordinates or 3."""
        names = _names(ids)
        if names and not dimensions:
            dimensions = 3 if np.array(positions, object).shape[1:] == (3,) else 2
        shape = len(names), dimensions
        position = _numbers("positions", positions, shape)
        if np.isnan(position.sum()):
            raise InputError("positions must be finite; leave an unseen agent out of the frame")
        return cls(
            names,
            position,
            None if velocities is None else _numbers("velocities", velocities, shape),
            None if headings is None else _numbers("headings", headings, shape[:1]),
            {} if extra is None else _columns(extra, len(names)),
        )

    def on_earth(self) -> "Frame":
        """A frame of latitudes and longitudes, less the rows that a file's reader leaves out."""
        if not self.ids:
            return self
        fixed = ~(self.position[:, None, :2] == NO_FIX).all(axis=2).any(axis=1)
        if (np.abs(self.position[fixed, :2]) > (90, 360)).any():
            raise InputError("this model takes positions as latitude, longitude in degrees")
        if fixed.all():
            return self
        return Frame(
            list(compress(self.ids, fixed)),
            self.position[fixed],
            None if self.velocity is None else self.velocity[fixed],
            None if self.heading is None else self.heading[fixed],
            {name: column[fixed] for name, column in self.extra.items()},
        )


def clock_of(time: Any) -> Clock:
    """The clock of a scene whose first frame comes at `time`."""
    if isinstance(time, timedelta | np.timedelta64):
        return Clock("duration")
    if isinstance(time, Real):
        return Clock()
    try:
        return Clock("date", pd.to_datetime(time, format="ISO8601").tzinfo)
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"the time must be a number or a date, not {time!r}") from None


def pairs_of(edges: Any) -> list[tuple[Hashable, Hashable]]:
    try:
        return list({(sender, receiver) for sender, receiver in edges})
    except (TypeError, ValueError):
        raise InputError("edges must be pairs of a sender's id and a receiver's") from None


def _names(ids: Any) -> list[Hashable]:
    try:
        names = ids.tolist() if hasattr(ids, "tolist") else list(ids)
        distinct = set(names)
    except TypeError:
        raise InputError("ids must be a list with a number or a text for each agent") from None
    if isinstance(ids, str) or not all(
        i is not None and i is not pd.NA and i == i for i in distinct
    ):
        raise InputError("ids must be a list with a number or a text for each agent")
    if len(distinct) < len(names):
        raise InputError(f"id {Counter(names).most_common(1)[0][0]!r} comes twice in one frame")
    return names


def _numbers(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, of shape {shape}") from None
    if array.size == shape[0] == 0:
        return array.reshape(shape)
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, a row for each id, not {array.shape}")
    if np.count_nonzero(np.abs(array) > LARGEST):
        raise InputError(f"{name} must be finite and within ±{LARGEST:g}")
    return array


def _columns(extra: Any, n: int) -> dict[str, Array]:
    """Each column as `Tracks.extra` has it: floats, or objects if it has text. NaN is unknown."""
    columns = {}
    try:
        for name, values in extra.items():
            column = np.array(values, object).reshape(n)
            column[pd.isna(column)] = np.nan
            if not all(isinstance(value, str | Real | np.bool_) for value in column):
                raise TypeError
            text = any(isinstance(value, str) for value in column)
            columns[str(name)] = column if text else column.astype(np.float64)
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            "extra must map each column's name to a number or a text for each id"
        ) from None
    return columns
