"""What the TMN shares with its baselines: the scales, the examples, the loss and the forecast."""

import logging
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Finished, Observed, Paths
from tmnlite.errors import InputError
from tmnlite.layers.losses import MeanDistance, MeanSquare
from tmnlite.layers.lstm import LSTM
from tmnlite.layers.parameters import Parameters
from tmnlite.models.forecaster import Forecaster
from tmnlite.models.memory import Memory, TrackMemory
from tmnlite.tmn import features
from tmnlite.tmn.ensemble import Ensemble, members, scopes, velocities
from tmnlite.tmn.examples import Batch, Windows, both_ways
from tmnlite.tmn.network import Decoder, Sequences
from tmnlite.training.loop import Shard

LOSSES: dict[str, Any] = {"distance": MeanDistance(), "square": MeanSquare()}
MOST_NUMBERS = 2**30  # that one gradient step may hold: 4 GiB of float32


class VelocityModel(Forecaster):
    """The base of a forecaster whose network gives a velocity for every step ahead."""

    @property
    def scales(self) -> features.Scales:
        return features.Scales(*(self.statistics[name] for name in features.Scales._fields))

    @property
    def remembers(self) -> bool:
        """Whether forecasts read a memory."""
        return bool(self.statistics.get("remembers", False))

    @property
    def lookback(self) -> int:
        """How many earlier writes lead up to a training batch."""
        return self.settings.slots if self.remembers else 0

    @property
    def width(self) -> int:
        """The columns of the encoder's input."""
        return features.width(self.dimensions, self.settings.features)

    def measure(self, grid: Grid) -> dict[str, Array]:
        return features.Scales.of(grid)._asdict()

    def build(self, params: Parameters) -> Any:
        if any(scale.shape != (self.dimensions,) for scale in self.scales):
            raise InputError("the scales do not match the number of dimensions")
        if self._numbers_held() > MOST_NUMBERS:
            raise InputError(
                "a training step of this size would need over 4 GiB; "
                "lower batch, hidden, observe, horizon or the memory's size"
            )
        if self.settings.networks == 1:
            return self._network(params)
        return Ensemble(map(self._network, scopes(params, self.settings.networks)))

    def _network(self, params: Parameters) -> Any:
        """One network: `forward(inputs, recall)` gives velocities, (horizon, n, D), and a cache."""
        raise NotImplementedError

    def _encoder_and_decoder(
        self, params: Parameters, N: int = 0, A: int = 0
    ) -> tuple[LSTM, Decoder]:
        k, score = self.settings.hidden, self.parts.get("score")
        encoder = LSTM(params.scope("encoder"), self.width, k)
        return encoder, Decoder(
            params.scope("decoder"), self.dimensions, self.horizon, k, N, A, score
        )

    def _numbers_held(self) -> int:
        return 8 * self.settings.batch * (self.observe + self.horizon) * self.settings.hidden

    def examples(self, grid: Grid) -> Any:
        return both_ways(self, grid)

    def windows(self, grid: Grid) -> Windows:
        """The examples of one direction of time."""
        return Windows(self, grid)

    def default_steps(self, examples: int) -> int:
        # About eight epochs. Longer windows get fewer steps, so that the time stays the same.
        most = max(600_000 // (self.observe + self.horizon), 500)
        steps = np.clip(8 * examples // self.settings.batch, 500, min(most, 15_000))
        return int(steps.round(-2))

    def inputs(self, observed: Observed, on_map: Array) -> tuple[Any, Array]:
        """The network's inputs, and the axes (n, D, D) in which it gives velocities."""
        position, length = observed.position, observed.length
        on_map = on_map & (self.settings.off_map < 1)
        how = self.scales, self.smoothing, self.observe, self.settings.features, self.params.dtype
        return features.windows(position, length, on_map, *how)

    def gradient(self, network: Any, batch: Any, shard: Shard | None = None) -> float:
        # Each network has a loss of its own. One loss on their mean would make them one network.
        return sum(self._gradient(one, batch) for one in members(network))

    def _gradient(self, network: Any, batch: Batch) -> float:
        speed, measure = self.scales.speed, LOSSES[self.settings.loss]
        unit = speed[0] * self.horizon / 4  # a usual error, so that the loss is near 1 in any unit
        velocity, cache = network.forward(batch.inputs)  # (horizon, n, D)
        # the way by step t = speed Σ velocity up to t
        way = velocity.cumsum(axis=0, dtype=np.float64) * (speed / unit)
        loss, loss_cache = measure.forward(way - batch.truth / unit)
        dway = measure.backward(1.0, loss_cache)
        # so a step's velocity gets the gradient of that step and of every later one
        network.backward(dway[::-1].cumsum(axis=0)[::-1] * (speed / unit), cache)
        return loss

    def forecast(
        self,
        observed: Observed,
        recall: Any = None,
        rng: np.random.Generator | None = None,
    ) -> Paths:
        scales, now = self.scales, observed.position[:, -1]
        inputs, axes = self.inputs(observed, scales.familiar(now))
        velocity = velocities(self.network, inputs, recall)
        way = velocity.cumsum(axis=0, dtype=np.float64) * scales.speed
        return Paths(now[:, None] + way.swapaxes(0, 1) @ axes)


class MemoryModel(VelocityModel):
    """The base of one whose forecasts read a memory of the tracks that have ended so far.

    On little data a memory is more easily learnt by heart than used. So training has two stages:
    first exactly that of `LSTM`, and then with the memory. The second is kept only if it forecasts
    the validation data clearly better. `remembers` says which it was.
    """

    @property
    def stages(self) -> tuple[float, ...]:
        return (2, 1) if self.settings.memory == "auto" else (1,)

    def build(self, params: Parameters) -> Any:
        self.statistics.setdefault("remembers", np.array(self.settings.memory == "always"))
        return super().build(params)

    def default_steps(self, examples: int) -> int:
        return int(super().default_steps(examples) * sum(self.stages) / self.stages[0])

    def next_stage(self) -> None:
        self.statistics["remembers"][...] = True

    def after_training(self) -> None:
        if not self.remembers:
            logging.getLogger("tmnlite").info(
                "the memory did not clearly help on the validation data, so this model forecasts "
                "without it; the setting memory=always keeps it"
            )

    def new_memory(self) -> Memory:
        return TrackMemory(self.network, self.summaries) if self.remembers else Memory()

    def summaries(self, finished: Finished) -> Sequences:
        """Finished tracks as the encoder's input."""
        s = self.settings
        return features.summaries(finished, s.points, self.scales, s.features, self.params.dtype)
