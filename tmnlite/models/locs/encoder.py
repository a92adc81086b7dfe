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
from tmnlite.layers.batch_norm import BatchNorm
from tmnlite.layers.filters import AnisotropicFilter
from tmnlite.layers.messages import Ends, IncomingMean
from tmnlite.layers.mlp import ELU, LINEAR, MLP, Dense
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
            self.filter = MLP(params.scope("filter"), [F, H, H], ELU)
        self.mean, self.own_size = IncomingMean(), features.velocity_size
        self.own = Dense(params.scope("own"), self.own_size, H, LINEAR, gain=1)
        self.node = MLP(params.scope("node"), [H, H, H], ELU, ELU)
        self.node_norm = BatchNorm(params.scope("node_norm"), running.scope("node_norm"), H)
        # The first layer on [n_j, n_i, e_ji] is in two parts, which share a fan-in of 3 H.
        self.ends = Ends(params.scope("edge.ends"), H, H, gain=3**-0.5)
        self.first = Dense(params.scope("edge.1"), H, H, ELU, gain=3**-0.5)
        self.second = Dense(params.scope("edge.2"), H, H, ELU, gain=1)
        self.edge_norm = BatchNorm(params.scope("edge_norm"), running.scope("edge_norm"), H)

    def forward(self, own: Array, a: Array, graph: Graph, from_batch: bool) -> tuple[Array, Any]:
        """`from_batch` makes the norms use this batch's statistics instead of the running ones.

        Of `own` it reads only the velocity. Given the trends too, it learns to see an interaction
        only once the effect has shown.
        """
        e, filter_cache = self.filter.forward(a)  # (edges, H)
        heard, mean_cache = self.mean.forward(e, np.ones(len(e), e.dtype), graph)  # (nodes, H)
        n, own_cache = self.own.forward(own[:, : self.own_size], heard)
        n, node_cache = self.node.forward(n)
        n, node_norm_cache = self.node_norm.forward(n, from_batch)

        g, ends_cache = self.ends.forward(n, graph)  # (edges, H)
        g, first_cache = self.first.forward(e, g)
        g, second_cache = self.second.forward(g)
        g, edge_norm_cache = self.edge_norm.forward(g, from_batch)
        node_part = filter_cache, mean_cache, own_cache, node_cache, node_norm_cache, ends_cache
        edge_part = {"first": first_cache, "second": second_cache, "norm": edge_norm_cache}
        return g, (own.shape, node_part, edge_part)

    def backward(self, dg: Array, cache: Any) -> tuple[Array, Array]:
        """Return down and da. Each edge layer's cache is dropped once used, as it is large."""
        own_shape, node_part, edge_part = cache
        filter_cache, mean_cache, own_cache, node_cache, node_norm_cache, ends_cache = node_part
        # g = norm(mlp([n_j, n_i, e]))
        dg = self.edge_norm.backward(dg, edge_part.pop("norm"))
        dg = self.second.backward(dg, edge_part.pop("second"))
        de, dg = self.first.backward_with_extra(dg, edge_part.pop("first"))
        dn = self.ends.backward(dg, ends_cache)

        # n = norm(mlp(mean_j e + affine(own))), which is e's second use
        dn = self.node.backward(self.node_norm.backward(dn, node_norm_cache), node_cache)
        down = np.zeros(own_shape, dn.dtype)
        down[:, : self.own_size], dheard = self.own.backward_with_extra(dn, own_cache)
        de += self.mean.backward(dheard, mean_cache)[0]
        return down, self.filter.backward(de, filter_cache)


class Prior:
    """From g to f and the prior's logits, (types, edges)."""

    def __init__(self, params: Parameters, settings: LoCSSettings) -> None:
        k, width = settings.edge_hidden, settings.head_hidden
        self.past = TimelineLSTM(params.scope("past"), settings.hidden, k)
        self.head = MLP(params.scope("prior"), [k, width, width, settings.edge_types], ELU)

    def forward(
        self, g: Array, edges: Timeline, f0: Array, c0: Array
    ) -> tuple[tuple[Array, Array, Array], Any]:
        """Return the logits, and the LSTM's f and c. It carries on from f0 and c0."""
        (f, c), past_cache = self.past.forward(g, edges, f0, c0)
        logits, head_cache = self.head.forward(f)
        return (logits.T.copy(), f, c), (past_cache, head_cache)

    def backward(self, dy: tuple[Array, Array, Array], cache: Any) -> tuple[Array, Array, Array]:
        """Return dg, df0 and dc0. df and dc may be those of the last rows alone."""
        (dlogits, dlater_f, dc), (past_cache, head_cache) = dy, cache
        df = self.head.backward(dlogits.T, head_cache)
        df[len(df) - len(dlater_f) :] += dlater_f
        return self.past.backward((df, dc), past_cache)


class Posterior:
    """From g and f to the posterior's logits, (types, edges)."""

    def __init__(self, params: Parameters, settings: LoCSSettings) -> None:
        k, width = settings.edge_hidden, settings.head_hidden
        self.future = TimelineLSTM(params.scope("future"), settings.hidden, k)
        sizes = [2 * k, width, width, settings.edge_types]
        self.head = MLP(params.scope("posterior"), sizes, ELU)

    def forward(self, g: Array, f: Array, edges: Timeline) -> tuple[Array, Any]:
        (b, _), future_cache = self.future.forward(g[::-1], edges.reversed(), f[:0], f[:0])
        logits, head_cache = self.head.forward(np.concatenate([f, b[::-1]], axis=1))
        return logits.T.copy(), (future_cache, head_cache)

    def backward(self, dlogits: Array, cache: Any) -> tuple[Array, Array]:
        """Return dg and df."""
        future_cache, head_cache = cache
        df, db = np.split(self.head.backward(dlogits.T, head_cache), 2, axis=1)
        return self.future.backward((db[::-1], db[:0]), future_cache)[0][::-1], df
