"""From the files that people have to `Tracks`.

formats.py  a file -> a table, with text.py
tables.py   a table -> `Rows`, with columns.py and cells.py
places.py   rows that are measurements, in metres
here        several files' rows -> one set; and those, in any order -> tracks
"""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.data.clock import infer_step
from tmnlite.data.projection import METRES_PER
from tmnlite.data.readers import formats
from tmnlite.data.readers.cells import NotTracks, recurring, typed, unwind
from tmnlite.data.readers.columns import PLANAR, VELOCITY, suggests
from tmnlite.data.readers.places import settle
from tmnlite.data.readers.rows import FILE, Options, Rows, check_size, owners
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


# From rows in any order to `Tracks`: drop incomplete rows, sort, merge repeats.

NEEDED = ("scene", "time", "id", *PLANAR)


def build_tracks(rows: Rows, step: float | str | None, make: Any) -> Any:
    """Repair the rows, of which only the labels then remain, in the order of the tracks' rows."""
    if "scene" not in rows.frame:
        rows.frame = rows.frame.assign(scene=pd.Categorical([0]).repeat(len(rows.frame)))
    rows.leave_out("incomplete_rows", _incomplete(rows.frame))
    frame = rows.frame
    order, start, unsorted = _sort(frame)  # from here on, row i is the frame's row order[i]

    def gather(names: Iterable[str]) -> np.ndarray:
        return np.column_stack([frame[name].to_numpy()[order] for name in names if name in frame])

    time, position = frame["time"].to_numpy()[order], gather(PLANAR)
    repeated = _intervals(time, start) == 0
    _check_repeats(position, repeated, rows.extra, order)
    rows.flag("repeated_times", order[repeated])

    agents, kept = frame.iloc[order[start[:-1]]], order[~repeated]
    scene, scene_names = pd.factorize(agents["scene"].to_numpy(object))
    time, start = time[~repeated], start - np.searchsorted(np.flatnonzero(repeated), start)
    extra = {name: column.to_numpy()[kept] for name, column in rows.extra.items()}
    rows.frame = rows.extra = pd.DataFrame(index=frame.index[kept])
    return make(
        time=time,
        position=_merge(position, repeated),
        start=start,
        scene=scene,
        ids=agents["id"].to_numpy(object),
        scene_names=scene_names,
        step=infer_step(time, start) if step is None else rows.clock.interval("step", step),
        step_given=step is not None,
        velocity=_merge(gather(VELOCITY), repeated) if "vx" in frame else None,
        heading=_merge(gather(["heading"]), repeated, True)[:, 0] if "heading" in frame else None,
        extra=extra,
        clock=rows.clock,
        projection=rows.projection,
        graph=rows.graph,
        repairs={"incomplete_rows": 0, "unsorted_rows": unsorted, "repeated_times": 0},
    )


def _incomplete(frame: pd.DataFrame) -> np.ndarray:
    """Which rows do not say who was where, and when. If many, say which column is empty."""
    empty = {name: frame[name].isna().to_numpy() for name in NEEDED if name in frame}
    incomplete = reduce(np.logical_or, empty.values())
    if (lost := np.count_nonzero(incomplete)) > len(frame) / 10:
        emptiest = max(empty, key=lambda name: empty[name].sum())
        emptiest = "position" if emptiest in "xy" else emptiest
        if lost == len(frame):
            raise InputError(f"every row has an empty cell, mostly for {emptiest}; fill them in")
        log.warning("left out %d of %d rows, mostly for an empty %s", lost, len(frame), emptiest)
    return incomplete


def _sort(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows by agent and then time, where each agent's start, and how many stepped back.

    Agents are ordered by scene, as those appear, and then by their first time.
    """
    time, (agent, pairs) = frame["time"].to_numpy(), pd.factorize(owners(frame))
    first_time = np.full(len(pairs), np.inf)
    np.minimum.at(first_time, agent, time)
    agent = np.argsort(np.lexsort((first_time, pd.factorize(pairs >> 32)[0])))[agent]
    order, start = _stable_order(agent), np.append(0, np.cumsum(np.bincount(agent)))
    if unsorted := np.count_nonzero(_intervals(time[order], start) < 0):
        order = _stable_order(pd.factorize(time, sort=True)[0])
        order = order[_stable_order(agent[order])]
    return order, start, int(unsorted)


def _stable_order(codes: np.ndarray) -> np.ndarray:
    """A stable argsort. It is quicker to sort the numbers, each with its row in its low bits."""
    return np.sort(codes << 32 | np.arange(len(codes))).astype(np.int32)


def _intervals(time: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The time since the row before, or NaN at an agent's first."""
    intervals = np.diff(time, prepend=np.nan)
    intervals[start[:-1]] = np.nan
    return intervals


def _merge(values: np.ndarray, repeated: np.ndarray, angles: bool = False) -> np.ndarray:
    """Average the known values of each agent and time. Exact copies give exactly their value."""
    if not repeated.any():
        return values
    shared = repeated | np.roll(repeated, -1)
    members, group = pd.DataFrame(values[shared]), np.cumsum(~repeated[shared]) - 1
    one = members.groupby(group).max().to_numpy()  # any known one, to measure the others from
    away = members - one[group]
    away = (away + np.pi) % (2 * np.pi) - np.pi if angles else away
    merged = values[~repeated]
    merged[shared[~repeated]] = one + away.groupby(group).mean()
    return merged


def _check_repeats(
    position: np.ndarray, repeated: np.ndarray, extra: pd.DataFrame, order: np.ndarray
) -> None:
    """Refuse to average what are really different agents or scenes with the same id."""
    clashes = np.flatnonzero(repeated)
    clashes = clashes[(position[clashes] != position[clashes - 1]).any(axis=1)]
    if len(clashes) < 10:
        return
    clocks = [name for name in extra if suggests("time", name)]
    advice = {name: f"time={name}, or time={name}+HOURS and --date-format" for name in clocks}
    for name, ids in recurring(extra).items():
        if len(ids.categories) <= len(ids) / 10:  # few values, unlike a measurement
            advice.setdefault(name, f"scene={name} or --columns id={name}+ID_COLUMN")
    for name, remedy in advice.items():
        one, other = (extra[name].iloc[order[rows]].astype(str) for rows in (clashes, clashes - 1))
        if (one.to_numpy() != other.to_numpy()).all():
            raise InputError(
                f"{len(clashes):,} rows put one id in two places at one time, and column {name!r} "
                f"tells them apart; give --columns {remedy}"
            )
    if len(clashes) > len(position) / 4:
        log.warning(
            "%d rows put one id in two places at one time, and were averaged; "
            "check that the times are not rounded and that agents do not share ids",
            len(clashes),
        )
