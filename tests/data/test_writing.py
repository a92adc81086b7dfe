"""A table is written in the format that its file's name says, or not at all."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pyproj import Geod

from tmnlite import InputError
from tmnlite.data.writing import write_table

TABLE = pd.DataFrame(
    {
        "scene": 0,
        "time": pd.to_datetime(["2024-03-14 12:00:00.0-03:30", "2024-03-14 12:00:00.5-03:30"]),
        "id": ["=1+1", 'a,"b"'],
        "x": [0.3125, np.nan],
        "kind": ["car", None],
    }
)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.zip"])
def test_text_is_read_back_by_pandas(tmp_path, name):
    write_table(TABLE, tmp_path / name)
    separator = "\t" if "tsv" in name else ","
    found = pd.read_csv(tmp_path / name, sep=separator)
    assert found["time"][1] == "2024-03-14 12:00:00.500-03:30"
    assert found["id"].tolist() == ["'=1+1", 'a,"b"']
    assert found["x"][0] == 0.3125 and found.iloc[1, 3:].isna().all()


def test_plain_cells_are_not_quoted(tmp_path):
    write_table(pd.DataFrame({"id": [1.0], "x": -2.5, "kind": "car"}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "id,x,kind\n1.0,-2.5,car\n"


def test_parquet(tmp_path):
    write_table(TABLE, tmp_path / "a.parquet")
    assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), TABLE, check_dtype=False)


def test_a_workbook_holds_no_formula(tmp_path):
    write_table(TABLE.rename(columns={"kind": "=kind"}), tmp_path / "a.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert (sheet["C2"].value, sheet["C2"].data_type, sheet["E1"].data_type) == ("=1+1", "s", "s")
    assert sheet["D2"].value == 0.3125 and sheet["D3"].value is None


def test_geojson_has_a_line_for_each_mode(tmp_path):
    table = pd.DataFrame(
        {
            "scene": 0,
            "time": [1, 2, 1, 2],
            "id": "a",
            "latitude": [10.0, 11, 10, 12],
            "longitude": [178.0, 179, 179, -179],
            "altitude": 1000.0,
            "altitude_unit": "ft",
            "mode": [0, 0, 1, 1],
            "probability": [0.75, 0.75, 0.25, 0.25],
            "radius": [5, 9, 6, np.nan],
            "radius_z": 1000.0,
        }
    )
    write_table(table, tmp_path / "a.geojson")
    first, second = json.loads((tmp_path / "a.geojson").read_text())["features"]
    line = [[178, 10, 304.8], [179, 11, 304.8]]
    assert first["geometry"] == {"type": "LineString", "coordinates": line}
    named = {"scene": 0, "time": [1, 2], "id": "a", "radius_z": 304.8}
    assert second["properties"] == named | {"mode": 1, "probability": 0.25, "radius": [6, None]}
    west, east = second["geometry"]["coordinates"]
    assert (west[-1], east[0]) == ([180, 11, 304.8], [-180, 11, 304.8])


@pytest.mark.parametrize(
    "latitude, longitude, parts", [(50, 8, 1), (-20, 179.99, 2), (89.99, 30, 1), (-89.99, 30, 1)]
)
def test_a_region_in_geojson_is_a_polygon_of_its_true_area(tmp_path, latitude, longitude, parts):
    row = {"scene": 0, "id": "a", "latitude": latitude, "longitude": longitude, "observed": 5}
    write_table(
        pd.DataFrame(row | {"time": [1, 2], "radius": [5e3, np.nan]}), tmp_path / "a.geojson"
    )
    _, disc = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert disc["properties"] == {"scene": 0, "id": "a", "observed": 5, "time": 1, "radius": 5e3}
    assert disc["geometry"]["type"] == "Multi" * (parts > 1) + "Polygon"
    shape = disc["geometry"]["coordinates"]
    rings = [np.array(ring) for (ring,) in (shape if parts > 1 else [shape])]
    assert all((ring[0] == ring[-1]).all() and abs(ring[:, 0]).max() <= 180 for ring in rings)
    assert all(np.sum(x[:-1] * y[1:] - x[1:] * y[:-1]) > 0 for x, y in map(np.transpose, rings))
    areas = [Geod(ellps="WGS84").polygon_area_perimeter(*ring.T)[0] for ring in rings]
    assert len(areas) == parts and sum(areas) == pytest.approx(np.pi * 5e3**2, 0.01)


@pytest.mark.parametrize("name", ["a.json", "a.xls", "a.parquet.gz", "a.geojson"])
def test_other_formats_are_refused(tmp_path, name):
    with pytest.raises(InputError, match=name):
        write_table(TABLE, tmp_path / name)
    assert not list(tmp_path.iterdir())
