"""TreeLoCS: agents that interact in local frames, and read a tree memory of finished tracks.

    finished tracks -> shapes -> encoder -> leaves -> tree -> nodes
                                                                |
    observed steps  -> shapes -> encoder -> query ---------> attention -> context -> LoCS's decoder

One encoder serves both rows, and gets a gradient from both.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.windows import Finished, Observed, Paths
from tmnlite.errors import InputError
from tmnlite.layers.attention import Attention
from tmnlite.layers.batch_norm import Running
from tmnlite.layers.lstm import LSTM, Packing
from tmnlite.layers.parameters import Parameters
from tmnlite.locs.examples import Batch
from tmnlite.locs.model import LatentEdgeForecaster, LoCS
from tmnlite.locs.network import Network
from tmnlite.locs.scales import Places
from tmnlite.locs.settings import LoCSSettings
from tmnlite.memory import Tree
from tmnlite.models.forecaster import Forecaster
from tmnlite.models.memory import TrackMemory
from tmnlite.settings import setting
from tmnlite.tmn.model import MOST_NUMBERS
from tmnlite.tmn.settings import TMNSettings
from tmnlite.training.loop import Shard

YOUNG_SHARE = 0.1  # of training memories, which are empty or not yet full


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


class Shapes:
    """Tracks as the track encoder sees them. Nothing here depends on a weight.

    A track is cut into `points` legs of equal duration. Leg k has the mean velocity m_k, and from
    that a frame Q_k, just as an agent's step has. No turn or move changes its description,

        [Q_kᵀ m_k,  Q_kᵀ (m_k - m_k-1),  Q_kᵀ (the mean of m_1 ... m_k),  log(the steps) / 4]

    `place` adds [place_k, m_k, Q_kᵀ place_k].
    """

    def __init__(self, net: Network, points: int, places: Places | None) -> None:
        self.frames, self.scales, self.points = net.design.frames, net.scales, points
        self.places, self.size = places, (6 if places else 3) * net.dimensions + 1

    def of_finished(self, finished: Finished) -> Array:
        """(tracks, points, size)"""
        scales, D = self.scales, finished.position.shape[1]
        moves = np.diff(finished.start)[:, None, None] - 1
        corners = _corners(finished, self.points) / scales.length
        m = np.diff(corners, axis=1) * self.points / np.maximum(moves, 1) / scales.stride

        axes, last = np.empty((*m.shape, D)), np.zeros((len(m), D, D))
        for k in range(self.points):
            axes[:, k] = last = self.frames.forward(m[:, k].copy(), last)[0]
        so_far = m.cumsum(axis=1) / np.arange(1, self.points + 1)[:, None]
        parts = [_local(axes, v) for v in (m, np.diff(m, axis=1, prepend=m[:, :1]), so_far)]
        parts.append(np.broadcast_to(np.log1p(moves) / 4, (*m.shape[:2], 1)))
        if self.places:
            place = self.places.forward(corners[:, 1:])
            parts += [place, m, _local(axes, place)]
        return np.concatenate(parts, axis=2)

    def of_observed(self, observed: Observed) -> Array:
        """The same for each agent's observed steps."""
        steps, length = observed.position.shape[1], observed.length
        real = np.arange(steps) >= steps - length[:, None]
        return self.of_finished(Finished(observed.position[real], np.append(0, length.cumsum())))


def _corners(tracks: Finished, legs: int) -> Array:
    """(tracks, legs + 1, D) positions at even times from each track's start to its end."""
    first, last = tracks.start[:-1, None], tracks.start[1:, None] - 1
    whole, part = np.divmod((last - first) * np.arange(legs + 1), legs)
    before, after = (tracks.position[np.minimum(first + whole + n, last)] for n in (0, 1))
    return before + (after - before) * part[..., None] / legs


def _local(axes: Array, vectors: Array) -> Array:
    return np.einsum("nkad,nkd->nka", axes, vectors)


class TreeNetwork(Network):
    def __init__(
        self, params: Parameters, running: Running, settings: TreeLoCSSettings, *others: Any
    ) -> None:
        k, memory = settings.embedding, params.scope("memory")
        super().__init__(params, running, settings, *others, context=k)  # type: ignore[misc]
        places = Places(running.store, self.dimensions) if settings.place else None
        self.shapes = Shapes(self, settings.points, places)
        self.track_encoder = LSTM(memory.scope("encoder"), self.shapes.size, k)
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


class TreeLoCS(LatentEdgeForecaster):
    """LoCS, in which each agent also reads a tree of the tracks that have ended so far.

    Turn or move a scene and its history, and the forecast turns and moves with them, exactly.
    `place=True` gives that up, for a fixed site where it matters where things are.
    """

    name = "tree-locs"
    Settings = TreeLoCSSettings
    network_class = TreeNetwork
    part_names = LoCS.part_names
    knows_the_site = True
    validator = Forecaster.validator  # it goes through the data in order, and fills the memory

    def new_memory(self) -> TrackMemory:
        return TrackMemory(self.network, self.network.shapes.of_finished)

    def forecast(
        self, observed: Observed, recall: Any = None, rng: np.random.Generator | None = None
    ) -> Paths:
        """`recall` is the nodes that each agent reads. Without it, the memory is empty."""
        network, agents = self.network, len(observed.length)
        if recall is None:
            recall = np.zeros((network.attention.nodes, agents, network.tree.hidden))
        context = network.read(observed, recall)[0] if agents else None
        return super().forecast(observed, context, rng)

    def gradient(self, network: Any, batch: Batch, shard: Shard) -> float:
        nodes, written = network.write(*self.memories(batch, shard.rng), batch.observed.moment)
        context, read = network.read(batch.observed, nodes)
        loss, dcontext = self._gradient(network, batch, shard, context)
        network.write_backward(network.read_backward(dcontext, read), written)
        return loss

    def memories(self, batch: Batch, rng: np.random.Generator) -> tuple[Finished, Array]:
        """A memory for each example: its tracks, and which slots they fill, (examples, slots).

        The same tree at every visit would name the moment, and let its tracks be learnt by heart.
        So going back from the latest track to have ended, each is dropped by chance.
        """
        grid, slots = batch.grid, self.settings.slots
        _, first = np.unique(batch.observed.moment, return_index=True)
        back = rng.geometric(1 - self.settings.thinning, (len(first), slots)).cumsum(axis=1)
        writes = grid.finished_before(batch.rows[first])[:, None] - back[:, ::-1]

        young = rng.random((len(first), 1)) < YOUNG_SHARE
        vacant = young * rng.integers(2 * slots, size=young.shape)  # half of them are empty
        filled = (writes >= 0) & (np.arange(slots) >= vacant)
        return grid.finished(grid.finish_order[writes[filled]]), filled
