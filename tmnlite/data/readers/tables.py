"""One table, from any format, brought to the track table's names and to numbers."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from tmnlite.data.projection import METRES_PER
from tmnlite.data.readers import cells, columns, guesses
from tmnlite.data.readers.columns import GEOGRAPHIC, PLANAR, REPORTS, VELOCITY, Roles
from tmnlite.data.readers.rows import Options, Rows, check_size
from tmnlite.data.readers.times import times
from tmnlite.errors import InputError

UNIT_NAMES = {"feet": "ft", "metres": "m", "meters": "m"}
TRUTH = {"true": 1.0, "1": 1.0, "1.0": 1.0, "false": 0.0, "0": 0.0, "0.0": 0.0}


def standardise(table: pd.DataFrame, options: Options) -> Rows:
    """Find each role's column and convert it."""
    check_size(len(table))
    if table.empty:
        raise cells.NotTracks("there are no rows of data")
    names = list(table.columns)
    roles = columns.track_roles(names, options.columns)
    if "x" in roles and (degrees := _same_in_degrees(table, roles, options)):
        options = replace(options, columns=options.columns | degrees | {"x": "", "y": ""})
        roles = columns.track_roles(names, options.columns)
    _date_and_time(table, roles, options)
    classes = {"class": table[roles.pop("class")[0]]} if "class" in roles else {}
    if "heading" in roles and re.match("deg|°", _unit(table, roles, "heading", options)):
        roles["heading_degrees"] = roles.pop("heading")

    values = {r: _values(table, r, chosen, options) for r, chosen in roles.items() if r != "time"}
    frame = pd.DataFrame(values, index=table.index, copy=False)
    used = {name for role, chosen in roles.items() if role not in REPORTS for name in chosen}
    rows = Rows(frame, table[[n for n in names if n not in used and names.count(n) == 1]], roles)
    for role in [r for r in ("time", "x", "y", *GEOGRAPHIC[:2]) if len(roles.get(r, ())) == 1]:
        name = roles[role][0]
        if role not in options.columns and not columns.spellings(name) & {*columns.NAMES}:
            rows.take(role, name)
    guesses.choose_time(table, rows, options)
    written = options.decimal, options.date_format, _unit(table, roles, "time", options)
    frame["time"], rows.clock = times(_joined(table, roles["time"]), *written)
    _drop_unusable_columns(rows, options)
    if "heading_degrees" in frame:
        frame["heading"] = np.radians(np.fmod(frame.pop("heading_degrees"), 360))
    if "latitude" in frame:
        _check_degrees(table, roles, frame)
    if "altitude" in frame:
        rows.altitude_unit = _altitude_unit(table, rows, options)
    guesses.identify(rows, options)
    # A spare column with one of these names would be taken for that role once written out.
    reserved = {"", "scene", "site", "time", "id", "altitude_unit", *PLANAR}
    reserved |= {*frame, *options.columns} - {*REPORTS, "heading" * ("latitude" in frame)}
    rows.extra = rows.extra[[name for name in rows.extra if name.lower() not in reserved]]
    rows.extra = rows.extra.assign(**classes)
    return rows


def _joined(table: pd.DataFrame, names: list[str]) -> pd.Series:
    first, *others = (table[name] for name in names)
    if not others:
        return first
    # A date that a spreadsheet wrote has a midnight, which the time of day replaces.
    first = first.astype("string").str.replace(r"[ T](0?0:00(:00)?|12:00:00 AM)$", "", regex=True)
    return first.str.cat([other.astype("string") for other in others], sep=" ")


def _values(
    table: pd.DataFrame, role: str, names: list[str], options: Options
) -> np.ndarray | pd.Categorical:
    """A role's column, as labels or as float64."""
    if role in ("site", "scene", "id"):
        return cells.labels(_joined(table, names))
    if len(names) == 2:  # a box's near edge, and its far edge or its size
        near, other = (cells.numbers(table[name], options.decimal) for name in names)
        return (
            near + other / 2 if re.search("width|height", names[1].lower()) else (near + other) / 2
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
    found = columns.degree_roles(list(table.columns), options.columns)
    if len(found) < 2 or len(roles["x"]) > 1:
        return {}
    degrees = {role: found[role][0] for role in GEOGRAPHIC[:2]}
    try:
        some = table[[*degrees.values(), *roles["y"], *roles["x"]]].head(1000).dropna()
        place, plane = np.split(
            np.array([cells.numbers(c, options.decimal) for _, c in some.items()]), 2
        )
    except InputError:
        return {}
    if not place.any() or (np.median(abs(place), axis=1) > (90, 360)).any():
        return {}
    same = any(np.median(abs(place - order).max(axis=0)) < 0.01 for order in (plane, plane[::-1]))
    return degrees if same else {}


def _date_and_time(table: pd.DataFrame, roles: Roles, options: Options) -> None:
    """A time of day takes its day from a `date` column, and a bare date looks for its time."""

    def like(name: str, pattern: str) -> bool:
        return bool(cells.filled(table[name].head(100)).str.contains(pattern).any())

    names = table.columns.drop_duplicates(keep=False)
    dates = [name for name in names if columns.essence(name) == "date"]
    if len(dates) == len(roles["time"]) == 1:
        if roles["time"] == dates and "time" not in options.columns and not like(dates[0], ":"):
            clocks = [name for name in names if columns.is_time(name) and name not in dates]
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
        if frame[role][off].nunique() > (1 if off.all() else max(2, len(frame) / 20)):
            problem = f"is not between -{limit} and {limit}; check which column is the {role}"
            cells.refuse(table[roles[role][0]], off, problem + ", or give --columns x=NAME,y=NAME")


def _unit(table: pd.DataFrame, roles: Roles, role: str, options: Options) -> str:
    """What the column's name, a row below the header or its publisher's custom says; or ""."""
    name, names = roles[role][0], set(map(columns.plain, table.columns))
    unsaid = (u for known, u in columns.UNSAID.get(role, {}).items() if {*known.split()} <= names)
    below = options.units.get(name, "").strip("()[] ").lower()
    return columns.words_and_unit(name)[1] or below or next(unsaid, "")


def _altitude_unit(table: pd.DataFrame, rows: Rows, options: Options) -> str:
    """The unit as given, or as the table settles it. It is never guessed from the values."""
    name, unit = rows.roles["altitude"][0], options.altitude_unit
    if not unit and "altitude_unit" in table:
        unit = " and ".join(cells.filled(table["altitude_unit"].drop_duplicates()))
    if not (unit := unit or _unit(table, rows.roles, "altitude", options)):
        raise InputError(
            f"column {name!r} does not state its unit; give --altitude-unit m or ft, "
            "or --columns altitude= to do without it"
        )
    unit = UNIT_NAMES.get(unit.lower(), unit.lower())
    if unit not in METRES_PER:
        raise InputError(f"altitudes cannot be in {unit[:40]!r}; give --altitude-unit m, ft or km")
    if not options.altitude_unit:
        rows.notes.append(f"column {name!r} is taken to be in {unit}; --altitude-unit overrides")
    return unit
