"""What the rows say of places: which are no measurement, and where the rest lie on a map."""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.projection import Projection, from_middle
from tmnlite.data.readers.columns import GEOGRAPHIC, PLANAR, REPORTS, VELOCITY, listed
from tmnlite.data.readers.rows import SAMPLE, Options, Rows, moves, owners, steps
from tmnlite.errors import InputError

OLDEST = 15  # seconds; an older position is stale
# Metres a second in a m/s, a knot, a km/h, a mile an hour and a cm/s; and in a foot a minute.
SPEEDS = np.array([1, 1852 / 3600, 1 / 3.6, 0.44704, 0.01])
CLIMBS = np.array([1, 0.3048 / 60])
CLOCKS = np.array([1, 1e-3, 1e-6, 1e-9, 86400])  # seconds in the unit of time


def settle(rows: Rows, options: Options) -> None:
    """Leave the frame with x, y and perhaps z, velocities and headings, all along the same axes."""
    if "lost" in rows.frame:
        rows.leave_out("lost_rows", rows.frame["lost"].to_numpy() == 1)
    if "visible" in rows.frame:
        rows.leave_out("marked_outliers", rows.frame["visible"].to_numpy() == 0)
    geographic = "latitude" in rows.frame
    rows.leave_out("missing_fixes", (_no_fix if geographic else _absent)(rows.frame))
    if "position_time" in rows.frame:
        rows.leave_out("stale_positions", _stale(rows.frame))
    if rows.frame.empty:
        raise InputError(
            f"no row has a position: all are {' or '.join(rows.flagged)}".replace("_", " ")
        )
    _hold_heights(rows, "altitude" if geographic else "z", options)
    if geographic:
        _project(rows)
        _reported_velocity(rows, options)
    else:
        _check_plane(rows, options)
        _check_radians(rows.frame, options)
    rows.frame = rows.frame.drop(columns=list(REPORTS), errors="ignore")
    if "vx" in rows.frame and "z" in rows.frame and "vz" not in rows.frame:
        rows.frame = rows.frame.assign(vz=np.nan)


def _no_fix(frame: pd.DataFrame) -> Array:
    """AIS's 91 and 181, other places off the globe, and 0, 0 unless the data is really there."""
    latitude, longitude = frame["latitude"].to_numpy(), frame["longitude"].to_numpy()
    off = (abs(latitude) > 90) | (abs(longitude) > 360)
    if (longitude[~off & (longitude > 180)] == 181).all():  # else longitudes run from 0 to 360
        off |= longitude == 181
    zero = (latitude == 0) & (longitude == 0)
    if zero.any():
        away = np.hypot(latitude, longitude)[~off & ~zero]
        if np.sum(away > 1) > np.sum(away <= 1):
            off |= zero
    return off


def _absent(frame: pd.DataFrame) -> Array:
    """Rows at 0, 0 or -1, -1, if agents leap to them: trackers write these for "not seen"."""
    x = frame["x"].to_numpy()
    marked = x == frame["y"].to_numpy()
    marked[marked] = np.isin(x[marked], (0, -1))
    if not marked.any():
        return marked
    near = slice(begin := max(int(marked.argmax()) - SAMPLE // 2, 0), begin + SAMPLE)
    earlier, later, length, elapsed = steps(frame.iloc[near])
    ends, speed = marked[near][[earlier, later]].sum(axis=0), length / np.maximum(elapsed, 1e-9)
    leaps, others = speed[ends == 1], speed[(ends == 0) & (length > 0)]
    # One leap away says nothing: the agent may really have begun there, and its next row be wild.
    told = len(others) and len(leaps) + marked[near][later[ends == 1]].sum() > 1
    return marked & bool(told and np.mean(leaps > 10 * np.quantile(others, 0.9)) > 0.5)


def _stale(frame: pd.DataFrame) -> Array:
    """Rows that repeat a position measured for an earlier row, or long before their time."""
    time, measured = frame["time"].to_numpy(), frame["position_time"].to_numpy()
    known = np.flatnonzero((measured > 0) & ~np.isnan(time) & frame["latitude"].notna().to_numpy())
    known = known[np.argsort(time[known], kind="stable")]
    stale = np.zeros(len(frame), bool)
    stale[known] = pd.DataFrame({"of": owners(frame)[known], "at": measured[known]}).duplicated()
    age = time[known] - measured[known]
    if len(age) and abs(np.median(age[~stale[known]])) < OLDEST:  # both count the same seconds
        stale[known] |= age > OLDEST
    return stale


def _hold_heights(rows: Rows, name: str, options: Options) -> None:
    """An empty height is the agent's last known one. Before it has any, it may be the ground's."""
    frame = rows.frame
    if name not in frame or not frame[name].hasnans:
        return
    placed = frame["x" if name == "z" else "latitude"].notna().to_numpy()
    empty = frame[name].isna().to_numpy() & placed
    if empty.sum() > placed.sum() / 2 and not {"z", "altitude"} & set(options.columns):
        rows.notes.append(f"most rows have no {name}, so it is not used; --columns overrides")
        rows.extra = rows.extra.assign(**{f"known_{name}": frame[name].to_numpy()})
        rows.frame = frame.drop(columns=[name, "vz", "climb"], errors="ignore")
    elif empty.any():
        order = np.argsort(frame["time"].to_numpy(), kind="stable")
        heights = pd.Series(frame[name].to_numpy()[order], order).groupby(owners(frame)[order])
        held, first = (
            x.sort_index().to_numpy(copy=True) for x in (heights.ffill(), heights.bfill())
        )
        # An aircraft that says it is on the ground is as high as where it will take off.
        flags = rows.extra.filter(regex="(?i)^on_?ground$").astype(str)
        grounded = flags.isin(["True", "true", "1", "1.0"]).any(axis=1).to_numpy() & empty
        held = np.where(grounded & np.isnan(held), first, held)
        if (never := empty & np.isnan(held) & np.isnan(first)).any():
            held[never] = _ground(frame, held, grounded & ~never, never)
        rows.frame = frame.assign(**{name: held})
        rows.flag("empty_heights", empty & ~np.isnan(held))


def _ground(frame: pd.DataFrame, heights: Array, grounded: Array, wanted: Array) -> Array | float:
    """A height for each agent in the `wanted` rows: of the nearest on the ground, or the lowest."""
    from scipy.spatial import cKDTree

    if not grounded.any():
        return np.nan_to_num(pd.Series(heights).quantile(0.01, "lower"))
    places = np.nan_to_num(frame.filter([*GEOGRAPHIC[:2], *PLANAR[:2]]).to_numpy())
    _, first, agent = np.unique(owners(frame)[wanted], return_index=True, return_inverse=True)
    return heights[grounded][cKDTree(places[grounded]).query(places[wanted][first])[1]][agent]


def _project(rows: Rows) -> None:
    places = rows.frame.filter(GEOGRAPHIC).to_numpy()
    rows.projection = Projection(*_centre(rows.frame), rows.altitude_unit)
    position = rows.projection.to_metres(places)
    position[np.isnan(places[:, :2]).any(axis=1)] = np.nan
    others = rows.frame.drop(columns=list(GEOGRAPHIC), errors="ignore")
    rows.frame = others.assign(**dict(zip(PLANAR, position.T, strict=False)))


def _centre(frame: pd.DataFrame) -> tuple[float, float]:
    """The earliest place that the first few agents' first places agree with."""
    names = ["time", "latitude", "longitude"]
    known = frame.filter(["scene", "id", *names]).dropna()
    if known.empty:
        return 0.0, 0.0
    if "scene" in known:
        known = known[known["scene"] == known["scene"].iloc[0]]
    earliest = known.nsmallest(1000, "time", keep="all").sort_values(names)
    earliest = earliest.drop_duplicates(names[1:])
    places = earliest.groupby(owners(earliest)).head(3)[names[1:]].head(15).to_numpy()
    away = from_middle(places)
    latitude, longitude = places[np.argmax(away <= 3 * np.median(away) + 0.01)].tolist()  # 64 km
    return latitude, longitude


def _reported_velocity(rows: Rows, options: Options) -> None:
    """Speed and course, or vx east and vy north, as metres a second along the map's axes."""
    frame, given = rows.frame, {role for role, name in options.columns.items() if name}
    rows.frame = frame.drop(columns=list(VELOCITY), errors="ignore")
    asked = given & {"speed", "course", "heading", "heading_degrees"}
    if asked and "vx" in given:
        raise InputError("--columns gives both vx, vy and a speed or course; drop one pair")
    if "vx" in frame and not asked:
        east_north, up = frame[["vx", "vy"]].to_numpy(), frame.get("vz")
    elif "speed" in frame:
        speed, course = frame["speed"].to_numpy(), _courses(rows)
        # AIS has 102.3 and 360 for "not available".
        unknown = (speed == 102.3) | (speed < 0) | (course >= 360) | (course < -180)
        angle = np.radians(np.where(speed == 0, 0, np.where(unknown, np.nan, course)))
        east_north = speed[:, None] * np.column_stack([np.sin(angle), np.cos(angle)])
        up = frame.get("climb")
    else:
        return
    assert rows.projection
    velocity = rows.projection.along_map(frame[["x", "y"]].to_numpy(), east_north)
    if unit := _unit(frame, ["x", "y"], velocity, SPEEDS):
        rows.frame = rows.frame.assign(vx=unit * velocity[:, 0], vy=unit * velocity[:, 1])
        source = ("vx", "vy") if "vx" in frame and not asked else ("speed", "course", "climb")
        if names := [rows.roles[role][0] for role in source if role in frame and role in REPORTS]:
            rows.notes.append(f"the velocity is taken from {listed(names)}")
        if up is not None:
            usual = CLIMBS[int(up.name == "climb" and rows.altitude_unit == "ft")]
            rows.frame["vz"] = up * (_unit(frame, ["z"], up.to_numpy()[:, None], CLIMBS) or usual)
        return
    problem = "the reported velocities do not match the motion in m/s, knots, km/h or mph"
    if asked or given & {*VELOCITY, "climb"}:
        raise InputError(f"{problem}; check the columns, and that courses are degrees from north")
    rows.notes.append(f"{problem}, so they are not used")


def _courses(rows: Rows) -> Array:
    """Courses from -180 to 180 or, if that fits the motion worse, with NOAA's overflow undone."""
    frame = rows.frame
    course = frame["course"].to_numpy()
    if not (course < 0).any():
        return course
    # Tenths of a degree, read as a signed number of 12 bits. A -1 for "unknown" lands above 360.
    undone = np.where(course < 0, course + 409.6, course).round(6)
    if ((abs(course) > 180) & (abs(course) < 360)).any():
        return undone
    assert rows.projection
    _, later, moved = moves(frame, ["x", "y"])
    east, north = rows.projection.along_map(frame[["x", "y"]].to_numpy()[later], moved, back=True).T

    def fit(degrees: Array) -> float:
        return np.nansum(east * np.sin(a := np.radians(degrees[later])) + north * np.cos(a))

    return max(course, undone, key=fit)


def _unit(frame: pd.DataFrame, axes: list[str], velocity: Array, units: Array) -> float:
    """Which of the units makes the faster half of these velocities fit the motion; or else 0."""
    earlier, later, moved = moves(frame, axes)
    said = (velocity[earlier] + velocity[later]) / 2
    square = np.nan_to_num(np.sum(said**2, axis=1))
    if not square.any():
        return 0.0
    fast = square >= np.median(square[square > 0])
    ratio = np.median(np.sum(moved * said, axis=1)[fast] / square[fast])
    miss = np.linalg.norm(moved - ratio * said, axis=1)[fast] / np.sqrt(square[fast])
    if not np.median(miss) < 0.7 * ratio:
        return 0.0
    misfit = np.abs(np.log(np.outer(units, CLOCKS) / ratio)).min(axis=1)
    return float(units[misfit.argmin()]) if misfit.min() < 0.25 else 0.0


def _check_plane(rows: Rows, options: Options) -> None:
    """Refuse x and y that have every mark of degrees: their range, and a pace under 400 m/s."""
    frame = rows.frame
    in_seconds = rows.clock.kind == "date" or 1e9 < frame["time"].iloc[0] < 3e9
    if not in_seconds or "x" in options.columns:
        return
    *_, rate = moves(frame, ["x", "y"])
    low, high = frame[["x", "y"]].head(100_000).quantile([0.05, 0.95]).to_numpy()
    in_range = np.abs([low, high]).max() <= 180 and np.abs([low, high]).max(axis=0).min() <= 90
    far_from_zero = np.abs(low).max() > max(5, 10 * (high - low).max())
    if len(rate) >= 5 and in_range and far_from_zero and 0 < np.quantile(abs(rate), 0.9) < 0.004:
        raise InputError(
            "x and y look like degrees; give --columns longitude=NAME,latitude=NAME, "
            "or x=NAME,y=NAME if they lie in a plane"
        )


def _check_radians(frame: pd.DataFrame, options: Options) -> None:
    """Refuse headings that pass a full turn, unless as radians they follow the motion."""
    if "heading" not in frame or "heading" in options.columns:
        return
    beyond = frame["heading"].abs() > 2 * np.pi + 0.01
    if beyond.sum() <= frame["heading"].count() / 100:
        return
    _, later, moved = moves(frame, ["x", "y"])
    heading = frame["heading"].to_numpy()[later]
    (dx, dy), heading = moved[~np.isnan(heading)].T, heading[~np.isnan(heading)]
    if np.sum(dx * np.cos(heading) + dy * np.sin(heading)) < np.hypot(dx, dy).sum() * 0.9:
        raise InputError(
            f"headings reach {frame['heading'].abs().max():g} and do not look like radians; give "
            "--columns heading_degrees=NAME (anticlockwise from x), heading=NAME if they are "
            "radians, or heading= to leave them out"
        )
