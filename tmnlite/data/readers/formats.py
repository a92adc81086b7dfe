"""Each file format, read into a table. Adding one takes a function and a line in FORMATS."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tmnlite.data.readers import mocap
from tmnlite.data.readers.arrays import array_table
from tmnlite.data.readers.columns import TRACK_ROLES, track_roles
from tmnlite.data.readers.layout import find_layout, open_text, read_head
from tmnlite.data.readers.rows import Options, Rows, standardise
from tmnlite.data.readers.text import read_table
from tmnlite.errors import InputError

ETH_COLUMNS = ["time", "id", "x", "y"]
TRAJAIR_COLUMNS = ["time", "id", "x", "y", "z", "wind_x", "wind_y"]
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


def read_delimited(path: Path, options: Options, names: list[str] | None = None) -> Rows:
    """A table with a header; or without one, if `names` or its width says what the columns are."""
    known = [name for aliases in TRACK_ROLES.values() for name in aliases]
    layout = find_layout(read_head(path), [*known, *options.columns.values()])
    width = len(layout.names)
    if layout.has_header:
        if {"recordingId", "xCenter", "heading"} <= set(layout.names):
            options = _with_ind_columns(options, layout.names)
    elif names or not options.columns:
        names = names or (TRAJAIR_COLUMNS if (width, layout.separator) == (7, " ") else ETH_COLUMNS)
        if width != len(names):
            raise InputError(
                f"{width} columns with no header, where {', '.join(names)} were expected; "
                "add a header, or number them with --columns time=1,id=2,x=3,y=4"
            )
        layout = replace(layout, names=names)
    roles = track_roles(layout.names, options.columns)
    labels = roles.get("scene", []) + roles.get("id", [])
    labels += roles["time"] if options.date_format else []
    decimal = options.decimal or layout.decimal
    table = read_table(path, replace(layout, decimal=decimal), labels)
    return standardise(table, replace(options, decimal=decimal))


def _with_ind_columns(options: Options, names: list[str]) -> Options:
    columns = {role: name for role, name in IND_COLUMNS.items() if name in names}
    if "heading" in options.columns:
        del columns["heading_degrees"]
    return replace(options, columns=columns | options.columns)


def read_ind(path: Path, options: Options) -> Rows:
    """inD's NN_tracks.csv, whose headings are in degrees."""
    return read_delimited(path, _with_ind_columns(options, list(IND_COLUMNS.values())))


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
    return standardise(pd.DataFrame(list(rows.values()), index, ETH_COLUMNS), options)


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
    "eth": lambda path, options: read_delimited(path, options, ETH_COLUMNS),
    "trajair": lambda path, options: read_delimited(path, options, TRAJAIR_COLUMNS),
    "ind": read_ind,
    "edinburgh": read_edinburgh,
    "trajnet": read_trajnet,
    "amc": read_amc,
    "npy": read_npy,
}


def recognise(path: Path) -> str:
    """A file's format, from its extension and its first lines."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".amc", ".npy"):
        return suffix[1:]
    if suffix == ".asf":
        raise InputError("a skeleton holds no motion; give the .amc files beside it")
    if suffix in (".xlsx", ".xls", ".ods", ".parquet", ".npz", ".pkl", ".zip"):
        raise InputError(f"{suffix} files are not read as tracks; save the table as CSV")
    head = [line.lstrip() for line in read_head(path) if line.strip()]
    if any(line.startswith(("TRACK.R", "Properties.R")) for line in head):
        return "edinburgh"
    return "trajnet" if head and head[0].startswith("{") else "csv"
