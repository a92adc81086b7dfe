"""Writing tables in the format that a file's name asks for. Users' text stays text."""

import bz2
import gzip
import json
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tmnlite.arrays import Array
from tmnlite.data.projection import METRES_PER
from tmnlite.errors import InputError
from tmnlite.files import PathLike, atomic_write

# What a spreadsheet would run. Apostrophes that the text already had count too, so that
# adding one and removing one are exact inverses.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
LABELS = ("scene", "id", "sender", "receiver")  # columns that are names, even if numbers
SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".dat": ",", ".tsv": "\t"}
COMPRESSORS: dict[str, Any] = {
    ".gz": partial(gzip.open, compresslevel=3),  # a tenth larger than level 9, in a tenth the time
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
SHEET_ROWS = 2**20 - 1  # below the header


def escape(cell: Any) -> Any:
    """Put an apostrophe before text that would run as a formula."""
    return "'" + cell if isinstance(cell, str) and FORMULA.match(cell) else cell


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def extensions(path: PathLike) -> tuple[str, str]:
    """Those that name a file's format and its compression, as (".csv", ".gz") or (".csv", "")."""
    name = Path(Path(path).name.lower())
    if name.suffix in (*COMPRESSORS, ".zip"):
        return Path(name.stem).suffix, name.suffix
    return name.suffix, ""


def stem(path: Path) -> str:
    """A file's name without its extensions."""
    return path.name[: len(path.name) - len("".join(extensions(path)))]


def check_table(path: PathLike, geographic: bool = True) -> None:
    """Refuse a name that asks for a format in which the table cannot be written."""
    kind, packed = extensions(path)
    if kind not in SEPARATORS and (packed or kind not in (".parquet", ".xlsx", ".geojson")):
        raise InputError(
            f"cannot write {path}: tables are not written as {kind}{packed}; end the name in "
            ".csv or .tsv (perhaps with .gz, .bz2, .xz or .zip), .parquet, .xlsx or .geojson"
        )
    if kind == ".geojson" and not geographic:
        raise InputError(f"cannot write {path}: GeoJSON needs latitude and longitude; use .csv")
    if kind == ".xlsx" and not find_spec("openpyxl"):
        raise InputError(f"cannot write {path}: workbooks need `pip install 'tmnlite[formats]'`")


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a table, whole or not at all, in the format that the name's extension says."""
    check_table(path, {"latitude", "longitude"} <= set(frame))
    kind = extensions(path)[0]
    if kind == ".xlsx" and len(frame) > SHEET_ROWS:
        raise InputError(f"cannot write {path}: a sheet holds {SHEET_ROWS:,} rows; use .csv")
    writers = {".parquet": _write_parquet, ".xlsx": _write_workbook, ".geojson": _write_geojson}
    with atomic_write(path) as draft:
        writers.get(kind, _write_text)(frame.rename(columns=str), draft)


def _write_text(frame: pd.DataFrame, path: Path) -> None:
    kind, packed = extensions(path)
    with ExitStack() as opened:
        if packed == ".zip":
            archive = opened.enter_context(zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED))
            file = archive.open(stem(path) + (kind or ".csv"), "w", force_zip64=True)
        else:
            file = COMPRESSORS.get(packed, open)(path, "wb")
        write_text(frame, opened.enter_context(file), SEPARATORS[kind])


def write_text(frame: pd.DataFrame, file: Any, separator: str = ",", header: bool = True) -> None:
    """Add a table's lines to a binary file."""
    import pyarrow.csv  # which formats numbers ten times faster than pandas

    names = pd.DataFrame(columns=list(map(escape, frame)))
    columns = []
    for name, column in frame.items():
        is_number = column.dtype.kind in "iu" or (column.dtype.kind == "f" and name not in LABELS)
        columns.append(pa.array(column) if is_number else _text(column, escape))
    words = (c.dictionary.to_pylist() for c in columns if isinstance(c, pa.DictionaryArray))
    quoted = any(re.search(f'[{separator}"\r\n]', "".join(some)) for some in words)
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="needed" if quoted else "none"
    )
    file.write(names.to_csv(sep=separator, index=False, lineterminator="\n").encode() * header)
    pyarrow.csv.write_csv(pa.table(columns, names=list(frame)), file, options)


def _text(column: pd.Series, change: Any = lambda cell: cell) -> pa.Array:
    """A column as text, each distinct value being spelled once. Empty cells stay empty."""
    if column.dtype.kind == "M":
        return _dates(column)
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # cells that hold lists
        codes, distinct = pd.factorize(column.map(str, na_action="ignore"))
    if column.dtype.kind == "m":
        distinct = distinct.astype(str).str.removeprefix("0 days ")
    words = pa.array([str(change(cell)) for cell in distinct.tolist()], pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), words)


def _dates(column: pd.Series) -> pa.Array:
    """ISO 8601, with no more decimals than the column needs."""
    import pyarrow.compute

    local = column.dt.tz_localize(None)
    units = (unit for unit in ("s", "ms", "us") if local.dt.floor(unit).equals(local))
    text = pa.array(local.dt.as_unit(next(units, "ns"))).cast(pa.string())
    if column.dt.tz is None:
        return text
    minutes = (local - column.dt.tz_convert(None)) / pd.Timedelta(minutes=1)
    offset = _text(minutes, lambda m: f"{'+-'[m < 0]}{abs(m) // 60:02.0f}:{abs(m) % 60:02.0f}")
    return pyarrow.compute.binary_join_element_wise(text, offset.cast(pa.string()), "")


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    mixed = [name for name in frame if "mixed" in pd.api.types.infer_dtype(frame[name])]
    frame.astype(dict.fromkeys(mixed, "string")).to_parquet(path, index=False)


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("tracks")

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, value)
        text.data_type = "s"  # never a formula
        return text

    columns = []
    for name, column in frame.items():
        # A sheet's numbers have 15 digits, and its dates no zone.
        is_number = column.dtype.kind in "iuf" and (name not in LABELS or column.abs().max() < 1e15)
        values = (pa.array(column) if is_number else _text(column)).to_pylist()
        columns.append([name, *values])
        if not is_number and re.search("[\0-\b\v\f\x0e-\x1f]", "".join(filter(None, columns[-1]))):
            raise InputError(f"a workbook cannot hold the control characters in {name!r}; use .csv")
    for row in zip(*columns, strict=True):
        sheet.append(list(map(cell, row)))
    book.save(path)


def _write_geojson(frame: pd.DataFrame, path: Path) -> None:
    others = [name for name in frame if frame[name].dtype.kind not in "iufb"]
    plain = frame.assign(**{name: _text(frame[name]).to_pylist() for name in others})
    collection = {"type": "FeatureCollection", "features": list(features(plain))}
    path.write_text(json.dumps(collection, ensure_ascii=False), encoding="utf-8")


# A geographic track table as GeoJSON features (RFC 7946).

KEYS = ("scene", "id", "mode", "sample")  # rows that share these make one line
PLACE = ("longitude", "latitude", "altitude")
BEARINGS = np.linspace(360, 0, 32, endpoint=False)  # of a disc's corners: anticlockwise
WIDEST = 1e7  # metres; a wider disc could hold both poles


def features(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """A line for each agent, and for each of its modes or samples; then a forecast's discs.

    A column that changes along any line is a list, with a value for each row. Others are single.
    """
    places = table.filter(PLACE).to_numpy(float, copy=True)
    if "altitude" in table:
        metres = table["altitude_unit"].map(METRES_PER).to_numpy(float)
        places[:, 2] *= metres
        if "radius_z" in table:
            table = table.assign(radius_z=table["radius_z"] * metres)
    table = table.drop(columns=[*PLACE, "altitude_unit"], errors="ignore")
    # A forecast's `mode` numbers its futures, whereas a log's may say how someone travelled.
    keys = [key for key in KEYS if key in table]
    keys = keys if table.duplicated(["scene", "id", "time"]).any() else keys[:2]
    lines = table.groupby(keys, sort=False, dropna=False)
    changes = lines.nunique(dropna=False).max() > 1
    changes["time"] = True
    known = table.notna() & ~table.isin([np.inf, -np.inf])
    cells = dict(zip(table, table.astype(object).where(known, None).to_numpy().T, strict=True))
    for rows in sorted(lines.indices.values(), key=lambda rows: rows[0]):
        properties = {
            name: values[rows].tolist() if changes.get(name) else values[rows[0]]
            for name, values in cells.items()
        }
        parts = _cut(places[rows])
        line = _geometry("Point", parts[0]) if len(rows) == 1 else _geometry("LineString", parts)
        yield {"type": "Feature", "geometry": line, "properties": properties}

    if {"radius", "observed"} <= set(table):  # a forecast with regions
        rows = np.flatnonzero(table["radius"].between(0, WIDEST, "neither"))
        for row, rim in zip(
            rows, _rims(places[rows], table["radius"].to_numpy()[rows]), strict=True
        ):
            properties = {name: values[row] for name, values in cells.items()}
            yield {"type": "Feature", "geometry": _polygon(rim), "properties": properties}


def _geometry(kind: str, parts: list[Any]) -> dict[str, Any]:
    if len(parts) == 1:
        return {"type": kind, "coordinates": parts[0]}
    return {"type": f"Multi{kind}", "coordinates": parts}


def _rims(centres: Array, radii: Array) -> Array:
    """(discs, corners + 1, 2) closed rings on the ellipsoid."""
    import pyproj

    bearings = np.append(BEARINGS, BEARINGS[0])
    start: Any = np.broadcast_arrays(centres[:, :1], centres[:, 1:2], bearings, radii[:, None])
    return np.stack(pyproj.Geod(ellps="WGS84").fwd(*start)[:2], axis=-1).round(8)


def _polygon(rim: Array) -> dict[str, Any]:
    if np.ptp(rim[:, 0]) < 180 or len(parts := _cut(rim)) == 1:
        return _geometry("Polygon", [[rim.tolist()]])
    rings = [parts[-1] + parts[0][1:], *parts[1:-1]]
    if len(rings) == 1:  # cut only once, it goes round a pole: eastwards, if that is the north
        side = rings[0][-1][0]
        rings[0] += [[side, side / 2], [-side, side / 2]]
    return _geometry("Polygon", [[ring + ring[:1]] for ring in rings])


def _cut(places: Array) -> list[list[Any]]:
    """A line, cut where it crosses the 180th meridian, so that no map draws it round the world."""
    cuts = np.flatnonzero(np.abs(np.diff(places[:, 0])) > 180) + 1
    parts = [part.tolist() for part in np.split(places, cuts)]
    for before, after in pairwise(parts):
        last, first = np.array(before[-1]), np.array(after[0])
        near, far = 180 - abs(last[0]), 180 - abs(first[0])
        crossing = (last + (first - last) * near / (near + far or 1))[1:].tolist()
        before.append([np.copysign(180, last[0]), *crossing])
        after.insert(0, [np.copysign(180, first[0]), *crossing])
    return parts
