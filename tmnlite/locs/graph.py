"""A batch as one graph in space and time, with no padding, and the motion of its observed steps.

A node is one agent at one step. Nodes are ordered by step, then scene, then agent, and edges by
their receiver. So everything at one step is one slice, whatever the sizes of the scenes.
Nothing here depends on a weight, so there is no backward pass.
"""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.jit import empty, kernel, step, zeros
from tmnlite.fast.rows import add_to, take
from tmnlite.fast.vector import xyz
from tmnlite.layers.graphs import AllPairs, Graph
from tmnlite.layers.vectors import add, cross, put, vector
from tmnlite.locs.features import Advance, Motion, lengths
from tmnlite.locs.frames import Frames, direction

NEW = -1
CUE_SOFTNESS = 0.05  # where the neighbours' directions cancel to less, the cue fades out


class Timeline(NamedTuple):
    """Things that come and go, such as agents or edges, in the order that an LSTM takes them.

    Step t owns rows starts[t]:starts[t + 1]. before[r] is the same thing's row, counted within the
    step before, or NEW. For example, if a leaves after step 1 and c comes at step 1:

        rows     a0  b0 | a1  b1  c1 | b2  c2        starts  0, 2, 5, 7
        before  NEW NEW |  0   1 NEW |  1   2
    """

    starts: Array
    before: Array

    def rows(self, first: int, stop: int) -> slice:
        return slice(self.starts[first], self.starts[stop])

    def previous(self) -> Array:
        """`before`, counted from the first row of all."""
        return np.where(self.before == NEW, NEW, self.before + _start_before(self.starts))

    def reversed(self) -> "Timeline":
        """The timeline of the same rows in reverse order."""
        rows, starts = len(self.before), len(self.before) - self.starts[::-1]
        following = np.full(rows + 1, NEW)  # the spare last row takes the writes to NEW
        following[self.previous()] = np.arange(rows)[::-1]
        return Timeline(starts, np.maximum(following[:rows][::-1] - _start_before(starts), NEW))


def _start_before(starts: Array) -> Array:
    """For each row, the first row of the step before its own."""
    return np.concatenate([starts[:1], starts[:-2]]).repeat(np.diff(starts))


class Runs(NamedTuple):
    """Stretches of tracks: agent n has length[n] rows from start[n] on, from step first[n] on."""

    p: Array  # (rows, D) normalised
    u: Array
    facing: Array  # (rows, 2) given headings, or no rows
    scene: Array  # (agents,) never decreasing
    start: Array
    first: Array
    length: Array
    usual: float  # distance between neighbours


@kernel
def lay_out(runs: Runs) -> tuple[Array, Array, Array, Array, Timeline]:
    """Each node's row, its node one step earlier, its agent and its moment; and their timeline."""
    _, _, _, scene, start, first, length, _ = runs
    agents, earliest, end = len(scene), first[0], first[0]
    for n in range(agents):
        earliest, end = min(earliest, first[n]), max(end, first[n] + length[n])
    starts, filled = zeros(end - earliest + 1, length), zeros(end - earliest, length)
    for n in range(agents):
        for k in range(length[n]):
            starts[first[n] - earliest + k + 1] += 1
    for t in range(len(filled)):
        starts[t + 1] += starts[t]

    nodes, opener = starts[-1], 0  # the first agent of the scene
    row, previous, before = empty(nodes, length), empty(nodes, length), empty(nodes, length)
    agent, moment = empty(nodes, length), empty(nodes, length)
    for n in range(agents):
        opener, node, place = n if scene[n] != scene[opener] else opener, NEW, NEW
        for k in range(length[n]):
            t = first[n] - earliest + k
            new = starts[t] + filled[t]
            row[new], agent[new], moment[new] = start[n] + k, n, t * agents + opener
            previous[new], before[new] = node, place
            node, place = new, filled[t]
            filled[t] += 1
    return row, previous, agent, moment, Timeline(starts, before)


class DynamicGraph(NamedTuple):
    """The edges of some steps, and which node and edge each continues from the step before."""

    graph: Graph
    nodes: Timeline
    edges: Timeline
    agent: Array  # (nodes,)
    moment: Array  # (nodes,) never decreasing; equal for nodes that share a scene and a step

    @kernel
    def part(self, first: int, stop: int) -> "DynamicGraph":
        """These steps alone. The first of them still points into the step before it."""
        graph, nodes, edges, agent, moment = self
        a, b = nodes.starts[first], nodes.starts[stop]
        c, d = edges.starts[first], edges.starts[stop]
        return DynamicGraph(
            Graph(b - a, graph.sender[c:d] - a, graph.receiver[c:d] - a),
            Timeline(nodes.starts[first : stop + 1] - a, nodes.before[a:b]),
            Timeline(edges.starts[first : stop + 1] - c, edges.before[c:d]),
            agent[a:b],
            moment[a:b],
        )

    @kernel
    def next(self, graph: Graph) -> "DynamicGraph":
        """The step after this single step, with the same agents joined by `graph`."""
        same, starts = np.arange(graph.nodes), zeros(2, self.agent)
        starts[1], nodes = len(graph.sender), Timeline(self.nodes.starts, same)
        edges = Timeline(starts, _continued(self.graph, graph, same))
        return DynamicGraph(graph, nodes, edges, self.agent, self.moment)


@kernel
def _continued(old: Graph, new: Graph, previous: Array) -> Array:
    """For each new edge, the old one between the same two agents, or NEW.

    Both lists are in order of receiver and then sender, so one walk down them is enough.
    """
    (_, sender, receiver), found, e = old, empty(len(new.sender), previous), 0
    for n in range(len(found)):
        j, i = previous[new.sender[n]], previous[new.receiver[n]]
        while e < len(sender) and (receiver[e] < i or (receiver[e] == i and sender[e] < j)):
            e += 1
        found[n] = e if e < len(sender) and receiver[e] == i and sender[e] == j else NEW
    return found


class Given(NamedTuple):
    """In place of a search for neighbours: the graph that came with the data."""

    graph: Graph

    @kernel
    def forward(self, position: Array, group: Array) -> Graph:
        return self.graph


@step
def observe(
    runs: Runs, frames: Frames, advance: Advance, neighbours: AllPairs
) -> tuple[Motion, DynamicGraph, Array]:
    """The motion and the graph of known steps, and each node's row."""
    row, previous, agent, moment, nodes = lay_out(runs)
    p, u, count, D = take(runs.p, row), take(runs.u, row), len(row), runs.p.shape[1]
    graph = neighbours.forward(p, moment)
    trend, cues = zeros((count, len(advance.decay), D), p), zeros((count, 2, D), p)
    _trends(advance, u, previous, trend)
    _cues(p, u, graph, runs.usual, zeros(count, p), cues)
    axes = zeros((count + 1, D, D), p)  # the last stays zero, for newcomers
    for t in range(len(nodes.starts) - 1):
        a, b = nodes.starts[t], nodes.starts[t + 1]
        last = empty((b - a, D, D), p)
        _fallbacks(axes, previous[a:b], runs.facing, row[a:b], cues[a:b], last)
        add_to(axes[a:b], frames.forward(u[a:b], last)[0])
    edges = _edge_timeline(graph, previous, nodes.starts)
    return (p, u, trend, axes[:count]), DynamicGraph(graph, nodes, edges, agent, moment), row


@kernel
def _edge_timeline(graph: Graph, previous: Array, node_starts: Array) -> Timeline:
    starts, before, e = zeros(len(node_starts), previous), _continued(graph, graph, previous), 0
    for t in range(len(starts) - 1):
        while e < len(before) and graph.receiver[e] < node_starts[t + 1]:
            before[e] -= 0 if before[e] == NEW else starts[t - 1]
            e += 1
        starts[t + 1] = e
    return Timeline(starts, before)


@kernel
def _trends(rule: Advance, u: Array, previous: Array, trend: Array) -> None:
    """As `Advance` would have left them. A newcomer's are zero."""
    for n in range(len(u)):
        for k in range(0 if previous[n] == NEW else len(rule.decay)):
            change = vector(u[n]) - vector(u[previous[n]])
            put(trend[n, k], rule.decay[k] * vector(trend[previous[n], k]) + rule.gain[k] * change)


@kernel
def _cues(p: Array, u: Array, graph: Graph, usual: float, count: Array, cues: Array) -> None:
    """Two directions that turn with the scene, for an agent whose own motion gives it none.

    The first points at its neighbours. The second favours the near ones, and adds their velocity.
    """
    for e in range(len(graph.sender)):
        j, i = graph.sender[e], graph.receiver[e]
        r = vector(p[j]) - vector(p[i])
        _, squeeze, to_unit = lengths(r, usual)
        add(cues[i, 0], to_unit * r)
        add(cues[i, 1], (to_unit - squeeze) * r + vector(u[j]))
        count[i] += 1
    for i in range(len(p)):
        for k in range(2 if count[i] else 0):
            mean = vector(cues[i, k]) / count[i]
            put(cues[i, k], direction(mean, xyz(0.0, 0.0, 0.0), CUE_SOFTNESS))


@kernel
def _fallbacks(
    axes: Array, previous: Array, facing: Array, row: Array, cues: Array, last: Array
) -> None:
    """What a slow agent's frame falls back on: its given heading, or else its last axes.

    An axis of length 1 is certain, and one of length 0 unknown. A cue supplies what it lacks of 1.
    """
    for n in range(len(last)):
        earlier = axes[previous[n]]
        ahead = vector(facing[row[n]] if len(facing) else earlier[0])
        ahead = ahead + (1 - np.sqrt(ahead @ ahead)) * vector(cues[n, 0])
        put(last[n, 0], ahead)
        put(last[n, 1], vector(earlier[1]))
        if len(earlier) > 2:
            up = vector(earlier[2])
            put(last[n, 2], up + (1 - np.sqrt(up @ up)) * cross(ahead, vector(cues[n, 1])))
