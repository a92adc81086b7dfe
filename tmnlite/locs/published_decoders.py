"""The paper's two ways from [own, m] to a node's state s. The default, a GRU, is in step.py.

    markov      s_i = m_i + affine(own_i)
    recurrent   a GRU on [own_i, m_i], whose gates read messages between the earlier states

`fill_backward` adds to dz, and returns the gradients of the input and of s before.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import Graph
from tmnlite.fast.rows import add_at, gather
from tmnlite.layers.gru import GRU
from tmnlite.layers.messages import IncomingMean, PairLinear
from tmnlite.layers.mlp import LINEAR, MLP, RELU, TANH, Dense
from tmnlite.layers.parameters import Parameters
from tmnlite.locs.buffers import Buffers
from tmnlite.locs.settings import LoCSSettings


def message_layers(params: Parameters, settings: LoCSSettings, edge: int) -> dict[int, MLP]:
    """A perceptron for each type of edge that sends a message."""
    sizes = [edge, settings.hidden, settings.hidden]
    types = range(settings.skip_first, settings.edge_types)
    return {k: MLP(params.scope(f"message{k}"), sizes, RELU, RELU) for k in types}


class Stacked(MLP):
    """A perceptron of layers that exist already."""

    def __init__(self, *layers: Dense) -> None:
        self.layers = list(layers)


class MarkovDecoder:
    """It remembers nothing. The types' messages share their first layer."""

    def __init__(self, params: Parameters, settings: LoCSSettings, own: int, edge: int) -> None:
        H, self.messages = settings.hidden, dict[int, MLP]()
        shared = Dense(params.scope("shared"), edge, H, RELU)
        for k in range(settings.skip_first, settings.edge_types):
            self.messages[k] = Stacked(shared, Dense(params.scope(f"message{k}"), H, H, RELU))
        self.own = Dense(params.scope("own"), own, H, LINEAR, gain=1)

    def fill(self, now: Buffers) -> None:
        now.decoder_cache = now.decoder_input[:, : -now.m.shape[1]].copy()  # all but m
        self.own.fill(now.decoder_cache, now.s, now.m)

    def fill_backward(self, now: Buffers, ds: Array, dz: Array) -> tuple[Array, Array]:
        return np.hstack(self.own.fill_backward(ds, now.decoder_cache, now.s)), ds[:0]


class StateMessage:
    """mean_j z_ji tanh(affine(tanh(affine([s_j, s_i])))), for one type of edge."""

    def __init__(self, params: Parameters, hidden: int) -> None:
        self.first = PairLinear(params.scope("ends"), hidden, hidden, gain=2**-0.5)
        self.b = params.uniform("ends.b", (hidden,), 2 * hidden)
        self.second = Dense(params.scope("2"), hidden, hidden, TANH, gain=1)

    def forward(self, s: Array, z: Array, graph: Graph) -> tuple[Array, Any]:
        hidden = np.tanh(self.first.forward(s, graph) + self.b.value)
        message, second_cache = self.second.forward(hidden)
        y, mean_cache = IncomingMean().forward(message, z, graph)
        return y, (s, graph, hidden, second_cache, mean_cache)

    def backward(self, dy: Array, cache: Any) -> tuple[Array, Array]:
        """Return ds and dz."""
        s, graph, hidden, second_cache, mean_cache = cache
        dmessage, dz = IncomingMean().backward(dy, mean_cache)
        dtotal = self.second.backward(dmessage, second_cache) * (1 - hidden * hidden)
        self.b.grad += dtotal.sum(axis=0)
        return self.first.backward(dtotal, s, graph), dz


class RecurrentDecoder:
    def __init__(self, params: Parameters, settings: LoCSSettings, own: int, edge: int) -> None:
        H = settings.hidden
        self.messages = message_layers(params, settings, edge)
        self.gru = GRU(params.scope("gru"), own + H, H)
        self.state_messages = {
            k: StateMessage(params.scope(f"memory_message{k}"), H) for k in self.messages
        }

    def fill(self, now: Buffers) -> None:
        dynamic, last, now.decoder_cache = now.dynamic, now.before.s, []
        for nodes, edges in zip(dynamic.nodes.steps, dynamic.edges.steps, strict=True):
            s0, graph = np.empty_like(now.s[nodes]), dynamic.graph.part(nodes, edges)
            gather(last, dynamic.nodes.before[nodes], s0)
            read, caches = np.zeros_like(s0), {}
            for k, layer in self.state_messages.items():
                mean, caches[k] = layer.forward(s0, now.z[k, edges], graph)
                read += mean
            last, gru_cache = self.gru.forward(now.decoder_input[nodes], read, s0)
            now.s[nodes] = last
            now.decoder_cache.append((nodes, edges, caches, gru_cache))

    def fill_backward(self, now: Buffers, ds: Array, dz: Array) -> tuple[Array, Array]:
        dinput, dfirst = np.empty_like(now.decoder_input), np.zeros_like(now.before.s)
        starts, before = now.dynamic.nodes
        for t, (nodes, edges, caches, gru_cache) in reversed(list(enumerate(now.decoder_cache))):
            dinput[nodes], dread, ds0 = self.gru.backward(ds[nodes], gru_cache)
            for k, layer in self.state_messages.items():
                ds0_read, dz[k, edges] = layer.backward(dread, caches[k])
                ds0 += ds0_read
            add_at(ds[starts[t - 1] :] if t else dfirst, before[nodes], ds0)
        return dinput, dfirst


DECODERS: dict[str, Any] = {"markov": MarkovDecoder, "recurrent": RecurrentDecoder}
