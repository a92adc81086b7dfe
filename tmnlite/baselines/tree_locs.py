"""TreeLoCS: agents that interact in local frames, and read a tree memory of finished tracks.

    finished tracks -> shapes -> encoder -> leaves -> tree -> nodes
                                                                |
    observed steps  -> shapes -> encoder -> query ---------> attention -> context -> LoCS's decoder

That is the TMN's network, with one read in its decoder's place.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.windows import Finished, Observed
from tmnlite.layers.attention import Attention
from tmnlite.layers.lstm import LSTM
from tmnlite.layers.parameters import Parameters
from tmnlite.locs.build import Network
from tmnlite.locs.examples import Batch
from tmnlite.locs.model import LatentEdgeForecaster, LoCS
from tmnlite.locs.scales import Places
from tmnlite.locs.settings import LoCSSettings
from tmnlite.memory import Tree
from tmnlite.models.forecaster import Forecaster
from tmnlite.models.memory import TrackMemory
from tmnlite.settings import setting
from tmnlite.tmn.model import TMNSettings, require_room
from tmnlite.tmn.network import Inputs, Sequences, TreeMemoryNetwork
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
        require_room(self.batch * (self.slots * leaf + 3 * reads))


class Shapes:
    """Tracks as the track encoder sees them. Nothing here depends on a weight.

    A track is cut into `points` legs of equal duration. Leg k has the mean velocity m_k, and from
    that a frame Q_k, just as an agent's step has. No turn or move changes its description,

        [Q_kᵀ m_k,  Q_kᵀ (m_k - m_k-1),  Q_kᵀ (the mean of m_1 ... m_k),  log(the steps) / 4]

    `place` adds [place_k, m_k, Q_kᵀ place_k].
    """

    def __init__(self, net: Network, points: int) -> None:
        self.frames, self.scales, self.points = net.frames, net.scales, points
        self.places = Places(net.running.store, net.dimensions) if net.settings.place else None
        self.size = (6 if self.places else 3) * net.dimensions + 1

    def of_finished(self, finished: Finished) -> Sequences:
        """x is (tracks, points, size)."""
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
        return Sequences(np.concatenate(parts, axis=2), np.full(len(m), self.points))

    def of_observed(self, observed: Observed) -> Sequences:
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


class Read:
    """In the place of the TMN's decoder: one read, whose query is the encoder's h."""

    def __init__(self, params: Parameters, k: int, nodes: int, width: int) -> None:
        self.attention = Attention(params, k, nodes, width)

    def forward(self, h: Array, c: Array, u: None, nodes: Array) -> tuple[Array, Any]:
        return self.attention.forward(nodes, h)

    def backward(self, dz: Array, cache: Any) -> tuple[Array, Array, None, Array]:
        dnodes, dh = self.attention.backward(dz, cache)
        return dh, np.zeros_like(dh), None, dnodes


class TreeNetwork(Network):
    def __init__(self, params: Parameters, settings: TreeLoCSSettings, *others: Any) -> None:
        k, scope = settings.embedding, params.scope("memory").scope
        super().__init__(params, settings, *others, context=k)  # type: ignore[misc]
        self.shapes = Shapes(self, settings.points)
        encoder = LSTM(scope("encoder"), self.shapes.size, k)
        tree = Tree(scope("tree"), k, settings.slots, settings.levels)
        read = Read(scope("attention"), k, len(tree.level), settings.attention)
        self.memory = TreeMemoryNetwork(encoder, read, tree)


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
        return TrackMemory(self.network.memory, self.network.shapes.of_finished)

    def _context(self, observed: Observed, recall: Any) -> Array:
        """What each agent reads from its nodes, `recall`. Without them, the memory is empty."""
        memory, past = self.network.memory, self.network.shapes.of_observed(observed)
        if recall is None:
            recall = np.zeros((len(memory.tree.level), len(past.x), memory.tree.hidden))
        return memory.forward(Inputs(past, None), recall)[0]

    def gradient(self, network: Any, batch: Batch, shard: Shard) -> float:
        context, cache = network.memory.forward(self.inputs(batch, shard.rng))
        loss, dcontext = self._gradient(network, batch, shard, context)
        network.memory.backward(dcontext, cache)
        return loss

    def inputs(self, batch: Batch, rng: np.random.Generator) -> Inputs:
        """A memory for each example. Written end to end, each pushes out the last.

        The same tree at every visit would name the moment, and let its tracks be learnt by heart.
        So going back from the latest track to have ended, each is dropped by chance.
        """
        grid, slots, shapes = batch.grid, self.settings.slots, self.network.shapes
        _, first = np.unique(batch.observed.moment, return_index=True)
        back = rng.geometric(1 - self.settings.thinning, (len(first), slots)).cumsum(axis=1)
        writes = grid.finished_before(batch.rows[first])[:, None] - back[:, ::-1]

        young = rng.random((len(first), 1)) < YOUNG_SHARE
        vacant = young * rng.integers(2 * slots, size=young.shape)  # half of them are empty
        filled = (writes >= 0) & (np.arange(slots) >= vacant)  # (examples, slots)
        x = np.zeros((filled.size, shapes.points, shapes.size))
        x[filled.ravel()] = shapes.of_finished(grid.finished(grid.finish_order[writes[filled]])).x
        finished = Sequences(x, filled.ravel() * shapes.points)
        seen = (batch.observed.moment + 1) * slots
        return Inputs(shapes.of_observed(batch.observed), None, finished, seen)
