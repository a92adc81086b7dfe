"""LoCS as a forecaster."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Observed, Paths
from tmnlite.fast.machine import one_core_each
from tmnlite.layers.categorical import gumbel
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.models.forecaster import Forecaster
from tmnlite.models.locs.augmentation import Augmentation
from tmnlite.models.locs.clips import Clip
from tmnlite.models.locs.elbo import Elbo, Piece, without_past
from tmnlite.models.locs.examples import Batch, Scenes
from tmnlite.models.locs.geometry import Geometry
from tmnlite.models.locs.inference import edge_table
from tmnlite.models.locs.network import Network
from tmnlite.models.locs.places import PlacedFeatures, Places
from tmnlite.models.locs.rollout import Rollout, rollout_loss
from tmnlite.models.locs.scales import Scales, measure
from tmnlite.models.locs.settings import PRESETS, LoCSSettings

if TYPE_CHECKING:
    import pandas as pd

    from tmnlite.training.loop import Shard

FULL_HORIZON_AT = 0.8  # training rollouts start one step long, and grow until this far through
VALIDATION_AGENTS = 600
MOST_WORK = 2_000_000  # of default training, in nodes for each scene of a batch: about two minutes
OVERHEAD = 6  # a scene costs as much as if it had this many more agents
PIECE = 400_000  # nodes times the network's width, in one piece of the ELBO


class LoCS(Forecaster):
    """Agents that interact, each seeing the others in a frame of its own.

    Turn or move a scene, and the forecast turns and moves with it, exactly.
    `place=True` gives that up, for a fixed site where it matters where things are.
    """

    name = "locs"
    Settings: ClassVar[Any] = LoCSSettings
    Rollout: ClassVar[type[Rollout]] = Rollout
    presets = PRESETS
    social = stochastic = True

    def measure(self, grid: Grid) -> dict[str, Array]:
        places = Places.measure(grid) if self.settings.place else {}
        return measure(grid, self.settings).statistics() | places

    def build(self, params: Parameters) -> Network:
        return Network(params, Running(self.statistics), self.settings, self.new_geometry())

    def new_geometry(self) -> Geometry:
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
        motion, spacetime = geometry.observe(Clip.of(observed, scales))
        path, _ = self.Rollout(self.network, self.horizon, recall, rng).forward(
            motion, spacetime, keep=False
        )
        position, velocity = path.swapaxes(1, 2)  # each (agents, horizon, D)
        with_velocity = scales.given_velocity and observed.velocity is not None
        return Paths(position * scales.length, velocity * scales.speed if with_velocity else None)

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
        return self.gradient_in_context(network, batch, shard, None)[0]

    def gradient_in_context(
        self, network: Network, batch: Batch, shard: "Shard", context: Array | None
    ) -> tuple[float, Any]:
        """The loss and, given a context (agents, width), the gradient with respect to that."""
        pieces = self.pieces(batch, shard.rng, shard.size / self.settings.batch, context)
        loss, outcomes = Elbo(network).gradient(pieces)
        dcontext: Any = None
        if context is not None:  # the pieces hold the batch's first agents
            first = np.concatenate([np.asarray(outcome.dcontext) for outcome in outcomes])
            dcontext = np.pad(first, [(0, len(context) - len(first)), (0, 0)])
        if self.settings.rollout_weight:
            geometry, (truth, scored) = network.geometry, batch.truth()
            steps = min(int(len(truth) * shard.progress / FULL_HORIZON_AT) + 1, len(truth))
            rollout = self.Rollout(network, steps, context)
            past = Clip.of(batch.observed, geometry.scales)
            path, cache = rollout.forward(*geometry.observe(past))
            truth = truth[:steps] / geometry.scales.length
            error, dpath = rollout_loss(network, path, truth, scored[:steps])
            if (dmore := rollout.backward(dpath, cache)) is not None:
                dcontext += dmore
            loss += error
        return loss, dcontext

    def after_step(self) -> None:
        self.network.running.update()

    def pieces(
        self,
        batch: Batch,
        rng: np.random.Generator,
        share: float = 1.0,
        context: Array | None = None,
    ) -> list[Piece]:
        """The ELBO's part of one thread's `share` of a batch, in pieces of whole examples."""
        settings, geometry, example = self.settings, self.network.geometry, batch.observed.moment
        examples = example[: math.ceil(share * settings.elbo_agents) or None][-1] + 1
        opens = np.searchsorted(example, np.arange(examples + 1))  # each example's first agent
        nodes = np.cumsum(np.append(0, batch.observed.length + batch.ahead))[opens[:-1]]
        cuts = opens[np.diff(nodes * settings.hidden // PIECE, prepend=-1, append=-1) != 0]
        pieces = []
        for first, stop in zip(cuts[:-1], cuts[1:], strict=True):
            clip, target, scored = batch.whole(geometry.scales, slice(first, stop))
            motion, spacetime = geometry.observe(clip)
            if settings.forgetful:
                forgets = rng.random(stop - first) < settings.forgetful
                motion, spacetime = without_past(motion, spacetime, forgets[spacetime.agent])
            noise = gumbel(rng, (settings.edge_types, spacetime.graph.edges), settings.dtype)
            own = None if context is None else context[first:stop]
            pieces.append(Piece(motion, spacetime, target, scored, noise, own))
        return pieces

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
