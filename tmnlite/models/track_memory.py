"""A trained model's memory of finished tracks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.windows import Finished


class TrackMemory:
    """Writes tracks into a network's `tree` as they end. `summarise` makes its encoder's input."""

    def __init__(self, network: Any, summarise: Callable[[Finished], Any]) -> None:
        self.network, self.summarise = network, summarise
        self.slots, self.queue = network.tree.slots, network.tree.queue()

    def advance(self, finished: Finished, seen: Array) -> Array:
        """Write these tracks. Return the nodes that agent i reads, after seen[i] of the writes."""
        h = c = np.empty((0, self.network.tree.hidden))
        if len(finished.start) > 1:
            (h, c), _ = self.network.encode(self.summarise(finished))
        return self.network.tree.forward(h, c, seen, self.queue)[0]
