"""What a site remembers, and when it may be read."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tmnlite import Precedent
from tmnlite.data.spec import DataSpec
from tmnlite.models.memory import Rows
from tmnlite.precedent.columns import Columns
from tmnlite.precedent.situation import KNOTS, spans_of
from tmnlite.precedent.store import Asking, Site


def new_site(capacity=1000):
    model = Precedent(4, 6, capacity=capacity, dtype="float64")
    model.spec = DataSpec(1.0, 2)
    return Site(model)


def walk(site, times, track=0):
    times = np.array(times, float)
    position = np.column_stack([2 * times, 0 * times])
    site.watch(Rows(np.full(len(times), track), times, times, position, 0 * times, ""))


def fetched(site, time, count=16, at=(0.0, 0.0)):
    """What an agent who goes the walker's way finds at `time`."""
    asking = Asking(*(np.array([x]) for x in (99, time, 0, 0, at, [2.0, 0], [2.0, 0, 1])))
    site.fetch(asking, count)
    return site.found[0]


@given(st.lists(st.tuples(st.integers(0, 40), st.floats(0, 1)), max_size=40))
def test_a_table_is_a_queue_whose_views_never_change(changes):
    table, first, stop, views = Columns(n=int), 0, 0, []
    for added, dropped in changes:
        table.append(n=np.arange(stop, stop := stop + added))
        table.forget(count := int(dropped**4 * len(table)))
        views.append((table["n"], range(first := first + count, stop)))
    assert all(view.tolist() == list(numbers) for view, numbers in views)


def test_a_step_is_known_a_horizon_later_or_once_its_track_has_ended():
    site = new_site()
    walk(site, range(10))
    site.wait_until(15)  # it might still come back
    assert site.entries["clock"].tolist() == [0, 1, 2, 3]
    assert site.entries["known"].tolist() == [6, 7, 8, 9]
    assert len(fetched(site, 6)) == 0 and len(fetched(site, 7)) == 1
    site.wait_until(16)
    assert site.entries["lasted"].tolist() == [6, 6, 6, 6, 5, 4, 3]  # no less than half a horizon
    assert_allclose(site.entries["motion"][1:], np.broadcast_to([2, 0], (6, 11, 2)))


def test_rows_between_steps_are_interpolated():
    site = new_site()
    walk(site, [0, 0.7, 2.6, 3.1, 4.5, 7.2, 8.9, 9.3])
    site.end_scene()
    assert_allclose(site.entries["position"][:, 0], 2 * np.arange(7))
    assert_allclose(site.entries["known"][:4], [7.2, 7.2, 8.9, 9.3])


def test_a_piece_of_track_offers_one_precedent():
    site = new_site()
    walk(site, range(24))
    assert sorted(site.entries["clock"][fetched(site, 23)]) == [1, 6, 12]


def test_the_memory_stays_within_its_bound_and_keeps_the_latest():
    site = new_site(capacity=40)
    for time in range(600):
        walk(site, [time])
        assert len(site.entries) <= 55 and len(site.waiting) <= 30 and len(site.copies.hashes) <= 41
    assert site.entries["clock"][fetched(site, 599, at=(1100.0, 0.0))].min() == 593 - 40


@pytest.mark.parametrize(
    ("observe", "horizon"), [(1, 1), (2, 5), (8, 12), (64, 128), (900, 10_000)]
)
def test_spans_reach_both_ends_for_any_window(observe, horizon):
    spans = spans_of(observe, horizon)
    assert (spans.lags[-1], spans.knots[0], spans.knots[-1]) == (observe - 1, 1, horizon)
    assert spans.between.shape == (horizon, KNOTS)
    assert_allclose(spans.between @ spans.knots, np.arange(1, horizon + 1))
