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
        self.written = 0

    def push(self, levels: list[Array]) -> None:
        """Keep the nodes of a run of writes, (2, writes, k) for each level."""
        self.written += levels[0].shape[1]
        for ring, level in zip(self.rings, levels, strict=True):
            kept = level[:, -ring.shape[1] :]
            ring[:, np.arange(self.written - kept.shape[1], self.written) % ring.shape[1]] = kept
