"""A trained model's memory of finished tracks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.windows import Finished
from tmnlite.errors import InputError


class TrackMemory:
    """Writes tracks into a network's `tree` as they end. `summarise` makes its encoder's input."""

    def __init__(self, network: Any, summarise: Callable[[Finished], Any]) -> None:
        self.network, self.summarise = network, summarise
        self.slots, self.queue = network.tree.slots, network.tree.queue()
        self._unchanged: Array | None = None  # one reader's nodes, until the next write

    def advance(self, finished: Finished, seen: Array) -> Array:
        """Write these tracks. Return the nodes that agent i reads, after seen[i] of the writes."""
        tree = self.network.tree
        if len(finished.start) > 1:
            (h, c), _ = self.network.encode(self.summarise(finished))
            self._unchanged = None
            return tree.forward(h, c, seen, self.queue)[0]
        if self._unchanged is None:
            nothing = np.empty((0, tree.hidden))
            self._unchanged = tree.forward(nothing, nothing, [0], self.queue)[0]
        # As in most live frames. A reader's nodes lie together, as the attention wants them.
        return self._unchanged.swapaxes(0, 1).repeat(len(seen), axis=0).swapaxes(0, 1)

    def state(self) -> dict[str, Array]:
        """A copy of all that has been written, as plain arrays."""
        return {name: array.copy() for name, array in self.queue.arrays().items()}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Go back to a `state()` of this model's memory."""
        own = self.queue.arrays()
        require_like(own, arrays)
        for name, array in own.items():
            array[...] = arrays[name]
        self._unchanged = None


def require_like(own: Mapping[str, Array], saved: Mapping[str, Array]) -> None:
    def layout(arrays: Mapping[str, Array]) -> dict[str, Any]:
        return {name: (array.shape, array.dtype) for name, array in arrays.items()}

    if layout(own) != layout(saved):
        raise InputError("the saved memory does not fit this model")
