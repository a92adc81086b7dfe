"""The tree memory: a queue of p leaves under a binary tree of S-LSTM cells.

Pushing a leaf re-pairs all the others, so all p - 1 inner nodes seem to change. But one cell serves
every node, so a node depends only on the run of leaves below it. Let N(d, s) be the node over the
2^d leaves that end with write s:

    N(0, s) = leaf s
    N(d, s) = cell(N(d - 1, s - 2^(d-1)), N(d - 1, s))

After write s, level d of the tree is N(d, s), N(d, s - 2^d), ... and all but the first were made by
earlier writes. So a write costs log2(p) cells, and a run of writes is one batch for each level.

levels   log2(p) + 1 of (2, made, k)   (h, c) of N(d, s), with s counted from the run's first write
row      (log2(p) + 1, writes)         where in its level each N(d, s) is, if it is made at all
nodes    (2^l - 1, readers, k)         h of the top l levels: root first, each level oldest first
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tmnlite.arrays import Array, aligned, indices, own, shaped
from tmnlite.fast.jit import kernel
from tmnlite.fast.lanes import lanes
from tmnlite.layers.attention import rows_first
from tmnlite.layers.parameters import Parameters, transposed
from tmnlite.layers.parts import Checked
from tmnlite.layers.slstm import SLSTM


class Queue:
    """What a tree keeps between writes: a ring of its latest nodes for each level.

    Level d's ring holds N(d, s) for the latest writes s, at place s modulo the ring's length. A
    level that is read needs the last p of them. Any other needs only the 2^d that are still waiting
    for a parent. Places not yet written are zero, which is what an empty subtree is.
    """

    def __init__(self, lengths: list[int], hidden: int, dtype: DTypeLike) -> None:
        self.rings = [np.zeros((2, length, hidden), dtype) for length in lengths]  # h and c
        self.written = np.zeros((), np.int64)

    def arrays(self) -> dict[str, Array]:
        """All that it holds, by name. These are not copies."""
        return {"written": self.written} | {f"ring{d}": ring for d, ring in enumerate(self.rings)}

    def push(self, levels: list[Array]) -> None:
        """Keep the nodes of a run of writes, (2, writes, k) for each level."""
        writes = levels[0].shape[1]
        for ring, level in zip(self.rings, levels, strict=True):
            length = ring.shape[1]
            first = max(writes - length, 0)  # earlier ones would be written over
            ring[:, (self.written + np.arange(first, writes)) % length] = level[:, first:]
        self.written += writes


class Tree:
    """The weights and the shape of a tree of `slots` leaves, whose top `levels` are read.

    `cell` is a user's class, with the interface of `SLSTM`, to take its place.
    """

    def __init__(
        self, params: Parameters, hidden: int, slots: int, levels: int, cell: type | None = None
    ) -> None:
        self.height = slots.bit_length() - 1
        if slots < 1 or slots != 2**self.height or not 1 <= levels <= self.height + 1:
            raise ValueError("slots must be a power of two, with at least 2^(levels - 1) of them")
        self.hidden, self.slots, self.dtype = hidden, slots, params.dtype
        self.cell: Any = OwnCell(cell(params, hidden)) if cell else SLSTM(params, hidden)
        # Node j of a read is N(level[j], s - age[j]), after write s.
        top = range(self.height, self.height - levels, -1)
        places = [(d, age) for d in top for age in range(slots - 2**d, -1, -(2**d))]
        self.level, self.age = np.array(places).T
        # Each level that is read, and which of the nodes are its own.
        self._read = [(d, slice(2**n - 1, 2 ** (n + 1) - 1)) for n, d in enumerate(top)]
        self._lengths = [slots if d in top else 2**d for d in range(self.height + 1)]

    def queue(self) -> Queue:
        """An empty queue for `forward` to write into."""
        return Queue(self._lengths, self.hidden, self.dtype)

    def forward(
        self, h: Array, c: Array, seen: Array, queue: Queue | None = None
    ) -> tuple[Array, Any]:
        """Write the leaves (h, c) in order. Return the nodes as they were after seen[i] of them.

        With a `queue`, the writes follow those already there, and are kept. Gradients stop at the
        older nodes. Without one, the tree starts empty and only the nodes that are read are made.
        """
        h = shaped("h", h, (None, self.hidden), self.dtype)
        seen = indices("seen", seen, (None,), len(h) + 1)
        shapes = [((2, length, self.hidden), self.dtype) for length in self._lengths]
        if queue and [(ring.shape, ring.dtype) for ring in queue.rings] != shapes:
            raise ValueError("this queue belongs to a tree of another shape or type")
        nothing = [np.zeros((2, 1, self.hidden), self.dtype)] * (self.height + 1)
        rings, written = (queue.rings, int(queue.written)) if queue else (nothing, 0)
        ends = seen[:, None] - 1 - self.age  # (readers, nodes) the s of each node that is read
        made = np.ones((self.height + 1, len(h)), bool) if queue else self.needed(ends, len(h))
        row = made.cumsum(axis=1) - 1

        levels, merges = [shaped("h and c", (h, c), (2, *h.shape), self.dtype)], []
        for d in range(self.height):
            # N(d + 1, s) = cell(N(d, s - 2^d), N(d, s)), for every s at once
            pairs = made[d + 1].nonzero()[0] - [[2**d], [0]]  # (2, parents) left and right
            children = aligned((2, *pairs.shape, self.hidden), self.dtype)
            _fetch(children, pairs, levels[d], row[d], rings[d], written)
            parents, cache = self.cell.forward(children.reshape(4, -1, self.hidden))
            levels.append(parents)
            merges.append((pairs, cache))

        nodes = aligned((*ends.shape, self.hidden), self.dtype)
        for d, part in self._read:
            _fetch(nodes[None, :, part], ends[:, part], levels[d], row[d], rings[d], written)
        if queue and len(h):
            queue.push(levels)
        return nodes.swapaxes(0, 1), (self, (levels, row, ends, merges))

    def backward(self, dnodes: Array, cache: Any) -> tuple[Array, Array]:
        """Return the leaves' dh and dc. A node's gradient sums over its readers and parents."""
        levels, row, ends, merges = own(self, cache)
        dnodes = rows_first(dnodes, (*ends.shape, self.hidden), self.dtype)
        dlevels = [np.zeros(level.shape, self.dtype) for level in levels]
        once = (self.cell.weights(transposed),) if type(self.cell) is SLSTM else ()
        for d, part in self._read:
            _fetch_backward(dnodes[None, :, part], ends[:, part], dlevels[d], row[d])
        for d in reversed(range(self.height)):
            # From the top down, so that both parents of a node have added to it before its turn.
            pairs, cell_cache = merges[d]
            dchildren = self.cell.backward(dlevels[d + 1], cell_cache, *once)
            _fetch_backward(dchildren.reshape(2, 2, -1, self.hidden), pairs, dlevels[d], row[d])
        return dlevels[0][0], dlevels[0][1]

    def needed(self, ends: Array, writes: int) -> Array:
        """(levels, writes) whether N(d, s) is a leaf, is read, or lies below a node that is."""
        needed = np.zeros((self.height + 1, writes + 1), bool)  # the last column is for s < 0
        needed[self.level, np.maximum(ends, -1)] = needed[0] = True
        needed = needed[:, :-1]
        for d in range(self.height - 1, 0, -1):
            needed[d] |= needed[d + 1]
            needed[d, : -(2**d)] |= needed[d + 1, 2**d :]
        return needed


class OwnCell(Checked):
    """A user's cell. Even if it has biases, two empty children have an empty parent."""

    def __init__(self, cell: Any) -> None:
        super().__init__("cell", cell, lambda children: (2, *children.shape[1:]))

    def forward(self, *inputs: Array) -> tuple[Array, Any]:
        (parent, cache), filled = super().forward(*inputs), np.any(inputs[0], (0, 2), keepdims=True)
        return filled * parent, (filled, cache)

    def backward(self, dy: Array, cache: Any, want_dx: bool = True) -> Array:
        filled, kept = cache
        return super().backward(filled * dy, kept, want_dx)


@kernel
def _fetch(out: Array, ends: Array, level: Array, row: Array, ring: Array, written: int) -> None:
    """out[:, i, j] = N(d, ends[i, j]): from this run's nodes or, before the run, from the ring.

    With one half, `out` gets h; with two, h and c.
    """
    for half in range(len(out)):
        for i in range(ends.shape[0]):
            for j in range(ends.shape[1]):
                s = ends[i, j]
                source, place = (level, row[s]) if s >= 0 else (ring, (written + s) % ring.shape[1])
                for unit in lanes(out.shape[3]):
                    out[half, i, j, unit] = source[half, place, unit]


@kernel
def _fetch_backward(dout: Array, ends: Array, dlevel: Array, row: Array) -> None:
    """Add each gradient to the node that it was fetched from. Those of the ring are dropped."""
    for half in range(len(dout)):
        for i in range(ends.shape[0]):
            for j in range(ends.shape[1]):
                s = ends[i, j]
                if s >= 0:
                    for unit in lanes(dout.shape[3]):
                        dlevel[half, row[s], unit] += dout[half, i, j, unit]
