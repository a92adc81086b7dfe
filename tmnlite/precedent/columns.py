"""A table that grows at its end and forgets at its start."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array, shaped


class Columns:
    """Records with named columns. Indexing gives a view, which later changes leave alone."""

    def __init__(self, **types: Any) -> None:
        """Each column is given as a dtype, or as (dtype, shape)."""
        self.names = list(types)
        self._rows, self._count = np.empty(0, np.dtype(list(types.items()), align=True)), 0
        self._larger, self._moved = self._rows, 0  # the next array, and the rows copied to it

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, part: str | slice) -> Array:
        return self._rows[: self._count][part]

    def append(self, **new: ArrayLike) -> None:
        count = np.shape(next(iter(new.values())))[0]
        self._make_room(count)
        rows = self._rows[self._count : self._count + count]
        for name in self.names:
            rows[name] = shaped(name, new[name], rows[name].shape, rows[name].dtype)
        self._count += count

    def _make_room(self, count: int) -> None:
        """As the last quarter fills, rows move to a larger array in step. So no append stalls."""
        stop, size = self._count + count, len(self._rows)
        if 4 * stop <= 3 * size:
            return
        if len(self._larger) < 1.4 * stop:
            self._larger, self._moved = np.empty(2 * stop, self._rows.dtype), 0
        share = count / (size - self._count) if stop < size else 1
        rows = slice(self._moved, self._moved + int(np.ceil(share * (self._count - self._moved))))
        self._larger[rows], self._moved = self._rows[rows], rows.stop
        if self._moved == self._count:
            self._rows, self._larger = self._larger, self._larger[:0]

    def forget(self, count: int) -> None:
        """Drop the first `count` rows."""
        self._rows, self._larger = self._rows[count:], self._larger[count:]
        self._count, self._moved = self._count - count, max(self._moved - count, 0)
