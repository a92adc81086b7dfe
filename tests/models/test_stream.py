import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import TIMINGS, Coasting, Probe, assert_stream_equals_batch, straight, walkers

from tmnlite import InputError, Tracks


@pytest.mark.parametrize("timing", TIMINGS)
@settings(max_examples=2)
@given(seed=st.integers(0, 999))
def test_a_stream_shows_a_model_what_a_batch_does(timing, seed):
    table = walkers(timing, seed=seed)
    table = table.assign(vx=table["y"], vy=-table["x"], heading=np.sin(table["x"]))
    history = Tracks.from_frame(walkers(agents=3, seed=1))
    assert_stream_equals_batch(Probe(), table, every=5, history=history)


def test_a_track_longer_than_what_is_kept_is_remembered_alike():
    long = straight(range(2300)).assign(y=np.sin(np.arange(2300)))
    table = pd.concat([long, straight([2310, 2311], name="b")])
    assert_stream_equals_batch(Probe(), table, every=2301)


def test_a_new_scene_restarts_time_and_keeps_the_memory():
    scenes = [walkers(agents=3, seed=seed).assign(scene=seed) for seed in (0, 1)]
    stream = Probe().stream()
    for scene in scenes:
        for time, frame in scene.groupby("time"):
            live = stream.update(time, frame["id"], frame[["x", "y"]]).to_frame()
        stream.new_scene()
    batch = Probe().predict(Tracks.from_frame(pd.concat(scenes))).to_frame()
    pd.testing.assert_frame_equal(live, batch[batch["scene"] == 1].reset_index(drop=True))


def test_its_size_stays_flat_as_agents_come_and_go():
    stream, sizes = Coasting().stream(), []
    for time in range(3000):
        stream.update(time, ["stays", 1000 + time // 10], np.zeros((2, 2)))
        if time in (999, 2999):
            sizes.append(len(pickle.dumps(stream)))
    assert sizes[1] <= sizes[0] + 16


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ((2, ["a"], [[0, 0]]), "before the last"),
        ((3, ["a"], [[0, 0]]), "already has"),
        ((np.nan, ["a"], [[0, 0]]), "not a time"),
        ((40, ["a", "a"], np.zeros((2, 2))), "twice"),
        ((40, [None], [[0, 0]]), "ids must"),
        ((40, "a", [[0, 0]]), "ids must"),
        ((40, [["a"]], [[0, 0]]), "ids must"),
        ((40, ["a"], [[0, np.nan]]), "finite"),
        ((40, ["a"], [[0, 0, 0]]), "shape"),
        ((40, ["a"], [["north", 0]]), "numbers"),
        ((40, ["a"], [[0, 0]], [[1, np.inf]]), "finite"),
        ((40, ["a"], [[0, 0]], [[1]]), "shape"),
    ],
)
def test_a_refused_frame_changes_nothing(frame, message):
    stream = Probe().stream()
    for time in range(4):
        stream.update(time, ["a"], [[time, 0]])
    before = pickle.dumps(stream)
    with pytest.raises(InputError, match=message):
        stream.update(*frame)
    assert pickle.dumps(stream) == before


def test_frames_may_be_empty_or_come_in_parts():
    stream = Probe().stream()
    assert stream.update(0, [], []).to_frame().empty
    stream.update(1, ["a"], [[0, 0]], [[1, 0]])
    assert stream.update(1, ["b"], [[1, 1]], [[1, 0]]).ids.tolist() == ["b", "a"]
    assert stream.update(20, [], []).position.shape == (0, 4, 2)


def test_frames_in_the_wrong_unit_of_time_are_refused():
    stream = Coasting().stream()
    stream.update(0, ["a"], [[0, 0]])
    stream.update(1000, ["a"], [[1, 0]])
    with pytest.raises(InputError, match="unit of time"):
        stream.update(2000, ["a"], [[2, 0]])


def test_dates_and_degrees_come_back_as_they_went_in():
    times = pd.date_range("2024-03-01 12:00", periods=6, freq="s", tz="Europe/Paris")
    table = pd.DataFrame({"time": times, "id": "a", "lat": 48 + np.arange(6) / 1e4, "lon": 2.0})
    model, tracks = Coasting(), Tracks.from_frame(table)
    model.projection = tracks.projection
    stream = model.stream()
    for row in table.itertuples():
        live = stream.update(row.time, [row.id], [[row.lat, row.lon]])
    np.testing.assert_allclose(live.position[0, 0], [48.0006, 2], atol=1e-8)
    pd.testing.assert_frame_equal(live.to_frame(), model.predict(tracks).to_frame())
    assert live.to_frame()["time"][0] == times[-1] + pd.Timedelta(seconds=1)


def test_edges_are_given_by_id():
    edges = [("b", "a"), ("b", "gone")]
    forecast = Coasting().stream().update(0, ["a", "b"], np.eye(2), edges=edges)
    assert forecast.observed.edges.tolist() == [[1], [0]]
