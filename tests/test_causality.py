"""However the rows are cut up, selected or fed, nothing after a forecast's time changes it."""

import numpy as np
import pandas as pd
import pytest
from dirt import dirty
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scenes import HORIZON, OBSERVE, TIMINGS, trained

import tmnlite


@pytest.mark.parametrize("name", ["pretrained", "precedent", "tmn", "locs"])
@settings(max_examples=max(settings().max_examples // 6, 4), phases=[Phase.generate])
@given(timing=st.sampled_from(TIMINGS), seed=st.integers(0, 9999))
def test_a_forecast_is_that_of_a_file_which_ends_at_its_time(name, timing, seed, tmp_path_factory):
    model = tmnlite.pretrained(OBSERVE, HORIZON) if name == "pretrained" else trained(name)
    rng, table = np.random.default_rng(seed), dirty(timing, seed).sort_values("time")
    table["class"] = table["id"].map(lambda name: "odd" if name[-1] in "135" else "even")
    table = table if model.uses_velocities else table.drop(columns=["vx", "vy"])
    tracks = tmnlite.read(table)
    early = tracks.split(rng.uniform(0.2, 0.6))[0]
    at = early.time.max()
    known, later = table[table["time"] <= at], table[table["time"] > at]
    expected = model.predict(known, history="none").to_frame().sort_values(["id", "time"])

    def assert_expected(forecast):
        found = forecast.to_frame().sort_values(["id", "time"]).set_axis(expected.index)
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-4, atol=1e-3)

    # Files and their parts
    garbled = later.assign(x=rng.normal(0, 1e4, len(later)), time=at + 7 * (later["time"] - at))
    for whole in (tracks, pd.concat([known, garbled])):
        assert_expected(model.predict(whole, at=at, history="none"))
    for part in (tracks.until(at), tracks.select(tracks.time <= at)):
        assert_expected(model.predict(part, history="none"))
    if len(early.time) == np.sum(tracks.time <= at):  # and not shared out track by track
        assert_expected(model.predict(early, history="none"))

    # Streams: in blocks of any size and inner order, across a restart, and from a history
    path, stream = tmp_path_factory.getbasetemp() / "causality.npz", model.stream("none")
    for block in np.split(np.arange(len(known)), np.sort(rng.integers(len(known), size=8))):
        live = send(stream, known.iloc[rng.permutation(block)])
        if rng.random() < 0.2:
            stream.save(path)
            stream = model.stream(restore=path)
    assert_expected(live)
    past = known[known["time"] < at]
    if name != "pretrained" and at - past["time"].max() < 6:  # whose step would be the history's
        assert_expected(send(model.stream(past), known[len(past) :]))

    # Scores: an agent's windows up to some time owe nothing to where the others went after it.
    errors = tmnlite.evaluate(model, tracks, history="none").errors
    time, agent = errors[["time", "id"]].iloc[rng.integers(len(errors))]
    moved = (table["time"] > time) & (table["id"] != agent)
    others = tmnlite.evaluate(model, table.assign(x=table["x"] + moved), history="none").errors
    ours, theirs = (e[(e["id"] == agent) & (e["time"] <= time)] for e in (errors, others))
    np.testing.assert_allclose(theirs["ade"], ours["ade"], rtol=1e-4, atol=1e-5)


def send(stream, rows):
    velocities = rows[["vx", "vy"]] if "vx" in rows else None
    columns = rows["time"], rows["id"], rows[["x", "y"]], velocities, rows["heading"]
    return stream.update(*columns, extra={"class": rows["class"]})
