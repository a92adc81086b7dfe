"""Forecasts anywhere on Earth, in true distances. pyproj's geodesics are the reference."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pyproj import Geod
from scenes import Coasting, tiny, walkers

import tmnlite
from tmnlite import InputError, evaluate
from tmnlite.data.projection import Projection, from_own_plane, to_own_plane
from tmnlite.data.spec import DataSpec
from tmnlite.data.windows import Paths

EARTH, WORLD = Geod(ellps="WGS84"), Projection.world()
PLACES = [(48.85, 2.35), (-41.3, 174.8), (0, 180), (89.9999, 30), (-90, 0)]
FORMAT_4 = Path(__file__).parent / "released/format4"


def laid_at(place, table, metres=100):
    """x and y as so many metres east and north of a place."""
    x, y, ones = table["x"], table["y"], np.ones(len(table))
    bearing, distance = np.degrees(np.arctan2(x, y)), metres * np.hypot(x, y)
    longitude, latitude, _ = EARTH.fwd(place[1] * ones, place[0] * ones, bearing, distance)
    return table.drop(columns=["x", "y"]).assign(latitude=latitude, longitude=longitude)


def apart(a, b):
    return EARTH.inv(a[..., 1], a[..., 0], b[..., 1], b[..., 0])[2]


def with_a_distant_aircraft(table):
    """Its twelve rows come first."""
    line = pd.DataFrame({"time": np.arange(-20, -8), "id": "far", "x": np.arange(12) / 2, "y": 0})
    return pd.concat([laid_at((-33.9, 151.2), line), table])


@given(st.floats(-75, 90), st.floats(-180, 180), st.floats(0, 360), st.floats(1, 1e6))
def test_an_own_plane_has_true_distances_and_bearings(latitude, longitude, bearing, distance):
    east, north, _ = EARTH.fwd(longitude, latitude, bearing, distance)
    origin, point = WORLD.to_metres(np.array([[[latitude, longitude]], [[north, east]]]))
    on_plane = to_own_plane(WORLD, origin, point)
    assert np.linalg.norm(on_plane - origin) == pytest.approx(distance, 3e-4)
    assert_allclose(from_own_plane(WORLD, origin, on_plane), point, rtol=0, atol=1e-5)
    if latitude < 89.9:  # at the pole, north is no direction
        way = WORLD.along_map(origin, np.sin(np.radians([[bearing, 90 - bearing]])))
        assert_allclose((on_plane - origin) / distance, way / np.linalg.norm(way), atol=1e-3)


@cache
def on_a_plane():
    table = walkers().eval("x = 100 * x").eval("y = 100 * y")
    return evaluate(model := tmnlite.pretrained(5, 4), table, level=0.5), model.predict(
        table, at=30
    )


@pytest.mark.parametrize("place", PLACES)
def test_any_place_gives_what_a_plane_does_in_files_and_streams(place):
    (plane, flat), table = on_a_plane(), laid_at(place, walkers())
    model = tmnlite.pretrained(5, 4, geographic=True)
    scores = evaluate(model, table, level=0.5)
    assert scores["ade"] == pytest.approx(plane["ade"], 2e-3)
    assert scores["region"]["area"] == pytest.approx(plane["region"]["area"], 1e-2)

    expected = laid_at(place, flat.to_frame(), 1)[["latitude", "longitude"]].to_numpy()
    forecast, stream = model.predict(table, at=30), model.stream()
    assert apart(forecast.position.reshape(-1, 2), expected).max() < 0.2  # a step is about 50 m
    for time, frame in table.query("time <= 30").groupby("time"):
        live = stream.update(time, frame["id"], frame[["latitude", "longitude"]])
    order = [list(live.ids).index(name) for name in forecast.ids]
    assert apart(live.position[order], forecast.position).max() < 1e-3


def great_circles():
    """Steps of 100 km around each of the places."""
    line = pd.DataFrame({"time": np.arange(12), "x": np.arange(12) - 5.0, "y": 0.0})
    return pd.concat(laid_at(place, line, 1e5).assign(id=str(place)) for place in PLACES)


def test_constant_velocity_follows_great_circles_the_world_over():
    scores = evaluate(tmnlite.pretrained(4, 4), great_circles())
    assert scores["windows"] == 25 and scores["baselines"]["constant_velocity"]["ade"] < 100


def test_reported_velocities_are_true_on_the_world_map_and_come_back():
    class Reckoning(Coasting):
        unit_free = True

        def forecast(self, observed, recall=None, rng=None):
            velocity = np.repeat(observed.velocity[:, -1:], self.horizon, axis=1)
            return Paths(observed.position[:, -1:] + velocity.cumsum(axis=1), velocity)

    model, time = Reckoning(), np.arange(9.0)
    model.spec = DataSpec(1.0, 2, WORLD, velocity_scale=1.0)
    line = pd.DataFrame({"time": time, "id": "a", "x": 3 * time, "y": 4 * time, "vx": 3, "vy": 4})
    forecast = model.predict(laid_at(PLACES[1], line[:5], 1))
    expected = laid_at(PLACES[1], line[5:], 1)[["latitude", "longitude"]].to_numpy()
    assert apart(forecast.position[0], expected).max() < 1e-3
    assert_allclose(forecast.to_frame()[["vx", "vy"]], [[3, 4]] * 4, atol=1e-3)


def test_a_model_with_a_local_map_is_scored_in_true_distances_far_from_its_centre():
    model, table = Coasting(), laid_at((-20, 100), walkers())
    model.spec = DataSpec(1.0, 2, Projection(48.85, 2.35), top_distance=2e7)
    true = on_a_plane()[0]["baselines"]["constant_velocity"]["ade"]
    assert evaluate(model, table)["ade"] == pytest.approx(true, 2e-3)


def test_a_distant_aircraft_changes_no_map_and_no_memory(tmp_path):
    table = laid_at(PLACES[0], walkers())
    assert tmnlite.read(with_a_distant_aircraft(table)).projection == tmnlite.read(table).projection
    model = tiny("precedent", holdout=0).fit(table, epochs=1, progress=False)
    today = laid_at(PLACES[0], walkers(seed=1))
    alone, forgetful = (model.predict(today, history=h).position for h in (None, "none"))
    joined = model.predict(with_a_distant_aircraft(today)).position
    assert apart(joined, alone).max() < apart(forgetful, alone).max() / 10


def test_nor_does_its_speed_make_the_memory_seem_in_another_unit():
    history, today = (laid_at(PLACES[0], walkers(agents=40, seed=seed)) for seed in (0, 1))
    line = pd.DataFrame({"time": range(9), "id": "far", "x": 300 * np.arange(9), "y": 0})
    both = pd.concat([today.query("time < 9"), laid_at(PLACES[1], line)])
    why = tmnlite.pretrained(5, 4).explain(both, agent=today["id"][0], history=history)
    assert why["age"].max() > 9


def test_a_released_model_keeps_its_memory_as_training_moves_it_to_the_world_map():
    old = tmnlite.load(FORMAT_4 / "precedent-map.npz")
    far = laid_at(PLACES[1], walkers()).eval(f"time = time * {old.step}")
    assert_allclose(old.predict(far).position, old.predict(far, history="none").position)
    new = tmnlite.Precedent(old.observe, old.horizon, learning_rate=0, holdout=0)
    new.fit(far, start=old, epochs=1, progress=False)
    assert new.projection == WORLD and len(new.remembered) == len(old.remembered) + 1
    first = old.projection.to_degrees(old.remembered[0].position)
    assert apart(WORLD.to_degrees(new.remembered[0].position), first).max() < 1e-3


def test_a_model_that_needs_one_map_refuses_wide_data_but_not_a_stray():
    with pytest.raises(InputError, match="needs one flat map"):
        tiny("lstm").fit(great_circles(), progress=False)
    table = pd.concat([laid_at(PLACES[0], walkers(agents=30)), great_circles()[12:24]])
    tracks = tmnlite.read(table).reprojected(Projection(*PLACES[1]))
    centre = tiny("lstm", holdout=0).fit(tracks, epochs=1, progress=False).projection
    assert apart(np.array([centre.latitude, centre.longitude]), np.array(PLACES[0])) < 5000
