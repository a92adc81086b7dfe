"""`precedent`'s network and loss in JAX, for 2D positions. `w` holds our weights by name."""

import jax
import jax.numpy as jnp

from tmnlite.data.windows import QUANTILE_LEVELS
from tmnlite.layers.norms import EPSILON
from tmnlite.precedent.attention import HEADS
from tmnlite.precedent.loss import BELIEF_WEIGHT, END_WEIGHT, TINY, WIDEST_GAP
from tmnlite.precedent.network import BLOCKS, COARSE, FINER, GAPS, GATE, MODES
from tmnlite.precedent.situation import KNOTS, LAGS


def dense(w, name, x):
    return x @ w[f"{name}.W"] + w.get(f"{name}.b", 0)


def norm(x):
    x -= x.mean(-1, keepdims=True)
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + EPSILON)


def weights(scores, count):
    real = jnp.arange(scores.shape[1]) < count[:, None]
    return jax.nn.softmax(jnp.where(real[..., None], scores, -jnp.inf), axis=1)


def read(w, name, others, h):
    hidden = jax.nn.silu(dense(w, f"{name}.1", others.x) + dense(w, f"{name}.query", h)[:, None])
    e = jax.nn.silu(dense(w, f"{name}.2", hidden))
    alpha = weights(dense(w, f"{name}.score", e), others.real)
    z = (alpha[..., None] * e.reshape(*e.shape[:2], HEADS, -1)).sum(1)
    return dense(w, f"{name}.out", z.reshape(len(h), -1)), e


def forward(w, view):
    n, D, _ = view.changes.shape
    h = dense(w, "state", jax.nn.silu(dense(w, "own", view.own)))
    before, e = read(w, "precedents", view.precedents, h)
    h += read(w, "neighbours", view.neighbours, h)[0] + before
    for block in range(BLOCKS):
        h += dense(w, f"block{block}.2", jax.nn.silu(dense(w, f"block{block}.1", norm(h))))
    h = norm(h)

    scores = dense(w, "borrow", e).at[:, 0].add(jnp.array([4.0] + [2.0] * MODES))
    beta = weights(scores, view.precedents.real)
    borrowed = (beta.mT @ view.precedents.offers).reshape(n, 1 + MODES, D, -1)
    follow = dense(w, "follow", h).reshape(n, -1, KNOTS)
    volume = jax.nn.sigmoid(dense(w, "volume", h))[..., None, None]
    free = dense(w, "free", h).reshape(n, D, 1 + MODES, COARSE).swapaxes(1, 2)
    coarse = borrowed[..., :COARSE] + volume[:, :1] * free[:, :1]
    coarse += volume[:, 1:] * free * (jnp.arange(1 + MODES) > 0)[:, None, None]
    own = GATE * view.changes @ dense(w, "gates", h).reshape(n, LAGS, KNOTS)
    paths = coarse @ FINER + borrowed[..., COARSE:] @ follow[:, None] + own[:, None]
    cuts = [MODES, MODES + 1 + KNOTS, MODES + 1 + 3 * KNOTS]
    gaps = jax.nn.sigmoid(dense(w, "gaps", h)).reshape(n, 2, GAPS, KNOTS)
    return paths, *jnp.split(dense(w, "beliefs", h), cuts, axis=1), gaps


def soft_least(d, p):
    return jnp.exp(-(jax.nn.logsumexp(-p * jnp.log(d + 1e-12), axis=1) - jnp.log(MODES)) / p)


def loss(w, view, truth, sharpness):
    paths, modes, stay, median, mode_scale, gaps = forward(w, view)
    rows, square = jnp.arange(len(paths)), jnp.square(paths - truth.path[:, None]).sum(2)
    distance = jnp.sqrt(square + TINY**2)
    ade = (distance * truth.weight[:, None]).sum(-1)
    end = soft_least(distance[:, 1:, -1] * truth.end_weight[:, -1:], sharpness)
    total = ade[:, 0] + soft_least(ade[:, 1:], sharpness) + END_WEIGHT * end

    winner, counted = ade[:, 1:].argmin(1), (truth.weight > 0) / KNOTS
    error = jnp.sqrt(jax.lax.stop_gradient(jnp.stack([square[:, 0], square[rows, 1 + winner]], 1)))
    median = median.reshape(-1, 2, 1, KNOTS).at[:, 1].add(mode_scale[rows, winner, None, None])
    quantiles = jnp.concatenate([median, WIDEST_GAP * gaps], 2).cumsum(2)
    over = jnp.log(error + TINY)[:, :, None] - quantiles
    pinball = over * (jnp.array(QUANTILE_LEVELS)[:, None] - (over < 0))
    beliefs = (counted * pinball.sum((1, 2))).sum(1)
    beliefs -= counted.sum(1) * jax.nn.log_softmax(modes)[rows, winner]
    beliefs -= truth.stay_weight * jax.nn.log_softmax(stay)[rows, truth.stay]
    return (total + BELIEF_WEIGHT * beliefs).mean()
