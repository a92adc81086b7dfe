from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

from tmnlite.baselines import hmm

sizes = st.integers(1, 3)


@given(sizes, sizes, sizes, st.integers(0, 2), st.integers(0, 2**31))
def test_both_passes_equal_a_sum_over_every_path(S, F, steps, padding, seed):
    rng = np.random.default_rng(seed)
    start, *transition = rng.dirichlet(np.ones(S), S + 1)
    mean, variance = rng.normal(size=(S, F)), rng.uniform(0.5, 2, (S, F))
    chain = hmm.Chain(start, np.array(transition), mean, variance)
    x, real = rng.normal(size=(padding + steps, F, 1)), np.arange(-padding, steps)[:, None] >= 0

    density = norm.pdf(x[padding:].mT, mean, np.sqrt(variance)).prod(axis=2)  # (steps, S)
    total, share, moves = 0, np.zeros((steps, S)), np.zeros((S, S))
    for path in product(range(S), repeat=steps):
        pairs, visits = (path[:-1], path[1:]), (range(steps), path)
        chance = start[path[0]] * chain.transition[pairs].prod() * density[visits].prod()
        total += chance
        share[visits] += chance
        np.add.at(moves, pairs, chance)

    belief, likelihood, _ = hmm.forward(chain, x, real)
    assert_allclose(likelihood, np.log(total))
    assert_allclose(belief[-1, :, 0], share[-1] / total)
    found, found_moves = hmm.forward_backward(chain, x, real)
    assert_allclose(found[..., 0], np.pad(share / total, [(padding, 0), (0, 0)]))
    assert_allclose(found_moves, moves / total)


def test_baum_welch_finds_the_chain_that_made_the_data():
    rng = np.random.default_rng(0)
    state = np.arange(30)[:, None] >= rng.geometric(0.1, 300)  # state 0 is left at a rate of 0.1
    x = np.where(state, 1, -1)[:, None] + rng.normal(0, 0.5, (30, 1, 300))
    chain = hmm.baum_welch(x, np.ones((30, 300), bool), 2, 20)
    assert_allclose(chain.mean[:, 0], [-1, 1], atol=0.03)
    assert_allclose(chain.variance, 0.25, atol=0.03)
    assert_allclose(chain.transition, [[0.9, 0.1], [0, 1]], atol=0.02)
