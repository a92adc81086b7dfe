"""A copy of remembered tracks must not read its own future, and other tracks keep the memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scenes import straight, walkers

import tmnlite

MODEL, PAST = tmnlite.pretrained(5, 4), walkers(agents=14, seed=1)
CHANGES = {
    "float32": lambda table: table.astype({"x": "float32", "y": "float32"}),
    "rounded": lambda table: table.round({"x": 2, "y": 2}),
    "moved in time": lambda table: table.assign(time=table["time"] + 1000.5),
    "a rounded part": lambda table: table[60:].round(2).assign(time=table["time"] - 7),
}


def errors(table, history):
    return tmnlite.evaluate(MODEL, table, history=history).errors["ade"]


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copy_reads_as_if_the_original_had_not_been_seen(change):
    copy, before = CHANGES[change](PAST), walkers(seed=2).assign(scene="before")
    history = pd.concat([before, PAST.assign(scene="original")])
    assert_allclose(errors(copy, history), errors(copy, before), atol=1e-5)


def test_a_stream_knows_a_copy_across_a_restore(tmp_path):
    copy, stream = CHANGES["rounded"](PAST).query("time <= 30"), MODEL.stream(PAST)
    for time, frame in copy.groupby("time"):
        if time == 30:
            stream.save(tmp_path / "stream.npz")
            stream = MODEL.stream(restore=tmp_path / "stream.npz")
        live = stream.update(time, frame["id"], frame[["x", "y"]])
    tables = (one.to_frame().sort_values(["id", "time"]) for one in (live, MODEL.predict(copy)))
    assert_allclose(*(table[["x", "y"]] for table in tables), atol=1e-4)


def test_rows_that_go_on_from_the_remembered_ones_read_them():
    past, recent = PAST.query("time <= 30"), PAST.query("20 <= time <= 31").round(2)
    ours, alone = (MODEL.predict(recent, history=one).position for one in (past, "none"))
    assert np.abs(ours - alone).max() > 0.01


def test_a_way_that_many_have_gone_exactly_is_no_copy():
    def corner(start):
        return straight(range(20), name=start).assign(
            time=start + np.arange(20), x=np.arange(20).clip(0, 10), y=np.arange(-10, 10).clip(0)
        )

    history = pd.concat(corner(start) for start in range(0, 200, 25))
    assert errors(corner(0.5), history).mean() < 0.7 * errors(corner(0.5), "none").mean()
