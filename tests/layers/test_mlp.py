from types import SimpleNamespace

import numpy as np
import pytest
from gradient_checks import assert_trustworthy, seeds, sizes, widths
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import expit

from tmnlite.layers.mlp import ELU, LINEAR, MLP, RELU, SIGMOID, SILU, TANH, Dense, mlp, mlp_backward
from tmnlite.layers.parameters import Parameters, gradients, transposed

ACTIVATIONS = {
    LINEAR: lambda s: s,
    RELU: lambda s: np.maximum(s, 0),
    ELU: lambda s: np.where(s > 0, s, np.expm1(s)),
    TANH: np.tanh,
    SIGMOID: expit,
    SILU: lambda s: s * expit(s),
}


@pytest.mark.parametrize("kind", ACTIVATIONS)
@given(st.integers(0, 5), widths, widths, st.booleans(), seeds)
@example(260, 3, 17, True, 0)  # more than one block of rows
def test_dense(kind, rows, inputs, outputs, with_extra, seed):
    rng = np.random.default_rng(seed)
    x, extra = rng.normal(size=(rows, inputs)), rng.normal(size=(rows, outputs)) * with_extra
    given = (x, extra) if with_extra else (x,)
    layer = Dense(Parameters(seed, np.float64), inputs, outputs, kind)
    expected = ACTIVATIONS[kind](x @ layer.W.value + layer.b.value + extra)
    np.testing.assert_allclose(layer.forward(*given)[0], expected, atol=1e-12)

    def make(params):
        layer = Dense(params, inputs, outputs, kind)
        backward = layer.backward_with_extra if with_extra else layer.backward
        return SimpleNamespace(forward=layer.forward, backward=backward)

    assert_trustworthy(make, *given, seed=seed)


@given(sizes, st.lists(widths, min_size=2, max_size=4), seeds)
def test_mlp(rows, widths, seed):
    x = np.random.default_rng(seed).normal(size=(rows, widths[0]))
    assert_trustworthy(lambda params: MLP(params, widths, SILU), x, seed=seed)


def test_the_plain_functions_and_an_unwanted_dx_change_no_gradient():
    params, rng = Parameters(), np.random.default_rng(0)
    layer = MLP(params, (3, 17, 2), ELU)
    params.pack()
    x, dy = (rng.normal(size=(5, width)).astype(np.float32) for width in (3, 2))
    y, cache = layer.forward(x)
    dx, once = layer.backward(dy, cache), params.grads.copy()
    assert layer.backward(dy, cache, want_dx=False).size == 0
    again, cache = mlp(layer.weights(), x)
    np.testing.assert_array_equal(again, y)
    wT, dw = layer.weights(transposed), layer.weights(gradients)
    np.testing.assert_array_equal(mlp_backward(dy, cache, wT, dw), dx)
    np.testing.assert_allclose(params.grads, 3 * once, atol=1e-5)
