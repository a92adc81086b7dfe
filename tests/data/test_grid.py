from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import straight, walkers

from tmnlite import Tracks
from tmnlite.data.baselines import best_smoothing
from tmnlite.data.grid import Grid
from tmnlite.data.sampling import ON_TIME
from tmnlite.data.tracker import Tracker


def grid_of(table, step=None):
    return Grid.of(Tracks.from_frame(table), step)


def test_regular_tracks_are_shared_not_copied():
    grid = grid_of(walkers())
    assert grid.position is grid.tracks.position
    assert grid.measured.all() and grid.present.all()


def test_a_short_gap_is_filled_and_a_long_one_splits(caplog):
    caplog.set_level("INFO", "tmnlite")
    grid = grid_of(straight([0, 1, 2, 8, 9, 10, 17, 18]), 1)
    assert grid.start.tolist() == [0, 11, 13]
    np.testing.assert_allclose(grid.position[:, 0], [*range(11), 17, 18])
    assert np.flatnonzero(~grid.measured).tolist() == [3, 4, 5, 6, 7]
    assert grid.windows(2, 1).tolist() == [1, 8, 9]
    assert "left out 6 of 9 windows" in caplog.text


def test_stride_and_max_windows_count_within_each_track():
    grid = grid_of(pd.concat([straight(range(10)), straight(range(3, 13), name="b")]))
    assert grid.time(grid.windows(3, 2, stride=2)).tolist() == [2, 4, 5, 6, 7, 9]
    assert grid.time(grid.windows(3, 2, max_windows=2)).tolist() == [2, 3, 5, 6]


def test_a_window_is_in_view_while_any_step_ahead_is_measured():
    grid = grid_of(straight([0, 1, 2, 6, 7]), 1)
    rows = grid.windows_in_view(2, 3)
    assert rows.tolist() == [1, 6]  # from 2 only the gap is ahead, and within it nobody is there
    future, measured = grid.partial_future(rows, 3)
    assert future.position[..., 0].tolist() == [[2, 3, 4], [7, 7, 7]]
    assert measured.tolist() == [[True, False, False], [True, False, False]]
    assert grid_of(straight(range(6))).windows_in_view(2, 9, stride=2).tolist() == [1, 3]


def test_a_new_agent_repeats_its_first_step():
    observed = grid_of(straight(range(5))).observed(np.array([1]), 4)
    assert observed.position[0, :, 0].tolist() == [0, 0, 0, 1]
    assert observed.length.tolist() == [2]


@pytest.mark.parametrize("epoch", [0, 1.7e9])
def test_rounded_times_are_taken_as_on_time(epoch):
    table = straight(range(3000))
    grid = grid_of(table.assign(time=epoch + (table["time"] / 30).round(3)))
    assert len(grid.windows(8, 12)) == 3000 - 19
    assert grid.observed(np.array([2999]), 3).position[0, :, 0].tolist() == [2997, 2998, 2999]


def test_irregular_rows_of_a_straight_track_are_resampled_exactly():
    times = np.cumsum(np.random.default_rng(0).uniform(0.3, 1.7, 200))
    grid = grid_of(straight(times, speed=2), 1)
    rows = grid.windows(4, 3)
    assert len(rows) > 100
    steps = grid.moment[rows][:, None] + np.arange(-3, 4)
    path = np.hstack([grid.observed(rows, 4).position, grid.partial_future(rows, 3)[0].position])
    np.testing.assert_allclose(path[..., 0], 2 * steps, atol=2 * ON_TIME)


def test_headings_are_interpolated_round_the_circle():
    grid = grid_of(straight([0, 1, 3, 4]).assign(heading=[3, 3, -3, -3]), 1)
    assert abs(grid.heading[2]) == pytest.approx(np.pi)


def test_a_moment_waits_for_a_row_that_keeps_the_beat_and_reads_no_other_early():
    rounded, irregular = straight([0, 1, 2.03, 3, 4]), straight([0, 0.5, 1.04, 1.5, 2.5], name="b")
    grid = grid_of(pd.concat([rounded, irregular]), 1)
    assert grid.time(np.arange(5)).tolist() == [0, 1, 2.03, 3, 4]
    assert grid.accepted.time[grid.known[:8]].tolist() == [0, 1, 2.03, 3, 4, 0, 0.5, 1.5]


def test_a_track_is_finished_once_its_gap_is_too_long_or_its_scene_ends():
    first = pd.concat([straight(range(3)), straight(range(12), name="b")])
    grid = grid_of(pd.concat([first.assign(scene=0), straight(range(2)).assign(scene=1)]))
    assert grid.finished_before(np.arange(3, 17)).tolist() == [0] * 9 + [1] * 3 + [2, 2]


@given(st.floats(0, 6.28), st.permutations(range(4)))
def test_tracks_that_end_together_are_ordered_by_motion_alone(angle, names):
    table = pd.concat(straight(range(5), speed=names[i] + 1, name=i) for i in range(4))
    grid = grid_of(table.assign(x=table["x"] * np.cos(angle), y=table["x"] * np.sin(angle)))
    ends = grid.finished(grid.finish_order).position[4::5]
    np.testing.assert_allclose(np.hypot(*ends.T), [4, 8, 12, 16])


def test_a_long_pause_allocates_nothing_and_shifts_no_clock():
    grid = grid_of(straight([0.5, 1.5, 2.5, *range(10**9, 10**9 + 9)]), 1)
    assert len(grid) == 12 and grid.position is grid.tracks.position


def test_a_scene_that_empties_keeps_its_order_and_its_memory():
    grid = grid_of(pd.concat([straight([0, 1, 50.5, 51.5]), straight([20.2, 21.2], name="b")]), 1)
    assert grid.moment.tolist() == [0, 1, 4, 5, 2, 3]
    assert grid.finished_before(np.arange(6)).tolist() == [0, 0, 2, 2, 1, 1]
    assert grid.last_rows().tolist() == [3]


def test_a_timed_graph_holds_only_at_its_times():
    tracks = Tracks.from_frame(pd.concat([straight(range(3)), straight(range(3), name="b")]))
    graph = pd.DataFrame({"time": [1.0, 2.0], "sender": ["b", "a"], "receiver": ["a", "b"]})
    grid = Grid.of(replace(tracks, graph=graph.assign(type=[1, 0])))
    assert grid.observed(grid.company(np.arange(6)), 1).edges.tolist() == [[3], [2]]


def test_smoothing_is_long_for_noise_and_short_for_curves():
    noisy = straight(range(300)).assign(y=np.random.default_rng(0).normal(size=300))
    assert best_smoothing(grid_of(noisy), 10, 5) >= 8
    assert best_smoothing(grid_of(walkers()), 10, 3) == 1


def test_rows_out_of_range_never_reach_a_kernel():
    grid, one = grid_of(straight(range(5))), np.array([1])
    time, position = grid.tracks.time, grid.position
    for call in (
        lambda: grid.observed(np.array([5]), 2),
        lambda: grid.partial_future(np.array([5]), 2),
        lambda: grid.finished(one),
        lambda: Tracker(1.0).add({"time": time, "position": position}, np.array([0, 6]), one),
    ):
        with pytest.raises(ValueError):
            call()
