"""LoCS's network, each stage forwards and then backwards. Edge ji runs from sender j to receiver i.

    1  local frames   own_i, a_ji = Q_iᵀ (i's motion, and j's relative to it)
    2  embedding      e_ji = filter(a_ji)
                      n_i  = norm(mlp(mean_j e_ji + affine(own_i)))
                      g_ji = norm(mlp([n_j, n_i, e_ji]))
    3  edge types     f, b = LSTMs over each edge's g, forwards and backwards in time
                      prior = mlp(f),   posterior = mlp([f, b])
                      z_ji = softmax(prior), or in the ELBO a draw from the posterior
    4  decoder        m_i  = mean_j Σ_k z_k,ji message_k(a_ji)
                      s_i  = GRU([own_i, m_i], s_i before), or one of the paper's two
    5  world frame    d_i  = mlp(s_i),   [p', u'] = [p, u] + Q_i d_i,   Q_i' from u'

`rollout` puts the stages together for a forecast, and loss.py for the ELBO. A stage's rows may span
one step or many. `w` holds the weights, `wT` their transposes and `dw` their gradients.
"""

from typing import Any, NamedTuple

from tmnlite.arrays import Array
from tmnlite.fast.jit import empty, kernel, sealed, step, zeros
from tmnlite.fast.rows import add_at, add_columns, add_to, columns, side_by_side, take, transpose
from tmnlite.layers.categorical import softmax, softmax_backward
from tmnlite.layers.graphs import Graph
from tmnlite.layers.gru import GRUWeights, gru, gru_backward
from tmnlite.layers.lstm import LSTMWeights, lstm, lstm_backward
from tmnlite.layers.messages import Mean, pair_linear, pair_linear_backward, weigh, weigh_backward
from tmnlite.layers.mlp import DenseWeights, MLPWeights, dense, dense_backward, mlp, mlp_backward
from tmnlite.layers.norms import NormWeights, batch_norm, batch_norm_backward
from tmnlite.locs.features import Advance, Features, Motion, zero_gradient
from tmnlite.locs.filter import Filter
from tmnlite.locs.frames import Frames
from tmnlite.locs.graph import DynamicGraph, Runs, Timeline, observe

ROWS_AT_ONCE = 1024  # nodes and edges, of the observed steps: what the processor's cache holds


class Embedding(NamedTuple):
    own: DenseWeights
    node: MLPWeights
    node_norm: NormWeights
    ends: Array  # the first layer on [n_j, n_i, e] is in two: this is for the nodes,
    edge1: DenseWeights  # and this for e
    edge2: DenseWeights
    edge_norm: NormWeights


class Head(NamedTuple):
    lstm: LSTMWeights
    mlp: MLPWeights


class Weights(NamedTuple):
    embedding: Embedding
    prior: Head
    posterior: Head
    messages: tuple[MLPWeights, ...]  # for each type of edge that sends one: the last types
    out: MLPWeights


class Parts(NamedTuple):
    """What a setting or the user may replace. Each brings its own weights, if it has any."""

    frames: Frames
    features: Features
    filter: Filter
    encoder_mean: Mean
    decoder_mean: Mean
    update: "NodeGRU"
    advance: Advance
    neighbours: Any = None  # draws the graph; chosen for each batch


# 2. The embedding: one round of message passing, with each step on its own


@step
def embed(
    w: Embedding, filter: Filter, mean: Mean, own: Array, a: Array, graph: Graph, training: bool
) -> tuple[Array, Any]:
    e, filter_cache = filter.forward(a)  # (edges, H)
    # n = norm(mlp(mean_j e + affine(own))). Of `own` it reads only the velocity: given the
    # trends too, it learns to see an interaction only once the effect has shown.
    mean_e, mean_cache = mean.forward(e, graph)  # (nodes, H)
    x, own_cache = dense(w.own, columns(own, 0, len(w.own.W)), mean_e)
    x, node_cache = mlp(w.node, x)
    n, n_cache = batch_norm(w.node_norm, x, training)  # (nodes, H)
    # g = norm(mlp([n_j, n_i, e]))
    x, edge1_cache = dense(w.edge1, e, pair_linear(w.ends, n, graph))
    x, edge2_cache = dense(w.edge2, x, x[:0])
    g, g_cache = batch_norm(w.edge_norm, x, training)  # (edges, H)
    kept = filter_cache, mean_cache, own_cache, node_cache, n, graph, edge1_cache, edge2_cache
    return g, (sealed(kept), n_cache, g_cache)  # training takes statistics from the last two


@step
def embed_backward(
    dg: Array, cache: Any, wT: Embedding, dw: Embedding, filter: Filter, mean: Mean, want_da: bool
) -> tuple[Array, Array]:
    """Return the gradient of the first columns of `own`, and da."""
    kept, n_cache, g_cache = cache
    filter_cache, mean_cache, own_cache, node_cache, n, graph, edge1_cache, edge2_cache = kept.value
    # g = norm(mlp([n_j, n_i, e]))
    dx = batch_norm_backward(dg, g_cache, wT.edge_norm, dw.edge_norm)
    dx, _ = dense_backward(dx, edge2_cache, wT.edge2, dw.edge2, True)
    de, dx = dense_backward(dx, edge1_cache, wT.edge1, dw.edge1, True)
    dn = pair_linear_backward(dx, n, graph, wT.ends, dw.ends)
    # n = norm(mlp(mean_j e + affine(own))), which is e's second use
    dx = batch_norm_backward(dn, n_cache, wT.node_norm, dw.node_norm)
    dx = mlp_backward(dx, node_cache, wT.node, dw.node, True)
    dvelocity, dmean_e = dense_backward(dx, own_cache, wT.own, dw.own, want_da)
    add_to(de, mean.backward(dmean_e, mean_cache))
    return dvelocity, filter.backward(de, filter_cache, want_da)


# 3. The edge types. The prior knows only the past, so a forecast can use it.


@kernel
def prior(
    w: Head, g: Array, edges: Timeline, f0: Array, c0: Array
) -> tuple[tuple[Array, ...], Any]:
    """Return the logits, (types, edges), and the LSTM's f and c, which go on from f0 and c0."""
    (f, c), lstm_cache = lstm(w.lstm, g, edges.starts, edges.before, f0, c0)  # (edges, k)
    logits, mlp_cache = mlp(w.mlp, f)
    return (transpose(logits), f, c), sealed((lstm_cache, mlp_cache))


@kernel
def prior_backward(
    dlogits: Array, df_later: Array, dc: Array, cache: Any, wT: Head, dw: Head
) -> tuple[Array, Array, Array]:
    """Return dg, df0 and dc0. `df_later` is from the next step, or from the posterior."""
    lstm_cache, mlp_cache = cache.value
    df = mlp_backward(transpose(dlogits), mlp_cache, wT.mlp, dw.mlp, True)
    add_to(df, df_later)
    return lstm_backward(df, dc, lstm_cache, wT.lstm, dw.lstm)


def posterior(w: Head, g: Array, f: Array, edges: Timeline) -> tuple[Array, Any]:
    """The logits, (types, edges). With the rows in reverse, an ordinary LSTM runs back in time."""
    (b, _), lstm_cache = lstm(w.lstm, g[::-1].copy(), *edges.reversed(), f[:0], f[:0])
    logits, mlp_cache = mlp(w.mlp, side_by_side(f, b[::-1].copy()))
    return transpose(logits), (lstm_cache, mlp_cache)


def posterior_backward(dlogits: Array, cache: Any, wT: Head, dw: Head) -> tuple[Array, Array]:
    """Return dg and df."""
    (lstm_cache, mlp_cache), k = cache, dw.lstm.Wh.shape[2]
    dfb = mlp_backward(transpose(dlogits), mlp_cache, wT.mlp, dw.mlp, True)
    df, db = dfb[:, :k].copy(), dfb[::-1, k:].copy()
    return lstm_backward(db, zeros(db.shape, db), lstm_cache, wT.lstm, dw.lstm)[0][::-1], df


# 4. The decoder


@kernel
def messages(w: tuple[MLPWeights, ...], a: Array, z: Array) -> tuple[Array, Any]:
    """Σ_k z_k message_k(a): the first type that sends a message, and then the rest."""
    message, cache = mlp(w[0], a)
    total = weigh(message, z[-len(w)])
    if len(w) == 1:
        return total, ((message, cache),)
    rest, caches = messages(w[1:], a, z)
    add_to(total, rest)
    return total, ((message, cache),) + caches  # noqa: RUF005 (Numba cannot unpack it)


@kernel
def messages_backward(
    dtotal: Array, caches: Any, z: Array, wT: tuple, dw: tuple, dz: Array, want_da: bool
) -> Array:
    """Add to dz, and return da."""
    message, cache = caches[0]
    dmessage, dz_k = weigh_backward(dtotal, message, z[-len(dw)])
    add_to(dz[-len(dw), : len(dz_k)], dz_k)
    da = mlp_backward(dmessage, cache, wT[0], dw[0], want_da)
    if len(dw) > 1:
        add_to(da, messages_backward(dtotal, caches[1:], z, wT[1:], dw[1:], dz, want_da))
    return da


class NodeGRU(NamedTuple):
    """s = GRU(x, s before). The paper's recurrent decoder also reads z, and so adds to dz."""

    w: GRUWeights
    wT: GRUWeights
    dw: GRUWeights

    @kernel
    def forward(self, x: Array, s0: Array, z: Array, now: DynamicGraph) -> tuple[Array, Any]:
        return gru(self.w, x, x[:0], now.nodes.starts, now.nodes.before, s0)

    @kernel
    def backward(self, ds: Array, cache: Any, dz: Array) -> tuple[Array, Array]:
        dx, _, ds0 = gru_backward(ds, cache, self.wT, self.dw)
        return dx, ds0


@step
def decode(
    w: tuple[MLPWeights, ...], mean: Mean, update: NodeGRU,
    own: Array, context: Array, a: Array, z: Array, s0: Array, now: DynamicGraph,
) -> tuple[Array, Any]:  # fmt: skip
    """Each node's state s. `context`, (agents, width), is more for it to read beside `own`."""
    sent, messages_cache = messages(w, a, z)  # (edges, H)
    m, mean_cache = mean.forward(sent, now.graph)  # (nodes, H)
    x = side_by_side(side_by_side(own, take(context, now.agent)), m)
    s, update_cache = update.forward(x, s0, z, now)  # (nodes, H)
    return s, sealed((messages_cache, mean_cache, update_cache, z, now.agent, own.shape[1]))


@step
def decode_backward(
    ds: Array, cache: Any, wT: tuple, dw: tuple, mean: Mean, update: NodeGRU,
    dcontext: Array, want_da: bool,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    """Add to dcontext. Return d_own, da, dz and ds0."""
    messages_cache, mean_cache, update_cache, z, agent, own_ends = cache.value
    dz, context_ends = zeros(z.shape, z), own_ends + dcontext.shape[1]
    dx, ds0 = update.backward(ds, update_cache, dz)
    add_at(dcontext, agent, columns(dx, own_ends, context_ends))
    dsent = mean.backward(columns(dx, context_ends, dx.shape[1]), mean_cache)
    da = messages_backward(dsent, messages_cache, z, wT, dw, dz, want_da)
    return columns(dx, 0, own_ends), da, dz, ds0


# 5. Back to the world's frame, and the local frames of the next step


@step
def move(
    w: MLPWeights, advance: Advance, frames: Frames, s: Array, motion: Motion
) -> tuple[Motion, Any]:
    d, mlp_cache = mlp(w, s)  # (nodes, 2 D)
    (p, u, trend), advance_cache = advance.forward(motion, d)
    axes, frames_cache = frames.forward(u, motion[3])
    return (p, u, trend, axes), sealed((mlp_cache, advance_cache, frames_cache))


@step
def move_backward(
    dmoved: Motion, cache: Any, wT: MLPWeights, dw: MLPWeights, advance: Advance, frames: Frames
) -> tuple[Array, Motion]:
    """Return ds and dmotion."""
    (dp, du_later, dtrend, daxes), (mlp_cache, advance_cache, frames_cache) = dmoved, cache.value
    du, dlast = frames.backward(daxes, frames_cache)
    add_to(du, du_later)  # u' is an output, and also turned the next frame
    dmotion, dd = advance.backward((dp, du, dtrend), advance_cache)
    add_to(dmotion[3], dlast)
    return mlp_backward(dd, mlp_cache, wT, dw, True), dmotion


# A forecast: take in the observed steps, and then feed the network its own answers


@step
def rollout(
    w: Weights, parts: Parts, runs: Runs, context: Array, horizon: int,
    same_graph: bool, same_types: bool, noise: Any, keep: bool,
) -> tuple[Array, Any]:  # fmt: skip
    """[p, u] as (2, horizon, agents, D), for the agents of the last observed step.

    With `same_graph` or `same_types`, those stay as they were at that step. Given `noise`, the
    forecast is a sample. Only with `keep` can there be a backward pass.
    """
    motion, past, _ = observe(runs, parts.frames, parts.advance, parts.neighbours)
    (p, u, trend, axes), now, starts = motion, past, past.nodes.starts
    last = len(starts) - 2  # observed step. Those before it need not move, so go several at a time.
    several = 1 + ROWS_AT_ONCE * last // (len(p) + len(past.graph.sender))
    path = zeros((2, horizon, starts[-1] - starts[-2], p.shape[1]), p)
    s, f = empty((0, len(w.out[0].W)), context), empty((0, len(w.prior.mlp[0].W)), context)
    c, z = f, empty((len(w.prior.mlp[2].b), 0), context)  # no rows means zero
    decoded, encoded, moved = [], [], []
    t = 0
    while t < last + horizon:
        stop = min(t + several, last) if t < last else t + 1
        if t <= last:
            rows, now = slice(starts[t], starts[stop]), past.part(t, stop)
            motion = p[rows], u[rows], trend[rows], axes[rows]
        elif not same_graph:
            now = now.next(parts.neighbours.forward(motion[0], now.moment))
        elif t == last + 1:  # and this step stands for all the rest
            now = now.next(now.graph)

        (own, a), features_cache = parts.features.forward(*motion, now.graph)
        encodes = len(a) > 0 and (t <= last or not same_types)  # an agent alone needs no encoder
        if encodes:
            g, embed_cache = embed(
                w.embedding, parts.filter, parts.encoder_mean, own, a, now.graph, False
            )
            (logits, f, c), prior_cache = prior(w.prior, g, now.edges, f, c)
            f, c, z = f[now.edges.starts[-2] :], c[now.edges.starts[-2] :], softmax(logits, 1.0)
            if noise is not None:
                z = noise.forward(logits)
            if keep:
                encoded.append((embed_cache, prior_cache, z))
        s, decode_cache = decode(
            w.messages, parts.decoder_mean, parts.update, own, context, a, z, s, now
        )
        s = s[now.nodes.starts[-2] :]  # as with f and c, only the latest step's goes on
        if keep:
            decoded.append((features_cache, decode_cache, encodes, len(own)))
        if t >= last:
            if noise is not None:
                motion = noise.kick(motion)
            motion, move_cache = move(w.out, parts.advance, parts.frames, s, motion)
            add_to(path[0, t - last], motion[0])
            add_to(path[1, t - last], motion[1])
            if keep:
                moved.append(move_cache)
        t = stop
    return path, sealed((decoded, encoded, moved, s, f, motion))


@step
def rollout_backward(
    dpath: Array, cache: Any, wT: Weights, dw: Weights, parts: Parts, dcontext: Array
) -> None:
    """Add to dw and dcontext. Observed motion is data, so it needs no gradient."""
    decoded, encoded, moved, s, f, motion = cache.value
    dmotion, ahead, encoders = zero_gradient(motion), len(moved), len(encoded)
    ds, df, dc, dz = zeros(s.shape, s), zeros(f.shape, s), zeros(f.shape, s), zeros((0, 0), s)
    for n in range(len(decoded) - 1, -1, -1):
        (features_cache, decode_cache, encodes, nodes), dz_later, ahead = decoded[n], dz, ahead - 1
        if ahead >= 0:  # it moved to this step of the path, which was also the next step's input
            add_to(dmotion[0], dpath[0, ahead])
            add_to(dmotion[1], dpath[1, ahead])
            ds_moving, dmotion = move_backward(
                dmotion, moved[ahead], wT.out, dw.out, parts.advance, parts.frames
            )
            add_to(ds, ds_moving)
        d_own, da, dz, ds = decode_backward(
            _padded(ds, nodes), decode_cache, wT.messages, dw.messages,
            parts.decoder_mean, parts.update, dcontext, ahead > 0,
        )  # fmt: skip
        if len(dz_later):  # the later step had no encoder, and used this z again
            add_to(dz, dz_later)
        if encodes:
            encoders -= 1
            embed_cache, prior_cache, z = encoded[encoders]
            dlogits, dz = softmax_backward(dz, z, 1.0), dz[:0]
            df, dc = _padded(df, z.shape[1]), _padded(dc, z.shape[1])
            dg, df, dc = prior_backward(dlogits, df, dc, prior_cache, wT.prior, dw.prior)
            dvelocity, da_embedded = embed_backward(
                dg, embed_cache, wT.embedding, dw.embedding, parts.filter, parts.encoder_mean,
                ahead > 0,
            )  # fmt: skip
            add_columns(d_own, 0, dvelocity)  # own and a were each used twice
            add_to(da, da_embedded)
        if ahead > 0:
            dp, du, dtrend, daxes = parts.features.backward((d_own, da), features_cache)
            add_to(dmotion[0], dp)
            add_to(dmotion[1], du)
            add_to(dmotion[2], dtrend)
            add_to(dmotion[3], daxes)


@kernel
def _padded(dlatest: Array, rows: int) -> Array:
    """The gradient of so many rows, of which only the latest went on."""
    if len(dlatest) == rows:
        return dlatest
    dall = zeros((rows, dlatest.shape[1]), dlatest)
    add_to(dall[rows - len(dlatest) :], dlatest)
    return dall
