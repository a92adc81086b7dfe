"""Lesson 5's exercise: a score with no tanh.

The score is then a sum, m_n = v · (M_n Wk + place_n) + v · (h Wq). Its last term is the same for
every node, and a softmax sees only differences. So every question gets the same weights, and Wq
gets no gradient. The tanh is what lets the query and the node act on each other.
"""

import numpy as np
from scipy.special import softmax

rng = np.random.default_rng(0)
M, queries, dz = rng.normal(size=(4, 6)), rng.normal(size=(5, 6)), rng.normal(size=6)
(Wk, Wq), v = rng.normal(size=(2, 6, 16)), rng.normal(0, 0.5, 16)


def weights(squash):
    """α for each query, (queries, N)."""
    return softmax(squash(M @ Wk + (queries @ Wq)[:, None]) @ v, axis=1)


curved, straight = weights(np.tanh), weights(lambda s: s)
print(f"α for five queries\nwith tanh:\n{curved.round(2)}\nwithout:\n{straight.round(2)}")
assert np.ptp(curved, axis=0).max() > 0.1 and np.ptp(straight, axis=0).max() < 1e-12

# Backwards, ds = dm v for each node. The query's gradient is their sum, and dm adds up to zero.
alpha, dalpha = straight[0], M @ dz
dquery = np.outer(alpha * (dalpha - alpha @ dalpha), v).sum(axis=0)
np.testing.assert_allclose(dquery, 0, atol=1e-12)
