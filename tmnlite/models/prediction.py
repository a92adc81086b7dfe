"""`Forecaster.predict`: the forecast at the end of each scene, or at a given time."""

import logging
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.grid import Grid
from tmnlite.data.sampling import ON_TIME
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Paths
from tmnlite.errors import InputError
from tmnlite.models.base import Model
from tmnlite.settings import number

log = logging.getLogger("tmnlite")

MOST_SAMPLES = 10_000
MOST_POINTS = 100_000_000  # agents x samples x horizon


def predict(
    model: Model, tracks: Tracks, at: Any, samples: int | None, history: Tracks | None
) -> Forecast:
    samples = check_samples(model, samples)
    grid, rows = present(model, tracks, at)
    agents = len(grid.tracks)
    if gone := agents - len(rows):
        log.info(f"left out {gone:,} of {agents:,} agents: not present at the forecast time")
    if len(rows) * (samples or 1) * model.horizon > MOST_POINTS:
        raise InputError(f"over {MOST_POINTS:,} points to forecast; use fewer samples or scenes")

    if samples is None:
        paths = model.forecast_rows(grid, rows, history)
    else:
        rng = np.random.default_rng(model.seed)
        draws = [model.forecast_rows(grid, rows, history, rng) for _ in range(samples)]
        paths = Paths.joined(draws, np.stack)
    return labelled(grid, rows, model.observe, paths)


def present(model: Model, tracks: Tracks, at: Any) -> tuple[Grid, Array]:
    """The grid of all that is known by then, and the row of each agent to forecast."""
    known = tracks if at is None else tracks.until(at)  # from here on, the future does not exist
    if len(known) == 0:
        raise _nobody_present(tracks, at)
    grid = model.grid(known, from_end=True)

    rows = grid.last_rows()
    if at is not None:  # a scene may have ended before then
        rows = rows[tracks.clock.parse(at) - grid.time(rows) < (1 - ON_TIME) * grid.step]
    if len(rows) == 0:
        raise _nobody_present(tracks, at)
    return grid, rows


def labelled(grid: Grid, rows: Array, observe: int, paths: Paths) -> Forecast:
    """The `paths` forecast at `rows`, with their ids, scenes and times."""
    tracks, agent = grid.tracks, grid.agent[grid.track[rows]]
    return Forecast(
        ids=tracks.ids[agent],
        scenes=tracks.scene_names[tracks.scene[agent]],
        issued=grid.time(rows),
        step=grid.step,
        observed=grid.observed(rows, observe),
        paths=paths,
        clock=tracks.clock,
        projection=tracks.projection,
    )


def check_samples(model: Model, samples: int | None) -> int | None:
    if samples is None:
        return None
    if not model.stochastic:
        raise InputError(
            f"{model.name} makes one forecast and cannot draw samples; leave samples out, or "
            "train a model that can, such as locs"
        )
    return number("samples", samples, int, 1, MOST_SAMPLES)


def _nobody_present(tracks: Tracks, at: Any) -> InputError:
    if len(tracks) == 0:
        return InputError("there are no tracks to forecast")
    first, last = tracks.clock.restore(np.array([tracks.time.min(), tracks.time.max()]))
    return InputError(
        f"no agent is present at time {at}; give the time of a row, from {first} to {last}"
    )
