"""`Forecaster`: what users call on any model. base.py has what each model writes."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.grid import Grid
from tmnlite.data.sampling import ON_TIME, tidy
from tmnlite.data.spec import describe
from tmnlite.data.tracks import Data, Tracks, as_tracks
from tmnlite.data.windows import Paths
from tmnlite.errors import InputError, log
from tmnlite.files import PathLike
from tmnlite.models import calibration, class_of, fitting, storage
from tmnlite.models.base import Model
from tmnlite.models.memory import Rows, scenes_of
from tmnlite.models.regions import with_modes
from tmnlite.models.stream import Stream
from tmnlite.settings import number

MOST_SAMPLES = 10_000
MOST_POINTS = 100_000_000  # agents x samples or modes x horizon

# What tab completion offers, where a model has it. The rest works too, but is for models' authors.
OFFERED = {
    *("fit", "predict", "stream", "save", "get_params", "set_params", "explain", "infer_edges"),
    *("name", "observe", "horizon", "seed", "settings", "presets", "step", "dimensions", "curve"),
    *("network", "statistics", "Settings", "parts"),
    *("build", "gradient", "forecast", "measure"),
}


class Forecaster(Model):
    """The base of every model. Tracks may be given as `Tracks`, a DataFrame, or paths to read."""

    fit = fitting.fit

    def predict(
        self,
        tracks: Data,
        at: Any = None,
        samples: int | None = None,
        history: Data | None = None,
        *,
        modes: int | None = None,
        level: float | None = None,
        horizon: int | str | None = None,
        seed: int | None = None,
    ) -> Forecast:
        """Forecast each agent present at its scene's last time, or `at`, from rows up to then.

        samples, seed: so many random futures; by default they follow from the model's seed.
        history: earlier tracks, in place of any saved with the model; "none" for no memory.
        modes: so many distinct futures, with their probabilities.
        level: add discs that hold the truth this often, such as 0.9.
        horizon: fewer steps than the model's own, or a shorter duration, such as "5min".
        """
        samples = check_samples(self, samples)
        modes, level = calibration.check_request(self, modes, level)
        if samples and (modes or level):
            raise InputError("samples have no modes or regions; ask for samples, or for those")
        if isinstance(horizon, int) and isinstance(self.horizon, int):  # a duration needs the data
            number("this model's horizon", horizon, int, 1, self.horizon)
        rng = np.random.default_rng(
            number("seed", self.seed if seed is None else seed, int, 0, 2**53)
        )
        model, grid, rows = self._present(tracks, at, history)
        spec = replace(model.spec, seconds=model.spec.seconds or grid.tracks.clock.seconds)
        steps = model.horizon if horizon is None else spec.steps("horizon", horizon)
        steps = number("this model's horizon", steps, int, 1, model.horizon)
        spec.say_steps("horizon", horizon, steps)
        _say_who_is_left_out(grid, rows)
        if len(rows) * (samples or model.most_modes or 1) * model.horizon > MOST_POINTS:
            raise InputError(
                f"over {MOST_POINTS:,} points to forecast; use fewer samples or scenes"
            )

        if samples is None:
            paths = model.forecast_rows(grid, rows)
        else:
            paths = Paths.joined(
                [model.forecast_rows(grid, rows, rng) for _ in range(samples)], np.stack
            )
        forecast = labelled(grid, rows, model.observe, paths)
        forecast = replace(forecast, earlier=partial(_known_scenes, model, grid))
        if modes or level:
            discs = calibration.discs_of(model, paths, forecast.observed, modes)
            radii = calibration.radii_at(model, modes, level, discs, grid, rows) if level else None
            forecast = with_modes(forecast, discs, modes, level, radii)
        return forecast if steps == model.horizon else forecast.shortened(steps)

    def stream(
        self,
        history: Data | None = None,
        *,
        restore: PathLike | None = None,
        modes: int | None = None,
        level: float | None = None,
    ) -> Stream:
        """A forecaster for live use, fed a frame at a time.

        It starts from `history`, or from the file `restore` that an earlier stream saved. `modes`
        and `level` are as for `predict`.
        """
        self.require_weights()
        return Stream(self, history, restore, (modes, level))

    def save(self, path: PathLike) -> None:
        """Write the model to an .npz file, which `tmnlite.load` reads."""
        storage.save(self, path)

    # Whom to forecast

    def _present(self, tracks: Data, at: Any, history: Data | None) -> tuple[Self, Grid, Array]:
        """The model for these tracks, the grid of all that is known by then, and who is there."""
        tracks = as_tracks(tracks)
        known = tracks.until(at)  # from here on, the future does not exist
        model = self.bind(describe(known))
        if len(known) == 0:
            raise _nobody_present(tracks, at)
        grid = model.grid(known, from_end=True)
        rows = grid.last_rows()
        if at is not None:  # a scene may have ended before then
            rows = rows[tracks.clock.parse(at) - grid.time(rows) < (1 - ON_TIME) * grid.step]
        if len(rows) == 0:
            raise _nobody_present(tracks, at)
        return model.with_history(history), grid, rows

    # For notebooks and scikit-learn

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that make an untrained model like this one."""
        shape = {"observe": self.observe, "horizon": self.horizon, "seed": self.seed}
        return shape | asdict(self.settings) | self.changed_settings()

    def set_params(self, **params: Any) -> Self:
        """Change some of those arguments. A trained model is untrained after any change."""
        kept = self.get_params()
        for name in self.presets.get(params.get("preset", ""), ()):
            del kept[name]
        changed = type(self)(**kept | params)
        if changed.get_params() != self.get_params():
            self.__dict__ = changed.__dict__
        return self

    def changed_settings(self) -> dict[str, Any]:
        changed = self.settings.apart_from(self.Settings())
        return changed | ({"parts": self.parts} if self.parts else {})

    def __repr__(self) -> str:
        shown = {"observe": self.observe, "horizon": self.horizon}
        shown |= ({"seed": self.seed} if self.seed else {}) | self.changed_settings()
        return f"{type(self).__name__}({', '.join(f'{k}={x!r}' for k, x in shown.items())})"

    def __dir__(self) -> list[str]:
        ours = (c for c in type(self).__mro__ if c.__module__.startswith("tmnlite."))
        hidden = {name for kind in ours for name in vars(kind)}
        shipped = type(self).__module__.startswith("tmnlite.")
        hidden |= set(vars(self if shipped else Model(1, 1)))
        return [name for name in super().__dir__() if name in OFFERED or name not in hidden]


def create(name: str, /, **arguments: Any) -> Forecaster:
    """An untrained model. `arguments` are observe, horizon, seed, preset and any settings."""
    return class_of(name)(**arguments)


def check_samples(model: Model, samples: int | None) -> int | None:
    if samples is None:
        return None
    if not model.stochastic:
        instead = "ask for modes" if model.most_modes else "train a model that can, such as locs"
        raise InputError(f"{model.name} cannot draw samples; leave samples out, or {instead}")
    return number("samples", samples, int, 1, MOST_SAMPLES)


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
        earlier=partial(scenes_of, grid),
    )


def _known_scenes(model: Model, grid: Grid) -> list[Rows]:
    return [*model.earlier_rows().scenes, *scenes_of(grid)]


def _say_who_is_left_out(grid: Grid, rows: Array) -> None:
    agents = len(grid.tracks)
    if gone := agents - len(rows):
        when = "the end of each scene"
        if len(times := np.unique(tidy(grid.time(rows), grid.step))) == 1:
            when = f"time {grid.tracks.clock.restore(times)[0]}"
        log.info(f"forecasting those present at {when}, so left out {gone:,} of {agents:,} agents")


def _nobody_present(tracks: Tracks, at: Any) -> InputError:
    if len(tracks) == 0:
        return InputError("there are no tracks to forecast")
    first, last = tracks.clock.restore(np.array([tracks.time.min(), tracks.time.max()]))
    return InputError(
        f"no agent is present at time {at}; give the time of a row, from {first} to {last}"
    )
