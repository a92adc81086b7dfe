"""Tracks, however the user gives them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tmnlite.data.tracks import Tracks
from tmnlite.files import PathLike
from tmnlite.models.base import Model

Data = Tracks | pd.DataFrame | np.ndarray | PathLike | Sequence[PathLike]


def as_tracks(data: Data) -> Tracks:
    if isinstance(data, Tracks):
        return data
    from tmnlite.data.readers import read

    return read(data)


def as_history(history: Data | None, model: Model) -> Tracks | None:
    """What the memory starts from. None is the model's saved precedents, and "none" is nothing."""
    if not (isinstance(history, str) and history == "none"):
        return None if history is None else as_tracks(history)
    nobody = np.empty(0, np.int64)
    return Tracks(
        time=np.empty(0),
        position=np.empty((0, model.dimensions)),
        start=np.zeros(1, np.int64),
        scene=nobody,
        ids=nobody,
        scene_names=nobody,
        step=model.step,
        projection=model.projection,
    )
