import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tmnlite import check
from tmnlite.layers.encoder import Encoder
from tmnlite.layers.packing import Packing
from tmnlite.layers.parameters import Parameters

sizes = st.integers(1, 6)
lengths = st.lists(st.integers(0, 5), min_size=1, max_size=7).map(np.array)
seeds = st.integers(0, 2**31)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-6)])
@given(inputs=sizes, k=st.integers(1, 60), length=lengths, keep=st.booleans(), seed=seeds)
def test_it_gives_the_last_state_of_an_lstm(dtype, tolerance, inputs, k, length, keep, seed):
    encoder = Encoder(Parameters(seed, dtype), inputs, k)
    x = np.random.default_rng(seed).normal(size=(len(length), 5, inputs))
    last, _ = encoder.forward(x, length, keep)
    assert last.dtype == dtype and not last[:, length == 0].any()
    for i in np.flatnonzero(length):
        state, _ = encoder.lstm.forward(x[i, -length[i] :], Packing([length[i]]))
        np.testing.assert_allclose(last[:, i], np.array(state)[:, -1], atol=tolerance)


@given(sizes, sizes, lengths, seeds)
def test_gradient(inputs, k, length, seed):
    params, rng = Parameters(seed, np.float64), np.random.default_rng(seed)
    encoder = Encoder(params, inputs, k)
    params.pack()
    x, dlast = rng.normal(size=(len(length), 5, inputs)), rng.normal(size=(2, len(length), k))
    encoder.backward(dlast, encoder.forward(x, length)[1])
    check.gradients(
        lambda: np.vdot(encoder.forward(x, length)[0], dlast),
        {"weights": (params.values, params.grads)},
    )


def test_a_cache_that_was_not_kept_never_reaches_the_kernel():
    encoder = Encoder(Parameters(), 2, 3)
    last, cache = encoder.forward(np.ones((4, 5, 2)), np.full(4, 5), keep=False)
    with pytest.raises(ValueError, match="shape"):
        encoder.backward(last, cache)
