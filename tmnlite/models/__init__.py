"""The forecasters, by name, and what it takes to write another."""

from importlib import import_module
from typing import Any

from tmnlite.settings import choice

# name: (module, class). A module is imported only when its model is asked for.
MODELS = {
    "precedent": ("precedent", "Precedent"),
    "tmn": ("tmn", "TMN"),
    "lstm": ("tmn", "LSTM"),
    "locs": ("locs.model", "LoCS"),
    "tree-locs": ("baselines.tree_locs", "TreeLoCS"),
    "dmn": ("baselines.dmn", "DMN"),
    "hmm": ("baselines.hmm", "HMM"),
    "social-lstm": ("baselines.crowds", "SocialLSTM"),
    "sh-attention": ("baselines.crowds", "SHAttention"),
    "gru": ("baselines.gru", "GRU"),
    "nri": ("baselines.nri", "NRI"),
    "dnri": ("baselines.nri", "DNRI"),
    "egnn": ("baselines.egnn", "EGNN"),
}

_HOMES = {
    "Forecaster": "models.forecaster",
    "create": "models.forecaster",
    "Observed": "data.windows",
    "Paths": "data.windows",
    "setting": "settings",
}

__all__ = ["MODELS", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"tmnlite.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'tmnlite.models' has no attribute {name!r}")


def class_of(name: str) -> type[Any]:
    """The class of the model that is called `name`."""
    module, model = MODELS[choice("model", name, MODELS)]
    return getattr(import_module(f"tmnlite.{module}"), model)
