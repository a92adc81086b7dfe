"""Each file format, read into a table. Adding one takes a function and a line in FORMATS."""

import json
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice, permutations
from pathlib import Path

import numpy as np
import pandas as pd

from tmnlite.data.readers import mocap
from tmnlite.data.readers.arrays import array_table
from tmnlite.data.readers.cells import NUMBER, NotTracks
from tmnlite.data.readers.columns import REPORTS, TRACK_ROLES, listed, track_roles
from tmnlite.data.readers.layout import Layout, find_layout, open_bytes, open_text, read_head, split
from tmnlite.data.readers.rows import Options, Rows, check_size, successive
from tmnlite.data.readers.tables import standardise
from tmnlite.data.readers.text import read_table
from tmnlite.data.writing import escape, extensions
from tmnlite.errors import InputError

# The columns of the formats that have no header.
_HEADERLESS = {
    "eth": "time id x y",
    "petrack": "id time x y z",
    "trajair": "time id x y z wind_x wind_y",
    "sdd": "id xmin ymin xmax ymax time lost occluded generated class",
    "mot": "time id bb_left bb_top bb_width bb_height confidence class visibility",
    "ngsim": "id time Total_Frames Global_Time x y Global_X Global_Y v_Length v_Width v_Class "
    "v_Vel v_Acc Lane_ID Preceding Following Space_Headway Time_Headway",
    "geolife": "latitude longitude unused altitude_ft days date time",
}
HEADERLESS = {format: names.split() for format, names in _HEADERLESS.items()}
IND_COLUMNS = {
    "scene": "recordingId",
    "time": "frame",
    "id": "trackId",
    "x": "xCenter",
    "y": "yCenter",
    "vx": "xVelocity",
    "vy": "yVelocity",
    "heading_degrees": "heading",
}
EDINBURGH_PIXEL = 0.0247  # metres
GEOLIFE_NO_ALTITUDE = -777
KNOWN = [name for role, names in TRACK_ROLES.items() if role not in REPORTS for name in names]


def read_frame(frame: pd.DataFrame, options: Options) -> Rows:
    """A DataFrame, with any named index among its columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    flat = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    return standardise(flat.rename(columns=str), options)


def read_delimited(path: Path, options: Options, format: str | None = None) -> Rows:
    """A table with a header; or without one, if `format` or its shape says what the columns are."""
    head = read_head(path)
    layout = find_layout(head, [*KNOWN, *options.columns.values()])
    if layout.has_header:
        if {"recordingId", "xCenter", "heading"} <= set(layout.names):
            options = _with_ind_columns(options, layout.names)
    elif not any(name[:1].isdigit() for name in options.columns.values()):
        format = format or _by_shape(path, layout, split(head[layout.skip], layout.separator))
        layout = replace(layout, names=_names_of(format, len(layout.names)))
    roles = track_roles(layout.names, options.columns)
    labels = [name for role in ("site", "scene", "id") for name in roles.get(role, [])]
    labels += roles["time"] if options.date_format else []
    options = replace(options, decimal=options.decimal or layout.decimal, units=layout.units)
    layout = replace(layout, decimal=options.decimal)
    table = read_table(path, layout, labels)
    if format == "geolife" and "altitude_ft" in table:
        table = table.drop(columns=["unused", "days"]).replace(
            {"altitude_ft": GEOLIFE_NO_ALTITUDE}, np.nan
        )
    rows = standardise(table, options)
    if (
        rows.id_column
        and rows.id_column not in labels
        and table[rows.id_column].dtype != "category"
    ):
        # The ids were found by their values, as numbers. Parse them again, as they are spelled.
        rows = standardise(read_table(path, layout, [*labels, rows.id_column]), options)
    if format in ("petrack", "sdd", "mot", "ngsim") and not layout.has_header:
        rows.notes.append(f"there is no header, and the columns are taken as in --format {format}")
    return rows


def _by_shape(path: Path, layout: Layout, first: list[str]) -> str:
    """The format of a table with no header, from its width and its first rows."""
    shape = len(layout.names), layout.separator
    if shape[0] in (4, 5) and _id_is_first(path, layout):
        return "petrack"
    if shape == (10, " ") and not NUMBER.fullmatch(first[-1]):
        return "sdd"
    if shape in [(9, ","), (10, ",")] and re.match(
        r"\d+,-?\d+(,-?[\d.]+){2}(,[\d.]+){2},", ",".join(first)
    ):
        return "mot"
    if shape == (7, ",") and ":" in first[-1]:
        return "geolife"
    return {(7, " "): "trajair", (18, " "): "ngsim"}.get(shape, "eth")


def _id_is_first(path: Path, layout: Layout) -> bool:
    """Whether id, frame, x, y gives much shorter steps than frame, id, x, y."""
    with open_text(path) as file:
        lines = [split(line, layout.separator) for line in islice(file, layout.skip, 3000)]
    try:
        table = np.array([cells[:4] for cells in lines if len(cells) >= 4], float).reshape(-1, 4)
    except ValueError:
        return False
    steps = []
    for time, owner in permutations(table[:, :2].T):
        earlier, later = successive(time, pd.factorize(owner)[0])
        steps.append(np.abs(table[later, 2:] - table[earlier, 2:]).sum(axis=1))
    return min(map(len, steps)) >= 10 and np.median(steps[1]) < np.median(steps[0]) / 5


def _names_of(format: str, width: int) -> list[str]:
    names = HEADERLESS[format]
    if format == "petrack" and width == 4:
        return names[:4]
    if format == "mot" and width in (6, 7, 8, 10):  # results end in a place, which is mostly -1
        return [*names[:7], "world_x", "world_y", "world_z"][:width]
    if width != len(names):
        raise NotTracks(
            f"{width} columns with no header, where {', '.join(names)} were expected; "
            "add a header, or number them with --columns time=1,id=2,x=3,y=4"
        )
    return names


def _with_ind_columns(options: Options, names: list[str]) -> Options:
    columns = {role: name for role, name in IND_COLUMNS.items() if name in names}
    if "heading" in options.columns:
        del columns["heading_degrees"]
    return replace(options, columns=columns | options.columns)


def read_ind(path: Path, options: Options) -> Rows:
    """inD's NN_tracks.csv, whose headings are in degrees."""
    return read_delimited(path, _with_ind_columns(options, list(IND_COLUMNS.values())))


@contextmanager
def _library(what: str) -> Iterator[None]:
    """Turn a library's absence, or any of its many errors over a damaged file, into one line."""
    try:
        yield
    except ImportError:
        raise NotTracks(f"reading {what} needs `pip install tmnlite[formats]`") from None
    except (InputError, OSError, UnicodeError):
        raise
    except Exception as error:
        raise InputError(
            f"cannot be read as {what}: {' '.join(str(error).split())[:200]}"
        ) from None


def read_parquet(path: Path, options: Options) -> Rows:
    with _library("Parquet"), open_bytes(path) as file:
        import pyarrow.parquet

        parquet = pyarrow.parquet.ParquetFile(file)
        check_size(parquet.metadata.num_rows)
        frame = parquet.read(use_threads=False).to_pandas()
    return read_frame(frame, options)


def read_workbook(path: Path, options: Options) -> Rows:
    """The first sheet that holds tracks, read as its CSV would be: titles, units and all."""
    with _library("a workbook"), open_bytes(path) as file:
        sheets = pd.read_excel(file, None, header=None, dtype=object, na_filter=False)
    refusals = []
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "sheet.csv")
        for name, sheet in sheets.items():
            sheet.map(escape).to_csv(text, header=False, index=False)
            try:
                rows = read_delimited(text, replace(options, decimal=options.decimal or "."))
            except NotTracks as error:
                refusals.append(error)
                continue
            if others := [other for other in sheets if other != name and sheets[other].size]:
                rows.notes.append(f"{path}: read the sheet {name!r}, and not {listed(others)}")
            return rows
    raise refusals[0]


def read_gpx(path: Path, options: Options) -> Rows:
    """Each track is an agent. Routes and waypoints are plans, not measurements."""
    with _library("GPX"), open_bytes(path) as file:
        import gpxpy

        tracks = gpxpy.parse(file).tracks
    names = [track.name for track in tracks]
    ids = names if 1 < len(names) == len(set(filter(None, names))) else range(len(tracks))
    points = [
        (point.time, name, point.latitude, point.longitude, point.elevation)
        for name, track in zip(ids, tracks, strict=True)
        for point in track.walk(only_points=True)
    ]
    table = pd.DataFrame(points, columns=["time", "id", "latitude", "longitude", "ele"])
    if table["time"].isna().all():
        raise NotTracks("it has no track point with a time; export the recording, not a route")
    table.index = pd.RangeIndex(1, len(table) + 1, name="point")
    rows = standardise(table.assign(time=pd.to_datetime(table["time"], utc=True)), options)
    return replace(rows, id_column="id" if len(tracks) > 1 else None)


def read_edinburgh(path: Path, options: Options) -> Rows:
    """Lines of `TRACK.R1=[[x y t];[x y t]];`, in pixels."""
    ids, points, lines = [], [], []
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not line.lstrip().startswith("TRACK"):
                continue
            track = re.fullmatch(r"TRACK\.R(\d+)=\[(.*)\];?", line.strip())
            rows = [point.strip("[] ").split() for point in track[2].split(";")] if track else []
            if not track or any(len(row) != 3 for row in rows):
                raise InputError(f"line {number} is not of the form TRACK.R1=[[x y t];[x y t]];")
            ids += [track[1]] * len(rows)
            lines += [number] * len(rows)
            points += rows
    table = pd.DataFrame(points, columns=["x", "y", "time"], index=pd.Index(lines, name="line"))
    try:
        table = table.astype(np.float64)
    except ValueError as error:
        raise InputError(f"a point of a TRACK line is not three numbers: {error}") from None
    table[["x", "y"]] *= EDINBURGH_PIXEL
    return standardise(table.assign(id=ids), options)


def read_trajnet(path: Path, options: Options) -> Rows:
    """TrajNet++'s JSON lines. Its `scene` records are overlapping windows on one recording."""
    rows = {}
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line) if line.strip() else {"scene": {}}
                if "scene" not in record or "track" in record:
                    track = record["track"]
                    if track.get("prediction_number") is None:
                        rows[number] = (track["f"], str(track["p"]), track["x"], track["y"])
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                raise InputError(
                    f'line {number} is not like {{"track": {{"f": 0, "p": 1, "x": 0.5, "y": 2}}}}'
                ) from None
    index = pd.Index(list(rows), name="line")
    return standardise(pd.DataFrame(list(rows.values()), index, HEADERLESS["eth"]), options)


def read_amc(path: Path, options: Options) -> Rows:
    """Motion capture: each joint is an agent, and the skeleton is the graph."""
    table, bones = mocap.read_motion(path)
    return replace(standardise(table, options), graph=bones)


def read_npy(path: Path, options: Options) -> Rows:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError:
        raise InputError("not a whole .npy array of numbers; write it with numpy.save") from None
    table = array_table(array)
    return standardise(table if array.ndim == 4 else table.drop(columns="scene"), options)


FORMATS: dict[str, Callable[[Path, Options], Rows]] = {
    "csv": read_delimited,
    **{format: partial(read_delimited, format=format) for format in HEADERLESS},
    "ind": read_ind,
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


def recognise(path: Path) -> str:
    """A file's format, from its extension and its first lines."""
    suffix = extensions(path)[0]
    if format := SUFFIXES.get(suffix):
        return format
    if suffix == ".asf":
        raise InputError("a skeleton holds no motion; give the .amc files beside it")
    if suffix in (".xls", ".ods", ".npz", ".pkl", ".geojson", ".kml", ".tar"):
        raise InputError(f"{suffix} files are not read as tracks; save the table as CSV")
    head = [line.lstrip() for line in read_head(path) if line.strip()]
    if any(line.startswith(("TRACK.R", "Properties.R")) for line in head):
        return "edinburgh"
    if any("<gpx" in line for line in head):
        return "gpx"
    return "trajnet" if head and head[0].startswith("{") else "csv"


def is_forecast(path: Path) -> bool:
    """Whether a table has just the columns that `predict` writes."""
    format = SUFFIXES[extensions(path)[0]]
    with _library("a table"), open_bytes(path) as file:
        if format == "parquet":
            import pyarrow.parquet

            names = pyarrow.parquet.read_schema(file).names
        elif format == "xlsx":
            names = list(pd.read_excel(file, nrows=0))
        else:
            names = re.split("[,\t]", file.readline(1000).decode(errors="replace").strip())
    written = "x y z latitude longitude altitude altitude_unit vx vy vz "
    written += "sample mode probability radius radius_z present observed"
    rest = set(names[3:])
    return (
        names[:3] == ["scene", "time", "id"] and "observed" in rest and rest <= set(written.split())
    )
