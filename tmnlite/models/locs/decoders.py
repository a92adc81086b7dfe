"""Three ways from a node's own features and its mean message m to its state s.

    gru         s_i = GRU([own_i, m_i], s_i before)
    markov      s_i = m_i + affine(own_i)
    recurrent   as gru, but the gates read messages between the neighbours' earlier states

The paper has the last two. Any context is read beside `own`. `fill_backward` adds to dz, and
returns d_own, dcontext, dm and the gradient of s before.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import Graph
from tmnlite.fast.rows import add_at, gather
from tmnlite.layers.gru import GRU, gru_steps, gru_steps_backward
from tmnlite.layers.messages import IncomingMean, PairLinear
from tmnlite.layers.mlp import LINEAR, MLP, RELU, TANH, Dense
from tmnlite.layers.parameters import Parameters
from tmnlite.models.locs.buffers import Buffers
from tmnlite.models.locs.settings import LoCSSettings

Gradients = tuple[Array, Array, Array, Array]


def _messages(params: Parameters, settings: LoCSSettings, edge: int) -> dict[int, MLP]:
    sizes = [edge, settings.hidden, settings.hidden]
    types = range(settings.skip_first, settings.edge_types)
    return {k: MLP(params.scope(f"message{k}"), sizes, RELU, RELU) for k in types}


def _split(now: Buffers, dinput: Array) -> tuple[Array, Array, Array]:
    """The gradient of [own, context, m], as its parts."""
    own, stop = now.own.shape[1], now.own.shape[1] + now.context.shape[1]
    return dinput[:, :own].copy(), dinput[:, own:stop], dinput[:, stop:].copy()


class GRUDecoder:
    def __init__(self, params: Parameters, settings: LoCSSettings, own: int, edge: int) -> None:
        self.messages, self.inputs = _messages(params, settings, edge), own + settings.hidden
        self.gru = GRU(params.scope("gru"), self.inputs, settings.hidden)
        # Messages start with no effect, so a model that never saw a neighbour ignores them.
        self.gru.Wx.value[:, own:-1] = 0

    def cache(self, nodes: int) -> Array:
        """For the gates."""
        return np.empty((4 * nodes, self.gru.Wm.value.shape[1]), self.gru.Wm.value.dtype)

    def fill(self, now: Buffers) -> None:
        np.concatenate([now.own, now.context, now.m], axis=1, out=now.decoder_input)
        steps = *now.dynamic.nodes, now.decoder_input, now.before.s, now.decoder_cache, now.s
        gru_steps(self.gru.Wx.value, self.gru.Wm.value, *steps)

    def fill_backward(self, now: Buffers, ds: Array, dz: Array) -> Gradients:
        dinput, ds0 = np.empty_like(now.decoder_input), np.zeros(now.before.s.shape, ds.dtype)
        steps = *now.dynamic.nodes, now.decoder_input, now.before.s, now.decoder_cache, now.s
        gru_steps_backward(*self.gru.for_backward(), *steps, ds, dinput, ds0)
        return *_split(now, dinput), ds0


class Stacked(MLP):
    """A perceptron of layers that exist already."""

    def __init__(self, *layers: Dense) -> None:
        self.layers = list(layers)


class MarkovDecoder:
    """It remembers nothing. The types' messages share their first layer."""

    def __init__(self, params: Parameters, settings: LoCSSettings, own: int, edge: int) -> None:
        H, self.messages, self.inputs = settings.hidden, {}, own
        shared = Dense(params.scope("shared"), edge, H, RELU)
        for k in range(settings.skip_first, settings.edge_types):
            self.messages[k] = Stacked(shared, Dense(params.scope(f"message{k}"), H, H, RELU))
        self.own = Dense(params.scope("own"), own, H, LINEAR, gain=1)

    def cache(self, nodes: int) -> None:
        return None

    def fill(self, now: Buffers) -> None:
        np.concatenate([now.own, now.context], axis=1, out=now.decoder_input)
        self.own.fill(now.decoder_input, now.s, now.m)

    def fill_backward(self, now: Buffers, ds: Array, dz: Array) -> Gradients:
        dinput, dm = self.own.fill_backward(ds, now.decoder_input, now.s)
        return *_split(now, dinput)[:2], dm, ds[:0]


class StateMessage:
    """mean_j z_ji tanh(affine(tanh(affine([s_j, s_i])))), for one type of edge."""

    def __init__(self, params: Parameters, hidden: int) -> None:
        self.first = PairLinear(params.scope("ends"), hidden, hidden, gain=2**-0.5)
        self.b = params.uniform("ends.b", (hidden,), 2 * hidden)
        self.second = Dense(params.scope("2"), hidden, hidden, TANH, gain=1)

    def forward(self, s: Array, z: Array, graph: Graph) -> tuple[Array, Any]:
        total = np.empty((graph.edges, s.shape[1]), s.dtype)
        self.first.fill(s, graph, total)
        hidden = np.tanh(total + self.b.value)
        message, second_cache = self.second.forward(hidden)
        y, mean_cache = IncomingMean().forward(message, z, graph)
        return y, (s, graph, hidden, second_cache, mean_cache)

    def backward(self, dy: Array, cache: Any) -> tuple[Array, Array]:
        """Return ds and dz."""
        s, graph, hidden, second_cache, mean_cache = cache
        dmessage, dz = IncomingMean().backward(dy, mean_cache)
        dtotal = self.second.backward(dmessage, second_cache) * (1 - hidden * hidden)
        self.b.grad += dtotal.sum(axis=0)
        return self.first.fill_backward(dtotal, s, graph), dz


class RecurrentDecoder:
    def __init__(self, params: Parameters, settings: LoCSSettings, own: int, edge: int) -> None:
        H = settings.hidden
        self.messages, self.inputs = _messages(params, settings, edge), own + H
        self.gru = GRU(params.scope("gru"), self.inputs, H)
        self.state_messages = {
            k: StateMessage(params.scope(f"memory_message{k}"), H) for k in self.messages
        }

    def cache(self, nodes: int) -> list[Any]:
        return []

    def fill(self, now: Buffers) -> None:
        np.concatenate([now.own, now.context, now.m], axis=1, out=now.decoder_input)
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

    def fill_backward(self, now: Buffers, ds: Array, dz: Array) -> Gradients:
        dinput, dfirst = np.empty_like(now.decoder_input), np.zeros_like(now.before.s)
        starts, before = now.dynamic.nodes
        for t, (nodes, edges, caches, gru_cache) in reversed(list(enumerate(now.decoder_cache))):
            dinput[nodes], dread, ds0 = self.gru.backward(ds[nodes], gru_cache)
            for k, layer in self.state_messages.items():
                ds0_read, dz[k, edges] = layer.backward(dread, caches[k])
                ds0 += ds0_read
            add_at(ds[starts[t - 1] :] if t else dfirst, before[nodes], ds0)
        return *_split(now, dinput), dfirst


DECODERS: dict[str, Any] = {
    "gru": GRUDecoder,
    "markov": MarkovDecoder,
    "recurrent": RecurrentDecoder,
}
