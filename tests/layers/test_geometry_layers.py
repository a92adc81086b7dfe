"""Gradient checks for directions, frames and pairwise features."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tmnlite import check
from tmnlite.layers.graphs import Graph, nearest
from tmnlite.layers.vectors import Turn
from tmnlite.locs.features import Advance, Features
from tmnlite.locs.frames import FreeFrames, UprightFrames, direction, direction_backward
from tmnlite.locs.published import PublishedFeatures, PublishedFrames, WorldFrames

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
        features = Features(rng.uniform(0.5, 50), np.empty(0))
    graph = nearest(np.zeros((n, D)), np.zeros(n, int), 0)
    kept = rng.random(graph.edges) < 0.7
    graph = Graph(n, graph.sender[kept], graph.receiver[kept])
    motion = (rng.normal(size=shape) for shape in [(n, D), (n, D), (n, 2, D), (n, D, D)])
    check.layer(features, *motion, graph, seed=seed, tolerance=1e-5)


@given(rows, dimensions, seeds)
def test_advance(n, D, seed):
    rng = np.random.default_rng(seed)
    advance = Advance(0.3, 1.5, *rng.random((2, 2)))

    def backward(dmoved, cache):
        dmotion, dd = advance.backward(dmoved, cache)
        return *dmotion, dd

    layer = SimpleNamespace(forward=lambda *x: advance.forward(x[:4], x[4]), backward=backward)
    shapes = (n, D), (n, D), (n, 2, D), (n, D, D), (n, 2 * D)
    check.layer(layer, *(rng.normal(size=shape) for shape in shapes), seed=seed)


def test_published_features_in_3d():
    """The receiver heads along y. The sender is level with it, dead ahead, and climbs along -x."""
    p, u = np.array([[1.0, 1, 1], [1, 3, 1]]), np.array([[0.0, 2, 0], [-1, 0, 1]])
    axes, graph = PublishedFrames().forward(u, None)[0], Graph(2, [1], [0])
    (_, a), _ = PublishedFeatures(3, speed_only=True).forward(p, u, None, axes, graph)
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
