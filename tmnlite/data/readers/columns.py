"""Which column of a user's table plays which role in the track table."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from tmnlite.data.readers.cells import NotTracks
from tmnlite.errors import InputError

# The names known for each role, as `plain` spells them. An earlier name wins over a later one.
_KNOWN = {
    "site": "site siteid",
    "scene": "scene sceneid recordingid recording episode trial clip caseid scenarioid videoid",
    "time": "time t timestamp datetime unixtime seconds frame frameid framenumber timestep "
    "frameno framenum frameidx frameindex fr date",
    "id": "id trackid agent agentid trajectoryid objectid pedestrianid pedid personid "
    "vehicleid particleid flightid icao24 icao mmsi callsign deviceid pedestrian ped person "
    "vehicle particle joint individuallocalidentifier taglocalidentifier trackerid trajid persid "
    "sourcemmsi vesselid shipid animalid userid track",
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
    "speed": "sog speedoverground groundspeed gs speed velocity",
    "course": "cog courseoverground course truetrack track trackangle bearing heading",
    "climb": "verticalrate vertrate verticalspeed climb",
    "position_time": "lastposupdate lastposition timeposition positiontime",
    "visible": "visible",
    "lost": "lost",
    "class": "class",
}
TRACK_ROLES = {role: names.split() for role, names in _KNOWN.items()}
LABELS = ("site", "scene", "id")
PLANAR = ("x", "y", "z")
GEOGRAPHIC = ("latitude", "longitude", "altitude")
VELOCITY = ("vx", "vy", "vz")
# What a receiver reports beside a position. These stay among the other columns too.
REPORTS = ("speed", "course", "climb", "position_time", "visible", "lost")
NAMES = [name for role, names in TRACK_ROLES.items() if role not in REPORTS for name in names]
ONLY_PLANAR = (*PLANAR, "heading", "heading_degrees")
ONLY_GEOGRAPHIC = (*GEOGRAPHIC, *REPORTS[:-1])
BOXES = ("xmin ymin xmax ymax", "left top right bottom", "bbleft bbtop bbwidth bbheight")

_UNITS = "m km cm mm um px pixels ft feet metres meters s ms us ns sec seconds millis utc "
_UNITS += "minutes hours days deg degrees dd rad kn kt kts knots kmh kph mph mps fpm"
_FILLERS = "pos position loc location coord coordinate center centre centroid local global world "
_FILLERS += "map utm gps gnss est decimal wgs84 agent object ped vehicle"
UNITS, FILLERS = set(_UNITS.split()), set(_FILLERS.split())
# The last resort for these roles: the one column whose words fit.
LOOSELY = {
    "time": r"(time|timestamp|\bdate| at)$",
    "latitude": r"\blat(itude)?\b",
    "longitude": r"\b(lon|long|lng|longitude)\b",
}

# What some publishers leave unsaid. Their tables are known by these columns.
UNSAID = {
    "altitude": {
        "baroaltitude": "m",  # OpenSky's state vectors
        "ele": "m",  # GPX
        "timestamp icao24 latitude longitude altitude": "ft",  # the `traffic` library
    },
    "heading": {"recordingid xcenter": "deg"},  # inD
    "time": {"typeofmobile mmsi": "dd/mm/yyyy"},  # the Danish Maritime Authority
}
RESHAPE = (
    "a table with columns for each agent, or with its geometry in one column, needs reshaping to a "
    "row for each agent and time: see pandas' stack and wide_to_long in docs/formats.md"
)

Roles = dict[str, list[str]]  # role -> the column that plays it, or several to be combined


def plain(name: str) -> str:
    """A name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


@lru_cache(4096)
def words_and_unit(name: str) -> tuple[tuple[str, ...], str]:
    """The parts of a name such as `posX (m)`, `x/m` or `altitude_ft`, in lower case."""
    stem, *unit = re.split(r"[(\[/]", name, maxsplit=1)
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stem).lower())
    if not unit and len(words) > 1 and words[-1] in UNITS:
        unit = [words.pop()]
    return tuple(words), "".join(unit).strip(" )]").lower()


def spellings(name: str) -> set[str]:
    """A name made plain, with and without its unit."""
    return {plain(name), "".join(words_and_unit(name)[0])}


def essence(name: str) -> str:
    """A name's words, less its unit and those that say nothing of its role."""
    return " ".join(word for word in words_and_unit(name)[0] if word not in FILLERS)


def suggests(role: str, name: str) -> bool:
    """Whether a name alone would be given the role `time` or `id`, or ends in a word for an id."""
    is_id = role == "id" and re.search(r"\bid(entifier)?$", essence(name))
    return bool(is_id or (name != "track" and match([name], {role: TRACK_ROLES[role]}, {})))


def parse_columns(columns: Mapping[str, str] | str | None) -> dict[str, str]:
    """Check a user's mapping of roles to columns: a dict, or text such as "x=east,time=tick"."""
    if isinstance(columns, str):
        pairs = [pair.split("=", 1) for pair in columns.split(",") if pair.strip()]
        if any(len(pair) != 2 for pair in pairs):
            raise InputError(f"--columns takes pairs such as x=east,time=tick, not {columns!r}")
    else:
        pairs = [list(pair) for pair in (columns or {}).items()]
    given: dict[str, str] = {}
    for key, name in pairs:
        role = next((role for role, known in TRACK_ROLES.items() if plain(key) in known), None)
        if role is None:
            raise InputError(
                f"--columns takes ROLE=COLUMN, and {key!r} is none of {', '.join(TRACK_ROLES)}"
            )
        if role in given:
            raise InputError(f"--columns gives {role} twice; keep one, or join them as A+B")
        given[role] = "" if name is None else str(name).strip()
    return given


def match(names: Sequence[str], known: Mapping[str, list[str]], given: Mapping[str, str]) -> Roles:
    """Give roles to columns: first as the user said, then by their names, then `LOOSELY`."""
    roles = {role: _look_up(name, names, role) for role, name in given.items() if name}
    free = [name for name in names if not any(name in chosen for chosen in roles.values())]
    spelled = {name: spellings(name) for name in free}
    for role in known:
        for alias in () if role in given else known[role]:
            found = [name for name in free if alias in spelled[name]]
            if len(found) > 1 and found.count(role) != 1 and role not in REPORTS:
                remedy = f"give --columns {role}=NAME" if len(set(found)) > 1 else RESHAPE
                raise InputError(f"columns {listed(found)} could each be {role}; {remedy}")
            if found:
                roles[role] = [role] if role in found else found[:1]
                free.remove(roles[role][0])
                break
    for role in (LOOSELY.keys() & known) - roles.keys() - given.keys():
        if len(found := [name for name in free if re.search(LOOSELY[role], essence(name))]) == 1:
            roles[role] = found
    return roles


def _look_up(wanted: str, names: Sequence[str], role: str) -> list[str]:
    """The column that a user named; or for an id, scene or time, several joined by +."""
    found = [n for n in names if n == wanted] or [n for n in names if n.lower() == wanted.lower()]
    if len(found) == 1:
        return found
    if "+" in wanted and role in ("id", "scene", "site", "time"):
        return [_look_up(part, names, role)[0] for part in wanted.split("+")]
    raise NotTracks(f"--columns needs one column named {wanted!r}; there are {listed(names)}")


def degree_roles(names: Sequence[str], given: Mapping[str, str]) -> Roles:
    """The columns of latitude and longitude, as far as there are any."""
    known = {role: TRACK_ROLES[role] for role in GEOGRAPHIC[:2]}
    return match(names, known, {role: given[role] for role in known if role in given})


def track_roles(names: Sequence[str], given: Mapping[str, str]) -> Roles:
    """The roles of a track table's columns: planar or geographic, never a mixture."""
    given = dict(given)
    geographic = bool(given.get("latitude") or given.get("longitude"))
    if not geographic and "x" not in match(names, {"x": TRACK_ROLES["x"]}, given):
        found = degree_roles(names, given)
        geographic = len(found) == 2 or (bool(found) and not _coordinates(names))
    # Either kind of table may borrow the other's word for its height, and a compass has a heading.
    same = {"z": "altitude", "heading": "course", "heading_degrees": "course"}
    for role, meant in (same if geographic else {"altitude": "z"}).items():
        if role in given and meant not in given:
            given[meant] = given.pop(role)
    unused = ONLY_PLANAR if geographic else ONLY_GEOGRAPHIC
    if foreign := [role for role in unused if given.get(role)]:
        kind = "latitude and longitude" if geographic else "x and y"
        raise InputError(f"--columns gives {foreign[0]}, which has no use beside {kind}; drop it")
    known = {role: aliases for role, aliases in TRACK_ROLES.items() if role not in unused}
    if geographic:
        known["id"] = known["id"][:-1]  # here `track` is the course over ground
        known["altitude"] = known["altitude"] + TRACK_ROLES["z"]
    elif "heading" in given or "heading_degrees" in given:
        if given.get("heading") and given.get("heading_degrees"):
            raise InputError("--columns gives both heading and heading_degrees; drop one")
        del known["heading"], known["heading_degrees"]
    roles = match(names, known, given)
    unplaced = "x" not in roles or "bbleft" in map(plain, names)  # MOT's x, y and z are -1
    if unplaced and not (geographic or "x" in given or "y" in given):
        found = {role: c for role, c in _coordinates(names).items() if role not in given}
        roles = {r: c for r, c in roles.items() if r not in PLANAR or r in given} | found
    needed = ["time", *(GEOGRAPHIC if geographic else PLANAR)[:2]]
    if missing := [role for role in needed if role not in roles]:
        advice = "name it with --columns " + ",".join(f"{role}=NAME" for role in missing)
        advice += f", or latitude=NAME,longitude=NAME for degrees; {RESHAPE}" * ("x" in missing)
        raise NotTracks(f"no column for {', '.join(missing)} among {listed(names)}; {advice}")
    return roles


def _coordinates(names: Sequence[str]) -> Roles:
    """The edges of a box; or else the first names, such as Local_X, that differ only in axis."""
    spelled = {"".join(words_and_unit(name)[0]): name for name in names}
    for box in map(str.split, BOXES):
        if set(box) <= set(spelled):
            return {"x": [spelled[n] for n in box[::2]], "y": [spelled[n] for n in box[1::2]]}
    for words in (words_and_unit(name)[0] for name in names if essence(name) == "x"):
        twins = {axis: "".join(axis if word == "x" else word for word in words) for axis in PLANAR}
        if twins["y"] in spelled:
            return {axis: [spelled[twin]] for axis, twin in twins.items() if twin in spelled}
    return {}


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:20]) + (", ..." if len(names) > 20 else "")
