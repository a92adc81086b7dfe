import os
import shutil

import numpy as np
import pytest
from scenes import HORIZON, OBSERVE, trained, walkers

import tmnlite
from tmnlite import InputError, Tracks

TRACKS = Tracks.from_frame(walkers())


class Keeper(tmnlite.LSTM):
    """Remembers every row that it was given, and a word."""

    name, capacity = "keeper", 10**6

    def measure(self, grid):
        self.facts = {"classes": ["vélo"]}
        return super().measure(grid)

    def build(self, params):
        assert self.facts == {"classes": ["vélo"]}
        return super().build(params)


def keeper(path, seed=0):
    return Keeper(OBSERVE, HORIZON, seed, hidden=8).fit(TRACKS, epochs=1, out=path, progress=False)


def test_the_memory_is_kept_beside_the_model_and_not_in_it(tmp_path):
    keeper(tmp_path / "a.npz")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.memory.npz", "a.npz"]
    assert TRACKS.position[:4].tobytes() not in (tmp_path / "a.npz").read_bytes()
    loaded = tmnlite.load(tmp_path / "a.npz", Keeper)
    np.testing.assert_equal(loaded.remembered[0].position, TRACKS.position)
    with pytest.raises(InputError, match="a model's memory"):
        tmnlite.load(tmp_path / "a.memory.npz")


@pytest.mark.parametrize("fault", ["cannot read", "another model", "damaged"])
def test_any_other_memory_is_left_unread(fault, tmp_path, caplog):
    keeper(tmp_path / "a.npz"), keeper(tmp_path / "b.npz", seed=1)
    memory = tmp_path / "a.memory.npz"
    memory.write_bytes(memory.read_bytes()[:-50])
    if fault == "cannot read":
        memory.unlink()
    elif fault == "another model":
        shutil.copy(tmp_path / "b.memory.npz", memory)
    assert tmnlite.load(tmp_path / "a.npz", Keeper).remembered == []
    assert "memory starts empty" in caplog.text and fault in caplog.text


def test_a_replaced_models_memory_goes_but_no_other_file(tmp_path):
    keeper(tmp_path / "a.npz")
    (tmp_path / "b.memory.npz").write_text("a file of the user's")
    for name in ("a.npz", "b.npz"):
        trained("lstm").save(tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npz", "b.memory.npz", "b.npz"]


def test_a_memory_that_cannot_be_written_leaves_the_old_model(tmp_path):
    model, before = keeper(tmp_path / "a.npz"), (tmp_path / "a.npz").read_bytes()
    model.remembered[0] = model.remembered[0]._replace(classes=np.array([None]))
    with pytest.raises(TypeError, match="pickle"):
        model.save(tmp_path / "a.npz")
    assert (tmp_path / "a.npz").read_bytes() == before and len(list(tmp_path.iterdir())) == 2


@pytest.mark.skipif(os.name != "posix", reason="it needs POSIX's modes")
def test_the_tracks_beside_a_private_model_are_private(tmp_path):
    (tmp_path / "a.npz").touch(0o600)
    keeper(tmp_path / "a.npz")
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600] * 2


def rows_of(path):
    return sum(len(rows.time) for rows in tmnlite.load(path, Keeper).remembered)


class Killed(BaseException):
    """Stands for `kill -9`, after which nothing more reaches the disk."""


@pytest.mark.parametrize("renames", range(3))
def test_kills_at_any_rename_leave_a_pair_that_works(renames, tmp_path, monkeypatch):
    model, replace = keeper(path := tmp_path / "a.npz"), os.replace
    day, stages = model.remembered, []

    def dying(*paths):
        if stages.append(paths) or len(stages) > renames:
            raise Killed
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", dying)
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        for days in (2, 3):  # the second run meets what the first left
            before, model.remembered, stages[:] = rows_of(path), day * days, []
            with pytest.raises(Killed):
                model.save(path)
            assert rows_of(path) in (before, days * len(TRACKS.time))
    model.save(path)
    assert rows_of(path) == 3 * len(TRACKS.time)
    assert sorted(os.listdir(tmp_path)) == ["a.memory.npz", "a.npz"]


@pytest.mark.parametrize("fault", ["away for a while", "another model", "damaged"])
def test_no_run_destroys_a_memory_that_it_could_not_read(fault, tmp_path, caplog):
    keeper(path := tmp_path / "a.npz"), keeper(tmp_path / "b.npz", seed=1)
    memory = tmp_path / "a.memory.npz"
    content = bytearray((tmp_path / "b.memory.npz" if "another" in fault else memory).read_bytes())
    content[len(content) // 2] ^= fault == "damaged"
    memory.unlink() if "away" in fault else memory.write_bytes(content)
    old = tmnlite.load(path, Keeper)
    memory.write_bytes(content)
    Keeper(OBSERVE, HORIZON).fit(TRACKS, epochs=1, start=old, out=path, progress=False)
    assert (tmp_path / "a.memory.unread.npz").read_bytes() == content
    assert "is kept as" in caplog.text and rows_of(path) == len(TRACKS.time)


def test_one_long_id_takes_only_its_own_room(tmp_path):
    model, table = keeper(tmp_path / "a.npz"), walkers().replace({"w0": "w" * 20_000})
    model.fit(table, epochs=1, out=tmp_path / "b.npz", progress=False)
    short, long = (os.path.getsize(tmp_path / f"{name}.memory.npz") for name in "ab")
    assert 19_000 < long - short < 21_000
