"""TreeLoCS's settings: those of LoCS, and the memory's."""

from dataclasses import dataclass

from tmnlite.errors import InputError
from tmnlite.locs.settings import LoCSSettings
from tmnlite.settings import setting
from tmnlite.tmn.model import MOST_NUMBERS
from tmnlite.tmn.settings import TMNSettings


@dataclass(frozen=True)
class TreeLoCSSettings(LoCSSettings):
    slots: int = setting(16, "p, the tracks that the memory holds: a power of two", 1, 2**16)
    levels: int = setting(4, "l, the levels of the tree that are read, from the top", 1, 10)
    embedding: int = setting(16, "k, the size of a track's embedding", 1, 1024)
    attention: int = setting(16, "the width of the network that scores the nodes", 1, 1024)
    points: int = setting(8, "the legs that a track is cut into for the encoder", 1, 1024)
    thinning: float = setting(0.5, "the share of writes dropped at random in training", 0, 0.99)

    def __post_init__(self) -> None:
        super().__post_init__()
        TMNSettings(slots=self.slots, levels=self.levels)  # refuses a tree that cannot be built
        leaf = (8 * self.points + 4 * self.slots.bit_length()) * (self.embedding + 8)
        reads = 2**self.levels * (self.attention + self.embedding) * max(self.crowd, 1)
        if self.batch * (self.slots * leaf + 3 * reads) > MOST_NUMBERS:
            raise InputError(
                "the memories of one training step would need over 4 GiB; "
                "lower batch, slots, levels, points or embedding"
            )
