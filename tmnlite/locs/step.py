"""LoCS's whole step, forwards and then backwards. Edge ji runs from sender j to receiver i.

    1  local frames   own_i, a_ji = Q_iᵀ (i's motion, and j's relative to it)
    2  embedding      e_ji = filter(a_ji)
                      n_i  = norm(mlp(mean_j e_ji + affine(own_i)))
                      g_ji = norm(mlp([n_j, n_i, e_ji]))
    3  edge types     f, b = LSTMs over each edge's g, forwards and backwards in time
                      prior = mlp(f),   posterior = mlp([f, b])
                      z_ji = softmax((posterior, or else prior, + Gumbel noise) / τ)
    4  decoder        m_i  = mean_j Σ_k z_k,ji message_k(a_ji)
                      s_i  = GRU([own_i, m_i], s_i before), or one of the paper's two
    5  world frame    d_i  = mlp(s_i),   [p', u'] = [p, u] + Q_i d_i,   Q_i' from u'

`now` holds the values, which buffers.py lists. It may span many steps, wherever their inputs are
known beforehand. `layer.fill(x, y)` writes y, and `layer.fill_backward(dy, x, y)` adds to the
gradients of the layer's weights and returns dx. Lesson 10 is the same step in plain NumPy.
"""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.batch_norm import BatchNorm
from tmnlite.layers.categorical import softmax, softmax_backward
from tmnlite.layers.filters import AnisotropicFilter
from tmnlite.layers.gru import GRU, gru_steps, gru_steps_backward
from tmnlite.layers.lstm import LSTM, lstm_steps, lstm_steps_backward
from tmnlite.layers.messages import PairLinear, incoming_mean, incoming_mean_backward
from tmnlite.layers.mlp import ELU, LINEAR, MLP, RELU, Dense
from tmnlite.layers.pairs import Motion
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.locs.buffers import Buffers, State
from tmnlite.locs.geometry import Geometry
from tmnlite.locs.published_decoders import DECODERS, message_layers


class Network:
    """`context` is the width of a vector for each agent that the decoder reads beside `own`."""

    def __init__(
        self, params: Parameters, running: Running, geometry: Geometry, context: int = 0
    ) -> None:
        settings, features = geometry.settings, geometry.features
        self.settings, self.geometry, self.running = settings, geometry, running
        self.dtype, self.context = params.dtype, context
        H, k, width = settings.hidden, settings.edge_hidden, settings.head_hidden
        F, types = features.edge_size, settings.edge_types
        weights, statistics = params.scope("encoder").scope, running.scope("encoder").scope

        self.filter: AnisotropicFilter | MLP
        if settings.filter == "anisotropic":
            G = settings.filter_hidden
            self.filter = AnisotropicFilter(weights("filter"), F, features.pose, G, H)
        else:
            self.filter = MLP(weights("filter"), [F, H, H], ELU)
        self.own = Dense(weights("own"), features.velocity_size, H, LINEAR, gain=1)
        self.node = MLP(weights("node"), [H, H, H], ELU, ELU)
        self.node_norm = BatchNorm(weights("node_norm"), statistics("node_norm"), H)
        # The first layer on [n_j, n_i, e_ji] is in two parts, which share a fan-in of 3 H.
        self.from_nodes = PairLinear(weights("edge.ends"), H, H, gain=3**-0.5)
        self.edge1 = Dense(weights("edge.1"), H, H, ELU, gain=3**-0.5)
        self.edge2 = Dense(weights("edge.2"), H, H, ELU, gain=1)
        self.edge_norm = BatchNorm(weights("edge_norm"), statistics("edge_norm"), H)

        self.past = LSTM(weights("past"), H, k)
        self.prior_head = MLP(weights("prior"), [k, width, width, types], ELU)
        self.future = LSTM(weights("future"), H, k)
        self.posterior_head = MLP(weights("posterior"), [2 * k, width, width, types], ELU)

        decoder, own, self.published = params.scope("decoder"), features.own_size + context, None
        if settings.decoder == "gru":
            self.messages = message_layers(decoder, settings, F)
            self.gru = GRU(decoder.scope("gru"), own + H, H)
            # Messages start with no effect, so a model that never saw a neighbour ignores them.
            self.gru.Wx.value[:, own:-1] = 0
        else:
            self.published = DECODERS[settings.decoder](decoder, settings, own, F)
            self.messages = self.published.messages
        sizes = [H, H, H, 2 * geometry.dimensions]
        self.out = MLP(params.scope("out"), sizes, RELU, last_gain=0 if settings.coast else 1)

        # The usual errors of late, one step ahead and over whole forecasts. They scale the losses.
        self.step_error = running.add("step_error", geometry.scales.change)
        self.rollout_error = running.add("rollout_error", 10 * geometry.scales.change)
        if settings.velocity_weight:
            self.velocity_error = running.add("velocity_error", geometry.scales.change)
        shapes = (0, H), (0, k), (0, k), (types, 0)
        self.nothing = State(*(np.empty(shape, self.dtype) for shape in shapes))

    # The whole step

    def forward(self, now: Buffers) -> None:
        """From now.motion and now.before to now.moved and now.after()."""
        self.geometry.features.fill(now.motion, now.dynamic.graph, now.own, now.a)
        if len(now.a):  # an agent alone needs no encoder
            self.embed(now)
            self.infer(now)
        self.decode(now)
        self.move(now)

    def backward(self, now: Buffers, dmoved: Motion, dafter: State) -> tuple[Motion, State, Array]:
        """Return dmotion, dbefore, and each node's dcontext.

        Observed motion is data. It needs no gradient, so there da has no rows.
        """
        ds, dmotion = self.move_backward(now, dmoved)
        ds[len(ds) - len(dafter.s) :] += dafter.s
        d_own, dcontext, da, dz, ds0 = self.decode_backward(now, ds)
        dbefore = self.nothing
        if len(now.a):
            dg, dbefore = self.infer_backward(now, dz, dafter)
            dvelocity, da_embedded = self.embed_backward(now, dg)
            d_own[:, : dvelocity.shape[1]] += dvelocity  # own and a were each used twice
            da += da_embedded
        if not now.observed:
            self.geometry.features.fill_backward(d_own, da, now.motion, now.dynamic.graph, dmotion)
        return dmotion, dbefore._replace(s=ds0), dcontext

    # 2. The embedding: one round of message passing, with each step on its own

    def embed(self, now: Buffers) -> None:
        graph = now.dynamic.graph
        e = self.filter.fill(now.a, now.filter)

        # n = norm(mlp(mean_j e + affine(own))). Of `own` it reads only the velocity: given the
        # trends too, it learns to see an interaction only once the effect has shown.
        now.mean_e.fill(0)
        incoming_mean(e, now.ones, graph.receiver, now.mean_e)
        now.velocity[:] = now.own[:, : now.velocity.shape[1]]
        self.own.fill(now.velocity, now.node_input, now.mean_e)
        node = self.node.fill(now.node_input, now.node)
        now.node_statistics = self.node_norm.fill(node, now.hindsight, now.n)

        # g = norm(mlp([n_j, n_i, e]))
        self.edge1.fill(e, now.edge1, self.from_nodes.forward(now.n, graph))
        self.edge2.fill(now.edge1, now.edge2)
        now.edge_statistics = self.edge_norm.fill(now.edge2, now.hindsight, now.g)

    def embed_backward(self, now: Buffers, dg: Array) -> tuple[Array, Array]:
        """Return dvelocity and da. Each `del` frees over 100 MB at the paper's size."""
        graph, e = now.dynamic.graph, now.filter[-1]
        # g = norm(mlp([n_j, n_i, e]))
        dedge2 = self.edge_norm.fill_backward(dg, now.edge2, now.hindsight, now.edge_statistics)
        del dg
        dedge1 = self.edge2.fill_backward(dedge2, now.edge1, now.edge2)[0]
        del dedge2
        de, dfrom_nodes = self.edge1.fill_backward(dedge1, e, now.edge1)
        dn = self.from_nodes.backward(dfrom_nodes, now.n, graph)
        del dedge1, dfrom_nodes

        # n = norm(mlp(mean_j e + affine(own))), which is e's second use
        dnode = self.node_norm.fill_backward(dn, now.node[-1], now.hindsight, now.node_statistics)
        dnode_input = self.node.fill_backward(dnode, now.node_input, now.node)
        dvelocity, dmean_e = self.own.fill_backward(dnode_input, now.velocity, now.node_input)
        de_averaged, dones = np.empty_like(e), np.empty_like(now.ones)
        incoming_mean_backward(dmean_e, e, now.ones, graph.receiver, de_averaged, dones)
        de += de_averaged
        del de_averaged, dn, dnode, dnode_input
        return dvelocity, self.filter.fill_backward(de, now.a, now.filter, not now.observed)

    # 3. The edge types. The prior knows only the past, so a forecast can use it.

    def infer(self, now: Buffers) -> None:
        past = *now.dynamic.edges, now.g, now.before.f, now.before.c, now.past_gates, now.f, now.c
        lstm_steps(self.past.weights(), *past)
        now.prior[:] = self.prior_head.fill(now.f, now.prior_head).T
        if now.hindsight:
            self.posterior(now)
        logits = now.posterior if now.hindsight else now.prior
        if now.gumbel is None:
            softmax(logits, 1.0, now.z)
        else:
            softmax(logits + now.gumbel, self.settings.temperature, now.z)

    def infer_backward(
        self, now: Buffers, dz: Array, dafter: State, dkl: tuple[Array, Array] | None = None
    ) -> tuple[Array, State]:
        """Return dg and dbefore. `dkl` is what the ELBO's KL terms add to dposterior and dprior."""
        temperature = 1.0 if now.gumbel is None else self.settings.temperature
        dlogits = softmax_backward(dz, now.z, temperature)
        dprior = dlogits if dkl is None else dkl[1]
        df = self.prior_head.fill_backward(dprior.T.copy(), now.f, now.prior_head)
        if dkl is not None:
            dg_future, df_posterior = self.posterior_backward(now, dlogits + dkl[0])
            df += df_posterior

        dc, handed_over = np.zeros(df.shape, df.dtype), slice(len(df) - len(dafter.f), None)
        df[handed_over] += dafter.f
        dc[handed_over] = dafter.c
        dg, (df0, dc0) = np.empty_like(now.g), np.zeros((2, *now.before.f.shape), df.dtype)
        past = *now.dynamic.edges, now.g, now.before.f, now.before.c, now.past_gates, now.f, now.c
        weights = self.past.transposed(), self.past.gradients()
        lstm_steps_backward(*weights, *past, df, dc, dg, df0, dc0)
        if dkl is not None:
            dg += dg_future
        return dg, self.nothing._replace(f=df0, c=dc0)

    def posterior(self, now: Buffers) -> None:
        (b, _), now.future = self.future.forward(now.g[::-1], now.dynamic.edges.reversed())
        np.concatenate([now.f, b[::-1]], axis=1, out=now.fb)
        now.posterior[:] = self.posterior_head.fill(now.fb, now.posterior_head).T

    def posterior_backward(self, now: Buffers, dposterior: Array) -> tuple[Array, Array]:
        """Return dg and df."""
        dfb = self.posterior_head.fill_backward(dposterior.T.copy(), now.fb, now.posterior_head)
        df, db = np.hsplit(dfb, 2)
        return self.future.backward((db[::-1], 0), now.future)[::-1], df

    # 4. The decoder. With skip_first, type 0 has no message.

    def decode(self, now: Buffers) -> None:
        if len(now.a):
            now.m.fill(0)
            for k, layers in self.messages.items():
                message = layers.fill(now.a, now.messages[k])
                incoming_mean(message, now.z[k], now.dynamic.graph.receiver, now.m)

        # s = GRU([own, context, m], s before)
        np.concatenate([now.own, now.context, now.m], axis=1, out=now.decoder_input)
        if self.published:
            self.published.fill(now)
        else:
            steps = *now.dynamic.nodes, now.decoder_input, now.before.s, now.gru_gates, now.s
            gru_steps(self.gru.Wx.value, self.gru.Wm.value, *steps)

    def decode_backward(self, now: Buffers, ds: Array) -> tuple[Array, Array, Array, Array, Array]:
        """Return d_own, dcontext, da, dz, and the gradient of s before."""
        da = np.zeros((0 if now.observed else len(now.a), now.a.shape[1]), self.dtype)
        dz = np.zeros(now.z.shape, self.dtype)
        if self.published:
            dinput, ds0 = self.published.fill_backward(now, ds, dz)
        else:
            dinput, ds0 = np.empty_like(now.decoder_input), np.zeros(now.before.s.shape, ds.dtype)
            steps = *now.dynamic.nodes, now.decoder_input, now.before.s, now.gru_gates, now.s
            gru_steps_backward(*self.gru.for_backward(), *steps, ds, dinput, ds0)
        own, H = now.own.shape[1], now.m.shape[1]
        d_own, dcontext, dm = dinput[:, :own].copy(), dinput[:, own:-H], dinput[:, -H:].copy()

        if len(now.a):
            for k, layers in self.messages.items():
                message, receiver = now.messages[k][-1], now.dynamic.graph.receiver
                dmessage, dz_k = np.empty_like(message), np.empty_like(now.ones)
                incoming_mean_backward(dm, message, now.z[k], receiver, dmessage, dz_k)
                dz[k] += dz_k
                da += layers.fill_backward(dmessage, now.a, now.messages[k], not now.observed)
        return d_own, dcontext, da, dz, ds0

    # 5. Back to the world's frame, and the local frames of the next step

    def move(self, now: Buffers) -> None:
        s, motion = now.s, now.motion
        if now.observed:  # earlier steps need not move: where they went is known
            s, motion = s[now.movers], motion.part(now.movers)
        if now.kick is not None:
            motion = motion._replace(velocity=motion.velocity + now.kick)
        d = self.out.fill(s, now.out)
        self.geometry.advance.fill(motion, d, now.moved)
        self.geometry.frames.fill(now.moved.velocity, motion.axes, now.moved.axes)

    def move_backward(self, now: Buffers, dmoved: Motion) -> tuple[Array, Motion]:
        """Return ds, and the movers' dmotion."""
        geometry, motion, dmotion = self.geometry, now.motion.part(now.movers), dmoved.zeros()
        # u' is an output, and also turned the next frame
        du = dmoved.velocity.copy()
        geometry.frames.fill_backward(
            dmoved.axes, now.moved.velocity, motion.axes, du, dmotion.axes
        )
        dnext = Motion(dmoved.position, du, dmoved.trend, dmoved.axes)
        dd = geometry.advance.fill_backward(dnext, motion, now.out[-1], dmotion)
        ds = np.zeros(now.s.shape, self.dtype)
        ds[now.movers] = self.out.fill_backward(dd, now.s[now.movers], now.out)
        return ds, dmotion
