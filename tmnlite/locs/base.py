"""The forecaster around step.py, which LoCS, TreeLoCS, dNRI and NRI share."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Observed, Paths
from tmnlite.errors import InputError
from tmnlite.fast.machine import one_core_each
from tmnlite.layers.categorical import gumbel
from tmnlite.locs.augmentation import Augmentation
from tmnlite.locs.buffers import Buffers
from tmnlite.locs.elbo import TrueSteps, elbo
from tmnlite.locs.examples import Batch, Scenes
from tmnlite.locs.geometry import Geometry
from tmnlite.locs.graph import DynamicGraph, Nodes
from tmnlite.locs.inference import edge_table
from tmnlite.locs.places import PlacedFeatures, Places
from tmnlite.locs.rollout import rollout, rollout_backward, rollout_loss, velocity_loss
from tmnlite.locs.scales import Scales, measure
from tmnlite.locs.step import Network
from tmnlite.models.forecaster import Forecaster

if TYPE_CHECKING:
    import pandas as pd

    from tmnlite.training.loop import Shard

FULL_HORIZON_AT = 0.8  # training rollouts start one step long, and grow until this far through
VALIDATION_AGENTS = 600
MOST_WORK = 2_000_000  # of default training, in nodes for each scene of a batch: about two minutes
OVERHEAD = 6  # a scene costs as much as if it had this many more agents
PART = 400_000  # nodes times the network's width, in one part of the ELBO


class LatentEdgeForecaster(Forecaster):
    """A graph network that infers a type for each edge. A model of this kind writes `build`."""

    social = stochastic = True
    knows_the_site = False  # whether it reads places or other tracks, whatever its settings

    def __init__(
        self, observe: int, horizon: int, seed: int = 0, preset: str | None = None, **settings: Any
    ) -> None:
        super().__init__(observe, horizon, seed, preset, **settings)
        chosen = self.settings
        if (chosen.mirror or chosen.stretch > 1) and (self.knows_the_site or chosen.place):
            raise InputError(
                f"mirror and stretch do not suit {self.name}{' with place=true' * chosen.place}, "
                "which learns from the site as it really is; leave them out, or use plain locs"
            )

    def measure(self, grid: Grid) -> dict[str, Array]:
        places = Places.measure(grid) if self.settings.place else {}
        return measure(grid, self.settings).statistics() | places

    def _geometry(self) -> Geometry:
        geometry = Geometry(self.settings, self.dimensions, Scales.of(self.statistics))
        if self.settings.place:
            places = Places(self.statistics, self.dimensions)
            geometry.features = PlacedFeatures(geometry.features, places)
        return geometry

    # Forecasting

    def forecast(
        self, observed: Observed, recall: Any = None, rng: np.random.Generator | None = None
    ) -> Paths:
        """`recall` is each agent's context, for a network that was built to take one."""
        if not len(observed.length):
            return Paths(np.empty((0, self.horizon, self.dimensions)))
        geometry = self.network.geometry
        scales = geometry.scales
        motion, past = geometry.observe(Nodes.of(observed, scales))
        context = self._context(recall, observed)
        path = rollout(self.network, motion, past, self.horizon, context, rng)
        position, velocity = path.swapaxes(1, 2)  # each (agents, horizon, D)
        with_velocity = scales.given_velocity and observed.velocity is not None
        return Paths(position * scales.length, velocity * scales.speed if with_velocity else None)

    def _context(self, context: Any, observed: Observed) -> Array | None:
        shape = len(observed.length), self.network.context
        return shaped("context", context, shape, self.network.dtype) if shape[1] else None

    def infer_edges(self, tracks: Tracks) -> "pd.DataFrame":
        """The most likely type of every edge of the graph at every step, and its probability.

        The columns are scene, time, sender, receiver, type and probability. This is the posterior,
        which looks at each whole scene, the steps after the edge's own included.
        """
        grid = self.grid(tracks)
        with one_core_each():
            return edge_table(self.network, grid)

    # Training

    def examples(self, grid: Grid) -> Scenes:
        settings, scales = self.settings, self.network.geometry.scales
        jitter = settings.jitter * scales.change * scales.speed * scales.pace
        augmentation = Augmentation(settings.mirror, settings.stretch, jitter)
        scenes = self._scenes(grid, settings.rollout_weight > 0, augmentation)
        self._windows, self._agents = len(scenes.rows), scenes.usual_agents()
        return scenes

    def _scenes(
        self, grid: Grid, from_anywhere: bool, augmentation: Augmentation | None = None
    ) -> Scenes:
        past, future, longest = self.observe, self.horizon, int(np.diff(grid.start).max())
        if max(past, 3) <= longest < past + future:  # tracks cover what is observed, but no more
            future = min(future, longest // 2)
            past = longest - future
        if from_anywhere and longest >= past + future:  # part of a window is worth learning too
            past, future = min(past, max(past // 4, 2)), math.ceil(future / 2)
        whole = self.network.geometry.scales.given_graph or self.settings.graph == "complete"
        crowd = 0 if whole else self.settings.crowd
        return Scenes(grid, self.observe, self.horizon, past, future, crowd, augmentation)

    def default_steps(self, examples: int) -> int:
        """It grows with the number of agents' windows, as far as their cost allows."""
        affordable = MOST_WORK / ((self._agents + OVERHEAD) * (self.observe + self.horizon))
        return int(np.clip(min(1.35 * self._windows**0.75, affordable), 200, 4000))

    def gradient(self, network: Network, batch: Batch, shard: "Shard") -> float:
        return self._gradient(network, batch, shard, None)[0]

    def _gradient(
        self, network: Network, batch: Batch, shard: "Shard", context: Array | None
    ) -> tuple[float, Array]:
        """The loss and, given a context (agents, width), the gradient with respect to that."""
        geometry, context = network.geometry, self._context(context, batch.observed)
        true = self._true_steps(batch, shard.rng, shard.size / self.settings.batch)
        nll, kl, dcontext = elbo(network, true, context)
        if not self.settings.rollout_weight:
            return nll + kl, dcontext

        truth, scored = batch.truth()
        steps = min(int(len(truth) * shard.progress / FULL_HORIZON_AT) + 1, len(truth))
        motion, past = geometry.observe(Nodes.of(batch.observed, geometry.scales))
        kept: list[Buffers] = []
        path = rollout(network, motion, past, steps, context, kept=kept)
        truth = truth[:steps] / geometry.scales.length
        error, dpath = rollout_loss(network, path, truth, scored[:steps])
        if self.settings.velocity_weight:
            velocity = batch.true_velocity(geometry.scales)[:steps]
            error += velocity_loss(network, path, velocity, scored[:steps], dpath)
        dmore = rollout_backward(network, kept, dpath)
        return nll + kl + error, dmore if context is None else dcontext + dmore

    def after_step(self) -> None:
        self.network.running.update()

    def _true_steps(self, batch: Batch, rng: np.random.Generator, share: float = 1.0) -> TrueSteps:
        """The ELBO's input: the first whole examples of one thread's `share` of a batch."""
        settings, geometry, example = self.settings, self.network.geometry, batch.observed.moment
        last = example[: math.ceil(share * settings.elbo_agents) or None][-1]
        agents = int(np.searchsorted(example, last, "right"))
        rows = (batch.observed.length + batch.ahead - 1)[:agents]
        rows_before = (np.cumsum(rows) - rows)[np.searchsorted(example, example[:agents])]
        part = rows_before * settings.hidden // PART  # of each agent

        nodes, target, scored = batch.whole(geometry.scales, part)
        motion, dynamic = geometry.observe(nodes)
        step_part = part[dynamic.agent[dynamic.nodes.starts[:-1]]]
        cuts = np.flatnonzero(np.diff(step_part, prepend=-1, append=-1))
        parts = [slice(first, stop) for first, stop in pairwise(cuts)]
        forgets = rng.random(agents) < settings.forgetful if settings.forgetful else None
        true = TrueSteps(motion, dynamic, target, scored, self._gumbel(dynamic, rng), parts)
        return true if forgets is None else true.without_past(forgets)

    def _gumbel(self, dynamic: DynamicGraph, rng: np.random.Generator) -> Array:
        return gumbel(rng, (self.settings.edge_types, dynamic.graph.edges), self.settings.dtype)

    def validator(self, grid: Grid) -> Callable[[], float] | None:
        """The mean distance on a fixed draw of examples like those of training."""
        examples = self._scenes(grid, from_anywhere=True)
        if not examples:
            return None
        agents = len(examples.draw(16, np.random.default_rng(0)).rows) / min(16, len(examples))
        batch = examples.draw(int(VALIDATION_AGENTS / agents) + 1, np.random.default_rng(0))
        truth, scored = batch.truth()
        if not scored.any():
            return None

        def mean_distance() -> float:
            forecast = self.forecast(batch.observed).position.swapaxes(0, 1)[: len(truth)]
            return float(np.linalg.norm(forecast - truth, axis=-1)[scored].mean())

        return mean_distance
