"""Finding the files to read, naming them in errors, and joining their rows."""

import csv
import logging
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from tmnlite.data.projection import METRES_PER
from tmnlite.data.readers.rows import Rows, check_size
from tmnlite.errors import InputError

log = logging.getLogger("tmnlite")

MAX_BYTES = 10 * 10**9
DATA_NAME = re.compile(r"\.(csv|tsv|txt|dat|ndjson|jsonl|amc|npy)(\.gz)?$", re.IGNORECASE)
NOT_TRACKS = re.compile(r"^(\.|~\$|readme|licen[cs]e)|(meta|edges)\.csv(\.gz)?$", re.IGNORECASE)

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]


def list_files(paths: Paths) -> list[Path]:
    """The files named, each once, with every folder replaced by its data files."""
    files: list[Path] = []
    for path in map(Path, [paths] if isinstance(paths, str | PathLike) else paths):
        with reading(path):
            files += _in_folder(path) if path.is_dir() else [path]
    if not files:
        raise InputError("no data was given; name a file or a folder")
    return list({file.resolve(): file for file in files}.values())


def _in_folder(folder: Path) -> list[Path]:
    """A folder's data files, 2 before 10; or if it has none, those of the folders within it."""
    for pattern in ("*", "[!.]*/*"):
        files = [file for file in folder.glob(pattern) if DATA_NAME.search(file.name)]
        if files := [file for file in files if file.is_file() and not NOT_TRACKS.search(file.name)]:
            return sorted(files, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), str(f)))
    raise InputError("the folder has no .csv, .tsv, .txt, .dat, .ndjson, .amc or .npy file")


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
    except (InputError, OSError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def join(parts: dict[Path, Rows]) -> Rows:
    """Several files' rows as one table. A file with no scene column is a scene of its own."""
    (first_path, first), *others = parts.items()
    if not others:
        return first
    check_size(sum(len(part.frame) for part in parts.values()))
    for path, part in others:
        if _kind(part) != _kind(first):
            raise InputError(
                f"{path} has {_kind(part)}, but {first_path} has {_kind(first)}; "
                "read them apart, or leave columns out as in --columns vx=,vy="
            )
    stems = [re.sub(DATA_NAME, "", path.name) for path in parts]
    names = stems if len(set(stems)) == len(stems) else [str(path) for path in parts]
    frames = [part.frame for part in parts.values()]
    for name, frame, part in zip(names, frames, parts.values(), strict=True):
        if "scene" not in frame:
            frame["scene"] = pd.Categorical([name]).repeat(len(frame))
        if "altitude" in frame:
            frame["altitude"] *= METRES_PER[part.altitude_unit] / METRES_PER[first.altitude_unit]
    if _scenes_clash(frames):
        log.info("the files use the same scene names for different scenes, now named FILE/SCENE")
        for name, frame in zip(names, frames, strict=True):
            scenes = frame["scene"].cat
            frame["scene"] = scenes.rename_categories([f"{name}/{s}" for s in scenes.categories])
    whole = pd.concat([frame.drop(columns=["scene", "id"]) for frame in frames], ignore_index=True)
    for label in ("scene", "id"):
        as_text = [frame[label].cat.rename_categories(str) for frame in frames]
        as_text = [c.cat.set_categories(c.cat.categories.astype(object)) for c in as_text]
        whole[label] = pd.api.types.union_categoricals(as_text)
    extra = pd.concat([part.extra for part in parts.values()], ignore_index=True)
    graphs = [part.graph for part in parts.values() if part.graph is not None]
    graph = pd.concat(graphs).drop_duplicates(ignore_index=True) if graphs else None
    return replace(first, frame=whole, extra=extra, graph=graph)


def _kind(rows: Rows) -> str:
    """What files must share to be read together."""
    zone = "zoned " if rows.clock.zone else ""
    values = sorted(rows.frame.columns.difference(["scene", "id", "time"]))
    return f"{', '.join(values)} and {zone}{rows.clock.kind}s for times"


def _scenes_clash(frames: list[pd.DataFrame]) -> bool:
    """Whether two files hold the same id, in the same scene, over overlapping times."""
    scenes = pd.Index(np.concatenate([frame["scene"].cat.categories for frame in frames]))
    if scenes.is_unique:
        return False
    spans = pd.concat(
        frame.groupby(["scene", "id"], observed=True)["time"].agg(["min", "max"]).reset_index()
        for frame in frames
    ).sort_values("min", ignore_index=True)
    return bool(
        (spans["min"] <= spans.groupby(["scene", "id"], observed=True)["max"].shift()).any()
    )
