import numpy as np
from gradient_checks import assert_trustworthy, seeds, sizes, widths
from hypothesis import given
from scipy.special import softmax

from tmnlite.layers.attention import Attend


@given(sizes, widths, sizes, widths, seeds)
def test_each_head_reads_its_own_columns_of_the_items_that_are_there(rows, N, heads, width, seed):
    rng = np.random.default_rng(seed)
    scores, values = rng.normal(size=(rows, N, heads)), rng.normal(size=(rows, N, heads * width))
    count = rng.integers(0, N + 1, rows)
    assert_trustworthy(lambda _: Attend(), scores, values, count, seed=seed)
    absent = np.arange(N) >= count[:, None]
    scores[absent] = values[absent] = np.nan
    for row, (z, n) in enumerate(
        zip(Attend().forward(scores, values, count)[0], count, strict=True)
    ):
        alpha = softmax(scores[row, :n], axis=0) if n else scores[row, :0]
        expected = (alpha.repeat(width, axis=1) * values[row, :n]).sum(axis=0)
        np.testing.assert_allclose(z, expected, atol=1e-12)
