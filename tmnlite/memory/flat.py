"""The flat memory that the tree is compared with (the TMN paper's eq. 15 and 16).

It is one row of p slots. A write scores each slot against the new vector h, and changes them all:

    m_j = v · tanh(M_j Wk + place_j + h Wq),   α = softmax(m)     eq. 4 and 5
    M_j = LSTM(p α_j h, M_j)                                      eq. 15, update="lstm"
    M_j = (1 - α_j) M_j + α_j h                                   eq. 16, update="overwrite"

So a write costs p cells where the tree's costs log2(p), and no write can start before the last.

state   (2, p, k)         M, and the LSTM's cell state beside it
nodes   (p, readers, k)   M as each reader finds it
"""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array, indices, own, shaped
from tmnlite.layers.attention import Score
from tmnlite.layers.categorical import softmax, softmax_backward
from tmnlite.layers.lstm import LSTM, lstm_cell, lstm_cell_backward
from tmnlite.layers.parameters import Parameters, gradients, transposed


class Slots(NamedTuple):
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
        seen, p = indices("seen", seen, (None,), len(h) + 1), self.slots
        queue = queue or self.queue()
        M, C = shaped("the queue", queue.state, (2, p, self.hidden), self.dtype).copy()
        score = Score(self.Wq.value, self.v.value, self.Wq.grad, self.v.grad)
        states, caches, cell_cache = [M], [], None  # before the first write, and after each
        for new in h[:, None]:
            m, score_cache = score.forward(M[None] @ self.Wk.value + self.place.value, new)  # (4)
            alpha = softmax(m.reshape(p, 1), 1.0)  # (5)
            if self.cell:
                # (15)  each slot's input is h, with a weight whose mean over the slots is 1
                (M, C), cell_cache = lstm_cell(self.cell.weights(), p * alpha * new, M, C)
            else:
                M = M + alpha * (new - M)  # (16)
            states.append(M)
            caches.append((score_cache, alpha, cell_cache))
        queue.state[:], stacked = (M, C), np.array(states)
        return stacked[seen].swapaxes(0, 1), (self, (h, stacked, seen, caches))

    def backward(self, dnodes: Array, cache: Any) -> tuple[Array, Array]:
        """Return dh and dc, which is zero."""
        (h, M, seen, caches), p, k, dtype = own(self, cache), self.slots, self.hidden, self.dtype
        dnodes = shaped("dnodes", dnodes, (p, len(seen), k), dtype)
        read = np.tensordot(np.eye(len(M), dtype=dtype)[seen], dnodes, (0, 1))  # Σ over readers
        (dM, dC), dh = np.zeros((2, p, k), dtype), np.empty_like(h)
        dkeys = np.empty((len(h), *self.place.value.shape), dtype)
        score = Score(transposed(self.Wq), self.v.value, self.Wq.grad, self.v.grad)
        cell = self.cell and (self.cell.weights(transposed), self.cell.weights(gradients))
        for s in reversed(range(len(h))):
            score_cache, alpha, cell_cache = caches[s]
            dM += read[s + 1]
            if cell:
                # (15)  x = p α h
                dx, dM, dC = lstm_cell_backward(dM, dC, cell_cache, *cell, True)
                dalpha, dnew = p * (dx @ h[s]), p * (alpha.T @ dx)
            else:
                # (16)  M = M + α (h - M)
                dalpha, dnew = (dM * (h[s] - M[s])).sum(axis=1), alpha.T @ dM
                dM *= 1 - alpha
            dm = softmax_backward(dalpha.reshape(p, 1), alpha, 1.0).reshape(1, p)  # (5)
            dkeys[s], dscored = score.backward(dm, score_cache)  # (4)
            dh[s] = dnew + dscored
            dM += dkeys[s] @ self.Wk.value.T
        # key = M Wk + place, for all the writes at once
        self.place.grad += dkeys.sum(axis=0)
        self.Wk.grad += np.tensordot(M[:-1], dkeys, ((0, 1), (0, 1)))
        return dh, np.zeros_like(dh)
