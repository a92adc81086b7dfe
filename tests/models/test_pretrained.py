"""The weights that ship with the package."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scenes import assert_stream_equals_batch, straight, walkers

import tmnlite
from tmnlite import InputError
from tmnlite.precedent import pretraining
from tmnlite.precedent.model import WEIGHTS


def corner(agents, seed=0):
    """One after another, people walk ten steps east and then turn north."""
    rng, step = np.random.default_rng(seed), np.arange(26)
    path = np.column_stack([np.minimum(step, 12), np.maximum(step - 12, 0)])
    tables = []
    for agent in range(agents):
        x, y = (path + rng.normal(0, 0.1, 2) + rng.normal(0, 0.02, path.shape)).T
        tables.append(pd.DataFrame({"time": step + 30 * agent, "id": agent, "x": x, "y": y}))
    return pd.concat(tables)


def test_the_file_is_small_and_holds_only_weights():
    assert WEIGHTS.stat().st_size < 3e6
    model = tmnlite.pretrained(8, 12)
    assert not model.remembered and not model.calibration


def test_it_learns_a_site_by_watching():
    model, table = tmnlite.pretrained(8, 8), corner(12)
    first, last = (model.predict(table, at=10 + 30 * agent).position[0, -1] for agent in (0, 11))
    assert np.linalg.norm(first - [18, 0]) < 2 and np.linalg.norm(last - [12, 6]) < 2


def test_it_knows_who_is_about_to_leave():
    model, table = tmnlite.pretrained(8, 12), corner(12)
    early, late = (model.predict(table, at=330 + step).to_frame()["present"] for step in (8, 20))
    assert early.iloc[-1] > 0.7 > 0.3 > late.iloc[-1] and late.is_monotonic_decreasing


def test_nobody_is_slowed_near_an_exit():
    rng, step = np.random.default_rng(0), np.arange(31)
    corridor = pd.concat(
        pd.DataFrame({"time": step + 4 * n, "id": n, "x": 0.5 * step, "y": rng.uniform(0, 3)})
        for n in range(60)
    )
    forecast = tmnlite.pretrained(8, 12).predict(corridor, at=200)
    way, sure = 0.5 * np.arange(1, 13), forecast.present > 0.9
    sure &= (forecast.observed.length == 8)[:, None]
    moved = forecast.position - forecast.observed.position[:, -1:]
    off = np.hypot(moved[..., 0] - way, moved[..., 1]) / way
    assert sure.any(axis=1).sum() >= 5 and not sure[forecast.observed.length == 8].all()
    assert off[sure].max() < 0.03


@pytest.mark.parametrize("faulty", ["x", "vx"])
@pytest.mark.parametrize("unit", [1, 3.6])
def test_it_follows_the_better_of_reported_velocities_and_positions(faulty, unit):
    rng, model = np.random.default_rng(0), tmnlite.pretrained(8, 12)
    clean = pd.concat(straight(range(40), name=n).assign(y=50.0 * n) for n in range(30))
    clean = clean.assign(vx=1.0, vy=0.0)
    noise = rng.normal(0, 0.1, len(clean)) * (clean["time"] < 39)
    table = clean.assign(**{faulty: clean[faulty] + noise})

    def error(rows):
        return np.abs(model.predict(rows).position[:, -1, 0] - 51).mean()

    reported = error(table.assign(vx=unit * table["vx"]))
    if faulty == "x":
        assert reported < 0.5 * error(table.drop(columns=["vx", "vy"]))
    assert reported < 0.1  # dead reckoning from one noisy velocity would be 1 off


@pytest.mark.parametrize(("observe", "horizon"), [(2, 1), (8, 12), (64, 128)])
def test_steady_motion_goes_on_in_any_unit(observe, horizon):
    table = straight(np.arange(400) * 0.04, speed=7e3)
    forecast = tmnlite.pretrained(observe, horizon).predict(table).position[0]
    truth = 280 * (399 + np.arange(1, horizon + 1))
    assert_allclose(forecast, np.column_stack([truth, 0 * truth]), atol=280 * horizon * 0.02)


def test_flat_3d_is_forecast_as_2d_is():
    model, table = tmnlite.pretrained(5, 4), walkers()
    flat = model.predict(table.assign(z=7.0)).position
    assert_allclose(flat[..., :2], model.predict(table).position, atol=1e-4)
    assert (flat[..., 2] == 7).all()


def test_it_streams_with_nothing_given():
    assert_stream_equals_batch(tmnlite.pretrained(5, 4), walkers(agents=4), every=7, tolerance=1e-4)


@pytest.mark.parametrize(("observe", "horizon"), [(1, 12), (65, 12), (8, 129)])
def test_beyond_its_range_it_refuses(observe, horizon):
    with pytest.raises(InputError, match="trained for"):
        tmnlite.pretrained(observe, horizon)


def test_training_starts_from_it_and_leaves_it_alone():
    model = tmnlite.Precedent(5, 4, learning_rate=0, holdout=0)
    model.fit(walkers(), epochs=1, progress=False)
    table, shipped = walkers(seed=2), tmnlite.pretrained(5, 4)
    assert_allclose(model.predict(table, history="none").position, shipped.predict(table).position)
    assert (shipped.step, shipped.dimensions) == (None, None)


def test_the_command_that_remakes_it_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(pretraining, "SITES", 3)
    monkeypatch.setattr(pretraining, "WINDOWS", 200)
    pretraining.pretrain(tmp_path / "weights.npz", steps=2)
    made, shipped = tmnlite.load(tmp_path / "weights.npz"), tmnlite.load(WEIGHTS)
    assert made.params.values.shape == shipped.params.values.shape and not made.remembered
