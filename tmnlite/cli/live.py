"""`tmnlite stream`: rows from standard input, and a forecast for each step to standard output."""

import queue
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from time import monotonic

import numpy as np

from tmnlite.data.forecast import Forecast
from tmnlite.data.frame import Frame, count, extra_of, joined, taken
from tmnlite.data.projection import METRES_PER
from tmnlite.data.readers.feed import Feed
from tmnlite.data.readers.rows import Options, Rows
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
