"""Dates, steps, latitude and longitude."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tmnlite import InputError, Tracks, read
from tmnlite.data.projection import Projection
from tmnlite.data.spec import DataSpec, describe

NOON = pd.Timestamp("2024-03-14 12:00:00").timestamp()


def at_times(times, **options):
    return Tracks.from_frame(pd.DataFrame({"time": times, "id": 0, "x": 0, "y": 0}), **options)


@pytest.mark.parametrize(
    "times",
    [
        ["2024-03-14 12:00:00", "2024-03-14 12:00:01.5"],
        ["2024-03-14T12:00:00Z", "2024-03-14T12:00:01.500Z"],
        ["2024-03-14 13:00:00+01:00", "2024-03-14 14:00:01.5+02:00"],
        ["2024-03-14 12:00:00 UTC", "2024-03-14 12:00:01.5 UTC"],
        ["14.03.2024 12:00:00,0", "14.03.2024 12:00:01,5"],
        ["14/03/2024 12:00:00.0", "14/03/2024 12:00:01.5"],
        ["3/14/24 12:00:00.0 PM", "3/14/24 12:00:01.5 PM"],
        ["14 Mar 2024 12:00:00.0", "14 Mar 2024 12:00:01.5"],
        pd.to_datetime([NOON, NOON + 1.5], unit="s"),
        pd.to_datetime([NOON, NOON + 1.5], unit="s", utc=True).tz_convert("Asia/Tokyo"),
    ],
)
def test_dates_are_seconds_and_survive_saving(times, tmp_path):
    tracks = at_times(times)
    assert tracks.time.tolist() == [NOON, NOON + 1.5]
    assert tracks.clock.parse(tracks.to_frame()["time"][1]) == NOON + 1.5
    tracks.save(tmp_path / "dates.csv")
    assert read(tmp_path / "dates.csv").time.tolist() == [NOON, NOON + 1.5]


def test_times_of_day(tmp_path):
    (tmp_path / "log.csv").write_text("Date,Time,id,x,y\n2024-03-14,12:00:00,a,0,0\n")
    assert read(tmp_path / "log.csv").time.tolist() == [NOON]
    tracks = at_times(["12:00:00", "12:00:01"])
    assert tracks.time.tolist() == [43200, 43201] and len(tracks.until("12:00:00").time) == 1
    tracks.save(tmp_path / "log.csv")
    assert ",12:00:01," in (tmp_path / "log.csv").read_text()


def test_doubtful_dates_are_refused():
    times = ["01/02/2024 12:00:00", "01/02/2024 12:00:01"]
    with pytest.raises(InputError, match="day or month first; give --date-format"):
        at_times(times)
    table = at_times(times, date_format="%d/%m/%Y %H:%M:%S").to_frame()
    assert table["time"][0] == pd.Timestamp("2024-02-01 12:00:00")
    with pytest.raises(InputError, match="row 1.*zone"):
        at_times(["2024-03-14 12:00:00+01:00", "2024-03-14 12:00:01"])
    with pytest.raises(InputError, match="row 1.*'soon'"):
        at_times(["2024-03-14 12:00:00", "soon"])
    with pytest.raises(InputError, match="not a time"):
        at_times([1, 2]).until("2024-03-14")


def test_a_date_without_a_zone_is_in_the_data_s():
    tracks = at_times(["2024-03-14 13:00:00+01:00"])
    assert tracks.clock.parse("2024-03-14 13:00:00") == NOON


STEPS = np.arange(600)


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (STEPS * 10, 10),
        (STEPS * 0.4, 0.4),
        (NOON + STEPS * 0.1, 0.1),
        ((STEPS / 30).round(3), 1 / 30),
        (STEPS * 5 + np.random.default_rng(0).normal(0, 0.2, 600), 5),
        (np.flatnonzero(np.random.default_rng(0).random(600) < 0.4), 1),  # most frames missing
        ((STEPS + np.random.default_rng(0).normal(0, 0.05, 600))[STEPS % 4 > 0], 1),
        ([*STEPS, 1e12], 1),
        ([7], 1),
    ],
)
def test_the_step_is_inferred(times, step):
    assert at_times(times).step == step


def test_with_no_regular_clock_the_step_covers_most_intervals():
    intervals = np.random.default_rng(0).exponential(4, 2000)
    assert 0.93 < np.mean(intervals <= 1.75 * at_times(intervals.cumsum()).step) < 0.97


def test_large_times_and_coordinates_lose_nothing(tmp_path):
    (tmp_path / "utm.csv").write_text("time,id,x,y\n1710417600.125,a,500000.001,5000000.001\n")
    assert read(tmp_path / "utm.csv").to_frame().iloc[0].tolist()[1::3] == [
        1710417600.125,
        5000000.001,
    ]


def flight(**names):
    table = {
        "timestamp": pd.to_datetime([NOON, NOON + 10], unit="s", utc=True),
        "icao24": "3e4012",
        "latitude": [0.0, 0.01],
        "longitude": [179.995, -179.995],
        "altitude": [1000.0, 2000.0],
        "track": 45.0,
        "heading": 45.0,
    }
    return pd.DataFrame(table).rename(columns=names)


def test_degrees_become_metres_and_come_back(tmp_path):
    tracks = Tracks.from_frame(flight())
    # At the equator a degree of longitude is 111,319.5 m, and one of latitude 110,574.3 m.
    expected = np.array([[0, 0, 304.8], [1113.195, 1105.743, 609.6]])
    assert tracks.position == pytest.approx(expected, abs=0.01)
    assert tracks.heading is None  # a compass course, not radians
    places = ["latitude", "longitude", "altitude"]
    assert_frame_equal(tracks.to_frame()[places], flight()[places], atol=1e-9, rtol=0)
    tracks.save(tmp_path / "flight.csv")
    again = read(tmp_path / "flight.csv")
    assert again.ids.tolist() == ["3e4012"] and again.position == pytest.approx(tracks.position)


def test_the_altitude_unit_is_never_guessed():
    for names in [{"altitude": "baroaltitude"}, {"altitude": "Alt (m)"}]:
        assert Tracks.from_frame(flight(**names)).position[0, 2] == 1000
    with pytest.raises(InputError, match="--altitude-unit"):
        Tracks.from_frame(flight(icao24="id"))
    assert Tracks.from_frame(flight(icao24="id"), altitude_unit="km").position[0, 2] == 1e6


def test_latitudes_must_be_on_earth():
    with pytest.raises(InputError, match="column 'latitude'.*between -90 and 90"):
        Tracks.from_frame(flight(latitude="longitude", longitude="latitude"))


def test_no_later_row_moves_the_map():
    whole = Tracks.from_frame(flight()[::-1])
    assert whole.projection == Tracks.from_frame(flight()[:1]).projection


def test_another_map_keeps_the_places_and_their_unit():
    tracks = Tracks.from_frame(flight())
    other = tracks.reprojected(Projection(1.0, 179.0, "m"))
    assert other.position[0, 0] == pytest.approx(110_760, rel=1e-3)
    assert_frame_equal(other.to_frame(), tracks.to_frame(), atol=1e-9, rtol=0)
    with pytest.raises(InputError, match="trained on x and y"):
        DataSpec(1.0, tracks.dimensions).adopting(describe(tracks), any_map=True)


def test_a_gps_log_needs_no_id():
    tracks = Tracks.from_frame(flight().drop(columns=["icao24", "altitude"]))
    assert (len(tracks), tracks.dimensions) == (1, 2)
