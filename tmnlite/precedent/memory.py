"""`Precedents`: the memory of every site. It hands each its rows, and asks it on the way."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.windows import Observed
from tmnlite.models import migrations, recording
from tmnlite.models.archive import prefixed, under
from tmnlite.models.base import Model
from tmnlite.models.memory import Block, Memory, Readers
from tmnlite.models.recording import Rows, class_codes, row_hashes
from tmnlite.precedent.covariates import reckoned
from tmnlite.precedent.situation import Gathering, Situation
from tmnlite.precedent.spans import spans_of
from tmnlite.precedent.store import OTHER_CLASS, Asking, Found, Site

ROWS_AT_ONCE = 32_768


class Scene(NamedTuple):
    number: int
    site: str
    first_track: int  # the least serial number in it


class Batch(NamedTuple):
    """Rows that their site has yet to watch."""

    scene: Scene
    since: float  # readers need them from then on
    rows: Rows
    which: Array  # in order of `rows.since`


class Precedents(Memory):
    """A site watches its rows only when a reader needs them, so other sites cost nothing."""

    holds_neighbours = True

    def __init__(self, model: Model) -> None:
        self.model, self.spans = model, spans_of(model.observe, model.horizon)
        self.sites: dict[str, Site] = {}
        self.unwatched: dict[str, deque[Batch]] = {}
        self.watching: dict[str, Scene] = {}  # the scene that each site is in the middle of
        self.scenes: list[Scene] = []  # those of the latest block
        self.open: Scene | None = None
        self.begun = 0  # scenes
        self.sources: list[tuple[Scene, Rows]] = []  # the rows that have names, for explanations
        self.found: Found  # by the last of the readers, likewise

    def write(self, block: Block) -> None:
        for n, rows in enumerate(block.scenes):
            if n or self.open is None:
                self.open = self._begin_scene(rows)
            self.scenes[n:] = [self.open]
            if rows.ids is not None:
                self.sources.append((self.open, rows))
            order = np.argsort(rows.since, kind="stable")
            for first in range(0, len(order), ROWS_AT_ONCE):
                since = rows.since[order[first]] if first else -np.inf
                batch = Batch(self.open, since, rows, order[first : first + ROWS_AT_ONCE])
                self.unwatched[self.open.site].append(batch)

    def _begin_scene(self, rows: Rows) -> Scene:
        """One that names no site is at the only site so far, if there is only one."""
        name = rows.site or (next(iter(self.sites)) if len(self.sites) == 1 else "")
        if name not in self.sites:
            self._add_site(name)
        self.begun += 1
        return Scene(self.begun, name, int(rows.track.min()))

    def _add_site(self, name: str) -> Site:
        other_class = self.model.facts.get("other_class", OTHER_CLASS)  # 0 for older models
        site = Site(self.spans, self.model.spec, self.model.settings, other_class)
        self.sites[name], self.unwatched[name] = site, deque()
        return site

    def new_scene(self) -> None:
        ended, self.open = self.open, None
        if ended and not self.unwatched[ended.site]:
            self._watch(ended.site, np.inf)

    def catch_up(self) -> None:
        for name, site in self.sites.items():
            self._watch(name, np.inf)
            site.extend_index()

    def _watch(self, name: str, number: float, time: float = np.inf) -> None:
        """Bring a site up to that time in the scene of that number."""
        site, queue = self.sites[name], self.unwatched[name]
        while queue and (queue[0].scene.number, queue[0].since) <= (number, time):
            scene, _, rows, which = queue.popleft()
            if self.watching.get(name) != scene:
                site.end_scene()
            self.watching[name], rows = scene, rows.select(which)
            site.watch(rows._replace(track=rows.track - scene.first_track))
        if number == np.inf and self.watching.get(name) != self.open:
            site.end_scene()

    def read(self, readers: Readers) -> Situation:
        observed, wanted = readers.observed, readers.wanted
        gathering = self._gather(observed, wanted)
        place, time = readers.scene[wanted], readers.time[wanted]
        hashes = row_hashes(readers.last_time, readers.last_position)[wanted]
        classes = class_codes(observed.extra, len(observed.length))[wanted]

        parts, first = [], 0
        while first < len(wanted):
            scene = self.scenes[place[first]]
            self._leave(self.scenes[: place[first]], scene)
            self._watch(scene.site, scene.number, time[first])
            site, queue = self.sites[scene.site], self.unwatched[scene.site]
            # These readers are in one scene, and need none of the rows that are still unwatched.
            stop = place.searchsorted(place[first], "right")
            if queue and queue[0].scene == scene:
                stop = first + time[first:stop].searchsorted(queue[0].since)
            now, first = slice(first, stop), stop
            site.wait_until(time[stop - 1])
            track = readers.track[wanted[now]] - scene.first_track
            asking = Asking(track, time[now], hashes[now], classes[now])
            part, self.found = gathering.ask(site, now, asking)
            parts.append(part)
        return parts[0] if len(parts) == 1 else Situation.joined(parts)

    def _leave(self, passed: list[Scene], scene: Scene) -> None:
        """Free the sites that a file's readers have left for good."""
        for name in {one.site for one in passed} - {scene.site}:
            if name in self.sites and not self.unwatched[name]:
                del self.sites[name]
        del self.scenes[: len(passed)]

    def alone(self, observed: Observed) -> Situation:
        """The situation at a site that has watched nothing."""
        nothing = np.zeros(len(observed.length), np.int64)
        gathering = self._gather(observed, np.arange(len(nothing)))
        return gathering.ask(self._add_site(""), slice(None), Asking(*[nothing] * 4))[0]

    def _gather(self, observed: Observed, wanted: Array) -> Gathering:
        model, observed = self.model, reckoned(self.model.facts["inputs"], observed)
        return Gathering(
            observed, wanted, self.spans, model.settings, model.stride, model.projection
        )

    def state(self) -> dict[str, Array]:
        self.catch_up()
        state = {
            "names": np.array(list(self.sites), str),
            "present": np.array([self.open.site] if self.open else [], str),
            "serials": np.array([self.open.first_track if self.open else 0]),
        }
        for n, site in enumerate(self.sites.values()):
            state |= prefixed(f"{n}/", site.state())
        return state

    def restore(self, state: Mapping[str, Array]) -> None:
        self.sites, self.unwatched, self.watching, self.open = {}, {}, {}, None
        if history := migrations.recording_of(under("history/", state)):
            self.write(Block(recording.from_arrays(history, self.model.dimensions)))
        for n, name in enumerate(state["names"].tolist()):
            self._add_site(name).restore(migrations.site_of(under(f"{n}/", state)))
        self.open = None
        for name in state["present"].tolist():
            if name not in self.sites:
                raise ValueError("the open scene is at no site")
            self.open = self.watching[name] = Scene(0, name, int(state["serials"][0]))
            self.scenes = [self.open]
        self.catch_up()
