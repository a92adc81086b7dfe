"""Properties of the readers: any text gives sound tracks or a one-line error."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from test_read_published import AMC, ASF, TRAJNET

from tmnlite import InputError, Tracks, read
from tmnlite.data.edges import read_edges
from tmnlite.data.readers.formats import FORMATS

pytestmark = pytest.mark.filterwarnings("error")
many = settings(max_examples=5 * settings.default.max_examples)

SAMPLES = [
    ("a.csv", "scene,time,id,x,y,vx,vy,heading\ns,0,a,1.5,2,0,1,3\ns,1,a,2.5,3,1,0,3\n"),
    ("a.csv", "Title\n\nt;id;x;y;note\n0,5;007;1,5;2;a\n1;007;1.200,5;3;b\n"),
    ("a.csv", "time,id,lat,lon,alt_ft\n2024-03-14T12:00:00Z,a,1,2,3\n2024-03-14T12:00:05Z,a,1,3,4"),
    ("a.csv", "date,time,id,x,y\n14/03/2024,12:00:00,a,1,2\n14/03/2024,12:00:01,a,1,3\n"),
    ("a.csv", "time,id,x,y\n12:00:00,a,1,2\n12:00:01.5,a,1,3\n"),
    ("a.txt", "0 1 2.5 3 4 5 6\n1 1 2.5 3 4 5 6\n"),
    ("a.txt", "TRACK.R1=[[1 2 3];[4 5 6]];\n"),
    ("a.txt", TRAJNET),
    ("a.csv", "t,site,n,lat,lon,sog,cog,lastposupdate\n1,s,a,1,2,9,0,1\n2,,a,1.00004,2,9,0,2\n"),
    ("a.amc", AMC),
    ("a.asf", ASF),
    ("edges.csv", "scene,time,sender,receiver,type\n0,1,a,b,1\n0,2,b,a,2\n"),
]
PIECES = st.sampled_from(
    [*",;\t \n\r\"'.:-+e09#[]{}\0", "", "NA", "inf", "1e308", "1e-320", "9" * 30, "True", "null"]
) | st.text(max_size=4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("anything")


def sound_or_refused(path, **options):
    try:
        tracks = read(path, **options)
    except InputError as error:
        assert path.name in str(error) and "\n" not in str(error)
        return
    assert np.isfinite(tracks.position).all() and np.isfinite(tracks.time).all()
    assert 0 < tracks.step < np.inf
    assert (np.diff(tracks.start) > 0).all() and tracks.start[-1] == len(tracks.time)
    assert (np.diff(tracks.time)[np.diff(tracks.agent) == 0] > 0).all()
    mended = ["empty_heights", "wild_velocities", "reused_ids"]
    lost = np.sum(~tracks.left_out["reason"].isin(mended))
    assert len(tracks.to_frame()) + lost == tracks.source_rows


@many
@given(
    st.lists(PIECES).map("".join).map(str.encode) | st.binary(),
    st.sampled_from([None, *FORMATS]),
)
def test_any_bytes(folder, content, format):
    (folder / "a.asf").write_text(ASF)
    (folder / "any.csv").write_bytes(content)
    sound_or_refused(folder / "any.csv", format=format)


@pytest.mark.parametrize(("name", "text"), SAMPLES, ids=range(len(SAMPLES)))
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 5), PIECES), min_size=1, max_size=4))
def test_any_damage_to_a_good_file(folder, name, text, edits):
    for place, length, piece in edits:
        place %= len(text) + 1
        text = text[:place] + piece + text[place + length :]
    (folder / "a.asf").write_text(ASF)
    (folder / "a.amc").write_text(AMC)
    (folder / name).write_bytes(text.encode())
    if name != "edges.csv":
        sound_or_refused(folder / name.replace(".asf", ".amc"))
        return
    try:
        assert read_edges(folder / name).notna().all(axis=None)
    except InputError as error:
        assert name in str(error) and "\n" not in str(error)


LABELS = st.text(st.characters(exclude_categories=["C"]), min_size=1).filter(
    lambda label: label == label.strip()
)
COORDINATES = st.floats(-1e9, 1e9).map(lambda value: round(value, 5))
ROWS = st.lists(
    st.tuples(st.sampled_from("pq"), st.integers(0, 4), LABELS | st.just("a"), COORDINATES),
    min_size=1,
)


@pytest.mark.parametrize("name", ["out.csv.gz", "out.tsv.zip"])
@given(ROWS)
def test_rows_in_any_order_match_a_groupby_and_survive_saving(folder, name, rows):
    frame = pd.DataFrame(rows, columns=["scene", "time", "id", "x"]).assign(y=0.5)
    tracks = Tracks.from_frame(frame).with_outliers()  # random places are often wild
    keys = ["scene", "id", "time"]
    expected = frame.groupby(keys).mean()
    assert_frame_equal(tracks.to_frame().set_index(keys).sort_index(), expected, atol=1e-6)
    assert tracks.scene_names.tolist() == frame["scene"].unique().tolist()
    first = list(zip(tracks.scene, tracks.time[tracks.start[:-1]], strict=True))
    assert first == sorted(first)
    tracks.save(folder / name)
    assert_frame_equal(
        read(folder / name).with_outliers().to_frame().astype({"id": str}), tracks.to_frame()
    )
