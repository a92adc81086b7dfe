"""By default, forecasts turn, move and are renamed with the scene, and edges do not change."""

from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from locs_scenes import observed, random_model, walkers

from tmnlite import Tracks, check
from tmnlite.check import strategies
from tmnlite.data.windows import as_angles
from tmnlite.locs.scales import Scales

STEPS, HORIZON = 4, 6
TIME = np.arange(1.0 - STEPS, 1)[:, None]  # the forecast is made at time 0


def standing(places):
    return np.repeat(np.asarray(places, float)[:, None], STEPS, axis=1)


def moving(rng, D):
    return walkers(rng, rng.integers(2, 10), STEPS, D)


def some_still(rng, D):
    position = moving(rng, D)
    position[0] = position[0, 0]  # has never moved
    position[1, 2:] = position[1, 1]  # has stopped
    return position


def coincident(rng, D):
    position = np.concatenate([moving(rng, D), standing(np.zeros((2, D)))])
    position[1] += position[0, -1] - position[1, -1]  # two paths cross
    return np.concatenate([position, position[:1]])  # and two are the same throughout


def head_on(rng, D):
    """Two agents close in along an axis, on one who stands midway."""
    line = np.eye(D)[rng.integers(D)] * (TIME - rng.integers(0, 4))
    return np.stack([line, 0 * line, -line])[[0, 2] if rng.random() < 0.5 else [0, 1, 2]]


def vertical(rng, D):
    return standing(rng.integers(-2, 3, (3, D))) + np.eye(D)[-1] * TIME * [[[1]], [[-1]], [[2]]]


def lattice(rng, D):
    """Everyone's neighbours tie, and all stand or all march."""
    places = 2 * np.indices([4, 4] if D == 2 else [3, 3, 3]).reshape(D, -1).T
    return standing(places) + rng.integers(2) * np.eye(D)[0] * TIME


SCENES = {
    "moving": moving,
    "some still": some_still,
    "all still": lambda rng, D: standing(3 * rng.normal(size=(rng.integers(2, 8), D))),
    "alone": lambda rng, D: walkers(rng, 1, STEPS, D),
    "alone and straight": lambda rng, D: (rng.normal(size=D) * TIME)[None],
    "alone and still": lambda rng, D: standing(rng.normal(size=(1, D))),
    "coincident": coincident,
    "head-on": head_on,
    "vertical": vertical,
    "tied neighbours": lattice,
}
seeds = st.integers(0, 2**31)
drawn = {D: strategies.scenes(dimensions=D, steps=STEPS, far=False) for D in (2, 3)}
few = settings(max_examples=3)


def every_scene(test):
    return pytest.mark.parametrize("D", [2, 3])(pytest.mark.parametrize("scene", SCENES)(test))


@cache
def model_for(D, horizon=HORIZON, given_velocity=False, **settings):
    scales = Scales(change=0.2, reach=3.0, given_velocity=given_velocity)
    return random_model(D, STEPS, horizon, scales=scales, **settings)


def check_forecast(model, position, **options):
    def forecast(position):
        return model.forecast(observed(position)).position

    return check.equivariance(forecast, {"position": (position, "point")}, "point", **options)


@every_scene
@few
@given(seed=seeds)
def test_whole_forecasts_are_equivariant(scene, D, seed):
    position = SCENES[scene](np.random.default_rng(seed), D)
    check_forecast(model_for(D), position, tolerance=1e-9, trials=1, seed=seed)
    far = {"under": ["rotation", "translation"], "offset": 5e6}
    check_forecast(model_for(D), position, **far, tolerance=1e-5, trials=1, seed=seed)


@every_scene
@few
@given(seed=seeds)
def test_a_float32_step_is_equivariant(scene, D, seed):
    model = model_for(D, horizon=1, dtype="float32")
    position = SCENES[scene](np.random.default_rng(seed), D)
    step = model.forecast(observed(position)).position[:, 0] - position[:, -1]
    # Where no one moves, there is still the rounding of the float64 positions themselves.
    tolerance = 1e-4 * np.linalg.norm(step, axis=1).mean() + 1e-13
    check_forecast(model, position, tolerance=tolerance, trials=1, seed=seed)


@given(drawn[2] | drawn[3], seeds)
@example(strategies.Scene(lattice(np.random.default_rng(0), 2), None, None), 0)
@example(strategies.Scene(lattice(np.random.default_rng(1), 3), None, None), 0)
def test_edge_probabilities_are_invariant(scene, seed):
    D = scene.position.shape[2]

    def chance_of_an_edge(position):
        edges = model_for(D).infer_edges(Tracks.from_arrays(position.swapaxes(0, 1)))
        chance = np.full((len(position), len(position), STEPS), -1.0)
        where = (edges[name].to_numpy(int) for name in ("sender", "receiver", "time"))
        chance[*where] = np.where(edges["type"], edges["probability"], 1 - edges["probability"])
        return chance

    inputs = {"position": (scene.position, "point")}
    check.equivariance(chance_of_an_edge, inputs, "pair", tolerance=1e-9, trials=1, seed=seed)


@given(drawn[2] | drawn[3], seeds)
def test_given_velocities_and_headings_turn_too(scene, seed):
    (position, velocity, _), rng = scene, np.random.default_rng(seed)
    D = position.shape[2]

    def forecast(position, velocity, facing):
        seen = observed(position, velocity=velocity, heading=as_angles(facing))
        return model_for(D, given_velocity=True).forecast(seen)[:2]

    inputs = {"position": (position, "point"), "velocity": (velocity, "vector")}
    inputs["facing"] = (rng.normal(size=position.shape), "vector")
    check.equivariance(forecast, inputs, ["point", "vector"], upright=True, seed=seed)


@pytest.mark.parametrize("scene", ["moving", "some still", "vertical"])
@few
@given(seed=seeds)
def test_upright_frames_are_exact_about_the_vertical_only(scene, seed):
    model, position = model_for(3, frame="upright"), SCENES[scene](np.random.default_rng(seed), 3)
    check_forecast(model, position, upright=True, trials=1, seed=seed)
    with pytest.raises(AssertionError, match="under rotation"):
        check_forecast(model, position, seed=seed)


@few
@given(st.sampled_from([2, 3]), seeds)
def test_the_translation_only_ablation_fails_under_rotation(D, seed):
    model, position = model_for(D, frame="world"), moving(np.random.default_rng(seed), D)
    check_forecast(model, position, under=["translation", "renaming"], seed=seed)
    with pytest.raises(AssertionError, match="under rotation"):
        check_forecast(model, position, tolerance=1e-3, seed=seed)


@pytest.mark.parametrize("D", [2, 3])
def test_the_symmetry_is_not_bought_by_doing_nothing(D):
    """Wherever the scene fixes a direction, the forecast departs from constant velocity."""
    for name, scene in SCENES.items():
        position = scene(np.random.default_rng(0), D)
        first = model_for(D).forecast(observed(position)).position[:, 0]
        departure = np.abs(first - 2 * position[:, -1] + position[:, -2]).max(axis=1)
        if name == "alone and still":
            assert not departure.any()
        else:
            assert departure[0] > 1e-4, name
