"""Feeding the sites' memories, from files or from live frames, and asking them on the way."""

from collections.abc import Iterator

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Observed
from tmnlite.models.archive import prefixed, under
from tmnlite.models.base import Model
from tmnlite.precedent.covariates import reckoned
from tmnlite.precedent.recording import Recording, site_name
from tmnlite.precedent.situation import Gathering, Situation
from tmnlite.precedent.spans import spans_of
from tmnlite.precedent.store import Found, Site, marks


class Sites:
    """Each site's memory. It is made when first asked for, and watches its part of the history."""

    def __init__(self, model: Model, history: Recording | None) -> None:
        self.model, self.spans = model, spans_of(model.observe, model.horizon)
        self.history, self.past = history, history.scenes_by_site() if history else {}
        self.open: dict[str, Site] = {}

    def __getitem__(self, name: str) -> Site:
        if name not in self.open:
            self.open[name] = site = self.empty()
            for scene in self.earlier_scenes(name):
                assert self.history
                for _ in self.history.play(scene, site):
                    pass
        return self.open[name]

    def earlier_scenes(self, name: str) -> list[int]:
        """Data that names no site is at the history's, if that has only one."""
        only = next(iter(self.past)) if len(self.past) == 1 and not name else name
        return self.past.get(only, [])

    def empty(self) -> Site:
        model, settings = self.model, self.model.settings
        size = model.dimensions, settings.capacity, settings.dtype
        return Site(self.spans, model.step, *size, model.projection)

    def gather(self, observed: Observed, wanted: Array) -> Gathering:
        model = self.model
        observed = reckoned(model.facts["inputs"], observed)
        return Gathering(
            observed, wanted, self.spans, model.settings, model.stride, model.projection
        )


class Replay:
    """The situations at rows of a grid. They must be asked for in order of moment."""

    def __init__(self, sites: Sites, grid: Grid) -> None:
        self.sites, self.grid, self.recording = sites, grid, Recording.of(grid)
        self.blocks = self._blocks()
        self.scene, self.until, self.site = -1, np.inf, sites.empty()
        self.found: Found  # for the last of the rows asked for

    def _blocks(self) -> Iterator[tuple[int, float, Site]]:
        scenes = self.recording.scenes_by_site()
        for scene, name in enumerate(self.recording.sites.tolist()):
            site = self.sites[name]
            for until in self.recording.play(scene, site):
                yield scene, until, site
            if scene == scenes[name][-1]:
                del self.sites.open[name]

    def __call__(self, rows: Array, company: Array) -> Situation:
        """`company` has all who are present with `rows`."""
        grid, recording, order = self.grid, self.recording, np.argsort(company)
        wanted = order[np.searchsorted(company, rows, sorter=order)]
        gathering = self.sites.gather(grid.observed(company, self.sites.spans.observe), wanted)
        scene, time, latest = grid.scene[grid.track[rows]], grid.time(rows), grid.known[rows]
        track = grid.track[rows] - recording.first_track[scene]
        mark = marks(recording.time[latest], recording.position[latest])

        parts, first = [], 0
        while first < len(rows):
            while scene[first] > self.scene or time[first] > self.until:
                self.scene, self.until, self.site = next(self.blocks)
            stop = np.searchsorted(scene, self.scene, "right")
            now = slice(first, first + int(np.searchsorted(time[first:stop], self.until, "right")))
            self.site.wait_until(time[now.stop - 1])
            part, self.found = gathering.ask(self.site, now, track[now], time[now], mark[now])
            parts.append(part)
            first = now.stop
        return parts[0] if len(parts) == 1 else Situation.joined(parts)


class Watcher:
    """The same for a stream. A scene is at the site that its first agent's `site` names."""

    def __init__(self, sites: Sites) -> None:
        self.sites = sites
        self.name: str | None = None  # of the present scene's site
        self.first_serial = self.serials = 0  # tracks before this scene, and in all

    def carry_on(self, first_serial: int) -> None:
        """Let the first frame continue the history's last scene, whose tracks count from here."""
        history = self.sites.history
        assert history and not self.sites.open
        self.name, self.first_serial = str(history.sites[-1]), first_serial
        last = self.sites.past[self.name].pop()
        for _ in history.play(last, self.sites[self.name], ends=False):
            pass
        self.sites.past[self.name].append(last)
        self.serials = first_serial + int(history.first_track[-1] - history.first_track[-2])

    def see(self, now: float, serial: Array, time: Array, position: Array, site: object) -> None:
        """Take the rows that the frame at `now` has added to the tracks with these serials."""
        if len(serial):
            self.name = site_name(site) if self.name is None else self.name
            self.serials = max(self.serials, int(serial.max()) + 1)
            since = np.full(len(time), now)
            self.sites[self.name].watch(serial - self.first_serial, time, since, position)
        elif self.name is not None:
            self.sites[self.name].wait_until(now)

    def recall(self, now: float, serial: Array, observed: Observed) -> Situation:
        site, track = self.sites[self.name or ""], serial - self.first_serial
        gathering = self.sites.gather(observed, np.arange(len(track)))
        time = np.full(len(track), now)
        return gathering.ask(site, slice(None), track, time, site.latest_marks(track))[0]

    def new_scene(self) -> None:
        if self.name is not None:
            self.sites[self.name].end_scene()
        self.name, self.first_serial = None, self.serials

    def state(self) -> dict[str, Array]:
        sites = self.sites
        state = {
            "names": np.array(list(sites.open), str),
            "present": np.array([] if self.name is None else [self.name], str),
            "serials": np.array([self.first_serial, self.serials]),
        }
        for n, site in enumerate(sites.open.values()):
            state |= prefixed(f"{n}/", site.state())
        if sites.history:  # of the sites that it has yet to come to
            scenes = np.ones(len(sites.history.sites), bool)
            for name in sites.open:
                scenes[sites.earlier_scenes(name)] = False
            rows = np.repeat(scenes, np.diff(sites.history.start[sites.history.first_track]))
            state |= prefixed("history/", sites.history.select(rows)._asdict())
        return state

    def restore(self, state: dict[str, Array]) -> None:
        model, history = self.sites.model, under("history/", state)
        self.sites = Sites(model, Recording.checked(history, model.dimensions) if history else None)
        for n, name in enumerate(state["names"].tolist()):
            self.sites.open[name] = self.sites.empty()
            self.sites.open[name].restore(under(f"{n}/", state))
        self.name = next(iter(state["present"].tolist()), None)
        self.first_serial, self.serials = state["serials"].tolist()


def alone(model: Model, observed: Observed) -> Situation:
    """The situation at a site that has watched nothing."""
    sites, nothing = Sites(model, None), np.zeros(len(observed.length), np.int64)
    gathering = sites.gather(observed, np.arange(len(nothing)))
    return gathering.ask(sites[""], slice(None), nothing, nothing, nothing)[0]
