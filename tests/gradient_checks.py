"""What every backward pass must survive. Widths of 17 and 49 pass one register and one tile."""

import warnings

import numpy as np
from hypothesis import strategies as st

from tmnlite import check
from tmnlite.layers.parameters import Parameters

seeds, sizes = st.integers(0, 2**31), st.integers(1, 5)
widths = st.sampled_from([17, 49, 1, 3])


def assert_trustworthy(make, *inputs, seed=0, tolerance=1e-4):
    """`make(params)` gives a layer. Its gradient must be right, repeatable and good in float32."""
    gradients, values = {}, None
    for dtype in (np.float64, np.float32):
        params = Parameters(seed, dtype)
        layer = make(params)
        params.pack()
        if values is None:
            noise = np.random.default_rng(seed).normal(0, 0.05, len(params.values))
            values = params.values + noise  # so that no weight is zero
        params.values[:] = values
        if dtype == np.float64:
            with warnings.catch_warnings():  # of the sizes drawn, some leave a weight unused
                warnings.filterwarnings("ignore", ".*all zeros")
                check.layer(layer, *inputs, params=params, seed=seed, directions=1)
        y, cache = layer.forward(*(_as(dtype, x) for x in inputs))
        first, second = (_backward(layer, params, y, cache, seed) for _ in range(2))
        for once, again in zip(first, second, strict=True):
            np.testing.assert_array_equal(again, once, "a second backward pass differs")
        gradients[dtype] = np.concatenate([part.ravel() for part in first])
    exact, single = gradients.values()
    assert single.dtype == np.float32
    assert np.linalg.norm(single - exact) <= tolerance * np.linalg.norm(exact) + 1e-6


def _as(dtype, x):
    return x.astype(dtype) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x


def _backward(layer, params, y, cache, seed):
    """Copies of every gradient, the weights' last."""
    # The inputs come from `seed`. With dy equal to x, a layer norm's gradient would be zero.
    rng, several = np.random.default_rng(seed + 1), isinstance(y, tuple)
    dy = tuple(rng.normal(size=part.shape).astype(params.dtype) for part in (y if several else [y]))
    params.grads[:] = 0
    dx = layer.backward(dy if several else dy[0], cache)
    parts = *(dx if isinstance(dx, tuple) else [dx]), params.grads
    return [part.copy() for part in parts if part is not None]
