"""Tracks and settings, however the user gives them."""

import os
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from tmnlite.data.tracks import Tracks, read
from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.models.base import Model

Data: TypeAlias = Tracks | pd.DataFrame | np.ndarray | PathLike | Sequence[PathLike]


def as_tracks(data: Data) -> Tracks:
    if isinstance(data, Tracks):
        return data
    if not isinstance(data, pd.DataFrame | np.ndarray | str | os.PathLike | Sequence):
        raise InputError(f"give Tracks, a DataFrame or a path, not a {type(data).__name__}")
    return read(data)


def is_none(history: Data | None) -> bool:
    return isinstance(history, str) and history == "none"


def as_history(history: Data | None, model: Model) -> Tracks | None:
    """What the memory starts from. None is the model's saved precedents, and "none" is nothing."""
    if not is_none(history):
        return None if history is None else as_tracks(history)
    nobody = np.empty(0, np.int64)
    return Tracks(
        time=np.empty(0),
        position=np.empty((0, model.dimensions or 2)),
        start=np.zeros(1, np.int64),
        scene=nobody,
        ids=nobody,
        scene_names=nobody,
        step=model.step,
        projection=model.projection,
    )


def parse_settings(assignments: Sequence[str]) -> dict[str, str]:
    """From texts of the form NAME=VALUE."""
    settings = {}
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"a setting is given as NAME=VALUE, not {assignment!r}")
        if name in ("observe", "horizon", "seed", "preset"):
            raise InputError(f"{name} is not a setting; give it as --{name}")
        settings[name.replace("-", "_")] = value
    return settings
