import numpy as np
import pytest

from tmnlite import check
from tmnlite.layers.affine import Affine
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
