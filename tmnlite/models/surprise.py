"""How surprising each agent's latest move was, for a stream's alerts."""

from collections.abc import Mapping

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.frame import Frame, joined, taken
from tmnlite.data.projection import to_own_plane
from tmnlite.data.sampling import ON_TIME
from tmnlite.models.base import Model
from tmnlite.models.calibration import discs_of
from tmnlite.models.regions import Discs


class Surprises:
    """Keeps the first step of a forecast for each agent, until a row a step later scores it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.kept: Frame = {}  # in order of `track`: its `Discs`, their `time`, the last `surprise`

    def of(self, forecast: Forecast, track: Array, time: Array, place: Array) -> Array:
        """(n,) or NaN until an agent has made a move. The arrays give each one's latest row."""
        if not len(track):
            return np.empty(0)
        new = discs_of(self.model, forecast.paths, forecast.observed)._asdict()
        new |= {name: new[name][:, :, :1] for name in ("centre", "size")}
        new |= {name: new[name][:, :1] for name in ("quantiles", "tail")}
        surprise = np.full(len(track), np.nan)
        new |= {"track": track, "time": forecast.issued, "surprise": surprise}

        kept = self.kept or new
        row = np.minimum(kept["track"].searchsorted(track), len(kept["track"]) - 1)
        old = taken(kept, row)
        known, steps = old["track"] == track, (time - old["time"]) / forecast.step
        if (moved := known & (steps >= 1 - ON_TIME)).any():
            discs = Discs._make(old[name] for name in Discs._fields)
            move = to_own_plane(self.model.projection, discs.origin, place) - discs.origin
            truth = discs.origin + move / np.maximum(steps, 1)[:, None]  # after one step of it
            surprise[moved] = discs.scores(truth[:, None])[moved, 0]
        if (waiting := known & ~moved).any():
            surprise[waiting] = old["surprise"][waiting]
            new = joined(taken(new, ~waiting), taken(old, waiting))
        self.kept = taken(new, new["track"].argsort())
        return surprise

    def state(self) -> Frame:
        return self.kept

    def restore(self, state: Mapping[str, Array]) -> None:
        self.kept = dict(state)
