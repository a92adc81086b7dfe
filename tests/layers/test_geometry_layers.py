"""Gradient checks for directions, frames and pairwise features."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tmnlite import check
from tmnlite.data.graphs import Graph, complete
from tmnlite.layers.frames import FreeFrames, PublishedFrames, UprightFrames, WorldFrames
from tmnlite.layers.pairs import ContinuousFeatures, Motion
from tmnlite.layers.published_pairs import PublishedFeatures
from tmnlite.layers.vectors import Turn, direction, direction_backward

seeds, rows, dimensions = st.integers(0, 2**31), st.integers(1, 6), st.sampled_from([2, 3])


@given(st.sampled_from([0.1, 2.0]), seeds)
def test_direction(softness, seed):
    def forward(v, fallback):
        y = direction(v, fallback, softness)
        return y, (v, y)

    def backward(dy, cache):
        return direction_backward(dy, *cache, softness)

    layer = SimpleNamespace(forward=forward, backward=backward)
    check.layer(layer, *np.random.default_rng(seed).normal(size=(2, 3)), seed=seed)


def test_direction_gives_way_to_its_fallback_and_damps_rounding_error():
    v, fallback = np.array([[300.0, 400, 0], [0, 0, 0], [1e-9, 0, 0]]), np.diag([1.0, 1, 0])
    y = np.array([direction(a, b, 0.1) for a, b in zip(v, fallback, strict=True)])
    np.testing.assert_allclose(y[:2], [[0.6, 0.8, 0], [0, 1, 0]], atol=1e-6)
    assert 0 < y[2, 0] < 1e-15


@given(rows, rows, rows, dimensions, seeds)
def test_turn(nodes, n, vectors, D, seed):
    rng = np.random.default_rng(seed)
    matrix, x = rng.normal(size=(nodes, D, D)), rng.normal(size=(n, vectors, D))
    owner = rng.integers(nodes, size=n)
    np.testing.assert_allclose(Turn().forward(matrix, x, owner)[0], x @ matrix[owner].mT)
    check.layer(Turn(), matrix, x, owner, seed=seed)


FRAMES = [
    (UprightFrames(0.3), 2),
    (UprightFrames(0.3), 3),
    (FreeFrames(0.3), 3),
    (PublishedFrames(), 2),
    (PublishedFrames(), 3),
    (WorldFrames(), 3),
]


@pytest.mark.parametrize(("frames", "D"), FRAMES)
@given(rows, seeds)
def test_frames(frames, D, n, seed):
    rng = np.random.default_rng(seed)
    u, last = rng.normal(size=(n, D)), rng.normal(size=(n, D, D))
    check.layer(frames, u, last, seed=seed)
    # For a fast agent, the axes are a rotation.
    axes, _ = frames.forward(1e6 * u, last)
    np.testing.assert_allclose(axes @ axes.mT, np.tile(np.eye(D), (n, 1, 1)), atol=1e-6)
    np.testing.assert_allclose(np.linalg.det(axes), 1, atol=1e-6)


@pytest.mark.parametrize("kind", ["continuous", "published", "published, speed only"])
@given(st.integers(1, 5), dimensions, seeds)
def test_features(kind, n, D, seed):
    rng = np.random.default_rng(seed)
    features = PublishedFeatures(D, speed_only="speed" in kind)
    if kind == "continuous":
        features = ContinuousFeatures(D, trends=2, reach=rng.uniform(0.5, 50))
    graph = complete(np.zeros(n, int))
    kept = rng.random(graph.edges) < 0.7
    graph = Graph(n, graph.sender[kept], graph.receiver[kept])

    def forward(*motion):
        own, a = np.empty((n, features.own_size)), np.empty((graph.edges, features.edge_size))
        features.fill(Motion(*motion), graph, own, a)
        return (own, a), Motion(*motion)

    def backward(dfeatures, motion):
        features.fill_backward(*dfeatures, motion, graph, dmotion := motion.zeros())
        return dmotion

    unpacked = SimpleNamespace(forward=forward, backward=backward)
    shapes = (n, D), (n, D), (n, 2, D), (n, D, D)
    check.layer(unpacked, *(rng.normal(size=shape) for shape in shapes), seed=seed, tolerance=1e-5)


def test_published_features_in_3d():
    """The receiver heads along y. The sender is level with it, dead ahead, and climbs along -x."""
    p, u = np.array([[1.0, 1, 1], [1, 3, 1]]), np.array([[0.0, 2, 0], [-1, 0, 1]])
    axes, a = PublishedFrames().forward(u, np.zeros((2, 3, 3)))[0], np.empty((1, 13))
    motion = Motion(p, u, np.zeros((2, 0, 3)), axes)
    PublishedFeatures(3, speed_only=True).fill(motion, Graph(2, [1], [0]), np.empty((2, 1)), a)
    np.testing.assert_allclose(a, [[2, 0, 0, 0.5, -0.25, 0, 2, 0, 0.5, 0, 1, 1, 2]], atol=1e-15)


def test_wrong_shapes_never_reach_the_kernels():
    for call in (
        lambda: UprightFrames(1).forward(np.zeros((2, 3)), np.zeros((1, 3, 3))),
        lambda: UprightFrames(1).forward(np.zeros((2, 1)), np.zeros((2, 1, 1))),
        lambda: FreeFrames(1).forward(np.zeros((2, 2)), np.zeros((2, 2, 2))),
        lambda: Turn().forward(np.zeros((1, 2, 2)), np.zeros((2, 1, 2))),
    ):
        with pytest.raises(ValueError, match="must"):
            call()
