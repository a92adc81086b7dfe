"""One table, from any format, brought to the track table's names and to numbers."""

import logging
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tmnlite.data.clock import Clock
from tmnlite.data.projection import METRES_PER
from tmnlite.data.readers import cells
from tmnlite.data.readers.columns import (
    GEOGRAPHIC,
    PLANAR,
    TRACK_ROLES,
    UNIT,
    VELOCITY,
    Roles,
    listed,
    plain,
    spellings,
    track_roles,
)
from tmnlite.data.readers.dates import times
from tmnlite.errors import InputError

log = logging.getLogger("tmnlite")

MAX_ROWS = 200_000_000
UNIT_NAMES = {"feet": "ft", "metres": "m", "meters": "m"}


@dataclass(frozen=True)
class Options:
    """What the user said about the data; see `read`."""

    columns: dict[str, str] = field(default_factory=dict)
    altitude_unit: str | None = None
    date_format: str | None = None
    decimal: str | None = None


@dataclass
class Rows:
    """A table's rows in their own order, not yet repaired."""

    frame: pd.DataFrame  # scene and id as categories; time, coordinates, ... as float64
    extra: pd.DataFrame  # the columns with no role
    clock: Clock
    altitude_unit: str = "m"
    graph: pd.DataFrame | None = None


def check_size(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"the data has more than {MAX_ROWS:,} rows; use a part of it")


def standardise(table: pd.DataFrame, options: Options) -> Rows:
    """Find each role's column and convert it."""
    check_size(len(table))
    names = list(table.columns)
    roles = track_roles(names, options.columns)
    _add_date(table, roles)
    used = {name for chosen in roles.values() for name in chosen}
    spare = [name for name in names if name not in used and names.count(name) == 1]
    columns = {role: _joined(table, chosen) for role, chosen in roles.items()}

    values: dict[str, np.ndarray | pd.Categorical] = {}
    values["time"], clock = times(columns.pop("time"), options.decimal, options.date_format)
    for role, column in columns.items():
        if role in ("scene", "id"):
            values[role] = cells.labels(column)
        else:
            limit = {"latitude": 90, "longitude": 360}.get(role, 1e15)
            values[role] = cells.numbers(column, options.decimal, limit)
    frame = pd.DataFrame(values, index=table.index, copy=False)
    if "heading_degrees" in frame:
        frame["heading"] = np.radians(np.fmod(frame.pop("heading_degrees"), 360))
    frame = _without_unusable_columns(frame)

    if "id" not in frame:
        alone = not frame.filter(["scene", "time"]).dropna().duplicated().any()
        if not alone or (spare and "x" in frame and "id" not in options.columns):
            raise InputError(f"no column for id among {listed(names)}; give --columns id=NAME")
        log.info("no id column, so the rows are taken as one agent's")
        frame["id"] = pd.Categorical([0]).repeat(len(frame))
    elif "id" not in options.columns:
        _check_id(table, roles["id"][0], spare)
    unit = _altitude_unit(table, roles["altitude"][0], options) if "altitude" in frame else "m"
    # A spare column with one of these names would be taken for that role once written out.
    reserved = {"", "scene", "time", "id", "altitude_unit", *PLANAR, *frame, *options.columns}
    extra = table[[name for name in spare if name.lower() not in reserved]]
    return Rows(frame, extra, clock, unit)


def _joined(table: pd.DataFrame, names: list[str]) -> pd.Series:
    first, *others = (table[name] for name in names)
    if not others:
        return first
    return first.astype("string").str.cat([other.astype("string") for other in others], sep=" ")


def _add_date(table: pd.DataFrame, roles: Roles) -> None:
    """A time of day takes its day from a `date` column."""
    dates = [name for name in table.columns if "date" in spellings(name)]
    if len(dates) == len(roles["time"]) == 1:
        first = cells.filled(table[roles["time"][0]].head(100))
        if first.str.match(r"\d\d?:\d\d").any():
            roles["time"] = dates + roles["time"]


def _check_id(table: pd.DataFrame, name: str, spare: list[str]) -> None:
    """A database's `id` numbers the rows, and another column has the agents."""
    for other in spare:
        is_rival = spellings(other) & set(TRACK_ROLES["id"])
        if is_rival and table[name].is_unique and not table[other].dropna().is_unique:
            raise InputError(
                f"column {name!r} differs on every row, so {other!r} may name the agents; "
                f"give --columns id={other} or --columns id={name}"
            )


def _without_unusable_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop optional columns that are wholly empty, and velocities that lack a component."""
    optional = frame.columns.difference(["time", "id", *PLANAR[:2], *GEOGRAPHIC[:2]])
    frame = frame.drop(columns=[name for name in optional if frame[name].isna().all()])
    given = [name for name in VELOCITY if name in frame]
    needed = VELOCITY[: 3 if "z" in frame else 2]
    if given and not set(needed) <= set(given):
        log.warning("velocities need all of %s, so %s is ignored", ", ".join(needed), listed(given))
        needed = ()
    return frame.drop(columns=[name for name in given if name not in needed])


def _altitude_unit(table: pd.DataFrame, name: str, options: Options) -> str:
    """The unit as given, or as the table settles it. It is never guessed from the values."""
    names = {plain(column) for column in table.columns}
    suffix = UNIT.search(name.lower())
    if options.altitude_unit:
        unit = options.altitude_unit
    elif "altitude_unit" in table:
        unit = " and ".join(cells.filled(table["altitude_unit"].drop_duplicates()))
    elif suffix:
        unit = suffix[1] or suffix[2]
    elif "baroaltitude" in names:  # OpenSky's state vectors
        unit = "m"
    elif {"timestamp", "icao24", "latitude", "longitude", "altitude"} <= names:  # `traffic`
        unit = "ft"
    else:
        raise InputError(f"column {name!r} does not state its unit; give --altitude-unit m or ft")
    unit = UNIT_NAMES.get(unit.lower(), unit.lower())
    if unit not in METRES_PER:
        raise InputError(f"altitudes cannot be in {unit[:40]!r}; give --altitude-unit m, ft or km")
    if not options.altitude_unit:
        log.info("column %r is taken to be in %s; --altitude-unit overrides", name, unit)
    return unit
