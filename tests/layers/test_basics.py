import numba
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import expit

from tmnlite import check
from tmnlite.fast import lanes
from tmnlite.fast.products import product
from tmnlite.layers.activations import ELU, ReLU, Sigmoid, Tanh
from tmnlite.layers.losses import MeanDistance, MeanSquare
from tmnlite.layers.mlp import Affine
from tmnlite.layers.parameters import Parameters

sizes = st.integers(1, 6)
seeds = st.integers(0, 2**31)


@given(sizes, sizes, sizes, st.booleans(), seeds)
def test_affine_gradient(rows, inputs, outputs, bias, seed):
    params, x = (
        Parameters(seed, np.float64),
        np.random.default_rng(seed).normal(size=(rows, inputs)),
    )
    check.layer(Affine(params, inputs, outputs, bias), x, params=params, seed=seed)


@pytest.mark.parametrize("layer", [ReLU, ELU, Tanh, Sigmoid, MeanDistance, MeanSquare])
@given(shape=st.lists(sizes, min_size=2, max_size=3), seed=seeds)
def test_gradient_without_weights(layer, shape, seed):
    check.layer(layer(), np.random.default_rng(seed).normal(size=shape), seed=seed)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values(dtype):
    x = np.array([[-3, 0], [3, 4]], dtype)
    for layer, expected in [
        (ReLU, [[0, 0], [3, 4]]),
        (ELU, [[np.exp(-3) - 1, 0], [3, 4]]),
        (Tanh, np.tanh(x)),
        (Sigmoid, expit(x)),
    ]:
        y, _ = layer().forward(x)
        assert y.dtype == dtype
        np.testing.assert_allclose(y, expected, atol=1e-6)
    assert MeanDistance().forward(x)[0] == pytest.approx(4)
    assert MeanSquare().forward(x)[0] == pytest.approx(17)


def test_an_exact_forecast_has_a_finite_gradient():
    loss = MeanDistance()
    assert not loss.backward(1, loss.forward(np.zeros((2, 3)))[1]).any()


@numba.njit
def tanh_and_exp(x):
    out = np.empty((2, len(x)), x.dtype)
    for n in range(len(x)):
        out[0, n], out[1, n] = lanes.tanh(x[n]), lanes.exp(x[n])
    return out


def test_float32_functions_hold_float32_accuracy():
    x = np.r_[np.linspace(-80, 80, 200_000), np.geomspace(1e-30, 1, 1000)].astype(np.float32)
    exact = np.tanh(x.astype(float)), np.exp(x.astype(float))
    np.testing.assert_allclose(tanh_and_exp(x), exact, rtol=4e-7)
    assert np.isnan(tanh_and_exp(np.float32([np.nan]))).all()


@numba.njit
def compiled_product(out, a, b, add):
    product(out, a, b, add)


@given(st.tuples(*[st.integers(0, 4)] * 3), st.booleans(), st.booleans(), st.booleans())
@example((101, 330, 70), False, False, False)  # large enough for tiles, with every edge ragged
@example((101, 330, 70), True, False, True)
@example((131, 330, 140), False, False, False)  # and for BLAS
@example((131, 330, 140), True, False, True)
def test_product_of_blocks_and_transposes(shape, turn_a, turn_b, add):
    rng, (m, k, n) = np.random.default_rng(0), shape

    def block(rows, columns, turned):
        whole = rng.normal(size=(400, 400))
        return (whole.T if turned else whole)[1 : rows + 1, 2 : columns + 2]

    a, b, out = block(m, k, turn_a), block(k, n, turn_b), block(m, n, False)
    expected = out.base.copy()
    expected[1 : m + 1, 2 : n + 2] = a @ b + add * out
    compiled_product(out, a, b, add)
    np.testing.assert_allclose(out.base, expected, atol=1e-11)


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-12), (np.float32, 1e-4)])
@given(m=st.integers(0, 11), k=st.integers(0, 9), n=st.integers(0, 110), add=st.booleans())
@example(m=11, k=9, n=110, add=True)  # strips of three registers, and of one
@example(m=11, k=9, n=64, add=False)  # and of two
def test_product_in_tiles_touches_only_its_block(dtype, atol, m, k, n, add):
    a, b, whole = np.random.default_rng(0).normal(size=(3, 120, 120)).astype(dtype)
    a, b, expected = a[: 2 * m : 2, : 3 * k : 3], b[:k, :n], whole.copy()
    expected[1 : m + 1, 2 : n + 2] = a @ b + add * whole[1 : m + 1, 2 : n + 2]
    compiled_product(whole[1 : m + 1, 2 : n + 2], a, b, add)
    np.testing.assert_allclose(whole, expected, atol=atol)


def test_packed_weights_are_views_of_one_buffer():
    params = Parameters()
    layer = Affine(params.scope("a"), 2, 3)
    params.pack()
    params.values[:] = 7
    layer.b.grad += 1
    assert list(params.weights) == ["a.W", "a.b"]
    assert (layer.W.value == 7).all() and params.grads.sum() == 3
