"""The layers of LoCS's encoder and decoders: values against plain oracles, and gradients."""

from types import SimpleNamespace

import numpy as np
import pytest
from gradient_checks import assert_trustworthy, widths
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, rel_entr, softmax

from tmnlite import check
from tmnlite.data.graphs import Graph
from tmnlite.layers.batch_norm import BatchNorm
from tmnlite.layers.categorical import KL, Softmax, gumbel, kl_to_fixed
from tmnlite.layers.filters import AnisotropicFilter
from tmnlite.layers.gru import GRU, gru_steps, gru_steps_backward
from tmnlite.layers.lstm import LSTM
from tmnlite.layers.messages import IncomingMean, PairLinear
from tmnlite.layers.packing import Packing
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.layers.timeline import NEW, Timeline

seeds, sizes, counts = st.integers(0, 2**31), st.integers(1, 6), st.integers(0, 9)


def start(seed):
    return np.random.default_rng(seed), Parameters(seed, np.float64)


def random_graph(rng, nodes, edges):
    return Graph(nodes, *rng.integers(nodes, size=(2, edges)))


@given(counts, sizes, widths, widths, seeds)
def test_anisotropic_filter(edges, posed, hidden, outputs, seed):
    rng, params = start(seed)
    layer = AnisotropicFilter(params, posed + 2, slice(1, posed + 1), hidden, outputs)
    a = rng.normal(size=(edges, posed + 2))
    h = np.column_stack([layer.first.forward(a[:, 1:-1])[0], np.ones(edges)])
    matrices = np.einsum("eg,fgh->efh", h, layer.W.value)
    layer.block = 4
    np.testing.assert_allclose(layer.forward(a)[0], np.einsum("ef,efh->eh", a, matrices))
    check.layer(layer, a, params=params, seed=seed)
    sizes = posed + 2, layer.pose, hidden, outputs
    assert_trustworthy(lambda params: AnisotropicFilter(params, *sizes), a, seed=seed)


@given(sizes, counts, widths, seeds)
def test_incoming_mean(nodes, edges, width, seed):
    rng, _ = start(seed)
    graph = random_graph(rng, nodes, edges)
    value, weight = rng.normal(size=(edges, width)), rng.normal(size=edges)
    y, _ = IncomingMean().forward(value, weight, graph)
    for i in range(nodes):
        sent = (weight[:, None] * value)[graph.receiver == i]
        np.testing.assert_allclose(y[i], sent.mean(axis=0) if len(sent) else 0)
    check.layer(IncomingMean(), value, weight, graph, seed=seed)


@given(sizes, counts, widths, widths, seeds)
def test_pair_linear(nodes, edges, inputs, outputs, seed):
    rng, params = start(seed)
    layer, graph = PairLinear(params, inputs, outputs), random_graph(rng, nodes, edges)

    def forward(x):
        return layer.forward(x, graph), x

    x, W = rng.normal(size=(nodes, inputs)), layer.W.value
    np.testing.assert_allclose(forward(x)[0], x[graph.sender] @ W[0] + x[graph.receiver] @ W[1])
    both = SimpleNamespace(forward=forward, backward=lambda *a: layer.backward(*a, graph))
    check.layer(both, x, params=params, seed=seed)


def normalised(layer, x, from_batch):
    used = layer.fill(x, from_batch, y := np.empty_like(x))
    return y, (x, from_batch, used)


@given(sizes, widths, st.booleans(), seeds)
def test_batch_norm_gradient(rows, width, from_batch, seed):
    rng, params = start(seed)
    layer = BatchNorm(params, Running(), width)
    for array in (layer.gamma.value, layer.beta.value, layer.mean.value, layer.variance.value):
        array[:] = rng.uniform(0.5, 2, width)
    both = SimpleNamespace(
        forward=lambda x: normalised(layer, x, from_batch),
        backward=lambda dy, cache: layer.fill_backward(dy, *cache),
    )
    x = rng.normal(size=(rows, width))
    check.layer(both, x, params=params, seed=seed, step=1e-5, tolerance=1e-4)


def test_batch_norm_statistics_change_only_on_update():
    running, x = Running(), np.random.default_rng(0).normal(3, 2, (50, 17))
    layer = BatchNorm(Parameters(0, np.float64), running, 17)
    y, _ = normalised(layer, x, True)
    np.testing.assert_allclose([y.mean(axis=0), y.std(axis=0) - 1], 0, atol=1e-5)
    np.testing.assert_allclose(normalised(layer, x, False)[0], x, atol=1e-4)
    for _ in range(300):
        normalised(layer, x, True)
        running.update()
    np.testing.assert_allclose(normalised(layer, x[:1], False)[0], y[:1], atol=1e-9)


@given(counts, widths, widths, seeds)
def test_gru_cell(rows, inputs, hidden, seed):
    rng, params = start(seed)
    gru = GRU(params, inputs, hidden)
    x, (m, h0) = rng.normal(size=(rows, inputs)), rng.normal(size=(2, rows, hidden))
    (xr, xu, xn), (mr, mu, mn) = np.c_[x, np.ones(rows)] @ gru.Wx.value, m @ gru.Wm.value
    r, u = expit(xr + mr), expit(xu + mu)
    np.testing.assert_allclose(gru.forward(x, m, h0)[0], (1 - u) * np.tanh(xn + r * mn) + u * h0)
    assert_trustworthy(lambda params: GRU(params, inputs, hidden), x, m, h0, seed=seed)


def coming_and_going(rng, steps, things):
    """A timeline, and the row of each (step, thing), or NEW where it is absent."""
    present = rng.random((steps, things)) < 0.7
    row = np.where(present, present.cumsum().reshape(present.shape) - 1, NEW)
    previous = np.vstack([np.full(things, NEW), row[:-1]])[present]
    timeline = Timeline.of(np.append(0, present.sum(axis=1).cumsum()), previous)
    np.testing.assert_array_equal(timeline.previous(), previous)
    return timeline, row


@given(sizes, sizes, sizes, st.booleans(), seeds)
def test_a_thing_that_reappears_starts_afresh(steps, things, k, backwards, seed):
    rng, params = start(seed)
    timeline, row = coming_and_going(rng, steps, things)
    layer, x = LSTM(params, 2, k), rng.normal(size=(len(timeline.before), 2))
    way = slice(None, None, -1 if backwards else 1)
    h = layer.forward(x[way], timeline.reversed() if backwards else timeline)[0][0][way]
    for life in row.T:
        for run in np.split(life, np.flatnonzero(life == NEW)):
            if len(run := run[run != NEW][way]):
                (alone, _), _ = layer.forward(x[run], Packing([len(run)]))
                np.testing.assert_allclose(h[run], alone, atol=1e-14)


@given(st.integers(2, 6), sizes, sizes, widths, seeds)
def test_gru_over_a_timeline(steps, things, inputs, k, seed):
    rng, params = start(seed)
    whole, gru = coming_and_going(rng, steps, things)[0], GRU(params, inputs, k)
    timeline, handed_over = whole.part(slice(1, steps)), whole.starts[1]

    def forward(x, h0):
        saved = *timeline, x, h0, np.empty((4 * len(x), k)), np.empty((len(x), k))
        gru_steps(gru.Wx.value, gru.Wm.value, *saved)
        return saved[-1], saved

    def backward(dh, saved):
        dx, dh0 = np.empty_like(x), np.zeros_like(h0)
        gru_steps_backward(*gru.for_backward(), *saved, dh.copy(), dx, dh0)
        return dx, dh0

    x, h0 = rng.normal(size=(len(timeline.before), inputs)), rng.normal(size=(handed_over, k))
    h = forward(x, h0)[0]
    before = np.vstack([h0, h, np.zeros(k)])[whole.previous()[handed_over:]]
    np.testing.assert_allclose(h, gru.forward(x, before, before)[0], atol=1e-14)
    both = SimpleNamespace(forward=forward, backward=backward)
    check.layer(both, x, h0, params=params, seed=seed)


@given(sizes, counts | widths, st.sampled_from([0.5, 1.0]), seeds)
def test_softmax(types, edges, temperature, seed):
    logits = np.random.default_rng(seed).normal(size=(types, edges))
    z = Softmax(temperature).forward(logits)[0]
    np.testing.assert_allclose(z, softmax(logits / temperature, 0))
    check.layer(Softmax(temperature), logits, seed=seed)


def test_gumbel_noise_draws_from_the_softmax():
    p = np.array([[0.7], [0.2], [0.1]])
    drawn = (np.log(p) + gumbel(np.random.default_rng(0), (3, 20_000), float)).argmax(axis=0)
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, p[:, 0], atol=0.01)


@given(st.integers(2, 5), sizes, seeds)
def test_kl(types, edges, seed):
    q, p = np.random.default_rng(seed).normal(size=(2, types, edges))
    assert KL().forward(q, p)[0] == pytest.approx(rel_entr(softmax(q, 0), softmax(p, 0)).sum())
    check.layer(KL(), q, p, seed=seed)


@given(st.integers(2, 5), sizes, st.booleans(), seeds)
def test_kl_to_a_fixed_prior(types, edges, grouped, seed):
    rng, _ = start(seed)
    logits, fixed = rng.normal(size=(types, edges)), rng.dirichlet(np.ones(types))
    group = rng.integers(3, size=edges) if grouped else np.arange(edges)
    means = [softmax(logits, 0)[:, group == g].mean(axis=1) for g in set(group)]
    given_group = group if grouped else None
    value, dlogits = kl_to_fixed(logits, fixed, given_group)
    assert value == pytest.approx(rel_entr(means, fixed).sum())
    arrays = {"logits": (logits, dlogits)}
    check.gradients(lambda: kl_to_fixed(logits, fixed, given_group)[0], arrays, seed=seed)
