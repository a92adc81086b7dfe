"""`Precedents`: the memory of every site. It hands each its rows, and asks it on the way."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.projection import from_own_plane, metres_per_unit, to_own_plane
from tmnlite.data.sampling import tidy
from tmnlite.data.windows import Observed, Paths
from tmnlite.files import prefixed, under
from tmnlite.models import migrations
from tmnlite.models.base import Model
from tmnlite.models.memory import Block, Memory, Readers, class_codes, from_arrays
from tmnlite.precedent import covariates
from tmnlite.precedent.situation import Others, Situation, joined, nearest, spans_of, taken
from tmnlite.precedent.store import PIECES, Asking, Site, speeds


class Scene(NamedTuple):
    number: int
    site: Site
    first_track: int  # the least serial number in it


class Precedents(Memory):
    holds_neighbours = True

    def __init__(self, model: Model) -> None:
        self.model, self.spans = model, spans_of(model.observe, model.horizon)
        self.sites: dict[str, Site] = {}
        self.scenes: list[Scene] = []  # those of the latest block, from the one being read
        self.open: Scene | None = None
        self.begun = 0  # scenes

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
            self.sites[name] = Site(self.model)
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
            site.extend_index(site.forgotten + len(site.entries))

    def read(self, readers: Readers) -> Situation:
        model, spans, wanted = self.model, self.spans, readers.wanted
        observed = covariates.reckoned(model.facts["inputs"], readers.observed)
        position = np.ascontiguousarray(observed.position[:, -1])
        past, lags = spans.past(observed.position, observed.length)
        past = past.astype(model.settings.dtype)
        moment = np.unique(observed.moment, return_inverse=True)[1]
        precedents, speed = self._fetch(readers, position, past[:, spans.velocity], moment)

        scale, to_scale = metres_per_unit(model.projection, position), position.copy()
        to_scale[:, 2:] /= scale[:, None]
        which = nearest(to_scale, moment, wanted, model.settings.neighbours)
        just_come = (lags[which, -1:] == 0).astype(np.float32)  # so its velocity is not known yet
        reported = np.empty((len(wanted), 0, position.shape[1]))
        if model.facts.get("reports") and observed.velocity is not None:
            stride = (model.spec.velocity_scale or 1) * model.step  # how far a velocity of 1 goes
            reported = spans.reported(stride * observed.velocity[wanted], lags[wanted])
        numbers, vectors = covariates.read(model.facts["inputs"], observed)
        return Situation(
            position=position[wanted],
            scale=scale[wanted],
            past=past[wanted],
            reported=reported.astype(past.dtype),
            lags=lags[wanted].astype(np.int16),
            main=np.full(len(wanted), spans.velocity, np.int8),
            horizon=np.full(len(wanted), spans.horizon, np.int16),
            speed=speed,
            numbers=numbers[wanted].astype(past.dtype),
            vectors=vectors[wanted],
            neighbours=Others.picked(which, just_come, position, past.take(spans.shared, axis=1)),
            precedents=precedents,
        )

    def _fetch(
        self, readers: Readers, position: Array, velocity: Array, moment: Array
    ) -> tuple[Others, Array]:
        """`Site.fetch` for those wanted, with their sites watching only as far as each needs."""
        sums = np.column_stack([speeds(velocity), np.ones(len(velocity))])
        company = np.add.reduceat(sums, np.flatnonzero(np.diff(moment, prepend=-1)))[moment]
        classes = class_codes(readers.observed.extra, len(position))
        who = readers.track, readers.time, readers.row_hash, classes
        waiting = taken(Asking(*who, position, velocity, company), readers.wanted)
        if len(self.scenes) > 1:  # nothing follows a file, so a site may go with its last scene
            self.sites = {}
        self.scenes = self.scenes or [self._begin_scene("", 0)]

        parts = []
        while len(waiting.track):
            while len(self.scenes) > 1 and self.scenes[1].first_track <= waiting.track[0]:
                del self.scenes[0]
            number, site, first_track = self.scenes[0]
            # The next readers are those in this scene who need none of its unwatched rows.
            now = waiting.time < site.watch_until(number, waiting.time[0])
            now &= waiting.track < (self.scenes[1].first_track if len(self.scenes) > 1 else np.inf)
            asking, waiting = (taken(waiting, np.flatnonzero(x)) for x in (now, ~now))
            site.wait_until(asking.time[-1])
            asking = asking._replace(track=asking.track - first_track)
            parts.append(site.fetch(asking, self.model.settings.precedents))
        precedents, speed = zip(*parts, strict=True)
        return joined(precedents), joined(speed)

    def explained(
        self, grid: Grid, observed: Observed, paths: Paths, attention: Array
    ) -> pd.DataFrame:
        """The precedents that were found last, for one agent of `grid`, by falling weight."""
        site, spans = self.scenes[0].site, self.spans
        position, projection = observed.position[:, -1], grid.tracks.projection
        found = sorted(zip(attention, *site.found, strict=True), key=lambda one: -one[0])
        rows, lines = [], []
        for weight, entry, age in found:
            serial = site.entries["piece"][entry] // PIECES
            nth = int(np.searchsorted(site.scenes["track"], serial, "right")) - 1
            source, track = site.sources[nth], serial - site.scenes["track"][nth]
            assert source.ids is not None
            steps = site.entries["clock"][entry] - site.scenes["clock"][nth]
            time = site.scenes["time"][nth] + steps * grid.step
            there = to_own_plane(projection, position, site.entries["position"][[entry]])
            distance = np.linalg.norm(there - position)
            rows.append((source.scene, str(source.ids[track]), time, weight, distance, age))

            own = slice(*source.track.searchsorted([track, track + 1]))
            times = time + np.arange(1 - spans.observe, spans.horizon + 1) * grid.step
            lines.append([np.interp(times, source.time[own], x) for x in source.position[own].T])

        table = pd.DataFrame(rows, columns=["scene", "id", "time", "attention", "distance", "age"])
        table["time"] = grid.tracks.clock.restore(tidy(table["time"].to_numpy(float), grid.step))
        whole = np.reshape(lines, (-1, position.size, spans.observe + spans.horizon)).mT
        drawn = {
            "precedent_past": whole[:, : spans.observe],
            "precedent_future": whole[:, spans.observe :],
            "observed": from_own_plane(projection, position, observed.position)[0],
            "forecast": from_own_plane(projection, position, paths.position)[0],
        }
        assert observed.ids is not None
        table.attrs = {"agent": str(observed.ids[0]), "projection": projection}
        table.attrs["paths"] = {k: x.tolist() for k, x in drawn.items()}  # pandas compares attrs
        return table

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
            self.write(Block(from_arrays(history, self.model.dimensions)))
            self.new_scene()
        for n, name in enumerate(state["names"].tolist()):
            self.sites[name] = Site(self.model)
            self.sites[name].restore(migrations.site_of(under(f"{n}/", state)))
        for name in state["present"].tolist():
            self.open = Scene(0, self.sites[name], int(state["serials"][0]))
            self.scenes = [self.open]
        self.catch_up()
