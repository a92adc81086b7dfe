"""One table, from any format, brought to the track table's names and to numbers."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from tmnlite.data.projection import METRES_PER
from tmnlite.data.readers import cells
from tmnlite.data.readers.agents import identify
from tmnlite.data.readers.columns import (
    GEOGRAPHIC,
    LOOSELY,
    PLANAR,
    REPORTS,
    TRACK_ROLES,
    VELOCITY,
    Roles,
    degree_roles,
    essence,
    plain,
    spellings,
    track_roles,
    words_and_unit,
)
from tmnlite.data.readers.dates import times
from tmnlite.data.readers.rows import Options, Rows, check_size
from tmnlite.errors import InputError

UNIT_NAMES = {"feet": "ft", "metres": "m", "meters": "m"}
TRUTH = {"true": 1.0, "1": 1.0, "1.0": 1.0, "false": 0.0, "0": 0.0, "0.0": 0.0}


def standardise(table: pd.DataFrame, options: Options) -> Rows:
    """Find each role's column and convert it."""
    check_size(len(table))
    if table.empty:
        raise cells.NotTracks("there are no rows of data")
    names = list(table.columns)
    roles = track_roles(names, options.columns)
    if "x" in roles and (degrees := _same_in_degrees(table, roles, options)):
        options = replace(options, columns=options.columns | degrees | {"x": "", "y": ""})
        roles = track_roles(names, options.columns)
    _date_and_time(table, roles, options)
    if "heading" in roles and re.match("deg|°", _unit(roles["heading"][0], options)):
        roles["heading_degrees"] = roles.pop("heading")

    time, clock = times(_joined(table, roles["time"]), options.decimal, options.date_format)
    others = {r: _values(table, r, chosen, options) for r, chosen in roles.items() if r != "time"}
    frame = pd.DataFrame({"time": time} | others, index=table.index, copy=False)
    used = {name for role, chosen in roles.items() if role not in REPORTS for name in chosen}
    spare = table[[name for name in names if name not in used and names.count(name) == 1]]
    rows = Rows(frame, spare, clock, id_column=roles["id"][0] if "id" in roles else None)
    for role in ("time", "x", "y", *GEOGRAPHIC[:2]):
        if role in roles and role not in options.columns:
            name = roles[role][0]
            if len(roles[role]) == 1 and not spellings(name) & set(TRACK_ROLES[role]):
                rows.notes.append(f"column {name!r} is taken as {role}; --columns overrides")
    _drop_unusable_columns(rows, options)
    rows.reports = {role: roles[role][0] for role in REPORTS if role in frame}
    if "heading_degrees" in frame:
        frame["heading"] = np.radians(np.fmod(frame.pop("heading_degrees"), 360))
    if "latitude" in frame:
        _check_degrees(table, roles, frame)
    if "altitude" in frame:
        rows.altitude_unit = _altitude_unit(table, roles["altitude"][0], options, rows.notes)
    identify(rows, options)
    # A spare column with one of these names would be taken for that role once written out.
    reserved = {"", "scene", "site", "time", "id", "altitude_unit", *PLANAR}
    reserved |= {*frame, *options.columns} - {*REPORTS, "heading" * ("latitude" in frame)}
    rows.extra = rows.extra[[name for name in rows.extra if name.lower() not in reserved]]
    return rows


def _joined(table: pd.DataFrame, names: list[str]) -> pd.Series:
    first, *others = (table[name] for name in names)
    if not others:
        return first
    return first.astype("string").str.cat([other.astype("string") for other in others], sep=" ")


def _values(
    table: pd.DataFrame, role: str, names: list[str], options: Options
) -> np.ndarray | pd.Categorical:
    """A role's column, as labels or as float64."""
    if role in ("site", "scene", "id"):
        return cells.labels(_joined(table, names))
    if len(names) == 2:  # a box's near edge, and its far edge or its size
        near, other = (cells.numbers(table[name], options.decimal) for name in names)
        return (
            near + other / 2 if re.search("width|height", plain(names[1])) else (near + other) / 2
        )
    column = table[names[0]]
    try:
        if role == "position_time":
            return times(column, options.decimal, options.date_format)[0]
        if role not in ("visible", "lost"):
            return cells.numbers(column, options.decimal)
        text = cells.filled(column).str.lower()
        if not text.isin(TRUTH).all():
            cells.refuse(text, ~text.isin(TRUTH), "is neither true nor false, nor 1 or 0")
        return text.map(TRUTH).reindex(column.index).to_numpy(float)
    except InputError:
        if role in options.columns or role not in REPORTS:
            raise
        return np.full(len(table), np.nan)  # the name meant something else


def _same_in_degrees(table: pd.DataFrame, roles: Roles, options: Options) -> dict[str, str]:
    """The columns of latitude and longitude, if x and y merely repeat them, or are them."""
    found = degree_roles(list(table.columns), options.columns)
    if len(found) < 2 or len(roles["x"]) > 1:
        return {}
    found = {role: found[role] for role in GEOGRAPHIC[:2]}
    columns = [names[0] for names in (*found.values(), roles["y"], roles["x"])]
    try:
        values = np.array([cells.numbers(table[n].head(1000), options.decimal) for n in columns])
    except InputError:
        return {}
    values = values[:, ~np.isnan(values).any(axis=0)]  # (4, rows)
    degrees, plane = values[:2], values[2:]
    if not degrees.any():
        return {}
    same = any(np.median(abs(degrees - order).max(axis=0)) < 0.01 for order in (plane, plane[::-1]))
    on_earth = (np.median(abs(degrees), axis=1) <= (90, 360)).all()
    return {role: names[0] for role, names in found.items()} if same and on_earth else {}


def _date_and_time(table: pd.DataFrame, roles: Roles, options: Options) -> None:
    """A time of day takes its day from a `date` column, and a bare date looks for its time."""

    def like(name: str, pattern: str) -> bool:
        return bool(cells.filled(table[name].head(100)).str.contains(pattern).any())

    names = table.columns.drop_duplicates(keep=False)
    dates = [name for name in names if essence(name) == "date"]
    if len(dates) == len(roles["time"]) == 1:
        if roles["time"] == dates and "time" not in options.columns and not like(dates[0], ":"):
            clocks = [name for name in names if re.search(LOOSELY["time"], essence(name))]
            roles["time"] = [name for name in clocks if like(name, r"\d:\d\d")][:1] or dates
        if like(roles["time"][0], r"^\d\d?:\d\d"):
            roles["time"] = dates + roles["time"]


def _drop_unusable_columns(rows: Rows, options: Options) -> None:
    """Drop optional columns that are wholly empty or lack their partner; refuse any asked for."""
    frame = rows.frame
    partners = {"vx": ["vy"], "vy": ["vx"], "speed": ["course"], "course": ["speed"]}
    partners |= {"vz": ["vx", "z" if "x" in frame else "altitude"], "climb": ["speed", "altitude"]}
    for role in frame.columns.difference(["time", *PLANAR[:2], *GEOGRAPHIC[:2]]):
        if pd.isna(frame[role].iloc[0]) and frame[role].isna().all():
            if options.columns.get(role):
                raise InputError(f"column {options.columns[role]!r}, given as {role}, is empty")
            del frame[role]
    for role, needed in partners.items():
        if role in frame and (missing := [other for other in needed if other not in frame]):
            if options.columns.get(role) or (role == "course" and options.columns.get("heading")):
                raise InputError(f"{role} is of no use without {missing[0]}; give both, or neither")
            if role in VELOCITY:
                rows.notes.append(f"{role} is ignored, since there is no {missing[0]}")
            del frame[role]


def _check_degrees(table: pd.DataFrame, roles: Roles, frame: pd.DataFrame) -> None:
    """A rare or constant value off the globe marks a lost fix. Many mean other coordinates."""
    for role, limit in (("latitude", 90), ("longitude", 360)):
        off = frame[role].abs() > limit
        if off.all() or frame[role][off].nunique() > max(2, len(frame) / 20):
            problem = f"is not between -{limit} and {limit}; check which column is the {role}"
            cells.refuse(table[roles[role][0]], off, problem + ", or give --columns x=NAME,y=NAME")


def _unit(name: str, options: Options) -> str:
    return words_and_unit(name)[1] or options.units.get(name, "").strip("()[] ").lower()


def _altitude_unit(table: pd.DataFrame, name: str, options: Options, notes: list[str]) -> str:
    """The unit as given, or as the table settles it. It is never guessed from the values."""
    names = {plain(column) for column in table.columns}
    if options.altitude_unit:
        unit = options.altitude_unit
    elif "altitude_unit" in table:
        unit = " and ".join(cells.filled(table["altitude_unit"].drop_duplicates()))
    elif _unit(name, options):
        unit = _unit(name, options)
    elif "baroaltitude" in names or plain(name) == "ele":  # OpenSky's state vectors, or GPX
        unit = "m"
    elif {"timestamp", "icao24", "latitude", "longitude", "altitude"} <= names:  # `traffic`
        unit = "ft"
    else:
        raise InputError(
            f"column {name!r} does not state its unit; give --altitude-unit m or ft, "
            "or --columns altitude= to do without it"
        )
    unit = UNIT_NAMES.get(unit.lower(), unit.lower())
    if unit not in METRES_PER:
        raise InputError(f"altitudes cannot be in {unit[:40]!r}; give --altitude-unit m, ft or km")
    if not options.altitude_unit:
        notes.append(f"column {name!r} is taken to be in {unit}; --altitude-unit overrides")
    return unit
