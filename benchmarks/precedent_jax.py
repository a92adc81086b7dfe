"""`precedent`'s network and loss in JAX, on the same features. `w` holds our weights by name."""

import jax
import jax.numpy as jnp

from tmnlite.layers.layer_norm import EPSILON
from tmnlite.precedent.loss import BELIEF_WEIGHT, END_WEIGHT, SURPRISE, TINY
from tmnlite.precedent.network import BLOCKS, COARSE, FINER, GATE, HEADS, MODES
from tmnlite.precedent.spans import KNOTS, LAGS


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
    borrowed = weights(scores, view.precedents.real).mT @ view.precedents.future
    volume = jax.nn.sigmoid(dense(w, "volume", h))[..., None, None]
    free = dense(w, "free", h).reshape(n, D, 1 + MODES, COARSE).swapaxes(1, 2)
    coarse = borrowed.reshape(free.shape) + volume[:, :1] * free[:, :1]
    coarse += volume[:, 1:] * free * (jnp.arange(1 + MODES) > 0)[:, None, None]
    own = GATE * view.changes @ dense(w, "gates", h).reshape(n, LAGS, KNOTS)
    modes, stay, spread = jnp.split(dense(w, "beliefs", h), [MODES, MODES + 1 + KNOTS], axis=1)
    return coarse @ FINER + own[:, None], modes, stay, spread.reshape(n, D - 1, -1)


def soft_least(d, p):
    return jnp.exp(-(jax.nn.logsumexp(-p * jnp.log(d + 1e-12), axis=1) - jnp.log(MODES)) / p)


def loss(w, view, truth, sharpness):
    paths, modes, stay, spread = forward(w, view)
    rows, error = jnp.arange(len(paths)), paths - truth.path[:, None]
    distance = jnp.sqrt(jnp.square(error * truth.stretch[:, None, :, None]).sum(2) + TINY**2)
    ade = (distance * truth.weight[:, None]).sum(-1)
    end = soft_least(distance[:, 1:, -1] * truth.end_weight[:, None], sharpness)
    total = ade[:, 0] + soft_least(ade[:, 1:], sharpness) + END_WEIGHT * end

    winner, scored = ade[:, 1:].argmin(1), truth.end_weight > 0
    missed = jax.lax.stop_gradient(jnp.concatenate([error[:, 0], error[rows, 1 + winner]], -1))
    missed = jnp.abs(missed.at[:, 1].set(jnp.hypot(missed[:, 0], missed[:, 1]))[:, 1:]) + TINY
    log_b = spread[..., : 2 * KNOTS].at[..., KNOTS:].add(spread[rows, :, 2 * KNOTS + winner, None])
    log_ratio = jnp.log(missed) - log_b
    capped = jnp.minimum(log_ratio, jnp.log(SURPRISE))
    sized = jnp.exp(capped) * (1 + log_ratio - capped) - log_ratio - 1
    sized = (sized.sum(-1) * (truth.stretch[:, 1:] > 0)).sum(-1) / KNOTS
    beliefs = scored * (sized - jax.nn.log_softmax(modes)[rows, winner])
    beliefs -= truth.stay_weight * jax.nn.log_softmax(stay)[rows, truth.stay]
    return (total + BELIEF_WEIGHT * beliefs).mean()
