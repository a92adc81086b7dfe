"""`tmnlite stream`, as a user runs it."""

import io
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scenes import trained, walkers

import tmnlite
from tmnlite.cli import main
from tmnlite.cli.live import Feed
from tmnlite.data.readers.rows import Options

PRETRAINED = ["stream", "pretrained", "--observe", "4", "--horizon", "3"]


@pytest.fixture
def piped(monkeypatch, capsys):
    def run(text, *command, status=0):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert main(list(map(str, command))) == status
        out, err = capsys.readouterr()
        return pd.read_csv(io.StringIO(out)) if out else None, err

    return run


def test_each_step_is_forecast_once_and_a_restart_changes_nothing(piped, tmp_path):
    table, model, state = walkers(agents=3), tmp_path / "model.npz", tmp_path / "state.npz"
    trained("tmn").save(model)
    whole, _ = piped(table.to_csv(index=False), "stream", model)
    assert len(whole) == 4 * len(table)
    batch = trained("tmn").predict(table, at=12).to_frame()
    assert_allclose(
        whole.query("issued == 12")[["time", "x", "y"]], batch[["time", "x", "y"]], 1e-4
    )

    first, _ = piped(table.query("time < 9").to_csv(index=False), "stream", model, "--state", state)
    rest, _ = piped(table.query("time >= 9").to_csv(index=False), "stream", model, "--state", state)
    pd.testing.assert_frame_equal(pd.concat([first, rest], ignore_index=True), whole)


def test_a_feed_of_ships_is_read_as_a_file_is_and_no_line_stops_it(piped):
    step, ship = np.divmod(np.arange(40), 4)
    table = pd.DataFrame({"BaseDateTime": pd.to_datetime(1_700_000_000 + 60 * step, unit="s")})
    table = table.assign(MMSI=ship, LAT=40 + ship / 100 + step * 10 / 3600, LON=-74.0, SOG=10.0)
    table = table.assign(COG=0.0, **{"class": "=ferry"})
    lines = table.to_csv(index=False).splitlines()
    wild = lines[22].replace("2023", "2031")
    lines[23:23] = ["1,2", 'a "quote', lines[5] + ",7,8", lines[22].replace("-74.0", "west"), wild]
    found, said = piped("\r\n".join(lines), *PRETRAINED)
    assert found["issued"].nunique() == 9 and len(found) == 36 * 3
    assert "1 wild times" in said and "4 unreadable lines" in said
    batch = tmnlite.pretrained(4, 3).predict(table).to_frame()
    assert_allclose(found["latitude"].tail(12), batch["latitude"], rtol=0, atol=1e-6)
    assert found["time"].iloc[-1] == str(batch["time"].iloc[-1]) and set(found["class"]) == {
        "'=ferry"
    }


def test_the_modes_and_the_counts_outlast_a_restart_and_a_change_of_step(piped, tmp_path):
    command = *PRETRAINED, "--state", tmp_path / "state.npz"
    piped("time,id,x,y\n0,a,0,0\n1,a,1,0\n1,a,1,0\n", *command, "--modes", 2)
    found, said = piped("time,id,x,y\n" + "".join(f"{t},a,{t},0\n" for t in (6, 11, 16)), *command)
    assert found["time"].iloc[-1] == 31 and found["mode"].iloc[-1] == 1
    assert "left out: 1 repeated times" in said


@pytest.mark.parametrize("heights", [["5", "", "", ""], ["", "5", "5", "5"]])
def test_the_first_rows_settle_whether_there_is_a_z(heights):
    feed = Feed("time,id,x,y,z", Options())
    rows = [feed.read([f"{time},a,{time},7,{z}"]) for time, z in enumerate(heights)]
    assert [row["position"][0, 2:].tolist() for row in rows] == [[5] if heights[0] else []] * 4


def test_a_new_scene_starts_time_again(piped):
    table = pd.concat(walkers(agents=1).head(5).assign(scene=name) for name in ("hall", "yard"))
    found, _ = piped(table.to_csv(index=False), *PRETRAINED)
    assert found.groupby("scene")["observed"].sum().to_dict() == {"hall": 39, "yard": 42}


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "no rows"), ("0,1,2,3\n", "header"), ("time,id,x\n0,1,2\n", "no column for y")],
)
def test_what_is_no_table_is_refused(piped, text, message):
    assert message in piped(text, *PRETRAINED, status=2)[1]


def test_it_answers_while_the_pipe_is_open_and_saves_when_killed(tmp_path):
    command = [sys.executable, "-m", "tmnlite", *PRETRAINED, "--state", tmp_path / "state.npz"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"time,id,x,y\n0,a,0,0\n1,a,1,0\n2,a,2,0\n")
        process.stdin.flush()
        lines = [process.stdout.readline() for _ in range(7)]
        process.terminate()
        assert lines[-1].startswith(b"0,2,5,a,") and process.wait() == -signal.SIGTERM
    stream = tmnlite.pretrained(4, 3).stream(restore=tmp_path / "state.npz")
    assert stream.update(3, ["a"], [[3, 0]]).observed.length.tolist() == [4]
