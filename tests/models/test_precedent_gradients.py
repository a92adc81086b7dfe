"""Every backward pass of `precedent`, against finite differences."""

import numpy as np
from gradient_checks import assert_trustworthy, widths
from hypothesis import given, settings
from hypothesis import strategies as st

from tmnlite import check
from tmnlite.layers.norms import layer_norm, layer_norm_backward
from tmnlite.layers.parameters import Parameters
from tmnlite.precedent import frames
from tmnlite.precedent.loss import Truth, belief_loss, path_loss
from tmnlite.precedent.network import GAPS, MODES, Output, PrecedentNetwork
from tmnlite.precedent.situation import KNOTS, LAGS, SHARED

seeds, rows, dimensions = st.integers(0, 2**31), st.integers(1, 5), st.sampled_from([2, 3])


class LayerNorm:
    forward, backward = staticmethod(layer_norm), staticmethod(layer_norm_backward)


@given(rows, widths, seeds)
def test_layer_norm(n, width, seed):
    x = np.random.default_rng(seed).normal(size=(n, width + 2))
    y, _ = LayerNorm().forward(x)
    scaled = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(y, scaled, atol=1e-12)
    assert_trustworthy(lambda _: LayerNorm(), x, seed=seed)
    check.layer(LayerNorm(), x, seed=seed)


def random_view(rng, n, D, others, reports, inputs):
    own, reported, *seen = frames.widths(D)
    for kind, width in enumerate(seen):
        start = np.append(0, rng.integers(1, others + 1, n).cumsum())
        x, offers = (rng.normal(size=(start[-1], *s)) for s in [(width,), (D * frames.OFFERS,)])
        seen[kind] = frames.Edges(x, start, offers)
    shapes = (own,), (D, LAGS), (reports * reported,), (D, reports * SHARED), (inputs,)
    return frames.View(*(rng.normal(size=(n, *shape)) for shape in shapes), *seen)


def cast(value, dtype):
    if isinstance(value, tuple):
        return value._make(cast(part, dtype) for part in value)
    return value.astype(dtype) if value.dtype.kind == "f" else value


@settings(max_examples=8)
@given(rows, dimensions, st.sampled_from([5, 17, 49, 70]), st.integers(1, 19), st.booleans(), seeds)
def test_the_whole_network(n, D, hidden, others, covariates, seed):
    rng, grads = np.random.default_rng(seed), []
    view = random_view(rng, n, D, others, seed % 2, 3 * covariates)
    for dtype in (np.float32, np.float64):
        params, rng = Parameters(seed, dtype), np.random.default_rng(seed)
        network = PrecedentNetwork(params, D, hidden, 3 * covariates)
        params.pack()
        params.values += rng.normal(0, 0.1, params.values.shape)
        output, cache = network.forward(cast(view, dtype))
        upstream = Output._make(rng.normal(size=part.shape) for part in output)
        for _ in range(2):  # a second backward must give the same again
            params.grads[:] = 0
            network.backward(cast(upstream, dtype), cache)
            grads.append(params.grads.copy())
    np.testing.assert_array_equal(*grads[2:])
    assert np.linalg.norm(grads[1] - grads[3]) < 1e-4 * np.linalg.norm(grads[3])

    def loss():
        return sum(map(np.vdot, upstream, network.forward(view)[0]))

    arrays = {name: (weight.value, weight.grad) for name, weight in params.weights.items()}
    check.gradients(loss, arrays, directions=1, tolerance=1e-5, seed=seed)


def random_truth(rng, n, D):
    weight = rng.random((n, KNOTS)) * (rng.random((n, KNOTS)) < 0.8)
    path, height = rng.normal(size=(n, D, KNOTS)), rng.uniform(0.2, 2, n)
    stay = rng.integers(KNOTS + 1, size=n)
    return Truth(path, height, weight, weight * np.eye(KNOTS)[-1], stay, rng.random(n))


@given(rows, dimensions, st.floats(1, 60), seeds)
def test_the_loss(n, D, sharpness, seed):
    rng = np.random.default_rng(seed)
    errors = (D - 1, 2, KNOTS), (D - 1, MODES), (D - 1, 2, GAPS, KNOTS)
    shapes = (D, 1 + MODES, KNOTS), (MODES,), (1 + KNOTS,), *errors
    output, truth = (
        Output._make(2 * rng.normal(size=(n, *s)) for s in shapes),
        random_truth(rng, n, D),
    )
    _, dpaths, outcome = path_loss(output.paths, truth, sharpness)
    _, dbeliefs = belief_loss(output, truth, outcome)

    def loss():
        return path_loss(output.paths, truth, sharpness)[0] + belief_loss(output, truth, outcome)[0]

    pairs = zip(output, [dpaths, *dbeliefs], strict=True)
    check.gradients(loss, dict(zip(Output._fields, pairs, strict=True)), tolerance=1e-5, seed=seed)


def test_in_the_end_only_the_nearest_mode_learns():
    truth = random_truth(np.random.default_rng(0), 1, 2)._replace(weight=np.ones((1, KNOTS)))
    paths = truth.path[:, :, None] + np.arange(22.0, 1, -1)[:, None]
    _, dpaths, outcome = path_loss(paths, truth, 60)
    pull = np.abs(dpaths[0]).sum(axis=(0, 2))
    assert outcome.winner == [MODES - 1] and pull[0] > 0 and pull[1:-1].sum() < 1e-6 * pull[-1]
