"""The decoders: from local features and edge types z to each node's summary s.

    q_i = mean_j Σ_k z_k,ji message_k(a_ji)      what i hears; with skip_first, k starts at 1

    markov      s_i = q_i + affine(own_i)
    gru         s_i = GRU([own_i, q_i], s_i before)
    recurrent   the same, but the gates read messages between the neighbours' earlier states

All have forward(own, a, z, spacetime, s0) -> s, where s0 is s at the step before the first, and
backward(ds) -> (down, da, dz, ds0), where ds may be that of the last rows alone.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import Graph
from tmnlite.layers.activations import Tanh
from tmnlite.layers.gru import GRUCell, TimelineGRU
from tmnlite.layers.messages import Ends, IncomingMean
from tmnlite.layers.mlp import LINEAR, MLP, RELU, TANH, Dense
from tmnlite.layers.parameters import Parameters
from tmnlite.models.locs.clips import Spacetime
from tmnlite.models.locs.settings import LoCSSettings


class TypedMessages:
    """y_i = mean_j Σ_k z_k,ji message_k(x_ji), over the types k that have a message layer."""

    def __init__(self, settings: LoCSSettings, layer: Callable[[int], Any]) -> None:
        self.messages = {k: layer(k) for k in range(settings.skip_first, settings.edge_types)}
        self.mean = IncomingMean()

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
        dx, dz = [], np.zeros(z.shape, z.dtype)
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
        H = settings.hidden
        self.shared = Dense(params.scope("shared"), edge, H, RELU)
        self.hear = TypedMessages(
            settings, lambda k: Dense(params.scope(f"message{k}"), H, H, RELU)
        )
        self.own = Dense(params.scope("own"), own, H, LINEAR, gain=1)

    def forward(
        self, own: Array, a: Array, z: Array, spacetime: Spacetime, s0: Array
    ) -> tuple[Array, Any]:
        x, shared_cache = self.shared.forward(a)
        q, hear_cache = self.hear.forward(x, z, spacetime.graph)
        s, own_cache = self.own.forward(own, q)
        return s, (own_cache, shared_cache, hear_cache, spacetime.nodes)

    def backward(self, ds: Array, cache: Any) -> tuple[Array, Array, Array, Array]:
        own_cache, shared_cache, hear_cache, nodes = cache
        dtable = nodes.gradients(ds, ds)
        down, dq = self.own.backward_with_extra(nodes.own(dtable), own_cache)
        dx, dz = self.hear.backward(dq, hear_cache)
        return down, self.shared.backward(dx, shared_cache), dz, dtable[: nodes.carried]


def _hearing(params: Parameters, settings: LoCSSettings, edge: int) -> TypedMessages:
    sizes = [edge, settings.hidden, settings.hidden]
    return TypedMessages(settings, lambda k: MLP(params.scope(f"message{k}"), sizes, RELU, RELU))


class GRUDecoder:
    """A GRU for each agent."""

    def __init__(self, params: Parameters, settings: LoCSSettings, own: int, edge: int) -> None:
        self.hear, self.own_size = _hearing(params, settings, edge), own
        self.gru = TimelineGRU(params.scope("gru"), own + settings.hidden, settings.hidden)
        # Messages start with no effect, so a model that never saw a neighbour ignores them.
        self.gru.Wx.value[:, own:-1] = 0

    def forward(
        self, own: Array, a: Array, z: Array, spacetime: Spacetime, s0: Array
    ) -> tuple[Array, Any]:
        q, hear_cache = self.hear.forward(a, z, spacetime.graph)
        s, gru_cache = self.gru.forward(np.concatenate([own, q], axis=1), spacetime.nodes, s0)
        return s, (hear_cache, gru_cache)

    def backward(self, ds: Array, cache: Any) -> tuple[Array, Array, Array, Array]:
        hear_cache, gru_cache = cache
        dx, ds0 = self.gru.backward(ds, gru_cache)
        da, dz = self.hear.backward(dx[:, self.own_size :], hear_cache)
        return dx[:, : self.own_size], da, dz, ds0


class RecurrentDecoder:
    """The paper's: a GRU for each agent, whose gates read messages between the earlier states."""

    def __init__(self, params: Parameters, settings: LoCSSettings, own: int, edge: int) -> None:
        H, self.own_size = settings.hidden, own
        self.hear = _hearing(params, settings, edge)
        self.cell = GRUCell(params.scope("gru"), own + H, H)
        self.confer = TypedMessages(
            settings, lambda k: MemoryMessage(params.scope(f"memory_message{k}"), H)
        )

    def forward(
        self, own: Array, a: Array, z: Array, spacetime: Spacetime, s0: Array
    ) -> tuple[Array, Any]:
        nodes, graph = spacetime.nodes, spacetime.graph
        q, hear_cache = self.hear.forward(a, z, graph)
        x = np.concatenate([own, q, np.ones((len(q), 1), q.dtype)], axis=1)
        states, caches = nodes.table(s0, q), []
        s = nodes.own(states)
        for now, edges in zip(nodes.steps, spacetime.edges.steps, strict=True):
            before, among = states[nodes.before[now]], graph.part(now, edges)
            m, confer_cache = self.confer.forward(before, z[:, edges], among, among)
            s[now], cell_cache = self.cell.forward(x[now], m, before)
            caches.append((now, edges, confer_cache, cell_cache))
        return s, (nodes, x, z, hear_cache, caches)

    def backward(self, ds: Array, cache: Any) -> tuple[Array, Array, Array, Array]:
        nodes, x, z, hear_cache, caches = cache
        dstates, dx, dz = nodes.gradients(ds, ds), np.empty_like(x), np.zeros_like(z)
        ds = nodes.own(dstates)
        for now, edges, confer_cache, cell_cache in reversed(caches):
            dx[now], dm, dbefore = self.cell.backward(ds[now], cell_cache)
            dconferred, dz[:, edges] = self.confer.backward(dm, confer_cache)
            dstates[nodes.before[now]] += dconferred + dbefore
        da, dz_heard = self.hear.backward(dx[:, self.own_size : -1], hear_cache)
        return dx[:, : self.own_size], da, dz + dz_heard, dstates[: nodes.carried]


DECODERS: dict[str, Any] = {
    "markov": MarkovDecoder,
    "gru": GRUDecoder,
    "recurrent": RecurrentDecoder,
}
