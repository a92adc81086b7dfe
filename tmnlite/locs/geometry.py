"""All that LoCS does in the world's coordinates. The rest of the network never sees them.

`observe` draws the graph and gives each node a frame, `features` takes everything into the local
frames, and `advance` takes the network's answer back out.
"""

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data import graphs
from tmnlite.data.graphs import Graph
from tmnlite.errors import InputError
from tmnlite.layers.frames import Frames, FreeFrames, PublishedFrames, UprightFrames, WorldFrames
from tmnlite.layers.pairs import ContinuousFeatures, Features, Motion, neighbour_cues
from tmnlite.layers.published_pairs import PublishedFeatures
from tmnlite.locs.advance import Advance
from tmnlite.locs.graph import DynamicGraph, Nodes
from tmnlite.locs.scales import Scales
from tmnlite.locs.settings import LoCSSettings

TREND_DECAYS = (0.0, 0.6, 0.9)


class Geometry:
    def __init__(self, settings: LoCSSettings, dimensions: int, scales: Scales) -> None:
        self.settings, self.dimensions, self.scales = settings, dimensions, scales
        self.frames, published = _frames(settings, dimensions), settings.features == "published"
        self.features: Features = (
            PublishedFeatures(dimensions, speed_only=settings.frame == "published")
            if published
            else ContinuousFeatures(dimensions, len(TREND_DECAYS), scales.reach)
        )
        self.advance = Advance(settings.coast, () if published else TREND_DECAYS, scales)
        self.neighbours = 0 if settings.radius else settings.neighbours
        self.radius = settings.radius / scales.length or np.inf

    def observe(self, nodes: Nodes) -> tuple[Motion, DynamicGraph]:
        """The frames, trends and graph of some known steps. They depend on no weight.

        A batch's shapes are checked here, once. The step then trusts them.
        """
        shape = len(nodes.row), self.dimensions
        p = shaped("position", nodes.position, shape, np.float64)
        u = shaped("velocity", nodes.velocity, shape, np.float64)
        facing = nodes.facing
        if facing is not None:
            facing = shaped("heading", facing, (len(p), 2), np.float64)
        if self.scales.given_graph:
            graph = self._given(nodes)
        elif self.settings.graph == "complete":
            graph = graphs.complete(nodes.moment)
        else:
            graph = self.draw(p, nodes.moment)
        cues = neighbour_cues(p, u, graph, float(self.scales.reach))
        axes = self.frames.observed(u, nodes.previous, cues, facing)
        trend = self.advance.observed_trends(u, nodes.previous)
        return Motion(p, u, trend, axes), DynamicGraph.of(nodes, graph)

    def draw(self, position: Array, moment: Array) -> Graph:
        return graphs.near(position, moment, self.neighbours, self.radius)

    def graph_is_fixed(self, moment: Array) -> bool:
        """Whether these agents keep their graph however they move."""
        if self.scales.given_graph or self.settings.graph == "complete":
            return True
        most = self.neighbours + 1  # in a scene, for all to be each other's neighbours
        return len(moment) <= most or not (moment[most:] == moment[:-most]).any()

    def _given(self, nodes: Nodes) -> Graph:
        if nodes.edges is None:
            raise InputError(
                "the model was trained on a given graph, and these tracks have none; give them "
                "one, or train with graph=nearest"
            )
        return graphs.given(len(nodes.row), *nodes.edges)


def _frames(settings: LoCSSettings, dimensions: int) -> Frames:
    if settings.frame == "world":
        return WorldFrames()
    if settings.frame == "published":
        return PublishedFrames()
    if settings.frame == "free" and dimensions == 3:
        return FreeFrames(settings.softness)
    return UprightFrames(settings.softness)
