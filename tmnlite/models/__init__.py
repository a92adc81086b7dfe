"""The forecasters, by name, and what it takes to write another."""

from importlib import import_module
from typing import Any

from tmnlite import _on_first_use
from tmnlite.settings import choice

# name: (module, class). A module is imported only when its model is asked for.
MODELS = {
    "precedent": ("precedent.model", "Precedent"),
    "tmn": ("tmn.model", "TMN"),
    "lstm": ("tmn.model", "LSTM"),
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
    "models": "MODELS",
    "models.forecaster": "Forecaster create",
    "data.windows": "Observed Paths",
    "settings": "setting",
}
__all__, __getattr__, __dir__ = _on_first_use(_HOMES)


def class_of(name: str) -> type[Any]:
    """The class of the model that is called `name`."""
    module, model = MODELS[choice("model", name, MODELS)]
    return getattr(import_module(f"tmnlite.{module}"), model)
