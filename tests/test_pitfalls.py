"""Mistakes that trajectory libraries have made. No model here may make them.

What a model could get wrong by itself is checked on each, and the data path that they share on one.
"""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import (
    HORIZON,
    OBSERVE,
    forecasts_until,
    straight,
    tiny,
    trained,
    walkers,
    with_other_futures,
)

from tmnlite import InputError, Tracks, evaluate
from tmnlite.data.edges import read_edges
from tmnlite.data.grid import Grid
from tmnlite.data.writing import write_table
from tmnlite.models import MODELS
from tmnlite.models.memory import Memory

tracks_of = Tracks.from_frame
FLOAT32 = 1e-4  # products round differently in batches of different sizes


@pytest.fixture(params=MODELS)
def name(request):
    return request.param


@pytest.fixture
def model(name):
    return trained(name)


@pytest.fixture
def plain():
    return trained("lstm")


def fitted(name, table):
    return tiny(name).fit(tracks_of(table), epochs=1, progress=False)


# Every model


def test_the_future_does_not_leak(model):
    table = walkers("gaps")
    at = table["time"][table["time"] < 38].max()
    garbled = with_other_futures(table, at)[1]
    assert_array_equal(*(model.predict(tracks_of(t), at=at).position for t in (table, garbled)))
    # Many moments at once, as in `evaluate`, where one memory serves them all
    assert_allclose(*(forecasts_until(model, t, at) for t in (table, garbled)), atol=FLOAT32)


def test_the_memory_that_must_not_leak_is_in_use(model):
    tracks, history = tracks_of(walkers(agents=2)), tracks_of(walkers(seed=1))
    alone, after = (model.predict(tracks, history=past).position for past in (None, history))
    remembers = type(model.new_memory()) is not Memory
    assert (np.abs(alone - after).max() > 10 * FLOAT32) == remembers


def test_a_stream_and_predict_give_what_is_scored(model, tmp_path):
    table, history = walkers("gaps", agents=5), tracks_of(walkers(agents=3, seed=1))
    errors = evaluate(model, tracks_of(table), history=history).errors
    stream, truth, scored = model.stream(history), table.set_index(["id", "time"]), 0
    for time, frame in table.groupby("time"):
        live = stream.update(time, frame["id"], frame[["x", "y"]])
        for window in errors[errors["time"] == time].itertuples():
            true = truth.loc[window.id].loc[time + 1 : time + HORIZON]
            miss = np.linalg.norm(live.position[live.ids == window.id][0] - true, axis=1)
            assert_allclose([window.ade, window.fde], [miss.mean(), miss[-1]], atol=FLOAT32)
            scored += 1
        if time == 26:  # once a track has ended
            batch = model.predict(tracks_of(table), at=time, history=history)
            ours, theirs = (f.position[np.argsort(f.ids)] for f in (live, batch))
            assert_allclose(ours, theirs, atol=FLOAT32)
            stream.save(tmp_path / "stream.npz")
            stream = model.stream(restore=tmp_path / "stream.npz")
    assert scored == len(errors) > 10 and errors["time"].max() > 26


def test_best_of_k_comes_with_k_and_its_rule(model):
    tracks = tracks_of(walkers(agents=3))
    if model.stochastic:
        assert "best of K = 3, chosen for each agent" in str(evaluate(model, tracks, samples=3))
        assert set(model.predict(tracks, samples=3).to_frame()["sample"]) == {0, 1, 2}
    else:
        with pytest.raises(InputError, match="cannot draw samples"):
            evaluate(model, tracks, samples=3)


def test_evaluation_is_repeatable_and_leaves_the_model_alone(model):
    tracks, weights = tracks_of(walkers(agents=5)), model.params.values.copy()
    assert evaluate(model, tracks) == evaluate(model, tracks, threads=2)
    assert_array_equal(model.params.values, weights)


def test_zero_does_not_mean_missing(model):
    at_origin = straight(range(9), speed=0)
    forecast = model.predict(tracks_of(at_origin)).position
    assert_allclose(
        forecast, model.predict(tracks_of(at_origin.assign(x=1e-12))).position, atol=1e-6
    )


def test_padding_changes_no_output(model):
    grid = model.grid(tracks_of(pd.concat([straight(range(3)), straight([1, 2], -1, "new")])))
    rows, memory = grid.last_rows(), model.new_memory()
    recall = memory.advance(grid.finished([0]), np.array([1, 1])) if memory.steps else None
    tight, padded = (model.forecast(grid.observed(rows, steps), recall) for steps in (3, 9))
    assert_allclose(padded.position, tight.position, atol=1e-6)


def test_coincident_still_and_lone_agents_train(name):
    speeds = {"a": 0, "b": 0, "c": 1, "d": 1}
    table = pd.concat(straight(range(14), speed, agent) for agent, speed in speeds.items())
    for part in (table, table[table["id"] == "a"]):
        model = fitted(name, part)
        assert np.isfinite(model.params.values).all()
        forecast = model.predict(tracks_of(part)).position
        assert np.abs(forecast - part.groupby("id")[["x", "y"]].last().values[:, None]).max() < 10


def test_rollouts_stay_bounded_in_any_crowd(model):
    for agents in (1, 2, 500):  # of whom the last has only just come
        start, speed = np.random.default_rng(0).normal(size=(2, agents, 2))
        positions = start + 0.4 * speed * np.arange(6)[:, None, None]
        positions[:-1, -1] = np.nan
        forecast = model.predict(Tracks.from_arrays(positions))
        assert len(forecast) == agents and np.abs(forecast.position).max() < 100


def test_untidy_unix_times_and_large_coordinates_lose_nothing(name):
    near = pd.concat(
        [walkers(t, 3, seed=1).assign(scene=t) for t in ("gaps", "jittered", "irregular")]
    )
    far = near.assign(x=near["x"] + 5e6, y=near["y"] + 5e6, time=1.7e9 + 0.04 * near["time"])
    tables = tracks_of(near, step=1), tracks_of(far, step=0.04)
    here, there = (tiny(name).fit(t, epochs=1, progress=False).predict(t) for t in tables)
    assert_allclose(there.position - 5e6, here.position, atol=FLOAT32)
    assert_allclose(there.time - 1.7e9, 0.04 * here.time, atol=1e-5)


# The data path


def test_scores_are_those_of_predicts_own_output(plain):
    table = walkers(agents=7)
    tracks, errors = tracks_of(table), []
    began = table.groupby("id")["time"].min()
    for at in np.unique(table["time"]):
        both = plain.predict(tracks, at=at).to_frame().merge(table, on=["time", "id"])
        for agent, rows in both.groupby("id"):
            if len(rows) == HORIZON and at - began[agent] >= OBSERVE - 1:
                errors.append(np.hypot(rows["x_x"] - rows["x_y"], rows["y_x"] - rows["y_y"]))
    scores, errors = evaluate(plain, tracks), np.array(errors)
    assert scores["windows"] == len(errors)
    assert_allclose([scores["ade"], scores["fde"]], [errors.mean(), errors[:, -1].mean()], 1e-5)


def test_only_full_windows_count_and_the_rest_is_counted(plain):
    full = OBSERVE + HORIZON
    table = pd.concat([straight(range(full + 2)), straight(range(full - 1), name="short")])
    scores = evaluate(plain, tracks_of(table))
    assert (scores["windows"], scores["tracks_without_window"]) == (3, 1)
    assert str(scores).startswith("3 windows")


def test_data_at_another_step_is_resampled_or_refused(plain, caplog):
    caplog.set_level(logging.INFO, "tmnlite")
    dense = walkers("dense")
    expected = plain.predict(tracks_of(dense[dense["time"] % 1 == 0]), at=12).position
    assert_array_equal(plain.predict(tracks_of(dense), at=12).position, expected)
    assert "step of 0.25 to 1" in caplog.text

    coarse = tracks_of(straight(range(0, 40, 2)))
    assert_array_equal(plain.predict(coarse).observed.position[0, :, 0], range(34, 39))
    with pytest.raises(InputError, match="about 2 apart"):
        evaluate(plain, coarse)
    with pytest.raises(InputError, match="too coarse"):
        plain.predict(tracks_of(straight(range(0, 400, 10))))


def test_an_agent_with_one_row_is_forecast_and_the_absent_are_counted(plain, caplog):
    caplog.set_level(logging.INFO, "tmnlite")
    table = pd.concat([straight(range(9)), straight([8], name="new"), straight([0], name="gone")])
    forecast = plain.predict(tracks_of(table))
    assert forecast.ids.tolist() == ["a", "new"] and np.isfinite(forecast.position).all()
    assert "left out 1 of 3 agents" in caplog.text


def test_short_gaps_are_filled_and_long_ones_split(plain):
    whole = straight(range(12))
    filled = plain.predict(tracks_of(whole.drop([8, 9]))).position
    assert_allclose(filled, plain.predict(tracks_of(whole)).position, atol=FLOAT32)
    returned = straight([*range(12), 50, 51])
    renamed = returned.assign(id=["a"] * 12 + ["b"] * 2)
    assert_array_equal(*(plain.predict(tracks_of(t)).position for t in (returned, renamed)))


def test_an_empty_result_says_why_and_what_would_fit(plain):
    short = straight(range(4))
    with pytest.raises(InputError, match="longest track has 4.*at most 4"):
        evaluate(plain, tracks_of(short))
    with pytest.raises(InputError, match="nothing to train on.*longest track has 2"):
        fitted("lstm", short[:2])
    with pytest.raises(InputError, match="no agent is present at time 9.*from 0 to 3"):
        plain.predict(tracks_of(short), at=9)
    nothing = tracks_of(short).until(-1)
    with pytest.raises(InputError, match="no tracks"):
        plain.predict(nothing)
    assert len(plain.predict(tracks_of(short), history=nothing)) == 1


def test_an_asymmetric_graph_keeps_its_direction(tmp_path):
    edges = pd.DataFrame({"sender": ["w1", "w1"], "receiver": ["w0", "w2"], "type": 1})
    write_table(edges, tmp_path / "edges.csv")
    tracks = replace(tracks_of(walkers(agents=3)), graph=read_edges(tmp_path / "edges.csv"))
    observed = trained("lstm").predict(tracks, at=10).observed
    assert observed.ids[observed.edges].tolist() == [["w1", "w1"], ["w0", "w2"]]

    model = tiny("locs", graph="given").fit(tracks, epochs=1, progress=False)
    inferred = model.infer_edges(tracks)[["sender", "receiver"]].drop_duplicates()
    assert sorted(inferred.to_numpy().tolist()) == [["w1", "w0"], ["w1", "w2"]]


def test_forecasts_keep_their_scenes_ids_and_times():
    table = pd.concat(straight(range(100, 220, 10), 0.1, agent) for agent in ("007", "NA"))
    table["scene"] = "hall"
    frame = fitted("lstm", table).predict(tracks_of(table)).to_frame()
    assert frame["id"].tolist() == ["007"] * HORIZON + ["NA"] * HORIZON
    assert frame["time"].tolist() == [220, 230, 240, 250] * 2
    assert set(frame["scene"]) == {"hall"}


def test_no_row_is_on_both_sides_of_a_split():
    tracks = tracks_of(walkers("gaps"))
    early, late = (Grid.of(part).to_frame() for part in tracks.split(0.7))
    assert early.merge(late, on=["time", "id"]).empty
    assert len(early) + len(late) == len(tracks.time)
