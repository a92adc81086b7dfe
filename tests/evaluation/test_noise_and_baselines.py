import numpy as np
import pandas as pd
import pytest
from scenes import Coasting, Probe, straight, tiny, trained, walkers

import tmnlite
from tmnlite import InputError, Tracks
from tmnlite.data.baselines import kalman_weights
from tmnlite.data.windows import Paths
from tmnlite.evaluation.metrics import interval
from tmnlite.models.calibration import calibrate


@pytest.mark.parametrize("tracks", [6, 1500])
def test_intervals_hold_the_true_mean_though_a_tracks_windows_are_alike(tracks):
    totals = 4 * np.random.default_rng(0).normal(size=(400, tracks, 1))  # of four equal windows
    held = [np.prod(interval(one, np.full((tracks, 1), 4))) < 0 for one in totals]
    assert 0.91 < np.mean(held) < 0.98


def test_a_difference_must_exceed_the_noise_of_both_tracks_and_seeds():
    rng, ones = np.random.default_rng(0), np.ones((200, 1))
    errors = rng.exponential(size=(1, 200))  # far noisier than the gap, but the same for both
    better = errors - 0.02 + rng.normal(0, 0.01, (3, 200))
    gap, seeds = (errors - better.mean(axis=0)).T, better.mean(axis=1)
    assert interval(gap, ones, seeds)[0] > 0 > interval(gap, ones, seeds + [-0.05, 0, 0.05])[0]
    assert interval(gap[:1], ones[:1], seeds) is None


def test_groups_and_the_table_of_windows_agree_with_the_whole():
    table = walkers(agents=12)
    table["kind"] = table["id"].map({f"w{n}": ["car", "walker", None][n % 3] for n in range(12)})
    scores = tmnlite.evaluate(Probe(), table, by="kind")  # whose forecasts depend on everyone
    errors = scores.errors
    assert [errors["ade"].mean(), tmnlite.evaluate(Probe(), table)["ade"]] == pytest.approx(
        [scores["ade"]] * 2
    )
    assert scores["median_ade"] == errors["ade"].median()
    assert set(scores["groups"]) == {"car", "walker", ""}
    for kind, rows in errors.groupby(errors["kind"].fillna("")):
        group = scores["groups"][kind]
        assert (group["windows"], group["tracks"]) == (len(rows), 4)
        assert group["fde"] == pytest.approx(rows["fde"].mean())
        assert group["baselines"]["kalman"]["median_ade"] == rows["kalman_ade"].median()
        assert group["ade_interval"][0] < rows["ade"].mean() < group["ade_interval"][1]
    with pytest.raises(InputError, match="did you mean kind"):
        tmnlite.evaluate(Probe(), table, by="kinds")


def test_one_id_in_two_scenes_is_two_groups():
    first, second = walkers(agents=2).assign(scene="a"), walkers(agents=1).assign(scene="b")
    assert list(tmnlite.evaluate(Coasting(), first, by="id")["groups"]) == ["w0", "w1"]
    both = tmnlite.evaluate(Coasting(), pd.concat([first, second]), by="id")
    assert list(both["groups"]) == ["a/w0", "a/w1", "b/w0"]


def test_the_kalman_weights_are_those_of_the_textbook_filter():
    z, noise = np.random.default_rng(0).normal(size=9), 0.3
    F, Q = np.array([[1, 1], [0, 1]]), noise * np.array([[1 / 3, 1 / 2], [1 / 2, 1]])
    state, P = np.zeros(2), 1e7 * np.eye(2)
    for measured in z:
        state, P = F @ state, F @ P @ F.T + Q
        gain = P[:, 0] / (P[0, 0] + 1)
        state, P = state + gain * (measured - state[0]), P - np.outer(gain, P[0])
    np.testing.assert_allclose(kalman_weights(np.array([noise]), 9)[0] @ z, state, atol=1e-5)


def noisy_lines(seed, speed_unit=1.0):
    rng, time = np.random.default_rng(seed), np.arange(40)[:, None, None]
    velocity = rng.normal(size=(1, 30, 2)).repeat(40, axis=0)
    position = time * velocity + rng.normal(0, 0.1, velocity.shape)
    return Tracks.from_arrays(position, speed_unit * velocity)


@pytest.mark.parametrize("speed_unit", [1, 3.6])
def test_the_filter_is_tuned_on_training_data_and_reported_velocity_is_used(speed_unit):
    model, test = Coasting(10, 5), noisy_lines(1, speed_unit)
    assert tmnlite.evaluate(model, test)["baselines"]["kalman"]["tuned_on"] == "scored data"
    model.calibration = calibrate(model, model.grid(noisy_lines(0, speed_unit)), None)
    lines = tmnlite.evaluate(model, test)["baselines"]
    assert lines["kalman"]["tuned_on"] == "training data"
    assert lines["kalman"]["ade"] < 0.3 * lines["constant_velocity"]["ade"]
    assert lines["dead_reckoning"]["ade"] == pytest.approx(0.1 * np.sqrt(np.pi), rel=0.1)
    assert "dead_reckoning" not in tmnlite.evaluate(model, walkers())["baselines"]


def test_the_fan_learns_how_the_tracks_turn():
    class Sampling(Coasting):
        stochastic = True

    def forks(heading):
        ahead = np.arange(-1.0, 4)[:, None]
        z = heading * ahead * np.where(ahead > 0, [1, 1j, -0.5j], 1)
        return Tracks.from_arrays(np.stack([z.real, z.imag], axis=-1))

    model = Sampling(2, 3)
    model.calibration = calibrate(model, model.grid(forks(1)), None)
    best = tmnlite.evaluate(model, forks(3 + 4j), samples=3)["best_of_k"]
    assert best["ade"] > 5 and best["velocity_fan"]["ade"] == pytest.approx(0, abs=1e-9)


def test_compare_takes_settings_files_and_objects(tmp_path):
    trained("tmn").save(saved := tmp_path / "saved.npz")
    models = {"narrow": "lstm:hidden=4", "object": tiny("lstm"), "file": saved, "cv": Coasting()}
    table = walkers()
    comparison = tmnlite.compare(models, table, table, seeds=2, epochs=1, settings={"batch": 8})
    runs = comparison.runs()
    assert [len(own) for own in runs.values()] == [2, 2, 1, 1]
    assert runs["file"][0]["ade"] == tmnlite.evaluate(trained("tmn"), table)["ade"]
    narrow = tmnlite.LSTM(5, 4, seed=1, hidden=4, batch=8).fit(table, epochs=1, progress=False)
    assert runs["narrow"][1]["ade"] == tmnlite.evaluate(narrow, table)["ade"]
    assert models["object"].network is None

    verdicts = [one["against_best"] for one in (*comparison, *comparison.baselines().values())]
    assert None in verdicts and all(one["difference"] >= 0 for one in filter(None, verdicts))
    assert "beyond noise" in str(comparison) and "<table" in comparison._repr_html_()


def test_compare_judges_on_everyone_in_view_and_not_on_those_who_stay():
    class Stopping(Coasting):
        def forecast(self, observed, recall=None, rng=None):
            return Paths(observed.position[:, -1:].repeat(self.horizon, axis=1))

    stay = [straight(range(5), name=f"s{n}").assign(x=[0, 1, 1, 1, 1]) for n in range(3)]
    leave = [straight(range(4), 5, f"l{n}") for n in range(20)]
    models = {"stopping": Stopping(2, 3), "kalman": Coasting(2, 3)}  # named like a baseline
    stopping, coasting = tmnlite.compare(models, None, pd.concat(stay + leave))
    assert stopping["ade"] < coasting["ade"] and coasting["against_best"] is None
    verdict, gap = stopping["against_best"], stopping["in_view"]["ade"] - coasting["in_view"]["ade"]
    assert verdict["difference"] == pytest.approx(gap) and verdict["beyond_noise"]


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["tmn"], {}, "give observe and horizon"),
        ([Coasting()], {"horizon": 9}, "has horizon 4"),
        ([Coasting(), "tmn"], {"settings": {"hiden": 3}}, "takes hiden=3"),
        ([Coasting(), "tmn:papr"], {}, "did you mean paper"),
        ({"a": Coasting(), "b": Coasting(step=2)}, {}, "different steps"),
    ],
)
def test_compare_refuses_what_cannot_be_compared(models, options, message):
    with pytest.raises(InputError, match=message):
        tmnlite.compare(models, walkers(), walkers(), **options)
