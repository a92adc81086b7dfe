"""Several networks, started from different weights, whose forecasts are averaged.

Each learns the noise of a small data set in its own way, so their errors partly cancel.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.parameters import Parameters
from tmnlite.tmn.network import TreeMemoryNetwork


class Ensemble(list[Any]):
    """Networks with the same inputs. Each has its own loss, and its own memory."""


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
