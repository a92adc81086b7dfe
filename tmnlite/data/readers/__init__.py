"""From the files that people have to `Tracks`.

formats.py  a file -> a table, with text.py or mocap.py
tables.py   a table -> `Rows`, with columns.py and cells.py
here        several files' rows -> one set
places.py   rows that are measurements, in metres
repair.py   rows in any order -> tracks
feed.py     the same for a table that arrives in pieces
"""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.data.projection import METRES_PER
from tmnlite.data.readers import formats
from tmnlite.data.readers.cells import NotTracks, typed, unwind
from tmnlite.data.readers.places import settle
from tmnlite.data.readers.repair import build_tracks
from tmnlite.data.readers.rows import FILE, Options, Rows, check_size
from tmnlite.data.writing import extensions, stem
from tmnlite.errors import InputError, log

MAX_BYTES = 10 * 10**9
DEPTH = 4  # of the folders within a folder that are searched
PARTITIONS = "*=*/**/*.parquet"  # the files of one table, as id=7/part.parquet
# The names of files that describe the data, and may look like tracks.
NOTES = re.compile(r"(?i:^(readme|licen[cs]e)\.txt$|(^|[^a-z])meta.?(data)?\.)|[a-z]Meta\.")

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]


def read_tracks(data: Paths | pd.DataFrame | np.ndarray, options: Options, make: Any) -> Any:
    """See `read`. `make` is the class `Tracks`, which imports this package."""
    if options.format not in (None, *formats.FORMATS):
        raise InputError(
            f"unknown format {options.format!r}; choose from {', '.join(formats.FORMATS)}"
        )
    files: list[Path] = []
    if isinstance(data, np.ndarray | pd.DataFrame):
        rows = formats.read_frame(data, options)
    else:
        parts = _read_files(data, options)
        files, rows = list(parts), together(parts, options.join)
        del parts
    count = len(rows.frame)
    with reading(files[0]) if len(files) == 1 else nullcontext():
        _sites(rows, options.separate_sites, stem(files[0]) if files else "0")
        unwind(rows)
        settle(rows, options)
        tracks, faults = build_tracks(rows, options.step, make).screened()
    if files:
        tracks = replace(tracks, ids=typed(tracks.ids), scene_names=typed(tracks.scene_names))
    for reason, at in faults.items():
        rows.flag(reason, at)
    repairs = tracks.repairs | {reason: len(labels) for reason, labels in rows.flagged.items()}

    for note in dict.fromkeys(rows.notes):
        log.info(note)
    if counts := [f"{n:,} {name.replace('_', ' ')}" for name, n in repairs.items() if n]:
        log.info("repaired: %s", ", ".join(counts))
    return replace(tracks, repairs=repairs, left_out=_lines(rows.flagged, files), source_rows=count)


def _sites(rows: Rows, separate: bool, file: str) -> None:
    """Put each row's site among the other columns, and see that no scene spans two sites."""
    frame = rows.frame
    if "site" not in frame and not separate:
        return
    scene = frame.get("scene", pd.Series(file, frame.index, "category")).cat.rename_categories(str)
    site = frame.pop("site").astype("category") if "site" in frame else scene
    site, of_scene = site.cat.rename_categories(str), scene.cat.codes.to_numpy()
    if site.hasnans:  # it is enough to name a scene's site once
        site = site.astype(object).groupby(of_scene).ffill().groupby(of_scene).bfill()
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


# Files and folders


def _read_files(paths: Paths, options: Options) -> dict[Path, Rows]:
    """Each file's rows. In a folder, a file that is no table of tracks is skipped and named."""
    parts: dict[Path, Rows] = {}
    for path in map(Path, [paths] if isinstance(paths, str | PathLike) else paths):
        with reading(path):
            if not path.is_dir() or any(path.glob(PARTITIONS)):
                parts[path] = formats.read_file(path, options)
                continue
        parts |= _read_folder(path, options)
    if not parts:
        raise InputError("no data was given; name a file or a folder")
    return dict({path.resolve(): (path, rows) for path, rows in parts.items()}.values())


def _read_folder(folder: Path, options: Options) -> dict[Path, Rows]:
    """The folder's own files, 2 before 10. If none holds tracks, its folders' files, and so on."""
    parts, skipped = {}, []
    for depth in range(DEPTH):
        found = folder.glob("[!.]*/" * depth + "[!.~]*")
        files = [f for f in found if extensions(f)[0] in formats.SUFFIXES and f.is_file()]
        for file in sorted(files, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), str(f))):
            try:
                with reading(file):
                    if NOTES.search(file.name):
                        raise NotTracks("by its name, it describes the data")
                    if formats.is_forecast(file):
                        raise NotTracks("it is a saved forecast")
                    parts[file] = formats.read_file(file, options)
            except NotTracks as error:
                skipped.append(str(error))
        if parts:
            for reason in skipped[:10]:
                log.warning("skipped %s", reason.partition("; ")[0])
            if len(skipped) > 10:
                log.warning("skipped %d more files that hold no tracks", len(skipped) - 10)
            return parts
    if skipped:
        raise InputError(max(skipped, key=lambda reason: "--columns" in reason))
    raise InputError(f"{folder}: the folder has no file that ends in {', '.join(formats.SUFFIXES)}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever is wrong with a file into one line that starts with its name."""
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError("not an ordinary file; save the data to a file first")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"larger than {MAX_BYTES // 10**9} GB; use a part of it")
        yield
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as CSV in UTF-8") from None
    except (InputError, OSError, csv.Error) as error:
        kind = NotTracks if isinstance(error, NotTracks) else InputError
        raise kind(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def together(parts: dict[Path, Rows], join: bool) -> Rows:
    """Several files' rows as one table. A file with no scene column is a scene, unless `join`."""
    (first_path, first), *others = parts.items()
    if not others:
        return first
    check_size(sum(len(part.frame) for part in parts.values()))
    kind = _kind(first)
    for path, part in others:
        if _kind(part) != kind:
            raise InputError(
                f"{path} has {_kind(part)}, but {first_path} has {kind}; "
                "read them apart, or leave a column out as in --columns z="
            )
    stems = list(map(stem, parts))
    names = stems if len(set(stems)) == len(stems) else list(map(str, parts))
    frames = [part.frame for part in parts.values()]
    notes = [note for part in parts.values() for note in part.notes]
    if not join and any("scene" not in frame for frame in frames):
        notes.append("each file is a scene of its own; if they share one clock, --join makes one")
    unit = next((part.altitude_unit for part in parts.values() if "altitude" in part.frame), "m")
    for name, frame, part in zip(names, frames, parts.values(), strict=True):
        if "scene" not in frame:
            frame["scene"] = pd.Categorical([0 if join else name]).repeat(len(frame))
        if "altitude" in frame:
            frame["altitude"] *= METRES_PER[part.altitude_unit] / METRES_PER[unit]
    if _agents_clash(frames):
        label = "id" if join else "scene"
        notes.append(
            f"the files have one id at the same times, so each {label} takes its file's name"
        )
        for name, frame, part in zip(names, frames, parts.values(), strict=True):
            nameless = join and not part.roles.get("id")
            renamed = [name if nameless else f"{name}/{old}" for old in frame[label].cat.categories]
            frame[label] = frame[label].cat.rename_categories(renamed)
    whole = pd.concat([frame.drop(columns=["scene", "id"]) for frame in frames], ignore_index=True)
    for label in ("scene", "id"):
        as_text = [frame[label].cat.rename_categories(str) for frame in frames]
        as_text = [c.cat.set_categories(c.cat.categories.astype(object)) for c in as_text]
        whole[label] = pd.api.types.union_categoricals(as_text)
    extra = pd.concat([part.extra for part in parts.values()], ignore_index=True)
    labels = [number * FILE + frame.index.to_numpy() for number, frame in enumerate(frames)]
    whole.index = extra.index = pd.Index(np.concatenate(labels))
    graphs = [part.graph for part in parts.values() if part.graph is not None]
    graph = pd.concat(graphs).drop_duplicates(ignore_index=True) if graphs else None
    return replace(first, frame=whole, extra=extra, graph=graph, altitude_unit=unit, notes=notes)


def _kind(rows: Rows) -> str:
    """What files must share to be read together."""
    zone = "zoned " if rows.clock.zone else ""
    axes = [axis for axis in ("x", "y", "z", "latitude", "longitude") if axis in rows.frame]
    return f"{', '.join(axes)} and {zone}{rows.clock.kind}s for times"


def _agents_clash(frames: list[pd.DataFrame]) -> bool:
    """Whether two files hold one id in one scene over overlapping times, beyond copied rows."""
    scenes = pd.Index(np.concatenate([frame["scene"].cat.categories for frame in frames]))
    if scenes.is_unique:
        return False

    def overlap(parts: Iterable[pd.DataFrame]) -> bool:
        agent = ["scene", "id"]
        spans = (p.groupby(agent, observed=True)["time"].agg(["min", "max"]) for p in parts)
        ordered = pd.concat(spans).reset_index().sort_values("min", ignore_index=True)
        return bool((ordered["min"] <= ordered.groupby(agent, observed=True)["max"].shift()).any())

    if not overlap(frames):
        return False
    shared = ["scene", "id", "time", "x", "y", "latitude", "longitude"]
    rows = pd.concat([frame.filter(shared) for frame in frames], keys=range(len(frames)))
    return overlap(part for _, part in rows.drop_duplicates().groupby(level=0))
