"""All that LoCS does in the world's coordinates. The rest of the network never sees them.

`observe` gives each node a frame and draws the graph, `features` takes everything into the local
frames, and `Advance` takes the network's answer back out.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data import graphs
from tmnlite.data.graphs import Graph, near
from tmnlite.errors import InputError
from tmnlite.fast.jit import in_place
from tmnlite.layers.frames import FreeFrames, PublishedFrames, UprightFrames, WorldFrames
from tmnlite.layers.pairs import ContinuousFeatures, Motion, neighbour_cues
from tmnlite.layers.published_pairs import PublishedFeatures
from tmnlite.models.locs.advance import Advance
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
            self.decay = np.zeros(0)
            speed_only = settings.frame == "published"
            self.features = PublishedFeatures(dimensions, speed_only, settings.dtype)
        else:
            self.decay = np.array(TREND_DECAYS)
            trends = len(self.decay)
            self.features = ContinuousFeatures(dimensions, trends, scales.reach, settings.dtype)
        self.gain = np.sqrt(1 - self.decay) / scales.change  # (trends,)
        self.advance = Advance(settings.coast, scales)
        self.neighbours = 0 if settings.radius else settings.neighbours
        self.radius = settings.radius / scales.length or np.inf

    def observe(self, clip: Clip) -> tuple[Motion, Spacetime]:
        """The graph of a clip, and the frame and trends of each node. They depend on no weight."""
        p, u, before = clip.position, clip.velocity, clip.timeline.before
        if self.scales.given_graph:
            graph = self._given(clip)
        elif self.settings.graph == "complete":
            graph = graphs.complete(clip.moment)
        else:
            graph = self.draw(p, clip.moment)
        cues = neighbour_cues(p, u, graph, self.scales.reach)
        axes = self.frames.along(u, before, cues, clip.facing)
        trend = np.zeros((len(u), len(self.decay), self.dimensions))
        _trends(self.decay, self.gain, u, trend, before, u, trend)
        return Motion(p, u, trend, axes), Spacetime.of(clip, graph)

    def forward(self, was: Motion, p: Array, u: Array) -> tuple[Motion, Any]:
        """The motion one step after `was`, given its positions and velocities."""
        u = shaped("u", u, was.velocity.shape, np.float64)
        (axes, cache), trend = self.frames.forward(u, was.axes), np.zeros(was.trend.shape)
        _trends(self.decay, self.gain, was.velocity, was.trend, np.arange(len(u)), u, trend)
        return Motion(p, u, trend, axes), cache

    def backward(self, dnow: Motion, cache: Any) -> tuple[Motion, Array, Array]:
        """Return dwas, dp and du."""
        du, daxes = self.frames.backward(dnow.axes, cache)
        du += dnow.velocity
        dwas = Motion(np.zeros(du.shape), np.zeros(du.shape), np.zeros(dnow.trend.shape), daxes)
        _trends_backward(self.decay, self.gain, dnow.trend, dwas.velocity, dwas.trend, du)
        return dwas, dnow.position, du

    def draw(self, position: Array, moment: Array) -> Graph:
        return near(position, moment, self.neighbours, self.radius)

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


@in_place
def _trends(
    decay: Array, gain: Array, was_u: Array, was_trend: Array, before: Array, u: Array, trend: Array
) -> None:
    """Node n goes on from row before[n] of `was`. A newcomer's trends are left at zero."""
    for n in range(len(u)):
        for k in range(len(decay) if before[n] >= 0 else 0):
            for d in range(u.shape[1]):
                change = u[n, d] - was_u[before[n], d]
                trend[n, k, d] = decay[k] * was_trend[before[n], k, d] + gain[k] * change


@in_place
def _trends_backward(
    decay: Array, gain: Array, dtrend: Array, dwas_u: Array, dwas_trend: Array, du: Array
) -> None:
    for n in range(len(du)):
        for k in range(len(decay)):
            for d in range(du.shape[1]):
                dwas_trend[n, k, d] = decay[k] * dtrend[n, k, d]
                du[n, d] += gain[k] * dtrend[n, k, d]
                dwas_u[n, d] -= gain[k] * dtrend[n, k, d]


def _frames(settings: LoCSSettings, dimensions: int) -> Any:
    if settings.frame == "world":
        return WorldFrames()
    if settings.frame == "published":
        return PublishedFrames()
    if settings.frame == "free" and dimensions == 3:
        return FreeFrames(settings.softness)
    return UprightFrames(settings.softness)
