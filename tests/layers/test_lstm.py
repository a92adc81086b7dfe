import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from tmnlite import check
from tmnlite.layers.lstm import LSTM
from tmnlite.layers.packing import Packing
from tmnlite.layers.parameters import Parameters

sizes = st.integers(1, 6)
lengths = st.lists(st.integers(1, 5), min_size=1, max_size=5)
seeds = st.integers(0, 2**31)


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
    h0, c0 = rng.normal(size=(2, len(lengths), k))
    (h, c), _ = layer.forward(x[packing.sequence, packing.step], packing, packing.last, (h0, c0))
    assert h.dtype == dtype
    for n, length in enumerate(lengths):
        expected = plain_lstm(layer, x[n, :length], h0[n], c0[n])
        np.testing.assert_allclose((h[n], c[n]), expected, atol=tolerance)


@given(sizes, sizes, lengths, st.booleans(), seeds)
def test_gradient(inputs, k, lengths, only_last, seed):
    params, packing = Parameters(seed, np.float64), Packing(lengths)
    layer = LSTM(params, inputs, k)
    rng = np.random.default_rng(seed)
    x, start = rng.normal(size=(sum(lengths), inputs)), rng.normal(size=(2, len(lengths), k))
    rows = packing.last if only_last else None
    check.layer(layer, x, packing, rows, tuple(start), params=params, seed=seed)


def test_wrong_shapes_never_reach_the_kernel():
    layer, packing = LSTM(Parameters(), 2, 3), Packing([2, 1])
    with pytest.raises(ValueError, match="shape"):
        layer.forward(np.zeros((2, 2)), packing)
    with pytest.raises(ValueError, match="between"):
        layer.forward(np.zeros((3, 2)), packing, np.array([3]))
    with pytest.raises(ValueError, match="at least one step"):
        Packing([2, 0])
