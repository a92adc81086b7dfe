"""The forecaster around network.py, which LoCS, TreeLoCS, dNRI and NRI share."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import Observed, Paths
from tmnlite.errors import InputError
from tmnlite.fast.machine import one_core_each
from tmnlite.layers import graphs
from tmnlite.layers.categorical import gumbel, softmax
from tmnlite.layers.parameters import VIEWS, Parameters
from tmnlite.locs.build import Network
from tmnlite.locs.examples import Augmentation, Batch, Scenes, measure, observed_runs, runs_of
from tmnlite.locs.features import Motion
from tmnlite.locs.graph import DynamicGraph, Given, Runs, lay_out, observe
from tmnlite.locs.loss import TrueSteps, elbo, path_loss
from tmnlite.locs.network import Parts, Weights, embed, posterior, prior, rollout, rollout_backward
from tmnlite.locs.settings import PRESETS, LoCSSettings
from tmnlite.models.forecaster import Forecaster
from tmnlite.training.loop import Shard

FULL_HORIZON_AT = 0.8  # training rollouts start one step long, and grow until this far through
VALIDATION_AGENTS = 600
MOST_WORK = 2_000_000  # of default training, in nodes for each scene of a batch: about two minutes
OVERHEAD = 6  # a scene costs as much as if it had this many more agents
PIECE = 400_000  # nodes times the network's width, in one piece of the ELBO
ROWS_AT_ONCE = 20_000  # for `infer_edges`, unless a scene has more


class LatentEdgeForecaster(Forecaster):
    """A graph network that infers a type for each edge."""

    social = stochastic = True
    knows_the_site = False  # whether it reads other tracks, whatever its settings
    network_class: ClassVar[type[Network]] = Network

    def __init__(
        self, observe: int, horizon: int, seed: int = 0, preset: str | None = None, **settings: Any
    ) -> None:
        super().__init__(observe, horizon, seed, preset, **settings)
        chosen = self.settings
        if (chosen.mirror or chosen.stretch > 1) and (self.knows_the_site or chosen.place):
            raise InputError(
                f"mirror and stretch do not suit {self.name}, which here learns from the site as "
                "it really is; leave them out, or use locs without place=true"
            )

    def measure(self, grid: Grid) -> dict[str, Array]:
        return measure(grid, self.settings)

    def build(self, params: Parameters) -> Network:
        settings, D = self.settings, self.dimensions
        return self.network_class(params, settings, self.statistics, D, self.parts)

    # Forecasting

    def known_steps(self, runs: Runs, edges: Array | None) -> tuple[Motion, DynamicGraph, Array]:
        """Their motion and graph, and each node's row."""
        net = self.network
        return observe(runs, net.frames, net.advance, self._neighbours(runs, edges))

    def _neighbours(self, runs: Runs, edges: Array | None) -> Any:
        """The part that draws the graph. `edges` (2, E) is a given one, among the rows."""
        settings, scales = self.settings, self.network.scales
        if not scales.given_graph:
            k = 0 if settings.radius or settings.graph == "complete" else settings.neighbours
            return graphs.search(runs.scene, k, settings.radius / scales.length or np.inf)
        if edges is None:
            raise InputError(
                "the model was trained on a given graph, and these tracks have none; give them "
                "one, or train with graph=nearest"
            )
        row, node = lay_out(runs)[0], np.empty(len(runs.p), np.int64)
        node[row] = np.arange(len(row))
        return Given(graphs.given(len(row), *node[edges]))

    def _rollout(
        self, w: Weights, parts: Parts, observed: Observed, context: Array, horizon: int,
        noise: "Noise | None" = None, keep: bool = False,
    ) -> tuple[Array, Any, Parts]:  # fmt: skip
        """Return the path, and the cache and parts for a backward pass."""
        net, settings = self.network, self.settings
        runs, edges = observed_runs(observed, net.scales, self.dimensions)
        parts = parts._replace(neighbours=self._neighbours(runs, edges))
        fixed = net.same_types or net.scales.given_graph > 0 or settings.graph == "complete"
        changes = settings.radius or graphs.any_larger(runs.scene, settings.neighbours + 1)
        same = fixed or not changes, net.same_types
        return *rollout(w, parts, runs, context, horizon, *same, noise, keep), parts

    def forecast(
        self, observed: Observed, recall: Any = None, rng: np.random.Generator | None = None
    ) -> Paths:
        if not len(observed.length):
            return Paths(np.empty((0, self.horizon, self.dimensions)))
        (w, parts), scales = self.network.for_forecasts, self.network.scales
        noise = None if rng is None else Noise(self.network, self.horizon, rng)
        context = self._context(observed, recall)
        path, _, _ = self._rollout(w, parts, observed, context, self.horizon, noise)
        position, velocity = path.swapaxes(1, 2)  # each (agents, horizon, D)
        with_velocity = scales.given_velocity and observed.velocity is not None
        return Paths(position * scales.length, velocity * scales.speed if with_velocity else None)

    def _context(self, observed: Observed, recall: Any) -> Array:
        """(agents, width) what the decoder reads beside each agent's own motion: here, nothing."""
        return np.empty((len(observed.length), 0), self.network.dtype)

    def infer_edges(self, tracks: Tracks) -> pd.DataFrame:
        """The most likely type of every edge of the graph at every step, and its probability.

        The columns are scene, time, sender, receiver, type and probability. This is the posterior,
        which looks at each whole scene, the steps after the edge's own included.
        """
        grid = self.grid(tracks)
        opens = np.flatnonzero(np.diff(grid.scene, prepend=-1))  # each scene's first track
        cuts = [*opens[np.diff(grid.start[opens] // ROWS_AT_ONCE, prepend=-1) > 0], len(grid.scene)]
        with one_core_each():
            found = [self._posterior(grid, slice(*some)) for some in pairwise(cuts)]
        sender, receiver, q = (np.concatenate(column, -1) for column in zip(*found, strict=True))
        order = np.lexsort([receiver, sender, grid.moment[receiver]])
        sender, receiver, q = sender[order], receiver[order], q[:, order]

        tracks, agent = grid.tracks, grid.agent[grid.track]
        ids = pd.Index(tracks.ids.tolist())
        return pd.DataFrame(
            {
                "scene": pd.Index(tracks.scene_names.tolist())[tracks.scene[agent[receiver]]],
                "time": tracks.clock.restore(grid.time(receiver)),
                "sender": ids[agent[sender]],
                "receiver": ids[agent[receiver]],
                "type": q.argmax(axis=0),
                "probability": q.max(axis=0),
            }
        )

    def _posterior(self, grid: Grid, tracks: slice) -> tuple[Array, Array, Array]:
        """Each edge's sender and receiver, as grid rows, and its posterior, (types, edges)."""
        net, (w, parts) = self.network, self.network.for_forecasts
        rows = np.arange(grid.start[tracks.start], grid.start[tracks.stop])
        start, length = grid.start[tracks] - rows[0], np.diff(grid.start)[tracks]
        velocity, heading = (None if x is None else x[rows] for x in (grid.velocity, grid.heading))
        when = grid.scene[tracks], start, grid.first[tracks], length
        runs = runs_of(net.scales, grid.position[rows], velocity, heading, *when)
        edges = grid.observed(rows, 1).edges if net.scales.given_graph else None
        motion, dynamic, row = self.known_steps(runs, edges)

        (own, a), _ = parts.features.forward(*motion, dynamic.graph)
        g = embed(w.embedding, parts.filter, parts.encoder_mean, own, a, dynamic.graph, False)[0]
        _, f, _ = prior(w.prior, g, dynamic.edges, net.no_f, net.no_f)[0]
        logits = net.pooled(posterior(w.posterior, g, f, dynamic.edges)[0], dynamic.edges)
        _, sender, receiver = dynamic.graph
        return rows[row[sender]], rows[row[receiver]], softmax(logits, 1.0)

    # Training

    def examples(self, grid: Grid) -> Scenes:
        settings, scales = self.settings, self.network.scales
        jitter = settings.jitter * scales.change * scales.speed * scales.pace
        augmentation = Augmentation(settings.mirror, settings.stretch, jitter)
        scenes = self._scenes(grid, settings.rollout_weight > 0, augmentation)
        self._windows, self._agents = len(scenes.rows), scenes.usual_agents()
        return scenes

    def _scenes(
        self, grid: Grid, for_rollouts: bool, augmentation: Augmentation | None = None
    ) -> Scenes:
        """Whether an agent is chosen never depends on how long it then stays in view."""
        past, future, longest = self.observe, self.horizon, int(grid.lengths.max())
        if max(past, 3) <= longest < past + future:  # tracks cover what is observed, but no more
            future = min(future, longest // 2)
            past = longest - future
        elif for_rollouts and longest >= past + future:  # a short past is worth learning too
            past = min(past, max(past // 4, 2))
        rows = grid.windows_in_view(past, self.horizon)
        track, end = grid.track[rows], np.zeros(grid.scene[-1] + 1, int)
        np.maximum.at(end, grid.scene, grid.first + grid.lengths)
        clips = len(end) > 1 and not np.ptp(end)  # of one length, so their ends are no one's exit
        if clips or not for_rollouts:  # as in the paper, a window lies wholly within its scene
            step = grid.first[track] + rows - grid.start[track]
            rows = rows[step + future < end[grid.scene[track]]]
        whole = self.network.scales.given_graph or self.settings.graph == "complete"
        crowd = 0 if whole else self.settings.crowd
        return Scenes(grid, rows, self.observe, self.horizon, crowd, augmentation)

    def default_steps(self, examples: int) -> int:
        """It grows with the number of agents' windows, as far as their cost allows."""
        affordable = MOST_WORK / ((self._agents + OVERHEAD) * (self.observe + self.horizon))
        return int(np.clip(min(1.35 * self._windows**0.75, affordable), 200, 4000))

    def gradient(self, network: Network, batch: Batch, shard: Shard) -> float:
        return self._gradient(network, batch, shard, self._context(batch.observed, None))[0]

    def _gradient(
        self, net: Network, batch: Batch, shard: Shard, context: Array
    ) -> tuple[float, Array]:
        """The loss, and dcontext."""
        w, wT, dw = weights = [net.weights(view) for view in VIEWS]
        parts, dcontext = net.parts(), np.zeros_like(context)
        true = self.true_steps(batch, shard.rng, shard.size / self.settings.batch)
        loss = sum(elbo(net, weights, parts, true, context, dcontext))
        if self.settings.rollout_weight:
            truth, scored = batch.truth(net.scales)
            steps = min(int(len(scored) * shard.progress / FULL_HORIZON_AT) + 1, len(scored))
            path, cache, parts = self._rollout(w, parts, batch.observed, context, steps, keep=True)
            error, dpath = path_loss(net, path, truth[:, :steps], scored[:steps])
            rollout_backward(dpath, cache, wT, dw, parts, dcontext)
            loss += error
        return loss, dcontext

    def after_step(self) -> None:
        self.network.running.update()

    def true_steps(self, batch: Batch, rng: np.random.Generator, share: float = 1.0) -> TrueSteps:
        """The ELBO's input: the first whole examples of one thread's `share` of a batch."""
        settings, example = self.settings, batch.observed.moment
        last = example[: math.ceil(share * settings.elbo_agents) or None][-1]
        agents = int(np.searchsorted(example, last, "right"))
        rows = (batch.observed.length + batch.ahead - 1)[:agents]
        rows_before = (np.cumsum(rows) - rows)[np.searchsorted(example, example[:agents])]
        piece = rows_before * settings.hidden // PIECE  # of each agent

        runs, edges, scored = batch.whole(self.network.scales, piece)
        motion, dynamic, row = self.known_steps(runs, edges)
        cuts = np.flatnonzero(np.diff(piece[dynamic.agent], prepend=-1, append=-1))
        pieces = list(pairwise(np.searchsorted(dynamic.nodes.starts, cuts)))
        forgets = rng.random(agents) < settings.forgetful if settings.forgetful else None
        target = np.hstack([runs.p, runs.u]).take(row + 1, axis=0)
        noise = self._gumbel(dynamic, rng)
        true = TrueSteps(motion, dynamic, target, scored[row + 1], noise, pieces)
        return true if forgets is None else true.without_past(forgets)

    def _gumbel(self, dynamic: DynamicGraph, rng: np.random.Generator) -> Array:
        return gumbel(rng, (self.settings.edge_types, dynamic.graph.edges), self.settings.dtype)

    def validator(self, grid: Grid) -> Callable[[], float] | None:
        """The error over everyone in view, on a fixed draw of examples like those of training."""
        examples, scales = self._scenes(grid, for_rollouts=True), self.network.scales
        if not examples:
            return None
        agents = len(examples.draw(16, np.random.default_rng(0)).rows) / min(16, len(examples))
        batch = examples.draw(int(VALIDATION_AGENTS / agents) + 1, np.random.default_rng(0))
        (truth, _), scored = batch.truth(scales)
        if not scored.any():
            return None

        def mean_distance() -> float:
            forecast = self.forecast(batch.observed).position.swapaxes(0, 1)[: len(truth)]
            distance = np.linalg.norm(forecast - scales.length * truth, axis=-1)
            return float(np.ma.array(distance, mask=~scored).mean(axis=1).mean())

        return mean_distance


class Noise(NamedTuple):
    """For a sample: draw the edge types, and kick each velocity."""

    net: Network
    horizon: int
    rng: np.random.Generator

    def forward(self, logits: Array) -> Array:
        noise = gumbel(self.rng, logits.shape, logits.dtype)
        return softmax(logits + noise, self.net.settings.temperature)

    def kick(self, motion: Motion) -> Motion:
        """Kicks of size σ leave an agent about σ stride sqrt(1² + ... + t²) astray after t steps.

        σ is set so that the mean of this over the horizon is the error seen in training.
        """
        (p, u, trend, axes), net = motion, self.net
        if not net.settings.rollout_weight:
            return motion
        astray = np.sqrt(u.shape[1] * np.cumsum(np.arange(1.0, self.horizon + 1) ** 2)).mean()
        size = net.running.store["rollout_error"].item() / (astray * net.scales.stride)
        return p, u + self.rng.normal(0, size, u.shape), trend, axes


class LoCS(LatentEdgeForecaster):
    """Agents that interact, each seeing the others in a frame of its own.

    Turn or move a scene, and the forecast turns and moves with it, exactly.
    `place=True` gives that up, for a fixed site where it matters where things are.
    """

    name = "locs"
    Settings: ClassVar[Any] = LoCSSettings
    presets = PRESETS
    part_names = ("frames", "features", "filter", "aggregate")
