"""What the baselines with neighbours share: who they are, and batches of whole scenes.

They are those nearest to an agent at the time of the forecast, for the whole window.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Observed
from tmnlite.layers.graphs import Graph, nearest
from tmnlite.settings import Settings, setting
from tmnlite.tmn.examples import Batch, Batches
from tmnlite.tmn.model import VelocityModel
from tmnlite.tmn.network import Sequences


@dataclass(frozen=True)
class CrowdSettings(Settings):
    neighbours: int = setting(6, "how many of the nearest each agent hears", 1, 1000)
    radius: float = setting(
        0.0, "the distance that counts as near; 0 chooses from speed and horizon", 0, 1e30
    )
    batch: int = setting(128, "agents in each gradient step, neighbours included", 1, 65_536)


class Crowd(NamedTuple):
    """The inputs of `lstm`, and the agents on a plane. A point (x, y) is the number x + iy."""

    past: Sequences
    velocity: Array  # (n, D)
    graph: Graph
    place: Array  # (n, steps) complex, in radii
    facing: Array  # (n,) complex, of length 1: the direction of each agent's course

    def offsets(self, place: Array) -> Array:
        """(..., edges) each sender as its receiver sees it: so far ahead + i so far to the left."""
        sender, receiver = self.graph.sender, self.graph.receiver
        return (place[..., sender] - place[..., receiver]) * self.facing[receiver].conj()


class Social(VelocityModel):
    """The base of a forecaster whose network takes all the agents of a scene at once."""

    social = True
    work: ClassVar[int]  # the default gradient steps times a window's length, which sets their cost

    @property
    def radius(self) -> float:
        return self.settings.radius or float(self.speed[0]) * self.horizon / 2

    def inputs(self, observed: Observed, on_map: Array | None = None) -> tuple[Any, Array]:
        alone, axes = super().inputs(observed, on_map)
        place, facing = (xy[..., 0] + 1j * xy[..., 1] for xy in (observed.position, axes[:, 0]))
        now = observed.position[:, -1] / self.speed[0]
        graph = nearest(now, observed.moment, self.settings.neighbours)
        return Crowd(alone.past, alone.velocity, graph, place / self.radius, facing), axes

    def examples(self, grid: Grid) -> Any:
        return Scenes(self, grid)

    def default_steps(self, examples: int) -> int:
        most = self.work // (self.observe + self.horizon + 10) + 100
        return min(2 * super().default_steps(examples), most)  # few of a batch are scored


class Scenes(Batches):
    """The windows of `lstm`, each with the agents around it."""

    @cached_property
    def row_weight(self) -> Array:
        return np.bincount(self.rows, self.weight, len(self.grid))

    def _memoryless(self, size: int, rng: np.random.Generator) -> Batch:
        centres = self.rows[self.pick(size, rng)]
        scenes: list[Array] = []
        scene: list[int] = []  # of each agent
        while len(scene) < size:
            around = self.grid.around(centres[len(scenes)], 2 * self.model.settings.neighbours)
            scene += [len(scenes)] * len(around)
            scenes.append(around)
        rows = np.concatenate(scenes)
        # Neighbours teach too, as often as their weight deserves.
        scored = self.row_weight[rows] > rng.random(len(rows)) * self.row_weight[centres][scene]
        observed, ahead, measured = self.at(rows)
        observed = replace(observed, moment=np.array(scene), edges=None)
        return self._batch(observed, ahead, measured & scored[:, None], observed.moment, rng)
