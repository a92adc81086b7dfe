"""The flat memory that the tree is compared with (the TMN paper's eq. 15 and 16).

It is one row of p slots. A write scores each slot against the new vector h, and changes them all:

    m_j = v · tanh(M_j Wk + place_j + h Wq),   α = softmax(m)     eq. 4 and 5
    M_j = LSTM(p α_j h, M_j)                                      eq. 15, update="lstm"
    M_j = (1 - α_j) M_j + α_j h                                   eq. 16, update="overwrite"

So a write costs p cells where the tree's costs log2(p), and no write can start before the last.

state   (2, p, k)         M, and the LSTM's cell state beside it
nodes   (p, readers, k)   M as each reader finds it
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tmnlite.arrays import Array, indices, shaped
from tmnlite.layers.attention import score, score_backward, softmax, softmax_backward
from tmnlite.layers.lstm import LSTM, lstm_cell, lstm_cell_backward
from tmnlite.layers.parameters import Parameters


@dataclass
class Slots:
    """What a flat memory keeps between writes."""

    state: Array

    def arrays(self) -> dict[str, Array]:
        return {"state": self.state}


class Flat:
    """Used just as a `Tree` is. `width` is that of the network that scores the slots."""

    def __init__(
        self, params: Parameters, hidden: int, slots: int, update: str = "lstm", width: int = 16
    ) -> None:
        if slots < 1 or update not in ("lstm", "overwrite"):
            raise ValueError('there must be a slot, and update must be "lstm" or "overwrite"')
        self.hidden, self.slots, self.dtype = hidden, slots, params.dtype
        self.Wk = params.uniform("Wk", (hidden, width), hidden, gain=2)
        self.Wq = params.uniform("Wq", (hidden, width), hidden, gain=2)
        # Empty slots are all alike. Without a bias of their own they would stay so for ever.
        self.place = params.uniform("place", (slots, width), 1)
        self.v = params.uniform("v", (width,), width, gain=4)
        self.cell = LSTM(params.scope("lstm"), hidden, hidden) if update == "lstm" else None

    def queue(self) -> Slots:
        """Empty slots for `forward` to write into."""
        return Slots(np.zeros((2, self.slots, self.hidden), self.dtype))

    def forward(
        self, h: Array, c: Array, seen: Array, queue: Slots | None = None
    ) -> tuple[Array, Any]:
        """Write the rows of h in order. Return the nodes as they were after seen[i] of them.

        c, the other half of a tree's leaf, is not used. With a `queue`, the writes follow those
        already there, and are kept.
        """
        h = shaped("h", h, (None, self.hidden), self.dtype)
        writes, p, k, dtype = len(h), self.slots, self.hidden, self.dtype
        seen = indices("seen", seen, (None,), writes + 1)
        queue = queue or self.queue()
        M, C = np.zeros((2, writes + 1, p, k), dtype)  # before the first write, and after each
        M[0], C[0] = shaped("the queue", queue.state, (2, p, k), dtype)
        hidden = np.empty((writes, 1, *self.place.value.shape), dtype)
        alpha, m = np.empty((writes, 1, 1, p), dtype), np.empty((1, 1, p), dtype)
        gates, sums = np.empty((writes, 4, p, k), dtype), np.empty((4, p, k), dtype)
        query, count = h[:, None] @ self.Wq.value, np.array([p])
        for s in range(writes):
            keys = M[s, None] @ self.Wk.value + self.place.value
            score(keys, query[s], self.v.value, hidden[s], m)  # (4)
            softmax(m, count, alpha[s])  # (5)
            weight = alpha[s, 0].T  # (p, 1)
            if self.cell:
                # (15)  each slot's input is h, with a weight whose mean over the slots is 1
                x = p * weight * h[s]
                lstm_cell(self.cell.weights(), x, M[s], C[s], sums, gates[s], M[s + 1], C[s + 1])
            else:
                M[s + 1] = M[s] + weight * (h[s] - M[s])  # (16)
        queue.state = np.array([M[-1], C[-1]])
        return M[seen].swapaxes(0, 1), (self, h, M, C, seen, hidden, alpha, gates)

    def backward(self, dnodes: Array, cache: Any) -> tuple[Array, Array]:
        """Return dh and dc, which is zero."""
        owner, h, M, C, seen, hidden, alpha, gates = cache
        if owner is not self:
            raise ValueError("this cache belongs to another memory")
        p, k, dtype = self.slots, self.hidden, self.dtype
        dnodes = shaped("dnodes", dnodes, (p, len(seen), k), dtype)
        read = np.tensordot(np.eye(len(M), dtype=dtype)[seen], dnodes, (0, 1))  # Σ over readers
        (dM, dC, dx), dsums = np.zeros((3, p, k), dtype), np.empty((4, p, k), dtype)
        dkeys, dquery = np.zeros_like(hidden), np.empty((len(h), 1, len(self.v.value)), dtype)
        dh, dm, count = np.empty_like(h), np.empty((1, 1, p), dtype), np.array([p])
        cell = self.cell and (self.cell.transposed(), self.cell.gradients())
        for s in reversed(range(len(h))):
            dM += read[s + 1]
            weight = alpha[s, 0].T
            if cell:
                # (15)  x = p α h
                step = p * weight * h[s], M[s], C[s], gates[s], C[s + 1]
                lstm_cell_backward(*cell, *step, dM, dC, dsums, dx, dM, dC)
                dalpha, dh[s] = p * (dx @ h[s]), p * (weight.T @ dx)
            else:
                # (16)  M = M + α (h - M)
                dalpha, dh[s] = (dM * (h[s] - M[s])).sum(axis=1), weight.T @ dM
                dM *= 1 - weight
            softmax_backward(dalpha[None, None], alpha[s], count, dm)  # (5)
            score_backward(dm, hidden[s], self.v.value, dkeys[s], dquery[s], self.v.grad)  # (4)
            dM += dkeys[s, 0] @ self.Wk.value.T
        # key = M Wk + place and query = h Wq, for all the writes at once
        self.place.grad += dkeys.sum(axis=(0, 1))
        self.Wk.grad += np.tensordot(M[:-1], dkeys[:, 0], ((0, 1), (0, 1)))
        self.Wq.grad += h.T @ dquery[:, 0]
        return dh + dquery[:, 0] @ self.Wq.value.T, np.zeros_like(dh)
