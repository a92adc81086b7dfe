"""Track tables as people save them: the clean file's result, or a message with the cause."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tmnlite import InputError, Tracks, read
from tmnlite.data import readers
from tmnlite.data.readers import rows

CLEAN = "time,id,x,y\n999,a,1.5,-2.25\n999,b,1200.5,0\n1000,a,1.75,-2.5\n1000,b,1201,0.125\n"
BODY = CLEAN.partition("\n")[2]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def load(tmp_path):
    def load(text, name="tracks.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / name, **options)

    return load


def test_a_clean_table(load):
    tracks = load(CLEAN)
    assert tracks.ids.tolist() == ["a", "b"]
    assert tracks.start.tolist() == [0, 2, 4]
    assert tracks.time.tolist() == [999, 1000, 999, 1000]
    assert tracks.position.tolist() == [[1.5, -2.25], [1.75, -2.5], [1200.5, 0], [1201, 0.125]]
    assert (tracks.step, tracks.source_rows, len(tracks)) == (1, 4, 2)
    assert not any(tracks.repairs.values())


SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padding": CLEAN.replace(",", " , "),
    "padding and quotes": CLEAN.replace(",a,", ', "a", '),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands": CLEAN.replace("1000", '"1,000"').replace("1200.5", '"1,200.5"'),
    "German thousands": GERMAN.replace("1000", "1.000").replace("120", "1.20"),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Walkers: time, x and y, March 2024,,,\n\n" + CLEAN,
    "title with known names": "scene time id x y of each pedestrian\n" + CLEAN,
    "title of two lines": '"Walkers\nin March",,,\n' + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "total": CLEAN + "Total,,2404.75,-4.625\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": "time,id,x,y\n" + BODY.replace("\n", ",,\n"),
    "a note at the side": CLEAN.replace("\n", ",\n").replace("25,\n", "25,checked\n"),
    "indented": CLEAN.replace(",", " ").replace("\n", " \n \n  "),
    "empty first column": "," + CLEAN.replace("\n", "\n,"),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "no header": BODY,
    "no header under a title": "Walkers in March\n" + BODY,
    "other names": "Frame,Track_ID,X (m),pos_y\n" + BODY,
    "a row of units": "time,id,x,y\ns,,m,m\n" + BODY,
    "several header rows": "T,ID,POSITION_X,POSITION_Y\nT,Track,X,Y\n,,(µm),(µm)\n" + BODY,
    "units after slashes": "# x y z are in m\n# frame id x/m y/m\n" + BODY.replace(",", "\t"),
    "qualified names": "GPS Time,user_id,Local_X,Local_Y\n" + BODY,
    "an id of any name": "time,who,x,y\n" + BODY,
    "no header under a preamble": "A logger\n0,1,2\nMarch\n" + BODY,
    "typeset minus": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("variant", SAVED)
def test_as_saved(load, variant):
    tracks = load(SAVED[variant])
    assert_frame_equal(tracks.to_frame(), load(CLEAN).to_frame())
    assert tracks.source_rows == 4


def test_gzipped(load):
    tracks = load(gzip.compress(GERMAN.encode()), "tracks.csv.gz")
    assert_frame_equal(tracks.to_frame(), load(CLEAN).to_frame())
    with pytest.raises(InputError, match="tracks.csv.gz"):
        load(gzip.compress(CLEAN.encode())[:-20], "tracks.csv.gz")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("time,id,x,y\n", "no rows"),
        ("some words\nand more\n", "neither a header"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ((CLEAN + "1001,\xe9,1,2\n").encode("latin-1"), "UTF-8"),
        ("title\n\n" + CLEAN.replace("1.75", "oops"), "line 6, column 'x': 'oops'"),
        (CLEAN.replace("1.75", "1e99"), "line 4, column 'x': '1e.99'"),
        (CLEAN.replace("1.75", "1,75"), "line 4 has 5 cells"),
        (CLEAN.replace(".", ","), "line 2 has 6 cells"),
        (CLEAN.replace("1.75", '"1.75'), "line 4 has a quotation mark"),
        ("time id x y speed\n0 a 1 2 5\n1 a 3 5\n", "line 3 has 4 cells"),
        ('time,id,x,y\n0,a,"1,234",2\n', "line 2, column 'x'.*--decimal"),
        ("when,who,across,up\n" + BODY, "--columns time=NAME,x=NAME,y=NAME"),
        ("time,x,y\n0,0,0\n0,5,5\n1,1,0\n1,5,6\n", "--columns id=NAME"),
        ("time,id,x,x,y\n0,a,1,2,3\n", "could each be x"),
        ("1,2024-03-14 12:00:00,116.5,39.9\n", "no header.*longitude=3"),
        ("0,1,2,3,4\n", "5 columns with no header"),
        ("time,id,x,y,heading\n0,a,0,0,90\n1,a,0,1,90\n", "heading_degrees"),
        ("time,id,x,y\n0,a,,1\n", "empty cell.*position"),
    ],
)
def test_refusals_name_the_file_and_the_cause(load, text, message):
    with pytest.raises(InputError, match=f"tracks.csv: .*{message}"):
        load(text)


@pytest.mark.parametrize(("decimal", "x"), [(".", 1234), (",", 1.234)])
def test_the_decimal_option_settles_a_doubt(load, decimal, x):
    assert load('time,id,x,y\n0,a,"1,234",2\n', decimal=decimal).position[0, 0] == x


def test_one_odd_cell_does_not_change_the_numbers_pandas_had_parsed():
    frame = pd.DataFrame({"time": [0, 1], "id": 0, "x": [1.234, "1.234,5"], "y": 0})
    assert Tracks.from_frame(frame).position[:, 0].tolist() == [1.234, 1234.5]


def test_columns(load):
    clean = load(CLEAN).to_frame()
    mapped = load("when,who,across,up\n" + BODY, columns="time=when,id=WHO,x=across,y=up")
    assert_frame_equal(mapped.to_frame(), clean)
    swapped = load(BODY, columns={"frame": 1, "id": 2, "x": 4, "y": 3})
    assert swapped.position.tolist() == clean[["y", "x"]].to_numpy().tolist()
    assert load("t,id,x,y,z\n0,a,1,2,3\n", columns="z=").dimensions == 2
    for columns, message in [("x=east", "'east'"), ("q=x", "'q' is none"), ("x", "pairs")]:
        with pytest.raises(InputError, match=message):
            load(CLEAN, columns=columns)


def test_headings(load):
    assert load("t,id,x,y,Heading (deg)\n0,a,0,0,90\n").heading == pytest.approx([np.pi / 2])
    angle = np.arange(200) / 10  # radians that are not wrapped
    circle = {"t": angle, "id": 0, "x": np.sin(angle), "y": -np.cos(angle), "heading": angle}
    assert Tracks.from_frame(pd.DataFrame(circle)).heading == pytest.approx(angle)


def test_repairs_are_made_and_counted(load, caplog):
    caplog.set_level("INFO")
    tracks = load("t,id,x,y\n2,a,2,0\n0,a,0,0\n1,a,1,0\n1,a,2,1\n3,a,,0\n4,,1,1\n0,b,NA,1\n")
    assert tracks.position.tolist() == [[0, 0], [1.5, 0.5], [2, 0]]
    assert tracks.repairs == {"incomplete_rows": 3, "unsorted_rows": 1, "repeated_times": 1}
    assert (tracks.source_rows, len(tracks)) == (7, 1)
    assert "3 incomplete rows" in caplog.text


def test_repeated_headings_are_averaged_on_the_circle(load):
    tracks = load("t,id,x,y,heading\n0,a,0,0,3.1\n0,a,0,0,-3.1\n")
    assert tracks.heading == pytest.approx([np.pi])


def test_agents_that_share_an_id_are_not_averaged(load):
    body = "".join(f"{t},0,ped,{t},0\n{t},0,car,{t},9\n" for t in range(12))
    with pytest.raises(InputError, match="'label' tells them apart"):
        load("t,id,label,x,y\n" + body)
    assert load("t,id,label,x,y\n" + body, columns="id=label+id").ids.tolist() == ["ped 0", "car 0"]


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", "07"],
        ["NA", "nan", "None"],
        ["3e4012", "1.10", "1.1"],
        ["=1+1", "@sum", "-x", "+49", "'=quoted", "'plain"],
        ["<gpx", "Zoë", "a,b", 'say "hi"', "$x_1$"],
        ["123456789012345678901", "123456789012345678902"],
        [*map("a{}".format, range(120)), "late and rather long 1", "late and rather long 2"],
        [*map("longer {}".format, range(120)), "longer 1234567", "longer 1234568"],
        [1, 20, -3],
        [1.0, 2.0],
    ],
)
def test_ids_come_back_as_they_went_in(tmp_path, ids):
    frame = pd.DataFrame({"time": 0, "id": ids, "x": range(len(ids)), "y": 0, "note": "=1"})
    Tracks.from_frame(frame).save(tmp_path / "ids.csv")
    tracks = read(tmp_path / "ids.csv")
    assert list(map(repr, tracks.ids)) == list(map(repr, ids))
    assert set(tracks.extra["note"]) == {"=1"}
    written = pd.read_csv(tmp_path / "ids.csv", dtype=str, keep_default_na=False)
    assert not written["note"].str.startswith("=").any()
    assert isinstance(ids[0], int) or not written["id"].str.match("[-=+@]").any()


def test_each_file_is_a_scene_in_natural_order(tmp_path):
    for name in ["10.csv", "2.csv", "README.txt", "2_tracksMeta.csv"]:
        (tmp_path / name).write_text(CLEAN)
    tracks = read([tmp_path, tmp_path / "2.csv"])
    assert (tracks.scene_names.tolist(), tracks.scene.tolist()) == ([2, 10], [0, 0, 1, 1])


def test_files_share_a_scene_unless_their_agents_clash(tmp_path):
    for name, row in {"a": "s,0,p,0,0", "b": "s,1,p,1,1", "c": "s,0,p,5,5"}.items():
        (tmp_path / f"{name}.csv").write_text(f"scene,time,id,x,y\n{row}\n")
    assert read([tmp_path / "a.csv", tmp_path / "b.csv"]).start.tolist() == [0, 2]
    assert read([tmp_path / "a.csv", tmp_path / "c.csv"]).scene_names.tolist() == ["a/s", "c/s"]


def test_files_must_be_of_one_kind(tmp_path):
    (tmp_path / "flat.csv").write_text(CLEAN)
    (tmp_path / "solid.csv").write_text("t,id,x,y,z\n0,a,1,2,3\n")
    with pytest.raises(InputError, match="solid.csv has x, y, z"):
        read(tmp_path)
    with pytest.raises(InputError, match="absent.csv: No such file"):
        read(tmp_path / "absent.csv")


@pytest.mark.parametrize("options", [{"step": 0}, {"step": np.nan}, {"format": "kml"}])
def test_impossible_options(load, options):
    with pytest.raises(InputError, match=next(iter(options))):
        load(CLEAN, **options)


def test_limits(load, monkeypatch):
    with pytest.raises(InputError, match="1,000 columns"):
        load("time,id,x,y" + ",more" * 1000)
    monkeypatch.setattr(rows, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="more than 3 rows"):
        load(CLEAN)
    monkeypatch.setattr(readers, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than"):
        load(CLEAN)


def test_arrays(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 5, 3, 4))
    values[1, :2, 0] = np.nan
    np.save(tmp_path / "scenes.npy", values)
    apart = Tracks.from_arrays(values[..., :2], values[..., 2:])
    for tracks in [apart, Tracks.from_arrays(values), read(values), read(tmp_path / "scenes.npy")]:
        table = tracks.to_frame()
        expected = values[table["scene"], table["time"], table["id"]]
        assert np.array_equal(table[["x", "y", "vx", "vy"]], expected) and len(table) == 28
    assert len(Tracks.from_arrays(values[0, ..., :3])) == 3
    for bad in [values[0, 0], np.zeros((2, 2, 5)), np.full((2, 2, 2), np.inf), [[["a", "b"]]]]:
        with pytest.raises(InputError):
            Tracks.from_arrays(bad)
    np.save(tmp_path / "objects.npy", values.astype(object))
    with pytest.raises(InputError, match="objects.npy"):
        read(tmp_path / "objects.npy")


def test_a_frame_may_be_indexed_and_is_left_unchanged(load):
    table = load(CLEAN).to_frame()
    indexed = table.set_index(["time", "id"])
    before = indexed.copy()
    assert_frame_equal(Tracks.from_frame(indexed).to_frame(), table)
    assert_frame_equal(indexed, before)


def test_reading_a_plain_table_imports_no_library_for_other_jobs(tmp_path, pytestconfig):
    (tmp_path / "tracks.csv").write_text(CLEAN)
    code = "import sys, tmnlite; tmnlite.read(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", code, tmp_path / "tracks.csv"]
    modules = subprocess.check_output(command, text=True, cwd=pytestconfig.rootpath).split()
    assert not {"pyproj", "matplotlib", "openpyxl"} & set(modules)
