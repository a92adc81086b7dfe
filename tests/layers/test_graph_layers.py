"""The layers of LoCS's encoder and decoders: values against plain oracles, and gradients."""

from types import SimpleNamespace

import numpy as np
import pytest
from gradient_checks import assert_trustworthy, widths
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, rel_entr, softmax

from tmnlite import check
from tmnlite.layers.categorical import KL, Softmax, gumbel, kl_to_fixed
from tmnlite.layers.graphs import Graph
from tmnlite.layers.gru import GRU, gru, gru_backward
from tmnlite.layers.lstm import LSTM, Packing
from tmnlite.layers.messages import IncomingMean, pair_linear, pair_linear_backward
from tmnlite.layers.norms import BatchNorm, Running, batch_norm, batch_norm_backward
from tmnlite.layers.parameters import Parameters, gradients, transposed
from tmnlite.locs.filter import AnisotropicFilter
from tmnlite.locs.graph import NEW, Timeline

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
    sizes = posed + 2, slice(*layer.pose), hidden, outputs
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
    W, graph = params.uniform("W", (2, inputs, outputs), inputs), random_graph(rng, nodes, edges)
    layer = SimpleNamespace(
        forward=lambda x: (pair_linear(W.value, x, graph), x),
        backward=lambda dy, x: pair_linear_backward(dy, x, graph, transposed(W), W.grad),
    )
    x = rng.normal(size=(nodes, inputs))
    ends = x[graph.sender] @ W.value[0] + x[graph.receiver] @ W.value[1]
    np.testing.assert_allclose(layer.forward(x)[0], ends)
    check.layer(layer, x, params=params, seed=seed)


@given(sizes, widths, st.booleans(), seeds)
def test_batch_norm_gradient(rows, width, training, seed):
    rng, params = start(seed)
    norm = BatchNorm(params, Running({}), "norm", width)
    for array in norm.weights():
        array[:] = rng.uniform(0.5, 2, width)
    layer = SimpleNamespace(
        forward=lambda x: batch_norm(norm.weights(), x, training),
        backward=lambda *given: batch_norm_backward(
            *given, norm.weights(), norm.weights(gradients)
        ),
    )
    x = rng.normal(size=(rows, width))
    check.layer(layer, x, params=params, seed=seed, step=1e-5, tolerance=1e-4)


def test_batch_norm_statistics_change_only_on_update():
    running, x = Running({}), np.random.default_rng(0).normal(3, 2, (50, 17))
    norm = BatchNorm(Parameters(0, np.float64), running, "norm", 17)
    y, cache = batch_norm(norm.weights(), x, True)
    norm.note(cache)
    np.testing.assert_allclose([y.mean(axis=0), y.std(axis=0) - 1], 0, atol=1e-5)
    np.testing.assert_allclose(batch_norm(norm.weights(), x, False)[0], x, atol=1e-4)
    for _ in range(300):
        norm.note(cache)
        running.update()
    np.testing.assert_allclose(batch_norm(norm.weights(), x[:1], False)[0], y[:1], atol=1e-9)


@given(counts, widths, widths, seeds)
def test_gru_cell(rows, inputs, hidden, seed):
    rng, params = start(seed)
    cell = GRU(params, inputs, hidden)
    x, (m, h0) = rng.normal(size=(rows, inputs)), rng.normal(size=(2, rows, hidden))
    (xr, xu, xn), (mr, mu, mn) = np.c_[x, np.ones(rows)] @ cell.Wx.value, m @ cell.Wm.value
    r, u = expit(xr + mr), expit(xu + mu)
    np.testing.assert_allclose(cell.forward(x, m, h0)[0], (1 - u) * np.tanh(xn + r * mn) + u * h0)
    assert_trustworthy(lambda params: GRU(params, inputs, hidden), x, m, h0, seed=seed)


def coming_and_going(rng, steps, things):
    """A timeline, and the row of each (step, thing), or NEW where it is absent."""
    present = rng.random((steps, things)) < 0.7
    row = np.where(present, present.cumsum().reshape(present.shape) - 1, NEW)
    previous = np.vstack([np.full(things, NEW), row[:-1]])[present]
    place = np.where(present, present.cumsum(axis=1) - 1, NEW)
    before = np.vstack([np.full(things, NEW), place[:-1]])[present]
    timeline = Timeline(np.append(0, present.sum(axis=1).cumsum()), before)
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
    whole, cell = coming_and_going(rng, steps, things)[0], GRU(params, inputs, k)
    handed_over = whole.starts[1]  # the rows of the first step
    later = whole.starts[1:] - handed_over, whole.before[handed_over:]
    wT, dw = cell.weights(transposed), cell.weights(gradients)
    layer = SimpleNamespace(
        forward=lambda x, h0: gru(cell.weights(), x, x[:0], *later, h0),
        backward=lambda dh, cache: gru_backward(dh, cache, wT, dw)[::2],
    )
    x, h0 = rng.normal(size=(len(later[1]), inputs)), rng.normal(size=(handed_over, k))
    h = layer.forward(x, h0)[0]
    before = np.vstack([h0, h, np.zeros(k)])[whole.previous()[handed_over:]]
    np.testing.assert_allclose(h, cell.forward(x, before, before)[0], atol=1e-14)
    check.layer(layer, x, h0, params=params, seed=seed)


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
