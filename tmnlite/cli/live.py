"""`tmnlite stream`: rows from standard input, and a forecast for each step to standard output."""

import queue
import re
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from time import monotonic

import numpy as np
import pandas as pd

from tmnlite.data.forecast import Forecast
from tmnlite.data.frame import Frame, count, extra_of, joined, remapped, taken
from tmnlite.data.projection import METRES_PER
from tmnlite.data.readers import text
from tmnlite.data.readers.cells import NotTracks, typed
from tmnlite.data.readers.columns import LABELS, NAMES, PLANAR, VELOCITY, track_roles
from tmnlite.data.readers.places import settle
from tmnlite.data.readers.rows import Options, Rows
from tmnlite.data.readers.tables import standardise
from tmnlite.data.sampling import ON_TIME
from tmnlite.data.spec import DataSpec
from tmnlite.data.writing import write_text
from tmnlite.errors import InputError, log
from tmnlite.fast.machine import one_core_each
from tmnlite.models.stream import Stream
from tmnlite.stopping import stop_put_off, tidy_exit

PAUSE = 0.05  # seconds without input, after which the rows so far are taken as all there are
MOST_BYTES = 2**20  # read at once
SAVE_EVERY, SAVING_SHARE = 2.0, 0.05  # seconds; or less often, to take this share of the time


def run(begin: Callable[[Rows], Stream], options: Options, state: Path | None) -> None:
    """`begin` makes the stream, once the first rows have shown their clock and coordinates."""
    feed: Feed | None = None
    live: Live | None = None
    with one_core_each(), tidy_exit():
        try:
            for lines, paused in _arrivals():
                if lines and not feed:
                    feed = Feed(lines.pop(0), options)
                rows = feed.read(lines) if feed and lines else {}
                if feed and feed.last:
                    live = live or Live(begin(feed.last), state)
                    live.take(rows, feed.last, paused)
            if not live:
                raise InputError("standard input had no rows of tracks; pipe a table into this")
            live.write()
        finally:
            if live:
                live.save()
    assert feed
    counts = live.stream.repairs | {"unreadable_lines": feed.skipped}
    if said := [f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if n]:
        log.info(f"left out: {', '.join(said)}")


def _arrivals() -> Iterator[tuple[list[str], bool]]:
    """The whole lines that have come, and whether the input has then paused or ended."""
    source, chunks = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), queue.Queue[bytes](64)

    def read() -> None:  # in a thread, since only that can wait with a time limit on any system
        while chunk := source.read(2**16):
            chunks.put(chunk)
        chunks.put(b"")

    threading.Thread(target=read, daemon=True).start()
    text, chunk = b"", None
    while chunk != b"":
        began, size, chunk = monotonic(), len(text), None
        try:
            while chunk != b"" and len(text) < size + MOST_BYTES and monotonic() < began + PAUSE:
                text += (chunk := chunks.get(timeout=PAUSE))
        except queue.Empty:
            chunk = None
        whole, _, text = (text + b"\n" * (chunk == b"")).rpartition(b"\n")
        lines = whole.decode("utf-8-sig", "replace").replace("\r", "").split("\n")
        yield [line for line in lines if line.strip()], not chunk


class Live:
    """Cuts the rows into frames of a step each, and writes the forecast after each."""

    def __init__(self, stream: Stream, state: Path | None) -> None:
        self.stream, self.state = stream, state
        self.waiting: Frame = {}
        self.unwritten: Forecast | None = None
        self.columns: list[str] = []
        self.scene, self.written = None, -np.inf
        self.unsaved, self.next_save = False, monotonic() + SAVE_EVERY

    def take(self, rows: Frame, like: Rows, paused: bool) -> None:
        rows, first = joined(self.waiting, rows), 0
        while first < count(rows):
            stop = self._frame_end(rows, first)
            if stop == count(rows) and not paused:
                break
            with stop_put_off():
                self._update(taken(rows, np.arange(first, stop)), like, stop < count(rows))
            first = stop
            if monotonic() > self.next_save:
                self.save()
        self.waiting = taken(rows, np.arange(first, count(rows)))
        if monotonic() > self.next_save:
            self.save()

    def _frame_end(self, rows: Frame, first: int) -> int:
        """Where a new scene begins, or two rows in a row are over a step after the last forecast.

        One row might have a wild time.
        """
        time, step, written = rows["time"][first:], self.stream.step or 0.0, self.written
        if "scene" in rows:
            scene = rows["scene"][first:]
            time = time[: np.append(scene != scene[0], True).argmax() or 1]
            written = written if scene[0] == self.scene else -np.inf
        agreed = np.fmin(time, np.append(time[1:], np.inf))
        limit = np.clip(written + step, agreed[0], agreed[0] + step) + ON_TIME * step
        return first + 1 + int(np.append(agreed[1:] > limit, True).argmax())

    def _update(self, frame: Frame, like: Rows, whole: bool) -> None:
        stream, model, position = self.stream, self.stream.model, frame["position"]
        model.spec.adopting(DataSpec(None, position.shape[1], like.projection), model.unit_free)
        if "scene" in frame and self.scene != frame["scene"][0]:
            if self.scene is not None:
                self.write()
                stream.new_scene()
            self.scene, self.written = frame["scene"][0], -np.inf
        if like.projection:  # altitudes go in and come out in the table's unit
            unit = model.projection.altitude_unit if model.projection else "m"
            position[:, 2:] *= METRES_PER[like.altitude_unit] / METRES_PER[unit]
        given = frame.get("velocity") if model.uses_velocities else None, frame.get("heading")
        forecast = stream.update(
            frame["time"], frame["id"], position, *given, extra=extra_of(frame)
        )
        self.unsaved = True
        if len(forecast) and (abs(frame["time"] - forecast.issued[0]) < forecast.step).any():
            on_map = forecast.projection
            on_map = on_map and replace(on_map, altitude_unit=like.altitude_unit)
            scenes = forecast.scenes if self.scene is None else np.full(len(forecast), self.scene)
            self.unwritten = replace(forecast, scenes=scenes, clock=like.clock, projection=on_map)
            soon = 0 < forecast.issued[0] - self.written < (1 - ON_TIME) * forecast.step
            if stream.step and (whole or not soon):
                self.write()

    def write(self) -> None:
        forecast, self.unwritten = self.unwritten, None
        if forecast and forecast.surprise is not None:
            table, self.written = forecast.to_frame(), forecast.issued[0]
            table.insert(1, "issued", forecast.clock.restore(forecast.issued[:1])[0])
            surprise = forecast.surprise.round(2).repeat(forecast.horizon)
            table["surprise"] = np.tile(surprise, len(forecast.futures))
            header, self.columns = not self.columns, self.columns or list(table)
            write_text(table.reindex(columns=self.columns), sys.stdout.buffer, header=header)
            sys.stdout.buffer.flush()

    def save(self) -> None:
        began = monotonic()
        if self.state and self.unsaved:
            self.stream.save(self.state)
        self.unsaved = False
        self.next_save = monotonic() + max(SAVE_EVERY, (monotonic() - began) / SAVING_SHARE)


# A track table that arrives a few lines at a time, read by the same rules as a file.

CONTEXT = 4096  # earlier rows that are read again with new ones, to settle units and formats
PATIENCE = 10  # lines at the start that may fail before the table is given up


class Feed:
    """Skips a line that cannot be read. `last` has the clock and the map of the latest rows."""

    def __init__(self, header: str, options: Options) -> None:
        self.layout = text.find_layout([header], [*NAMES, *options.columns.values()])
        if not self.layout.has_header:
            raise InputError("the first line must be a header, such as time,id,x,y")
        self.roles = roles = track_roles(self.layout.names, options.columns)
        self.labels = [name for role in LABELS for name in roles.get(role, [])]
        named = {"id": "+".join(roles["id"])} if "id" in roles else {}  # though none has come twice
        self.options = replace(options, columns=named | options.columns)
        self.earlier, self.lines, self.skipped = pd.DataFrame(), 1, 0
        self.last: Rows | None = None

    def read(self, lines: list[str]) -> Frame:
        """The rows of these lines, in their order, and in degrees if they came so."""
        first, self.lines = self.lines + 1, self.lines + len(lines)
        new = self._table(lines, first)
        table = pd.concat([self.earlier, new]) if len(self.earlier) else new
        while len(table) and table.index[-1] >= first:
            try:
                rows = standardise(table, self.options)
                settle(rows, self.options)
            except InputError as error:
                line = re.match(r"line (\d+)", str(error))
                line = line if line and int(line[1]) >= first else None
                bad = [int(line[1])] if line else table.index[table.index >= first]
                table, self.skipped = table.drop(bad), self.skipped + len(bad)
                if not self.last and (isinstance(error, NotTracks) or self.skipped > PATIENCE):
                    raise
                log.warning(f"skipped {error}" if line else f"skipped lines from {first}: {error}")
            else:
                if rows.notes and not self.last:
                    log.info("\n".join(rows.notes))
                height = "altitude" if rows.projection else "z"  # the first rows settle the axes
                axes = {height: self.roles[height][0] if "z" in rows.frame else ""}
                self.options = replace(self.options, columns=axes | self.options.columns)
                self.last, self.earlier = rows, table.tail(CONTEXT)
                latest = taken(_columns(rows), rows.frame.index.to_numpy() >= first)
                return remapped(latest, rows.projection, None)
        return {}

    def _table(self, lines: list[str], first: int) -> pd.DataFrame:
        """Indexed by line. One with too many cells, too few or an open quotation is left out."""
        layout = replace(self.layout, skip=0, padded=True, decimal=self.options.decimal)
        whole = ["" if text.misfit(line, layout) else line for line in lines]
        if lost := whole.count("") - lines.count(""):
            self.skipped += lost
            log.warning(f"skipped {lost} lines from {first} on that do not fit the header")
        table = text.read_table("\n".join(whole).encode(), layout, self.labels)
        return table.set_axis(table.index + first - 1)


def _columns(rows: Rows) -> Frame:
    frame = rows.frame
    ids = np.array([*map(_id, frame["id"].cat.categories), None], object)
    columns = {"id": ids[frame["id"].cat.codes], "position": frame.filter(PLANAR).to_numpy()}
    columns |= {
        name: frame[name].to_numpy() for name in ("time", "heading", "scene") if name in frame
    }
    if "vx" in frame:
        columns["velocity"] = frame.filter(VELOCITY).to_numpy()
    others = rows.extra.join(frame.filter(["site"]))
    return columns | {f"extra/{name}": column.to_numpy() for name, column in others.items()}


@lru_cache(2**16)
def _id(label: object) -> object:
    """As a file gives it, so that a history's tracks carry on."""
    return typed(np.array([label], object))[0]
