"""`Forecaster`: what users call on any model. base.py has what each model writes."""

from dataclasses import asdict, replace
from typing import Any, Self

from tmnlite.data.forecast import Forecast
from tmnlite.data.spec import describe
from tmnlite.files import PathLike
from tmnlite.models import class_of, prediction, storage
from tmnlite.models.base import Model
from tmnlite.models.inputs import Data, as_history, as_tracks
from tmnlite.models.stream import Stream

# What tab completion offers, where a model has it. The rest works too, but is for models' authors.
OFFERED = {
    *("fit", "predict", "stream", "save", "get_params", "set_params", "explain", "infer_edges"),
    *("name", "observe", "horizon", "seed", "settings", "presets", "step", "dimensions", "curve"),
    *("most_modes", "network", "statistics", "Settings", "parts"),
    *("build", "gradient", "forecast", "measure"),
}


class Forecaster(Model):
    """The base of every model. Tracks may be given as `Tracks`, a DataFrame, or paths to read."""

    def fit(
        self,
        tracks: Data,
        validate: Data | None = None,
        *,
        epochs: int | None = None,
        minutes: float | None = None,
        threads: int = 1,
        out: PathLike | None = None,
        resume: bool = False,
        progress: bool = True,
        start: Any = None,
    ) -> Self:
        """Train, and keep the weights that forecast the validation data best.

        Without `validate`, the latest part of `tracks` is held out. Training lasts for `epochs`
        or `minutes`, whichever ends first, or else for a time that suits the data's size. With
        `out`, the model is saved there, and a checkpoint is kept beside it meanwhile, from which
        `resume` carries on. The weights `start` from a saved model, "pretrained" or "scratch".
        """
        from tmnlite.models.fitting import fit  # a forecast need not wait for training's imports

        data = as_tracks(tracks), None if validate is None else as_tracks(validate)
        fit(self, *data, epochs, minutes, threads, out, resume, progress, start)
        return self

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
        steps = horizon if isinstance(horizon, int) else None  # a duration must wait for the data
        prediction.Request.of(self, samples, modes, level, steps, seed)
        tracks = as_tracks(tracks)
        model = self.bind(describe(tracks.until(at)))
        spec = replace(model.spec, seconds=model.spec.seconds or tracks.clock.seconds)
        steps = spec.steps("horizon", horizon)
        request = prediction.Request.of(model, samples, modes, level, steps, seed)
        spec.say_steps("horizon", horizon, steps)
        return prediction.predict(model, tracks, at, as_history(history, model), request)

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
        return Stream(self, as_history(history, self), restore=restore, modes=modes, level=level)

    def save(self, path: PathLike) -> None:
        """Write the model to an .npz file, which `tmnlite.load` reads."""
        storage.save(self, path)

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
        usual = asdict(self.Settings())
        changed = {name: x for name, x in asdict(self.settings).items() if x != usual[name]}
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
