"""The Tree Memory Network: an encoder, a tree of finished tracks, and a decoder that reads it.

    finished tracks -> encoder -> leaves -> tree -> nodes
                                                      |
    observed steps  -> encoder -> (h, c) -------> decoder -> velocities

One encoder serves both rows, and gets a gradient from both.
"""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.decoder import Decoder
from tmnlite.layers.encoder import Encoder
from tmnlite.layers.parameters import Parameters
from tmnlite.memory import Tree

ROWS_AT_ONCE = 64  # of a forecast: few enough for their nodes to stay in the processor's cache


class Sequences(NamedTuple):
    """The encoder's input. Sequence i is the last length[i] steps of x[i]."""

    x: Array  # (n, steps, features)
    length: Array  # (n,)


class Inputs(NamedTuple):
    """Windows to forecast, with the memory writes that they lie among."""

    past: Sequences
    velocity: Array  # (n, D) at which the decoder starts
    finished: Sequences | None = None  # one of length 0 is an empty slot
    seen: Array | None = None  # (n,) how many of the finished tracks each window knows


class Network:
    """With no `slots`, there is no tree and nothing is read."""

    def __init__(
        self,
        params: Parameters,
        features: int,
        dimensions: int,
        horizon: int,
        hidden: int,
        slots: int = 0,
        levels: int = 0,
        attention: int = 0,
    ) -> None:
        self.encoder = Encoder(params.scope("encoder"), features, hidden)
        self.decoder = Decoder(
            params.scope("decoder"), dimensions, horizon, hidden, 2**levels - 1, attention
        )
        self.tree = Tree(params.scope("tree"), hidden, slots, levels) if slots else None
        if self.tree and self.decoder.attention:
            # Even attention would drown the latest tracks in old ones, and be slow to learn better.
            self.decoder.attention.prefer(-np.log(self.tree.age + 2.0**self.tree.level / 2))

    def encode(self, sequences: Sequences, keep: bool = False) -> tuple[Array, Any]:
        """The encoder's last h and c, (2, n, k), and with `keep` a cache."""
        return self.encoder.forward(*sequences, keep)

    def forecast(self, inputs: Inputs, nodes: Array | None) -> Array:
        """`forward`'s velocities, from a memory already written, and with nothing kept."""
        (x, length), parts = inputs.past, []
        for first in range(0, max(len(x), 1), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            state, _ = self.encoder.forward(x[rows], length[rows], keep=False)
            start = state[0], state[1], inputs.velocity[rows]
            read = None if nodes is None else nodes[:, rows]
            parts.append(self.decoder.forward(*start, read, keep=False)[0])
        return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]

    def forward(self, inputs: Inputs, nodes: Array | None = None) -> tuple[Array, Any]:
        """Each step's velocity, (horizon, n, D). `nodes`, if given, stand in for the writes."""
        (h, c), encoded = self.encode(inputs.past, keep=True)
        written = None
        if self.tree and inputs.finished is not None and inputs.seen is not None:
            leaves, leaves_cache = self.encode(inputs.finished, keep=True)
            nodes, tree_cache = self.tree.forward(leaves[0], leaves[1], inputs.seen)
            written = leaves_cache, tree_cache
        velocity, decoded = self.decoder.forward(h, c, inputs.velocity, nodes)
        return velocity, (encoded, written, decoded)

    def backward(self, dvelocity: Array, cache: Any) -> None:
        encoded, written, decoded = cache
        dh, dc, _, dnodes = self.decoder.backward(dvelocity, decoded)
        self.encoder.backward((dh, dc), encoded)
        if self.tree and written and dnodes is not None:
            leaves_cache, tree_cache = written
            self.encoder.backward(self.tree.backward(dnodes, tree_cache), leaves_cache)
