"""The benchmarks' splits, made from the publishers' files, against the ready-made tables."""

import pandas as pd
import pytest

from benchmarks import splits


@pytest.mark.parametrize("name", splits.RECIPES)
def test_a_rebuilt_split_has_the_ready_made_rows(name, data_dir):
    tables, _ = splits.rebuilt(name)
    assert tables
    for part, made in tables.items():
        ready = pd.read_csv(data_dir / f"splits/{name}_{part}.csv")
        if name == "edinburgh":  # the ready-made table lacks each track's last row on the third day
            last = made["time"] == made.groupby("id")["time"].transform("max")
            made = made[~(last & (made["scene"] == 2))]
        assert splits.differences(made, ready) == (0, 0)
        assert splits.differences(made.iloc[:-1], ready) == (0, 1)


def test_the_ready_made_split_stands_in_for_missing_files(tmp_path, monkeypatch, capsys):
    (tmp_path / "splits").mkdir()
    for part in splits.PARTS:
        (tmp_path / f"splits/dut_{part}.csv").write_text(
            f"time,id,x,y\n0,{part},0,0\n1,{part},1,0\n"
        )
    monkeypatch.setenv("TMNLITE_DATA", str(tmp_path))
    assert [tracks.ids[0] for tracks in splits.load("dut")] == ["train", "test"]
    assert "lacks 17 scenes" in capsys.readouterr().out
