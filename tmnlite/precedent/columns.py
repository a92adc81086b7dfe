"""A table that grows at its end and forgets at its start."""

from typing import Any

import numpy as np

from tmnlite.arrays import Array


class Columns:
    """Named arrays of one length. `table[name]` is a contiguous view of one."""

    def __init__(self, **empty: Array) -> None:
        self._arrays, self._rows = empty, 0

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name][: self._rows]

    def arrays(self) -> dict[str, Array]:
        return {name: self[name] for name in self._arrays}

    def append(self, **new: Any) -> None:
        stop = self._rows + len(next(iter(new.values())))
        for name, array in self._arrays.items():
            if stop > len(array):  # spare room makes a row cost O(1) on average
                self._arrays[name] = np.empty((stop + stop // 2, *array.shape[1:]), array.dtype)
                self._arrays[name][: self._rows] = array[: self._rows]
            self._arrays[name][self._rows : stop] = new[name]
        self._rows = stop

    def keep(self, first: int, stop: int) -> None:
        """Forget all but rows first to stop - 1. Views that were handed out stay as they were."""
        self._arrays = {name: array[first:stop] for name, array in self._arrays.items()}
        self._rows = stop - first
