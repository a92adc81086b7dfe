"""The published formats: small samples written here, and the real files' counts."""

import numpy as np
import pandas as pd
import pytest

from tmnlite import InputError, read

ASF = """:units
  angle deg
:root
  order TX TY TZ RX RY RZ
  axis XYZ
  orientation 0 0 0
:bonedata
  begin
    name arm
    direction 1 0 0
    length 2
    axis 90 0 0 XYZ
    dof ry
  end
  begin
    name hand
    direction 1 0 0
    length 1
    axis 0 0 0 XYZ
  end
:hierarchy
  begin
    arm hand
    root arm
  end
"""
AMC = ":DEGREES\n1\nroot 0 0 5 0 0 0\narm 90\n2\nroot 0 0 5 0 0 90\narm 90\n"


def test_forward_kinematics_by_hand(tmp_path):
    (tmp_path / "9_01.amc").write_text(AMC)
    with pytest.raises(InputError, match="put 9.asf beside it"):
        read(tmp_path)
    (tmp_path / "9.asf").write_text(ASF)
    tracks = read(tmp_path)
    # The arm's own y is the world's z, so it swings from x to y; then the root turns it to -x.
    expected = [[0, 0, 5], [0, 0, 5], [0, 2, 5], [-2, 0, 5], [0, 3, 5], [-3, 0, 5]]
    assert tracks.position == pytest.approx(np.array(expected))
    assert tracks.ids.tolist() == ["root", "arm", "hand"]
    edges = set(zip(tracks.graph["sender"], tracks.graph["receiver"], strict=True))
    assert edges == {("root", "arm"), ("arm", "root"), ("arm", "hand"), ("hand", "arm")}


def test_the_root_s_position_moves_the_whole_skeleton(tmp_path):
    (tmp_path / "a.amc").write_text(AMC)
    (tmp_path / "a.asf").write_text(ASF)
    plain = read(tmp_path).position
    (tmp_path / "a.asf").write_text(ASF.replace("axis XYZ", "axis XYZ\n  position (1, 2,3)"))
    assert read(tmp_path).position == pytest.approx(plain + [1, 2, 3])


@pytest.mark.parametrize(
    ("asf", "amc", "message"),
    [
        (ASF, AMC[:-7], "frame 2 lacks arm"),
        (ASF, AMC + "leg 1\n", "line 8"),
        (ASF.replace("arm hand", "arm root"), AMC, "not a whole ASF"),
        (ASF[:150], AMC, "not a whole ASF"),
    ],
)
def test_broken_motion_capture(tmp_path, asf, amc, message):
    (tmp_path / "a.asf").write_text(asf)
    (tmp_path / "a.amc").write_text(amc)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.amc")


IND = "recordingId,trackId,frame,xCenter,yCenter,heading,width,xVelocity,yVelocity,lonVelocity\n"
SDD_FLAGS = {"lost": 0, "occluded": 1, "generated": 0}
MOT_SCORES = {"confidence": 1, "visibility": 0.5}
TRAJNET = '{"scene": {"id": 0}}\n{"track": {"f": 5, "p": 7, "x": 1.5, "y": 2}}\n'


@pytest.mark.parametrize(
    ("format", "text", "row"),
    [
        ("edinburgh", "Total 1\n\n TRACK.R7=[[100 200 5]];\n", {"x": 2.47, "y": 4.94}),
        ("sdd", '7 1 2 3 6 5 0 1 0 "Biker"\n', {"x": 2, "y": 4, "class": "Biker"} | SDD_FLAGS),
        ("mot", "5,7,1,2,3,6,1,2,0.5\n", {"x": 2.5, "y": 5, "class": 2} | MOT_SCORES),
        ("eth", "5\t7.0\t1.5\t2\n", {"x": 1.5, "y": 2}),
        ("trajnet", TRAJNET, {"x": 1.5, "y": 2}),
        ("trajair", "5 7 1 2 3 4 6\n", {"x": 1, "y": 2, "z": 3, "wind_x": 4, "wind_y": 6}),
        (
            "ind",
            IND + "0,7,5,1,2,3.0,0.5,4,6,9\n",
            {
                "x": 1,
                "y": 2,
                "vx": 4,
                "vy": 6,
                "heading": np.pi / 60,
                "width": 0.5,
                "lonVelocity": 9,
            },
        ),
    ],
)
def test_formats_are_recognised_by_content(tmp_path, format, text, row):
    (tmp_path / "data.txt").write_text(text)
    for given in (None, format):
        table = read(tmp_path / "data.txt", format=given).to_frame()
        assert table.iloc[0].to_dict() == pytest.approx({"scene": 0, "time": 5, "id": 7} | row)


@pytest.mark.parametrize("text", ["\nTRACK.R1=[[1 2 3];[4 5", TRAJNET[:-9]])
def test_a_truncated_line_is_named(tmp_path, text):
    (tmp_path / "data.txt").write_text(text)
    with pytest.raises(InputError, match="data.txt: line 2"):
        read(tmp_path / "data.txt")


@pytest.mark.parametrize(
    ("name", "tracks", "rows", "step"),
    [
        ("edinburgh/tracks.24Aug.txt", 664, 76_260, 1),
        ("edinburgh/tracks.01Jul.txt", 1_262, 111_230, 1),
        ("edinburgh/tracks.01Aug.txt", 146, 22_195, 1),
        ("eth_ucy/all_data/biwi_eth.txt", 360, 5_492, 10),
        ("eth_ucy/all_data/biwi_hotel.txt", 389, 6_543, 10),
        ("eth_ucy/all_data/students001.txt", 415, 21_813, 10),
        ("trajnetpp/biwi_hotel.ndjson", 263, 4_621, 10),
        ("trajnetpp/lcas.ndjson", 304, 9_610, 1),
    ],
)
def test_published_counts(data_dir, name, tracks, rows, step):
    found = read(data_dir / "raw" / name)
    assert (found.source_rows, found.step) == (rows, step)
    assert (len(found), len(found.time) + found.repairs["repeated_times"]) == (tracks, rows)


def test_published_motion_capture(data_dir):
    tracks = read(data_dir / "raw/cmu_mocap_35")
    assert (len(tracks.scene_names), len(tracks), len(tracks.time)) == (23, 23 * 31, 9_591 * 31)
    assert len(tracks.graph) == 2 * 30
    expected = pd.read_csv(data_dir / "expected/mocap_joints.csv")
    table = tracks.to_frame().set_index(["scene", "time", "id"])
    found = table.loc[pd.MultiIndex.from_frame(expected[["trial", "frame", "joint"]])]
    assert found.to_numpy() == pytest.approx(expected[["x", "y", "z"]].to_numpy(), abs=1e-5)


def test_published_trajair_and_dut(data_dir):
    folder = data_dir / "raw/trajair/test"
    flights = read(folder)
    assert len(flights.scene_names) == len(list(folder.iterdir()))
    assert (flights.dimensions, flights.step, flights.velocity) == (3, 1, None)
    clip = read(data_dir / "raw/dut", columns="x=x_est,y=y_est,time=frame")
    assert (len(clip), clip.repairs["repeated_times"]) == (15, 0)
