"""The Tree Memory Network in JAX. `w` holds the weights as `tmn_torch.fused` lays them out."""

import jax
import jax.numpy as jnp
from jax.nn import relu, sigmoid, softmax


def lstm_cell(gates, c):
    i, f, g, o = jnp.split(gates, 4, axis=1)
    c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
    return sigmoid(o) * jnp.tanh(c), c


def encode(w, x):
    def step(state, x_t):
        h, c = state
        return lstm_cell(x_t @ w["encoder_x"] + h @ w["encoder_h"] + w["encoder_b"], c), None

    zero = jnp.zeros((x.shape[1], len(w["W"])), x.dtype)
    return jax.lax.scan(step, (zero, zero), x)[0]


def remember(w, finished, merges, reads):
    h, c = encode(w, finished)
    k, empty_first = h.shape[1], ((1, 0), (0, 0))
    levels = [jnp.pad(h, empty_first)]
    for pairs in merges:
        hs, cs = levels[-1][pairs].reshape(-1, 2 * k), jnp.pad(c, empty_first)[pairs]
        gates, beta, o = jnp.split(hs @ w["Wh"], [3 * k, 4 * k], axis=1)
        i, fL, fR = jnp.split(sigmoid(gates + cs.reshape(-1, 2 * k) @ w["Wc"]), 3, axis=1)
        c = fL * cs[:, 0] + fR * cs[:, 1] + i * jnp.tanh(beta)
        levels.append(jnp.pad(sigmoid(o + c @ w["Wco"]) * jnp.tanh(c), empty_first))
    return jnp.concatenate([level[rows] for level, rows in zip(levels[::-1], reads, strict=False)])


def decode(w, h, c, u, nodes, horizon):
    nodes, keys = nodes.swapaxes(0, 1), (nodes @ w["Wk"] + w["place"]).swapaxes(0, 1)
    gate = sigmoid(w["gate"])

    def step(state, _):
        h, c, p, u = state
        x = jnp.concatenate([p, u], axis=1)
        h, c = lstm_cell(x @ w["decoder_x"] + h @ w["decoder_h"] + w["decoder_b"], c)
        alpha = softmax(jnp.tanh(keys + (h @ w["Wq"])[:, None]) @ w["v"], axis=1)
        z = jnp.einsum("bn,bnk->bk", alpha, nodes)
        u = u + relu(h + gate * (z - h)) @ w["W"]
        return (h, c, p + 2 / horizon * u, u), u

    return jax.lax.scan(step, (h, c, jnp.zeros_like(u), u), length=horizon)[1]


def forward(w, past, u, finished, merges, reads, horizon):
    return decode(w, *encode(w, past), u, remember(w, finished, merges, reads), horizon)


def loss(velocity, speed, truth):
    """The mean distance, with `speed` and `truth` already divided by the loss's unit."""
    return jnp.sqrt(jnp.square(velocity.cumsum(0) * speed - truth).sum(-1) + 1e-6).mean()
