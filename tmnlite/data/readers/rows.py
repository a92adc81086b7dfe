"""`Rows`, which every format is read into, and `Options`, which say how."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.clock import Clock
from tmnlite.data.projection import Projection
from tmnlite.errors import InputError

MAX_ROWS = 200_000_000
SAMPLE = 200_000  # rows that settle a guess
FILE = 2**32  # a row's label is its file's number times this, plus its line


@dataclass(frozen=True)
class Options:
    """What the user said about the data; see `read`."""

    columns: dict[str, str] = field(default_factory=dict)
    altitude_unit: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    format: str | None = None
    step: float | str | None = None
    join: bool = False
    separate_sites: bool = False
    units: dict[str, str] = field(default_factory=dict)  # by column, from a row below the header


@dataclass
class Rows:
    """A table's rows in their own order, not yet repaired. Both tables are indexed by label."""

    frame: pd.DataFrame  # scene and id as categories; time, coordinates, ... as float64
    extra: pd.DataFrame  # the other columns
    roles: dict[str, list[str]]  # the table's columns that play each role
    clock: Clock = field(default_factory=Clock)
    altitude_unit: str = "m"
    graph: pd.DataFrame | None = None
    projection: Projection | None = None  # set once latitude and longitude have become x and y
    notes: list[str] = field(default_factory=list)  # what was assumed, to be told once
    flagged: dict[str, np.ndarray] = field(default_factory=dict)  # reason -> labels of rows

    def take(self, role: str, name: str) -> None:
        """Give a role to a column that no name or option gave it, and say so."""
        self.roles[role], self.extra = [name], self.extra.drop(columns=name, errors="ignore")
        self.notes.append(f"column {name!r} is taken as {role}; --columns overrides")

    def flag(self, reason: str, rows: Array) -> None:
        """Record a repair of these rows, given as a mask or as positions."""
        if len(labels := self.frame.index[rows]):
            self.flagged[reason] = np.sort(labels)

    def leave_out(self, reason: str, mask: np.ndarray) -> None:
        if mask.any():
            self.flag(reason, mask)
            self.frame, self.extra = self.frame[~mask], self.extra[~mask]


def check_size(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"the data has more than {MAX_ROWS:,} rows; use a part of it")


def owners(frame: pd.DataFrame) -> np.ndarray:
    """A number for each row, equal for the rows of one id in one scene."""
    number = np.zeros(len(frame), np.int64)
    for name in [name for name in ("scene", "id") if name in frame]:
        number = (number << 32) + frame[name].array.codes
    return number


def steps(frame: pd.DataFrame) -> tuple[Array, Array, Array, Array]:
    """Each row whose agent has a next one, that next row, and the distance and time between."""
    place, owner = frame.filter(["x", "y", "latitude", "longitude"]).to_numpy(), owners(frame)
    time = frame["time"].to_numpy()
    order = np.lexsort((time, owner))
    order = order[~np.isnan(time + place.sum(axis=1))[order]]
    same = np.diff(owner[order]) == 0
    earlier, later = order[:-1][same], order[1:][same]
    length = np.linalg.norm(place[later] - place[earlier], axis=1)
    return earlier, later, length, time[later] - time[earlier]


def moves(frame: pd.DataFrame, names: list[str]) -> tuple[Array, Array, Array]:
    """Some successive rows of one agent, and how fast these columns change between them."""
    frame = frame.head(SAMPLE)
    (earlier, later, _, elapsed), values = steps(frame), frame[names].to_numpy()
    with np.errstate(all="ignore"):
        rate = (values[later] - values[earlier]) / elapsed[:, None]
        known = np.abs(rate).max(axis=1) < 1e100
    return earlier[known], later[known], rate[known]
