import logging
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scenes import HORIZON, OBSERVE, tiny, trained, walkers

import tmnlite
from tmnlite import InputError, Tracks
from tmnlite.models import MODELS, create

TRACKS = Tracks.from_frame(walkers(agents=12, seed=1))
QUICK = {"epochs": 1, "progress": False}


@pytest.mark.parametrize("name", MODELS)
def test_training_starts_from_the_forecasts_of_a_saved_model(name, tmp_path):
    """With a learning rate of zero it stays there, though today's data has other scales."""
    parent, table = trained(name), walkers(agents=4, seed=1)
    parent.save(tmp_path / "old.npz")
    table[["x", "y"]] *= 1.3
    tracks = Tracks.from_frame(table)
    child = create(name, observe=OBSERVE, horizon=HORIZON, learning_rate=0)
    child.fit(tracks, tracks, start=tmp_path / "old.npz", **QUICK)
    np.testing.assert_array_equal(child.params.values, parent.params.values)
    before = parent.validator(parent.grid(tracks))()
    assert child.curve[0]["validation"] == pytest.approx(before)


def test_a_harmful_run_ends_where_it_began_and_a_useful_one_better(caplog):
    parent = tiny("lstm").fit(TRACKS, TRACKS, epochs=8, progress=False)
    weights, error = parent.params.values.copy(), parent.validator(parent.grid(TRACKS))()
    caplog.set_level(logging.INFO, "tmnlite")
    harmed = tiny("lstm", learning_rate=3).fit(TRACKS, TRACKS, start=parent, **QUICK)
    assert harmed.curve[-1]["validation"] > error
    np.testing.assert_array_equal(harmed.params.values, weights)
    helped = tiny("lstm").fit(TRACKS, TRACKS, start=parent, epochs=8, progress=False)
    assert helped.validator(helped.grid(TRACKS))() < error
    np.testing.assert_array_equal(parent.params.values, weights)
    assert caplog.text.count("the first weights are kept") == 1


def test_a_released_model_brings_the_settings_that_its_weights_depend_on():
    folder = Path(__file__).parent / "released/format1"
    old, tracks = tmnlite.load(folder / "lstm.npz"), tmnlite.read(folder / "tracks.csv")
    new = tmnlite.LSTM(old.observe, old.horizon).fit(tracks, start=old, **QUICK)
    assert new.settings.features == "basic" and new.settings.hidden == old.settings.hidden


@pytest.mark.parametrize(
    ("model", "start", "dimensions", "message"),
    [
        (lambda: tiny("lstm", hidden=9), "lstm", 2, r"for hidden=8 \(not 9\)"),
        (lambda: tiny("locs", place=True), "locs", 2, r"for place=False \(not True\)"),
        (lambda: tiny("tmn"), "lstm", 2, "'lstm', not 'tmn'"),
        (lambda: tiny("lstm"), "lstm", 3, "trained on 2D"),
    ],
)
def test_weights_that_do_not_fit_are_refused(model, start, dimensions, message):
    with pytest.raises(InputError, match=message):
        model().fit(Tracks.from_frame(walkers(dimensions=dimensions)), start=trained(start))


def test_a_default_start_gives_way_to_scratch(tmp_path, caplog):
    def first_error(hidden, **options):
        model = tiny("lstm", hidden=hidden)
        model.default_start = trained("lstm")
        return model.fit(TRACKS, **QUICK | options).curve[0]["validation"]

    assert first_error(8) != first_error(8, start="scratch")
    with caplog.at_level(logging.INFO, "tmnlite"):
        assert first_error(9) == first_error(9, start="scratch")
    assert "starting from scratch, since" in caplog.text


def test_data_in_another_unit_than_the_weights_is_refused():
    table = walkers()
    table[["x", "y"]] *= 1000
    with pytest.raises(InputError, match="cannot start from .* another unit"):
        tiny("lstm").fit(Tracks.from_frame(table), start=trained("lstm"))


@cache
def good_model():
    return tiny("lstm").fit(walkers(agents=60), epochs=4, progress=False)


def test_an_update_on_thin_evidence_keeps_the_weights_and_adds_to_the_calibration():
    old = good_model()
    new = tiny("lstm").fit(walkers(agents=6, seed=2), start=old, epochs=20, progress=False)
    np.testing.assert_array_equal(new.params.values, old.params.values)
    before, after = old.calibration["scores"], new.calibration["scores"]
    np.testing.assert_array_equal(after[:, : before.shape[1]], before)
    assert after.size > before.size and new.spec == old.spec


def test_an_update_follows_a_site_that_has_clearly_changed():
    turns = np.exp(0.3j * np.arange(20)).cumsum() * np.exp(1j * np.arange(100))[:, None] / 2
    circles = Tracks.from_arrays(np.stack([turns.real, turns.imag], axis=-1)[:, :, None])
    new = tiny("lstm").fit(circles, start=good_model(), epochs=4, progress=False)
    ours, theirs = (tmnlite.evaluate(model, circles)["ade"] for model in (new, good_model()))
    assert ours < 0.7 * theirs
