"""A batch as one graph in space and time, with no padding.

A node is one agent at one step. Nodes are ordered by step, then scene, then agent, and edges by
their receiver. So everything at one step is one slice, whatever the sizes of the scenes.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import Graph
from tmnlite.data.windows import Observed, as_vectors, ranges
from tmnlite.fast.jit import kernel
from tmnlite.layers.timeline import NEW, Timeline
from tmnlite.locs.scales import Scales


class Nodes:
    """What is known of each node.

    It is made from the rows of tracks, end to end. Agent n is in scene[n], and has length[n] rows
    from step first[n] on. `edges` (2, E) is a given graph among the rows.
    """

    def __init__(
        self,
        position: Array,  # (rows, D) normalised
        velocity: Array,
        scene: Array,  # (agents,) never decreasing
        first: Array,
        length: Array,
        heading: Array | None = None,  # (rows,)
        edges: Array | None = None,
    ) -> None:
        step, agent = ranges(first, length), np.arange(len(length)).repeat(length)
        self.row = row = step.argsort(kind="stable")  # (nodes,) the row that each node came from
        node = np.empty_like(row)  # (rows,) and the other way round
        node[row] = np.arange(len(row))

        step, self.agent = step[row], agent[row]
        self.position, self.velocity = position.take(row, axis=0), velocity.take(row, axis=0)
        self.facing = None if heading is None else as_vectors(heading[row])  # (nodes, 2)
        self.edges = None if edges is None else node[edges]
        self.previous = np.where(step > first[self.agent], node[row - 1], NEW)  # the node before

        scene, opens = scene[self.agent], np.ones(len(row) + 1, bool)
        opens[1:-1] = step[1:] != step[:-1]
        self.timeline = Timeline.of(opens.nonzero()[0], self.previous)
        opens[1:-1] |= scene[1:] != scene[:-1]
        self.moment = opens[:-1].cumsum()

    @classmethod
    def of(cls, observed: Observed, scales: Scales) -> "Nodes":
        """The observed steps. At the last of them, node order is the order of `observed`."""
        steps, length = observed.position.shape[1], observed.length
        first = steps - length
        real = np.arange(steps) >= first[:, None]
        velocity = None if observed.velocity is None else observed.velocity[real]
        return cls(
            *scales.normalised(observed.position[real], velocity, length),
            observed.moment,
            first,
            length,
            None if observed.heading is None else observed.heading[real],
            between_rows(observed.edges, first, length),
        )


def between_rows(edges: Array | None, first: Array, length: Array) -> Array | None:
    """Edges between agents as edges between their rows, at every step that both ends share."""
    if edges is None:
        return None
    begin = first[edges].max(axis=0)
    shared = np.maximum((first + length)[edges].min(axis=0) - begin, 0)
    row_at_step_0 = np.cumsum(length) - length - first
    return np.stack([ranges(row_at_step_0[end] + begin, shared) for end in edges])


class DynamicGraph(NamedTuple):
    """The edges of some steps, and which node and edge each continues from the step before."""

    graph: Graph
    nodes: Timeline
    edges: Timeline
    agent: Array  # (nodes,)
    moment: Array  # (nodes,) equal for nodes that share a scene and a step

    @classmethod
    def of(cls, nodes: Nodes, graph: Graph) -> "DynamicGraph":
        sender, receiver = graph.sender, graph.receiver
        previous = _find(sender, receiver, nodes.previous[sender], nodes.previous[receiver])
        edges = Timeline.of(receiver.searchsorted(nodes.timeline.starts), previous)
        return cls(graph, nodes.timeline, edges, nodes.agent, nodes.moment)

    @property
    def steps(self) -> int:
        return len(self.nodes.starts) - 1

    def part(self, steps: slice) -> "DynamicGraph":
        if steps.stop - steps.start == self.steps:
            return self
        rows = self.nodes.rows(steps)
        graph = self.graph.part(rows, self.edges.rows(steps))
        timelines = self.nodes.part(steps), self.edges.part(steps)
        return DynamicGraph(graph, *timelines, self.agent[rows], self.moment[rows])

    def split(self, edges: int) -> list[slice]:
        """All the steps, in runs of about so many edges."""
        if self.graph.edges < edges:
            return [slice(0, self.steps)]
        run = self.edges.starts[:-1] // edges
        cuts = np.flatnonzero(np.diff(run, prepend=-1, append=-1))
        return [slice(first, stop) for first, stop in pairwise(cuts)]

    def next(self, graph: Graph) -> "DynamicGraph":
        """The step after this single step, with the same agents joined by `graph`."""
        before = _find(self.graph.sender, self.graph.receiver, graph.sender, graph.receiver)
        nodes = Timeline(self.nodes.starts, np.arange(graph.nodes))
        edges = Timeline(np.array([0, len(before)]), before)
        return DynamicGraph(graph, nodes, edges, self.agent, self.moment)


@kernel
def _find(sender: Array, receiver: Array, j: Array, i: Array) -> Array:
    """The number of each edge j -> i among (sender, receiver), or NEW where it is not there.

    Both lists are in order of receiver and then sender, so one walk down them is enough.
    """
    found, e, edges = np.empty(len(j), np.int64), 0, len(sender)
    for n in range(len(j)):
        while e < edges and (receiver[e] < i[n] or (receiver[e] == i[n] and sender[e] < j[n])):
            e += 1
        found[n] = e if e < edges and receiver[e] == i[n] and sender[e] == j[n] else NEW
    return found
