"""Files that earlier releases saved. They are never made again: a failure needs a migration."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tmnlite

RELEASED = Path(__file__).parent / "released"
TRACKS = RELEASED / "format4"


def each_case(kind):
    """Run a test on each saved file of this kind, as `path` without its suffix, and its `case`."""
    cases = [
        pytest.param(file.parent / name, case, id=f"{file.parent.name}-{name}")
        for file in sorted(RELEASED.glob(f"format[4-9]/{kind}.json"))
        for name, case in json.loads(file.read_text()).items()
    ]
    return pytest.mark.parametrize(("path", "case"), cases)


def assert_same_points(forecast, case):
    """Within a thousandth of a step. Ships are in degrees."""
    close = 1e-6 if case["tracks"] == "ships.csv" else 1e-3
    order = [list(forecast.ids).index(name) for name in case.get("ids", forecast.ids)]
    assert len(order) == len(forecast.ids)
    position = forecast.position if forecast.probability is None else forecast.paths.position
    assert_allclose(position[order], case["position"], rtol=0, atol=close)


def fed(stream, case, after):
    """The forecast from the case's last frame, once the stream has had those `after` a time."""
    table = pd.read_csv(TRACKS / case["tracks"])
    for time, frame in table[table["time"].between(after, case["at"], "right")].groupby("time"):
        positions = frame.filter(["x", "y", "z", "latitude", "longitude"]).to_numpy()
        velocities, extra = None, None
        if "vx" in frame:
            velocities = frame[["vx", "vy"]].to_numpy()
            extra = {name: frame[name].to_numpy() for name in ("class", "wind")}
        forecast = stream.update(time, frame["id"], positions, velocities, extra=extra)
    return forecast


@each_case("variants")
def test_every_variant_forecasts_as_it_did(path, case):
    model, tracks = tmnlite.load(f"{path}.npz"), TRACKS / case["tracks"]
    assert_same_points(model.predict(tracks, at=case["at"]), case)
    if "radius" in case:
        assert_allclose(model.predict(tracks, case["at"], level=0.5).radius, case["radius"], 1e-3)


@each_case("streams")
def test_a_stream_goes_on_as_it_did(path, case):
    pretrained = "pretrained" in path.name
    if pretrained:
        model = tmnlite.pretrained(4, 3, geographic="map" in path.name)
    else:
        model = tmnlite.load(path.with_name(f"{case['model']}.npz"))
    restored = model.stream(restore=f"{path}.stream.npz", **case["options"])
    forecast = fed(restored, case, after=case["saved"])
    if pretrained:  # it keeps its tracks and its memory, under today's weights
        unbroken = fed(model.stream(), case, after=-1)
        case = case | {"ids": unbroken.ids, "position": unbroken.position}
    assert_same_points(forecast, case)
    if "radius" in case:
        assert_allclose(forecast.radius, case["radius"], 1e-3)


@pytest.mark.parametrize("release", ["format4", "format5"])
@pytest.mark.parametrize("name", ["precedent", "tmn", "locs"])
def test_a_checkpoint_resumes(release, name, tmp_path, caplog):
    checkpoint = shutil.copy(RELEASED / release / f"stopped-{name}.npz.checkpoint", tmp_path)
    model = tmnlite.load(checkpoint)
    again = {"out": tmp_path / f"stopped-{name}.npz", "resume": True, "start": "scratch"}
    with caplog.at_level(logging.INFO, "tmnlite"):
        model.fit(TRACKS / "plain.csv", epochs=2, progress=False, **again)
    assert "resuming from step 5" in caplog.text and model.curve[-1]["step"] > 5
    assert np.isfinite(model.params.values).all()
