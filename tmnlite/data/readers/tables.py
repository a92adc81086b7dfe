"""One table, from any format, brought to the track table's names and to numbers.

Names only suggest which columns are the time and the id. Each such guess is checked against the
motion: under the right one, agents move in short steps. `roughness` measures that.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from tmnlite.data.projection import METRES_PER
from tmnlite.data.readers import cells, columns
from tmnlite.data.readers.columns import GEOGRAPHIC, LABELS, PLANAR, REPORTS, VELOCITY, Roles
from tmnlite.data.readers.rows import SAMPLE, Options, Rows, check_size, steps
from tmnlite.errors import InputError

NO_ID = [*cells.EMPTY, "-1"]  # what trackers write for a detection that belongs to no track
CLASHES = 0.1  # the share of steps that take no time, above which the rows are not one agent's
CLEARLY = 2  # a name is overruled by a column under which the motion is this much smoother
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
    _choose_time(table, rows, options)
    _read_time(table, rows, options)
    _drop_unusable_columns(rows, options)
    if "heading_degrees" in frame:
        frame["heading"] = np.radians(np.fmod(frame.pop("heading_degrees"), 360))
    if "latitude" in frame:
        _check_degrees(table, roles, frame)
    if "altitude" in frame:
        rows.altitude_unit = _altitude_unit(table, rows, options)
    _identify(rows, options)
    # A spare column with one of these names would be taken for that role once written out.
    reserved = {"", "scene", "site", "time", "id", "altitude_unit", *PLANAR}
    reserved |= {*frame, *options.columns} - {*REPORTS, "heading" * ("latitude" in frame)}
    rows.extra = rows.extra[[name for name in rows.extra if name.lower() not in reserved]]
    rows.extra = rows.extra.assign(**classes)
    return rows


def _read_time(table: pd.DataFrame, rows: Rows, options: Options) -> None:
    names = rows.roles["time"]
    dated = len(names) == 2 and not options.date_format
    column = cells.day_and_time(*map(table.get, names)) if dated else _joined(table, names)
    unit = _unit(table, rows.roles, "time", options) or "s" * (names[0].lower() == "seconds")
    time, rows.clock = cells.times(column, options.decimal, options.date_format, unit)
    rows.frame["time"] = time
    unread = not rows.clock.seconds and time[0] > 1e4 and "time" not in options.columns
    if unread and "date" in columns.essence(names[0]).split():
        remedy = "give --date-format, as '%y%m%d%H', or --columns time=NAME if it is a plain number"
        cells.refuse(column, [True], f"is no date of a known form; {remedy}")


def _joined(table: pd.DataFrame, names: list[str]) -> pd.Series:
    first, others = table[names[0]], table[names[1:]]
    return first.astype("string").str.cat(others.astype("string"), " ") if names[1:] else first


def _values(
    table: pd.DataFrame, role: str, names: list[str], options: Options
) -> np.ndarray | pd.Categorical:
    """A role's column, as labels or as float64."""
    if role in LABELS:
        return cells.labels(_joined(table, names))
    if len(names) == 2:  # a box's near edge, and its far edge or its size
        near, other = (cells.numbers(table[name], options.decimal) for name in names)
        is_size = re.search("width|height", names[1].lower())
        return near + other / 2 if is_size else (near + other) / 2
    column = table[names[0]]
    try:
        if role == "position_time":
            return cells.times(column, options.decimal, options.date_format)[0]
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
        values = np.array([cells.numbers(column, options.decimal) for _, column in some.items()])
    except InputError:
        return {}
    place, plane = values[:2], values[2:]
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
            clocks = [
                name for name in names if columns.suggests("time", name) and name not in dates
            ]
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


# Guesses


def roughness(frame: pd.DataFrame) -> float:
    """The mean step, as a share of the distance between any two rows: near 1 for shuffled rows.

    It is infinite if hardly any id comes twice, or if ids are often in two places at once.
    """
    earlier, later, length, elapsed = steps(frame)
    clashes = np.sum((elapsed == 0) & (length > 0))
    if np.count_nonzero(elapsed) <= len(frame) / 10 or clashes > CLASHES * len(length):
        return np.inf
    place = frame.filter(["x", "y", "latitude", "longitude"]).to_numpy()
    apart = np.linalg.norm(
        place[earlier] - np.random.default_rng(0).permutation(place[later]), axis=1
    )
    far, usual = np.quantile(apart, 0.75) or np.inf, np.median(elapsed[elapsed > 0])
    # No wild row may outweigh the rest, and an agent may go far in a long gap.
    return float(np.mean(np.minimum(length / far, 1) * usual / np.maximum(elapsed, usual)))


def nonsense(frame: pd.DataFrame) -> float:
    """For a table with no names at all: its roughness, and two more signs of columns mixed up."""
    earlier, later, _, elapsed = steps(frame)
    if not len(later):
        return np.inf
    # Most ids come again, and frames are regular. Irregular ones at least run one way.
    lone, backward = 1 - len(later) / len(frame), np.mean(later < earlier)
    irregular = np.mean(abs(elapsed - np.median(elapsed)) > 0.3 * elapsed)
    return roughness(frame) + lone + irregular / 2 + 2 * min(backward, 1 - backward, irregular)


def _choose_time(table: pd.DataFrame, rows: Rows, options: Options) -> None:
    """Of several clocks, keep the likeliest by name, unless another fits clearly better."""
    named = rows.roles["time"]
    others = [
        name
        for name in rows.extra
        if columns.suggests("time", name) and [name] not in rows.roles.values()
    ]
    if "time" in options.columns or len(named) > 1 or not others:
        return
    scores, sample = {}, rows.frame.head(SAMPLE)
    for name in named + others:
        try:
            time, _ = cells.times(table[name].head(SAMPLE), options.decimal, options.date_format)
            scores[name] = roughness(sample.assign(time=time))
        except InputError as error:  # dates with a fault further down are to be mended, not left
            if name in named and not str(error).startswith(cells.place(table[name], 0)):
                raise
            scores[name] = np.inf
    if CLEARLY * scores[best := min(scores, key=scores.__getitem__)] < scores[named[0]]:
        rows.extra = rows.extra.join(table[named])
        rows.take("time", best)


def _identify(rows: Rows, options: Options) -> None:
    """Give the frame an `id` column: the one named, the one that fits the motion, or a constant."""
    frame = rows.frame
    if "id" in frame:
        _drop_untracked(frame)
    if "id" not in options.columns:
        # A database's `id` counts the rows.
        counts_rows = "id" in frame and rows.roles["id"][0].lower() == "id"
        counts_rows = counts_rows and 1 < len(frame["id"].cat.categories) == len(frame)
        if name := _better_id(rows) if "id" in frame and not counts_rows else _find_id(rows):
            frame["id"] = cells.labels(rows.extra[name])
            rows.take("id", name)
            _drop_untracked(frame)
        elif counts_rows and len(frame) >= 10 and frame["time"].is_unique:
            del frame["id"], rows.roles["id"]
    if "id" not in frame:
        rows.notes.append("no column tells agents apart, so the rows are taken as one agent's")
        frame["id"] = pd.Categorical([0]).repeat(len(frame))


def _drop_untracked(frame: pd.DataFrame) -> None:
    """Empty an id such as `None` or -1, if it is in several places at once."""
    ids = frame["id"].cat.categories
    for name in ids[ids.isin([*NO_ID, -1])]:
        own = frame[frame["id"] == name].drop_duplicates()
        if own.filter(["scene", "time"]).duplicated().mean() > CLASHES and len(own) > 2:
            frame["id"] = frame["id"].cat.remove_categories([name])


def _better_id(rows: Rows) -> str | None:
    """Another column that is named like an id, if it fits clearly better than the one that was."""
    named = [name for name in rows.extra if columns.suggests("id", name)]
    sample, labels = rows.frame.head(SAMPLE), cells.recurring(rows.extra.head(SAMPLE)[named])
    scores = {name: roughness(sample.assign(id=ids)) for name, ids in labels.items()}
    best = min(scores, key=lambda name: scores[name] or np.inf, default=None)  # 0 names a place
    return best if best and 0 < CLEARLY * scores[best] < roughness(sample) else None


def _find_id(rows: Rows) -> str | None:
    """The column under which the motion is smoothest, if it is clearly smoother than under none."""
    labels = cells.recurring(rows.extra)
    if known := columns.match(list(labels), {"id": columns.TRACK_ROLES["id"][:-1]}, {}):
        return known["id"][0]

    frame = rows.frame.drop(columns="id", errors="ignore")
    named = [n for n, ids in labels.items() if columns.suggests("id", n) and ids.codes.any()]
    (earlier, later, length, elapsed), mixed, scores = steps(frame), roughness(frame), {}
    for name, ids in labels.items():
        own, across = roughness(frame.assign(id=ids)), ids.codes[earlier] != ids.codes[later]
        # Agents seen together zigzag when mixed; agents seen in turn leap where they change.
        leaps = across.any() and not across.all()
        leaps = leaps and np.median(length[across]) > 2.5 * np.quantile(length[~across], 0.98)
        if own < np.inf and (1.5 * own < mixed or leaps):
            scores[name] = (own, name not in named, -len(ids.categories))
    if scores:
        return min(scores, key=scores.__getitem__)
    clash = np.sum((elapsed == 0) & (length > 0)) > CLASHES * len(length)
    if "id" not in rows.frame and (clash or named):
        why = "rows at one time lie in different places"
        why = why if clash else f"{columns.listed(named)} may tell agents apart"
        raise InputError(
            f"no column for id, and {why}; give --columns id=NAME, or id= if all are one agent's"
        )
    return None
