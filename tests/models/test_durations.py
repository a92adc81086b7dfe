"""Durations are counted in steps when a model meets its data, and then act as those numbers do."""

import io
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tmnlite
from tmnlite import InputError
from tmnlite.cli import main

SECONDS = 30 * np.arange(40).repeat(3)
BOATS = pd.DataFrame({"id": np.tile([1.0, 2.0, 3.0], 40)}).assign(
    x=lambda t: t["id"] * SECONDS + 5, y=lambda t: 500 * np.sin(SECONDS / 400 + t["id"])
)
DATED = BOATS.assign(time=pd.Timestamp("2025-05-05") + pd.to_timedelta(SECONDS, unit="s"))


@pytest.mark.parametrize(
    ("clock", "minute"),
    [
        ({"time": DATED["time"]}, 60),
        ({"time": 1_746_000_000 + SECONDS}, 60),
        ({"timestamp": 1000 * (1_746_000_000 + SECONDS)}, 60_000),
        ({"time_ms": 1000 * SECONDS}, 60_000),
        ({"Time (h)": SECONDS / 3600}, pytest.approx(1 / 60)),
    ],
)
def test_the_unit_of_time_is_known_from_dates_a_name_or_unix_times(clock, minute):
    assert tmnlite.read(BOATS.assign(**clock), step="1min").step == minute


def test_refusals():
    frames = BOATS.assign(frame=SECONDS)
    with pytest.raises(InputError, match="step is 1min, but .* no known unit"):
        tmnlite.read(frames, step="1min")
    with pytest.raises(InputError, match="horizon is 5min, but .* no known unit"):
        tmnlite.pretrained(horizon="5min").predict(frames)
    for bad in ("soon", "-5min", "0s"):
        with pytest.raises(InputError, match="horizon must be .* a duration such as 20min"):
            tmnlite.Precedent(8, bad)
        with pytest.raises(InputError, match="horizon must be .* a duration such as 20min"):
            tmnlite.pretrained(horizon=bad)


def test_the_pretrained_model_counts_them_for_each_table(caplog):
    caplog.set_level("INFO")
    model = tmnlite.pretrained(horizon=timedelta(minutes=8))
    expected = tmnlite.pretrained(horizon=16).predict(DATED).position
    assert_array_equal(model.predict(DATED).position, expected)
    assert "is taken as 16 steps of 30 s" in caplog.text
    assert_array_equal(model.predict(DATED, horizon="2min").position, expected[:, :4])
    assert model.predict(tmnlite.read(DATED, step="1min")).horizon == 8
    far = tmnlite.pretrained(horizon="2h").predict(DATED)  # 240 steps would be too many
    assert (far.horizon, far.step) == (120, 60)


@pytest.mark.parametrize(("step", "horizon"), [(None, 8), ("1min", 4)])
def test_a_stream_counts_them_as_a_file_does_across_a_restart(tmp_path, step, horizon):
    model = tmnlite.pretrained("3min", "4min", step=step)
    stream = model.stream()
    for number, (time, rows) in enumerate(DATED.head(45).groupby("time")):
        if number in (0, 1, 9):
            stream.save(tmp_path / "state.npz")
            stream = model.stream(restore=tmp_path / "state.npz")
        forecast = stream.update(time, rows["id"], rows[["x", "y"]])
    assert forecast.horizon == horizon
    assert_allclose(forecast.position, model.predict(DATED.head(45)).position, atol=0.05)


def test_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    DATED.to_csv("a.csv", index=False)

    def run(command, status=0):
        assert main(command.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    lengths = "--observe 3min --horizon 4min"
    main(f"train a.csv --model lstm --step 1min {lengths} --epochs 1 --out m.npz".split())
    model = tmnlite.load("m.npz")
    assert (model.observe, model.horizon, model.step) == (3, 4, 60)
    again = tmnlite.models.create("lstm", observe="3min", horizon="4min")
    assert again.fit(DATED, start="m.npz", epochs=1).horizon == 4  # in the saved model's steps
    assert "3 agents, 2 steps of 60" in run("predict m.npz a.csv --horizon 2min --out f.csv").err
    assert "has horizon 4, not 5" in run("evaluate m.npz a.csv --horizon 5min", 2).err
    assert len(tmnlite.compare(["m.npz"], None, DATED, "3min", "4min")) == 1
    run(f"predict pretrained a.csv {lengths} --out f.csv --agent 2 --precedents p.csv")
    assert len(pd.read_csv("f.csv")) == 3 * 8

    feed = BOATS.assign(time_ms=1000 * SECONDS).head(15).to_csv(index=False)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(feed.encode())))
    out, err = run(f"stream pretrained {lengths} --step 1min")
    assert pd.read_csv(io.StringIO(out))["time"].max() == 360_000
    assert err.count("horizon 4min is taken as 4 steps of 60 s") == 1
