"""What names and shapes suggest is checked against the motion, and what is guessed is said."""

import datetime
import re

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tmnlite import InputError, Tracks, read

STEPS = np.arange(30)


def walkers(count=4):
    """In order of time. Each goes its own way, far from the others."""
    time, who = STEPS.repeat(count), np.tile(np.arange(count), len(STEPS))
    x, y = 100.5 * (who + 1) + time * np.cos(who), 70.25 * (who % 3 + 1) + time * np.sin(who)
    return pd.DataFrame({"time": time, "id": who + 11, "x": x, "y": y})


@pytest.fixture
def load(tmp_path, caplog):
    def load(table, header=True, **options):
        caplog.set_level("INFO")
        table.to_csv(tmp_path / "a.csv", index=False, header=header)
        return read(tmp_path / "a.csv", **options)

    return load


def test_a_layout_with_no_header_is_announced(load, caplog):
    assert len(load(walkers(), header=False)) == 4
    assert "taken as time, id, x, y (--format eth)" in caplog.text
    assert "other columns" not in caplog.text


@pytest.mark.parametrize("order", ["x y id time", "time x y id", "id x y time"])
@pytest.mark.parametrize("digits", [0, 3])
def test_a_layout_whose_tracks_make_no_sense_is_refused(load, order, digits):
    table = walkers().assign(x=lambda t: 7 * t["x"] + 60 * np.sin(t["time"])).round(digits)
    with pytest.raises(InputError, match="no header make no sense.*--columns"):
        load(table[order.split()], header=False)
    numbered = {role: n for n, role in enumerate(order.split(), 1)}
    assert len(load(table[order.split()], header=False, columns=numbered)) == 4


@pytest.mark.parametrize("every", [1, 6])
def test_an_id_that_is_a_place_in_each_message_gives_way(load, caplog, every):
    table = walkers().rename(columns={"id": "bus_id"}).assign(route_id=3)
    tracks = load(table.assign(id=(table["bus_id"] + table["time"] // every) % 4))
    assert tracks.ids.tolist() == [11, 12, 13, 14] and "'bus_id' is taken as id" in caplog.text


def test_a_sound_id_stays_beside_finer_ones(load):
    table = walkers()
    table = table.assign(trip_id=table["id"] * 10 + table["time"] // 10, cell_id=table["x"] // 3)
    assert load(table).ids.tolist() == [11, 12, 13, 14]


def test_a_clock_comes_before_a_count_of_frames_unless_it_fits_worse(load):
    table = walkers().rename(columns={"time": "frame_id"})
    assert load(table.assign(timestamp_ms=40 * table["frame_id"])).step == 40
    for poor in (table["frame_id"] // 10, np.nan, "unknown"):
        tracks = load(table.assign(timestamp=poor))
        assert (tracks.step, len(tracks.time)) == (1, 120)


def test_frames_that_begin_again_give_way_to_a_clock_that_does_not(load, caplog):
    table = walkers().rename(columns={"time": "Frame"})
    table = table.assign(Wall_Time=50 * table["Frame"], length=4.5)
    later = table.assign(Wall_Time=table["Wall_Time"] + 10**6, x=table["x"] + 9, length=5.5)
    tracks = load(pd.concat([table, later]))
    assert (tracks.step, len(tracks.time)) == (50, 240) and "'Wall_Time' is taken" in caplog.text
    with pytest.raises(InputError, match="--columns time=Wall_Time"):
        load(pd.concat([table, later]), columns="time=Frame")


@pytest.mark.parametrize("extra", [[7, 40, 64], np.arange(3, 50, 6), [4, 17, 29, 100.5]])
def test_extra_rows_do_not_shorten_the_step(extra):
    time = np.sort(np.append(6.0 * STEPS, extra))
    assert Tracks.from_frame(pd.DataFrame({"time": time, "x": time, "y": 1})).step == 6


@pytest.mark.parametrize(
    ("name", "step", "written"),
    [
        ("date", "1D", "%Y%m%d"),
        ("time", "6h", "%Y%m%d%H"),
        ("time", "20min", "%Y%m%d%H%M"),
        ("date", "6h", 8),
        ("time", "1s", 6),
        ("Date (dd/mm/yyyy)", "1s", "%d/%m/%Y %H:%M:%S"),
    ],
)
def test_dates_written_as_numbers_or_in_a_stated_order(load, name, step, written):
    dates = pd.date_range("2029-11-03", periods=30, freq=step)
    days = (dates - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    column = dates.strftime(written) if isinstance(written, str) else days.round(written)
    tracks = load(pd.DataFrame({name: column, "x": STEPS, "y": 1}))
    assert tracks.to_frame()["time"].tolist() == dates.tolist()


@pytest.mark.parametrize(
    "time", [45000 + STEPS / 30, 45000 + STEPS / 1000, 1901011200 + STEPS // 2]
)
def test_numbers_that_only_resemble_dates_stay_numbers(load, time):
    assert load(pd.DataFrame({"update_time": time, "x": 2, "y": 1})).clock.kind == "number"


def test_a_date_of_no_known_form_is_asked_about(load):
    table = pd.DataFrame({"date": [97013118, 97020100], "x": [1, 2], "y": 1})
    with pytest.raises(InputError, match="line 2.*--date-format"):
        load(table)
    assert load(table, date_format="%y%m%d%H").step == 6 * 3600


def test_a_day_counted_by_a_spreadsheet_takes_its_time(load):
    table = pd.DataFrame({"date": [47000, 47001], "time": ["23:59:59", "0:00:00"], "x": 1, "y": 1})
    assert load(table).step == 1


def test_a_fault_in_the_clock_is_named_though_there_are_frames(load):
    table = walkers().assign(frame=lambda t: t["time"]).astype({"time": object})
    table.loc[50, "time"] = "late"
    with pytest.raises(InputError, match="line 52, column 'time'"):
        load(table)


def test_danish_ships_have_the_day_first(load):
    table = pd.DataFrame({"# Timestamp": [f"02/04/2025 10:00:0{n}" for n in range(3)]})
    tracks = load(table.assign(**{"Type of mobile": "Class A"}, MMSI=9, Latitude=55, Longitude=11))
    assert tracks.to_frame()["time"][0] == pd.Timestamp("2025-04-02 10:00")


def test_a_workbook_with_real_dates_and_times(tmp_path):
    when = pd.date_range("2025-06-01 23:59:58", periods=4, freq="s")
    days = [datetime.datetime(one.year, one.month, one.day) for one in when]
    table = pd.DataFrame({"date": days, "time": when.time, "x": range(4), "y": 1})
    table.to_excel(tmp_path / "a.xlsx", index=False)
    assert read(tmp_path).to_frame()["time"].tolist() == when.tolist()


@pytest.mark.parametrize("absent", [0, -1, np.inf, "#DIV/0!"])
def test_an_absent_agent_has_no_place(load, absent):
    table = walkers().astype({"x": object, "y": object})
    gone = (table["id"] == 12) & (table["time"] >= 25)
    table.loc[gone, ["x", "y"]] = absent
    assert_frame_equal(load(table).to_frame(), load(walkers()[~gone]).to_frame())


def test_an_agent_may_stand_at_the_origin_or_pass_through_it(load):
    table = walkers()
    table.loc[table["id"] == 11, ["x", "y"]] = 0
    table.loc[table["id"] == 12, ["x", "y"]] = np.column_stack([STEPS - 5, STEPS - 5])
    assert len(load(table).time) == 120


def test_a_folder_with_a_file_of_no_fixes_and_one_about_the_data(tmp_path):
    for name, place in {"a": 50 + STEPS / 1000, "b": 999, "meta_data": 50}.items():
        table = pd.DataFrame({"time": STEPS, "id": name, "lat": place, "lon": place})
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    tracks = read(tmp_path, join=True)
    assert (tracks.ids.tolist(), tracks.repairs["missing_fixes"]) == (["a"], 30)


def test_parquet_keeps_long_ids_and_the_columns_in_its_folders(tmp_path):
    import pyarrow.parquet

    ids = [None, *(2**61 + walkers()["id"][1:]).tolist()]
    table = pyarrow.table(dict(walkers().drop(columns="id")) | {"id": ids})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert sorted(read(tmp_path / "a.parquet").ids) == [2**61 + n for n in (11, 12, 13, 14)]
    with pytest.raises(InputError, match="too long for a float"):
        read(table.to_pandas())
    walkers().to_parquet(tmp_path / "parts", partition_cols=["id"])
    assert_frame_equal(read(tmp_path / "parts").to_frame(), read(walkers()).to_frame())


def test_gpx_names_its_own_encoding(tmp_path):
    point = '<trkseg><trkpt lat="4" lon="2"><time>2024-03-14T12:00:00Z</time></trkpt></trkseg>'
    tracks = "".join(f"<trk><name>{name}</name>{point}</trk>" for name in ("Zoë", "Noël"))
    text = f'<?xml version="1.0" encoding="ISO-8859-1"?><gpx xmlns="urn:gpx">{tracks}</gpx>'
    (tmp_path / "a.gpx").write_text(text, "latin-1")
    assert read(tmp_path).ids.tolist() == ["Zoë", "Noël"]


def test_a_header_above_rows_that_are_nearly_empty(load):
    table = pd.concat([pd.DataFrame({"time": range(-120, 0)}), walkers()])
    table.columns = ["timestep_time", "vehicle_id", "vehicle_x", "vehicle_y"]
    assert len(load(table).time) == 120


def test_wide_tables_are_sent_to_the_manual_whose_recipes_work(tmp_path, pytestconfig, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wide = walkers().pivot(index="time", columns="id")
    wide.swaplevel(axis=1).rename_axis(None).to_csv("two_headers.csv")
    wide.set_axis([f"{axis}_{who}" for axis, who in wide], axis=1).to_csv("suffixes.csv")
    points = [f"POINT ({x} {y})" for x, y in walkers()[["x", "y"]].to_numpy()]
    walkers()[["time", "id"]].assign(geometry=points).to_csv("points.csv", index=False)
    for name in ("two_headers", "suffixes", "points"):
        with pytest.raises(InputError, match="needs reshaping.*stack and wide_to_long"):
            read(f"{name}.csv")
    page = (pytestconfig.rootpath / "docs/formats.md").read_text()
    made = {}
    exec(re.search(r"## Reshaping.*?```py\n(.*?)```", page, re.DOTALL)[1], made)
    for name in ("stacked", "long", "split"):
        assert read(made[name]).position == pytest.approx(read(walkers()).position)
