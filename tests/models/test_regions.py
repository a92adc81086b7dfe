import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import Coasting, walkers

import tmnlite
from tmnlite import InputError, Tracks
from tmnlite.data.windows import Paths
from tmnlite.models import calibration, regions
from tmnlite.models.modes import Chooser, Modes

OBSERVE, HORIZON, TURNS = 3, 4, np.array([-0.8, -0.7, 0, 0.05, 0.7, 0.8])


@cache
def forking(agents=600, seed=0, dimensions=2, noise=0.05):
    """Each agent goes east, at one of two speeds, and then forks to one of TURNS."""
    rng, time = np.random.default_rng(seed), np.arange(OBSERVE + HORIZON)
    speed = rng.choice([1.0, 5.0], (agents, 1, 1))
    ahead = np.maximum(time - OBSERVE + 1, 0)[:, None]
    position = np.zeros((agents, len(time), dimensions))
    position[..., 0], position[..., 1] = time, rng.choice(TURNS, (agents, 1)) * ahead[:, 0]
    position = speed * (position + noise * ahead * rng.normal(size=(agents, 1, dimensions)))
    columns = dict(zip("xyz", position.reshape(-1, dimensions).T, strict=False))
    ids = np.repeat(np.arange(agents), len(time))
    return pd.DataFrame({"time": ids + np.tile(time, agents), "id": ids, **columns})


class Forking(Coasting):
    """Knows the forks, but its spreads are a third of the true ones."""

    most_modes, unit_free = len(TURNS), True

    def __init__(self, dimensions=2):
        super().__init__(OBSERVE, HORIZON, dimensions=dimensions)

    def forecast(self, observed, recall=None, rng=None):
        line = super().forecast(observed).position
        gone = (line - observed.position[:, -1:])[..., :1] + 1e-3
        modes = np.repeat(line[:, None], len(TURNS), axis=1)
        modes[..., 1] += TURNS[:, None] * gone[:, None, :, 0]
        gone = np.repeat(gone, self.dimensions - 1, axis=2)
        spreads = np.repeat(0.02 * gone[:, None], len(TURNS), axis=1)
        chance = np.full(modes.shape[:2], 1 / len(TURNS))
        return Paths(line, None, 0.17 * gone, modes, chance, spreads, np.ones(line.shape[:2]))


def calibrated(model, table):
    grid = model.grid(Tracks.from_frame(table))
    model.calibration = calibration.calibrate(model, grid, grid)
    return model


def random_paths(rng, n, M, dimensions, horizon=3):
    modes = rng.normal(size=(n, M, horizon, dimensions)) + 1e6
    spreads = rng.uniform(0.05, 0.3, (n, M, horizon, dimensions - 1))
    return Paths(modes.mean(axis=1), None, None, modes, rng.dirichlet(np.ones(M), n), spreads)


def test_all_the_modes_come_back_unchanged_and_the_likeliest_first():
    paths = random_paths(np.random.default_rng(0), 5, 7, 3)
    order = np.arange(5)[:, None], np.argsort(-paths.probability)
    for found, given_ in zip(Chooser(paths).choose(7), Modes.every(paths), strict=True):
        np.testing.assert_allclose(found, given_[order], rtol=0, atol=1e-9)


def test_the_choice_does_as_well_as_the_best_subset_of_the_modes():
    paths = random_paths(np.random.default_rng(1), 200, 8, 2)

    def expected(centres):
        squares = np.sum((paths.modes[:, None] - centres[:, :, None]) ** 2, axis=-1)
        cost = np.sqrt((squares + paths.mode_spread[:, None, ..., 0] ** 2).mean(axis=-1))
        return np.sum(paths.probability * cost.min(axis=1), axis=1)

    subsets = [expected(paths.modes[:, list(one)]) for one in itertools.combinations(range(8), 3)]
    chosen = Chooser(paths).choose(3)
    np.testing.assert_allclose(chosen.probability.sum(axis=1), 1)
    assert expected(chosen.centre).mean() < 1.01 * np.min(subsets, axis=0).mean()


@given(st.integers(0, 99), st.integers(1, 5), st.integers(2, 3))
def test_a_truth_is_under_the_threshold_exactly_when_it_is_in_a_disc(seed, K, dimensions):
    rng = np.random.default_rng(seed)
    paths = random_paths(rng, 40, 5, dimensions)
    modes, truth = Chooser(paths).choose(K), paths.modes[:, 0] + rng.normal(0, 0.3, (40, 1, 1))
    scores = regions.scores(modes, truth)
    threshold = rng.uniform(0.5, 3, scores.shape)
    reach, offset = regions.reach(modes, threshold), modes.centre - truth[:, None]
    inside = np.linalg.norm(offset[..., :2], axis=-1) <= reach[..., 0]
    inside &= np.all(np.abs(offset[..., 2:]) <= reach[..., 1:], axis=-1)
    np.testing.assert_array_equal(inside.any(axis=1), (scores <= threshold).all(axis=-1))


@given(st.integers(0, 999), st.integers(2, 6))
def test_the_area_of_a_union_is_that_of_its_pixels(seed, K):
    rng = np.random.default_rng(seed)  # in halves, so that discs often touch or coincide
    centre, radius = rng.integers(-2, 3, (K, 2)) / 2, rng.integers(0, 4, K) / 2
    x = np.arange(-2.5, 2.5, 0.0125) + 0.00625
    pixels = np.any(
        [
            (x[:, None] - a) ** 2 + (x - b) ** 2 < r * r
            for (a, b), r in zip(centre, radius, strict=True)
        ],
        0,
    )
    found = regions.area(centre[None, :, None] + 5e6, radius[None, :, None])
    assert found[0, 0] == pytest.approx(pixels.sum() * 0.0125**2, rel=0.005)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_saved_regions_hold_their_level_on_new_data_for_any_number_of_modes(dimensions):
    model = calibrated(Forking(dimensions), forking(1500, 1, dimensions))
    test, areas = Tracks.from_frame(forking(1500, 2, dimensions)), {}
    for modes, level in [(None, 0.9), (1, 0.5), (3, 0.9), (4, 0.73), (6, 0.97)]:
        scores = tmnlite.evaluate(model, test, modes=modes, level=level)
        for one in scores.forecasters().values():
            assert one["region"]["coverage_by_step"] == pytest.approx([level] * 4, abs=0.04)
        areas[modes] = scores["region"]["area_by_step"][-1]
    assert areas[3] < 0.2 * areas[None]


def test_saved_regions_serve_another_unit():
    model, table = calibrated(Forking(), forking(seed=1)), forking()
    pixels = table.assign(x=40 * table["x"], y=40 * table["y"])
    one, other = (tmnlite.evaluate(model, t, modes=3, level=0.8) for t in (table, pixels))
    expected = 1600 * np.array(one["region"]["area_by_step"])
    assert other["region"]["area_by_step"] == pytest.approx(expected, rel=0.01)
    held = other["baselines"]["kalman"]["region"]["coverage_by_step"]
    assert held == pytest.approx([0.8] * 4, abs=0.06)


def test_the_table_of_predict_holds_what_evaluate_counts():
    model, table = calibrated(Forking(3), forking(seed=1, dimensions=3)), forking(200, 2, 3)
    table = table.assign(scene=table["id"], time=table["time"] - table["id"])
    forecast = model.predict(table, at=OBSERVE - 1, modes=3, level=0.8).to_frame()
    assert list(forecast)[6:] == [
        "mode",
        "probability",
        "radius",
        "radius_z",
        "present",
        "observed",
    ]
    both = forecast.merge(table, on=["id", "time"], suffixes=("", "_true"))
    inside = np.hypot(both.x - both.x_true, both.y - both.y_true) <= both.radius
    inside &= abs(both.z - both.z_true) <= both.radius_z
    held = inside.groupby([both.time, both.id]).any().groupby("time").mean()
    region = tmnlite.evaluate(model, table, modes=3, level=0.8)["region"]
    assert region["coverage_by_step"] == pytest.approx(held.tolist())


@pytest.mark.parametrize("model", [Forking(), Coasting(OBSERVE, HORIZON)], ids=["spreads", "none"])
def test_a_model_with_no_calibration_makes_one_from_earlier_outcomes(model):
    modes, table = 3 if model.most_modes else None, forking(1500)
    scores = tmnlite.evaluate(model, table, modes=modes, level=0.9)
    assert scores["region"]["coverage_by_step"] == pytest.approx([0.9] * 4, abs=0.03)

    later = table["time"] > 300
    garbled = table.assign(y=table["y"] * np.where(later, 1.5, 1))
    radii = [model.predict(t, at=300, modes=modes, level=0.9).radius for t in (table, garbled)]
    np.testing.assert_array_equal(*radii)
    errors = [scores.errors, tmnlite.evaluate(model, garbled, modes=modes, level=0.9).errors]
    pd.testing.assert_frame_equal(*(one[one["time"] <= 300 - HORIZON] for one in errors))


def test_with_too_few_outcomes_a_model_uses_its_spreads_or_its_history_or_refuses(caplog):
    few, plain = forking(5), Coasting(OBSERVE, HORIZON)
    assert (Forking().predict(few, level=0.9).radius > 0).all()
    assert "too few earlier outcomes" in caplog.text
    for call in (plain.predict, lambda *a, **k: tmnlite.evaluate(plain, *a, **k)):
        with pytest.raises(InputError, match="takes 9 separate windows"):
            call(few, level=0.9)
    radius = plain.predict(few, history=forking(seed=3), level=0.9).radius
    assert radius[0, -1] == pytest.approx(0.78 * 4 * 5, rel=0.1)


def test_a_newcomer_gets_a_wider_disc_from_a_model_with_no_spreads():
    table = walkers(agents=60)
    forecast = calibrated(Coasting(), table).predict(table, at=200, level=0.9)
    length, radius = forecast.observed.length, forecast.radius[:, 0]
    assert radius[length == 1] > 3 * radius[length == 5].max()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Forking(), {"modes": 7}, "from 1 to 6"),
        (Forking(), {"level": 90}, "level must"),
        (Coasting(), {"modes": 2}, "only one mode"),
        (Coasting(), {"horizon": 5}, "from 1 to 4"),
    ],
)
def test_too_much_is_refused_before_the_data_is_read(model, options, message):
    with pytest.raises(InputError, match=message):
        model.predict("no such file.csv", **options)


def test_a_damaged_calibration_is_refused():
    model = calibrated(Forking(), forking())
    model.calibration["3/thresholds"] = model.calibration["3/thresholds"][:, :2]
    with pytest.raises(InputError, match="damaged"):
        model.predict(forking(), modes=3, level=0.9)


def test_a_shorter_horizon_is_the_start_of_the_whole_forecast():
    model, table = calibrated(Forking(), forking()), forking().assign(kind="bus", mode="road")
    whole, short = (model.predict(table, 99, modes=2, level=0.9, horizon=h) for h in (None, 2))
    whole = whole.to_frame()
    pd.testing.assert_frame_equal(short.to_frame(), whole[whole.time <= 101].reset_index(drop=True))
    assert set(whole["kind"]) == {"bus"} and set(whole["mode_input"]) == {"road"}


def frames(table):
    return [
        (time, one["id"].to_numpy(), one[["x", "y"]].to_numpy())
        for time, one in table.groupby("time")
    ]


def test_a_stream_starts_as_predict_does_and_then_follows_its_outcomes(tmp_path):
    model = calibrated(Forking(), forking(seed=1))
    table = forking(1200, noise=0.15)  # three times the noise that it was calibrated for
    table = table.assign(time=table["time"] - table["id"] + table["id"] // 10)
    last = table.groupby("id")[["x", "y"]].last().to_numpy()
    stream, held = model.stream(modes=3, level=0.9), []
    for time, ids, positions in frames(table):
        forecast = stream.update(time, ids, positions)
        if time == 4:
            batch = model.predict(table, at=time, modes=3, level=0.9)
            np.testing.assert_allclose(forecast.radius, batch.radius[:, np.argsort(batch.ids)])
        if time == 60:
            stream.save(tmp_path / "stream.npz")
            restored = model.stream(restore=tmp_path / "stream.npz")
        elif time > 60:
            again = restored.update(time, ids, positions)
            np.testing.assert_array_equal(again.radius, forecast.radius)
        whole = np.flatnonzero(forecast.ids // 10 + OBSERVE - 1 == time)
        off = forecast.position[:, whole, -1] - last[forecast.ids[whole].astype(int)]
        held += list((np.linalg.norm(off, axis=-1) <= forecast.radius[:, whole, -1]).any(axis=0))
    assert np.mean(held[:50]) < 0.7 and np.mean(held[400:]) == pytest.approx(0.9, abs=0.03)
    assert len(stream.update(time + 9, [], np.empty((0, 2))).to_frame()) == 0
    with pytest.raises(InputError, match="saved with level=0.9"):
        model.stream(restore=tmp_path / "stream.npz", level=0.5)


def test_a_stream_scores_the_steps_between_its_frames():
    time = np.cumsum(np.random.default_rng(0).uniform(0.3, 1.7, 150))

    class Off(Coasting):
        def forecast(self, observed, recall=None, rng=None):
            return Paths(super().forecast(observed).position + [0, 0.25])

    stream = Off(OBSERVE, HORIZON).stream(level=0.9)
    radii = [stream.update(now, ["a"], [[2 * now, 0]]).radius for now in time]
    assert np.isnan(radii[5]).all()
    np.testing.assert_allclose(radii[-1], 0.25, rtol=0.1)


def test_only_the_latest_outcomes_are_kept():
    thresholds = calibration.Thresholds(Coasting(), 0, 0.9)
    for value in range(1, 9):
        thresholds.add(np.full((1024, HORIZON, 1), 1 / value))
        threshold = thresholds.at(np.zeros(1))
    assert len(thresholds.scores) == calibration.KEPT and (threshold == 1 / 7).all()
