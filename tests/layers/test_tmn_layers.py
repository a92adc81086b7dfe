import numpy as np
import pytest
from gradient_checks import assert_trustworthy, seeds, sizes, widths
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from tmnlite.layers.attention import Attention
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.slstm import SLSTM
from tmnlite.tmn.network import Decoder

precisions = pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-12), (np.float32, 1e-5)])


@precisions
@given(rows=sizes, k=st.integers(1, 40), seed=seeds)
def test_slstm_is_equations_8_to_14(dtype, atol, rows, k, seed):
    cell = SLSTM(Parameters(seed, dtype), k)
    hL, hR, cL, cR = children = np.random.default_rng(seed).normal(size=(4, rows, k))
    from_h = hL @ cell.Wh.value[0] + hR @ cell.Wh.value[1]
    i, fL, fR = expit(from_h[:3] + cL @ cell.Wc.value[0] + cR @ cell.Wc.value[1])
    c = fL * cL + fR * cR + i * np.tanh(from_h[3])
    h = expit(from_h[4] + c @ cell.Wco.value) * np.tanh(c)
    np.testing.assert_allclose(cell.forward(children)[0], [h, c], atol=atol)


@given(sizes, widths, seeds)
def test_slstm_gradient(rows, k, seed):
    children = np.random.default_rng(seed).normal(size=(4, rows, k))
    assert_trustworthy(lambda params: SLSTM(params, k), children, seed=seed)


def plain_read(layer, nodes, h):
    hidden = np.tanh(nodes @ layer.Wk.value + layer.place.value + h @ layer.Wq.value)
    return (softmax(hidden @ layer.v.value[:, None], axis=0) * nodes).sum(axis=0)


@precisions
@given(N=widths, rows=st.integers(1, 40), k=widths, width=widths, seed=seeds)
def test_attention_is_equations_4_to_6(dtype, atol, N, rows, k, width, seed):
    layer, rng = Attention(Parameters(seed, dtype), k, N, width), np.random.default_rng(seed)
    nodes, h = rng.normal(size=(N, rows, k)), rng.normal(size=(rows, k))
    np.testing.assert_allclose(layer.forward(nodes, h)[0], plain_read(layer, nodes, h), atol=atol)


@pytest.mark.parametrize(("key", "query"), [(300, -299.5), (-30, 30.5), (1e4, -30), (-1e4, -1e4)])
def test_large_keys_and_queries_do_not_overflow(key, query):
    layer = Attention(Parameters(), hidden=1, nodes=2, width=1)
    layer.Wk.value[:], layer.Wq.value[:], layer.place.value[:] = key, query, 0
    nodes, h = np.array([[[1.0]], [[0.0]]]), np.ones((1, 1))
    np.testing.assert_allclose(layer.forward(nodes, h)[0], plain_read(layer, nodes, h), atol=1e-5)


@given(widths, sizes, widths, widths, seeds)
def test_attention_gradient(N, rows, k, width, seed):
    rng = np.random.default_rng(seed)
    nodes, h = rng.normal(size=(N, rows, k)), rng.normal(size=(rows, k))
    assert_trustworthy(lambda params: Attention(params, k, N, width), nodes, h, seed=seed)


@st.composite
def decoders(draw):
    """How to make a decoder whose memory and output matter, and its inputs."""
    seed, D, N = draw(seeds), draw(st.integers(2, 3)), draw(st.sampled_from([17, 3, 0]))
    rows, steps, k, width = draw(sizes), draw(sizes), draw(widths), draw(widths)

    def make(params):
        decoder = Decoder(params, D, steps, k, N, width)
        decoder.W.value *= 100
        decoder.gate.value[:] = params.rng.normal(size=k)
        return decoder

    rng = np.random.default_rng(seed)
    nodes = rng.normal(size=(N, rows, k)) if N else None
    return make, (*rng.normal(size=(2, rows, k)), rng.normal(size=(rows, D)), nodes)


@given(decoders())
def test_decoder_is_equation_7_in_a_free_rollout(made):
    make, inputs = made
    decoder = make(Parameters(dtype=np.float64))
    velocity, _ = decoder.forward(*inputs)
    np.testing.assert_array_equal(decoder.forward(*inputs, keep=False)[0], velocity)
    h, c, u, nodes = inputs
    p = np.zeros_like(u)
    lstm, gate = decoder.lstm, expit(decoder.gate.value)
    for t in range(decoder.horizon):
        i, f, g, o = np.c_[p, u, np.ones(len(p))] @ lstm.Wx.value + h @ lstm.Wh.value
        c = expit(f) * c + expit(i) * np.tanh(g)
        h = expit(o) * np.tanh(c)
        z = plain_read(decoder.attention, nodes, h) if nodes is not None else 0
        u = u + np.maximum(gate * z + (1 - gate) * h, 0) @ decoder.W.value
        p = p + decoder.dt * u
        np.testing.assert_allclose(velocity[t], u, atol=1e-12)


@given(decoders(), seeds)
def test_decoder_gradient(made, seed):
    make, inputs = made
    assert_trustworthy(make, *inputs, seed=seed)


def test_a_cache_that_was_not_kept_never_reaches_the_kernel():
    decoder, h = Decoder(Parameters(), 2, 5, 3, 0, 0), np.ones((4, 3))
    velocity, cache = decoder.forward(h, h, np.ones((4, 2)), keep=False)
    with pytest.raises(ValueError, match="cache"):
        decoder.backward(velocity, cache)
