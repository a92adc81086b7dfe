"""Which column of a user's table plays which role in the track table."""

import re
from collections.abc import Mapping, Sequence

from tmnlite.errors import InputError

# The names known for each role, as `plain` spells them. An earlier name wins over a later one.
_KNOWN = {
    "scene": "scene sceneid recordingid recording episode trial clip",
    "time": "time t frame frameid framenumber timestamp datetime timestep seconds unixtime date",
    "id": "id trackid agent agentid trajectoryid objectid pedestrianid pedid personid "
    "vehicleid particleid flightid icao24 icao mmsi callsign deviceid pedestrian ped person "
    "vehicle particle joint track",
    "x": "x posx xpos positionx xposition xcenter centerx xest easting",
    "y": "y posy ypos positiony yposition ycenter centery yest northing",
    "z": "z posz zpos positionz zposition zcenter centerz zest",
    "vx": "vx velx xvel velocityx xvelocity",
    "vy": "vy vely yvel velocityy yvelocity",
    "vz": "vz velz zvel velocityz zvelocity",
    "heading_degrees": "headingdegrees headingdeg",
    "heading": "heading headingrad psirad",
    "latitude": "latitude lat",
    "longitude": "longitude lon lng long",
    "altitude": "altitude alt baroaltitude geoaltitude elevation ele",
}
TRACK_ROLES = {role: names.split() for role, names in _KNOWN.items()}
PLANAR = ("x", "y", "z")
GEOGRAPHIC = ("latitude", "longitude", "altitude")
VELOCITY = ("vx", "vy", "vz")

# A unit that ends a name: "x (m)", "time [s]", "altitude_ft".
UNIT = re.compile(r"\s*[(\[](.*)[)\]]$|[_ ](m|km|cm|mm|px|ft|feet|s|ms|us|ns|sec|utc|deg)$")

Roles = dict[str, list[str]]  # role -> the column that plays it, or several to be joined


def plain(name: str) -> str:
    """A name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def spellings(name: str) -> set[str]:
    """A name made plain, with and without its unit."""
    return {plain(name), plain(UNIT.sub("", name.lower()))}


def parse_columns(columns: Mapping[str, str] | str | None) -> dict[str, str]:
    """Check a user's mapping of roles to columns: a dict, or text such as "x=east,time=tick"."""
    if isinstance(columns, str):
        pairs = [pair.split("=", 1) for pair in columns.split(",") if pair.strip()]
        if any(len(pair) != 2 for pair in pairs):
            raise InputError(f"--columns takes pairs such as x=east,time=tick, not {columns!r}")
        columns = dict(pairs)
    given = {}
    for key, name in (columns or {}).items():
        role = next((role for role, known in TRACK_ROLES.items() if plain(key) in known), None)
        if role is None:
            raise InputError(
                f"--columns takes ROLE=COLUMN, and {key!r} is none of {', '.join(TRACK_ROLES)}"
            )
        given[role] = "" if name is None else str(name).strip()
    return given


def match(names: Sequence[str], known: Mapping[str, list[str]], given: Mapping[str, str]) -> Roles:
    """Give roles to columns: first as the user said, then by their names."""
    roles = {role: _look_up(name, names, role) for role, name in given.items() if name}
    taken = {name for chosen in roles.values() for name in chosen}
    free = [(name, spellings(name)) for name in names if name not in taken]
    for role in known:
        for alias in () if role in given else known[role]:
            found = [name for name, spelled in free if alias in spelled and name not in taken]
            if len(found) > 1 and found.count(role) != 1:
                raise InputError(
                    f"columns {listed(found)} could each be {role}; rename all but one"
                )
            if found:
                roles[role] = [role] if role in found else found
                taken.update(roles[role])
                break
    return roles


def _look_up(wanted: str, names: Sequence[str], role: str) -> list[str]:
    """The column that a user named; or for an id, scene or time, several joined by +."""
    found = [n for n in names if n == wanted] or [n for n in names if n.lower() == wanted.lower()]
    if len(found) == 1:
        return found
    if "+" in wanted and role in ("id", "scene", "time"):
        return [_look_up(part, names, role)[0] for part in wanted.split("+")]
    raise InputError(f"--columns needs one column named {wanted!r}; there are {listed(names)}")


def track_roles(names: Sequence[str], given: Mapping[str, str]) -> Roles:
    """The roles of a track table's columns: planar or geographic, never a mixture."""
    roles = match(names, TRACK_ROLES, given)
    geographic = ("latitude" in roles or "longitude" in roles) and (
        "x" not in roles or "latitude" in given or "longitude" in given
    )
    if geographic:
        if "z" in roles:
            roles.setdefault("altitude", roles["z"])
        if "id" not in given and [plain(name) for name in roles.get("id", [])] == ["track"]:
            del roles["id"]  # here it is the course over ground
        # Compass headings and speeds do not lie along the map's axes.
        unused = [*PLANAR, *VELOCITY, "heading", "heading_degrees"]
    else:
        unused = [*GEOGRAPHIC, *([] if "z" in roles else ["vz"])]
    needed = ["time", *(GEOGRAPHIC if geographic else PLANAR)[:2]]
    if missing := [role for role in needed if role not in roles]:
        raise InputError(
            f"no column for {', '.join(missing)} among {listed(names)}; "
            f"name it with --columns {','.join(f'{role}=NAME' for role in missing)}"
        )
    return {role: chosen for role, chosen in roles.items() if role not in unused}


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:20]) + (", ..." if len(names) > 20 else "")
