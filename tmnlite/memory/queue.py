"""What a tree memory keeps between writes: a ring of its latest nodes for each level."""

import numpy as np
from numpy.typing import DTypeLike

from tmnlite.arrays import Array


class Queue:
    """Level d's ring holds N(d, s) for the latest writes s, at place s modulo the ring's length.

    A level that is read needs the last p of them. Any other needs only the 2^d that are still
    waiting for a parent. Places not yet written are zero, which is what an empty subtree is.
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
