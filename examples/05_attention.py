"""Lesson 5. The attention read.

The top l levels of the tree give N = 2^l - 1 nodes, the rows of M. The decoder has a state h, and
wants one vector z from them. It scores each node, turns the scores into weights that add up to 1,
and takes the weighted mean. These are the TMN paper's eq. 4 to 6:

    m_n = v · tanh(M_n Wk + place_n + h Wq)        (4)
    α   = softmax(m) = exp(m) / Σ exp(m)           (5)
    z   = Σ α_n M_n                                (6)

The paper says only that the score is a small network. `place` is its bias. Ours has one for each
node, so that a read can tell new from old. The library's version is layers/attention.py.
"""

import matplotlib.pyplot as plt
import numpy as np

from tmnlite import check, layers

np.set_printoptions(precision=3, suppress=True)
rng = np.random.default_rng(0)


# %% Forwards


def forward(M, h, Wk, Wq, place, v):
    """M (N, k), h (k,), Wk and Wq (k, A), place (N, A), v (A,)."""
    hidden = np.tanh(M @ Wk + place + h @ Wq)  # (N, A)
    m = hidden @ v  # (N,)
    alpha = np.exp(m - m.max())  # the shift cancels in the next line, and prevents an overflow
    alpha /= alpha.sum()
    return alpha @ M, (hidden, alpha)


# %% Backwards
#
# From (6), dα_n = M_n · dz: how much the loss would rise if z moved along node n.
#
# The softmax is the new step, since each score moves every weight. Take logarithms:
#
#     log α_j = m_j - log Σ exp(m)      so      ∂α_j/∂m_n = α_j ([j = n] - α_n)
#
#     dm_n = Σ_j dα_j α_j ([j = n] - α_n) = α_n (dα_n - Σ_j α_j dα_j)
#
# No N × N matrix is needed. And it reads well: training raises a node's score if that node would
# have served better than the mean of those that were read.
#
# Last, M is used twice, as what is read (6) and as what is scored (4), so dM has two terms.


def backward(dz, cache, M, h, Wk, Wq, place, v):
    hidden, alpha = cache
    dalpha = M @ dz
    dm = alpha * (dalpha - alpha @ dalpha)
    ds = np.outer(dm, v) * (1 - hidden**2)  # (N, A), before the tanh
    dM = np.outer(alpha, dz) + ds @ Wk.T
    dquery = ds.sum(axis=0)  # h Wq was added to every row
    return dM, Wq @ dquery, M.T @ ds, np.outer(h, dquery), ds, dm @ hidden


# %% A read of three nodes

attention = layers.Attention(layers.Parameters(dtype=np.float64), hidden=2, nodes=3, width=4)
theirs = attention.Wk, attention.Wq, attention.place, attention.v
M, h, dz = np.array([[1.0, 0], [0, 1], [-1, -1]]), rng.normal(size=2), np.array([1.0, -0.5])
inputs = M, h, *(weight.value.squeeze() for weight in theirs)

z, cache = forward(*inputs)
gradients = backward(dz, cache, *inputs)
alpha, dalpha = cache[1], M @ dz
print(f"M  = {M.tolist()}\nα  = {alpha}\nz  = {z}\n\ndz = {dz}\ndα = {dalpha}")
print(f"dm = {alpha * (dalpha - alpha @ dalpha)}, which adds up to 0: only differences matter")

arrays = zip(inputs, gradients, strict=True)
names = "M", "h", "Wk", "Wq", "place", "v"
check.gradients(lambda: dz @ forward(*inputs)[0], dict(zip(names, arrays, strict=True)))

# The library reads for many agents at once, so M, h and z have one more axis.
their_z, cache = attention.forward(M[:, None], h[None])
their_gradients = *attention.backward(dz[None], cache), *(weight.grad for weight in theirs)
for our, their in zip([z, *gradients], [their_z, *their_gradients], strict=True):
    np.testing.assert_allclose(our, their.squeeze(), atol=1e-12)
print("Values and gradients agree with finite differences, and with the library's kernel.")

# %% Learning to look something up
#
# Each of four nodes holds a label, as a one-hot vector, and then two numbers. The nodes are
# shuffled, the query names a label, and the loss ½ |z - that node|² asks for its contents. Nothing
# tells the read where to look. It finds out through dm alone.

N, K, A = 4, 6, 16


def question(label):
    M = np.hstack([np.eye(N), rng.normal(size=(N, 2))])
    order = rng.permutation(N)
    return M[order], np.eye(K)[label], M[label], order


def mean_attention():
    """(label asked for, label held), over fresh questions."""
    table = np.zeros((N, N))
    for label in np.repeat(np.arange(N), 50):
        M, h, _, order = question(label)
        table[label, order] += forward(M, h, *weights)[1][1] / 50
    return table


weights = [rng.normal(0, 0.7, (K, A)), rng.normal(0, 0.7, (K, A)), np.zeros((N, A)), np.zeros(A)]
before, losses = mean_attention(), []
for step in range(4000):
    M, h, wanted, _ = question(step % N)
    z, cache = forward(M, h, *weights)
    losses.append(np.sum((z - wanted) ** 2) / 2)
    dweights = backward(z - wanted, cache, M, h, *weights)[2:]
    for weight, dweight in zip(weights, dweights, strict=True):
        weight -= 0.05 * dweight
after = mean_attention()
print(f"\nWeight on the node asked for: {np.diag(before)} before, {np.diag(after)} after")
assert np.diag(after).min() > 0.8

figure, (curve, *maps) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
curve.semilogy(np.arange(50, 4000, 100), np.reshape(losses, (-1, 100)).mean(axis=1))
curve.set(xlabel="gradient steps", ylabel="loss", title="learning to look up a label")
for axes, table, title in zip(maps, [before, after], ["before", "after"], strict=True):
    image = axes.imshow(table, vmin=0, vmax=1, cmap="cividis")
    axes.set(xlabel="the node's label", ylabel="the label asked for", title=title)
    axes.set(xticks=range(N), yticks=range(N))
figure.colorbar(image, ax=maps, label="mean attention α")
figure.savefig("05_attention.png")

# Try: take the tanh out of the score, in both passes. The look-up can no longer be learnt. Why does
# the query then cancel in the softmax?
