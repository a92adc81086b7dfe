import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tmnlite.fast.lanes import ONE, dot, exp, lanes, sigmoid, sqrt, tanh, where


def every_operation(out, x, y, stop):
    for n in lanes(stop):
        out[1, n] += (x[n] * y[n] - ONE + ONE / y[0]) / (x[0] + y[n] * y[n])
        out[0, n] = where(x[n] > 2, tanh(-x[n]), 1) + where(y[n] < x[n], 0.5, exp(y[n] - 1))
        out[2, n] = sigmoid(x[n]) * sqrt(y[n]) + tanh(y[0]) + exp(-y[0])
    return dot(x[:stop], y[:stop])


compiled = numba.njit(every_operation)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(stop=st.integers(0, 50))
def test_a_kernel_does_what_numpy_does_and_touches_nothing_past_the_stop(dtype, stop):
    x, y = np.random.default_rng(stop).uniform(1, 3, (2, 70)).astype(dtype)
    x[stop + 1 :] = np.nan
    ours, numpys = np.ones((2, 3, 70), dtype)
    assert compiled(ours, x, y, stop) == pytest.approx(every_operation(numpys, x, y, stop), 1e-5)
    np.testing.assert_allclose(ours, numpys, rtol=1e-5, atol=1e-6)
    assert (ours[1, :stop] > 1).all() and (ours[1, stop:] == 1).all()
