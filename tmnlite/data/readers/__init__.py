"""From the files that people have to `Tracks`.

formats.py  a file -> a table, with text.py or mocap.py
tables.py   a table -> `Rows`, with columns.py, cells.py, times.py and guesses.py
files.py    several files' rows -> one set
places.py   rows that are measurements, in metres
repair.py   rows in any order -> tracks
"""

import logging
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.data.readers.cells import typed
from tmnlite.data.readers.files import Paths, list_files, read_files, reading, together
from tmnlite.data.readers.formats import FORMATS, array_table, read_frame, recognise
from tmnlite.data.readers.places import settle
from tmnlite.data.readers.repair import build_tracks
from tmnlite.data.readers.rows import FILE, Options, Rows
from tmnlite.data.readers.times import unwind
from tmnlite.data.writing import stem
from tmnlite.errors import InputError

__all__ = ["FORMATS", "list_files", "read_tracks"]

log = logging.getLogger("tmnlite")


def read_tracks(data: Paths | pd.DataFrame | np.ndarray, options: Options, make: Any) -> Any:
    """See `read`. `make` is the class `Tracks`, which imports this package."""
    format = options.format
    if format is not None and format not in FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    files: list[Path] = []
    if isinstance(data, np.ndarray | pd.DataFrame):
        rows = read_frame(array_table(data) if isinstance(data, np.ndarray) else data, options)
    else:
        parts = read_files(data, lambda path: FORMATS[format or recognise(path)](path, options))
        files, rows = list(parts), together(parts, options.join)
        del parts
    count = len(rows.frame)
    with reading(files[0]) if len(files) == 1 else nullcontext():
        _sites(rows, options.separate_sites, stem(files[0]) if files else "0")
        unwind(rows)
        settle(rows, options)
        fields = build_tracks(rows, options.step)
    if files:
        fields |= {name: typed(fields[name]) for name in ("ids", "scene_names")}
    extra = {name: column.to_numpy()[fields["source"]] for name, column in rows.extra.items()}
    rows.frame = rows.extra = rows.frame[[]]  # only the labels are still needed
    tracks, found = make(
        **fields,
        extra=extra,
        step_given=options.step is not None,
        clock=rows.clock,
        projection=rows.projection,
        graph=rows.graph,
        source_rows=count,
    ).screened()
    for reason, at in found.items():
        rows.flag(reason, at)
    repairs = tracks.repairs | {reason: len(labels) for reason, labels in rows.flagged.items()}

    for note in dict.fromkeys(rows.notes):
        log.info(note)
    if counts := [f"{n:,} {name.replace('_', ' ')}" for name, n in repairs.items() if n]:
        log.info("repaired: %s", ", ".join(counts))
    return replace(tracks, repairs=repairs, left_out=_lines(rows.flagged, files))


def _sites(rows: Rows, separate: bool, file: str) -> None:
    """Put each row's site among the other columns, and see that no scene spans two sites."""
    frame = rows.frame
    if "site" not in frame and not separate:
        return
    scene = frame.get("scene", pd.Series(file, frame.index, "category")).cat.rename_categories(str)
    site = frame.pop("site").astype("category") if "site" in frame else scene
    site, of_scene = site.cat.rename_categories(str), scene.cat.codes.to_numpy()
    if site.hasnans:  # it is enough to name a scene's site once
        site = site.astype(object).groupby(of_scene).ffill()
        site = site.fillna(site.groupby(of_scene).bfill())
        site = site.fillna(scene.astype(object)).astype("category")
    if (site.groupby(of_scene).nunique() > 1).any():
        both = site.astype("string") + "/" + scene.astype("string")
        frame["scene"] = scene = both.astype("category") if scene.nunique() > 1 else site
    rows.extra = rows.extra.assign(site=(scene if separate else site).array)


def _lines(flagged: dict[str, np.ndarray], files: list[Path]) -> pd.DataFrame:
    labels = np.concatenate([np.zeros(0, np.int64), *flagged.values()])
    reason = np.repeat(np.arange(len(flagged)), [len(rows) for rows in flagged.values()])
    return pd.DataFrame(
        {
            "reason": pd.Categorical.from_codes(reason.astype(int), list(flagged)),
            "file": pd.Categorical.from_codes(labels // FILE, list(map(str, files)) or [""]),
            "line": labels % FILE,
        }
    )
