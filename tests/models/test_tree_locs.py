"""TreeLoCS: its gradient, its symmetry, and the memories that it is trained with."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from locs_scenes import observed, walkers
from scenes import OBSERVE, assert_training_gradient, shaken_on_walkers, tiny
from test_locs_symmetry import SCENES

import tmnlite
from tmnlite import InputError, Tracks, check
from tmnlite.baselines import tree_locs
from tmnlite.data.windows import Finished
from tmnlite.locs import model as locs_module

seeds = st.integers(0, 2**31)
shaken = cache(lambda D, **more: shaken_on_walkers("tree-locs", D, 0, **more))


@pytest.mark.parametrize(("dimensions", "place"), [(2, False), (3, True)])
@settings(max_examples=2)
@given(seed=seeds)
def test_the_gradient_reaches_the_track_encoder_through_the_tree(dimensions, place, seed):
    small = {"slots": 4, "levels": 3, "thinning": 0.2, "embedding": 3, "points": 3}
    model, grid = shaken_on_walkers(
        "tree-locs", dimensions, seed, place=place, elbo_agents=16, **small
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(locs_module, "PIECE", 500)  # the context must be cut up with the batch
        assert_training_gradient(model, grid, seed)


def forecast_after(model, position, history):
    """`history` is (..., steps, D)."""
    history = history.reshape(-1, *history.shape[-2:])
    start = np.arange(len(history) + 1) * history.shape[1]
    finished = Finished(history.reshape(-1, history.shape[2]), start)
    recall = model.new_memory().advance(finished, np.full(len(position), len(history)))
    return model.forecast(observed(position), recall).position


@pytest.mark.parametrize("D", [2, 3])
@pytest.mark.parametrize("scene", SCENES)
@settings(max_examples=2)
@given(seed=seeds)
def test_forecasts_turn_with_the_scene_and_its_history(scene, D, seed):
    rng, (model, _) = np.random.default_rng(seed), shaken(D)
    position = SCENES[scene](rng, D)
    history = np.stack([walkers(rng, *position.shape), position], axis=1)  # ordinary, and awkward
    check.equivariance(
        lambda **inputs: forecast_after(model, **inputs),
        {"position": (position, "point"), "history": (history, "point")},
        "point",
        under=["rotation", "translation"],
        trials=1,
        seed=seed,
    )


@pytest.mark.parametrize("place", [False, True])
def test_only_with_place_does_it_matter_where_things_are(place):
    rng, (model, _) = np.random.default_rng(0), shaken(2, place=place)
    position, history = SCENES["moving"](rng, 2), SCENES["moving"](rng, 2)
    plain = forecast_after(model, position, history)
    for other in (
        forecast_after(model, position, 3 - history),
        forecast_after(model, position + 3, history) - 3,
    ):
        assert (np.abs(other - plain).max() > 1e-9) == place
    mirrored = forecast_after(model, position, history * [1, -1])
    assert np.abs(mirrored - plain).max() > 1e-6  # a left turn is not a right turn


@pytest.mark.parametrize("D", [2, 3])
def test_predict_is_equivariant_and_ignores_names(D):
    model, grid = shaken(D)
    table, axes = grid.tracks.to_frame(), list("xyz"[:D])
    turn = check.symmetry.random_rotation(D, np.random.default_rng(0), False)
    other = table.assign(id=table["id"] + "'")[::-1].copy()
    other[axes] = other[axes].to_numpy() @ turn + 5e6
    here, there = (
        model.predict(tracks, at=40, history=tracks)
        for tracks in map(Tracks.from_frame, (table, other))
    )
    turned = here.position[np.argsort(here.ids)] @ turn + 5e6
    np.testing.assert_allclose(there.position[np.argsort(there.ids)], turned, rtol=0, atol=1e-5)


def test_training_reads_the_memory_that_a_forecast_would(monkeypatch):
    monkeypatch.setattr(tree_locs, "YOUNG_SHARE", 0)
    (model, grid), rng = shaken(2, thinning=0, slots=4), np.random.default_rng(0)
    batch = model.examples(grid).draw(40, rng)
    inputs, memory = model.inputs(batch, rng), model.network.memory
    filled = inputs.finished.length.reshape(-1, 4) > 0
    assert {0, 4} < set(filled.sum(axis=1))  # empty, full and in between
    nodes, _ = memory.tree.forward(*memory.encode(inputs.finished)[0], inputs.seen)
    live = model.new_memory().advance(
        grid.finished(grid.finish_order), grid.finished_before(batch.rows)
    )
    np.testing.assert_allclose(nodes, live, atol=1e-12)


def test_no_recall_is_an_empty_memory():
    model, grid = shaken(2)
    rows = grid.company(grid.start[2:3])
    alone = model.forecast(grid.observed(rows, OBSERVE)).position
    np.testing.assert_array_equal(alone, model.forecast_rows(grid, rows).position)


def test_place_goes_with_the_published_features_too():
    tracks = shaken(2)[1].tracks
    model = tiny("tree-locs", place=True, features="published", frame="published", holdout=0)
    assert np.isfinite(model.fit(tracks, epochs=1, progress=False).predict(tracks).position).all()


def test_a_model_with_place_is_saved_with_its_map(tmp_path):
    model, grid = shaken(2, place=True)
    model.save(tmp_path / "model.npz")
    loaded = tmnlite.load(tmp_path / "model.npz")
    assert isinstance(loaded, tmnlite.TreeLoCS)
    np.testing.assert_array_equal(*(one.predict(grid.tracks).position for one in (model, loaded)))


@pytest.mark.parametrize(
    ("given", "message"),
    [({"slots": 12}, "power of two"), ({"slots": 2**16, "points": 1024}, "4 GiB")],
)
def test_an_impossible_memory_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        tiny("tree-locs", **given)
