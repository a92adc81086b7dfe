"""Training examples: the agents of a scene at one moment, with their past and their future.

An agent counts for as much of the window as it is present, so short tracks teach too.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Observed, ranges
from tmnlite.locs.augmentation import Augmentation, scaled
from tmnlite.locs.graph import Nodes, between_rows
from tmnlite.locs.scales import Scales


class Batch(NamedTuple):
    grid: Grid
    rows: Array  # (agents,) each agent's last observed row
    observed: Observed  # its moments number the examples, from 0
    ahead: Array  # (agents,) how many steps of its future are known, up to the horizon
    factor: Array  # (agents, D) what augmentation multiplies the grid's coordinates by

    def truth(self) -> tuple[Array, Array]:
        """The future positions, (steps, agents, D), and which of them count."""
        steps = np.arange(1, self.ahead.max() + 1)[:, None]
        rows = self.rows + np.minimum(steps, self.ahead)
        # One position says nothing of where an agent is going.
        informed = self.observed.length >= min(2, self.observed.position.shape[1])
        scored = (steps <= self.ahead) & self.grid.measured[rows] & informed
        return self.factor * self.grid.position[rows], scored

    def true_velocity(self, scales: Scales) -> Array:
        """The network's velocities at the steps of `truth`."""
        grid, steps = self.grid, np.arange(1, self.ahead.max() + 1)[:, None]
        rows = self.rows + np.minimum(steps, self.ahead)
        if scales.given_velocity and grid.velocity is not None:
            return self.factor * grid.velocity[rows] / scales.speed
        moved = grid.position[rows] - grid.position[rows - 1]
        return self.factor * moved / (scales.pace * scales.speed)

    def whole(self, scales: Scales, part: Array) -> tuple[Nodes, Array, Array]:
        """The first agents' past and future as nodes, each node's target, and whether it counts.

        Agent n is in part[n]. Each part's steps are put after those of the part before.
        """
        grid, observed, agents = self.grid, self.observed, len(part)
        past, length = observed.length[:agents], (observed.length + self.ahead)[:agents]
        rows = ranges(self.rows[:agents] - past + 1, length)
        position, velocity, heading = scaled(
            np.repeat(self.factor[:agents], length, axis=0),
            grid.position[rows],
            None if grid.velocity is None else grid.velocity[rows],
            None if grid.heading is None else grid.heading[rows],
        )
        p, u = scales.normalised(position, velocity, length)

        inputs = ranges(np.cumsum(length) - length, length - 1)  # a last row is only a target
        first = part * (past.max() + self.ahead.max()) - past
        edges = None if observed.edges is None else observed.edges[:, observed.edges[0] < agents]
        heading = None if heading is None else heading[inputs]
        edges = between_rows(edges, first, length - 1)
        nodes = Nodes(p[inputs], u[inputs], observed.moment, first, length - 1, heading, edges)

        following = inputs[nodes.row] + 1
        scored = grid.measured[rows[following]]
        if not scales.given_velocity:  # a first row's borrowed velocity gives its target away
            scored &= nodes.previous >= 0
        return nodes, np.hstack([p, u])[following], scored


class Scenes:
    """The moments at which some agent has `past` steps behind it and `future` ahead.

    A scene of more than `crowd` agents counts as several examples, each a random agent with its
    nearest companions. So a batch's cost does not grow with the size of the scenes.
    """

    def __init__(
        self,
        grid: Grid,
        observe: int,
        horizon: int,
        past: int,
        future: int,
        crowd: int,
        augmentation: Augmentation | None = None,
    ) -> None:
        self.grid, self.observe, self.horizon = grid, observe, horizon
        self.crowd, self.augmentation = crowd or len(grid), augmentation or Augmentation()
        self.rows = grid.windows(past, future)  # in order of moment
        _, first, count = np.unique(grid.moment[self.rows], return_index=True, return_counts=True)
        repeats = -(-count // self.crowd)
        self.first, self.count = np.repeat(first, repeats), np.repeat(count, repeats)

    def __len__(self) -> int:
        return len(self.first)

    def usual_agents(self) -> float:
        """About how many agents an example has."""
        return float(np.minimum(self.count, self.crowd).sum() / max(len(self), 1))

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        grid = self.grid
        chosen = rng.choice(len(self), min(size, len(self)), replace=False)
        centres = self.rows[self.first[chosen] + rng.integers(self.count[chosen])]
        scenes = [grid.around(centre, self.crowd) for centre in centres]
        rows = np.concatenate(scenes)
        example = np.repeat(np.arange(len(scenes)), [len(scene) for scene in scenes])
        observed = replace(grid.observed(rows, self.observe), moment=example)
        ahead = np.minimum(grid.start[grid.track[rows] + 1] - 1 - rows, self.horizon)
        observed, factor = self.augmentation.apply(observed, rng)
        return Batch(grid, rows, observed, ahead, factor)
