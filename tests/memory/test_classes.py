"""A `class` column makes the search prefer precedents of the agent's own class."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tmnlite

OBSERVE, HORIZON = 4, 8
MODEL = tmnlite.pretrained(OBSERVE, HORIZON)


def fork(buses, seed, names=("north", "south")):
    """Two routes share a street, and then part."""
    rng, time, tables = np.random.default_rng(seed), np.arange(16), []
    for bus, route in enumerate(rng.integers(2, size=buses)):
        way = time * rng.normal(1, 0.03) + rng.random()
        x, y = np.minimum(way, 8), (1 - 2 * route) * np.maximum(way - 8, 0) + rng.normal(0, 0.05)
        columns = {"time": time + 5 * bus, "id": bus, "x": x, "y": y, "class": names[route]}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def test_routes_are_told_apart_with_no_training():
    def error(*tables):
        return tmnlite.evaluate(MODEL, tables[0], history=tables[1])["ade"]

    tables = fork(12, 1), fork(80, 0)
    assert error(*tables) < 0.6 * error(*(table.drop(columns="class") for table in tables))


@pytest.mark.parametrize("unknown", [0, 1])
def test_an_unknown_class_is_like_none(unknown):
    tables = [fork(3, 1), fork(30, 0)]
    plain = [table.drop(columns="class") for table in tables]
    tables[unknown]["class"] = None
    ours, theirs = (MODEL.predict(now, at=7, history=past) for now, past in (tables, plain))
    assert_allclose(ours.position, theirs.position, atol=1e-9)


def test_classes_reach_saved_memories_and_streams_whether_numbers_or_text(tmp_path):
    model = tmnlite.Precedent(OBSERVE, HORIZON, holdout=0, batch=512)
    model.fit(fork(30, 0, ("7", "8")), epochs=1, out=tmp_path / "model.npz", progress=False)
    loaded, table = tmnlite.load(tmp_path / "model.npz"), fork(8, 1, (7.0, 8.0))
    stream = loaded.stream()
    for time, frame in table.query("time <= 36").groupby("time"):
        extra = {"class": frame["class"].astype(int)}
        live = stream.update(time, frame["id"], frame[["x", "y"]], extra=extra)
        if time == 20:
            stream.save(tmp_path / "stream.npz")
            stream = loaded.stream(restore=tmp_path / "stream.npz")
    expected = model.predict(fork(8, 1, ("7", "8")), at=36).position
    assert_allclose(live.position, expected, atol=1e-4)
    assert np.abs(model.predict(table.drop(columns="class"), at=36).position - expected).max() > 0.1


def test_any_column_can_be_named_as_the_class(tmp_path):
    table = fork(4, 0)
    table.rename(columns={"class": "route"}).to_csv(tmp_path / "buses.csv", index=False)
    extra = tmnlite.read(tmp_path / "buses.csv", columns="class=route").extra
    assert list(extra["class"]) == list(extra["route"]) == list(table["class"])
    assert not tmnlite.Tracks.from_frame(table, columns="class=").extra
