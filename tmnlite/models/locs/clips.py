"""Stretches of several scenes, laid out as one graph in space and time.

A node is one agent at one step. Nodes are ordered by step, then scene, then agent, and edges by
their receiver. So everything at one step is one slice, whatever the sizes of the scenes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import Graph
from tmnlite.data.windows import Observed, as_vectors, ranges
from tmnlite.fast.jit import kernel
from tmnlite.layers.timeline import FRESH, Timeline
from tmnlite.models.locs.scales import Scales


class Clip:
    """What is known of each node.

    It is made from runs of rows, end to end. Agent n is in scene[n], and has length[n] rows from
    step first[n] on. `edges` (2, E) is a given graph among the rows.
    """

    def __init__(
        self,
        state: Array,  # (rows, 2, D) normalised positions and velocities
        scene: Array,  # (agents,) never decreasing
        first: Array,
        length: Array,
        heading: Array | None = None,  # (rows,)
        edges: Array | None = None,
    ) -> None:
        step, agent = ranges(first, length), np.repeat(np.arange(len(length)), length)
        self.row = np.argsort(step, kind="stable")  # (nodes,) the row that each node came from
        node = np.empty_like(self.row)  # (rows,) and the other way round
        node[self.row] = np.arange(len(node))

        step, self.agent = step[self.row], agent[self.row]
        self.position, self.velocity = state[self.row, 0], state[self.row, 1]
        self.facing = None if heading is None else as_vectors(heading[self.row])  # (nodes, 2)
        self.edges = None if edges is None else node[edges]

        new_step = np.diff(step, prepend=step[0] - 1) > 0
        self.moment = np.cumsum(new_step | (np.diff(scene[self.agent], prepend=0) != 0)) - 1
        before = np.where(step > first[self.agent], node[self.row - 1], FRESH)
        self.timeline = Timeline(np.append(np.flatnonzero(new_step), len(step)), before)

    @classmethod
    def of(cls, observed: Observed, scales: Scales) -> "Clip":
        """The observed steps. At the last of them, node order is the order of `observed`."""
        steps, length = observed.position.shape[1], observed.length
        first = steps - length
        real = np.arange(steps) >= first[:, None]
        velocity = None if observed.velocity is None else observed.velocity[real]
        return cls(
            scales.normalised(observed.position[real], velocity, length),
            observed.moment,
            first,
            length,
            None if observed.heading is None else observed.heading[real],
            lasting(observed.edges, first, length),
        )


def lasting(edges: Array | None, first: Array, length: Array) -> Array | None:
    """Edges between agents as edges between their rows, at every step that both ends share."""
    if edges is None:
        return None
    begin = first[edges].max(axis=0)
    shared = np.maximum((first + length)[edges].min(axis=0) - begin, 0)
    row_at_step_0 = np.cumsum(length) - length - first
    return np.stack([ranges(row_at_step_0[end] + begin, shared) for end in edges])


class Spacetime(NamedTuple):
    """A clip's graph, and which node and which edge each continues from the step before."""

    graph: Graph
    nodes: Timeline
    edges: Timeline
    agent: Array  # (nodes,)
    moment: Array  # (nodes,) equal for nodes that share a scene and a step

    @classmethod
    def of(cls, clip: Clip, graph: Graph) -> "Spacetime":
        was = clip.timeline.before
        before = _find(graph, was[graph.sender], was[graph.receiver])
        edges = Timeline(np.searchsorted(graph.receiver, clip.timeline.start), before)
        return cls(graph, clip.timeline, edges, clip.agent, clip.moment)

    def part(self, first: int, stop: int) -> "Spacetime":
        """Steps first to stop - 1, carrying on from the step before them."""
        if stop - first == len(self.nodes.steps):
            return self
        nodes, edges = (slice(t.start[first], t.start[stop]) for t in (self.nodes, self.edges))
        return Spacetime(
            self.graph.part(nodes, edges),
            self.nodes.part(first, stop),
            self.edges.part(first, stop),
            self.agent[nodes],
            self.moment[nodes],
        )

    def spans(self, edges: int) -> Iterator[tuple[slice, "Spacetime"]]:
        """All the steps, in parts of about so many edges, each with its slice of the nodes."""
        cuts = np.flatnonzero(np.diff(self.edges.start[:-1] // edges, prepend=-1, append=-1))
        for first, stop in zip(cuts[:-1], cuts[1:], strict=True):
            yield slice(self.nodes.start[first], self.nodes.start[stop]), self.part(first, stop)

    def last(self) -> "Spacetime":
        return self.part(len(self.nodes.steps) - 1, len(self.nodes.steps))

    def next(self, graph: Graph) -> "Spacetime":
        """The step after this single step, with the same agents joined by `graph`."""
        n, before = graph.nodes, _find(self.graph, graph.sender, graph.receiver)
        # These are right by construction, so they skip the checks.
        nodes = Timeline._make((np.array([0, n]), np.arange(n), n))
        edges = Timeline._make((np.array([0, graph.edges]), before, self.graph.edges))
        return Spacetime(graph, nodes, edges, self.agent, self.moment)


@kernel
def _find(graph: Graph, sender: Array, receiver: Array) -> Array:
    """The number of each of these edges in `graph`, or FRESH where it has no such edge.

    Both lists are in order of receiver and then sender, so one walk down them is enough.
    """
    found, e, edges = np.empty(len(sender), np.int64), 0, len(graph.sender)
    for n in range(len(sender)):
        wanted = receiver[n] * graph.nodes + sender[n]
        while e < edges and graph.receiver[e] * graph.nodes + graph.sender[e] < wanted:
            e += 1
        same = e < edges and graph.receiver[e] == receiver[n] and graph.sender[e] == sender[n]
        found[n] = e if same else FRESH
    return found
