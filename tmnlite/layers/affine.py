"""The affine layer, y = x W + b: a dense layer with no activation. mlp.py has its two passes."""

import numpy as np

from tmnlite.layers.mlp import LINEAR, Dense
from tmnlite.layers.parameters import Parameters, Weight


class Affine(Dense):
    def __init__(
        self, params: Parameters, inputs: int, outputs: int, bias: bool = True, gain: float = 1.0
    ) -> None:
        self.W = params.uniform("W", (inputs, outputs), inputs, gain)
        never_trained = Weight(*np.zeros((2, outputs), params.dtype))
        self.b = params.uniform("b", (outputs,), inputs, gain) if bias else never_trained
        self.activation = LINEAR
