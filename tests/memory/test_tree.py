import numpy as np
import pytest
from gradient_checks import assert_trustworthy, seeds, sizes, widths
from hypothesis import given
from hypothesis import strategies as st

from tmnlite.layers.parameters import Parameters
from tmnlite.memory import Tree


@st.composite
def trees(draw, dtype=np.float64):
    height, params = draw(st.integers(0, 5)), Parameters(draw(seeds), dtype)
    levels, k = draw(st.integers(1, height + 1)), draw(st.integers(1, 5))
    return Tree(params, k, 2**height, levels), params


def rebuilt(tree, leaves):
    """The oracle: shift the queue, then build all p - 1 inner nodes from scratch."""
    level = np.concatenate([np.zeros((2, tree.slots, tree.hidden)), leaves], 1)[:, -tree.slots :]
    nodes = [level[0]]
    while level.shape[1] > 1:
        h, c = level
        level, _ = tree.cell.forward(np.stack([h[0::2], h[1::2], c[0::2], c[1::2]]))
        nodes.insert(0, level[0])
    return np.concatenate(nodes)[: len(tree.level)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
@given(data=st.data(), runs=st.lists(st.just(1) | st.integers(0, 40), min_size=1), seed=seeds)
def test_any_writes_equal_a_full_rebuild(dtype, tolerance, data, runs, seed):
    tree, _ = data.draw(trees(dtype))
    leaves = np.random.default_rng(seed).normal(size=(2, sum(runs), tree.hidden))
    queue, done = tree.queue(), 0
    for run in runs:
        nodes, _ = tree.forward(*leaves[:, done : done + run], np.arange(run + 1), queue)
        for seen in range(run + 1):
            expected = rebuilt(tree, leaves[:, : done + seen])
            np.testing.assert_allclose(nodes[:, seen], expected, atol=tolerance)
        done += run


@given(trees(), st.integers(0, 70), seeds)
def test_without_a_queue_reads_equal_a_full_rebuild(made, writes, seed):
    tree, rng = made[0], np.random.default_rng(seed)
    leaves, seen = rng.normal(size=(2, writes, tree.hidden)), rng.integers(0, writes + 1, 3)
    nodes, _ = tree.forward(*leaves, seen)
    for reader, count in enumerate(seen):
        np.testing.assert_allclose(nodes[:, reader], rebuilt(tree, leaves[:, :count]), atol=1e-12)


@given(st.data(), widths, st.integers(0, 4), st.integers(0, 24), sizes, seeds)
def test_gradient(data, k, height, writes, readers, seed):
    rng, levels = np.random.default_rng(seed), data.draw(st.integers(1, height + 1))
    (h, c), seen = rng.normal(size=(2, writes, k)), rng.integers(0, writes + 1, readers)
    assert_trustworthy(lambda params: Tree(params, k, 2**height, levels), h, c, seen, seed=seed)


@pytest.mark.parametrize("height", [1, 6, 12])
def test_a_write_makes_log_p_cells(height, monkeypatch):
    tree, cells = Tree(Parameters(), 2, 2**height, 1), []
    merge = tree.cell.forward
    monkeypatch.setattr(tree.cell, "forward", lambda x: cells.append(x.shape[1]) or merge(x))
    tree.forward(np.ones((1, 2)), np.ones((1, 2)), [1], tree.queue())
    assert sum(cells) == height


def test_wrong_arguments_never_reach_a_kernel():
    tree, leaf = Tree(Parameters(), 3, 4, 2), np.ones((1, 3))
    with pytest.raises(ValueError, match="seen"):
        tree.forward(leaf, leaf, [2])
    with pytest.raises(ValueError, match="queue"):
        tree.forward(leaf, leaf, [1], Tree(Parameters(), 2, 4, 2).queue())
    with pytest.raises(ValueError, match="queue"):
        tree.forward(leaf, leaf, [1], Tree(Parameters(), 3, 4, 1).queue())
    with pytest.raises(ValueError, match="power of two"):
        Tree(Parameters(), 3, 6, 2)
