"""Layers: one idea a file, with forward beside backward. They know arrays and nothing else.

    y, cache = layer.forward(x)
    dx = layer.backward(dy, cache)      and adds to the gradient of each weight

The names below are public. The rest of these files may change with the models that use them.
"""

from tmnlite import _on_first_use

_HOMES = {
    "layers.parameters": "Parameters",
    "layers.mlp": "Affine",
    "layers.activations": "ELU ReLU Sigmoid Tanh",
    "layers.losses": "MeanDistance MeanSquare",
    "layers.lstm": "LSTM Packing",
    "layers.gru": "GRU",
    "layers.slstm": "SLSTM",
    "layers.attention": "Attention",
    "layers.vectors": "Turn",
    "layers.graphs": "Graph",
    "layers.messages": "IncomingMean",
    "layers.categorical": "Softmax KL",
    "locs.frames": "UprightFrames FreeFrames",
    "locs.filter": "AnisotropicFilter",
}
__all__, __getattr__, __dir__ = _on_first_use(_HOMES)
