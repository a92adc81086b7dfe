"""TreeLoCS as a forecaster."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.baselines.tree_locs.network import TreeNetwork
from tmnlite.baselines.tree_locs.settings import TreeLoCSSettings
from tmnlite.baselines.tree_locs.shapes import Shapes
from tmnlite.data.windows import Finished, Observed, Paths
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.locs.base import LatentEdgeForecaster
from tmnlite.locs.examples import Batch
from tmnlite.locs.places import Places
from tmnlite.models.forecaster import Forecaster
from tmnlite.models.memory import TrackMemory

if TYPE_CHECKING:
    from tmnlite.training.loop import Shard

YOUNG_SHARE = 0.1  # of training memories, which are empty or not yet full


class TreeLoCS(LatentEdgeForecaster):
    """LoCS, in which each agent also reads a tree of the tracks that have ended so far.

    Turn or move a scene and its history, and the forecast turns and moves with them, exactly.
    `place=True` gives that up, for a fixed site where it matters where things are.
    """

    name = "tree-locs"
    Settings = TreeLoCSSettings
    knows_the_site = True
    validator = Forecaster.validator  # it goes through the data in order, and fills the memory

    def build(self, params: Parameters) -> TreeNetwork:
        settings, geometry = self.settings, self._geometry()
        places = Places(self.statistics, self.dimensions) if settings.place else None
        shapes = Shapes(geometry, settings.points, places)
        return TreeNetwork(params, Running(self.statistics), settings, shapes)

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

    def gradient(self, network: Any, batch: Batch, shard: "Shard") -> float:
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
