"""The weights that ship with the package. pretraining.py makes them."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tmnlite.data.clock import in_units, is_duration
from tmnlite.data.spec import DataSpec
from tmnlite.errors import InputError
from tmnlite.models.base import steps_or_duration
from tmnlite.models.storage import load
from tmnlite.precedent.model import Precedent
from tmnlite.settings import number

WEIGHTS = Path(__file__).with_name("pretrained.npz")
OBSERVES, HORIZONS = (2, 64), (1, 128)  # the range that they were trained for


def pretrained(
    observe: Any = None, horizon: Any = 12, *, step: Any = None, geographic: bool = False
) -> Precedent:
    """A `Precedent` that needs no training. It takes its step, axes and map from the data it meets.

    observe: by default two thirds of the horizon, from 8 to 32 steps.
    step: the time between two steps, if not the data's own.
    geographic: whether a stream's positions are latitude, longitude and perhaps altitude.

    Each of the three may be a duration, such as "20min". If that would be more steps than the
    weights were trained for, and no step is given, the step is a multiple of the data's.
    """
    model: Any = load(WEIGHTS, Precedent)
    model.observe = observe if observe is None else steps_or_duration("observe", observe)
    model.horizon, model.geographic = steps_or_duration("horizon", horizon), bool(geographic)
    if not (step is None or is_duration(step)):
        step = number("step", step, float, 1e-300, 1e300)
    model.spec = DataSpec(None if is_duration(step) else step, velocity_scale=1.0)
    if any(map(is_duration, (observe, horizon, step))):
        model.shape_for = partial(_shape, model.observe, model.horizon, step)
    else:
        _, model.observe, model.horizon = _shape(model.observe, model.horizon, step, model.spec)
    return model


def _shape(observe: Any, horizon: Any, step: Any, data: DataSpec) -> tuple[Any, int, int]:
    """The step, observe and horizon for such data."""
    if is_duration(step):
        step = in_units("step", step, data.seconds)
    elif step is None and data.step:
        lengths = [("observe", observe, OBSERVES[1]), ("horizon", horizon, HORIZONS[1])]
        excess = [data.steps(name, x) / most for name, x, most in lengths if is_duration(x)]
        step = data.step * math.ceil(max(excess))
    data = replace(data, step=step)
    horizon = data.steps("horizon", horizon)
    if is_duration(observe):
        observe = max(data.steps("observe", observe), OBSERVES[0])
    observe = min(max(2 * horizon // 3, 8), 32) if observe is None else observe
    if not (OBSERVES[0] <= observe <= OBSERVES[1] and horizon <= HORIZONS[1]):
        raise InputError(
            f"the pretrained weights were trained for observe {OBSERVES[0]} to {OBSERVES[1]} and "
            f"horizon up to {HORIZONS[1]}, not {observe} and {horizon}; use a longer step if those "
            "are too many, or train a model from scratch"
        )
    return step, observe, horizon
