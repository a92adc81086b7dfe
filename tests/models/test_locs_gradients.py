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
from tmnlite.models.locs import model as model_module
from tmnlite.models.locs import rollout as rollout_module
from tmnlite.models.locs.clips import Clip
from tmnlite.models.locs.elbo import Elbo
from tmnlite.models.locs.network import Network
from tmnlite.models.locs.rollout import Rollout
from tmnlite.training.loop import Shard

seeds = st.integers(0, 2**31)
PAPER = {"preset": "paper-particles", "rollout_weight": 1, "variance": 0.5}
VARIANTS = {
    "default": {"neighbours": 2},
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
    model = random_model(dimensions, 3, 4, seed, **VARIANTS[variant], **TINY)
    batch = batch_of(model, np.random.default_rng(seed))
    gradient(model, batch)
    arrays = {name: (w.value, w.grad) for name, w in model.params.weights.items()}
    assert all(grad.any() for _, grad in arrays.values())
    check.gradients(lambda: gradient(model, batch), arrays, directions=1, tolerance=1e-5, seed=seed)


@pytest.mark.parametrize("variant", ["default", "published recurrent"])
def test_working_in_small_parts_changes_nothing(variant, monkeypatch):
    model = random_model(2, 5, 3, forgetful=0, **VARIANTS[variant], **TINY)
    batch = batch_of(model, np.random.default_rng(0))
    monkeypatch.setattr(model_module, "PIECE", 1)
    monkeypatch.setattr(rollout_module, "EDGES_AT_ONCE", 1)
    monkeypatch.setattr(model_module, "gumbel", lambda rng, shape, dtype: np.zeros(shape))
    assert len(model.pieces(batch, None)) > 1
    loss, grads = gradient(model, batch), model.params.grads.copy()
    monkeypatch.setattr(model_module, "PIECE", 10**9)
    monkeypatch.setattr(rollout_module, "EDGES_AT_ONCE", 10**9)
    assert gradient(model, batch) == pytest.approx(loss, rel=1e-12)
    np.testing.assert_allclose(model.params.grads, grads, atol=1e-10)


@settings(max_examples=5)
@given(st.sampled_from([2, 3]), seeds)
def test_a_context_vector_gets_its_gradient(dimensions, seed):
    rng, model = np.random.default_rng(seed), random_model(dimensions, coast=False)
    geometry, params = model.network.geometry, Parameters(seed, np.float64)
    network = Network(params, Running(), model.settings, geometry, context=2)

    past = geometry.observe(Clip.of(observed(walkers(rng, 3, 4, dimensions)), geometry.scales))
    context, upstream = rng.normal(size=(3, 2)), rng.normal(size=(2, 3, 3, dimensions))
    rollout = Rollout(network, 3, context)
    dcontext = rollout.backward(upstream, rollout.forward(*past)[1])
    assert dcontext.any()
    check.gradients(
        lambda: np.sum(upstream * rollout.forward(*past)[0]), {"c": (context, dcontext)}
    )

    (piece,) = model.pieces(batch_of(model, rng), rng)
    context = rng.normal(size=(piece.spacetime.agent.max() + 1, 2))
    pieces = [piece._replace(context=context)]
    dcontext = Elbo(network).gradient(pieces)[1][0].dcontext
    check.gradients(lambda: Elbo(network).gradient(pieces)[0], {"context": (context, dcontext)})
