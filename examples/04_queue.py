"""Lesson 4. A queue under a tree, in O(log p) a write.

The TMN's memory is a queue of the last p tracks, with a tree of S-LSTM cells on top. A write shifts
every leaf along by one, so every leaf gets a new partner:

    after write 4    ((1 2) (3 4))
    after write 5    ((2 3) (4 5))

It looks as if all p - 1 cells must be run again. But one cell serves the whole tree, so a node
depends only on the run of leaves below it, and not on where it stands. Call the node over the 2^d
leaves that end with write s N(d, s). Then

    N(0, s) = leaf s
    N(d, s) = cell(N(d - 1, s - 2^(d-1)), N(d - 1, s))

and the node (2 3) above is N(1, 3), which write 3 made. A write need only make the nodes that end
with it: one for each level. The library's version is memory/tree.py.
"""

import matplotlib.pyplot as plt
import numpy as np

from tmnlite import check, layers, memory

HEIGHT, WRITES, K = 3, 11, 2
P = 2**HEIGHT
rng = np.random.default_rng(0)


# %% The slow way and the fast way


def rebuild(leaves, cell):
    """The root, from scratch."""
    while len(leaves) > 1:
        leaves = [cell(left, right) for left, right in zip(leaves[::2], leaves[1::2], strict=True)]
    return leaves[0]


def write(N, s, leaf, cell, empty):
    """Add write s to N, a dictionary of every node made so far."""
    N[0, s] = leaf
    for d in range(1, HEIGHT + 1):
        N[d, s] = cell(N.get((d - 1, s - 2 ** (d - 1)), empty), N[d - 1, s])


# The argument holds for any cell. So try it first with one that only writes brackets, and counts.


def brackets(left, right):
    calls.append(1)
    return "." if left == right == "." else f"({left} {right})"


N, queue = {}, ["."] * P
print(f"write  {'the root':38}cells: fast  slow")
for s in range(1, WRITES + 1):
    calls, queue = [], [*queue[1:], str(s)]
    write(N, s, str(s), brackets, ".")
    fast = len(calls)
    assert N[HEIGHT, s] == rebuild(queue, brackets)
    print(f"{s:5}  {N[HEIGHT, s]:38}{fast:11}{len(calls) - fast:6}")

# The saving is 3 against 7 here, and 9 against 511 at the paper's p = 512. Our dictionary grows
# for ever, but no node is needed more than p writes later, so the library keeps a ring of them for
# each level. An S-LSTM has no biases, so two zero children have a zero parent, like the dots above.

# %% With the real cell, forwards and backwards
#
# Say that the root is read after every write. A node N(d, s) now has two parents: it is the right
# child of N(d + 1, s) at once, and the left child of N(d + 1, s + 2^d) later. So its gradient is a
# sum of two. Going down a level at a time, both are in before it is the node's own turn.

# One seed, so the cell has the same weights as that of the library's tree.
cell = layers.SLSTM(layers.Parameters(seed=0, dtype=np.float64), hidden=K)
tree = memory.Tree(layers.Parameters(seed=0, dtype=np.float64), hidden=K, slots=P, levels=1)
EMPTY = np.zeros((2, 1, K))  # h and c


def slstm(left, right):
    return cell.forward(np.array([left[0], right[0], left[1], right[1]]))


def forward(leaves):
    """The root's h after each write, and all the nodes."""
    N = {}
    for s, leaf in enumerate(leaves):
        write(N, s, leaf, lambda left, right: slstm(left, right)[0], EMPTY)
    return np.array([N[HEIGHT, s][0, 0] for s in range(WRITES)]), N


def backward(droots, N):
    dN = {node: np.zeros_like(EMPTY) for node in N}
    for s in range(WRITES):
        dN[HEIGHT, s][0] += droots[s]
    for d in range(HEIGHT, 0, -1):
        for s in range(WRITES):
            left, right = (d - 1, s - 2 ** (d - 1)), (d - 1, s)
            _, cache = slstm(N.get(left, EMPTY), N[right])  # run again, where the library keeps it
            dchildren = cell.backward(dN[d, s], cache)  # dhL, dhR, dcL, dcR
            dN[right] += dchildren[1::2]
            if left in N:
                dN[left] += dchildren[0::2]
    return np.array([dN[0, s] for s in range(WRITES)])


leaves, droots = rng.normal(size=(WRITES, 2, 1, K)), rng.normal(size=(WRITES, K))
roots, N = forward(leaves)
dleaves = backward(droots, N)
check.gradients(lambda: np.sum(droots * forward(leaves)[0]), {"leaves": (leaves, dleaves)})

# The inner loop over s has no order, so the library does a whole level as one matrix product.
# `seen` says after how many writes each reader looks.
h, c = leaves[:, 0, 0], leaves[:, 1, 0]
nodes, cache = tree.forward(h, c, seen=np.arange(1, WRITES + 1))
np.testing.assert_allclose(nodes[0], roots, atol=1e-12)
their_dleaves = np.stack(tree.backward(droots[None], cache), axis=1)
np.testing.assert_allclose(their_dleaves, dleaves[:, :, 0], atol=1e-12)

slow = rebuild(list(leaves[-P:]), lambda left, right: slstm(left, right)[0])[0, 0]
np.testing.assert_allclose(slow, roots[-1], atol=1e-12)
print("\nThe last root's h, rebuilt:", slow, "\n                   queued: ", roots[-1])
print("Values and gradients agree with finite differences, and with the library's tree.")

# %% Write by write

LOOKS = {"made by this write": "#E69F00", "made earlier": "#A6D4EE", "empty": "white"}
figure, panels = plt.subplots(3, 4, figsize=(13, 7), layout="constrained")
for s, axes in enumerate(panels.flat[:WRITES], 1):
    for d in range(HEIGHT + 1):
        for end in range(s, s - P, -(2**d)):
            x, first = end - s - (2**d - 1) / 2, max(end - 2**d + 1, 1)
            if d:
                reach = 2**d / 4
                axes.plot([x - reach, x, x + reach], [d - 1, d, d - 1], color="grey", linewidth=1)
            kind = "made by this write" if end == s else "made earlier" if end > 0 else "empty"
            name = "  " if end < 1 else f"{end}" if first == end else f"{first}–{end}"
            box = {"boxstyle": "round", "facecolor": LOOKS[kind], "linewidth": 0.5 + (end == s)}
            axes.text(x, d, name, ha="center", va="center", bbox=box)
    axes.set(title=f"write {s}", ylim=(-0.6, HEIGHT + 0.4))
for axes in panels.flat:
    axes.set_axis_off()
keys = [plt.Rectangle((0, 0), 1, 1, facecolor=colour, edgecolor="k") for colour in LOOKS.values()]
panels[-1, -1].legend(keys, LOOKS, loc="center", title="a node shows the writes below it")
figure.suptitle("Only the right-hand edge is new. Every other node was once on that edge.")
figure.savefig("04_queue.png")

# Try: overwrite the oldest leaf in place, as a ring buffer would, and run only the cells above it.
# That is O(log p) too. Print its brackets: why is it a different model?
