"""The precedents behind one forecast, as a table."""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.projection import from_own_plane, to_own_plane
from tmnlite.data.sampling import tidy
from tmnlite.data.windows import Observed, Paths
from tmnlite.models.memory import Session
from tmnlite.precedent.memory import Precedents
from tmnlite.precedent.store import PIECES


def table_of(session: Session, observed: Observed, paths: Paths, attention: Array) -> pd.DataFrame:
    """The precedents that the session found last, for one agent, by falling weight."""
    memory, grid = session.memory, session.grid
    assert isinstance(memory, Precedents)
    site, found, spans = memory.scenes[0].site, memory.found, memory.spans

    real, position = found.entry[0] >= 0, observed.position[:, -1]
    projection = grid.tracks.projection
    rows, lines = [], []
    for entry, age, weight in zip(found.entry[0, real], found.age[0, real], attention, strict=True):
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
    order = np.argsort(-attention, kind="stable")
    table = table.iloc[order].reset_index(drop=True)
    table["time"] = grid.tracks.clock.restore(tidy(table["time"].to_numpy(float), grid.step))
    whole = np.reshape(lines, (len(rows), position.size, spans.observe + spans.horizon)).mT[order]
    drawn = {
        "precedent_past": whole[:, : spans.observe],
        "precedent_future": whole[:, spans.observe :],
        "observed": from_own_plane(projection, position, observed.position)[0],
        "forecast": from_own_plane(projection, position, paths.position)[0],
    }
    table.attrs["paths"] = {name: x.tolist() for name, x in drawn.items()}  # pandas compares attrs
    assert observed.ids is not None
    table.attrs |= {"agent": str(observed.ids[0]), "projection": projection}
    return table
