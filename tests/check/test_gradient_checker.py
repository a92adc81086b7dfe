import warnings

import numpy as np
import pytest
from scenes import tiny, trained, walkers

import tmnlite
from tmnlite import check, models
from tmnlite.layers.mlp import Affine
from tmnlite.layers.parameters import Parameters


@pytest.mark.parametrize("fault", [1e-3, np.nan])
def test_one_wrong_entry_among_many_is_caught(fault):
    x = np.random.default_rng(0).normal(size=500)
    before, dx = x.copy(), np.cos(x)
    assert check.gradients(lambda: np.sin(x).sum(), {"x": (x, dx)}) < 1e-6
    dx[17] += fault
    with pytest.raises(AssertionError, match="gradient of x is wrong"):
        check.gradients(lambda: np.sin(x).sum(), {"x": (x, dx)})
    np.testing.assert_array_equal(x, before)


def test_rows_sent_to_the_wrong_place_are_caught():
    class Shuffled(Affine):  # right under an upstream gradient of all ones
        def backward(self, dy, x):
            return super().backward(dy, x)[::-1]

    params = Parameters(dtype=np.float64)
    with pytest.raises(AssertionError, match="input 0"):
        check.layer(Shuffled(params, 2, 2), np.ones((3, 2)), params=params)


def test_float32_is_refused():
    x = np.ones(2, np.float32)
    with pytest.raises(TypeError, match="float64"):
        check.gradients(x.sum, {"x": (x, x)})


def test_a_gradient_of_zeros_does_not_pass_in_silence():
    x, gain = np.ones(3), np.zeros(3)
    with pytest.warns(UserWarning, match="gradient of x is all zeros"):
        check.gradients(lambda: gain @ x, {"x": (x, -gain), "gain": (gain, x)})


@pytest.mark.parametrize("name", models.MODELS)
def test_every_model_passes_untrained(name):
    model = tiny(name, **{"memory": "auto"} if name == "tmn" else {})
    table = walkers()
    table[["vx", "vy"]] = table.groupby("id")[["x", "y"]].diff().bfill()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the gradient of")  # every weight is really tested
        assert check.model(model, table) < 1e-4
    assert model.network is None


@pytest.mark.parametrize("name", ["tmn", "locs"])
def test_a_trained_model_passes_and_is_left_as_it_was(name):
    model = trained(name)
    before = model.predict(walkers()).position
    check.model(model, walkers(seed=1))
    np.testing.assert_array_equal(model.predict(walkers()).position, before)


@pytest.mark.parametrize("factor", [-1, 0])
def test_a_mistake_below_a_last_layer_of_zeros_is_caught(factor):
    class Wrong(tmnlite.LoCS):
        def gradient(self, network, batch, shard):
            loss = super().gradient(network, batch, shard)
            self.params.weights["out.1.W"].grad *= factor
            return loss

    with pytest.raises(AssertionError, match="gradient of out.1.W is wrong"):
        check.model(Wrong(observe=5, horizon=4, hidden=8), walkers())


def test_a_model_with_no_gradient_at_all_fails():
    class Idle(tmnlite.LSTM):
        def gradient(self, network, batch, shard):
            return 1.0

    with pytest.raises(AssertionError, match="every weight is zero"):
        check.model(Idle(observe=5, horizon=4, hidden=8), walkers())
