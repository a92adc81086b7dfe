"""Each file format, read into a table. Adding one takes a function and a line in FORMATS."""

import json
import math
import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tmnlite.data.readers import columns, text
from tmnlite.data.readers.cells import NotTracks, refusing
from tmnlite.data.readers.columns import LABELS, NAMES, PLANAR, RESHAPE, VELOCITY
from tmnlite.data.readers.rows import SAMPLE, Options, Rows, check_size
from tmnlite.data.readers.tables import CLEARLY, nonsense, standardise
from tmnlite.data.writing import escape, extensions, stem
from tmnlite.errors import InputError

# Acclaim motion capture: an ASF skeleton and AMC joint angles give joint positions.


@dataclass(frozen=True)
class Bone:
    parent: str | None
    offset: np.ndarray  # (3,) from the parent's end to this bone's end, at rest
    axes: np.ndarray  # (3, 3) C: the axes that the bone turns about, at rest
    channels: list[str]  # what the numbers on its AMC line are: rx, ry, rz, tx, ty, tz


def read_amc(path: Path, options: Options) -> Rows:
    """Each joint is an agent. The graph has each bone, in both directions."""
    skeleton_path = _skeleton_beside(path)
    with refusing(f"{skeleton_path.name} is not a whole ASF skeleton"):
        skeleton, unit = _read_skeleton(skeleton_path)
    frames, motion, unit = _read_channels(path, skeleton, unit)
    ends = forward_kinematics(skeleton, motion, len(frames), unit)  # (joints, frames, 3)
    table = pd.DataFrame(ends.reshape(-1, 3), columns=["x", "y", "z"]).assign(
        scene=stem(path),
        time=np.tile(frames, len(skeleton)),
        id=np.repeat(list(skeleton), len(frames)),
    )
    pairs = [(bone.parent, name) for name, bone in skeleton.items() if bone.parent]
    bones = pd.DataFrame(pairs + [pair[::-1] for pair in pairs], columns=["sender", "receiver"])
    return replace(standardise(table, options), graph=bones.assign(type=1))


def forward_kinematics(
    skeleton: dict[str, Bone], motion: dict[str, np.ndarray], frames: int, unit: float
) -> np.ndarray:
    """Where each bone ends in each frame. Parents come before their children."""
    turn: dict[str | None, np.ndarray] = {None: np.eye(3)}
    end: dict[str | None, np.ndarray] = {None: np.zeros((frames, 3))}
    for name, bone in skeleton.items():
        channels = dict(zip(bone.channels, motion[name].T, strict=True))
        angles = {key[1]: unit * values for key, values in channels.items() if key[0] == "r"}
        # R = R_parent C M C^-1: into the bone's own axes, turn by the frame's angles M, and back
        turn[name] = turn[bone.parent] @ bone.axes @ _rotation(angles) @ bone.axes.T
        # p = p_parent + R offset + translation, but the root's offset is in the world's axes
        moved = np.column_stack([channels.get("t" + axis, np.zeros(frames)) for axis in "xyz"])
        offset = turn[name] @ bone.offset if bone.parent else bone.offset
        end[name] = end[bone.parent] + offset + moved  # (frames, 3)
    return np.stack([end[name] for name in skeleton])


def _rotation(angles: dict[str, np.ndarray]) -> np.ndarray:
    """Turn about the fixed axes named, in their order, by angles in radians."""
    from scipy.spatial.transform import Rotation  # slow to import

    if not angles:
        return np.eye(3)
    return Rotation.from_euler("".join(angles), np.stack(list(angles.values()), -1)).as_matrix()


def _skeleton_beside(path: Path) -> Path:
    """35_01.amc uses 35_01.asf, or else 35.asf, or else the folder's only skeleton."""
    found = {file.stem: file for file in path.parent.iterdir() if file.suffix.lower() == ".asf"}
    trial = path.name.partition(".")[0]
    for name in [trial, trial.partition("_")[0], *(found if len(found) == 1 else [])]:
        if name in found:
            return found[name]
    raise InputError(f"its skeleton is missing; put {trial.partition('_')[0]}.asf beside it")


def _fields(block: str) -> dict[str, list[str]]:
    """Lines of `keyword value value ...`."""
    return {words[0]: words[1:] for words in map(str.split, block.splitlines()) if words}


def _read_skeleton(path: Path) -> tuple[dict[str, Bone], float]:
    """The bones, parents first, and the radians in one unit of angle."""
    with text.open_text(path) as file:
        asf = re.sub(r"#.*|[,()]", " ", file.read())  # commas and brackets count as spaces
    sections = dict(re.findall(r"^\s*:(\w+)(.*?)(?=^\s*:|\Z)", asf, re.MULTILINE | re.DOTALL))
    unit = 1.0 if _fields(sections.get("units", "")).get("angle") == ["rad"] else np.pi / 180

    def axes(values: list[str], order: str) -> np.ndarray:
        angles = dict(zip("xyz", unit * np.array(values, dtype=float), strict=True))
        return _rotation({axis: angles[axis] for axis in order.lower()})

    def channels(names: list[str]) -> list[str]:
        lower = [name.lower() for name in names]
        if len(set(lower) & {"rx", "ry", "rz", "tx", "ty", "tz"}) != len(lower):
            raise ValueError(f"unknown channels {names}")
        return lower

    root = _fields(sections["root"])
    root_axes = axes(root["orientation"], root["axis"][0])
    origin = np.array(root.get("position", [0, 0, 0]), float).reshape(3)
    skeleton = {"root": Bone(None, origin, root_axes, channels(root["order"]))}
    blocks = map(_fields, re.findall(r"\bbegin\b(.*?)\bend\b", sections["bonedata"], re.DOTALL))
    bones = {fields["name"][0]: fields for fields in blocks}
    lines = [line.split() for line in sections["hierarchy"].splitlines()]
    waiting = ["root"]
    for parent in waiting:  # grows as children are found
        for name in (name for words in lines if words[:1] == [parent] for name in words[1:]):
            fields = bones.pop(name)
            offset = float(fields["length"][0]) * np.array(fields["direction"], float).reshape(3)
            own_axes = axes(fields["axis"][:3], fields["axis"][3])
            skeleton[name] = Bone(parent, offset, own_axes, channels(fields.get("dof", [])))
            waiting.append(name)
    if bones:
        raise ValueError(f"the hierarchy leaves out {', '.join(bones)}")
    return skeleton, unit


def _read_channels(
    path: Path, skeleton: dict[str, Bone], unit: float
) -> tuple[list[int], dict[str, np.ndarray], float]:
    """The frame numbers, each bone's (frames, channels) values, and the unit of their angles."""
    frames: list[int] = []
    poses: list[dict[str, list[float]]] = []
    with text.open_text(path) as file:
        for number, line in enumerate(file, 1):
            name, *words = line.replace(",", " ").split() or ["#"]
            if name[0] in "#:":
                unit = {":DEGREES": np.pi / 180, ":RADIANS": 1.0}.get(name.upper(), unit)
            elif name.isdecimal() and len(name) < 16 and not words:
                frames.append(int(name))
                poses.append({})
            else:
                with refusing(f"line {number} does not fit the skeleton; check the .asf"):
                    row, channels = [float(word) for word in words], skeleton[name].channels
                    if (
                        len(row) != len(channels)
                        or not math.isfinite(sum(row))
                        or name in poses[-1]
                    ):
                        raise ValueError(f"{name} takes {len(channels)} numbers, once a frame")
                    poses[-1][name] = row
    if not frames:
        raise InputError("there are no frames of motion")
    for frame, pose in zip(frames, poses, strict=True):
        if lacking := [name for name in skeleton if name not in pose and skeleton[name].channels]:
            raise InputError(f"frame {frame} lacks {lacking[0]}; complete or remove it")
    motion = {name: np.array([pose.get(name, []) for pose in poses]) for name in skeleton}
    return frames, motion, unit


# Tables

# The formats with no header: the widths and separators by which each is known, and its columns.
HEADERLESS = {
    "eth": ([4], text.SEPARATORS, "time id x y"),
    "petrack": ([4, 5], text.SEPARATORS, "id time x y z"),
    "trajair": ([7], " ", "time id x y z wind_x wind_y"),
    "sdd": ([10], " ", "id xmin ymin xmax ymax time lost occluded generated class"),
    "mot": ([9, 10], ",", "time id bb_left bb_top bb_width bb_height confidence class visibility"),
    "geolife": ([7], ",", "latitude longitude unused altitude_ft days date time"),
    "ngsim": (
        [18],
        " ",
        "id time Total_Frames Global_Time x y Global_X Global_Y v_Length v_Width v_Class v_Vel "
        "v_Acc Lane_ID Preceding Following Space_Headway Time_Headway",
    ),
}
NUMBER_THEM = "add a header, or number them as in --columns id=1,time=2,longitude=3,latitude=4"
CORNER = {"xmin": "x", "ymin": "y", "bb_left": "x", "bb_top": "y"}  # which moves as its box does
NO_SENSE = 0.5
GEOLIFE_NO_ALTITUDE = -777
PIXEL = 0.0247  # metres, at Edinburgh
TRAJNET = '{"track": {"f": 0, "p": 1, "x": 0.5, "y": 2}}'
NUMBERED = ["line", "time", "id", "x", "y"]


def read_delimited(path: text.Source, options: Options, format: str | None = None) -> Rows:
    """A table with a header; or without one, if `format` or the motion names its columns."""
    layout = text.find_layout(text.read_head(path), [*NAMES, *options.columns.values()])
    layout, notes = replace(layout, decimal=options.decimal or layout.decimal), []
    options = replace(options, decimal=layout.decimal, units=layout.units)
    if not layout.has_header and not any(name[:1].isdigit() for name in options.columns.values()):
        if format is None:
            format = _guess_format(text.read_table(path, layout, [], SAMPLE), layout.separator)
            names = ", ".join(_names_of(format, len(layout.names)))
            notes = [f"there is no header, so the columns are taken as {names} (--format {format})"]
        layout = replace(layout, names=_names_of(format, len(layout.names)))
    roles = columns.track_roles(layout.names, options.columns)
    labels = [name for role in LABELS for name in roles.get(role, [])]
    labels += roles["time"] if options.date_format else []
    table = text.read_table(path, layout, labels)
    if format == "geolife" and "altitude_ft" in table:
        table = table.drop(columns=["unused", "days"])
        table = table.replace({"altitude_ft": GEOLIFE_NO_ALTITUDE}, np.nan)
    rows = standardise(table, options)
    if any(table[name].dtype != "category" for name in rows.roles.get("id", [])):
        # The ids were found by their values, as numbers. Parse them again, as they are spelled.
        rows = standardise(text.read_table(path, layout, labels + rows.roles["id"]), options)
    return replace(rows, notes=notes + rows.notes)


def _guess_format(table: pd.DataFrame, separator: str) -> str:
    """Of the formats with this width and separator, the one whose tracks make the most sense."""
    width, scores = table.shape[1], {}
    dated = any(re.match(r"\d+[-/:]\d+[-/:]", str(cell)) for cell in table.iloc[0, 1:])
    values = table.apply(pd.to_numeric, errors="coerce").astype(float)  # a bad cell is named later
    for format, (widths, separators, _) in HEADERLESS.items():
        if width in widths and separator in separators and dated == (format == "geolife"):
            if dated:
                return format
            names = [CORNER.get(name, name) for name in _names_of(format, width)]
            frame = values.set_axis(names, axis=1)
            if not (frame["id"] % 1).any():  # ids are whole numbers, or text
                ids = pd.Categorical(table.iloc[:, names.index("id")])
                scores[format] = nonsense(frame.assign(id=ids))
    best = min(scores, key=lambda f: scores[f] * (1 if f == "eth" else CLEARLY), default="")
    # A few rows or frames show no motion. They pass, unless the order of columns rests on it.
    too_few = best != "petrack" and (len(table) < 20 or (width == 4 and table["1"].nunique() <= 3))
    if not best or (scores[best] > NO_SENSE and not too_few):
        problem = f"{width} columns with no header make no sense as tracks in any known format"
        raise NotTracks(f"{problem}; {NUMBER_THEM}; {RESHAPE}")
    return best


def _names_of(format: str, width: int) -> list[str]:
    widths, _, names = HEADERLESS[format]
    if format == "mot" and width in (6, 7, 8, 10):  # results end in a place, which is mostly -1
        return [*names.split()[:7], "world_x", "world_y", "world_z"][:width]
    if width not in widths:
        raise NotTracks(f"{width} columns with no header are not {names}; {NUMBER_THEM}")
    return names.split()[:width]


def read_frame(frame: pd.DataFrame | np.ndarray, options: Options) -> Rows:
    """An array; or a DataFrame, with any named index among its columns."""
    frame = array_table(frame) if isinstance(frame, np.ndarray) else frame
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    flat = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    return standardise(flat.rename(columns=str), options)


def read_parquet(path: Path, options: Options) -> Rows:
    """A file; or a folder of them that is one table, with columns in its folders' names."""
    opened = nullcontext if path.is_dir() else text.open_bytes
    with refusing("cannot be read as Parquet"), opened(path) as file:
        import pyarrow.parquet

        parts = pyarrow.parquet.ParquetDataset(file)
        check_size(sum(part.count_rows() for part in parts.fragments))
        # As floats, which pandas makes of whole numbers with a null, long ids would merge.
        whole = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}
        frame = parts.read(use_threads=False).to_pandas(types_mapper=whole.get)
    return read_frame(frame, options)


def read_workbook(path: Path, options: Options) -> Rows:
    """The first sheet that holds tracks, read as its CSV would be: titles, units and all."""
    with refusing("cannot be read as a workbook"), text.open_bytes(path) as file:
        sheets = pd.read_excel(file, None, header=None, dtype=object, na_filter=False)
    refusals = []
    for name, sheet in sheets.items():
        content = sheet.map(escape).to_csv(header=False, index=False).encode()
        try:
            rows = read_delimited(content, replace(options, decimal=options.decimal or "."))
        except NotTracks as error:
            refusals.append(error)
            continue
        if others := [other for other in sheets if other != name and sheets[other].size]:
            rows.notes.append(f"{path}: read the sheet {name!r}, and not {columns.listed(others)}")
        return rows
    raise refusals[0]


def read_gpx(path: Path, options: Options) -> Rows:
    """Each track is an agent. Routes and waypoints are plans, not measurements."""
    with refusing("cannot be read as GPX"), text.open_bytes(path) as file:  # XML has its encoding
        tracks = ElementTree.fromstring(file.read().lstrip()).findall("{*}trk")
    names = [track.findtext("{*}name") for track in tracks]
    ids = names if 1 < len(names) == len(set(filter(None, names))) else range(len(tracks))
    points = [
        (
            point.findtext("{*}time"),
            name,
            point.get("lat"),
            point.get("lon"),
            point.findtext("{*}ele"),
        )
        for name, track in zip(ids, tracks, strict=True)
        for point in track.iterfind(".//{*}trkpt")
    ]
    table = pd.DataFrame(points, columns=["time", "id", "latitude", "longitude", "ele"])
    table["time"] = pd.to_datetime(table["time"], format="ISO8601", errors="coerce", utc=True)
    if table["time"].isna().all():
        raise NotTracks("it has no track point with a time; export the recording, not a route")
    table.index = pd.RangeIndex(1, len(table) + 1, name="point")
    rows = standardise(table, replace(options, decimal="."))
    return rows if len(tracks) > 1 else replace(rows, roles=rows.roles | {"id": []})


def read_edinburgh(path: Path, options: Options) -> Rows:
    """Lines of `TRACK.R1=[[x y t];[x y t]];`, in pixels."""
    points = []
    with text.open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.lstrip().startswith("TRACK"):
                with refusing(f"line {number} is not like TRACK.R1=[[x y t];[x y t]];"):
                    [(name, track)] = re.findall(r"^TRACK\.R(\d+)=\[(.*)\];?$", line.strip())
                    for point in track.split(";"):
                        x, y, time = map(float, point.strip("[] ").split())
                        points.append((number, time, name, x * PIXEL, y * PIXEL))
    return standardise(pd.DataFrame(points, columns=NUMBERED).set_index("line"), options)


def read_trajnet(path: Path, options: Options) -> Rows:
    """TrajNet++'s JSON lines. Its `scene` records are overlapping windows on one recording."""
    points = []
    with text.open_text(path) as file:
        for number, line in enumerate(file, 1):
            with refusing(f"line {number} is not like {TRAJNET}"):
                record = json.loads(line) if line.strip() else {"scene": {}}
                if "scene" not in record or "track" in record:
                    track = record["track"]
                    if track.get("prediction_number") is None:
                        points.append((number, track["f"], str(track["p"]), track["x"], track["y"]))
    return standardise(pd.DataFrame(points, columns=NUMBERED).set_index("line"), options)


def array_table(
    positions: ArrayLike, velocities: ArrayLike | None = None, headings: ArrayLike | None = None
) -> pd.DataFrame:
    """See `Tracks.from_arrays`."""
    values = _real(positions, "positions")
    widths = (2, 3, 4, 6) if velocities is None else (2, 3)
    if values.ndim not in (3, 4) or values.shape[-1] not in widths:
        raise InputError(
            f"the array has shape {values.shape}; it must be (scene, time, agent, value) or "
            "(time, agent, value), with values x, y[, z] and then perhaps vx, vy[, vz]"
        )
    width = values.shape[-1]
    check_size(values.size // width)
    names = PLANAR[:width] if width < 4 else PLANAR[: width // 2] + VELOCITY[: width // 2]
    cells = dict(zip(names, values.reshape(-1, width).T, strict=True))
    if velocities is not None:
        given = _real(velocities, "velocities", values.shape)
        cells.update(zip(VELOCITY, given.reshape(-1, width).T, strict=False))
    if headings is not None:
        cells["heading"] = _real(headings, "headings", values.shape[:-1]).ravel()
    scene, time, agent = np.indices((1, *values.shape[:-1])[-3:], dtype=np.int32).reshape(3, -1)
    table = pd.DataFrame({"scene": scene, "time": time, "id": agent} | cells, copy=False)
    return table[~np.isnan(values).all(axis=-1).ravel()]


def _real(values: ArrayLike, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    with refusing(f"{name} have unequal lengths; pad absent agents with NaN"):
        array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must be real numbers, not {array.dtype}")
    if shape not in (None, array.shape):
        raise InputError(f"{name} must have shape {shape}, not {array.shape}")
    return np.where(values.mask, np.nan, array) if np.ma.isMaskedArray(values) else array


def read_npy(path: Path, options: Options) -> Rows:
    with refusing("not a whole .npy array of numbers; write it with numpy.save"):
        array = np.lib.format.open_memmap(path, mode="r")
    table = array_table(array)
    return standardise(table if array.ndim == 4 else table.drop(columns="scene"), options)


FORMATS: dict[str, Callable[[Path, Options], Rows]] = {
    "csv": read_delimited,
    **{format: partial(read_delimited, format=format) for format in HEADERLESS},
    "ind": read_delimited,
    "edinburgh": read_edinburgh,
    "trajnet": read_trajnet,
    "gpx": read_gpx,
    "parquet": read_parquet,
    "xlsx": read_workbook,
    "amc": read_amc,
    "npy": read_npy,
}
# The extensions that are read in a folder, each with its format if that alone settles it.
SUFFIXES = dict.fromkeys([".csv", ".tsv", ".txt", ".dat", ".ndjson", ".jsonl"], "")
SUFFIXES |= {f".{format}": format for format in ("gpx", "parquet", "xlsx", "amc", "npy")}
SUFFIXES |= {".plt": "geolife"}


def read_file(path: Path, options: Options) -> Rows:
    return FORMATS[options.format or _recognise(path)](path, options)


def _recognise(path: Path) -> str:
    """A file's format, from its extension and its first lines."""
    suffix = extensions(path)[0]
    if format := "parquet" if path.is_dir() else SUFFIXES.get(suffix):
        return format
    if suffix == ".asf":
        raise InputError("a skeleton holds no motion; give the .amc files beside it")
    if suffix in (".xls", ".ods", ".npz", ".pkl", ".geojson", ".kml", ".tar"):
        raise InputError(f"{suffix} files are not read as tracks; save the table as CSV")
    head = [line.lstrip() for line in text.read_head(path) if line.strip()]
    if any(line.startswith(("TRACK.R", "Properties.R")) for line in head):
        return "edinburgh"
    if re.match(r"(<\?xml[^>]*>)?\s*<gpx\s", " ".join(head[:3])):
        return "gpx"
    return "trajnet" if head and head[0].startswith("{") else "csv"


def is_forecast(path: Path) -> bool:
    """Whether a table begins with the columns that `predict` writes."""
    format = SUFFIXES[extensions(path)[0]]
    with refusing("cannot be read as a table"), text.open_bytes(path) as file:
        if format == "parquet":
            import pyarrow.parquet

            names = pyarrow.parquet.read_schema(file).names
        elif format == "xlsx":
            names = list(pd.read_excel(file, nrows=0))
        else:
            names = re.split("[,\t]", file.readline(1000).decode(errors="replace").strip())
    written = "x y z latitude longitude altitude altitude_unit vx vy vz "
    written += "sample mode probability radius radius_z present"
    first = next((name for name in names[3:] if name not in written.split()), None)
    return names[:3] == ["scene", "time", "id"] and first == "observed"
