import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tmnlite.errors import InputError
from tmnlite.layers import graphs


@st.composite
def crowds(draw):
    """Groups of any size on a small lattice, so that ties and coincident points are common."""
    sizes = draw(st.lists(st.integers(1, 25), min_size=1, max_size=4))
    rng = np.random.default_rng(draw(st.integers(0, 2**31)))
    position = rng.integers(0, 4, (sum(sizes), draw(st.sampled_from([2, 3]))))
    return position + draw(st.sampled_from([0.0, 5e6])), np.repeat(3 * np.arange(len(sizes)), sizes)


def distances(position, group):
    """(receiver, sender), and infinite where there can be no edge."""
    distance = np.linalg.norm(position[:, None] - position, axis=-1)
    return np.where((group[:, None] == group) & ~np.eye(len(group), dtype=bool), distance, np.inf)


def assert_edges(draw, wanted):
    """By comparing all pairs, and by the KD-tree."""
    for large in (300, 1):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(graphs, "LARGE_GROUP", large)
            graph = draw()
        np.testing.assert_array_equal([graph.receiver, graph.sender], np.nonzero(wanted))


@given(crowds())
def test_complete(crowd):
    assert_edges(lambda: graphs.nearest(*crowd, 0), np.isfinite(distances(*crowd)))


@given(crowds(), st.sampled_from([0.5, 1, 2, 1e30]))
def test_within_a_radius(crowd, radius):
    assert_edges(lambda: graphs.nearest(*crowd, 0, radius), distances(*crowd) <= radius)


@given(crowds(), st.integers(1, 6))
def test_nearest_keeps_every_tie(crowd, k):
    distance = distances(*crowd)
    kth = np.sort(distance, axis=1)[:, :k].max(axis=1, keepdims=True)
    assert_edges(lambda: graphs.nearest(*crowd, k), (distance <= kth) & np.isfinite(distance))


def test_given_edges_keep_their_direction_and_lose_loops_and_repeats():
    graph = graphs.given(3, np.array([0, 2, 0, 1]), np.array([1, 0, 1, 1]))
    assert (graph.sender.tolist(), graph.receiver.tolist()) == ([2, 0], [0, 1])
    with pytest.raises(ValueError, match="between"):
        graphs.Graph(2, [0], [2])


@pytest.mark.parametrize("large", [300, 1])
def test_a_graph_too_large_to_hold_is_refused(large, monkeypatch):
    monkeypatch.setattr(graphs, "LARGE_GROUP", large)
    monkeypatch.setattr(graphs, "MOST_EDGES", 1000)
    position, group = np.zeros((100, 2)), np.zeros(100, int)
    for draw in (
        lambda: graphs.nearest(position, group, 0),
        lambda: graphs.nearest(position, group, 0, 1),
        lambda: graphs.nearest(position, group, 2),
    ):
        with pytest.raises(InputError, match="the graph would have over"):
            draw()
