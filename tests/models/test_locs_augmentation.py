"""Mirrored, stretched and jittered training examples."""

from dataclasses import replace

import numpy as np
import pytest
from locs_scenes import random_model, walkers
from scenes import shaken_on_walkers

from tmnlite import InputError, Tracks, load
from tmnlite.data.grid import Grid
from tmnlite.data.windows import as_vectors
from tmnlite.locs.scales import Scales
from tmnlite.models import create

SCALES = Scales(length=2, speed=2, change=0.25, reach=3.0, given_velocity=1)


def scenes(dimensions, sign=1.0, size=1.0):
    """40 copies of one scene, in which velocities and headings follow the moves."""
    position = size * walkers(np.random.default_rng(0), 3, 8, dimensions).swapaxes(0, 1)
    position[..., 0] *= sign
    velocity = np.diff(position, axis=0)
    arrays = position[1:], velocity, np.arctan2(velocity[..., 1], velocity[..., 0])
    return Grid.of(Tracks.from_arrays(*(np.stack([array] * 40) for array in arrays)))


def draw(grid, size=40, seed=0, **settings):
    model = random_model(grid.position.shape[1], scales=SCALES, **settings)
    return model.examples(grid).draw(size, np.random.default_rng(seed))


def everything(batch):
    """All that training reads of a batch."""
    observed, (runs, _, _) = batch.observed, batch.whole(SCALES, 0 * batch.rows)
    past = observed.position, observed.velocity, as_vectors(observed.heading)
    return *past, batch.truth(SCALES)[0], runs.p, runs.u, runs.facing


@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_varied_example_is_an_example_of_the_varied_scene(dimensions):
    signs = set()
    for seed in range(6):
        varied = draw(scenes(dimensions), 1, seed, mirror=True, stretch=2)
        sign, size = np.sign(varied.factor[0, 0]), varied.factor[0, 1]
        plain = draw(scenes(dimensions, sign, size), 1, seed)
        for ours, expected in zip(everything(varied), everything(plain), strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-12)
        signs.add(sign)
    assert signs == {-1, 1}


@pytest.mark.parametrize("given", [0, 1])
def test_true_velocities_are_the_moves_between_true_positions(given):
    batch = draw(scenes(2), mirror=True, stretch=2)
    (p, velocity), scored = batch.truth(SCALES._replace(given_velocity=given))
    last = batch.observed.position[None, :, -1]
    moved = np.diff(p * SCALES.length, axis=0, prepend=last) / SCALES.speed
    np.testing.assert_allclose(velocity[scored], moved[scored], atol=1e-12)


def test_each_example_has_a_size_of_its_own_within_the_stretch():
    sizes = draw(scenes(2), stretch=2).factor.reshape(40, -1)
    assert (sizes == sizes[:, :1]).all()
    assert 0.5 <= sizes.min() < 0.7 and 1.4 < sizes.max() <= 2


def test_jitter_blurs_the_past_of_some_examples_and_never_the_truth():
    noisy, plain = draw(scenes(2), jitter=0.2), draw(scenes(2))
    noise = (noisy.observed.position - plain.observed.position).reshape(40, -1).std(axis=1)
    assert 10 < np.sum(noise == 0) < 30
    assert 0.06 < noise.max() < 0.14  # 0.2 of a typical change, which is 0.5 in the data's units
    for ours, expected in zip(everything(noisy)[1:], everything(plain)[1:], strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_validation_examples_are_not_varied():
    errors = [
        random_model(2, scales=SCALES, **settings).validator(scenes(2))()
        for settings in ({}, {"mirror": True, "stretch": 2, "jitter": 1})
    ]
    assert errors[0] == errors[1]


@pytest.mark.parametrize("setting", [{"mirror": True}, {"stretch": 1.5}])
@pytest.mark.parametrize("name", ["dnri", "nri", "tree-locs", "locs"])
def test_models_that_learn_a_site_refuse_to_vary_it_but_saved_ones_open(name, setting, tmp_path):
    place = {"place": True} if name == "locs" else {}
    with pytest.raises(InputError, match=f"do not suit {name}"):
        create(name, observe=4, horizon=3, **place, **setting)
    model, grid = shaken_on_walkers(name, 2, 0, **place)
    model.settings = replace(model.settings, **setting)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert loaded.settings == model.settings
    np.testing.assert_array_equal(*(one.predict(grid.tracks).position for one in (model, loaded)))
