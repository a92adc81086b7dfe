"""The settings that every trained model has."""

from dataclasses import dataclass

from tmnlite.settings import Settings, setting


@dataclass(frozen=True)
class TrainingSettings(Settings):
    batch: int = setting(64, "examples in each gradient step", 1, 65_536)
    epochs: int = setting(0, "passes over the examples; 0 chooses from the data's size", 0, 10**7)
    optimiser: str = setting("adam", "Adam, or SGD with momentum", "adam", "sgd")
    learning_rate: float = setting(5e-3, "the learning rate at its highest", 0, 1e30)
    schedule: str = setting("cosine", "warm up and then decay, or hold", "cosine", "constant")
    momentum: float = setting(0.9, "SGD's momentum, and Adam's β₁", 0, 0.9999)
    weight_decay: float = setting(0.0, "each step shrinks weights by this times the rate", 0, 100)
    clip: float = setting(1.0, "the greatest length of a gradient; 0 for no limit", 0, 1e30)
    average: float = setting(0.1, "the latest share of steps that weights are averaged over", 0, 1)
    holdout: float = setting(0.1, "the latest share of the data kept for validation", 0, 0.9)
    dtype: str = setting("float32", "float32 for work, float64 for checks", "float32", "float64")
