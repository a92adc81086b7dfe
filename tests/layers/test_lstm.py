from types import SimpleNamespace

import numpy as np
import pytest
from gradient_checks import assert_trustworthy, seeds, sizes, widths
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from tmnlite.layers.lstm import LSTM, Packing, lstm, lstm_backward
from tmnlite.layers.parameters import Parameters, gradients, transposed

lengths = st.lists(st.integers(1, 5), min_size=1, max_size=5)


def plain_lstm(layer, xs, h, c):
    """The oracle: one sequence, one step at a time."""
    for x in xs:
        i, f, g, o = np.append(x, 1) @ layer.Wx.value + h @ layer.Wh.value
        c = expit(f) * c + expit(i) * np.tanh(g)
        h = expit(o) * np.tanh(c)
    return h, c


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-6)])
@given(inputs=sizes, k=st.integers(1, 40), lengths=lengths, seed=seeds)
def test_packed_sequences_equal_each_run_alone(dtype, tolerance, inputs, k, lengths, seed):
    rng, packing = np.random.default_rng(seed), Packing(lengths)
    layer = LSTM(Parameters(seed, dtype), inputs, k)
    x = rng.normal(size=(len(lengths), max(lengths), inputs))
    (h, c), _ = layer.forward(x[packing.sequence, packing.step], packing)
    assert h.dtype == dtype
    for n, length in enumerate(lengths):
        expected = plain_lstm(layer, x[n, :length], np.zeros(k), 0)
        last = packing.starts[length - 1] + packing.rank[n]
        np.testing.assert_allclose((h[last], c[last]), expected, atol=tolerance)


@given(widths, widths, lengths, seeds)
def test_gradient(inputs, k, lengths, seed):
    rng, order = np.random.default_rng(seed), Packing(lengths)
    x = rng.normal(size=(sum(lengths), inputs))
    assert_trustworthy(lambda params: LSTM(params, inputs, k), x, order, seed=seed)


@given(widths, widths, lengths, seeds)
def test_from_a_given_start(inputs, k, lengths, seed):
    rng, packing = np.random.default_rng(seed), Packing(lengths)
    x, (h0, c0) = rng.normal(size=(sum(lengths), inputs)), rng.normal(size=(2, len(lengths), k))

    def make(params):
        layer = LSTM(params, inputs, k)
        return SimpleNamespace(
            layer=layer,
            forward=lambda x, *start: lstm(layer.weights(), x, *order, *start),
            backward=lambda dy, cache: lstm_backward(
                *dy, cache, layer.weights(transposed), layer.weights(gradients)
            ),
        )

    order, made = (packing.starts, packing.before), make(Parameters(seed, np.float64))
    state, _ = made.forward(x, h0, c0)
    expected = plain_lstm(made.layer, x[packing.starts[:-1]], h0[0], c0[0])  # the longest
    np.testing.assert_allclose(np.array(state)[:, packing.starts[-2]], expected, atol=1e-12)
    assert_trustworthy(make, x, h0, c0, seed=seed)


def test_wrong_shapes_never_reach_the_kernel():
    layer, packing = LSTM(Parameters(), 2, 3), Packing([2, 1])
    with pytest.raises(ValueError, match="shape"):
        layer.forward(np.zeros((2, 2)), packing)
    with pytest.raises(ValueError, match="at least one step"):
        Packing([2, 0])
    with pytest.raises(ValueError, match="another layer"):
        LSTM(Parameters(), 2, 4).backward((0, 0), layer.forward(np.zeros((3, 2)), packing)[1])
