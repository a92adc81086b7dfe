"""Selecting, splitting and resampling tracks, and edge tables."""

from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from tmnlite import InputError, Tracks
from tmnlite.data.edges import read_edges
from tmnlite.data.resample import resample_to_points
from tmnlite.data.writing import write_table


def walkers(scenes, agents):
    """In each scene, agent k walks from time k to k + 2."""
    rows = [(s, k + t, k, t, k) for s in range(scenes) for k in range(agents) for t in range(3)]
    return Tracks.from_frame(pd.DataFrame(rows, columns=["scene", "time", "id", "x", "y"]))


def as_set(tracks):
    return set(tracks.to_frame().itertuples(index=False))


@given(st.lists(st.booleans(), min_size=24, max_size=24))
def test_select_keeps_the_rows_and_the_order(mask):
    tracks = walkers(2, 4)
    chosen = tracks.select(mask)
    assert as_set(chosen) == set(tracks.to_frame()[mask].itertuples(index=False))
    first = list(zip(chosen.scene, chosen.time[chosen.start[:-1]], strict=True))
    assert first == sorted(first)
    assert set(chosen.scene) == set(range(len(chosen.scene_names)))


def test_until_includes_its_time():
    assert walkers(1, 4).until(1).time.tolist() == [0, 1, 1]


@given(st.integers(1, 8), st.integers(2, 5), st.floats(0.01, 0.99))
def test_every_row_is_on_one_side_of_a_split(scenes, agents, fraction):
    tracks = walkers(scenes, agents)
    early, late = map(as_set, tracks.split(fraction))
    assert early and late and not early & late and early | late == as_set(tracks)
    assert any(
        max(map(key, early)) < min(map(key, late))
        for key in (attrgetter("scene", "id"), attrgetter("scene", "time"))
    )


def test_split_takes_scenes_where_there_are_enough():
    assert walkers(10, 3).split(0.7)[1].scene_names.tolist() == [7, 8, 9]
    assert len(Tracks.from_arrays(np.zeros((2, 4, 5, 2))).split(0.7)[1]) == 5
    for tracks, fraction in [(walkers(1, 1).until(0), 0.5), (walkers(2, 2), 1)]:
        with pytest.raises(InputError, match="split"):
            tracks.split(fraction)


def tracks_from(starts, lengths):
    rows = [(k, at + t, t, k) for k, at in enumerate(starts) for t in range(lengths[k])]
    return Tracks.from_frame(pd.DataFrame(rows, columns=["id", "time", "x", "y"]))


@pytest.mark.parametrize(
    ("starts", "lengths"),
    [(range(0, 100, 5), [20] * 20), (range(0, 100, 5), [120] + [20] * 19), ([0] * 10, [200] * 10)],
    ids=["passers-by", "and a loiterer", "a herd"],
)
def test_the_first_part_holds_nothing_of_the_seconds_future(starts, lengths):
    early, late = tracks_from(starts, lengths).split(0.7)
    assert early.time.max() < late.time.min()


def test_brief_tracks_with_clocks_of_their_own_stay_whole():
    assert tracks_from([0] * 10, [30] * 10).split(0.7)[1].ids.tolist() == [7, 8, 9]


@pytest.mark.parametrize("lengths", [[100], [96, 2, 2], [60, 30, 10], [5] * 20])
@pytest.mark.parametrize("label", ["id", "scene"])
def test_split_shares_out_rows_and_not_tracks(lengths, label):
    rows = [(k, k + t, t, k) for k, length in enumerate(lengths) for t in range(length)]
    early, late = Tracks.from_frame(pd.DataFrame(rows, columns=[label, "time", "x", "y"])).split(
        0.7
    )
    assert 23 <= len(late.time) <= 40 and len(early.time) + len(late.time) == 100


TWO_FLIGHTS = pd.DataFrame({"time": [0, 1, 4, 900, 901], "id": "a", "x": [0, 1, 7, 0, 2], "y": 0})


def test_a_later_flight_of_one_aircraft_is_split_off():
    assert Tracks.from_frame(TWO_FLIGHTS).split(0.5)[1].time.tolist() == [900, 901]


def test_resampling_to_a_number_of_points():
    table = resample_to_points(Tracks.from_frame(TWO_FLIGHTS), 3)
    assert table["x"].tolist() == [0, 3, 7, 0, 1, 2]
    assert table["id"].tolist() == ["a"] * 3 + ["a (2)"] * 3
    assert table["time"].tolist() == [0, 1, 2, 3, 4, 5]
    for points in (1, 10**9):
        with pytest.raises(InputError):
            resample_to_points(walkers(1, 1), points)


def test_an_asymmetric_graph_survives_the_round_trip(tmp_path):
    edges = pd.DataFrame(
        {"scene": 0, "time": 3.0, "sender": ["007", "=b"], "receiver": ["=b", "NA"], "type": [1, 2]}
    )
    write_table(edges, tmp_path / "edges.csv")
    assert_frame_equal(read_edges(tmp_path / "edges.csv"), edges)


def test_an_edge_table_needs_only_its_two_ends(tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text("Source;Target\n1;2\n")
    assert read_edges(path).to_dict("records") == [{"sender": 1, "receiver": 2, "type": 1}]
    path.write_text("time,sender,receiver,type\n")
    assert read_edges(path).empty
    path.write_text("sender,receiver,type\n1,2,1\n2,1,0.5\n")
    with pytest.raises(InputError, match="line 3, column 'type'"):
        read_edges(path)
