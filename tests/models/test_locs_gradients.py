"""The whole model's gradient: the ELBO, and a rollout through features, frames and new graphs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from locs_scenes import TINY, observed, random_model, walkers

from tmnlite import Tracks, check
from tmnlite.data.grid import Grid
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.locs import base
from tmnlite.locs import rollout as rollout_module
from tmnlite.locs.elbo import elbo
from tmnlite.locs.graph import Nodes
from tmnlite.locs.rollout import rollout, rollout_backward
from tmnlite.locs.scales import Scales
from tmnlite.locs.step import Network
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
    return model.examples(Grid.of(Tracks.from_arrays(scenes))).draw(4, rng)


def gradient(model, batch):
    model.params.grads[:] = 0
    return model.gradient(model.network, batch, Shard(0, 4, np.random.default_rng(0), 1.0))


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
    assert all(grad.any() for _, grad in arrays.values())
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


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_second_backward_pass_gives_the_same_gradient(variant):
    model, rng, kept = random_model(2, **VARIANTS[variant], **TINY), np.random.default_rng(0), []
    geometry = model.network.geometry
    past = geometry.observe(Nodes.of(observed(walkers(rng, 5, 4, 2)), geometry.scales))
    path = rollout(model.network, *past, 3, kept=kept)
    np.testing.assert_array_equal(path, rollout(model.network, *past, 3))  # with buffers reused
    upstream, gradients = rng.normal(size=path.shape), []
    for _ in range(2):
        model.params.grads[:] = 0
        rollout_backward(model.network, kept, upstream)
        gradients.append(model.params.grads.copy())
    assert gradients[0].any()
    np.testing.assert_array_equal(*gradients)


def test_the_gradient_survives_steps_with_no_edges():
    """Two walkers come within the radius of each other, and part again."""
    model = random_model(2, 4, 9, radius=3, scales=Scales(change=0.01, reach=3.0), **TINY)
    walker, net = np.column_stack([np.arange(-7.0, -3), np.full(4, 0.5)]), model.network
    past = net.geometry.observe(Nodes.of(observed(np.stack([walker, -walker])), Scales()))
    kept, upstream = [], np.random.default_rng(0).normal(size=(2, 9, 2, 2))
    rollout(net, *past, 9, kept=kept)
    assert [len(kept[t].a) for t in (1, 4, 8)] == [0, 2, 0]
    rollout_backward(net, kept, upstream)
    arrays = {"weights": (model.params.values, model.params.grads)}
    check.gradients(lambda: np.sum(upstream * rollout(net, *past, 9)), arrays)


@pytest.mark.parametrize("variant", ["default", "published recurrent"])
def test_working_in_small_parts_changes_nothing(variant, monkeypatch):
    model = random_model(2, 5, 3, forgetful=0, **VARIANTS[variant], **TINY)
    batch = batch_of(model, np.random.default_rng(0))
    monkeypatch.setattr(base, "PART", 1)
    monkeypatch.setattr(rollout_module, "EDGES_AT_ONCE", 1)
    monkeypatch.setattr(base, "gumbel", lambda rng, shape, dtype: np.zeros(shape))
    assert len(model._true_steps(batch, None).parts) > 1
    loss, grads = gradient(model, batch), model.params.grads.copy()
    monkeypatch.setattr(base, "PART", 10**9)
    monkeypatch.setattr(rollout_module, "EDGES_AT_ONCE", 10**9)
    assert gradient(model, batch) == pytest.approx(loss, rel=1e-12)
    np.testing.assert_allclose(model.params.grads, grads, atol=1e-10)


@settings(max_examples=5)
@given(st.sampled_from([2, 3]), seeds)
def test_a_context_vector_gets_its_gradient(dimensions, seed):
    rng, model = np.random.default_rng(seed), random_model(dimensions, coast=False)
    geometry, params = model.network.geometry, Parameters(seed, np.float64)
    net = Network(params, Running(), geometry, context=2)

    past = geometry.observe(Nodes.of(observed(walkers(rng, 3, 4, dimensions)), geometry.scales))
    context, upstream, kept = rng.normal(size=(3, 2)), rng.normal(size=(2, 3, 3, dimensions)), []
    rollout(net, *past, 3, context, kept=kept)
    dcontext = rollout_backward(net, kept, upstream)
    assert dcontext.any()
    check.gradients(
        lambda: np.sum(upstream * rollout(net, *past, 3, context)), {"c": (context, dcontext)}
    )

    true = model._true_steps(batch_of(model, rng), rng)
    context = rng.normal(size=(true.dynamic.agent.max() + 1, 2))
    dcontext = elbo(net, true, context)[2]
    check.gradients(lambda: sum(elbo(net, true, context)[:2]), {"context": (context, dcontext)})
