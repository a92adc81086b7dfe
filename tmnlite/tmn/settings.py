"""The settings of the Tree Memory Network, with and without its memory."""

from dataclasses import dataclass

from tmnlite.errors import InputError
from tmnlite.settings import TrainingSettings, setting


@dataclass(frozen=True)
class RecurrentSettings(TrainingSettings):
    hidden: int = setting(48, "k, the size of an embedding", 1, 1024)
    loss: str = setting("distance", "mean distance, or its square", "distance", "square")
    off_map: float = setting(
        0.3, "the share of examples whose place is withheld; 1 for always", 0, 1
    )
    backwards: float = setting(0.35, "the share of memoryless batches played backwards", 0, 0.9)
    features: str = setting("full", "how a step is described", "full", "basic")
    networks: int = setting(1, "how many networks are trained, and their forecasts averaged", 1, 64)
    learning_rate: float = setting(1e-2, "the learning rate at its highest", 0, 1e30)
    weight_decay: float = setting(0.05, "each step shrinks weights by this times the rate", 0, 100)


@dataclass(frozen=True)
class MemorySettings(RecurrentSettings):
    attention: int = setting(16, "the width of the network that scores the nodes", 1, 1024)
    points: int = setting(8, "the steps of a finished track that the encoder sees", 1, 1024)
    thinning: float = setting(0.5, "the share of writes dropped at random in training", 0, 0.99)
    memory: str = setting(
        "auto", "use it if it helps on validation data, or always", "auto", "always"
    )


@dataclass(frozen=True)
class TMNSettings(MemorySettings):
    slots: int = setting(32, "p, the tracks that the memory holds: a power of two", 1, 2**16)
    levels: int = setting(4, "l, the levels of the tree that are read, from the top", 1, 10)
    runs: int = setting(4, "the stretches of time, each with a tree, in a batch", 1, 65_536)

    @property
    def lookback(self) -> int:
        """How many earlier writes lead up to a run of training windows."""
        return self.slots

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.slots & (self.slots - 1):
            raise InputError(f"slots must be a power of two, such as 64 or 512, not {self.slots}")
        if 2 ** (self.levels - 1) > self.slots:
            raise InputError(
                f"a tree of {self.slots} slots has only {self.slots.bit_length()} levels, "
                f"not {self.levels}; lower levels or raise slots"
            )


PAPER = {"hidden": 300, "optimiser": "sgd", "learning_rate": 0.1, "weight_decay": 0}
PAPER_MEMORY = {"slots": 512, "levels": 4, "runs": 1, "memory": "always"}
