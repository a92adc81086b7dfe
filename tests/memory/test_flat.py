import numpy as np
import pytest
from gradient_checks import assert_trustworthy, seeds, sizes, widths
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from tmnlite.layers.parameters import Parameters
from tmnlite.memory import Flat


@st.composite
def memories(draw):
    params, update = Parameters(draw(seeds), np.float64), st.sampled_from(["lstm", "overwrite"])
    return Flat(params, draw(sizes), draw(sizes), draw(update), draw(sizes)), params


def written(params, slots, vectors):
    """The oracle: the equations, a slot at a time."""
    w = {name: weight.value for name, weight in params.weights.items()}
    M, C = np.zeros((2, slots, vectors.shape[1]))
    for h in vectors:
        alpha = softmax(np.tanh(M @ w["Wk"] + w["place"] + h @ w["Wq"]) @ w["v"])
        for j in range(slots):
            if "lstm.Wx" in w:
                i, f, g, o = np.append(slots * alpha[j] * h, 1) @ w["lstm.Wx"] + M[j] @ w["lstm.Wh"]
                C[j] = expit(f) * C[j] + expit(i) * np.tanh(g)
                M[j] = expit(o) * np.tanh(C[j])
            else:
                M[j] = (1 - alpha[j]) * M[j] + alpha[j] * h
    return M


@given(memories(), st.lists(st.integers(0, 4), min_size=1, max_size=3), seeds)
def test_any_runs_of_writes_follow_the_equations(made, runs, seed):
    flat, params = made
    h = np.random.default_rng(seed).normal(size=(sum(runs), flat.hidden))
    queue, done = flat.queue(), 0
    for run in runs:
        nodes, _ = flat.forward(h[done : done + run], None, np.arange(run + 1), queue)
        for seen in range(run + 1):
            expected = written(params, flat.slots, h[: done + seen])
            np.testing.assert_allclose(nodes[:, seen], expected, atol=1e-12)
        done += run


@pytest.mark.parametrize("update", ["lstm", "overwrite"])
@given(widths, st.sampled_from([3, 1, 17]), widths, st.integers(0, 4), sizes, seeds)
def test_gradient(update, k, slots, width, writes, readers, seed):
    rng = np.random.default_rng(seed)
    (h, c), seen = rng.normal(size=(2, writes, k)), rng.integers(0, writes + 1, readers)
    assert_trustworthy(lambda params: Flat(params, k, slots, update, width), h, c, seen, seed=seed)


def test_wrong_arguments_never_reach_a_kernel():
    flat, h = Flat(Parameters(), 3, 4), np.ones((1, 3))
    with pytest.raises(ValueError, match="seen"):
        flat.forward(h, h, [2])
    with pytest.raises(ValueError, match="queue"):
        flat.forward(h, h, [1], Flat(Parameters(), 2, 4).queue())
    with pytest.raises(ValueError, match="overwrite"):
        Flat(Parameters(), 3, 4, "tree")
    with pytest.raises(ValueError, match="another layer"):
        Flat(Parameters(), 2, 4).backward(*flat.forward(h, h, [1]))
