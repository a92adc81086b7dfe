"""LoCS's network, with a tree memory that gives each agent its context.

    finished tracks -> encoder -> leaves -> tree -> nodes
                                                      |
    observed steps  -> encoder -> query ---------> attention -> context -> LoCS's decoder

One encoder serves both rows, and gets a gradient from both.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.baselines.tree_locs.settings import TreeLoCSSettings
from tmnlite.baselines.tree_locs.shapes import Shapes
from tmnlite.data.windows import Finished, Observed
from tmnlite.layers.attention import Attention
from tmnlite.layers.lstm import LSTM
from tmnlite.layers.packing import Packing
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.locs.step import Network
from tmnlite.memory import Tree


class TreeNetwork(Network):
    def __init__(
        self, params: Parameters, running: Running, settings: TreeLoCSSettings, shapes: Shapes
    ) -> None:
        k, memory = settings.embedding, params.scope("memory")
        super().__init__(params, running, shapes.geometry, context=k)
        self.shapes = shapes
        self.track_encoder = LSTM(memory.scope("encoder"), shapes.size, k)
        self.tree = Tree(memory.scope("tree"), k, settings.slots, settings.levels)
        self.attention = Attention(
            memory.scope("attention"), k, len(self.tree.level), settings.attention
        )

    def encode(self, x: Array) -> tuple[tuple[Array, Array], Any]:
        """The encoder's last (h, c) for each of the shapes x, (tracks, points, features)."""
        packing = Packing(np.full(len(x), x.shape[1]))
        return self.track_encoder.forward(x[packing.sequence, packing.step], packing, packing.last)

    def write(self, finished: Finished, filled: Array, memory: Array) -> tuple[Array, Any]:
        """For training, several memories at once. Return the nodes of memory[i], for agent i.

        `filled` (memories, slots) marks the slots that the tracks go into. The others stay zero,
        as in a tree that is not yet full. Written end to end, each memory pushes out the last.
        """
        leaves, encoded = np.zeros((2, filled.size, self.tree.hidden), self.dtype), None
        if filled.any():
            leaves[:, filled.ravel()], encoded = self.encode(self.shapes.of_finished(finished))
        nodes, tree_cache = self.tree.forward(leaves[0], leaves[1], (memory + 1) * self.tree.slots)
        return nodes, (filled.ravel(), encoded, tree_cache)

    def write_backward(self, dnodes: Array, cache: Any) -> None:
        filled, encoded, tree_cache = cache
        dh, dc = self.tree.backward(dnodes, tree_cache)
        if encoded:
            self.track_encoder.backward((dh[filled], dc[filled]), encoded)

    def read(self, observed: Observed, nodes: Array) -> tuple[Array, Any]:
        """Each agent's context: what it reads from its nodes."""
        (query, _), encoded = self.encode(self.shapes.of_observed(observed))
        z, attention_cache = self.attention.forward(nodes, query)
        return z, (encoded, attention_cache)

    def read_backward(self, dcontext: Array, cache: Any) -> Array:
        """Return dnodes."""
        encoded, attention_cache = cache
        dnodes, dquery = self.attention.backward(dcontext, attention_cache)
        self.track_encoder.backward((dquery, 0.0), encoded)
        return dnodes
