"""The whole model's gradient: the ELBO, and a rollout through features, frames and new graphs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from locs_scenes import TINY, observed, random_model, walkers

from tmnlite import Tracks, check
from tmnlite.data.grid import Grid
from tmnlite.layers import graphs
from tmnlite.layers.parameters import gradients, transposed
from tmnlite.locs import model as model_module
from tmnlite.locs import network
from tmnlite.locs.examples import Scenes
from tmnlite.locs.network import rollout_backward
from tmnlite.locs.scales import Scales
from tmnlite.training.loop import Shard

seeds = st.integers(0, 2**31)
WIDE = {"hidden": 49, "filter_hidden": 17, "edge_hidden": 17, "head_hidden": 33}  # over a register
PAPER = {"preset": "paper-particles", "rollout_weight": 1, "variance": 0.5}
VARIANTS = {
    "default": {"neighbours": 2, "velocity_weight": 0.5},
    "markov": {"decoder": "markov", "frame": "upright", "radius": 9, "rollout_loss": "square"},
    "ablated": {"filter": "isotropic", "frame": "world", "skip_first": False, "edge_types": 3},
    "published": PAPER,
    "published recurrent": PAPER | {"decoder": "recurrent", "edge_types": 3, "no_edge_prior": 0},
}


def batch_of(model, rng):
    """Scenes of different sizes, in which agents come and go."""
    steps, D = model.observe + model.horizon, model.dimensions
    scenes = np.full((3, steps, 5, D), np.nan)
    for scene, agents in zip(scenes, (5, rng.integers(1, 4), 1), strict=True):
        scene[:, :agents] = walkers(rng, agents, steps, D).swapaxes(0, 1)
    scenes[0, :1, 1] = scenes[0, -2:, 2] = np.nan
    grid, window = Grid.of(Tracks.from_arrays(scenes)), (model.observe, model.horizon)
    return Scenes(grid, grid.windows(*window), *window, crowd=0).draw(3, rng)


def gradient(model, batch):
    model.params.grads[:] = 0
    return model.gradient(model.network, batch, Shard(4, np.random.default_rng(0), 1.0))


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("variant", VARIANTS)
@settings(max_examples=2)
@given(seed=seeds)
def test_training_gradient(dimensions, variant, seed):
    widths = WIDE if variant == "default" else TINY
    model = random_model(dimensions, 3, 4, seed, **VARIANTS[variant], **widths)
    batch = batch_of(model, np.random.default_rng(seed))
    gradient(model, batch)
    arrays = {name: (w.value, w.grad) for name, w in model.params.weights.items()}
    assert [name for name, (_, grad) in arrays.items() if not grad.any()] == []
    check.gradients(lambda: gradient(model, batch), arrays, directions=1, tolerance=1e-5, seed=seed)


@pytest.mark.parametrize("variant", VARIANTS)
def test_float32_gradients_are_float64s(variant):
    exact, quick = (
        random_model(2, 3, 4, **VARIANTS[variant], **WIDE, dtype=dtype)
        for dtype in ("float64", "float32")
    )
    exact.params.values[:] = quick.params.values
    batch = batch_of(exact, np.random.default_rng(0))
    assert gradient(quick, batch) == pytest.approx(gradient(exact, batch), rel=1e-4)
    floor = 1e-6 * np.linalg.norm(exact.params.grads)  # batch norm leaves some gradients near 0
    for name, weight in exact.params.weights.items():
        error = np.linalg.norm(quick.params.weights[name].grad - weight.grad)
        assert error < 1e-3 * np.linalg.norm(weight.grad) + floor, name


def rolled_out(model, position):
    """A forecast, and a function from the gradient of its path to that of the weights."""
    net, seen = model.network, observed(position)
    parts, context = net.parts(), np.empty((len(position), 0))
    path, cache, parts = model._rollout(
        net.weights(), parts, seen, context, model.horizon, keep=True
    )

    def backward(dpath):
        model.params.grads[:] = 0
        wT, dw = net.weights(transposed), net.weights(gradients)
        rollout_backward(dpath, cache, wT, dw, parts, context)
        return model.params.grads.copy()

    return path, backward


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_second_backward_pass_gives_the_same_gradient(variant):
    model, rng = random_model(2, **VARIANTS[variant], **TINY), np.random.default_rng(0)
    position = walkers(rng, 5, 4, 2)
    path, backward = rolled_out(model, position)
    np.testing.assert_array_equal(path[0], model.forecast(observed(position))[0].swapaxes(0, 1))
    upstream = rng.normal(size=path.shape)
    assert backward(upstream).any()
    np.testing.assert_array_equal(backward(upstream), backward(upstream))


def test_the_gradient_survives_steps_with_no_edges():
    """Two walkers come within the radius of each other, and part again."""
    model = random_model(2, 4, 9, radius=3, scales=Scales(change=0.01, reach=3.0), **TINY)
    walker = np.column_stack([np.arange(-7.0, -3), np.full(4, 0.5)])
    both, upstream = np.stack([walker, -walker]), np.random.default_rng(0).normal(size=(2, 9, 2, 2))
    path, backward = rolled_out(model, both)
    apart = np.linalg.norm(path[0, :, 0] - path[0, :, 1], axis=1)
    assert (apart[[0, 3, 7]] < 3).tolist() == [False, True, False]
    arrays = {"weights": (model.params.values, backward(upstream))}
    check.gradients(lambda: np.sum(upstream * rolled_out(model, both)[0]), arrays)


@pytest.mark.parametrize("variant", ["default", "published recurrent"])
def test_small_pieces_and_the_kd_tree_change_nothing(variant, monkeypatch):
    model = random_model(2, 5, 3, forgetful=0, **VARIANTS[variant], **TINY)
    batch = batch_of(model, np.random.default_rng(0))
    monkeypatch.setattr(model_module, "gumbel", lambda rng, shape, dtype: np.zeros(shape))
    loss, grads = gradient(model, batch), model.params.grads.copy()
    edges = model.infer_edges(batch.grid.tracks)["probability"]
    for name in ("PIECE", "ROWS_AT_ONCE"):
        monkeypatch.setattr(model_module, name, 1)
    monkeypatch.setattr(network, "ROWS_AT_ONCE", 1)  # seen by a rollout that runs as Python
    monkeypatch.setattr(graphs, "LARGE_GROUP", 1)
    assert len(model.true_steps(batch, None).pieces) > 1
    assert gradient(model, batch) == pytest.approx(loss, rel=1e-12)
    np.testing.assert_allclose(model.params.grads, grads, atol=1e-10)
    np.testing.assert_allclose(model.infer_edges(batch.grid.tracks)["probability"], edges)
