"""The forecasters, by name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tmnlite.settings import choice

if TYPE_CHECKING:
    from tmnlite.models.forecaster import Forecaster

# name: (module, class). A module is imported only when its model is asked for.
MODELS = {
    "tmn": ("tmn", "TMN"),
    "lstm": ("tmn", "LSTM"),
    "locs": ("locs", "LoCS"),
}


def create(name: str, /, **arguments: Any) -> "Forecaster":
    """An untrained model. `arguments` are observe, horizon, seed, preset and any settings."""
    module, model = MODELS[choice("model", name, MODELS)]
    return getattr(import_module(f"tmnlite.models.{module}"), model)(**arguments)
