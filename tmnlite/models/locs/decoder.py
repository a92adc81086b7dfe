"""The decoders: from local features and edge types z to each node's summary s.

    q_i = mean_j Σ_k z_k,ji message_k(a_ji)      what i hears; with skip_first, k starts at 1

    markov      s_i = q_i + affine(own_i)
    gru         s_i = GRU([own_i, q_i], s_i before)
    recurrent   the same, but the gates read messages between the neighbours' earlier states

All have forward(own, a, z, spacetime, s0) -> s, where s0 is s at the step before the first, and
backward(ds) -> (down, da, dz, ds0).
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import Graph
from tmnlite.layers.activations import Tanh
from tmnlite.layers.gru import GRUCell
from tmnlite.layers.messages import Ends, IncomingMean
from tmnlite.layers.mlp import LINEAR, MLP, RELU, TANH, Dense
from tmnlite.layers.parameters import Parameters
from tmnlite.models.locs.clips import Spacetime
from tmnlite.models.locs.settings import LoCSSettings


class TypedMessages:
    """y_i = mean_j Σ_k z_k,ji message_k(x_ji), over the types k that have a message layer."""

    def __init__(self, messages: dict[int, Any]) -> None:
        self.messages, self.mean = messages, IncomingMean()

    def forward(self, x: Array, z: Array, graph: Graph, *more: Any) -> tuple[Array, Any]:
        """`more` goes to the message layers."""
        heard, caches = [], {}
        for k, layer in self.messages.items():
            message, layer_cache = layer.forward(x, *more)
            mean, mean_cache = self.mean.forward(message, z[k], graph)
            heard.append(mean)
            caches[k] = layer_cache, mean_cache
        return sum(heard[1:], heard[0]), (caches, z)

    def backward(self, dy: Array, cache: Any) -> tuple[Array, Array]:
        caches, z = cache
        dx, dz = [], np.zeros_like(z)
        for k, (layer_cache, mean_cache) in caches.items():
            dmessage, dz[k] = self.mean.backward(dy, mean_cache)
            dx.append(self.messages[k].backward(dmessage, layer_cache))
        return sum(dx[1:], dx[0]), dz


class MemoryMessage:
    """tanh(affine(tanh(affine([s_j, s_i])))): a message between two nodes' earlier states."""

    def __init__(self, params: Parameters, hidden: int) -> None:
        self.ends = Ends(params.scope("ends"), hidden, hidden, gain=2**-0.5)
        self.b, self.tanh = params.uniform("ends.b", (hidden,), 2 * hidden), Tanh()
        self.second = Dense(params.scope("2"), hidden, hidden, TANH, gain=1)

    def forward(self, s: Array, graph: Graph) -> tuple[Array, Any]:
        y, ends_cache = self.ends.forward(s, graph)
        y, first_cache = self.tanh.forward(y + self.b.value)
        y, second_cache = self.second.forward(y)
        return y, (ends_cache, first_cache, second_cache)

    def backward(self, dy: Array, cache: Any) -> Array:
        ends_cache, first_cache, second_cache = cache
        dy = self.tanh.backward(self.second.backward(dy, second_cache), first_cache)
        self.b.grad += dy.sum(axis=0)
        return self.ends.backward(dy, ends_cache)


class MarkovDecoder:
    """It remembers nothing, so all steps are done at once. The types share a first layer."""

    def __init__(self, params: Parameters, settings: LoCSSettings, own: int, edge: int) -> None:
        H, types = settings.hidden, range(settings.skip_first, settings.edge_types)
        self.shared = Dense(params.scope("shared"), edge, H, RELU)
        self.hear = TypedMessages(
            {k: Dense(params.scope(f"message{k}"), H, H, RELU) for k in types}
        )
        self.own = Dense(params.scope("own"), own, H, LINEAR, gain=1)

    def forward(
        self, own: Array, a: Array, z: Array, spacetime: Spacetime, s0: Array | None = None
    ) -> tuple[Array, Any]:
        x, shared_cache = self.shared.forward(a)
        q, hear_cache = self.hear.forward(x, z, spacetime.graph)
        s, own_cache = self.own.forward(own, q)
        return s, (own_cache, shared_cache, hear_cache, spacetime.nodes.carried)

    def backward(self, ds: Array, cache: Any) -> tuple[Array, Array, Array, Array]:
        own_cache, shared_cache, hear_cache, carried = cache
        down, dq = self.own.backward(ds, own_cache)
        dx, dz = self.hear.backward(dq, hear_cache)
        ds0 = np.zeros((carried, ds.shape[1]), ds.dtype)
        return down, self.shared.backward(dx, shared_cache), dz, ds0


class RecurrentDecoder:
    """A GRU for each agent. The paper's (`recurrent`) also passes messages between their states."""

    def __init__(self, params: Parameters, settings: LoCSSettings, own: int, edge: int) -> None:
        H, types = settings.hidden, range(settings.skip_first, settings.edge_types)
        self.hear = TypedMessages(
            {k: MLP(params.scope(f"message{k}"), [edge, H, H], RELU, RELU) for k in types}
        )
        self.cell, self.hidden = GRUCell(params.scope("gru"), own + H, H), H
        self.confer = None
        if settings.decoder == "recurrent":
            self.confer = TypedMessages(
                {k: MemoryMessage(params.scope(f"memory_message{k}"), H) for k in types}
            )
        else:
            # Messages start with no effect, so a model that never saw a neighbour ignores them.
            self.cell.Wx.value[:, own:-1] = 0

    def forward(
        self, own: Array, a: Array, z: Array, spacetime: Spacetime, s0: Array | None = None
    ) -> tuple[Array, Any]:
        nodes, graph = spacetime.nodes, spacetime.graph
        q, hear_cache = self.hear.forward(a, z, graph)
        x = np.concatenate([own, q, np.ones((len(q), 1), q.dtype)], axis=1)
        table, caches = nodes.table(s0, (self.hidden,), q.dtype), []
        s = nodes.own(table)
        for now, edges in zip(nodes.steps, spacetime.edges.steps, strict=True):
            m = before = table[nodes.before[now]]
            confer_cache = None
            if self.confer:
                among = graph.part(now, edges)
                m, confer_cache = self.confer.forward(before, z[:, edges], among, among)
            s[now], cell_cache = self.cell.forward(x[now], m, before)
            caches.append((now, edges, confer_cache, cell_cache))
        return s, (nodes, x, z, hear_cache, caches)

    def backward(self, ds: Array, cache: Any) -> tuple[Array, Array, Array, Array]:
        nodes, x, z, hear_cache, caches = cache
        dtable, dx, dz = nodes.table(None, (self.hidden,), x.dtype), np.empty_like(x), 0 * z
        dstates = nodes.own(dtable)
        dstates[...] = ds
        for now, edges, confer_cache, cell_cache in reversed(caches):
            dx[now], dm, dbefore = self.cell.backward(dstates[now], cell_cache)
            if self.confer:
                dm, dz[:, edges] = self.confer.backward(dm, confer_cache)
            dtable[nodes.before[now]] += dm + dbefore
        own = x.shape[1] - self.hidden - 1
        da, dz_heard = self.hear.backward(dx[:, own:-1], hear_cache)
        return dx[:, :own], da, dz + dz_heard, dtable[: nodes.carried]
