"""The weights that ship with the package. pretraining.py makes them."""

from pathlib import Path
from typing import Any

from tmnlite.data.spec import DataSpec
from tmnlite.errors import InputError
from tmnlite.models.storage import load
from tmnlite.precedent.model import Precedent
from tmnlite.settings import number

WEIGHTS = Path(__file__).with_name("pretrained.npz")
OBSERVES, HORIZONS = (2, 64), (1, 128)  # the range that they were trained for


def pretrained(
    observe: int | None = None, horizon: int = 12, *, step: Any = None, geographic: bool = False
) -> Precedent:
    """A `Precedent` that needs no training. It takes its step, axes and map from the data it meets.

    observe: by default two thirds of the horizon, from 8 to 32 steps.
    step: the time between two steps, if not the data's own.
    geographic: whether a stream's positions are latitude, longitude and perhaps altitude.
    """
    horizon = _within("horizon", horizon, HORIZONS)
    observe = min(max(2 * horizon // 3, 8), 32) if observe is None else observe
    model: Any = load(WEIGHTS, Precedent)
    model.observe, model.horizon = _within("observe", observe, OBSERVES), horizon
    step = None if step is None else number("step", step, float, 1e-300, 1e300)
    model.spec, model.geographic = DataSpec(step, velocity_scale=1.0), bool(geographic)
    model.facts.pop("other_class", None)
    return model


def _within(name: str, value: Any, limits: tuple[int, int]) -> int:
    steps, (least, most) = number(name, value, int, 1, 10**9), limits
    if not least <= steps <= most:
        remedy = "use a longer step, so that fewer are needed, " if steps > most else ""
        raise InputError(
            f"the pretrained weights were trained for {name} {least} to {most}, not {steps}; "
            f"{remedy}{'or ' if remedy else ''}train a model from scratch"
        )
    return steps
