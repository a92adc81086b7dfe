"""Layers: one idea a file, with forward beside backward. They know arrays and nothing else.

    y, cache = layer.forward(x)
    dx = layer.backward(dy, cache)      and adds to the gradient of each weight

The names below are public. The rest of these files may change with the models that use them.
"""

from importlib import import_module
from typing import Any

# Each name is imported on first use, so that one layer does not wait for all the others.
_HOMES = {
    "Parameters": "layers.parameters",
    "Affine": "layers.mlp",
    "ELU": "layers.activations",
    "ReLU": "layers.activations",
    "Sigmoid": "layers.activations",
    "Tanh": "layers.activations",
    "MeanDistance": "layers.losses",
    "MeanSquare": "layers.losses",
    "LSTM": "layers.lstm",
    "Packing": "layers.lstm",
    "GRU": "layers.gru",
    "SLSTM": "layers.slstm",
    "Attention": "layers.attention",
    "UprightFrames": "locs.frames",
    "FreeFrames": "locs.frames",
    "Turn": "layers.vectors",
    "Graph": "layers.graphs",
    "IncomingMean": "layers.messages",
    "AnisotropicFilter": "locs.filter",
    "Softmax": "layers.categorical",
    "KL": "layers.categorical",
}

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"tmnlite.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'tmnlite.layers' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
