"""Motion forecasts on a CPU, with every backward pass written by hand."""

from importlib import import_module
from typing import Any

__version__ = "0.5.1"

# Each name is imported on first use, so that `tmnlite --help` waits for none of them.
_HOMES = {
    "InputError": "errors",
    "Tracks": "data.tracks",
    "read": "data.tracks",
    "evaluate": "evaluation",
    "compare": "evaluation",
    "load": "models.storage",
    "Precedent": "precedent",
    "pretrained": "precedent.model",
    "TMN": "tmn",
    "LSTM": "tmn",
    "LoCS": "locs.model",
    "TreeLoCS": "baselines.tree_locs",
}
_PACKAGES = ("check", "layers", "memory", "models", "plots")

__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"tmnlite.{name}")
    if name in _HOMES:
        return getattr(import_module(f"tmnlite.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'tmnlite' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
