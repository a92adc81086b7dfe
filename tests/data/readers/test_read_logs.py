"""Logs as receivers and trackers write them: every agent, its own rows, and only those."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tmnlite import InputError, Tracks, read
from tmnlite.data.projection import Projection
from tmnlite.data.summary import in_words, summarise

STEPS = np.arange(12)
START = pd.Timestamp("2024-03-14 12:00:00")


def walk(x=0.0, y=0.0, time=0, **columns):
    return pd.DataFrame({"time": time + STEPS, "x": x + STEPS, "y": y, **columns})


def voyage(**columns):
    """Due north at 11.14 m/s, which is 21.66 knots."""
    time = START + pd.to_timedelta(10 * STEPS, unit="s")
    return pd.DataFrame({"time": time, "mmsi": 7, "lat": 60 + STEPS / 1000, "lon": 5.0} | columns)


def saved(folder, **tables):
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


def lines(tracks, reason):
    return tracks.left_out.query("reason == @reason")["line"].tolist()


# Agents


@pytest.mark.parametrize("later", [0, 0.5, 100])
def test_the_column_that_tells_agents_apart_is_found_whatever_its_name(tmp_path, later):
    table = pd.concat([walk(who="007"), walk(y=9, time=later, who="08")])
    table = table.assign(satellites=np.tile([7, 8, 8], 8), kind="walker")
    tracks = read(saved(tmp_path, log=table))
    assert tracks.ids.tolist() == ["007", "08"] and tracks.start.tolist() == [0, 12, 24]


def test_a_lone_agent_is_not_cut_by_its_other_columns():
    table = walk(mode=np.repeat(["walk", "bus"], 6), satellites=STEPS % 3, row=STEPS)
    assert len(Tracks.from_frame(table)) == len(Tracks.from_frame(table.assign(id=STEPS))) == 1
    with pytest.raises(InputError, match="'trip_id' may tell agents apart"):
        Tracks.from_frame(walk(trip_id=STEPS // 6))


def test_an_id_that_counts_rows_gives_way_and_untracked_spots_go(tmp_path):
    table = pd.concat([walk(TRACK_ID="0"), walk(y=5, TRACK_ID="None"), walk(y=9, TRACK_ID="None")])
    tracks = read(saved(tmp_path, spots=table.assign(ID=range(36))))
    assert (len(tracks), len(tracks.time), tracks.repairs["incomplete_rows"]) == (1, 12, 24)


@pytest.mark.parametrize("order", ["time id x y", "id time x y", "id time x y z"])
def test_with_no_header_the_motion_shows_which_column_is_the_id(tmp_path, order):
    table = pd.concat([walk(id=1, z=2), walk(id=2, y=9, z=2)])[order.split()]
    table.to_csv(tmp_path / "a.txt", sep=" ", header=False, index=False)
    assert read(tmp_path).start.tolist() == [0, 12, 24]


def test_an_empty_optional_cell_loses_no_row():
    car = walk(id="car", z=np.where(STEPS == 3, np.nan, STEPS / 100), psi_rad=0.0, kind="car")
    tracks = Tracks.from_frame(
        pd.concat([car, car.assign(id="bus"), walk(id="ann", kind="walker")])
    )
    assert tracks.start.tolist() == [0, 12, 24, 36] and np.isnan(tracks.heading[24:]).all()
    assert tracks.position[2:5, 2].tolist() == [0.02, 0.02, 0.04]
    assert (tracks.position[24:, 2] == 0).all() and tracks.extra["kind"][-1] == "walker"


@pytest.mark.parametrize(
    ("table", "columns", "message"),
    [
        (walk(u=1), "vx=u", "without vy"),
        (walk(u=1), "vx=u,vy=y,vz=x,x=x,y=y", "without z"),
        (walk(u=np.nan), "z=u", "'u', given as z, is empty"),
        (walk(u=1), "speed=u", "no use beside x and y"),
        (voyage(u=1), "heading=u", "without speed"),
        (voyage(u=21.7, v=90), "speed=u,course=v", "do not match the motion"),
        (voyage(u=1), "latitude=lat,x=u", "no use beside latitude"),
    ],
)
def test_a_column_with_a_given_role_is_never_dropped(table, columns, message):
    with pytest.raises(InputError, match=message):
        Tracks.from_frame(table, columns)


# Places


@pytest.mark.parametrize("place", [(0, 0), (91, 181), (60, 181), (-999, -999)])
def test_a_missing_fix_is_left_out_and_its_line_shown(tmp_path, place):
    table = voyage()
    table.loc[[0, 5], ["lat", "lon"]] = place
    tracks = read(saved(tmp_path, ais=table))
    assert tracks.projection == Projection(60.001, 5.0) and len(tracks.time) == 10
    text = in_words(summarise(tracks))
    assert "12, of which 10 are kept" in text and "2 missing fixes" in text
    assert "ais.csv line 2, 7" in text


def test_a_wild_first_fix_is_not_the_map_s_centre():
    table = voyage()
    table.loc[0, "lat"] = -20
    assert Tracks.from_frame(table).projection == Projection(60.001, 5.0)


def test_data_that_is_really_at_zero_stays():
    assert len(Tracks.from_frame(voyage(lat=STEPS / 1000, lon=0.0)).time) == 12


@pytest.mark.parametrize("name", ["lastposupdate", "last_position"])
def test_stale_positions_are_left_out(name):
    table = voyage().assign(**{name: lambda t: t["time"].clip(upper=t["time"][8])})
    tracks = Tracks.from_frame(table[::-1])
    assert len(tracks.time) == 9 and lines(tracks, "stale_positions") == [0, 1, 2]


def test_rows_that_the_publisher_marks_are_left_out():
    assert lines(Tracks.from_frame(voyage(visible=STEPS != 4)), "marked_outliers") == [4]
    assert lines(Tracks.from_frame(walk(lost=1 * (STEPS > 9))), "lost_rows") == [10, 11]


@pytest.mark.parametrize(
    "names",
    [
        ("BaseDateTime", "LAT", "LON"),
        ("date_time_utc", "Latitude_degrees", "Longitude_degrees"),
        ("# Timestamp", "location-lat", "location-long"),
        ("recorded_at", "LatitudeDegrees", "LongitudeDegrees"),
    ],
)
def test_names_of_degrees(tmp_path, names):
    table = voyage(x=5.0, y=60 + STEPS / 1000)
    renamed = table.rename(columns=dict(zip(["time", "lat", "lon"], names, strict=True)))
    expected = Tracks.from_frame(voyage()).to_frame()
    assert_frame_equal(read(saved(tmp_path, ais=renamed)).to_frame(), expected)


def test_degrees_are_never_read_as_a_plane():
    assert Tracks.from_frame(voyage(), "x=lon,y=lat").projection
    assert Tracks.from_frame(voyage(x=111.0 * STEPS, y=0)).projection is None
    unnamed = voyage().rename(columns={"lat": "y", "lon": "x"})
    with pytest.raises(InputError, match="look like degrees"):
        Tracks.from_frame(unnamed)
    assert Tracks.from_frame(unnamed, "x=x,y=y").projection is None


@pytest.mark.parametrize("reported", [{"SOG": 21.66, "COG": 0}, {"velocity": 11.14, "heading": 0}])
def test_speed_and_course_become_velocities_on_any_map(tmp_path, reported):
    table = voyage(**reported)
    table.iloc[3, -1] = 360  # not available
    tracks = Tracks.from_frame(table).reprojected(Projection(55.0, -20.0))
    moved = np.diff(tracks.position, axis=0) / 10
    assert moved[0, 0] < -3 and tracks.velocity[4:11] == pytest.approx(moved[4:], abs=0.03)
    assert np.isnan(tracks.velocity[3]).all() and len(tracks.time) == 12
    tracks.save(tmp_path / "again.csv")
    assert read(tmp_path / "again.csv").velocity[5] == pytest.approx([0, 11.14], abs=0.01)


@pytest.mark.parametrize("west", [270, -90, 270 - 409.6])
def test_a_negative_course_is_read_as_the_motion_says(west):
    table = voyage(lat=60.0, lon=5 - STEPS / 500, SOG=21.69, COG=west)
    assert Tracks.from_frame(table).velocity[-1] == pytest.approx([-11.16, 0], abs=0.02)


def test_those_on_the_ground_are_at_its_height():
    climb = np.where(STEPS < 4, np.nan, 232 + 50 * STEPS)
    aircraft = voyage(baroaltitude=climb, onground=STEPS < 4)
    van = voyage(mmsi=8, lon=5.001, baroaltitude=np.nan, onground=True)
    above = voyage(mmsi=9, baroaltitude=np.where(STEPS, 9000, np.nan), onground=False)
    tracks = Tracks.from_frame(pd.concat([aircraft, van, above]))
    heights = tracks.to_frame().groupby("id")["altitude"].agg(["size", "min"])
    assert heights.to_numpy().tolist() == [[12, 432], [12, 432], [11, 9000]]


def test_a_rate_of_climb_in_feet_a_minute():
    table = voyage(altitude_ft=100.0 * STEPS, groundspeed=21.66, track=0, vertical_rate=600)
    assert Tracks.from_frame(table).velocity[0] == pytest.approx([0, 11.14, 3.048], abs=0.01)


def test_a_row_of_units_settles_the_altitude(tmp_path):
    (tmp_path / "a.csv").write_text(
        "time,lat,lon,alt\ns,degrees_north,degrees_east,ft\n0,1,2,1000\n"
    )
    assert read(tmp_path).position[0, 2] == 304.8


# Clocks


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_midnight(order):
    time = pd.date_range("2024-03-14 23:59:55", periods=17, freq="s").strftime("%H:%M:%S")
    table = pd.concat([walk(id="a").assign(time=time[:12]), walk(id="b").assign(time=time[5:])])
    tracks = Tracks.from_frame(table[order])
    assert (tracks.time - 86395).tolist() == [*range(12), *range(5, 17)]


def test_whole_days_of_several_agents_are_one_day():
    time = [f"{2 * hour}:00:00" for hour in STEPS]
    tracks = Tracks.from_frame(pd.concat(walk(id=name).assign(time=time) for name in "ab"))
    assert tracks.time.max() == 22 * 3600


@pytest.mark.parametrize("by_time", [False, True])
def test_the_hour_that_comes_twice(by_time):
    true = pd.date_range("2024-10-26 23:30", periods=12, freq="15min", tz="UTC")
    local = true.tz_convert("Europe/Paris").tz_localize(None)
    table = pd.concat([walk(id=name).assign(time=local) for name in "ab"])
    tracks = Tracks.from_frame(table.sort_index(kind="stable") if by_time else table)
    assert (tracks.time - tracks.time[0]).tolist() == [*(900 * STEPS)] * 2
    with pytest.raises(InputError, match="2024-10-27 02:00:00 comes twice"):
        Tracks.from_frame(table.sort_values("time"))


def test_an_ordinary_sunday_night_is_left_alone():
    time = pd.date_range("2024-10-20 01:00", periods=12, freq="5min")
    table = pd.concat([walk(id=name).assign(time=time) for name in "ab"])
    assert np.ptp(Tracks.from_frame(table).time) == 55 * 60


def test_dates_written_as_digits():
    tracks = Tracks.from_frame(walk().head(2).assign(time=[20240314115959, 20240314120000]))
    assert tracks.time.tolist() == [START.timestamp() - 1, START.timestamp()]


# Files


def test_joined_files_are_one_scene(tmp_path, caplog):
    caplog.set_level("INFO")
    saved(tmp_path, a=walk(id=1), b=walk(x=10, time=10, id=1, vx=1.0, vy=0.0))
    assert len(read(tmp_path).scene_names) == 2 and "--join" in caplog.text
    tracks = read(tmp_path, join=True)
    assert tracks.time.tolist() == list(range(22))  # the logs share two rows
    assert lines(tracks, "repeated_times") == [2, 3] and "b.csv" in tracks.left_out["file"][0]


@pytest.mark.parametrize(("columns", "ids"), [({"id": 1}, ["a/1", "b/1"]), ({}, ["a", "b"])])
def test_joined_files_keep_agents_apart(tmp_path, columns, ids):
    tracks = read(saved(tmp_path, a=walk(**columns), b=walk(y=5, **columns)), join=True)
    assert (tracks.ids.tolist(), len(tracks.scene_names)) == (ids, 1)


def test_sites(tmp_path):
    saved(tmp_path, a=walk(id=1), b=walk(id=1))
    assert "site" not in read(tmp_path).extra
    assert read(tmp_path, separate_sites=True).extra["site"][[0, -1]].tolist() == ["a", "b"]
    assert set(read(tmp_path / "b.csv", separate_sites=True).extra["site"]) == {"b"}
    table = pd.concat([walk(id=1, Site="hall"), walk(id=1, y=5, Site="yard")])
    assert Tracks.from_frame(table).scene_names.tolist() == ["hall", "yard"]
    table = pd.concat([walk(id=1, scene=0, site=["hall", *[None] * 11]), walk(id=1, scene=1)])
    assert Tracks.from_frame(table).extra["site"][[11, 12]].tolist() == ["hall", "1"]


def test_a_folder_is_sorted_by_content_and_says_what_it_skips(tmp_path, caplog):
    forecast = Tracks.from_frame(walk()).to_frame().assign(observed=8)
    edges = pd.DataFrame({"sender": [1], "receiver": 2})
    saved(tmp_path, hedges=walk(), license_plates=walk(), links=edges, out=forecast)
    (tmp_path / "scale.txt").write_text("12.5\n")
    assert read(tmp_path).scene_names.tolist() == ["hedges", "license_plates"]
    assert all(name in caplog.text for name in ["links.csv", "out.csv", "scale.txt"])
    saved(tmp_path, damaged=walk().assign(x="oops"))
    with pytest.raises(InputError, match="damaged.csv: line 2"):
        read(tmp_path)


def test_geolife_in_its_folders(tmp_path):
    (tmp_path / "Trajectory").mkdir()
    (tmp_path / "labels.txt").write_text("Start Time\tEnd Time\tTransportation Mode\n")
    preamble = (
        "Geolife trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n0,2,255,Track,0,0,2,8\n0\n"
    )
    rows = [
        f"40.000{n},116,0,{h},39744.1,2008-10-23,02:53:0{n}\n" for n, h in enumerate([10, -777, 20])
    ]
    (tmp_path / "Trajectory/a.plt").write_text(preamble + "".join(rows))
    tracks = read(tmp_path)
    assert tracks.position[:, 2] == pytest.approx([3.048, 3.048, 6.096]) and tracks.step == 1


def test_gpx(tmp_path):
    point = '<trkpt lat="4{0}" lon="2"><ele>9</ele><time>2024-03-14T1{0}:00:00Z</time></trkpt>'
    track = f"<trk><name>{{}}</name><trkseg>{point.format(2)}{point.format(3)}</trkseg></trk>"
    text = f'<gpx version="1.1">{track.format("ann")}{track.format("bo")}</gpx>'
    (tmp_path / "a.gpx").write_text(text)
    table = read(tmp_path).to_frame()
    assert table.iloc[3, 2:].tolist() == ["bo", 43, 2, 9, "m"]
    assert table["time"][0] == START.tz_localize("UTC")


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.csv.bz2", "a.csv.xz", "a.csv.zip"])
def test_other_containers_come_back_whole_or_are_named_if_damaged(tmp_path, name):
    tracks = Tracks.from_frame(voyage(mmsi=np.repeat(["007", "=a", "'=b"], 4), kind="-tug", n=-1.5))
    tracks.save(tmp_path / name)
    assert_frame_equal(read(tmp_path).to_frame(), tracks.to_frame())
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(InputError, match=name):
        read(tmp_path)


def test_a_workbook_with_a_cover_and_a_title(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Notes": ["March"]}).to_excel(book, sheet_name="cover", index=False)
        voyage().to_excel(book, sheet_name="log", index=False, startrow=2, startcol=1)
    assert_frame_equal(read(tmp_path).to_frame(), Tracks.from_frame(voyage()).to_frame())
