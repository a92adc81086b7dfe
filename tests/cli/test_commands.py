import io
import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scenes import HORIZON, straight, trained, walkers

import tmnlite
from tmnlite.cli import main
from tmnlite.models import Forecaster
from tmnlite.training.loop import Run

TRAIN = "train walk.csv --model tmn --observe 5 --horizon 4 --epochs 1"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder that holds tracks and a model. Gives stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    walkers().to_csv("walk.csv", index=False)
    trained("tmn").save("tmn.npz")

    def run(line, status=0):
        capsys.readouterr()
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


def test_help_imports_no_library():
    line = [sys.executable, "-X", "importtime", "-m", "tmnlite", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "evaluate" in done.stdout and "argparse" in done.stderr
    assert "numpy" not in done.stderr


def test_train_predict_and_evaluate_agree_with_the_api(run, tmp_path):
    run(f"{TRAIN} --set hidden=8 batch=4 --set levels=2 --seed 3 --out m.npz --plot curve.png")
    model, tracks = tmnlite.load("m.npz"), tmnlite.read("walk.csv")
    assert (model.seed, model.settings.hidden, model.settings.levels) == (3, 8, 2)

    run("predict m.npz walk.csv --at 20 --history walk.csv --out next.csv --plot next.png")
    expected = model.predict(tracks, at=20, history=tracks).to_frame()
    pd.testing.assert_frame_equal(pd.read_csv("next.csv"), expected)

    printed = run("evaluate m.npz walk.csv --stride 2 --max-windows 3 --json --plot scores.png").out
    assert json.loads(printed) == tmnlite.evaluate(model, tracks, stride=2, max_windows=3)
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_edges_from_simulation_to_score(run, tmp_path):
    run("simulate particles --count 6 --seed 1 --out p.csv")
    trained("locs").save("locs.npz")
    run("predict locs.npz p.csv --samples 2 --out f.csv --edges e.csv --edges-plot e.png")
    assert len(pd.read_csv("f.csv")) == 6 * 3 * 2 * HORIZON
    assert list(pd.read_csv("e.csv"))[:5] == ["scene", "time", "sender", "receiver", "type"]
    scores = json.loads(run("evaluate locs.npz p.csv --edges p_edges.csv --json").out)
    assert 0 <= scores["edge_f1"] <= 1 and 0 <= scores["edge_f1_causal"] <= 1
    assert (tmp_path / "e.png").exists()


def test_inspect_counts_before_repair(run):
    straight([0, 1, 1, 3, 4, 50, 51]).rename(columns={"x": "east"}).to_csv("odd.csv", index=False)
    summary = json.loads(run("inspect odd.csv --columns x=east --json").out)
    assert [summary[key] for key in ("rows", "tracks", "scenes", "step")] == [7, 1, 1, 1]
    repairs = summary["repairs"]
    assert [repairs[key] for key in ("repeated_times", "filled_steps", "long_gaps")] == [1, 1, 1]
    assert "1 long gaps" in run("inspect odd.csv --columns x=east").out


def test_convert_keeps_rows_or_resamples_them(run):
    straight([0, 1, 2, 3, 7, 8, 9, 10]).to_csv("line.csv", index=False)
    for options, expected in [
        ("", [0, 1, 2, 3, 7, 8, 9, 10]),
        ("--step 2", [0, 2, 8, 10]),
        ("--points 3", [0, 5, 10]),
    ]:
        run(f"convert line.csv --out clean.csv {options}")
        assert pd.read_csv("clean.csv")["x"].tolist() == expected


def test_a_given_graph_is_attached_and_written_back(run):
    pd.DataFrame({"sender": ["w1"], "receiver": ["w0"]}).to_csv("graph.csv", index=False)
    run("convert walk.csv --graph graph.csv --out clean.csv")
    assert pd.read_csv("clean_edges.csv").to_numpy().tolist() == [["w1", "w0", 1]]
    assert "also an input" in run("convert walk.csv --graph graph.csv --out graph.csv", 2).err


def test_no_file_that_is_read_from_a_folder_is_written_over(run, tmp_path):
    (tmp_path / "data/day").mkdir(parents=True)
    (tmp_path / "data/index.csv").write_text("day,weather\nMonday,fine\n")
    walkers().to_csv("data/day/a.csv", index=False)
    assert "also an input" in run("convert data --out data/day/a.csv", 2).err
    walkers().to_parquet("parts", partition_cols=["id"], basename_template="{i}.parquet")
    assert "also an input" in run("convert parts --out parts/id=w0/0.parquet", 2).err
    for _ in range(2):  # a saved forecast is no input
        run("predict tmn.npz data/day --out data/day/next.csv")


def test_compare(run, tmp_path):
    line = "compare walk.csv --test walk.csv --models tmn,lstm --observe 5 --horizon 4 --epochs 1"
    runs = json.loads(run(f"{line} --seeds 2 --json --plot table.png").out)
    assert [f"{one['model']} {one['seed']}" for one in runs] == [
        "tmn 0",
        "tmn 1",
        "lstm 0",
        "lstm 1",
    ]
    assert all(one["train_seconds"] > 0 for one in runs) and (tmp_path / "table.png").exists()
    ade = [one["ade"] for one in runs[:2]]
    assert f"{np.mean(ade):#.4g} ± {np.std(ade, ddof=1):#.2g}" in run(f"{line} --seeds 2").out


def test_irregular_flights_come_back_in_degrees_feet_and_dates(run):
    table = walkers("irregular", dimensions=3)
    flights = {
        "timestamp": pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(5 * table["time"], "s"),
        "icao24": table["id"],
        "latitude": 48 + table["y"] / 1000,
        "longitude": 2 + table["x"] / 1000,
        "altitude": 9000 + 10 * table["z"],
    }
    pd.DataFrame(flights).to_csv("adsb.csv", index=False)
    data = "adsb.csv --altitude-unit ft"
    run(f"train {data} --model tmn --observe 5 --horizon 4 --epochs 1 --out m.npz")
    assert "errors in m" in run(f"evaluate m.npz {data}").out
    run(f"predict m.npz {data} --at 2024-03-01T00:02:00 --out next.csv")
    forecast = pd.read_csv("next.csv")
    assert forecast["time"].str.startswith("2024-03-01 00:02").all()
    assert forecast["latitude"].between(47.9, 48.1).all()
    assert forecast["altitude"].between(8500, 9500).all()


def test_ctrl_c_says_how_to_carry_on(run, monkeypatch):
    def interrupted(_, save_checkpoint, *__):
        save_checkpoint()
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "train", interrupted)
    assert "--resume" in run(f"{TRAIN} --out m.npz", status=130).err
    assert tmnlite.load("m.npz").name == "tmn"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("inspect missing.csv", "missing.csv"),
        ("inspect walk.csv --step 0", "step must"),
        ("inspect walk.csv --plot tracks.doc", ".png"),
        ("convert walk.csv --out walk.csv", "also an input"),
        ("convert . --out ./walk.csv", "also an input"),
        ("simulate airport --out a.csv --count 0", "count must"),
        ("train walk.csv --model tmn --out m.npz", "--observe"),
        (f"{TRAIN} --out nowhere/m.npz", "cannot write"),
        (f"{TRAIN} --out m.npz --plot nowhere/curve.png", "cannot write"),
        (f"{TRAIN} --out m.png --plot m.png", "two outputs"),
        (f"{TRAIN} --out m.npz --set hiden=3", "did you mean hidden"),
        (f"{TRAIN} --out m.npz --set hidden", "NAME=VALUE"),
        (f"{TRAIN} --out m.npz --set seed=1", "--seed"),
        (f"{TRAIN} --out m.npz --minutes soon", "minutes must"),
        ("predict tmn.npz walk.csv --out tmn.npz", "also an input"),
        ("predict walk.csv walk.csv --out f.csv", "not a tmnlite model"),
        ("predict tmn.npz walk.csv --out f.csv --at noon", "not a time"),
        ("predict tmn.npz walk.csv --out f.csv --at -5", "no agent is present"),
        ("predict tmn.npz walk.csv --out f.csv --samples 2", "cannot draw samples"),
        ("predict tmn.npz walk.csv --out f.csv --edges e.csv", "infers no edges"),
        ("predict tmn.npz walk.csv --out f.csv --modes 2", "only one mode"),
        ("predict tmn.npz walk.csv --out f.csv --level 90", "level must"),
        ("predict tmn.npz walk.csv --out f.geojson", "needs latitude"),
        ("predict tmn.npz walk.csv --out f.csv --precedents p.csv", "reads no precedents"),
        ("predict tmn.npz walk.csv --out f.csv --agents w1", "needs --plot"),
        ("predict pretrained walk.csv --out f.csv", "needs --horizon"),
        ("evaluate tmn.npz walk.csv --stride 0", "stride must"),
        ("evaluate tmn.npz walk.csv --by kind", "unknown column"),
        ("evaluate tmn.npz walk.csv --errors walk.csv", "also an input"),
        ("compare walk.csv --test walk.csv --models tmn,lsmt --observe 5 --horizon 4", "mean lstm"),
    ],
)
def test_a_mistake_gets_one_line_and_touches_no_file(run, tmp_path, line, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    printed = run(line, status=2)
    *notices, error = printed.err.splitlines()
    assert error.startswith("tmnlite: error: ") and message in error
    assert not printed.out and len(notices) <= 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_attention_is_drawn_or_refused_before_anything_is_written(run, tmp_path):
    trained("lstm").save("lstm.npz")
    draw = "walk.csv --at 30 --out next.csv --attention-plot tree.png"
    assert "only for a tmn" in run(f"predict lstm.npz {draw}", 2).err
    assert "no agent 'w9'" in run(f"predict tmn.npz {draw} --agent w9", 2).err
    assert "--attention-plot" in run("predict tmn.npz walk.csv --out next.csv --agent w9", 2).err
    assert not (tmp_path / "next.csv").exists()
    run(f"predict tmn.npz {draw} --agent w7 --history walk.csv")
    assert (tmp_path / "tree.png").exists() and (tmp_path / "next.csv").exists()


def test_history_none_starts_with_an_empty_memory(run):
    run("predict tmn.npz walk.csv --history none --out next.csv")
    expected = tmnlite.load("tmn.npz").predict("walk.csv").to_frame()
    pd.testing.assert_frame_equal(pd.read_csv("next.csv"), expected)


def test_regions_groups_and_errors_agree_with_the_api(run):
    walkers(agents=30).assign(kind=lambda t: t["id"].str[-1]).to_csv("kinds.csv", index=False)
    model = tmnlite.load("tmn.npz")
    run("predict tmn.npz kinds.csv --level 0.8 --horizon 2 --out next.csv")
    expected = model.predict("kinds.csv", level=0.8, horizon=2).to_frame()
    pd.testing.assert_frame_equal(pd.read_csv("next.csv"), expected, check_dtype=False)

    printed = run("evaluate tmn.npz kinds.csv --level 0.8 --by kind --errors each.csv --json").out
    scores = tmnlite.evaluate(model, "kinds.csv", level=0.8, by="kind")
    assert json.loads(printed) == scores and list(scores["groups"]) == list("0123456789")
    pd.testing.assert_frame_equal(pd.read_csv("each.csv"), scores.errors, check_dtype=False)


def test_a_saved_model_is_trained_further_in_its_own_place(run):
    run("train walk.csv --from tmn.npz --out tmn.npz --epochs 1 --set holdout=0")
    model, before = tmnlite.load("tmn.npz"), trained("tmn")
    assert (model.name, model.observe, model.horizon, model.settings.hidden) == ("tmn", 5, 4, 8)
    assert not np.array_equal(model.params.values, before.params.values)


def test_a_model_no_better_than_constant_velocity_is_saved_with_status_3(run, monkeypatch):
    def fit(model, *args, **options):
        Forecaster.fit(model, *args, **options).beats_constant_velocity = False

    monkeypatch.setattr(tmnlite.TMN, "fit", fit)
    assert "wrote m.npz" in run(f"{TRAIN} --out m.npz", status=3).err


def test_a_console_that_lacks_a_letter_still_gets_the_scores(run, monkeypatch):
    walkers().assign(kind="歩行者").to_csv("kinds.csv", index=False)
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1251"))
    assert main(["inspect", "kinds.csv"]) == 0
    assert main(["evaluate", "tmn.npz", "kinds.csv", "--by", "kind"]) == 0
    assert rb"\u6b69" in console.buffer.getvalue()


def test_the_pretrained_model_gives_modes_and_regions_and_explains_itself(run, tmp_path):
    line = "predict pretrained walk.csv --horizon 4 --at 40 --modes 3 --level 0.8 --out next.csv"
    run(f"{line} --agent w8 --precedents why.csv --attention-plot why.png")
    model = tmnlite.pretrained(None, 4)
    expected = model.predict("walk.csv", at=40, modes=3, level=0.8).to_frame()
    pd.testing.assert_frame_equal(pd.read_csv("next.csv"), expected, check_dtype=False)
    explained = model.explain("walk.csv", at=40, agent="w8")
    assert pd.read_csv("why.csv")["id"].tolist() == explained["id"].tolist() != []
    assert (tmp_path / "why.png").exists()
