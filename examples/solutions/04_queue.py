"""Lesson 4's exercise: a ring buffer in place of the queue.

The root holds the same eight leaves, but not in order of time: the newest sits wherever the ring
has got to, beside the oldest. The cell treats left and right differently, so the same recent past
gives eight different roots, and no node is always "the latest four". The queue's root depends only
on what was written, and not on how many writes came before.
"""

P = 8


def root(leaves):
    while len(leaves) > 1:
        leaves = [f"({a} {b})" for a, b in zip(leaves[::2], leaves[1::2], strict=True)]
    return leaves[0]


def ring_root(writes):
    """Node n has the children 2n and 2n + 1. The root is node 1, and the leaves are the last P."""
    nodes = ["."] * (2 * P)
    for s, leaf in enumerate(writes):
        n = P + s % P
        nodes[n] = leaf
        while n := n // 2:  # only the cells above it
            nodes[n] = f"({nodes[2 * n]} {nodes[2 * n + 1]})"
    return nodes[1]


recent = list("abcdefgh")
rings = [ring_root(["x"] * earlier + recent) for earlier in range(P)]
print(f"the queue, always:      {root(recent)}")
for earlier, ring in enumerate(rings):
    print(f"a ring, after {earlier} others: {ring}")
assert rings[0] == root(recent) and len(set(rings)) == P
