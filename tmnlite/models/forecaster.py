"""`Forecaster`: what users call on any model. base.py has what each model writes."""

from typing import TYPE_CHECKING, Any, Self

from tmnlite.data.forecast import Forecast
from tmnlite.files import PathLike
from tmnlite.models import prediction
from tmnlite.models.base import Examples, Model, WholeWindows
from tmnlite.models.inputs import Data, as_history, as_tracks

if TYPE_CHECKING:
    from tmnlite.models.stream import Stream

__all__ = ["Examples", "Forecaster", "WholeWindows"]


class Forecaster(Model):
    """The base of every model: `fit`, `predict`, `stream` and `save`."""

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
        from tmnlite.models.fitting import fit

        data = as_tracks(tracks), None if validate is None else as_tracks(validate)
        fit(self, *data, epochs, minutes, threads, out, resume, progress, start)
        return self

    def predict(
        self,
        tracks: Data,
        at: Any = None,
        samples: int | None = None,
        history: Data | None = None,
    ) -> Forecast:
        """Forecast each agent present at its scene's last time, or `at`, from rows up to then."""
        tracks = as_tracks(tracks)
        model = self.suited(tracks)
        return prediction.predict(model, tracks, at, samples, as_history(history, model))

    def stream(self, history: Data | None = None) -> "Stream":
        """A forecaster for live use, fed a frame at a time."""
        from tmnlite.models.stream import Stream

        self.require_weights()
        return Stream(self, as_history(history, self))

    def save(self, path: PathLike) -> None:
        """Write the model to one .npz file, which `tmnlite.load` reads."""
        from tmnlite.models.storage import save

        save(self, path)
