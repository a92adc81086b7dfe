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

FORMAT_4 = Path(__file__).parent / "released/format4"
VARIANTS, STREAMS = (
    json.loads((FORMAT_4 / f"{n}.json").read_text()) for n in ("variants", "streams")
)


def assert_same_points(forecast, case):
    """Within a thousandth of a step. Ships are in degrees."""
    close = 1e-6 if case["tracks"] == "ships.csv" else 1e-3
    order = [list(forecast.ids).index(name) for name in case.get("ids", forecast.ids)]
    assert len(order) == len(forecast.ids)
    position = forecast.position if forecast.probability is None else forecast.paths.position
    assert_allclose(position[order], case["position"], rtol=0, atol=close)


def fed(stream, case, after):
    """The forecast from the case's last frame, once the stream has had those `after` a time."""
    table = pd.read_csv(FORMAT_4 / case["tracks"])
    for time, frame in table[table["time"].between(after, case["at"], "right")].groupby("time"):
        positions = frame.filter(["x", "y", "z", "latitude", "longitude"]).to_numpy()
        velocities, extra = None, None
        if "vx" in frame:
            velocities = frame[["vx", "vy"]].to_numpy()
            extra = {name: frame[name].to_numpy() for name in ("class", "wind")}
        forecast = stream.update(time, frame["id"], positions, velocities, extra=extra)
    return forecast


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_forecasts_as_it_did(name):
    case, model = VARIANTS[name], tmnlite.load(FORMAT_4 / f"{name}.npz")
    assert_same_points(model.predict(FORMAT_4 / case["tracks"], at=case["at"]), case)


@pytest.mark.parametrize("name", [name for name in STREAMS if "pretrained" not in name])
def test_a_stream_goes_on_as_it_did(name):
    case = STREAMS[name]
    model = tmnlite.load(FORMAT_4 / f"{case['model']}.npz")
    stream = model.stream(restore=FORMAT_4 / f"{name}.stream.npz", **case["options"])
    assert_same_points(fed(stream, case, after=case["saved"]), case)


@pytest.mark.parametrize("name", ["pretrained", "pretrained-map"])
def test_a_pretrained_stream_keeps_its_tracks_and_memory_under_todays_weights(name):
    case, model = STREAMS[name], tmnlite.pretrained(4, 3, geographic="map" in name)
    restored = model.stream(restore=FORMAT_4 / f"{name}.stream.npz", **case["options"])
    ours = fed(restored, case, after=case["saved"]).to_frame()
    unbroken = fed(model.stream(), case, after=-1).to_frame()
    axes, close = (["latitude", "longitude"], 1e-6) if "map" in name else (["x", "y"], 1e-3)
    ours, unbroken = (t.sort_values(["id", "time"])[axes] for t in (ours, unbroken))
    assert_allclose(ours, unbroken, rtol=0, atol=close)


@pytest.mark.parametrize("name", ["precedent", "tmn", "locs"])
def test_a_checkpoint_resumes(name, tmp_path, caplog):
    model = tmnlite.load(shutil.copy(FORMAT_4 / f"stopped-{name}.npz.checkpoint", tmp_path))
    again = {"out": tmp_path / f"stopped-{name}.npz", "resume": True, "start": "scratch"}
    with caplog.at_level(logging.INFO, "tmnlite"):
        model.fit(FORMAT_4 / "plain.csv", epochs=2, progress=False, **again)
    assert "resuming from step 5" in caplog.text and model.curve[-1]["step"] > 5
    assert np.isfinite(model.params.values).all()
