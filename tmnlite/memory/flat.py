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
from tmnlite.layers.lstm_cell import LSTMCell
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
        self.cell = LSTMCell(params.scope("lstm"), hidden, hidden) if update == "lstm" else None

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
        seen = indices("seen", seen, (None,), len(h) + 1)
        queue, caches = queue or self.queue(), []
        M = np.empty((len(h) + 1, self.slots, self.hidden), self.dtype)  # after each write
        M[0] = shaped("the queue", queue.state, (2, *M.shape[1:]), self.dtype)[0]
        alpha = np.empty((len(h), self.slots), self.dtype)
        # The scoring network's first layer. Only the slots' share of it waits for the write before.
        hidden = self.place.value + (h @ self.Wq.value)[:, None]  # (writes, p, width)
        for s in range(len(h)):
            # (4, 5)  m = v · tanh(M Wk + place + h Wq),   α = softmax(m)
            m = np.tanh(hidden[s] + M[s] @ self.Wk.value, out=hidden[s]) @ self.v.value
            np.exp(m - m.max(), out=alpha[s])
            alpha[s] /= alpha[s].sum()
            queue.state, updated = self._update(queue.state, alpha[s], h[s])
            M[s + 1] = queue.state[0]
            caches.append(updated)
        return M[seen].swapaxes(0, 1), (h, M, seen, alpha, hidden, caches)

    def backward(self, dnodes: Array, cache: Any) -> tuple[Array, Array]:
        """Return dh and dc, which is zero."""
        h, M, seen, alpha, hidden, caches = cache
        dM = np.tensordot(np.eye(len(M), dtype=self.dtype)[seen], dnodes, (0, 1))  # Σ over readers
        dh, dm, dstate = np.zeros_like(h), np.empty_like(alpha), self.queue().state
        wT = self.cell.lstm.transposed() if self.cell else None
        # (4)  m = v · tanh(sum), so dsum = dm v (1 - hidden²). The loop brings in dm.
        dsum = self.v.value * (1 - hidden * hidden)
        for s in reversed(range(len(h))):
            dstate[0] += dM[s + 1]
            write = M[s], alpha[s], h[s]
            dstate, dalpha, dh[s] = self._update_backward(dstate, *write, caches[s], wT)
            # (5)  dm = α (dα - Σ α dα)
            dm[s] = alpha[s] * (dalpha - alpha[s] @ dalpha)
            dsum[s] *= dm[s, :, None]
            dstate[0] += dsum[s] @ self.Wk.value.T
        # sum = M Wk + place + h Wq, for all the writes at once
        dquery = dsum.sum(axis=1)
        self.v.grad += np.tensordot(dm, hidden)
        self.place.grad += dsum.sum(axis=0)
        self.Wk.grad += np.tensordot(M[:-1], dsum, ((0, 1), (0, 1)))
        self.Wq.grad += h.T @ dquery
        return dh + dquery @ self.Wq.value.T, np.zeros_like(dh)

    def _update(self, state: Array, alpha: Array, h: Array) -> tuple[Array, Any]:
        if self.cell:
            # (15)  each slot's input is h, with a weight whose mean over the slots is 1
            return self.cell.forward(self.slots * alpha[:, None] * h, state)
        # (16)  M = M + α (h - M)
        state = state.copy()
        state[0] += alpha[:, None] * (h - state[0])
        return state, None

    def _update_backward(
        self, dstate: Array, M: Array, alpha: Array, h: Array, cache: Any, wT: Any
    ) -> tuple[Array, Array, Array]:
        """Return the gradients of the state before, of α and of h."""
        if self.cell:
            dx, dstate = self.cell.backward(dstate, cache, wT)
            return dstate, self.slots * (dx @ h), self.slots * (alpha @ dx)
        dM = dstate[0]
        return dstate * (1 - alpha[:, None]), (dM * (h - M)).sum(axis=1), alpha @ dM
