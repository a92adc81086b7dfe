"""The Tree Memory Network as a forecaster, and the same network without its memory."""

from typing import Any

import numpy as np

from tmnlite.data.tracks import Tracks
from tmnlite.layers.parameters import Parameters
from tmnlite.memory import Tree
from tmnlite.tmn import inspection
from tmnlite.tmn.network import TreeMemoryNetwork
from tmnlite.tmn.settings import PAPER, PAPER_MEMORY, RecurrentSettings, TMNSettings
from tmnlite.tmn.velocities import MemoryModel, VelocityModel


class LSTM(VelocityModel):
    """An encoder and a decoder, for each agent alone: the TMN with nothing to read."""

    name = "lstm"
    Settings = RecurrentSettings
    presets = {"paper": PAPER}

    def _network(self, params: Parameters) -> TreeMemoryNetwork:
        return TreeMemoryNetwork(*self._encoder_and_decoder(params))


class TMN(MemoryModel):
    """The Tree Memory Network: each forecast reads a tree of the tracks that have ended so far.

    It keeps the memory only if that clearly helps on the validation data: see `remembers`.
    """

    name = "tmn"
    Settings = TMNSettings
    presets = {"paper": PAPER | PAPER_MEMORY}
    part_names = ("cell", "score")

    def _network(self, params: Parameters) -> TreeMemoryNetwork:
        s = self.settings
        encoder, decoder = self._encoder_and_decoder(params, 2**s.levels - 1, s.attention)
        tree = Tree(params.scope("tree"), s.hidden, s.slots, s.levels, self.parts.get("cell"))
        if "score" not in self.parts:
            # Even attention would drown the latest tracks in old ones, and be slow to learn better.
            decoder.attention.prefer(-np.log(tree.age + 2.0**tree.level / 2))
        return TreeMemoryNetwork(encoder, decoder, tree)

    def _numbers_held(self) -> int:
        s = self.settings
        writes = (s.runs * s.slots + s.batch) * (8 * s.points + 15 * s.slots.bit_length())
        reads = s.batch * 2**s.levels * (self.horizon * s.attention + 3 * s.hidden)
        return super()._numbers_held() + writes * s.hidden + reads

    def read_memory(
        self, tracks: Tracks, at: Any = None, history: Tracks | None = None, agent: Any = None
    ) -> inspection.Reading:
        """Which tracks the tree held for one agent's forecast, and which nodes were read."""
        return inspection.read_memory(self, tracks, at, history, agent)
