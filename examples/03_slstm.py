"""Lesson 3. The S-LSTM cell, and why a tree remembers further back than a chain.

An LSTM merges a state with an input. The S-LSTM merges two states, a left child (hL, cL) and a
right child (hR, cR), into their parent. Each child has a forget gate of its own. These are the TMN
paper's eq. 8 to 14, where every W is a different matrix:

    i, fL, fR = σ(hL W + hR W + cL W + cR W)       (8-10)
    g         = tanh(hL W + hR W)                  (11)
    c         = fL cL + fR cR + i g                (12)
    o         = σ(hL W + hR W + c W)               (13)
    h         = o tanh(c)                          (14)

The library's version is layers/slstm.py.
"""

import matplotlib.pyplot as plt
import numpy as np

from tmnlite import check, layers

np.set_printoptions(precision=3, suppress=True)
rng = np.random.default_rng(0)


# %% Forwards


def sigmoid(s):
    return 1 / (1 + np.exp(-s))


def forward(left, right, Wh, Wc, Wco):
    """A state is (2, k): h and c. Wh (2, 5, k, k), Wc (2, 3, k, k), Wco (k, k)."""
    (hL, cL), (hR, cR) = left, right
    s = hL @ Wh[0] + hR @ Wh[1]  # (5, k)
    i, fL, fR = sigmoid(s[:3] + cL @ Wc[0] + cR @ Wc[1])
    g = np.tanh(s[3])
    c = fL * cL + fR * cR + i * g
    o = sigmoid(s[4] + c @ Wco)
    return np.array([o * np.tanh(c), c]), (hL, cL, hR, cR, i, fL, fR, g, o, c)


# %% Backwards
#
# It is the LSTM's, but for two new paths. Write ds for a gate's gradient before its squashing.
#
# 1. The output gate looks at c. So c is used three times, and dc is complete only after ds_o:
#
#        ds_o = dh tanh(c) o (1 - o)
#        dc  += dh o (1 - tanh² c) + ds_o Wcoᵀ
#
# 2. Three gates look at the children's c. So cL has the direct path, and a path through each:
#
#        dcL = dc fL + Σ ds Wcᵀ


def backward(dparent, cache, Wh, Wc, Wco):
    (dh, dc), (hL, cL, hR, cR, i, fL, fR, g, o, c) = dparent, cache
    ds_o = dh * np.tanh(c) * o * (1 - o)
    dc = dc + dh * o * (1 - np.tanh(c) ** 2) + Wco @ ds_o
    ds_i, ds_g = dc * g * i * (1 - i), dc * i * (1 - g**2)
    ds = np.array([ds_i, dc * cL * fL * (1 - fL), dc * cR * fR * (1 - fR), ds_g, ds_o])
    dhL, dhR = np.einsum("gk,sgjk->sj", ds, Wh)
    dcL, dcR = np.einsum("gk,sgjk->sj", ds[:3], Wc) + [dc * fL, dc * fR]
    dWh = np.einsum("sj,gk->sgjk", [hL, hR], ds)
    dWc = np.einsum("sj,gk->sgjk", [cL, cR], ds[:3])
    return np.array([dhL, dcL]), np.array([dhR, dcR]), (dWh, dWc, np.outer(c, ds_o))


# %% One merge, with two units

cell = layers.SLSTM(layers.Parameters(dtype=np.float64), hidden=2)
weights = cell.Wh.value, cell.Wc.value, cell.Wco.value
left, right, dparent = rng.normal(size=(3, 2, 2))
parent, cache = forward(left, right, *weights)
_, cL, _, cR, i, fL, fR, g, _, c = cache
print(f"  fL cL = {fL} * {cL}\n+ fR cR = {fR} * {cR}\n+ i  g  = {i} * {g}\n=     c = {c}")

dleft, dright, dweights = backward(dparent, cache, *weights)
arrays = zip([left, right, *weights], [dleft, dright, *dweights], strict=True)
check.gradients(
    lambda: np.sum(dparent * forward(left, right, *weights)[0]),
    dict(zip(["left", "right", "Wh", "Wc", "Wco"], arrays, strict=True)),
)

# The library takes the children as (hL, hR, cL, cR), with a row for each of many merges.
their_parent, cache = cell.forward(np.stack([left, right], axis=1).reshape(4, 1, 2))
dchildren = cell.backward(dparent[:, None], cache).reshape(2, 2, 2)
ours = [parent, dleft, dright, *dweights]
theirs = [their_parent[:, 0], *dchildren.swapaxes(0, 1), cell.Wh.grad, cell.Wc.grad, cell.Wco.grad]
for our, their in zip(ours, theirs, strict=True):
    np.testing.assert_allclose(our, their, atol=1e-12)
print("Values and gradients agree with finite differences, and with the library's kernel.")

# %% A tree against a chain
#
# Merge p leaves into one root, with the same cell and the same p - 1 merges. Only the brackets
# differ:
#
#     tree   ((a b) (c d))      split in the middle
#     chain  (((a b) c) d)      split before the newest leaf, as an LSTM does


def merge(leaves, split):
    """Return the root, and a cache for `unmerge`."""
    if len(leaves) == 1:
        return leaves[0], None
    at = split(len(leaves))
    (left, left_cache), (right, right_cache) = merge(leaves[:at], split), merge(leaves[at:], split)
    root, cache = forward(left, right, *weights)
    return root, (cache, left_cache, right_cache)


def unmerge(droot, caches, crossed=0):
    """For each leaf: the cells that its gradient crossed, and that gradient's length."""
    if caches is None:
        return [(crossed, np.linalg.norm(droot))]
    dleft, dright, _ = backward(droot, caches[0], *weights)
    return unmerge(dleft, caches[1], crossed + 1) + unmerge(dright, caches[2], crossed + 1)


cell = layers.SLSTM(layers.Parameters(dtype=np.float64), hidden=16)
weights = cell.Wh.value, cell.Wc.value, cell.Wco.value
droot = rng.normal(size=(2, 16))
droot /= np.linalg.norm(droot)
splits = {"tree": lambda p: p // 2, "chain": lambda p: p - 1}
sizes, found = 2 ** np.arange(1, 9), {}
print("\nThe gradient that reaches the oldest leaf, of 1 at the root")
print(f"{'p':>4}" + "".join(f"{name + ': cells':>16}{'gradient':>10}" for name in splits))
for p in sizes:
    leaves = rng.normal(0, 0.5, (p, 2, 16))
    for name, split in splits.items():
        found[name, p] = np.array(unmerge(droot, merge(leaves, split)[1]))  # (p, 2)
    oldest = [found[name, p][0] for name in splits]
    print(f"{p:4}" + "".join(f"{cells:16.0f}{size:10.0e}" for cells, size in oldest))
    assert [cells for cells, _ in oldest] == [np.log2(p), p - 1]

kept = {name: found[name, 256][0, 1] ** (1 / found[name, 256][0, 0]) for name in splits}
print(f"The share kept by each cell: {kept['tree']:.2f} in the tree, {kept['chain']:.2f} chained.")
assert all(0.4 < share < 0.7 for share in kept.values())

# A cell is no kinder in the tree: untrained, its forget gates are near 1/2 wherever it stands. But
# (1/2)^(log2 p) is 1/p, a fair share for each leaf, and (1/2)^p is nothing. The price is on the
# left of the figure: the chain gives its newest few leaves more than the tree does. And a chain
# can learn to hold its gates open (lesson 2), where the tree has no need to.

plt.style.use("tableau-colorblind10")
figure, (by_age, by_size) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
for name, marks in zip(splits, ["o-", "s--"], strict=True):
    by_age.semilogy(found[name, 64][::-1, 1], marks, markersize=3, label=name)
    by_size.loglog(sizes, [found[name, p][0, 1] for p in sizes], marks, label=name)
by_size.loglog(sizes, 1 / sizes, "k:", label="1 / p")
by_age.set(xlabel="age of the leaf, in writes", ylabel="length of its gradient", title="64 leaves")
by_size.set(xlabel="leaves, p", title="the oldest leaf", ylim=(1e-12, 2))
by_age.legend()
by_size.legend()
figure.savefig("03_slstm.png")

# Try: add 2 inside the forget gates' σ. What does the chain keep now? And what happens to the size
# of the root's c, once fL + fR is well above 1?
