"""The simulated crowd has what it claims: avoidance, and a regime that finished tracks show."""

import numpy as np
import pandas as pd

from tmnlite import Tracks
from tmnlite.data.simulators import crowd, simulate


def walk(sign):
    return crowd.walk(np.full(50, sign), np.random.default_rng(0))


def test_the_table_is_repeatable_and_groups_never_meet():
    table, edges = simulate("crowd", 5, seed=3)
    pd.testing.assert_frame_equal(table, simulate("crowd", 5, seed=3)[0])
    assert edges is None and np.isclose(Tracks.from_frame(table).step, crowd.STEP)
    groups = table["id"] // crowd.PLACES
    assert groups.nunique() == 5 and (groups.groupby(table["time"]).nunique() == 1).all()


def test_nothing_shows_the_side_until_two_people_come_near():
    left, right = walk(1), walk(-1)
    gap = left[:, :, 1::2, None, 0] - left[:, :, None, ::2, 0]  # between those who will meet
    apart = ~np.logical_or.accumulate((gap < crowd.SIGHT).any(axis=(2, 3)), axis=1)
    assert apart[:, :12].all()
    np.testing.assert_array_equal(left[apart], right[apart])


def test_finished_tracks_show_the_side():
    for sign in (1, -1):
        leftwards = np.diff(walk(sign)[..., 1], axis=1) * np.resize([1, -1], crowd.PLACES)
        assert (sign * np.nansum(leftwards, axis=(1, 2)) > 0).mean() > 0.9


def test_the_side_changes_seldom():
    changes = np.diff(crowd.signs(10_000, np.random.default_rng(0))) != 0
    assert abs(changes.mean() - crowd.SWITCH) < 0.01


def test_people_keep_apart(monkeypatch):
    def near_misses():
        p = walk(1)
        return np.sum(np.linalg.norm(p[:, :, ::2, None] - p[:, :, None, 1::2], axis=-1) < 0.4)

    avoiding = near_misses()
    monkeypatch.setattr(crowd, "PUSH", 0)
    monkeypatch.setattr(crowd, "SIDESTEP", 0)
    assert avoiding < near_misses() / 3
