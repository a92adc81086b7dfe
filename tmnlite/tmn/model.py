"""The Tree Memory Network as a forecaster, and what it shares with its baselines.

This joins network.py and features.py to the toolkit: settings, scales, examples and the memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple, cast

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Data
from tmnlite.data.windows import Finished, Observed, Paths
from tmnlite.errors import InputError, log
from tmnlite.layers import lstm
from tmnlite.layers.losses import path_loss
from tmnlite.layers.parameters import Parameters
from tmnlite.memory import Tree
from tmnlite.models.forecaster import Forecaster, chosen_row, labelled
from tmnlite.models.memory import Memory, TrackMemory
from tmnlite.settings import TrainingSettings, setting
from tmnlite.tmn import features
from tmnlite.tmn.examples import Batch, Batches
from tmnlite.tmn.network import Decoder, Inputs, Sequences, TreeMemoryNetwork
from tmnlite.training.loop import Shard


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


MOST_NUMBERS = 2**30  # that one gradient step may hold: 4 GiB of float32


class VelocityModel(Forecaster):
    """The base of a forecaster whose network gives a velocity for every step ahead.

    With the setting `networks`, its network is a list. Each has its own loss and its own memory,
    and learns the noise of a small data set in its own way, so their errors partly cancel.
    """

    default_length = 8, 500, 15_000

    @property
    def scales(self) -> features.Scales:
        return features.Scales(*(self.statistics[name] for name in features.Scales._fields))

    @property
    def speed(self) -> Array:
        """(D,) the unit of the network's velocities."""
        return self.statistics["speed"]

    @property
    def remembers(self) -> bool:
        """Whether forecasts read a memory."""
        return bool(self.statistics.get("remembers", False))

    @property
    def width(self) -> int:
        """The columns of the encoder's input."""
        return features.width(self.dimensions, self.settings.features)

    def measure(self, grid: Grid) -> dict[str, Array]:
        return features.Scales.of(grid.position, grid.start)._asdict()

    def build(self, params: Parameters) -> Any:
        if any(scale.shape != (self.dimensions,) for scale in self.scales):
            raise InputError("the scales do not match the number of dimensions")
        require_room(8 * self.settings.batch * (self.observe + self.horizon) * self.settings.hidden)
        if self.settings.networks == 1:
            return self._network(params)
        scopes = [params.scope(f"network{number}") for number in range(self.settings.networks)]
        for scope, rng in zip(scopes, params.rng.spawn(len(scopes)), strict=True):
            scope.rng = rng  # so that its first weights do not depend on the others' sizes
        return [self._network(scope) for scope in scopes]

    def _network(self, params: Parameters) -> Any:
        """One network: `forward(inputs)` gives velocities, (horizon, n, D), and a cache."""
        raise NotImplementedError

    def layers(self, params: Parameters, N: int = 0, A: int = 0) -> tuple[lstm.LSTM, Decoder]:
        """The TMN's encoder, and its decoder for N nodes."""
        k, score = self.settings.hidden, self.parts.get("score")
        require_room(self.settings.batch * N * (self.horizon * A + 3 * k))
        encoder = lstm.LSTM(params.scope("encoder"), self.width, k)
        shape = self.dimensions, self.horizon, k, N, A
        return encoder, Decoder(params.scope("decoder"), *shape, score)

    def examples(self, grid: Grid) -> Any:
        return Batches(self, grid)

    def default_steps(self, examples: int) -> int:
        # Longer windows get fewer steps, so that the time stays the same.
        most = max(600_000 // (self.observe + self.horizon), 500)
        return round(min(super().default_steps(examples), most), -2)

    def inputs(self, observed: Observed, on_map: Array | None = None) -> tuple[Any, Array]:
        """The network's inputs, and the axes (n, D, D) in which it gives velocities.

        Only agents `on_map` are told their place: by default, those where the training data lay.
        """
        position, length, scales = observed.position, observed.length, self.scales
        on_map = scales.familiar(position[:, -1]) if on_map is None else on_map
        on_map = on_map & (self.settings.off_map < 1)
        how = scales, self.smoothing, self.observe, self.params.dtype
        x, (axes, velocity) = features.windows(position, length, on_map, *how)
        return Inputs(Sequences(x[..., : self.width], length), velocity), axes

    def summaries(self, finished: Finished) -> Sequences:
        """Finished tracks as the encoder's input."""
        x = features.summaries(*finished, self.settings.points, self.scales, self.params.dtype)
        return Sequences(x[..., : self.width], np.full(len(x), self.settings.points))

    def gradient(self, network: Any, batch: Batch, shard: Shard | None = None) -> float:
        total, (inputs, truth, measured) = 0.0, batch
        for one in _each(network):  # one loss on their mean would make them one network
            u, cache = one.forward(inputs)
            loss, du = path_loss(u, self.speed, truth, measured, self.settings.loss)
            one.backward(du, cache)
            total += loss
        return total

    def forecast(
        self, observed: Observed, recall: Any = None, rng: np.random.Generator | None = None
    ) -> Paths:
        inputs, axes = self.inputs(observed)
        each = [
            one.forecast(inputs, nodes) if hasattr(one, "forecast") else one.forward(inputs)[0]
            for one, nodes in zip_longest(_each(self.network), _each(recall))
        ]
        u = sum(each[1:], each[0]) / len(each)
        displacement = u.cumsum(axis=0, dtype=np.float64) * self.speed
        return Paths(observed.position[:, -1:] + displacement.swapaxes(0, 1) @ axes)


def _each(things: Any) -> list[Any]:
    """The networks, or what each of them reads, as a list."""
    return things if isinstance(things, list) else [things]


def require_room(numbers: int) -> None:
    """Refuse a part of a network that would hold so many numbers in one gradient step."""
    if numbers > MOST_NUMBERS:
        raise InputError(
            "a training step of this size would need over 4 GiB; "
            "lower batch, hidden, observe, horizon or the memory's size"
        )


class LSTM(VelocityModel):
    """An encoder and a decoder, for each agent alone: the TMN with nothing to read."""

    name = "lstm"
    Settings = RecurrentSettings
    presets = {"paper": PAPER}

    def _network(self, params: Parameters) -> TreeMemoryNetwork:
        return TreeMemoryNetwork(*self.layers(params))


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
            log.info(
                "the memory did not clearly help on the validation data, so this model forecasts "
                "without it; the setting memory=always keeps it"
            )

    def new_memory(self) -> Memory:
        return TrackMemory(self.network, self.summaries) if self.remembers else Memory()

    def memory_states(self, paths: Sequence[Array]) -> tuple[Array, Array]:
        """Write these paths, each (steps, D) at the model's step, to an empty memory in turn.

        Return each one's embedding (paths, k), and the nodes after each write (N, paths, k). Of
        several networks, they are the first one's.
        """
        self.require_weights()
        network, start = _each(self.network)[0], np.cumsum([0, *map(len, paths)])
        (h, c), _ = network.encode(self.summaries(Finished(np.concatenate(paths), start)))
        return h, network.tree.forward(h, c, 1 + np.arange(len(paths)))[0]


class Reading(NamedTuple):
    """One agent's reads of the N nodes: the root first, and then each level from its oldest."""

    forecast: Forecast  # of that agent alone
    alpha: Array  # (horizon, N) the attention at each step
    tracks: list[Array]  # those in the memory, oldest first, each (steps, D)
    held: list[range]  # for each node, which of `tracks` lie below it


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
        writes = s.runs * s.slots + s.batch
        require_room(writes * (8 * s.points + 15 * s.slots.bit_length()) * s.hidden)
        encoder, decoder = self.layers(params, 2**s.levels - 1, s.attention)
        tree = Tree(params.scope("tree"), s.hidden, s.slots, s.levels, self.parts.get("cell"))
        if "score" not in self.parts:
            # Even attention would drown the latest tracks in old ones, and be slow to learn better.
            decoder.attention.prefer(-np.log(tree.age + 2.0**tree.level / 2))
        return TreeMemoryNetwork(encoder, decoder, tree)

    def read_memory(
        self, tracks: Data, at: Any = None, history: Data | None = None, agent: Any = None
    ) -> Reading:
        """Which tracks the tree held for one agent's forecast, and which nodes were read."""
        self.require_weights()
        if not self.remembers:
            raise InputError(
                "this model forecasts without its memory, which did not help on the validation "
                "data, so it has no attention to draw; train with memory=always to keep it"
            )
        model, grid, rows = self._present(tracks, at, history)
        row, session = chosen_row(grid, rows, agent, self.observe), model.session(grid)
        observed, recall, _ = session.read(row)
        inputs, _ = self.inputs(observed)
        alphas = []
        for network, nodes in zip(_each(self.network), _each(recall), strict=True):
            _, (*_, cache) = network.forward(inputs, nodes)
            alphas.append(network.decoder.attention_weights(cache)[:, 0])
        forecast = labelled(grid, row, self.observe, self.forecast(observed, recall))

        # A node of level d holds the 2^d tracks that end `age` writes ago.
        tree, remembered = network.tree, list(cast(TrackMemory, session.memory).tracks)
        stops = len(remembered) - tree.age
        firsts = stops - 2**tree.level
        held = [range(max(a, 0), max(b, 0)) for a, b in zip(firsts, stops, strict=True)]
        return Reading(forecast, np.mean(alphas, axis=0), remembered, held)
