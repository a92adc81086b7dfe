"""`Forecaster.predict`: the forecast at the end of each scene, or at a given time."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.grid import Grid
from tmnlite.data.sampling import ON_TIME, tidy
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Paths
from tmnlite.errors import InputError
from tmnlite.models import calibration
from tmnlite.models.base import Model
from tmnlite.models.recording import Rows, scenes_of
from tmnlite.models.regions import Discs
from tmnlite.settings import number

log = logging.getLogger("tmnlite")

MOST_SAMPLES = 10_000
MOST_POINTS = 100_000_000  # agents x samples or modes x horizon


class Request(NamedTuple):
    """What is asked of `predict`, checked before any work."""

    samples: int | None
    modes: int | None
    level: float | None
    horizon: int
    seed: int

    @staticmethod
    def of(
        model: Model, samples: Any, modes: Any, level: Any, horizon: Any, seed: Any
    ) -> "Request":
        samples = check_samples(model, samples)
        modes, level = calibration.check_request(model, modes, level)
        if samples and (modes or level):
            raise InputError("samples have no modes or regions; ask for samples, or for those")
        horizon = model.horizon if horizon is None else horizon
        horizon = number("this model's horizon", horizon, int, 1, model.horizon)
        seed = number("seed", model.seed if seed is None else seed, int, 0, 2**53)
        return Request(samples, modes, level, horizon, seed)


def predict(
    model: Model, tracks: Tracks, at: Any, history: Tracks | None, request: Request
) -> Forecast:
    samples, modes, level, horizon, seed = request
    grid, rows = present(model, tracks, at)
    agents = len(grid.tracks)
    if gone := agents - len(rows):
        when = "the end of each scene"
        if len(times := np.unique(tidy(grid.time(rows), grid.step))) == 1:
            when = f"time {tracks.clock.restore(times)[0]}"
        log.info(f"forecasting those present at {when}, so left out {gone:,} of {agents:,} agents")
    if len(rows) * (samples or model.most_modes or 1) * model.horizon > MOST_POINTS:
        raise InputError(f"over {MOST_POINTS:,} points to forecast; use fewer samples or scenes")

    if samples is None:
        paths = model.forecast_rows(grid, rows, history)
    else:
        rng = np.random.default_rng(seed)
        draws = [model.forecast_rows(grid, rows, history, rng) for _ in range(samples)]
        paths = Paths.joined(draws, np.stack)
    forecast = labelled(grid, rows, model.observe, paths)
    forecast = replace(forecast, earlier=partial(_known_scenes, model, history, grid))
    if modes or level:
        discs, radii = calibration.discs_of(model, paths, forecast.observed, modes), None
        if level:
            calibrator = calibration.calibrator_of(model, modes, level, history)
            calibration.learn(calibrator, model, modes, grid, history)
            radii = calibrator.radii(discs, grid.moment[rows])
            _say_what_is_unknown(model, calibrator, radii)
        forecast = with_modes(forecast, discs, modes, level, radii)
    return forecast if horizon == model.horizon else forecast.shortened(horizon)


def _say_what_is_unknown(model: Model, calibrator: calibration.Calibrator, radii: Array) -> None:
    if np.isnan(radii).all() and not model.most_modes:
        raise calibration.too_few_outcomes(model, calibrator.level)
    if unknown := np.isnan(radii).any(axis=(1, 2, 3)).sum():
        log.warning(f"{unknown:,} agents lack a radius: too little was seen before them")
    elif not calibrator.calibrated:
        log.warning("too few earlier outcomes to calibrate on: the regions are the model's guess")


def with_modes(
    forecast: Forecast,
    discs: Discs,
    modes: int | None,
    level: float | None = None,
    radii: Array | None = None,
) -> Forecast:
    """`forecast` with the discs' futures, if `modes` were asked for, and with their radii."""

    def by_mode(array: Array) -> Array:  # an empty frame of a stream has no modes to choose from
        return array.swapaxes(0, 1).reshape(modes or 1, len(forecast), *array.shape[2:])

    if modes:
        forecast = replace(
            forecast, modes=by_mode(discs.centre), probability=by_mode(discs.probability)
        )
    return forecast if radii is None else replace(forecast, level=level, reach=by_mode(radii))


def present(model: Model, tracks: Tracks, at: Any) -> tuple[Grid, Array]:
    """The grid of all that is known by then, and the row of each agent to forecast."""
    known = tracks.until(at)  # from here on, the future does not exist
    if len(known) == 0:
        raise _nobody_present(tracks, at)
    grid = model.grid(known, from_end=True)

    rows = grid.last_rows()
    if at is not None:  # a scene may have ended before then
        rows = rows[tracks.clock.parse(at) - grid.time(rows) < (1 - ON_TIME) * grid.step]
    if len(rows) == 0:
        raise _nobody_present(tracks, at)
    return grid, rows


def chosen_row(grid: Grid, rows: Array, agent: Any, observe: int) -> Array:
    """(1,) the row among `rows` of the agent with this id, in the last scene that has one.

    By default it is the last scene's newest agent with a whole observed past, or else its oldest.
    """
    if agent is not None:
        # Some files write whole ids as 6.0, which users will type as 6.
        ids = [str(id).removesuffix(".0") for id in grid.tracks.ids[grid.agent[grid.track[rows]]]]
        if (wanted := str(agent).removesuffix(".0")) not in ids:
            some = ", ".join(repr(name) for name in ids[-5:])
            raise InputError(f"no agent {agent!r} is present at the forecast time; try {some}")
        rows = rows[np.array(ids) == wanted]
    track = grid.track[rows]
    seen = rows - grid.start[track] + 1
    return rows[np.lexsort([-seen, np.minimum(seen, observe), grid.scene[track]])[-1:]]


def labelled(grid: Grid, rows: Array, observe: int, paths: Paths) -> Forecast:
    """The `paths` forecast at `rows`, with their ids, scenes and times."""
    tracks, agent = grid.tracks, grid.agent[grid.track[rows]]
    if paths.velocity is not None:
        paths = paths._replace(velocity=paths.velocity * grid.velocity_unit)
    return Forecast(
        ids=tracks.ids[agent],
        scenes=tracks.scene_names[tracks.scene[agent]],
        issued=grid.time(rows),
        step=grid.step,
        observed=grid.observed(rows, observe),
        paths=paths,
        clock=tracks.clock,
        projection=tracks.projection,
        earlier=partial(_known_scenes, None, None, grid),
    )


def _known_scenes(model: Model | None, history: Tracks | None, grid: Grid) -> list[Rows]:
    """The history's scenes, or else those that the model remembers, and then the grid's."""
    if model and history is not None:
        return [*scenes_of(model.grid(history)), *scenes_of(grid)]
    return [*(model.remembered if model else ()), *scenes_of(grid)]


def check_samples(model: Model, samples: int | None) -> int | None:
    if samples is None:
        return None
    if not model.stochastic:
        instead = "ask for modes" if model.most_modes else "train a model that can, such as locs"
        raise InputError(f"{model.name} cannot draw samples; leave samples out, or {instead}")
    return number("samples", samples, int, 1, MOST_SAMPLES)


def _nobody_present(tracks: Tracks, at: Any) -> InputError:
    if len(tracks) == 0:
        return InputError("there are no tracks to forecast")
    first, last = tracks.clock.restore(np.array([tracks.time.min(), tracks.time.max()]))
    return InputError(
        f"no agent is present at time {at}; give the time of a row, from {first} to {last}"
    )
