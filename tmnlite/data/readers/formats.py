"""Each file format, read into a table. Adding one takes a function and a line in FORMATS."""

import json
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tmnlite.data.readers import mocap
from tmnlite.data.readers.arrays import array_table
from tmnlite.data.readers.cells import NotTracks
from tmnlite.data.readers.columns import listed
from tmnlite.data.readers.delimited import HEADERLESS, read_delimited, read_ind
from tmnlite.data.readers.layout import open_bytes, open_text, read_head
from tmnlite.data.readers.rows import Options, Rows, check_size
from tmnlite.data.readers.tables import standardise
from tmnlite.data.writing import escape, extensions
from tmnlite.errors import InputError

EDINBURGH_PIXEL = 0.0247  # metres


def read_frame(frame: pd.DataFrame, options: Options) -> Rows:
    """A DataFrame, with any named index among its columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    flat = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    return standardise(flat.rename(columns=str), options)


@contextmanager
def _library(what: str) -> Iterator[None]:
    """Turn a library's absence, or any of its many errors over a damaged file, into one line."""
    try:
        yield
    except ImportError:
        raise NotTracks(f"reading {what} needs `pip install 'tmnlite[formats]'`") from None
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
    with _library("GPX"), open_text(path) as file:
        import gpxpy

        tracks = gpxpy.parse(file.read()).tracks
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
    if re.match(r"(<\?xml[^>]*>)?\s*<gpx\s", " ".join(head[:3])):
        return "gpx"
    return "trajnet" if head and head[0].startswith("{") else "csv"


def is_forecast(path: Path) -> bool:
    """Whether a table begins with the columns that `predict` writes."""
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
    written += "sample mode probability radius radius_z present"
    first = next((name for name in names[3:] if name not in written.split()), None)
    return names[:3] == ["scene", "time", "id"] and first == "observed"
