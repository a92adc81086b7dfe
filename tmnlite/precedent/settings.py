"""The settings of `precedent`."""

from dataclasses import dataclass

from tmnlite.settings import setting
from tmnlite.training.settings import TrainingSettings


@dataclass(frozen=True)
class PrecedentSettings(TrainingSettings):
    batch: int = setting(256, "windows in each gradient step", 1, 16_384)
    learning_rate: float = setting(2e-3, "the learning rate at its highest", 0, 1e30)
    weight_decay: float = setting(0.1, "each step shrinks weights by this times the rate", 0, 100)

    precedents: int = setting(16, "precedents read for a forecast; 0 for no memory", 0, 128)
    capacity: int = setting(1_000_000, "the latest precedents of a site that are kept", 16, 10**7)
    neighbours: int = setting(8, "the nearest agents that a forecast looks at", 0, 64)
    hidden: int = setting(128, "the width of an agent's state", 4, 1024)
    covariates: str = setting("", "other columns to use, numbers or classes, as A,B")
    place: bool = setting(False, "add absolute position, which gives up the symmetry")
