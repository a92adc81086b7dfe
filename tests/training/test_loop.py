import logging
import signal
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scenes import straight, tiny, walkers

import tmnlite
from tmnlite import InputError, Tracks
from tmnlite.models.storage import Outputs
from tmnlite.training import loop

TRACKS = Tracks.from_frame(walkers(agents=20))
KINDS = [("tmn", {"memory": "auto"}), ("locs", {})]


class Killed(BaseException):
    """Stands in for a kill: nothing is tidied or saved after it."""


def fit(name="tmn", settings=None, tracks=TRACKS, **options):
    return tiny(name, **settings or {}).fit(tracks, **{"epochs": 2, "progress": False} | options)


def after_steps(monkeypatch, count, action):
    step = loop.Run._step

    def watched(run, pool):
        step(run, pool)
        if run.record.step == count:
            action(run)

    monkeypatch.setattr(loop.Run, "_step", watched)


def assert_same_model(one, other):
    assert_array_equal(one.params.values, other.params.values)
    np.testing.assert_equal(one.statistics, other.statistics)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("name", "settings"), KINDS)
def test_the_same_seed_gives_the_same_model(name, settings, threads):
    first, again, other = (fit(name, settings | {"seed": s}, threads=threads) for s in (3, 3, 4))
    assert_same_model(first, again)
    assert not np.array_equal(first.params.values, other.params.values)


@pytest.mark.parametrize("share", [0, 0.3, 0.67, 0.9, 1])
@pytest.mark.parametrize(("name", "settings"), KINDS)
def test_a_killed_run_resumes_to_the_same_weights(name, settings, share, tmp_path, monkeypatch):
    unbroken, out = fit(name, settings), tmp_path / "model.npz"
    last = max(round(share * unbroken.curve[-1]["step"]), 1)
    save = Outputs.save_checkpoint

    def save_shortly_before_the_kill(files):
        if files.run.record.step == last - 1:
            save(files)

    def kill(_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(loop, "CHECKPOINT_SECONDS", -1)
        patch.setattr(Outputs, "save_checkpoint", save_shortly_before_the_kill)
        after_steps(patch, last, kill)
        fit(name, settings, out=out)
    assert [path.name for path in tmp_path.iterdir()] == ["model.npz.checkpoint"] * (last > 1)
    resumed = fit(name, settings, out=out, resume=True)
    assert_same_model(resumed, unbroken)
    assert resumed.curve == unbroken.curve == tmnlite.load(out).curve
    assert list(tmp_path.iterdir()) == [out]


def test_ctrl_c_keeps_the_best_model_and_only_the_same_run_resumes(tmp_path, monkeypatch):
    model, out = tiny("tmn"), tmp_path / "model.npz"
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        after_steps(patch, 55, lambda _: signal.raise_signal(signal.SIGINT))
        model.fit(TRACKS, epochs=2, out=out, progress=False)
    assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler
    errors = [check["validation"] for check in model.curve]
    score = model.validator(model.grid(TRACKS.split(0.9)[1]))
    assert model.curve[-1]["step"] == 55 and score() == min(errors) < errors[0]
    assert_same_model(tmnlite.load(out), model)

    with pytest.raises(InputError, match="seed = 0, not 1"):
        fit(settings={"seed": 1}, out=out, resume=True)
    with pytest.raises(InputError, match="data = "):
        fit(tracks=Tracks.from_frame(walkers(agents=20, seed=1)), out=out, resume=True)
    assert_same_model(fit(out=out, resume=True), fit())


@pytest.mark.parametrize("holdout", [0, 0.1])
def test_divergence_keeps_the_last_good_weights(holdout, tmp_path, monkeypatch):
    out, good = tmp_path / "model.npz", []

    def spoil(run):
        good.append(run.best.copy())
        run.values[:] = np.nan

    after_steps(monkeypatch, 25, spoil)
    with pytest.raises(loop.Diverged, match="diverged at step 26"):
        fit(settings={"holdout": holdout}, out=out)
    assert_array_equal(tmnlite.load(out).params.values, good[0])


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
def test_a_wild_learning_rate_is_called_divergence(optimiser):
    with pytest.raises(loop.Diverged, match="learning_rate"):
        fit(settings={"learning_rate": 1e6, "optimiser": optimiser})


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def stop_after(steps, monkeypatch, **options):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        after_steps(patch, steps, lambda _: signal.raise_signal(signal.SIGINT))
        fit(**options)
    signal.signal(signal.SIGINT, usual)


def test_only_a_finished_run_replaces_a_model(tmp_path, monkeypatch):
    out = tmp_path / "m.npz"
    fit(out=out, settings={"seed": 5})
    good = out.read_bytes()
    with pytest.raises(InputError, match="no .*checkpoint to resume from"):
        fit(out=out, resume=True)
    with pytest.raises(loop.Diverged):
        fit(settings={"learning_rate": 1e6}, out=out)
    assert names(tmp_path) == ["m.npz"]  # it had learnt nothing

    with monkeypatch.context() as patch, pytest.raises(loop.Diverged):
        after_steps(patch, 55, lambda run: run.values.fill(np.nan))
        fit(out=out)
    stop_after(52, monkeypatch, out=out)
    assert names(tmp_path) == ["m.npz", "m.npz.checkpoint", "m.stopped-2.npz", "m.stopped.npz"]
    assert out.read_bytes() == good
    assert tmnlite.load(tmp_path / "m.stopped-2.npz").curve[-1]["step"] == 52
    assert_same_model(fit(out=out, resume=True), tmnlite.load(out))


def test_no_other_run_loses_a_checkpoint(tmp_path, monkeypatch):
    stop_after(15, monkeypatch, out=tmp_path / "m.npz")
    with pytest.raises(InputError, match="add --resume"):
        fit(out=tmp_path / "m.npz")
    fit(out=tmp_path / "m.npz", epochs=1)
    assert names(tmp_path) == ["m.earlier.npz.checkpoint", "m.npz"]
    assert_same_model(fit(out=tmp_path / "m.earlier.npz", resume=True), fit())


def test_a_changed_graph_column_or_start_does_not_resume(tmp_path, monkeypatch):
    def tracks(receiver="w1", colour="red"):
        edges = pd.DataFrame({"sender": ["w0"], "receiver": [receiver]})
        return replace(TRACKS, graph=edges, extra={"colour": np.full(len(TRACKS.time), colour)})

    options = {"out": tmp_path / "m.npz", "validate": TRACKS}
    stop_after(3, monkeypatch, tracks=tracks(), **options)
    for what, change in {
        "graph's edges": {"tracks": tracks(receiver="w2")},
        "other columns": {"tracks": tracks(colour="tan")},
        "start": {"tracks": tracks(), "start": fit()},
    }.items():
        with pytest.raises(InputError, match=f"{what} = "):
            fit(resume=True, **options, **change)
    fit(tracks=tracks(), resume=True, **options)


@pytest.mark.parametrize(
    ("settings", "epochs", "verdict"),
    [
        ({"batch": 32}, 60, True),
        ({"learning_rate": 0}, 1, None),
        ({"learning_rate": 0}, None, False),
    ],
)
def test_a_model_is_told_whether_it_beats_constant_velocity(
    settings, epochs, verdict, caplog, monkeypatch
):
    monkeypatch.setattr(tmnlite.LSTM, "default_steps", lambda *_: 50)
    tracks = TRACKS if verdict else Tracks.from_frame(straight(range(99)))
    assert (
        fit("lstm", settings, tracks, epochs=epochs, validate=tracks).beats_constant_velocity
        is verdict
    )
    assert ("does not beat constant velocity" in caplog.text) == (not verdict)


def test_minutes_fit_the_whole_schedule_into_the_time(monkeypatch):
    ticks, seen = iter(range(10**6)), []
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))  # a second a step
    monkeypatch.setattr(loop, "cosine_schedule", lambda progress: seen.append(progress) or 1)
    fit(epochs=None, minutes=1)
    assert 10 < len(seen) <= 62 and seen[0] == 0 and seen[-1] > 0.9


def test_with_too_little_to_hold_out_training_says_so_and_goes_on(caplog):
    with caplog.at_level(logging.WARNING, "tmnlite"):
        model = fit(tracks=Tracks.from_frame(walkers(agents=1).head(14)))
    assert "without validation" in caplog.text and model.curve[-1]["validation"] is None
    brief = fit(tracks=Tracks.from_frame(walkers(agents=1).head(14)), epochs=None)
    assert brief.curve[-1]["step"] == 2  # ten examples, in batches of eight


def test_a_refused_fit_starts_nothing_and_loses_nothing(tmp_path, monkeypatch):
    model = fit()
    before = model.predict(TRACKS).position
    monkeypatch.setattr(loop.Run, "train", lambda *_: pytest.fail("training began"))
    with pytest.raises(InputError, match="cannot write"):
        model.fit(TRACKS, out=tmp_path / "missing" / "model.npz")
    with pytest.raises(InputError, match="nothing to train on"):
        model.fit(Tracks.from_frame(walkers(dimensions=3).groupby("id").head(3)))
    assert_array_equal(model.predict(TRACKS).position, before)
