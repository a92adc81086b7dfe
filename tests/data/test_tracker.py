"""Rows that are not measurements never become truth, and real sudden motion is left alone."""

import numpy as np
import pandas as pd
import pytest
from dirt import abreast
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scenes import Coasting, straight

from tmnlite import InputError, Tracks, evaluate
from tmnlite.data.grid import Grid
from tmnlite.data.tracker import MOVE, SPEED, Tracker

tracks_of = Tracks.from_frame
FAULTS = ("wild_rows", "wild_times", "wild_velocities", "reused_ids")


def faults(tracks):
    return {name: tracks.repairs[name] for name in FAULTS if tracks.repairs.get(name)}


@pytest.mark.parametrize("rows", [[0], [1], [2], [9], [19], [0, 1], [9, 10], [9, 11], [18, 19]])
@pytest.mark.parametrize("together", [False, True])
def test_wild_rows_are_left_out_wherever_they_come(rows, together):
    table = abreast()
    table.loc[rows, "y"] = [500, 500 if together else -900][: len(rows)]
    tracks = tracks_of(table)
    assert tracks.position[:, 1].max() == 6 and tracks.position[:, 1].min() == 0
    assert set(faults(tracks)) == {"wild_rows"}
    # In a scene's first two frames there is nothing to judge by, so a sound row may go too.
    assert 0 <= faults(tracks)["wild_rows"] - len(rows) <= (rows == [1])
    clean = Coasting().predict(tracks_of(abreast())).to_frame()
    forecast = Coasting().predict(tracks).to_frame().sort_values(["id", "time"], ignore_index=True)
    assert_allclose(forecast[["time", "x", "y"]], clean[["time", "x", "y"]], atol=1e-9)
    assert evaluate(Coasting(), tracks)["ade"] < 1e-9
    assert_array_equal(np.sort(tracks.with_outliers().position[:, 1]), np.sort(table["y"]))


@pytest.mark.parametrize("row", [0, 3, 19])
def test_a_lone_agent_is_judged_by_its_own_moves(row):
    table = abreast(agents=1)
    table.loc[row, "x"] = 1e4
    tracks = tracks_of(table)
    assert_array_equal(tracks.time, np.delete(np.arange(20), row))
    assert_allclose(Coasting().predict(tracks).position[0, :, 0], [20, 21, 22, 23])


def test_a_newcomers_wild_second_row_is_judged_by_the_others():
    table = pd.concat([abreast(), straight(range(10, 20), name=9)], ignore_index=True)
    table.loc[61, "y"] = 500
    assert faults(tracks_of(table)) == {"wild_rows": 1}
    assert Coasting().predict(tracks_of(table), at=11).position[..., 1].max() == 6


def test_an_id_that_passes_to_another_agent_begins_another_track():
    table = abreast(24, 1)
    table.loc[12:, ["x", "y"]] = np.column_stack([388 - np.arange(12), np.full(12, 250)])
    tracks = tracks_of(table)
    assert faults(tracks) == {"reused_ids": 1} and Grid.of(tracks).lengths.tolist() == [12, 12]
    scores = evaluate(Coasting(), tracks)
    assert (scores["windows"], scores["ade"]) == (8, 0)
    ahead = [Coasting().predict(tracks, at=at).position[:, 0].tolist() for at in (12, 13, 14)]
    assert ahead == [[[13, 0]], [[14, 0]], [[385, 250]]]


@pytest.mark.parametrize("jitter", [0, 1e-4])
@pytest.mark.parametrize("company", [0, 3])
def test_an_agent_may_stand_and_then_set_off(jitter, company):
    path = np.maximum(np.arange(30) - 14.0, 0) + jitter * np.random.default_rng(0).normal(size=30)
    table = pd.concat([straight(range(30)).assign(x=path), *[abreast(30)][:company]])
    tracks = tracks_of(table)
    assert faults(tracks) == {} and set(Grid.of(tracks).lengths) == {30}
    assert len(Grid.of(tracks).windows(5, 4)) == 22 * (1 + company)
    at = 17 if jitter and not company else 15  # alone, it takes three rows to tell
    forecast = Coasting().predict(tracks, at=at)
    assert forecast.position[forecast.ids == "a", 0, 0] == pytest.approx(at - 13, abs=0.01)


def test_jitter_of_whole_pixels_bounces_and_sudden_stops_are_real():
    rng = np.random.default_rng(0)
    paths = {
        "pixels": np.rint(rng.normal(0, 0.25, 300)),
        "bounce": 5.0 * np.abs(np.arange(300) % 40 - 20),
        "stop": 9.0 * np.minimum(np.arange(300), 30) + rng.normal(0, 1e-3, 300),
    }
    for name, path in paths.items():
        assert faults(tracks_of(straight(range(300)).assign(x=path))) == {}, name


def test_a_wild_or_missing_velocity_is_taken_from_the_move():
    table = abreast().assign(vx=3.6, vy=0.0, heading=0.0)
    table.loc[[6, 19], "vx"], table.loc[[0, 18], ["vx", "heading"]] = 9999, np.nan
    tracks = tracks_of(table)
    assert faults(tracks) == {"wild_velocities": 2} and len(tracks.time) == 60
    assert tracks.to_frame()["vx"].max() == 3.6
    grid = Grid.of(tracks)
    observed = grid.observed(np.arange(1, 20), 5)
    for velocity, heading in [(grid.velocity, grid.heading), (observed.velocity, observed.heading)]:
        assert_allclose(velocity[..., 0], 3.6)
        assert_allclose(heading, 0)


def test_a_velocity_is_judged_even_if_its_climb_is_never_given():
    table = abreast().assign(z=5.0, vx=1.0, vy=0.0, vz=np.nan)
    table.loc[6, "vx"], table.loc[59, "vz"] = 9999, 0
    assert faults(tracks_of(table)) == {"wild_velocities": 1}


@pytest.mark.parametrize("times", [[1e12], [-1e9], [1e12, 1e12 + 1]])
def test_a_wild_time_is_not_when_the_forecast_is_made(times):
    tracks = tracks_of(pd.concat([abreast(8), straight(times, name=1)]))
    assert faults(tracks) == {"wild_times": len(times)}
    forecast = Coasting().predict(tracks)
    assert len(forecast) == 3 and set(forecast.time[:, 0]) == {8}


def test_a_later_recording_is_no_wild_time():
    tracks = tracks_of(pd.concat([abreast(8), straight([1e9, 1e9 + 1, 1e9 + 2])]))
    assert faults(tracks) == {} and Coasting().predict(tracks).ids.tolist() == ["a"]


@pytest.mark.parametrize("every", [3, 18])
def test_a_slow_reporter_is_forecast_until_it_is_overdue(every):
    last = 0.5 + 4 * every
    slow = straight(np.arange(0.5, last + 1, every), 2, "slow")
    tracks = tracks_of(pd.concat([straight(range(120)), slow]))
    forecast = Coasting().predict(tracks, at=5 * every)
    assert forecast.ids.tolist() == ["a", "slow"]
    assert forecast.position[1, 0, 0] == pytest.approx(2 * (5 * every + 0.5))
    assert Coasting().predict(tracks, at=6 * every).ids.tolist() == ["a"]
    assert evaluate(Coasting(), tracks)["tracks"] == 1  # a filled gap is still never truth


def test_a_longer_step_finds_no_gaps(caplog):
    caplog.set_level("INFO", "tmnlite")
    tracks = tracks_of(straight(range(39)), step=4)
    grid = Grid.of(tracks)
    assert (grid.filled, len(grid.windows(5, 4)), caplog.text) == (0, 2, "")
    with pytest.raises(InputError, match="longest track has 10;"):
        evaluate(Coasting(7, 4, step=4.0), tracks)


@given(st.lists(st.floats(1e-6, 1e6), min_size=3, max_size=60))
def test_the_usual_move_is_the_upper_quartile_but_never_of_the_top_two(moves):
    n, tracker = len(moves), Tracker(1.0)  # each agent makes one move
    position = np.column_stack([np.ravel([[0, move] for move in moves]), np.zeros(2 * n)])
    rows = {"time": np.arange(2.0 * n), "position": position}
    tracker.add(rows, 2 * np.arange(n + 1), np.zeros(n, int))
    expected = sorted(moves)[min(3 * n // 4, n - 3)]
    assert 1 - 1e-9 <= tracker.usual[-1, MOVE] / expected <= 2**0.25 + 1e-9
    assert not tracker.usual[:, SPEED].any()


def test_a_later_jump_does_not_make_a_start_at_the_origin_a_missing_fix():
    table = abreast()
    table.loc[1, "y"] = 500
    assert len(Coasting().predict(tracks_of(table), at=0)) == 3
