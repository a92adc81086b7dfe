"""`Rows`, which every format is read into, and `Options`, which say how."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tmnlite.data.clock import Clock
from tmnlite.data.projection import Projection
from tmnlite.errors import InputError

MAX_ROWS = 200_000_000
SAMPLE = 200_000  # rows that settle a unit
FILE = 2**32  # a row's label is its file's number times this, plus its line


@dataclass(frozen=True)
class Options:
    """What the user said about the data; see `read`."""

    columns: dict[str, str] = field(default_factory=dict)
    altitude_unit: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    format: str | None = None
    step: float | None = None
    join: bool = False
    separate_sites: bool = False
    units: dict[str, str] = field(default_factory=dict)  # by column, from a row below the header


@dataclass
class Rows:
    """A table's rows in their own order, not yet repaired. Both tables are indexed by label."""

    frame: pd.DataFrame  # scene and id as categories; time, coordinates, ... as float64
    extra: pd.DataFrame  # the other columns
    clock: Clock
    altitude_unit: str = "m"
    graph: pd.DataFrame | None = None
    projection: Projection | None = None  # set once latitude and longitude have become x and y
    id_column: str | None = None
    reports: dict[str, str] = field(default_factory=dict)  # role -> its column, kept in `extra`
    notes: list[str] = field(default_factory=list)  # what was assumed, to be told once
    flagged: dict[str, np.ndarray] = field(default_factory=dict)  # reason -> labels of rows

    def flag(self, reason: str, mask: np.ndarray) -> None:
        if mask.any():
            labels = self.frame.index[mask].to_numpy()
            self.flagged[reason] = np.append(self.flagged.get(reason, labels[:0]), labels)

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
    for name in frame.columns.intersection(["scene", "id"]):
        number = (number << 32) + frame[name].array.codes
    return number


def successive(time: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row that has a next one of the same owner, and that next row."""
    order = np.lexsort((time, owner))
    order = order[~np.isnan(time[order])]
    same = np.diff(owner[order]) == 0
    return order[:-1][same], order[1:][same]


def moves(frame: pd.DataFrame, names: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some successive rows of one agent, and how fast these columns change between them."""
    frame = frame.head(SAMPLE)
    time, values = frame["time"].to_numpy(), frame[names].to_numpy()
    earlier, later = successive(time, owners(frame))
    elapsed = time[later] - time[earlier]
    with np.errstate(all="ignore"):
        rate = (values[later] - values[earlier]) / elapsed[:, None]
        known = np.abs(rate).max(axis=1) < 1e100
    return earlier[known], later[known], rate[known]
