"""Several networks, started from different weights, whose forecasts are averaged.

Each learns the noise of a small data set in its own way, so their errors partly cancel.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.windows import Finished
from tmnlite.layers.parameters import Parameters
from tmnlite.models.track_memory import TrackMemory, require_like
from tmnlite.tmn.network import TreeMemoryNetwork


class Ensemble(list[Any]):
    """Networks with the same inputs. Each has its own loss, and its own memory."""


class Memories:
    """A memory for each network, all written with the same tracks."""

    def __init__(self, memories: list[TrackMemory]) -> None:
        self.memories, self.slots = memories, memories[0].slots

    def advance(self, finished: Finished, seen: Array) -> list[Array]:
        return [memory.advance(finished, seen) for memory in self.memories]

    def state(self) -> dict[str, Array]:
        """Each array of a memory's state, with a first axis for the networks."""
        states = [memory.state() for memory in self.memories]
        return {name: np.stack([state[name] for state in states]) for name in states[0]}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        require_like(self.state(), arrays)
        for n, memory in enumerate(self.memories):
            memory.restore({name: array[n] for name, array in arrays.items()})


def velocities(network: Any, inputs: Any, recall: Any) -> Array:
    """A forecast's velocities, (horizon, n, D). An ensemble's are the mean of its networks'."""
    if isinstance(network, Ensemble):
        pairs = zip(network, recall or [None] * len(network), strict=True)
        return np.mean([velocities(one, inputs, own) for one, own in pairs], axis=0)
    if isinstance(network, TreeMemoryNetwork):
        return network.forecast(inputs, recall)
    return network.forward(inputs, recall)[0]  # a baseline's, with no quicker way


def members(network: Any) -> list[Any]:
    """The networks of an ensemble, or the only one."""
    return network if isinstance(network, Ensemble) else [network]


def scopes(params: Parameters, count: int) -> Iterator[Parameters]:
    """A scope for each network, with random numbers that do not depend on the others' sizes."""
    for number, rng in enumerate(params.rng.spawn(count)):
        scope = params.scope(f"network{number}")
        scope.rng = rng
        yield scope
