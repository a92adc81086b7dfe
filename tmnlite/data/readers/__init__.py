"""From the files that people have to `Tracks`.

formats.py   a file -> a table, with layout.py and text.py, mocap.py or arrays.py
rows.py      a table -> numbers under the track table's names, with columns.py, cells.py, dates.py
files.py     several files' rows -> one set
repair.py    rows in any order -> Tracks
"""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd

from tmnlite.data.readers.arrays import array_table
from tmnlite.data.readers.cells import typed
from tmnlite.data.readers.columns import listed, parse_columns
from tmnlite.data.readers.files import Paths, join, list_files, reading
from tmnlite.data.readers.formats import FORMATS, recognise
from tmnlite.data.readers.repair import build_tracks, check_radians
from tmnlite.data.readers.rows import Options, Rows, standardise
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError

__all__ = ["FORMATS", "list_files", "read"]

log = logging.getLogger("tmnlite")


def read(
    paths: Paths | pd.DataFrame | np.ndarray,
    format: str | None = None,
    columns: Mapping[str, str] | str | None = None,
    step: float | None = None,
    *,
    altitude_unit: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
) -> Tracks:
    """Read tracks from files or folders, a DataFrame, or an array of (scene, time, agent, value).

    format: one of FORMATS; by default it is recognised for each file.
    columns: roles and their columns, as {"x": "east"} or "x=east,time=tick".
    step: the time between steps, in the data's unit (seconds for dates); by default inferred.
    altitude_unit: "m", "ft" or "km", where the table does not settle it.
    date_format: as for `strptime`, where dates are ambiguous or unusual.
    decimal: "." or ",", where a number such as 1,234 is ambiguous.
    """
    if format is not None and format not in FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    if step is not None and not (isinstance(step, Real) and 0 < float(step) < np.inf):
        raise InputError(f"the step must be a positive number, not {step!r}")
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be . or , and not {decimal!r}")
    options = Options(parse_columns(columns), altitude_unit, date_format, decimal)

    if isinstance(paths, np.ndarray):
        paths = array_table(paths)
    if isinstance(paths, pd.DataFrame):
        return _finish(standardise(_flat(paths), options), step, options)
    files = list_files(paths)
    rows = join({path: _read_file(path, format, options) for path in files})
    with reading(files[0]) if len(files) == 1 else nullcontext():
        tracks = _finish(rows, step, options)
    return replace(tracks, ids=typed(tracks.ids), scene_names=typed(tracks.scene_names))


def _read_file(path: Path, format: str | None, options: Options) -> Rows:
    with reading(path):
        return FORMATS[format or recognise(path)](path, options)


def _finish(rows: Rows, step: float | None, options: Options) -> Tracks:
    tracks = build_tracks(rows, step)
    if "heading" not in options.columns:
        check_radians(tracks)
    if tracks.extra:
        log.info("other columns: %s; --columns gives one a role", listed(list(tracks.extra)))
    if repairs := [f"{n:,} {name.replace('_', ' ')}" for name, n in tracks.repairs.items() if n]:
        log.info("repaired: %s", ", ".join(repairs))
    return tracks


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """A DataFrame with text for column names, and any named index among its columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    return (
        (frame.reset_index(levels) if levels else frame).reset_index(drop=True).rename(columns=str)
    )
