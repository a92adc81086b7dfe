"""Data in other units than a model's is converted or refused, in files and streams alike."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scenes import Coasting, straight, tiny, trained, walkers

import tmnlite
from tmnlite import InputError, Tracks, evaluate
from tmnlite.data.sampling import Gauge
from tmnlite.data.spec import describe

RELEASED = Path(__file__).parent / "released"


def streamed(model, table, columns=("x", "y")):
    stream = model.stream()
    for time, frame in table.groupby("time"):
        velocities = frame[["vx", "vy"]] if "vx" in frame else None
        forecast = stream.update(time, frame["id"], frame[list(columns)], velocities)
    return forecast


def assert_refused(model, table, message, columns=("x", "y")):
    for call in (
        model.predict,
        lambda t: evaluate(model, t),
        lambda t: streamed(model, t, columns),
    ):
        with pytest.raises(InputError, match=message):
            call(table)


def with_velocities(table, unit=1.0):
    moves = table.groupby("id")[["x", "y"]].transform(np.gradient)
    return table.assign(vx=unit * moves["x"], vy=unit * moves["y"])


@cache
def with_given_velocities():
    return tiny("locs", holdout=0).fit(with_velocities(walkers()), epochs=1, progress=False)


@pytest.mark.parametrize("unit", [3.6, 3600 / 1852, 1 / 25])
def test_velocities_in_another_unit_are_converted_there_and_back(unit):
    model, table = with_given_velocities(), walkers(seed=1).query("time < 34")
    own, other = with_velocities(table), with_velocities(table, unit)
    expected = model.predict(own).to_frame().sort_values(["id", "time"])
    for forecast in (model.predict(other), streamed(model, other)):
        found = forecast.to_frame().sort_values(["id", "time"])
        assert_allclose(found[["x", "y"]], expected[["x", "y"]], atol=1e-4)
        assert_allclose(found[["vx", "vy"]] / unit, expected[["vx", "vy"]], atol=1e-4)
    assert evaluate(model, other)["ade"] == pytest.approx(evaluate(model, own)["ade"], 1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_noise_and_wild_velocities_are_not_taken_for_a_unit(seed):
    rng, table = np.random.default_rng(seed), with_velocities(walkers(agents=20, seed=seed))
    table[["x", "y", "vx", "vy"]] += rng.normal(0, [0.1, 0.1, 0.02, 0.02], (len(table), 4))
    table.loc[rng.random(len(table)) < 0.03, "vx"] = 9999
    tracks = Tracks.from_frame(table)
    assert Gauge.of(tracks, 1.0).pace == pytest.approx(1, abs=0.1)
    assert all(Gauge.of(tracks.until(time), 1.0).unit(1.0) == 1 for time in range(2, 40, 3))


def test_a_stream_refuses_velocities_that_its_model_would_drop():
    for name in ("lstm", "locs"):
        with pytest.raises(InputError, match="takes no velocities"):
            streamed(trained(name), with_velocities(walkers()))


@pytest.mark.parametrize("scale", [1e-3, 1e-2, 40, 1000])
def test_lengths_in_another_unit_are_refused(scale):
    table = walkers(seed=1)
    table[["x", "y"]] *= scale
    assert_refused(trained("lstm"), table, "positions seem to be in another unit")


@pytest.mark.parametrize("name", ["lstm", "locs"])
@pytest.mark.parametrize("scale", [1e-3, 1000])
def test_a_released_model_refuses_them_too(name, scale):
    table = pd.read_csv(RELEASED / "format1/tracks.csv")
    table[["x", "y"]] *= scale
    with pytest.raises(InputError, match="another unit"):
        tmnlite.load(RELEASED / f"format2/{name}.npz").predict(table)


def test_agents_may_crawl_stand_or_run():
    model, noise = trained("lstm"), np.random.default_rng(0).normal(0, 1e-3, 30)
    crawl, run = straight(range(30), 1e-3).assign(y=6), straight(range(30), 3)
    for table in (crawl, run, straight(range(30)).assign(x=noise)):
        assert_allclose(streamed(model, table).position, model.predict(table).position, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-3, 1 / 60, 1 / 25])
def test_times_in_a_larger_unit_are_refused(scale):
    table = walkers(seed=1)
    assert_refused(trained("lstm"), table.assign(time=table["time"] * scale), "times seem to be in")


def walk_at(latitude, longitude):
    north = np.arange(12) / 1e4
    return pd.DataFrame({"time": range(12), "id": "a", "lat": latitude + north, "lon": longitude})


def in_paris(unit_free=False):
    model, tracks = Coasting(), Tracks.from_frame(walk_at(48.85, 2.35))
    model.spec = describe(tracks, motion=True)
    model.unit_free = unit_free
    return model


def test_a_far_region_is_refused_and_a_near_one_is_not():
    assert_refused(in_paris(), walk_at(-41.3, 174.8), "km from the centre", ("lat", "lon"))
    forecast = streamed(in_paris(), walk_at(51.5, -0.1), ("lat", "lon"))
    assert_allclose(forecast.position[0, 0], [51.5012, -0.1], atol=1e-7)


def test_a_unit_free_model_takes_any_length_and_the_datas_own_map():
    forecast = in_paris(unit_free=True).predict(walk_at(-41.3, 174.8))
    metres = np.linalg.norm(np.diff(forecast.paths.position[0], axis=0), axis=1)
    assert_allclose(metres, 11.106, atol=0.001)
    model = Coasting()
    model.spec, model.unit_free = trained("lstm").spec, True
    assert model.predict(straight(range(9), 1000)).position[0, 0, 0] == 9000


def test_a_stream_does_so_too_even_after_a_wild_first_fix():
    model = tiny("precedent", holdout=0).fit(walk_at(48.85, 2.35), epochs=1, progress=False)
    table = walk_at(-41.3, 174.8)
    expected = model.predict(table).position
    assert_allclose(streamed(model, table, ("lat", "lon")).position, expected, rtol=0, atol=1e-7)
    table.loc[0, "lon"] = 20
    assert_allclose(streamed(model, table, ("lat", "lon")).position, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["lstm", "locs", "precedent"])
def test_a_height_that_never_changed_in_training_stays(name):
    table = walkers().assign(z=0.0)
    model = tiny(name, holdout=0).fit(table, epochs=1, progress=False)
    model.params.values[...] += 0.05
    for forecast in (model.predict(table), streamed(model, table, "xyz")):
        assert (forecast.position[..., 2] == 0).all()
