"""What someone who writes a layer or a forecaster relies on."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scenes import straight, trained
from sklearn.base import clone

import tmnlite
from tmnlite import layers, models


class Gain(models.Forecaster):
    """Carries on at a learnt multiple of the last displacement."""

    name = "gain"

    @dataclass(frozen=True)
    class Settings(models.Forecaster.Settings):
        start: float = models.setting(0.0, "the first guess", -9, 9)

    def build(self, params):
        return params.add("gain", [self.settings.start])

    def way(self, observed):
        move = observed.position[:, -1:] - observed.position[:, -2:-1]
        return move * np.arange(1, self.horizon + 1)[:, None]

    def forecast(self, observed, recall=None, rng=None):
        return models.Paths(observed.position[:, -1:] + self.network.value * self.way(observed))

    def gradient(self, network, batch, shard):
        observed, truth = batch
        error = self.forecast(observed).position - truth.position
        network.grad += 2 * np.mean(error * self.way(observed))
        return np.mean(error**2)


TRACKS = tmnlite.Tracks.from_frame(pd.concat(straight(range(n, n + 9), n, n) for n in range(1, 21)))


def test_a_model_of_ones_own_trains_scores_saves_and_loads(tmp_path):
    model = Gain(observe=2, horizon=3, start=0.5, learning_rate=0.05)
    model.fit(TRACKS, threads=2, out=tmp_path / "gain.npz", progress=False)
    assert model.network.value == pytest.approx(1, abs=0.01)
    again = tmnlite.load(tmp_path / "gain.npz", Gain)
    assert again.settings.start == 0.5
    assert tmnlite.evaluate(again, TRACKS) == tmnlite.evaluate(model, TRACKS)
    with pytest.raises(tmnlite.InputError, match="'gain'.*ItsClass"):
        tmnlite.load(tmp_path / "gain.npz")


def test_a_file_is_not_opened_as_another_kind_of_model(tmp_path):
    trained("lstm").save(tmp_path / "lstm.npz")
    with pytest.raises(tmnlite.InputError, match="'lstm', not 'gain'"):
        tmnlite.load(tmp_path / "lstm.npz", Gain)


def test_a_social_model_is_not_given_lone_windows():
    with pytest.raises(NotImplementedError, match="whole scenes"):
        type("Social", (Gain,), {"social": True})(observe=2, horizon=3).fit(TRACKS)


@pytest.mark.parametrize("package", [layers, models])
def test_public_names_exist_and_cost_nothing_until_used(package):
    assert all(getattr(package, name) for name in package.__all__)
    check = f"import sys, {package.__name__}; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


class Start:
    """A part. `Parted` asks it for nothing, so these tests are of the mechanism alone."""

    forward = backward = print


class Parted(Gain):
    part_names = ("start",)


def test_parts_are_cloned_saved_by_name_and_required_again(tmp_path):
    path, parts = tmp_path / "parted.npz", {"start": Start}
    model = clone(Parted(2, 3, parts=parts)).set_params(start=0.5)
    assert repr(model) == 'Parted(observe=2, horizon=3, start=0.5, parts={"start": Start})'
    model.fit(TRACKS, epochs=1, out=path, progress=False)
    assert tmnlite.load(path, Parted, parts=parts).parts == parts
    Parted(2, 3, parts=parts).fit(TRACKS, epochs=1, start=path, progress=False)
    for others in (None, {"start": type("Other", (Start,), {})}):
        with pytest.raises(tmnlite.InputError, match='trained with parts={"start": Start}'):
            tmnlite.load(path, Parted, parts=others)
        with pytest.raises(tmnlite.InputError, match='trained with parts={"start": Start}'):
            Parted(2, 3, parts=others).fit(TRACKS, start=model)


@pytest.mark.parametrize(
    ("parts", "message"),
    [({"end": Start}, "its parts are start"), ({"start": Start()}, "class"), ([Start], "diction")],
)
def test_parts_that_could_not_be_used_are_refused(parts, message):
    with pytest.raises(tmnlite.InputError, match=message):
        Parted(2, 3, parts=parts)
