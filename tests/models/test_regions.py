import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scenes import Coasting, straight, walkers

import tmnlite
from tmnlite import InputError, Tracks
from tmnlite.data.windows import QUANTILE_LEVELS, Observed, Paths
from tmnlite.models import calibration, regions
from tmnlite.models.calibration import Calibrator
from tmnlite.models.regions import Discs, choose

OBSERVE, HORIZON, TURNS = 3, 4, np.array([-0.8, -0.7, 0, 0.05, 0.7, 0.8])
RAYLEIGH = np.sqrt(-np.log1p(-np.array(QUANTILE_LEVELS)))  # quantiles over the RMS distance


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
    """Knows the forks, but its errors are twice what it expects."""

    most_modes, unit_free, site_speed = len(TURNS), True, 3.0

    def __init__(self, dimensions=2):
        super().__init__(OBSERVE, HORIZON, dimensions=dimensions)

    def forecast(self, observed, recall=None, rng=None):
        line = super().forecast(observed).position
        gone = (line - observed.position[:, -1:])[..., :1] + 1e-3
        modes = np.repeat(line[:, None], len(TURNS), axis=1)
        modes[..., 1] += TURNS[:, None] * gone[:, None, :, 0]
        gone = np.repeat(gone, self.dimensions - 1, axis=2)
        return Paths(
            line,
            modes=modes,
            probability=np.full(modes.shape[:2], 1 / len(TURNS)),
            mode_spread=np.repeat(0.035 * gone[:, None], len(TURNS), axis=1),
            present=np.ones(line.shape[:2]),
            quantiles=0.3 * gone[..., None] * RAYLEIGH,
            mode_quantiles=0.035 * gone[..., None] * RAYLEIGH,
            site_speed=np.full_like(gone[:, 0], self.site_speed),
        )


def calibrated(model, table):
    grid = model.grid(Tracks.from_frame(table))
    model.calibration = calibration.calibrate(model, grid, grid)
    return model


def random_paths(rng, n, M, dimensions, horizon=3):
    modes = rng.normal(size=(n, M, horizon, dimensions)) + 1e6
    spreads = rng.uniform(0.05, 0.3, (n, M, horizon, dimensions - 1))
    one, nearest = rng.exponential(0.2, (2, n, horizon, dimensions - 1, len(RAYLEIGH))).cumsum(-1)
    chance, speed = rng.dirichlet(np.ones(M), n), rng.uniform(0.1, 1, (n, dimensions - 1))
    return Paths(modes.mean(axis=1), None, modes, chance, spreads, None, one, nearest, speed)


def random_discs(rng, n, K, dimensions, quantiles=True):
    """And a truth with heavy tails, which the forecasts know nothing about."""
    paths = random_paths(rng, n, 5, dimensions)
    wander = rng.standard_cauchy((n, 1, dimensions)) * rng.normal(size=(n, 6, dimensions))
    path = 1e6 + wander.cumsum(axis=1) * [1, 1, 0.1][:dimensions]
    path -= path[:, 2:3] - 1e6
    observed = Observed(path[:, :3], np.full(n, 3), np.zeros(n))
    paths = paths if quantiles else Paths(paths.position)
    return calibration.discs_of(Coasting(), paths, observed, K), path[:, 3:]


def inside(discs, radii, truth):
    offset = discs.centre - truth[:, None]
    held = np.linalg.norm(offset[..., :2], axis=-1) <= radii[..., 0]
    return np.any(held & np.all(np.abs(offset[..., 2:]) <= radii[..., 1:], axis=-1), axis=1)


def test_all_the_modes_come_back_unchanged_and_the_likeliest_first():
    paths = random_paths(np.random.default_rng(0), 5, 7, 3)
    order = np.arange(5)[:, None], np.argsort(-paths.probability)
    given_ = paths.modes[order], paths.mode_spread[order], paths.probability[order]
    for found, own in zip(choose(paths, 7), [*given_, paths.mode_quantiles], strict=True):
        np.testing.assert_allclose(found, own, rtol=0, atol=1e-9)


def test_the_choice_does_as_well_as_the_best_subset_of_the_modes():
    paths = random_paths(np.random.default_rng(1), 200, 8, 2)

    def expected(centres):
        squares = np.sum((paths.modes[:, None] - centres[:, :, None]) ** 2, axis=-1)
        cost = np.sqrt((squares + paths.mode_spread[:, None, ..., 0] ** 2).mean(axis=-1))
        return np.sum(paths.probability * cost.min(axis=1), axis=1)

    subsets = [expected(paths.modes[:, list(one)]) for one in itertools.combinations(range(8), 3)]
    centre, _, probability, _ = choose(paths, 3)
    np.testing.assert_allclose(probability.sum(axis=1), 1)
    assert expected(centre).mean() < 1.01 * np.min(subsets, axis=0).mean()


@given(st.integers(0, 99), st.integers(0, 5), st.integers(2, 3), st.booleans())
def test_a_truth_is_under_the_threshold_exactly_when_it_is_in_a_disc(seed, K, D, quantiles):
    rng = np.random.default_rng(seed)
    discs, truth = random_discs(rng, 40, K, D, quantiles)
    threshold = rng.uniform(0.1, 9, truth.shape[:2])
    radii = discs.radii(threshold, np.inf)
    assert (radii > 0).all()
    np.testing.assert_array_equal(inside(discs, radii, truth), discs.scores(truth) <= threshold)


@settings(max_examples=12)
@given(st.integers(0, 999), st.integers(9, 30), st.integers(0, 5), st.integers(2, 3), st.booleans())
@example(0, 9, 0, 3, True)
@example(0, 9, 3, 3, True)
@example(0, 9, 0, 3, False)
@example(0, 146, 0, 2, False)  # enough for bands of speed
def test_regions_hold_their_level_from_nine_outcomes_however_wrong_the_model(seed, n, K, D, own):
    """Each of n + 1 outcomes is left out in turn, so the guarantee is a count, with no luck."""
    discs, truth = random_discs(np.random.default_rng(seed), n + 1, K, D, own)
    discs = discs._replace(
        longest=discs.motion(truth)[:, 1:]
    )  # nobody goes faster than is possible
    held = 0
    for new in np.eye(n + 1, dtype=bool):
        calibrator = Calibrator(0.9, 3, D, guess=own)
        calibrator.update(discs.of(~new), truth[~new])
        held += inside(discs.of(new), calibrator.radii(discs.of(new), [0]), truth[new])
    fewest = np.ceil(0.9 * (n + 1) - 1e-9)
    assert (held >= fewest).all() and (held <= fewest + 3 * (n > 100)).all()


def test_the_limit_on_travel_costs_no_coverage_though_nine_outcomes_hardly_show_it():
    """Agents who turn and start to climb, each by its own amount, under quantiles that are wide."""
    rng, held = np.random.default_rng(0), []
    for _ in range(150):
        discs, _ = random_discs(rng, 29, 0, 3)
        discs = discs._replace(centre=0 * discs.centre + 1e6, longest=0 * discs.longest)
        truth = 1e6 + rng.normal(0, 0.1, (29, 1, 3)) * np.arange(1, 4)[:, None]
        calibrator, new = Calibrator(0.9, 3, 3), discs.of(slice(9, None))
        calibrator.update(discs.of(slice(9)), truth[:9])
        held.append(inside(new, calibrator.radii(new, np.zeros(20)), truth[9:]))
    assert np.mean(held) == pytest.approx(0.9, abs=0.02)


def test_no_disc_reaches_further_than_anyone_could_go():
    discs, _ = random_discs(np.random.default_rng(0), 30, 3, 3)
    discs = discs._replace(longest=0 * discs.longest, quantiles=1e6 * discs.quantiles)
    steps, calibrator = np.arange(1, 4)[:, None], Calibrator(0.9, 3, 3)
    calibrator.add(np.ones((20, 3)), np.tile([1, 1, 0.25], (20, 1)))
    furthest = regions.distances(discs.centre, discs.origin[:, None]) + steps * [2, 0.5]
    np.testing.assert_allclose(calibrator.radii(discs, np.zeros(30)), furthest, rtol=1e-5)


def test_one_still_agent_that_sets_off_does_not_inflate_the_discs_of_those_under_way():
    speed = np.array([1e-4] * 9 + [1])[:, None, None]
    past = speed * [[-1, 0], [0, 0]]
    paths = Paths(
        -past[:, :1], quantiles=0.2 * speed[..., None] * RAYLEIGH, site_speed=np.ones((10, 1))
    )
    discs = Discs.around(paths, Observed(past, np.full(10, 2), np.zeros(10)), np.ones(1))
    calibrator = Calibrator(0.9, 1, 2)
    calibrator.update(discs.of(slice(9)), np.array([[[0, 0.5]]] + 8 * [[[0, 0]]]))
    assert calibrator.radii(discs, np.zeros(10))[-1] < 1  # and not 2,500 times its median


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
    model = calibrated(Forking(dimensions), forking(800, 1, dimensions))
    test, areas = Tracks.from_frame(forking(800, 2, dimensions)), {}
    for modes, level in [(None, 0.9), (1, 0.5), (3, 0.9), (4, 0.73), (6, 0.97)]:
        scores = tmnlite.evaluate(model, test, max_windows=1, modes=modes, level=level)
        for one in scores.forecasters().values():
            assert one["region"]["coverage_by_step"] == pytest.approx([level] * 4, abs=0.04)
        areas[modes] = scores["region"]["area_by_step"][-1]
    assert areas[3] < 0.2 * areas[None]


def test_slow_and_fast_agents_are_held_alike_though_the_model_cannot_tell_them_apart():
    scores = tmnlite.evaluate(Coasting(OBSERVE, HORIZON), forking(900), max_windows=1, level=0.8)
    assert scores["region"]["coverage_by_speed"] == pytest.approx([0.8] * 3, abs=0.1)
    assert scores["baselines"]["constant_velocity"]["region"]["coverage_by_speed"][-1] < 0.7


def test_saved_regions_serve_another_unit():
    model, table = calibrated(Forking(), forking(seed=1)), forking()
    pixels = table.assign(x=40 * table["x"], y=40 * table["y"])
    options = {"max_windows": 1, "modes": 3, "level": 0.8}
    one = tmnlite.evaluate(model, table, **options)
    model.site_speed *= 40
    other = tmnlite.evaluate(model, pixels, **options)
    expected = 1600 * np.array(one["region"]["area_by_step"])
    assert other["region"]["area_by_step"] == pytest.approx(expected, rel=0.01)
    held = other["baselines"]["kalman"]["region"]["coverage_by_step"]
    assert held == pytest.approx([0.8] * 4, abs=0.06)


def test_the_table_of_predict_holds_what_evaluate_counts():
    model, table = calibrated(Forking(3), forking(seed=1, dimensions=3)), forking(200, 2, 3)
    table = table.assign(time=table["time"] - table["id"])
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
    region = tmnlite.evaluate(model, table, max_windows=1, modes=3, level=0.8)["region"]
    assert region["coverage_by_step"] == pytest.approx(held.tolist())


def test_a_worked_example_of_coverage_by_speed_and_the_interval_score():
    def swerving(speed, swerve, name):
        return straight(range(3), speed, name).assign(y=[0, 0, swerve])

    history = pd.concat(swerving(3, 2, name) for name in range(9))  # so every radius is 2
    table = pd.concat(swerving(speed, swerve, speed) for speed, swerve in [(3, 1), (2, 5), (1, 0)])
    scores = tmnlite.evaluate(Coasting(2, 1), table, history=history, level=0.9, by="id")
    for region in (scores["region"], scores["baselines"]["constant_velocity"]["region"]):
        assert region["coverage_by_speed"] == [1, 0, 1]
        assert [region["area"], region["interval_score"]] == pytest.approx(
            [4 * np.pi, 2 + 30 / 3], 1e-5
        )
    assert [line.split()[-4] for line in str(scores).splitlines()[-3:]] == [
        "100.0%",
        "0.0%",
        "100.0%",
    ]
    assert "smoothed" not in str(scores)


def test_surprise_says_at_which_level_the_truth_would_have_been_held():
    odd = straight(range(7), name="odd").assign(y=[0, 0, 0, *(0.3 * RAYLEIGH[3] * np.arange(1, 5))])
    errors = tmnlite.evaluate(Forking(), pd.concat([straight(range(7)), odd])).errors.set_index(
        "id"
    )
    assert dict(1 - np.exp(-errors["surprise"])) == pytest.approx({"a": 0, "odd": 0.9}, abs=1e-3)


def test_where_nothing_is_known_a_radius_is_empty():
    model = tmnlite.pretrained(8, 12)
    assert np.isnan(model.stream(level=0.9).update(0, ["a"], [[3, 4]]).radius).all()
    assert np.isnan(model.predict(straight([0, 1], 0), modes=3, level=0.9).radius).all()
    assert tmnlite.evaluate(model, straight(range(20)))["model"] == "pretrained"


def test_a_saved_calibration_takes_more_outcomes():
    model = calibrated(Forking(), forking(300, seed=1))
    first = calibration.calibrator_of(model, 3, 0.9).thresholds
    for night in range(2, 6):  # with six agents each
        model = calibrated(model, forking(6, night))
    assert model.calibration["scores"].shape == (7, 324, HORIZON)
    assert calibration.calibrator_of(model, 3, 0.9).thresholds == pytest.approx(first, rel=0.1)


@pytest.mark.parametrize(
    "model", [Forking(), Coasting(OBSERVE, HORIZON)], ids=["quantiles", "none"]
)
def test_a_model_with_no_calibration_makes_one_from_earlier_outcomes(model):
    modes, table = 3 if model.most_modes else None, forking(900)
    scores = tmnlite.evaluate(model, table, max_windows=1, modes=modes, level=0.9)
    assert scores["region"]["coverage_by_step"] == pytest.approx([0.9] * 4, abs=0.03)

    later = table["time"] > 300
    garbled = table.assign(y=table["y"] * np.where(later, 1.5, 1))
    radii = [model.predict(t, at=300, modes=modes, level=0.9).radius for t in (table, garbled)]
    np.testing.assert_array_equal(*radii)
    errors = [
        scores.errors,
        tmnlite.evaluate(model, garbled, max_windows=1, modes=modes, level=0.9).errors,
    ]
    pd.testing.assert_frame_equal(*(one[one["time"] <= 300 - HORIZON] for one in errors))


def test_with_too_few_outcomes_a_model_uses_its_quantiles_or_its_history_or_refuses(caplog):
    few, plain = forking(5), Coasting(OBSERVE, HORIZON)
    assert (Forking().predict(few, level=0.9).radius > 0).all()
    assert "too few earlier outcomes" in caplog.text
    for call in (plain.predict, lambda *a, **k: tmnlite.evaluate(plain, *a, **k)):
        with pytest.raises(InputError, match="takes 9 separate windows"):
            call(few, level=0.9)
    radius = plain.predict(few, history=forking(seed=3), level=0.9).radius
    assert radius[0, -1] == pytest.approx(0.78 * 4 * 5, rel=0.1)


def test_a_newcomer_gets_a_wider_disc_from_a_model_with_no_quantiles():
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
    model.calibration["scores"] = model.calibration["scores"][:, :2]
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
    calibrator = Calibrator(0.9, HORIZON, 2)
    for value in range(1, 9):
        calibrator.add(np.full((1024, HORIZON), 1 / value), np.ones((1024, 2)))
    assert len(calibrator.scores) == 512 and (calibrator.thresholds == 1 / 8).all()
