"""`Precedents`: the memory of every site. It hands each its rows, and asks it on the way."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.files import prefixed, under
from tmnlite.models import migrations, recording
from tmnlite.models.base import Model
from tmnlite.models.memory import Block, Memory, Readers
from tmnlite.models.recording import Rows, class_codes, row_hashes
from tmnlite.precedent.covariates import reckoned
from tmnlite.precedent.situation import Others, Situation, precedents_of, without_precedents
from tmnlite.precedent.spans import Spans, spans_of
from tmnlite.precedent.store import OTHER_CLASS, Asking, Found, Site

ROWS_AT_ONCE = 32_768


class LazySite(Site):
    """A site that watches its rows only when a reader needs them, so others cost nothing."""

    def __init__(self, model: Model, spans: Spans) -> None:
        other_class = model.facts.get("other_class", OTHER_CLASS)  # 0 for older models
        super().__init__(spans, model.spec, model.settings, other_class)
        # (scene, the time from which they are needed, rows, which of them). No rows end the scene.
        self.unwatched: deque[tuple[int, float, Rows | None, Array]] = deque()
        self.sources: list[Rows] = []  # each scene's rows, if they have names, for explanations

    def take(self, scene: int, rows: Rows) -> None:
        self.sources += [] if rows.ids is None else [rows]
        order = np.argsort(rows.since, kind="stable")
        for first in range(0, len(order), ROWS_AT_ONCE):
            since = rows.since[order[first]] if first else -np.inf
            self.unwatched.append((scene, since, rows, order[first : first + ROWS_AT_ONCE]))

    def watch_until(self, scene: float, time: float = np.inf) -> float:
        """Return the time in that scene from which readers would need still more rows."""
        while self.unwatched and self.unwatched[0][:2] <= (scene, time):
            _, _, rows, which = self.unwatched.popleft()
            self.end_scene() if rows is None else self.watch(rows.select(which))
        return self.unwatched[0][1] if self.unwatched else np.inf


class Scene(NamedTuple):
    number: int
    site: LazySite
    first_track: int  # the least serial number in it


class Precedents(Memory):
    holds_neighbours = True

    def __init__(self, model: Model, stride: float | None) -> None:
        """`stride` is as for `without_precedents`."""
        self.model, self.stride = model, stride
        self.spans = spans_of(model.observe, model.horizon)
        self.sites: dict[str, LazySite] = {}
        self.scenes: list[Scene] = []  # those of the latest block, from the one being read
        self.open: Scene | None = None
        self.begun = 0  # scenes
        self.found: Found  # by the last of the readers, for explanations

    def write(self, block: Block) -> None:
        for n, rows in enumerate(block.scenes):
            if n:
                self.new_scene()
            self.open = scene = self.open or self._begin_scene(rows.site, int(rows.track.min()))
            self.scenes[n:] = [scene]
            ids = None if rows.ids is None else rows.ids[scene.first_track :]
            rows = rows._replace(track=rows.track - scene.first_track, ids=ids)
            scene.site.take(scene.number, rows)

    def _begin_scene(self, name: str, first_track: int) -> Scene:
        """One that names no site is at the only site so far, if there is only one."""
        name = name or (next(iter(self.sites)) if len(self.sites) == 1 else "")
        if name not in self.sites:
            self.sites[name] = LazySite(self.model, self.spans)
        self.begun += 1
        return Scene(self.begun, self.sites[name], first_track)

    def new_scene(self) -> None:
        if self.open:
            self.open.site.unwatched.append((self.open.number, np.inf, None, np.empty(0)))
        self.open = None

    def catch_up(self) -> None:
        del self.scenes[:-1]
        for site in self.sites.values():
            site.watch_until(np.inf)
            site.extend_index()

    def read(self, readers: Readers) -> Situation:
        model, wanted = self.model, readers.wanted
        observed = reckoned(model.facts["inputs"], readers.observed)
        situation, everyone = without_precedents(observed, wanted, model, self.stride)
        position, velocity = situation.position, situation.past[:, self.spans.velocity]
        place, time = readers.scene[wanted], readers.time[wanted]
        hashes = row_hashes(readers.last_time, readers.last_position)[wanted]
        classes = class_codes(observed.extra, len(observed.length))[wanted]
        if len(self.scenes) > 1:  # nothing follows a file, so a site may go with its last scene
            self.sites = {}
        self.scenes = self.scenes or [self._begin_scene("", 0)]

        parts, first, count = [], 0, model.settings.precedents
        while first < len(wanted):
            del self.scenes[: place[first]]
            number, site, first_track = self.scenes[0]
            # The next readers are those in this scene who need none of its unwatched rows.
            in_scene = time[first : place.searchsorted(place[first], "right")]
            stop = first + int(in_scene.searchsorted(site.watch_until(number, time[first])))
            now, first = slice(first, stop), stop
            site.wait_until(time[stop - 1])
            track = readers.track[wanted[now]] - first_track
            asking = Asking(track, time[now], hashes[now], classes[now])
            self.found = site.fetch(asking, position[now], velocity[now], everyone[now], count)
            situation.speed[now] = self.found.speed
            parts.append(precedents_of(self.found, site))
        return situation._replace(precedents=Others.joined(parts))

    def state(self) -> dict[str, Array]:
        self.catch_up()
        present = [name for name, x in self.sites.items() if self.open and x is self.open.site]
        state = {"names": np.array(list(self.sites), str), "present": np.array(present, str)}
        for n, site in enumerate(self.sites.values()):
            state |= prefixed(f"{n}/", site.state())
        return state | {"serials": np.array([self.open.first_track if self.open else 0])}

    def restore(self, state: Mapping[str, Array]) -> None:
        self.sites, self.scenes, self.open = {}, [], None
        if history := migrations.recording_of(under("history/", state)):
            self.write(Block(recording.from_arrays(history, self.model.dimensions)))
            self.new_scene()
        for n, name in enumerate(state["names"].tolist()):
            self.sites[name] = LazySite(self.model, self.spans)
            self.sites[name].restore(migrations.site_of(under(f"{n}/", state)))
        for name in state["present"].tolist():
            self.open = Scene(0, self.sites[name], int(state["serials"][0]))
            self.scenes = [self.open]
        self.catch_up()
