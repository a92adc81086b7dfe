"""Running averages that belong with a network's weights but have no gradient.

A forward pass only notes what it saw. `update` folds the notes in between two gradient steps, so
within a step the averages are constants, for every thread.
"""

import copy

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array, shaped

NEW_SHARE = 0.1


class RunningMean:
    def __init__(self, value: Array) -> None:
        self.value = value
        self.noted: Array | float | None = None

    def update(self) -> None:
        if self.noted is not None:
            self.value += NEW_SHARE * (self.noted - self.value)
        self.noted = None


class Running:
    """Layers declare their running averages here. The arrays live in `store`, by name."""

    def __init__(self, store: dict[str, Array] | None = None) -> None:
        self.store = {} if store is None else store
        self.means: list[RunningMean] = []
        self._prefix = ""

    def scope(self, name: str) -> "Running":
        inner = copy.copy(self)
        inner._prefix = f"{self._prefix}{name}."
        return inner

    def add(self, name: str, initial: ArrayLike) -> RunningMean:
        """Declare an average. One that is already in the store keeps its value."""
        name = self._prefix + name
        value = self.store.get(name, np.array(initial, np.float64, ndmin=1))
        self.store[name] = shaped(name, value, np.shape(initial) or (1,), np.float64)
        self.means.append(RunningMean(self.store[name]))
        return self.means[-1]

    def update(self) -> None:
        for mean in self.means:
            mean.update()
