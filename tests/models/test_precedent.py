"""`precedent`: its symmetries, what its memory may hold, and what users get from it."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scenes import HORIZON, OBSERVE, TIMINGS, assert_stream_equals_batch, straight, walkers

import tmnlite
from tmnlite import InputError, Precedent, Tracks
from tmnlite.check.symmetry import random_rotation
from tmnlite.precedent import store

tracks_of = Tracks.from_frame


@cache
def shaken(dimensions=2, **changed):
    """A float64 model in which every weight matters. It remembers `walkers(seed=1)`."""
    model = Precedent(OBSERVE, HORIZON, hidden=8, dtype="float64", holdout=0, **changed)
    model.fit(walkers(seed=1, dimensions=dimensions), epochs=1, start="scratch", progress=False)
    model.params.values += np.random.default_rng(0).normal(0, 0.1, model.params.values.shape)
    return model


def everything(model, table, history=None):
    """All that the model gives, at every row that anyone is present."""
    grid = model.grid(tracks_of(table, step=1))
    return model.with_history(history).forecast_rows(grid, grid.company(np.arange(len(grid))))


@pytest.mark.parametrize("scene", ["walkers", "some still", "lone", "lone and still", "in step"])
@settings(max_examples=3)
@given(
    dimensions=st.sampled_from([2, 3]),
    offset=st.sampled_from([10.0, 5e6]),
    unit=st.sampled_from([1e-3, 3.28, 1e3]),
    seed=st.integers(0, 999),
)
def test_it_moves_with_the_scene_and_its_memory(scene, dimensions, offset, unit, seed):
    axes, rng = list("xyz"[:dimensions]), np.random.default_rng(seed)
    table = walkers(agents=1 if "lone" in scene else 6, seed=seed, dimensions=dimensions)
    history = walkers(seed=seed + 1, dimensions=dimensions)
    if "still" in scene:
        still = table["id"].isin(["w0", "w3"])
        table.loc[still, axes] = table[still].groupby("id")[axes].transform("first")
    if scene == "in step":  # on a lattice, where many distances tie
        table = pd.concat(straight(range(14), name=n).assign(y=float(n), z=1.0) for n in range(11))
        table = table[["time", "id", *axes]]
        history = table[table["id"] == 4].assign(time=table["time"][:14] + 50)
    turn, shift = (
        random_rotation(dimensions, rng, upright=True),
        offset * rng.normal(size=dimensions),
    )

    def moved(points):
        return unit * (points @ turn.T + shift)

    def elsewhere(rows):
        return rows.assign(**dict(zip(axes, moved(rows[axes].to_numpy()).T, strict=True)))

    here = everything(shaken(dimensions), table, history)
    there = everything(shaken(dimensions), elsewhere(table), elsewhere(history))
    close = {"rtol": 0, "atol": 1e-9 if offset < 1e3 else 1e-4}
    for name in ("position", "modes"):
        assert_allclose(getattr(there, name) / unit, moved(getattr(here, name)) / unit, **close)
    for name, scale in [
        ("quantiles", unit),
        ("mode_quantiles", unit),
        ("mode_spread", unit),
        ("probability", 1),
        ("present", 1),
    ]:
        assert_allclose(getattr(there, name) / scale, getattr(here, name), **close)


def test_the_symmetry_test_can_fail():
    table = walkers(agents=3)
    here, there = (
        everything(shaken(place=True), t, "none") for t in (table, table.assign(x=table["x"] + 9))
    )
    assert np.abs(there.position - [9, 0] - here.position).max() > 1e-3


def test_precedents_change_a_forecast_unless_there_are_none():
    tracks = tracks_of(walkers(agents=2))
    for count, differs in [(16, True), (0, False)]:
        model = shaken(precedents=count)
        saved, empty = (model.explain(tracks, at=4, history=h) for h in (None, "none"))
        assert (len(saved) > 0, len(empty)) == (differs, 0)


@pytest.mark.parametrize("timing", TIMINGS)
def test_a_stream_equals_predict(timing):
    assert_stream_equals_batch(shaken(), walkers(timing, agents=6), every=9)


def test_blocks_of_any_size_and_a_small_memory_change_nothing(monkeypatch):
    model, table = shaken(capacity=16), walkers("irregular", agents=14)
    whole = everything(model, table)
    monkeypatch.setattr(store, "ROWS_AT_ONCE", 7)
    assert_allclose(everything(model, table).modes, whole.modes, atol=1e-9)
    assert_stream_equals_batch(model, table, every=40)


@pytest.mark.parametrize("rows", [slice(1), slice(40), slice(150), slice(None), slice(90, 170)])
def test_saved_precedents_never_show_the_training_file_its_future(rows):
    table = walkers(seed=1)[rows]
    table = table.assign(id="renamed " + table["id"])
    empty = everything(shaken(), table, "none")
    assert_allclose(everything(shaken(), table).modes, empty.modes, atol=1e-9)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_memory_in_another_unit_is_not_read(unit):
    table = walkers(agents=4)
    table[["x", "y"]] *= unit
    saved, empty = (shaken().predict(table, at=20, history=h).position for h in (None, "none"))
    assert_allclose(saved, empty, atol=1e-9 * unit)


def test_overlapping_scenes_do_not_show_each_other_their_futures():
    table = walkers(agents=6)
    early = table[table["time"] <= 25]
    both = pd.concat([table.assign(scene="whole"), early.assign(scene="part")])
    forecast = shaken().predict(both, history="none")
    alone = shaken().predict(early, history="none")
    assert_allclose(forecast.position[forecast.scenes == "part"], alone.position, atol=1e-9)


def test_precedents_never_cross_sites():
    scenes = [walkers(seed=n, agents=4).assign(scene=n, site=site) for n, site in enumerate("aba")]

    def last(*chosen):
        forecast = shaken().predict(pd.concat(scenes[n] for n in chosen))
        return forecast.position[forecast.scenes == forecast.scenes[-1]]

    assert_allclose(last(0, 1), last(1), atol=1e-12)
    assert_allclose(last(0, 1, 2), last(0, 2), atol=1e-12)
    assert np.abs(last(0, 2) - last(2)).max() > 1e-4


def test_the_model_file_holds_no_tracks_and_the_memory_lies_beside_it(tmp_path):
    model, table = shaken(), walkers(agents=3)
    model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as file:
        assert not any(
            np.isin(walkers(seed=1)["x"], file[name]).any() for name in file if name != "header"
        )
    assert_allclose(
        tmnlite.load(tmp_path / "model.npz").predict(table).position, model.predict(table).position
    )
    (tmp_path / "model.memory.npz").unlink()
    shared = tmnlite.load(tmp_path / "model.npz").predict(table).position
    assert_allclose(shared, model.predict(table, history="none").position)


def test_training_on_keeps_yesterdays_precedents_once():
    yesterday, today = walkers(seed=1), walkers(seed=2).assign(scene="today")
    for table in (today, pd.concat([yesterday.assign(scene="again"), today])):
        model = Precedent(OBSERVE, HORIZON).fit(table, epochs=1, start=shaken(), progress=False)
        assert sum(len(rows.time) for rows in model.remembered) == len(yesterday) + len(today)


def test_the_explanation_names_real_rows_and_their_weights():
    history, table = walkers(seed=1), walkers(agents=4)
    found = shaken().explain(table, at=14, agent="w2")
    assert 0 < found["attention"].sum() < 1 and found["attention"].is_monotonic_decreasing
    rows = pd.concat([history, table[table["time"] < 14]])
    for (_, row), past in zip(
        found.iterrows(), found.attrs["paths"]["precedent_past"], strict=True
    ):
        same = rows[(rows["id"] == row["id"]) & (rows["time"] == row["time"])]
        assert np.abs(same[["x", "y"]] - past[-1]).sum(axis=1).min() < 1e-9
    with pytest.raises(InputError, match="no agent 'w9' is present"):
        shaken().explain(table, at=14, agent="w9")


def test_by_default_an_agent_of_the_last_scene_is_explained():
    young, old = straight(range(OBSERVE), name="young"), straight(range(20), name="old")
    table = pd.concat([young.assign(scene="first"), old.assign(scene="last")])
    assert shaken().explain(table).attrs["agent"] == "old"


def forks(agents, seed):
    """Each goes straight and then turns: left if a car or with the wind, and else right."""
    rng, time = np.random.default_rng(seed), np.arange(OBSERVE + HORIZON)
    tables = []
    for agent in range(agents):
        side, ahead = rng.choice([-1, 1]), np.exp(2j * np.pi * rng.random())
        path = ahead * (time + 1j * side * np.maximum(time + 1 - OBSERVE, 0))
        wind, kind = 1j * side * ahead, "car" if side > 0 else "walker"
        columns = {"x": path.real, "y": path.imag, "wind_x": wind.real, "wind_y": wind.imag}
        tables.append(pd.DataFrame({"time": time + 20 * agent, "id": agent, **columns}))
        tables[-1] = tables[-1].assign(kind=kind, mass=5.0 + side)
    return pd.concat(tables)


@pytest.mark.parametrize("covariates", ["kind", "wind_y,wind_x", "mass"])
def test_it_learns_from_classes_vectors_and_numbers(covariates, caplog):
    quick = {"hidden": 16, "batch": 32, "precedents": 0, "learning_rate": 0.01, "holdout": 0}
    model = Precedent(OBSERVE, HORIZON, covariates=covariates, **quick)
    model.fit(forks(40, 0), epochs=60, start="scratch", progress=False)
    scores = tmnlite.evaluate(model, forks(20, 1))
    assert scores["ade"] < 0.3 * scores["baselines"]["constant_velocity"]["ade"]
    with pytest.raises(InputError, match="needs the covariate"):
        model.predict(forks(2, 1)[["time", "id", "x", "y"]])
    unknown = forks(2, 1).assign(kind="tram", wind_x=np.nan, mass=np.nan)
    assert np.isfinite(model.predict(unknown).position).all()
    assert caplog.text.count("no value of 'kind'") == (covariates == "kind")


def cruisers():
    """Airliners far east of the first. Most fly level, and one in six begins to descend."""
    rng, time, tables = np.random.default_rng(0), np.arange(40), []
    for n in range(60):
        north, east = 230 * np.exp(2j * np.pi * rng.random(1)).view(float)  # m/s
        latitude = 60 + rng.normal() + 10 * time * north / 111_400
        longitude = 6 * (n > 0) + 10 * time * east / (111_600 * np.cos(np.radians(latitude[0])))
        sinking = 10.0 * (n % 6 == 0) * (time > 15)
        columns = {"latitude": latitude, "longitude": longitude, "vx": east, "vy": north}
        columns |= {"altitude (m)": 11_000 - 10 * np.cumsum(sinking), "vz": -sinking}
        tables.append(pd.DataFrame({"time": 10 * (time + 5 * n), "id": n, **columns}))
    return pd.concat(tables)


def test_level_flights_that_begin_to_descend_do_not_make_other_regions_absurd():
    forecast = tmnlite.pretrained(8, 12).predict(cruisers(), at=2950, level=0.9)
    assert 54 in forecast.ids  # which is descending, by 1,200 m in a horizon
    assert forecast.radius_z.max() < 11_000


def test_a_stream_takes_the_velocities_that_a_covariate_needs():
    table = cruisers().query("id < 12")
    model = Precedent(OBSERVE, HORIZON, hidden=8, dtype="float64", holdout=0, covariates="velocity")
    model.fit(table, epochs=1, start="scratch", progress=False)
    model.params.values += np.random.default_rng(0).normal(0, 0.1, model.params.values.shape)
    table, stream = table.query("time <= 200"), model.stream("none")
    for time, frame in table.groupby("time"):
        places = frame[["latitude", "longitude", "altitude (m)"]]
        live = stream.update(time, frame["id"], places, frame[["vx", "vy", "vz"]])
    assert_allclose(live.position, model.predict(table, history="none").position, atol=1e-2)


def test_an_untrained_model_says_so():
    for call in (Precedent.predict, Precedent.explain, tmnlite.evaluate):
        with pytest.raises(InputError, match="not trained yet"):
            call(Precedent(OBSERVE, HORIZON), walkers())


@pytest.mark.parametrize("asked", [{"precedents": 129}, {"capacity": 10**8}, {"neighbours": 65}])
def test_too_much_is_refused_at_once(asked):
    with pytest.raises(InputError, match="must be a whole number from"):
        Precedent(8, 12, **asked)
