"""The Dynamic Memory Network (Kumar et al., 2016), as the TMN paper's section 3.3 describes it.

Departure: the source answers questions about a text, in several passes. This is the TMN with a
flat memory in the tree's place, so that the two differ in nothing else.
"""

import sys
from dataclasses import dataclass

from tmnlite.layers.parameters import Parameters
from tmnlite.memory import Flat
from tmnlite.models.memory import Memory, TrackMemory
from tmnlite.settings import setting
from tmnlite.tmn.model import PAPER, MemoryModel, MemorySettings, require_room
from tmnlite.tmn.network import TreeMemoryNetwork


@dataclass(frozen=True)
class DMNSettings(MemorySettings):
    slots: int = setting(16, "p, the slots of the memory", 1, 4096)
    update: str = setting("lstm", "how a write changes a slot: eq. 15 or 16", "lstm", "overwrite")
    lookback: int = setting(16, "the earlier writes that training replays for a run", 1, 4096)
    runs: int = setting(3, "the stretches of time in a batch", 1, 65_536)


class DMN(MemoryModel):
    """Each forecast reads a row of slots, which every finished track has changed in turn."""

    name = "dmn"
    Settings = DMNSettings
    presets = {"paper": PAPER | {"slots": 180, "lookback": 180, "runs": 1, "memory": "always"}}

    def _network(self, params: Parameters) -> TreeMemoryNetwork:
        s = self.settings
        require_room((s.runs * s.lookback + s.batch) * 8 * (s.points + s.slots) * s.hidden)
        encoder, decoder = self.layers(params, s.slots, s.attention)
        flat = Flat(params.scope("memory"), s.hidden, s.slots, s.update, s.attention)
        return TreeMemoryNetwork(encoder, decoder, flat)

    def default_steps(self, examples: int) -> int:
        # Writes come one after another, so a step is slow.
        return min(super().default_steps(examples), 7500)

    def new_memory(self) -> Memory:
        memory = super().new_memory()
        if isinstance(memory, TrackMemory):
            memory.slots = sys.maxsize  # no write is ever pushed out, so none may be skipped
        return memory
