import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dirt import abreast, dirty
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scenes import TIMINGS, Coasting, Probe, straight, trained, walkers

import tmnlite
from tmnlite import InputError, Tracks
from tmnlite.data.projection import Projection
from tmnlite.data.spec import DataSpec, describe


def test_a_track_longer_than_what_is_kept_is_remembered_alike():
    long = straight(range(2300)).assign(y=np.sin(np.arange(2300)))
    table = pd.concat([long, straight([2310, 2311], name="b")])
    stream = Probe().stream()
    live = as_table([send(stream, table[n : n + 50]) for n in range(0, len(table), 50)][-1:])
    assert_frame_equal(live, as_table([Probe().predict(table)]), rtol=0, atol=1e-9)


def test_a_new_scene_restarts_time_and_keeps_the_memory():
    scenes = [walkers(agents=3, seed=seed).assign(scene=seed) for seed in (0, 1)]
    stream = Probe().stream()
    for scene in scenes:
        for time, frame in scene.groupby("time"):
            live = stream.update(time, frame["id"], frame[["x", "y"]]).to_frame()
        stream.new_scene()
    batch = Probe().predict(Tracks.from_frame(pd.concat(scenes))).to_frame()
    assert_frame_equal(live, batch[batch["scene"] == 1].reset_index(drop=True))


def test_its_size_stays_flat_as_agents_come_and_go():
    stream, sizes = Coasting().stream(), []
    for time in range(900):
        stream.update(time, ["stays", 1000 + time // 5], np.zeros((2, 2)))
        if time in (299, 899):
            sizes.append(len(pickle.dumps(stream)))
    assert sizes[1] <= sizes[0] + 16


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (([4, 5], ["a"], [[0, 0]]), "one for each"),
        ((np.nan, ["a"], [[0, 0]]), "not a time"),
        ((40, "a", [[0, 0]]), "ids must"),
        ((40, [["a"]], [[0, 0]]), "ids must"),
        ((40, ["a"], [[0, 0, 0]]), "shape"),
        ((40, ["a"], [["north", 0]]), "numbers"),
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


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("agents", [1, 4])
@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ((5 + 3600, 0, 5.0), "wild_times"),
        ((5 + 3600, "new", 5.0), "wild_times"),
        ((5 - 3600, 0, 5.0), "late_rows"),
        ((3.5, 0, 5000.0), "late_rows"),
        ((4, 0, 9.0), "repeated_times"),
        ((5, None, 5.0), "incomplete_rows"),
        ((np.nan, 0, 5.0), "incomplete_rows"),
        ((5.5, 0, np.inf), "incomplete_rows"),
    ],
)
def test_no_single_row_stops_or_misleads_a_stream(row, fault, agents, alone):
    table, model = abreast(9, agents), trained("tmn")
    stream, clean = model.stream(), model.stream()
    for time, frame in table.groupby("time"):
        expected = feed(clean, frame)
        if time == 5:
            bad = pd.DataFrame([[*row, 0.0]], columns=table.columns).astype({"id": object})
            both = pd.concat([frame, bad])
            found = [send(stream, part) for part in ([frame, bad] if alone else [both])][-1]
            if agents == 1 and fault == "wild_times":
                continue  # only the next row can tell this from a pause
        else:
            found = send(stream, frame)
        assert_frame_equal(as_table([found]), expected)
    assert stream.repairs == {fault: 1}


def test_a_few_agents_may_follow_a_busy_history_after_a_long_while():
    forecast = Coasting().stream(abreast(6, 8)).update(500, ["new"], [[0, 0]])
    assert forecast.ids.tolist() == ["new"]


def test_a_first_frame_that_lacks_a_column_may_be_sent_again():
    model = tmnlite.load(Path(__file__).parent / "released/format4/precedent-covariates.npz")
    stream, frame = model.stream(), (0, ["a"], [[0, 0]], [[1, 0]])
    with pytest.raises(InputError, match="class|wind"):
        stream.update(*frame)
    assert len(stream.update(*frame, extra={"class": ["bike"], "wind": [1]})) == 1
    assert not stream.repairs


def test_a_first_block_that_is_refused_leaves_the_history_as_it_was():
    table = walkers(seed=1).assign(time=lambda table: table["time"] + 500)
    stream, clean = (trained("tmn").stream(walkers(agents=3)) for _ in range(2))
    with pytest.raises(InputError, match="another unit"):
        send(stream, table.assign(x=1000 * table["x"], y=1000 * table["y"]))
    assert_frame_equal(feed(stream, table[:9]), feed(clean, table[:9]), check_exact=True)


def test_a_block_that_ends_at_a_wild_time_loses_only_that_row():
    table, stream = abreast(12, agents=1), Probe().stream()
    send(stream, pd.concat([table[:8], straight([1e6], name=0)]))
    live = as_table([send(stream, table[8:])])
    assert_frame_equal(live, as_table([Probe().predict(table)]), rtol=0, atol=1e-9)
    assert stream.repairs == {"wild_times": 1}


def test_a_busy_scene_may_pause_though_its_rows_come_one_by_one():
    table, stream = abreast(4, 8), Coasting().stream()
    table = pd.concat([table, table.assign(time=table["time"] + 50)]).sort_values("time")
    for n in range(len(table)):
        live = send(stream, table[n : n + 1])
    assert live.observed.length.tolist() == [4] * 8 and not stream.repairs


@settings(max_examples=5)
@given(st.integers(0, 999))
def test_late_rows_are_used(seed):
    table, stream = walkers("jittered", 4, seed).query("time < 15"), Coasting().stream()
    table = table.iloc[
        np.argsort(table["time"] + np.random.default_rng(seed).uniform(0, 3, len(table)))
    ]
    for n in range(len(table)):
        live = send(stream, table[n : n + 1])
    batch = as_table([Coasting().predict(table)])  # the stream may await a disorderly agent longer
    assert_frame_equal(as_table([live]).merge(batch[0]), batch)
    assert not stream.repairs


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_each_row_may_have_a_date(zone):
    times = pd.Series(pd.date_range("2024-03-01", periods=4, freq="s", tz=zone))[[2, 0, 3, 1]]
    for given_as in (times, times.tolist(), times.map(pd.Timestamp.isoformat).to_numpy()):
        live = Coasting().stream().update(given_as, ["a"] * 4, [[2, 0], [0, 0], [3, 0], [1, 0]])
        first = live.to_frame().iloc[0]
        assert (first["time"], first["x"]) == (times.max() + pd.Timedelta(seconds=1), 4)


def test_the_pretrained_models_step_rests_on_many_intervals():
    table = abreast(8).assign(time=lambda t: 12 * t["time"] + t["id"])
    table = pd.concat([straight([1.9], name=0), table, straight([3600], name=1)], ignore_index=True)
    stream = tmnlite.pretrained(4, 3).stream()
    for n in [1, 0, len(table) - 1, *table[2:-1].sort_values("time").index]:
        live = send(stream, table[n : n + 1])
    assert live.step == 12 and live.observed.length.tolist() == [4] * 3


def test_a_stream_file_with_a_wrong_array_is_refused(tmp_path):
    model, path = trained("precedent"), tmp_path / "stream.npz"
    stream = model.stream()
    send(stream, walkers().query("time < 12"))
    stream.save(path)
    arrays = dict(np.load(path))
    for name in [name for name, array in arrays.items() if array.size][1::3]:
        for wrong in ({}, {name: arrays[name][None]}, {name: np.full_like(arrays[name], 77)}):
            np.savez(path, **{key: x for key, x in arrays.items() if key != name} | wrong)
            with pytest.raises(InputError, match="stream.npz is damaged"):
                model.stream(restore=path)


@pytest.mark.parametrize("name", ["agents", "count", "counts", "heard", "time", "values", "usual"])
def test_so_is_an_earlier_releases_which_has_no_digest(name, tmp_path):
    released = Path(__file__).parent / "released/format3"
    arrays = dict(np.load(released / "tmn.stream.npz"))
    np.savez(tmp_path / "stream.npz", **arrays | {f"live/{name}": arrays[f"live/{name}"][:1]})
    with pytest.raises(InputError, match="stream.npz is damaged"):
        tmnlite.load(released / "tmn.npz").stream(restore=tmp_path / "stream.npz")


def test_frames_may_be_empty_or_come_in_parts():
    stream = Probe().stream()
    assert stream.update(0, [], []).to_frame().empty
    stream.update(1, ["a"], [[0, 0]], [[1, 0]])
    assert stream.update(1, ["b"], [[1, 1]], [[1, 0]]).ids.tolist() == ["b", "a"]
    assert len(stream.update([], [], [])) == 2 and not stream.repairs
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
    model.spec = describe(tracks)
    stream = model.stream()
    for row in table.itertuples():
        live = stream.update(row.time, [row.id], [[row.lat, row.lon]])
    np.testing.assert_allclose(live.position[0, 0], [48.0006, 2], atol=1e-8)
    assert_frame_equal(live.to_frame(), model.predict(tracks).to_frame())
    assert live.to_frame()["time"][0] == times[-1] + pd.Timedelta(seconds=1)


@pytest.mark.filterwarnings("error")
def test_an_outcome_that_is_cut_short_is_scored_quietly_on_the_world_map():
    stream = tmnlite.pretrained(2, 4, step=1, geographic=True).stream(level=0.9)
    for time in range(4):
        stream.update(time, ["a"], [[48 + time / 1e4, 2]])
    stream.new_scene()


def test_edges_are_given_by_id():
    edges = [("b", "a"), ("b", "gone")]
    forecast = Coasting().stream().update(0, ["a", "b"], np.eye(2), edges=edges)
    assert forecast.observed.edges.tolist() == [[1], [0]]


def feed(stream, table):
    """The forecasts after each frame of a table, as one table in order of frame and id."""
    column, forecasts = {name: table[name].to_numpy() for name in table}, []
    for time in np.unique(column["time"]):
        c = {name: values[column["time"] == time] for name, values in column.items()}
        given = (np.c_[c["vx"], c["vy"]], c["heading"]) if "vx" in c else ()
        extra = {"kind": c["kind"]} if "kind" in c else None
        forecasts.append(stream.update(time, c["id"], np.c_[c["x"], c["y"]], *given, extra=extra))
    return as_table(forecasts)


def send(stream, rows):
    """The forecast after one update, in which each row has its own time."""
    return stream.update(rows["time"], rows["id"], rows[["x", "y"]])


def as_table(forecasts):
    rows = [
        (forecast.ids[i], *forecast.time[i], *forecast.position[i].ravel())
        for forecast in forecasts
        for i in np.argsort(forecast.ids)
    ]
    return pd.DataFrame(rows)


@settings(max_examples=3)
@given(st.sampled_from(TIMINGS), st.integers(0, 999))
def test_a_stream_screens_rows_as_a_file_does(timing, seed):
    table, stream = dirty(timing, seed), Probe().stream()
    tracks, times = Tracks.from_frame(table), np.unique(table["time"])
    for part in np.array_split(times[:80], 8):
        if len(part) > 1:
            feed(stream, table[table["time"].isin(part[:-1])])
        live = feed(stream, table[table["time"] == part[-1]])
        batch = as_table([Probe().predict(tracks, at=part[-1])])
        assert_frame_equal(live, batch, rtol=0, atol=1e-6)


@settings(max_examples=4)
@given(st.sampled_from(TIMINGS[:2]), st.integers(0, 999), st.integers(3, 20))
def test_a_history_that_runs_up_to_the_present_carries_on(timing, seed, now):
    table = dirty(timing, seed).query("time < 40").assign(kind="car")
    past, later = table[table["time"] < now], table[table["time"] >= now]
    unbroken = Probe().stream()
    feed(unbroken, past)
    assert_frame_equal(feed(Probe().stream(past), later), feed(unbroken, later), atol=1e-6)


def test_the_pretrained_model_takes_its_step_and_map_from_the_frames(tmp_path):
    places = np.array([[-41.3, 174.8], [-41.3001, 174.8]])
    frames = [(500 * t, ["a", "b"], places + 1e-5 * t) for t in range(6)]
    stream, path = tmnlite.pretrained(4, 3, geographic=True).stream(), tmp_path / "stream.npz"
    for frame in [(-500, [], []), *frames]:
        stream.save(path)
        stream = tmnlite.pretrained(4, 3, geographic=True).stream(restore=path)
        live = stream.update(*frame)
    rows = [(time, i, *place) for time, ids, at in frames for i, place in zip(ids, at, strict=True)]
    table = pd.DataFrame(rows, columns=["time", "id", "lat", "lon"])
    batch = tmnlite.pretrained(4, 3).predict(table)
    assert_frame_equal(live.to_frame(), batch.to_frame(), rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", ["tmn", "precedent"])
def test_a_restored_stream_is_the_unbroken_one(name, tmp_path):
    table = dirty("gaps", 3)[["time", "id", "x", "y"]].query("time < 36").assign(kind="bike")
    model, path = trained(name), tmp_path / "stream.npz"
    unbroken = model.stream(walkers(agents=3, seed=1))
    feed(unbroken, table[table["time"] < 29])
    unbroken.save(path)
    restored, later = model.stream(restore=path), table[table["time"] >= 29]
    assert_frame_equal(feed(restored, later), feed(unbroken, later), check_exact=True)


def test_a_saved_stream_keeps_its_ids_clock_edges_and_scene(tmp_path):
    ids, start = [7, "7", ("cam", 1), 2.5], pd.Timestamp("2024-03-31 01:59:58", tz="Europe/Paris")
    first, path = Coasting().stream(), tmp_path / "stream.npz"
    first.save(path)
    first = Coasting().stream(restore=path)
    first.new_scene()
    first.update(start, ids, np.eye(4, 2), edges=[(7, ("cam", 1))], extra={"kind": list("abcd")})
    first.save(path)
    frame = start + pd.Timedelta(seconds=1), ids, np.eye(4, 2) + 1
    expected, found = first.update(*frame), Coasting().stream(restore=path).update(*frame)
    assert_frame_equal(found.to_frame(), expected.to_frame())
    assert found.observed.length.tolist() == [2] * 4 and found.scenes.tolist() == [1] * 4
    assert found.observed.edges.tolist() == [[0], [2]]
    assert found.observed.extra["kind"].tolist() == list("abcd")


def test_only_a_models_own_stream_is_restored_and_no_file_is_lost(tmp_path):
    model, path, model_path = trained("lstm"), tmp_path / "stream.npz", tmp_path / "model.npz"
    stream = model.stream()
    stream.save(path)
    model.save(model_path)
    other = tmnlite.load(model_path)
    other.stream(restore=path)
    other.params.values[0] += 1
    (tmp_path / "cut.npz").write_bytes(path.read_bytes()[:-99])
    stream.update(0, [object()], [[0, 0]])
    for call, message in [
        (lambda: other.stream(restore=path), "another model's"),
        (lambda: model.stream(restore=tmp_path / "cut.npz"), "damaged"),
        (lambda: model.stream(restore=model_path), "not written by stream.save"),
        (lambda: model.stream(restore=tmp_path / "none.npz"), "cannot read"),
        (lambda: model.stream(walkers(), restore=path), "not both"),
        (lambda: model.stream().save(model_path), "holds a model"),
        (lambda: stream.save(path), "cannot save the id"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert model.stream(restore=path).scene == 0


def test_the_size_limit_refuses_only_files_that_swell_in_unpacking(tmp_path, monkeypatch):
    model, path, packed = trained("tmn"), tmp_path / "stream.npz", tmp_path / "packed.npz"
    model.stream().save(path)
    with np.load(path) as arrays:
        np.savez_compressed(packed, **arrays)
    model.stream(restore=packed)
    monkeypatch.setattr("tmnlite.files.MOST_GROWTH", 100)
    model.stream(restore=path)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        model.stream(restore=packed)


@pytest.mark.parametrize("after", [0, 1, 9])
@pytest.mark.parametrize("wild", [[1e12], [1e12, 1e12 + 1]])
def test_frames_at_a_wild_time_are_undone(after, wild, tmp_path):
    table, model = abreast(12), trained("tmn")
    past, later = table[table["time"] < after], table[table["time"] >= after]
    stream, clean = model.stream(), model.stream()
    if after:
        feed(stream, past), feed(clean, past)
    for time in wild:
        stream.update(time, [1], [[5, 5]])
    stream.save(tmp_path / "stream.npz")
    restored = model.stream(restore=tmp_path / "stream.npz")
    assert_frame_equal(feed(restored, later), feed(clean, later))


def test_extra_takes_numbers_and_text_and_holds_them():
    stream = Coasting().stream()
    stream.update(0, ["a", "b"], np.eye(2), extra={"kind": ["car", None], "wind": [1, 2]})
    extra = stream.update(
        1, ["b", "a", "c"], np.eye(3, 2), extra={"wind": [3, 4, 5]}
    ).observed.extra
    assert extra["wind"].tolist() == [3, 4, 5] and extra["wind"].dtype == float
    assert extra["kind"][1] == "car" and pd.isna(extra["kind"][[0, 2]]).all()
    with pytest.raises(InputError, match="a number or a text for each id"):
        stream.update(2, ["a"], [[0, 0]], extra={"wind": [1, 2]})


def test_a_position_that_means_no_fix_is_left_out():
    model = Coasting()
    model.spec = DataSpec(model.step, model.dimensions, Projection(48, 2))
    forecast = model.stream().update(0, ["a", "b", "c"], [[0, 0], [48, 2], [91, 181]])
    assert forecast.ids.tolist() == ["b"]


@pytest.mark.parametrize("name", ["precedent", "lstm"])
@pytest.mark.parametrize("interval", [1, 0.25])
def test_the_agent_who_swerves_is_the_surprising_one(name, interval):
    stream, surprises = trained(name).stream(), []
    for time in np.arange(0, 10.1, interval):
        y = [0, 3 + 4 * max(time - 9, 0), 6]
        surprises.append(stream.update(time, list("abc"), np.c_[[0.4 * time] * 3, y]).surprise)
    assert np.isnan(surprises[0]).all() and np.isfinite(surprises[-2]).all()
    assert surprises[-1][1] > 2 * max(*surprises[-1][::2], *surprises[-2])


def test_surprises_are_the_same_whether_a_frame_comes_whole_or_row_by_row():
    whole, parts = trained("lstm").stream(), trained("lstm").stream()
    for _, frame in walkers(agents=3).query("time < 14").groupby("time"):
        expected, found = (
            send(whole, frame),
            [send(parts, frame[n:][:1]) for n in range(len(frame))],
        )
    assert np.isfinite(expected.surprise).all()
    np.testing.assert_allclose([one.surprise[0] for one in found], expected.surprise, rtol=1e-3)


def test_an_ordinary_start_surprises_less_than_turning_back():
    stream = tmnlite.pretrained(5, 4).stream()
    for time in range(12):
        x = [time, max(time - 10, 0) * 2, min(time, 20 - time), max(time - 10, 0) * 15]
        surprise = stream.update(time, range(4), np.c_[x, [0, 5, 10, 15]]).surprise
        assert not np.isinf(surprise).any()
    goes_on, sets_off, turns_back, bolts = surprise
    assert max(goes_on, sets_off) < 4.6 < turns_back and sets_off < bolts
