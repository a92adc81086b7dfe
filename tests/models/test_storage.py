import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from scenes import tiny, trained, walkers

import tmnlite
from tmnlite import InputError, Tracks
from tmnlite.data.spec import describe
from tmnlite.files import atomic_write
from tmnlite.models import MODELS

RELEASED = Path(__file__).parent / "released"
TRACKS = Tracks.from_frame(walkers())


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_gives_the_same_forecasts(name, tmp_path):
    model = trained(name)
    model.save(tmp_path / "model")
    loaded = tmnlite.load(tmp_path / "model")
    assert (type(loaded), loaded.settings, loaded.curve) == (
        type(model),
        model.settings,
        model.curve,
    )
    np.testing.assert_array_equal(loaded.predict(TRACKS).position, model.predict(TRACKS).position)


@pytest.mark.parametrize(
    ("release", "name"),
    [
        (file.parent.name, name)
        for file in sorted(RELEASED.glob("*/forecasts.json"))
        for name in json.loads(file.read_text())
    ],
)
def test_released_models_forecast_as_they_did(name, release):
    """These files are never made again. A change that fails here needs a migration."""
    folder, tracks = RELEASED / release, tmnlite.read(RELEASED / "format1/tracks.csv")
    forecast = tmnlite.load(folder / f"{name}.npz").predict(tracks)
    expected = json.loads((folder / "forecasts.json").read_text())[name]
    np.testing.assert_allclose(forecast.position, expected, atol=1e-3)


@pytest.mark.parametrize("release", ["format3", "format4"])
def test_a_released_precedent_gives_regions_of_about_the_size_that_it_did(release):
    model = tmnlite.load(RELEASED / release / "heights.npz")
    forecast = model.predict(RELEASED / "format3/flights.csv", level=0.5)
    expected = json.loads((RELEASED / release / "heights.json").read_text())
    ratio = np.array([forecast.radius, forecast.radius_z]) / expected
    assert ratio.min() > 1 / 3 and ratio.max() < 3


@pytest.mark.parametrize("name", ["precedent", "tmn"])
def test_a_released_stream_goes_on_as_it_did(name):
    folder = RELEASED / "format3"
    expected = json.loads((folder / "streams.json").read_text())[name]
    frame, model = expected["frame"], tmnlite.load(folder / f"{name}.npz")
    stream = model.stream(restore=folder / f"{name}.stream.npz", level=0.5)
    table = stream.update(31, frame["id"], np.column_stack([frame["x"], frame["y"]])).to_frame()
    np.testing.assert_allclose(table[["x", "y"]], np.array(expected["forecast"])[:, :2], atol=1e-3)
    ratio = table["radius"] / np.array(expected["forecast"])[:, 2]
    assert ratio.between(0.5, 2).all()


@pytest.mark.parametrize("release", ["format1", "format2", "format3"])
def test_a_released_checkpoint_opens_and_resumes(release, tmp_path, caplog):
    model = tmnlite.load(shutil.copy(RELEASED / release / "stopped.npz.checkpoint", tmp_path))
    with caplog.at_level(logging.INFO, "tmnlite"):
        tracks, out = tmnlite.read(RELEASED / "format1/tracks.csv"), tmp_path / "stopped.npz"
        model.fit(tracks, epochs=2, out=out, resume=True, progress=False)
    assert "resuming from step 5" in caplog.text and model.curve[-1]["step"] > 5


def test_an_earlier_releases_checkpoint_brings_its_own_defaults(tmp_path):
    folder = RELEASED / "format1"
    old = tmnlite.load(shutil.copy(folder / "stopped.npz.checkpoint", tmp_path))
    tracks, out = tmnlite.read(folder / "tracks.csv"), tmp_path / "stopped.npz"
    resume = {"out": out, "resume": True, "progress": False}
    shape = old.observe, old.horizon, old.seed
    with pytest.raises(InputError, match="run with hidden = "):
        type(old)(*shape, hidden=old.settings.hidden + 1).fit(tracks, **resume)
    model = type(old)(*shape)
    assert model.settings != old.settings
    assert model.fit(tracks, **resume).settings == old.settings
    assert model.curve[-1]["step"] == 24  # its own length, and not today's default


@pytest.fixture
def saved(tmp_path):
    trained("tmn").save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, header=None, **changes):
    with np.load(path) as file:
        arrays = dict(file)
    arrays["header"] = json.dumps(json.loads(str(arrays["header"])) | (header or {}))
    np.savez(path, **{name: a for name, a in (arrays | changes).items() if a is not None})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"format": 99}}, "upgrade tmnlite"),
        ({"header": {"model": "oracle"}}, "unknown model"),
        ({"header": {"settings": {"hidden": 10**9}}}, "hidden must be"),
        ({"header": {"spec": {"step": 1, "dimensions": 3, "projection": None}}}, "dimensions"),
        ({"header": {"settings": None}}, "damaged"),
        ({"weights/decoder.W": None}, "decoder.W is missing"),
        ({"statistics/remembers": None}, "remembers is missing"),
        ({"weights/decoder.W": np.zeros(3)}, "wrong shape"),
        ({"statistics/speed": np.array([1, np.inf])}, "not finite"),
    ],
)
def test_a_newer_or_altered_file_is_refused(saved, changes, message):
    rewrite(saved, **changes)
    with pytest.raises(InputError, match=message):
        tmnlite.load(saved)


def test_truncated_and_foreign_files_are_refused(saved):
    whole = saved.read_bytes()
    for content in [whole[:size] for size in range(0, len(whole), 997)] + [b"time,id,x,y\n"]:
        saved.write_bytes(content)
        with pytest.raises(InputError, match="model.npz is damaged, or is not a tmnlite model"):
            tmnlite.load(saved)
    np.savez(saved, x=np.zeros(3))
    with pytest.raises(InputError, match="not a tmnlite model"):
        tmnlite.load(saved)
    with pytest.raises(InputError, match="cannot read"):
        tmnlite.load(saved.parent / "absent.npz")


def test_no_pickle_is_loaded(saved, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    rewrite(saved, **{"weights/decoder.W": np.array([Trap()])})
    with pytest.raises(InputError):
        tmnlite.load(saved)
    assert not (tmp_path / "sprung").exists()


def test_a_failed_write_leaves_the_old_file(saved):
    before = saved.read_bytes()
    with pytest.raises(InputError, match="No space"), atomic_write(saved) as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_the_calibration_that_fit_makes_is_saved(tmp_path):
    model = tiny("lstm").fit(TRACKS, TRACKS, epochs=1, out=tmp_path / "m.npz", progress=False)
    assert len(model.calibration["motion"]) > 10
    np.testing.assert_equal(tmnlite.load(tmp_path / "m.npz").calibration, model.calibration)


@pytest.mark.parametrize("name", ["lstm", "locs"])
def test_a_released_model_knows_its_unit_from_its_scales(name):
    old = tmnlite.load(RELEASED / f"format2/{name}.npz")
    measured = describe(tmnlite.read(RELEASED / "format1/tracks.csv"), motion=True)
    assert 0.5 < old.spec.speed / measured.speed < 2
