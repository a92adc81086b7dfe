"""All that LoCS does in the world's coordinates. The rest of the network never sees them.

`observe` gives each node a frame and draws the graph, `features` takes everything into the local
frames, and `Advance` takes the network's answer back out.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data import graphs
from tmnlite.data.graphs import Graph
from tmnlite.errors import InputError
from tmnlite.layers.frames import FreeFrames, PublishedFrames, UprightFrames, WorldFrames
from tmnlite.layers.pairs import ContinuousFeatures, Motion, neighbour_cues
from tmnlite.layers.published_pairs import PublishedFeatures
from tmnlite.layers.vectors import Turn
from tmnlite.models.locs.clips import Clip, Spacetime
from tmnlite.models.locs.scales import Scales
from tmnlite.models.locs.settings import LoCSSettings

# A trend is a fading sum of changes of velocity: trend' = decay trend + √(1 - decay) Δu / change
TREND_DECAYS = (0.0, 0.6, 0.9)


class Geometry:
    def __init__(self, settings: LoCSSettings, dimensions: int, scales: Scales) -> None:
        self.settings, self.dimensions, self.scales = settings, dimensions, scales
        self.frames = _frames(settings, dimensions)
        self.features: Any
        if settings.features == "published":
            self.decay = np.zeros((0, 1))
            self.features = PublishedFeatures(dimensions, settings.frame == "published")
        else:
            self.decay = np.array(TREND_DECAYS)[:, None]
            self.features = ContinuousFeatures(dimensions, len(self.decay), scales.reach)
        self.gain = np.sqrt(1 - self.decay) / scales.change  # (trends, 1)
        self.advance = Advance(settings.coast, scales)

    def observe(self, clip: Clip) -> tuple[Motion, Spacetime]:
        """The graph of a clip, and the frame and trends of each node. They depend on no weight."""
        p, u, timeline, D = clip.position, clip.velocity, clip.timeline, self.dimensions
        graph = self._given(clip) if self.scales.given_graph else self.draw(p, clip.moment)
        cues = neighbour_cues(p, u, graph, self.scales.reach)
        axes = timeline.table(None, (D, D), np.float64)
        trend = timeline.table(None, (len(self.decay), D), np.float64)
        change = (u - u[timeline.before]) * (timeline.before >= 0)[:, None]
        trend[:-1] = self.gain * change[:, None]
        for now in timeline.steps:
            before = timeline.before[now]
            last = axes[before]
            if clip.facing is not None:
                last[:, 0] = 0
                last[:, 0, :2] = clip.facing[now]
            self.frames.prompt(last, cues[now])
            axes[now] = self.frames.forward(u[now], last)[0]
            trend[now] += self.decay * trend[before]
        return Motion(p, u, trend[:-1], axes[:-1]), Spacetime.of(clip, graph)

    def forward(self, was: Motion, state: Array) -> tuple[Motion, Any]:
        """The motion one step after `was`, given its positions and velocities, (nodes, 2, D)."""
        p, u = np.ascontiguousarray(state.transpose(1, 0, 2))
        axes, cache = self.frames.forward(u, was.axes)
        trend = self.decay * was.trend + self.gain * (u - was.velocity)[:, None]
        return Motion(p, u, trend, axes), cache

    def backward(self, dnow: Motion, cache: Any) -> tuple[Motion, Array]:
        du, daxes = self.frames.backward(dnow.axes, cache)
        dchange = self.gain[:, 0] @ dnow.trend
        dwas = Motion(np.zeros_like(du), -dchange, self.decay * dnow.trend, daxes)
        return dwas, np.array([dnow.position, dnow.velocity + du + dchange]).transpose(1, 0, 2)

    def draw(self, position: Array, moment: Array) -> Graph:
        if self.settings.graph == "complete":
            return graphs.complete(moment)
        if self.settings.radius:
            return graphs.within(position, moment, self.settings.radius / self.scales.length)
        return graphs.nearest(position, moment, self.settings.neighbours)

    def graph_is_fixed(self, moment: Array) -> bool:
        """Whether these agents keep their graph however they move."""
        if self.scales.given_graph or self.settings.graph == "complete":
            return True
        crowd = np.bincount(moment - moment[0]).max()
        return not self.settings.radius and crowd <= self.settings.neighbours + 1

    def _given(self, clip: Clip) -> Graph:
        if clip.edges is None:
            raise InputError(
                "the model was trained on a given graph, and these tracks have none; give them "
                "one, or train with graph=nearest"
            )
        return graphs.given(len(clip.agent), *clip.edges)


def _frames(settings: LoCSSettings, dimensions: int) -> WorldFrames:
    if settings.frame == "world":
        return WorldFrames()
    if settings.frame == "published":
        return PublishedFrames()
    if settings.frame == "free" and dimensions == 3:
        return FreeFrames(settings.softness)
    return UprightFrames(settings.softness)


class Advance:
    """From the network's answer d = [d_p, d_u], in the local frame, to the next state:

        u' = u + size Q d_u
        p' = p + size Q d_p + stride u'

    The paper has size = 1 and stride = 0. With `coast`, d = 0 means constant velocity.
    """

    def __init__(self, coast: bool, scales: Scales) -> None:
        self.size = scales.change if coast else 1.0
        self.stride = scales.stride if coast else 0.0
        self.turn = Turn()

    def forward(self, motion: Motion, d: Array) -> tuple[Array, Any]:
        """Return [p', u'] as (nodes, 2, D)."""
        state, cache = self.turn.forward(motion.axes.mT, d.reshape(len(d), 2, -1))
        state *= self.size
        state[:, 1] += motion.velocity
        state[:, 0] += motion.position + self.stride * state[:, 1]
        return state, (cache, d.dtype)

    def backward(self, dstate: Array, cache: Any) -> tuple[Motion, Array]:
        turn_cache, dtype = cache
        dstate = dstate.copy()
        dstate[:, 1] += self.stride * dstate[:, 0]
        dQ, dd = self.turn.backward(self.size * dstate, turn_cache)
        dmotion = Motion(dstate[:, 0], dstate[:, 1], np.zeros(1), dQ.mT)  # no trend is read
        return dmotion, dd.reshape(len(dd), -1).astype(dtype)
