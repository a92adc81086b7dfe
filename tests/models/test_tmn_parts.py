"""A user's cell and score, in plain NumPy."""

import numpy as np
import pytest
from scenes import assert_stream_equals_batch, shaken_on_walkers, tiny, walkers

import tmnlite
from tmnlite import InputError, Tracks, check, layers, memory


class PlainScore:
    """The built-in score over again, under its weights' names."""

    def __init__(self, params, hidden, nodes, width):
        shapes = (hidden, width), (hidden, width), (nodes, 1, width), (width,)
        self.weights = list(map(params.uniform, ("Wk", "Wq", "place", "v"), shapes, [4] * 4))

    def forward(self, M, h):
        Wk, Wq, place, v = (weight.value for weight in self.weights)
        hidden = np.tanh(M @ Wk + place[:, 0] + (h @ Wq)[:, None])
        return hidden @ v, (M, h, hidden)

    def backward(self, dm, cache):
        (M, h, hidden), (Wk, Wq, place, v) = cache, self.weights
        ds = dm[..., None] * v.value * (1 - hidden**2)
        Wk.grad += np.einsum("rnk,rna->ka", M, ds)
        Wq.grad += h.T @ ds.sum(1)
        place.grad += ds.sum(0)[:, None]
        v.grad += np.einsum("rn,rna->a", dm, hidden)
        return ds @ Wk.value.T, ds.sum(1) @ Wq.value.T


class BiasedSum:
    def __init__(self, params, hidden):
        self.b = params.uniform("b", (hidden,), 1)

    def forward(self, children):
        return (parent := np.tanh(children[0::2] + children[1::2] + self.b.value)), parent

    def backward(self, dparent, parent):
        ds = dparent * (1 - parent**2)
        self.b.grad += ds.sum(axis=(0, 1))
        return ds.repeat(2, axis=0)


TRACKS = Tracks.from_frame(TABLE := walkers(agents=14))
PARTS = {"score": PlainScore, "cell": BiasedSum}


def test_the_step_run_as_python_is_the_compiled_step():
    ours, grid = shaken_on_walkers("tmn", 2, 0)
    theirs, _ = shaken_on_walkers("tmn", 2, 0, parts={"score": PlainScore, "cell": layers.SLSTM})
    theirs.params.values[:] = ours.params.values
    batch = ours.examples(grid).draw(8, np.random.default_rng(1))
    losses = [model.gradient(model.network, batch) for model in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-12) and ours.params.grads.any()
    np.testing.assert_allclose(theirs.params.grads, ours.params.grads, atol=1e-12)


def test_a_changed_model_is_checked_trained_saved_and_streamed(tmp_path):
    model = tiny("tmn", parts=PARTS, memory="auto", holdout=0)
    check.model(model, TRACKS)
    model.fit(TRACKS, epochs=1, threads=2, out=tmp_path / "tmn.npz", progress=False)
    loaded = tmnlite.load(tmp_path / "tmn.npz", parts=PARTS)
    forecast = loaded.predict(TRACKS).position
    np.testing.assert_array_equal(forecast, model.predict(TRACKS).position)
    assert_stream_equals_batch(loaded, TABLE, every=9, tolerance=1e-5)
    np.testing.assert_allclose(loaded.read_memory(TRACKS).alpha.sum(axis=1), 1, atol=1e-6)
    for name in ("tree.b", "decoder.attention.v"):  # both parts reach the forecast
        loaded.params.weights[name].value += 1
        assert (forecast != (forecast := loaded.predict(TRACKS).position)).any()
    with pytest.raises(InputError, match='"cell": BiasedSum, "score": PlainScore'):
        tmnlite.load(tmp_path / "tmn.npz")


def test_empty_slots_in_training_are_as_those_not_yet_written():
    tree = memory.Tree(layers.Parameters(), 3, 8, 4, cell=BiasedSum)
    leaves = np.random.default_rng(0).normal(size=(2, 3, 3))
    after_gap = np.concatenate([leaves, np.zeros((2, 5, 3)), leaves], axis=1)
    expected, _ = tree.forward(*leaves, [3], tree.queue())
    np.testing.assert_array_equal(tree.forward(*after_gap, [11])[0], expected)


@pytest.mark.parametrize(
    ("method", "wrong", "message"),
    [
        ("forward", lambda _, M, h: M[..., 0], "its output and a cache"),
        ("forward", lambda _, M, h: (h, None), r"shape \(8, 8\), where \(8, 3\)"),
        ("backward", lambda _, dm, cache: cache[0], "a gradient for each input"),
        ("backward", lambda _, dm, cache: (cache[1], cache[0]), "shape"),
    ],
)
def test_a_wrong_result_never_reaches_a_kernel(method, wrong, message):
    model = tiny("tmn", parts={"score": type("Wrong", (PlainScore,), {method: wrong})}, holdout=0)
    with pytest.raises(InputError, match=f"`{method}` of the part 'score'.*{message}"):
        model.fit(TRACKS, epochs=1, progress=False)
