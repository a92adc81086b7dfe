"""The encoder: from local features to the logits of each edge's type. Edge ji runs from j to i.

e_ji      = filter(a_ji)
n_i       = norm(mlp(mean_j e_ji + affine(own_i)))
g_ji      = norm(mlp([n_j, n_i, e_ji]))
f, b      = an LSTM over each edge's g, forwards and backwards in time
prior     = mlp(f)          knows only the past, so a forecast can use it
posterior = mlp([f, b])     knows the future too
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import Graph
from tmnlite.layers.activations import ELU
from tmnlite.layers.affine import Affine
from tmnlite.layers.batch_norm import BatchNorm
from tmnlite.layers.filters import AnisotropicFilter
from tmnlite.layers.messages import IncomingMean, PairAffine
from tmnlite.layers.mlp import MLP
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.layers.timeline import Timeline, TimelineLSTM
from tmnlite.models.locs.settings import LoCSSettings


class Embedding:
    """From own and a to g: one round of message passing, with each step on its own."""

    def __init__(
        self, params: Parameters, running: Running, settings: LoCSSettings, features: Any
    ) -> None:
        H, inner, F = settings.hidden, settings.filter_hidden, features.edge_size
        self.filter: AnisotropicFilter | MLP
        if settings.filter == "anisotropic":
            self.filter = AnisotropicFilter(params.scope("filter"), F, features.pose, inner, H)
        else:
            self.filter = MLP(params.scope("filter"), [F, H, H], ELU())
        self.mean, self.elu = IncomingMean(), ELU()
        self.own = Affine(params.scope("own"), features.own_size, H)
        self.node = MLP(params.scope("node"), [H, H, H], ELU(), activate_last=True)
        self.node_norm = BatchNorm(params.scope("node_norm"), running.scope("node_norm"), H)
        # The first layer on [n_j, n_i, e_ji] is in two parts, which share a fan-in of 3 H.
        self.ends = PairAffine(params.scope("edge.ends"), H, H, gain=3**-0.5)
        self.middle = Affine(params.scope("edge.middle"), H, H, bias=False, gain=3**-0.5)
        self.second = Affine(params.scope("edge.2"), H, H)
        self.edge_norm = BatchNorm(params.scope("edge_norm"), running.scope("edge_norm"), H)

    def forward(self, own: Array, a: Array, graph: Graph, from_batch: bool) -> tuple[Array, Any]:
        """`from_batch` makes the norms use this batch's statistics instead of the running ones."""
        e, filter_cache = self.filter.forward(a)  # (edges, H)
        n, mean_cache = self.mean.forward(e, np.ones(graph.edges), graph)  # (nodes, H)
        n += self.own.forward(own)[0]
        n, node_cache = self.node.forward(n)
        n, node_norm_cache = self.node_norm.forward(n, from_batch)

        g, ends_cache = self.ends.forward(n, graph)  # (edges, H)
        g += self.middle.forward(e)[0]
        g = first = self.elu.forward(g)[0]
        g = second = self.elu.forward(self.second.forward(g)[0])[0]
        g, edge_norm_cache = self.edge_norm.forward(g, from_batch)
        nodes = own, filter_cache, mean_cache, node_cache, node_norm_cache
        return g, [nodes, (e, ends_cache), (first, second, edge_norm_cache)]

    def backward(self, dg: Array, cache: Any) -> tuple[Array, Array]:
        """Return down and da. The cache is emptied on the way, which frees its large arrays."""
        dg = self._second_backward(dg, *cache.pop())
        e, ends_cache = cache.pop()
        dn, de = self.ends.backward(dg, ends_cache), self.middle.backward(dg, e)

        own, filter_cache, mean_cache, node_cache, node_norm_cache = cache.pop()
        dn = self.node.backward(self.node_norm.backward(dn, node_norm_cache), node_cache)
        de += self.mean.backward(dn, mean_cache)[0]
        return self.own.backward(dn, own), self.filter.backward(de, filter_cache)

    def _second_backward(self, dg: Array, first: Array, second: Array, norm_cache: Any) -> Array:
        dg = self.elu.backward(self.edge_norm.backward(dg, norm_cache), second)
        dg = self.second.backward(dg, first)
        return self.elu.backward(dg, first)


class Prior:
    """From g to f and the prior's logits, (types, edges)."""

    def __init__(self, params: Parameters, settings: LoCSSettings) -> None:
        k, width = settings.edge_hidden, settings.head_hidden
        self.past = TimelineLSTM(params.scope("past"), settings.hidden, k)
        self.head = MLP(params.scope("prior"), [k, width, width, settings.edge_types], ELU())

    def forward(
        self, g: Array, edges: Timeline, state: Array | None = None
    ) -> tuple[tuple[Array, Array, Array], Any]:
        """Return the logits, f, and the LSTM's state to carry on from."""
        (f, state), past_cache = self.past.forward(g, edges, state)
        logits, head_cache = self.head.forward(f)
        return (logits.T.copy(), f, state), (past_cache, head_cache)

    def backward(self, dy: tuple[Array, Array | float, Array | None], cache: Any) -> Any:
        """Return dg and, if a state was given, its gradient too."""
        (dlogits, df, dstate), (past_cache, head_cache) = dy, cache
        df = df + self.head.backward(dlogits.T, head_cache)
        return self.past.backward((df, dstate), past_cache)


class Posterior:
    """From g and f to the posterior's logits, (types, edges)."""

    def __init__(self, params: Parameters, settings: LoCSSettings) -> None:
        k, width = settings.edge_hidden, settings.head_hidden
        self.future = TimelineLSTM(params.scope("future"), settings.hidden, k)
        sizes = [2 * k, width, width, settings.edge_types]
        self.head = MLP(params.scope("posterior"), sizes, ELU())

    def forward(self, g: Array, f: Array, edges: Timeline) -> tuple[Array, Any]:
        (b, _), future_cache = self.future.forward(g[::-1], edges.reversed())
        logits, head_cache = self.head.forward(np.concatenate([f, b[::-1]], axis=1))
        return logits.T.copy(), (future_cache, head_cache)

    def backward(self, dlogits: Array, cache: Any) -> tuple[Array, Array]:
        """Return dg and df."""
        future_cache, head_cache = cache
        df, db = np.split(self.head.backward(dlogits.T, head_cache), 2, axis=1)
        return self.future.backward((db[::-1], None), future_cache)[::-1], df
