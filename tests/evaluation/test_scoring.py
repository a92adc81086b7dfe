import json

import numpy as np
import pandas as pd
import pytest
from scenes import Coasting, straight, walkers

import tmnlite
from tmnlite import InputError, Tracks
from tmnlite.data.edges import read_edges
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Paths
from tmnlite.evaluation.metrics import edge_scores


def test_a_worked_example():
    # Forecast: (2, 0, 0), (3, 0, 0). The truth goes straight on, then turns north and climbs.
    table = pd.DataFrame({"x": [0, 1, 3, 3], "y": [0, 0, 0, 4], "z": [0, 0, 0, 3]})
    tracks = Tracks.from_frame(table.assign(time=range(4), id=0))
    scores = tmnlite.evaluate(Coasting(2, 2, dimensions=3), tracks)
    assert (scores["windows"], scores["ade"], scores["fde"], scores["n_ade"]) == (1, 3, 5, 5)
    assert (scores["along_track_error"], scores["cross_track_error"]) == (2.5, 0)
    assert scores["altitude_error"] == 1.5
    assert scores["mse_by_step"] == pytest.approx([1 / 3, 25 / 3])
    assert json.loads(json.dumps(scores))["baselines"]["constant_velocity"]["ade"] == 3
    assert "constant velocity" in str(scores)


def test_everyone_in_view_counts_at_each_step_that_was_measured():
    # Windows from times 1, 2 and 3 are off by (0, 1), (1, 3) and (1, gone).
    table = pd.DataFrame({"time": range(5), "id": 0, "x": [0, 1, 2, 4, 7], "y": 0})
    short = straight(range(3), name=1).assign(x=[0, 0, 6], kind="short")  # and this by (6, gone)
    scores = tmnlite.evaluate(Coasting(2, 2), pd.concat([table, short]), by="kind")
    assert (scores["windows"], scores["ade"], scores["fde"]) == (2, 1.25, 2)
    expected = {"ade": 2, "fde": 2, "windows": 4, "error_by_step": [2, 2]}
    assert scores["in_view"] == scores["baselines"]["constant_velocity"]["in_view"] == expected
    group = scores["groups"]["short"]
    assert (group["ade"], group["in_view"]["ade"], group["in_view"]["fde"]) == (None, 6, None)
    assert "ADE in view" in str(scores) and len(scores.errors) == 2


def test_cross_track_errors_do_not_cancel():
    class Weaving(Coasting):
        def forecast(self, observed, recall=None, rng=None):
            return Paths(super().forecast(observed).position + [[0, 2], [0, -2]])

    scores = tmnlite.evaluate(Weaving(2, 2), Tracks.from_frame(straight(range(9))))
    assert (scores["along_track_error"], scores["cross_track_error"]) == (0, 2)
    assert scores["n_ade"] is scores["altitude_error"] is None


def test_given_velocities_count_in_their_own_unit():
    table = straight(range(4)).assign(x=[0, 1, 2, 4], vx=[10, 10, 10, 20], vy=0)
    scores = tmnlite.evaluate(Coasting(3, 1), Tracks.from_frame(table))
    assert scores["mse_by_step"] == pytest.approx([(1**2 + 10**2) / 4])


def test_best_of_k_is_chosen_for_each_agent():
    class Guessing(Coasting):
        stochastic = True

        def forecast(self, observed, recall=None, rng=None):
            wrong = rng.integers(0, 2, (len(observed.length), 1, 1)) if rng else 1
            return Paths(super().forecast(observed).position + wrong * np.array([0, 1]))

    tracks = Tracks.from_frame(straight(range(2000)))
    scores = tmnlite.evaluate(Guessing(), tracks, samples=3)
    assert scores["ade"] == 1
    assert scores["best_of_k"]["ade"] == pytest.approx(1 / 2**3, abs=0.03)


def test_threads_change_nothing():
    tracks = Tracks.from_frame(walkers(agents=40))
    assert tmnlite.evaluate(Coasting(), tracks, threads=2) == tmnlite.evaluate(Coasting(), tracks)


def test_edge_f1_in_both_forms():
    grid = Grid.of(Tracks.from_frame(pd.concat(straight(range(6), name=name) for name in "ab")))
    true = pd.DataFrame({"time": [2, 3], "sender": "a", "receiver": "b", "type": 1})
    causes = true.assign(time=[1, 2], type=2)
    assert edge_scores(grid, causes, true) == {"edge_f1": 0.5, "edge_f1_causal": 1}
    assert edge_scores(grid, true.assign(sender="b", receiver="a"), true)["edge_f1"] == 0
    assert edge_scores(grid, true, true.drop(columns="time"))["edge_f1"] == 4 / 7
    with pytest.raises(InputError, match="no edge between"):
        edge_scores(grid, causes, true.assign(sender="c"))


def test_the_true_causes_of_the_particles_score_as_published(data_dir):
    grid = Grid.of(tmnlite.read(data_dir / "splits/particles_test.csv"))
    true = read_edges(data_dir / "splits/particles_test_edges.csv")
    scores = edge_scores(grid, true.assign(time=true["time"] - 1), true)
    assert scores == pytest.approx({"edge_f1": 0.898, "edge_f1_causal": 1}, abs=5e-4)


@pytest.mark.parametrize(
    ("name", "observe", "horizon", "most", "windows", "span", "expected"),
    [
        ("edinburgh", 30, 30, 1, 475, 12, ["1.437", "2.808", "0.700", "1.440"]),
        ("trajair", 25, 25, 1, 261, 5, ["0.437", "1.017", "0.359", "0.882"]),
        ("particles", 25, 25, None, 300, 1, ["0.0121", "0.0257"] * 2),
        ("dut", 5, 20, None, 532, 1, ["0.582", "1.318"] * 2),
    ],
)
def test_reference_scores(data_dir, name, observe, horizon, most, windows, span, expected):
    tracks = tmnlite.read(data_dir / f"splits/{name}_test.csv")
    model = Coasting(observe, horizon, tracks.step, tracks.dimensions)
    model.smoothing = span
    scores = tmnlite.evaluate(model, tracks, max_windows=most)
    assert scores["windows"] == windows
    lines = [scores["baselines"][name] for name in ("constant_velocity", "smoothed_velocity")]
    found = [one[key] for one in lines for key in ("ade", "fde")]
    assert [f"{value:.{len(expected[0]) - 2}f}" for value in found] == expected


def test_reference_scores_of_eth_and_ucy(data_dir):
    scenes = [["biwi_eth"], ["biwi_hotel"], ["students001", "students003"]]
    scenes += [["crowds_zara01"], ["crowds_zara02"]]
    files = [[data_dir / f"raw/eth_ucy/all_data/{name}.txt" for name in one] for one in scenes]
    scores = [tmnlite.evaluate(Coasting(8, 12, 10), tmnlite.read(paths)) for paths in files]
    assert [one["windows"] for one in scores] == [364, 1197, 24334, 2356, 5910]
    means = [np.mean([one[key] for one in scores]) for key in ("ade", "fde")]
    assert means == pytest.approx([0.534, 1.148], abs=5e-4)
