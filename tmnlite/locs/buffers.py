"""The arrays that step.py works on. They are its notation, too."""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.pairs import Motion
from tmnlite.locs.graph import DynamicGraph


class State(NamedTuple):
    """What one step hands to the next, or a gradient with respect to it. No rows means zero."""

    s: Array  # (agents, H)
    f: Array  # (edges, k)
    c: Array  # (edges, k)
    z: Array  # (types, edges) read only by a network whose types never change


class Buffers:
    """Every value of a forward pass over one or more steps. A backward pass changes none of them.

    The last `movers` nodes get a next state. `context` (agents, width) is more for the decoder to
    read. With `hindsight` the later steps are known too, as they are in the ELBO.
    """

    def __init__(
        self,
        net: Any,
        motion: Motion,
        dynamic: DynamicGraph,
        movers: int,
        context: Array | None = None,
        hindsight: bool = False,
    ) -> None:
        settings, features, dtype = net.settings, net.geometry.features, net.dtype
        nodes, edges = dynamic.graph.nodes, dynamic.graph.edges
        H, k, types = settings.hidden, settings.edge_hidden, settings.edge_types

        # Inputs
        self.motion, self.dynamic, self.hindsight = motion, dynamic, hindsight
        self.observed = True  # false for a step that starts from the network's own answer
        self.before: State = net.nothing  # handed over from the step before the first
        self.gumbel: Array | None = None  # (types, edges) noise, to draw z
        self.kick: Array | None = None  # (movers, D) noise on the velocity, for a sample
        self.context = np.empty((nodes, 0), dtype) if context is None else context[dynamic.agent]

        # Features
        self.own = np.empty((nodes, features.own_size), dtype)  # a node as it sees itself
        self.a = np.empty((edges, features.edge_size), dtype)  # a sender as its receiver sees it

        # The encoder. A list holds the output of each layer of a perceptron.
        self.f, self.c = np.empty((edges, k), dtype), np.empty((edges, k), dtype)  # past LSTM
        self.z = np.empty((types, edges), dtype)  # the edge's type
        if edges:
            self.ones = np.ones(edges, dtype)
            self.filter = net.filter.buffers(edges)  # the last is e
            self.velocity = np.empty((nodes, features.velocity_size), dtype)  # part of own
            self.mean_e = np.empty((nodes, H), dtype)
            self.node_input = np.empty((nodes, H), dtype)
            self.node = net.node.buffers(nodes)
            self.n = np.empty((nodes, H), dtype)  # the node's embedding
            self.edge1, self.edge2 = np.empty((edges, H), dtype), np.empty((edges, H), dtype)
            self.g = np.empty((edges, H), dtype)  # the edge's embedding
            self.node_statistics: Any = None  # the mean and variance that each norm used
            self.edge_statistics: Any = None
            self.past_gates = np.empty((4 * edges, k), dtype)
            self.prior_head = net.prior_head.buffers(edges)
            self.prior = np.empty((types, edges), dtype)  # logits
            self.messages = {kind: layers.buffers(edges) for kind, layers in net.messages.items()}
        if edges and hindsight:
            self.future: Any = None  # the cache of the LSTM that runs backwards, whose output is b
            self.fb = np.empty((edges, 2 * k), dtype)  # [f, b]
            self.posterior_head = net.posterior_head.buffers(edges)
            self.posterior = np.empty((types, edges), dtype)  # logits

        # The decoder
        self.m = np.zeros((nodes, H), dtype)  # the mean message
        self.decoder_input = np.empty((nodes, features.own_size + net.context + H), dtype)
        self.gru_gates = np.empty((4 * nodes, H), dtype)
        self.decoder_cache: Any = None  # whatever one of the paper's decoders keeps
        self.s = np.empty((nodes, H), dtype)  # the node's state
        self.movers = slice(nodes - movers, nodes)
        self.out = net.out.buffers(movers)  # the last is d
        self.moved = Motion(*[np.empty((movers, *array.shape[1:])) for array in motion])

    def after(self) -> State:
        """The state at the last of these steps."""
        node, edge = self.dynamic.nodes.starts[-2], self.dynamic.edges.starts[-2]
        return State(self.s[node:], self.f[edge:], self.c[edge:], self.z[:, edge:])

    def part(self, net: Any, steps: slice, context: Array | None) -> "Buffers":
        """Buffers for some of these steps, which share the features and the embedding g."""
        dynamic = self.dynamic.part(steps)
        if dynamic is self.dynamic:
            return self
        nodes, edges = self.dynamic.nodes.rows(steps), self.dynamic.edges.rows(steps)
        motion = self.motion.part(nodes)
        part = Buffers(net, motion, dynamic, dynamic.graph.nodes, context, self.hindsight)
        part.own, part.a = self.own[nodes], self.a[edges]
        if len(part.a):
            part.g = self.g[edges]
        return part
