"""A table that grows at its end and forgets at its start."""

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array, shaped


class Columns:
    """Named arrays of one length. `table[name]` is a view, which later changes leave alone."""

    def __init__(self, **empty: Array) -> None:
        self._arrays, self._rows = empty, 0
        self._larger, self._moved = empty, 0  # the next arrays, and the rows copied to them so far

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name][: self._rows]

    def arrays(self) -> dict[str, Array]:
        return {name: self[name] for name in self._arrays}

    def append(self, **new: ArrayLike) -> None:
        count = np.shape(next(iter(new.values())))[0]
        self._make_room(count)
        for name, array in self._arrays.items():
            rows = shaped(name, new[name], (count, *array.shape[1:]), array.dtype)
            array[self._rows : self._rows + count] = rows
        self._rows += count

    def _make_room(self, count: int) -> None:
        """As the last quarter fills, rows move to larger arrays in step. So no append stalls."""
        stop, size = self._rows + count, _length(self._arrays)
        if 4 * stop <= 3 * size:
            return
        if _length(self._larger) < 1.4 * stop:
            arrays, self._moved = self._arrays.items(), 0
            self._larger = {k: np.empty((2 * stop, *x.shape[1:]), x.dtype) for k, x in arrays}
        share = count / (size - self._rows) if stop < size else 1
        rows = slice(self._moved, self._moved + int(np.ceil(share * (self._rows - self._moved))))
        for name, array in self._arrays.items():
            self._larger[name][rows] = array[rows]
        self._moved = rows.stop
        if self._moved == self._rows:
            self._arrays, self._larger = self._larger, {k: x[:0] for k, x in self._larger.items()}

    def forget(self, count: int) -> None:
        """Drop the first `count` rows."""
        self._arrays = {name: array[count:] for name, array in self._arrays.items()}
        self._larger = {name: array[count:] for name, array in self._larger.items()}
        self._rows, self._moved = self._rows - count, max(self._moved - count, 0)


def _length(arrays: dict[str, Array]) -> int:
    return len(next(iter(arrays.values())))
