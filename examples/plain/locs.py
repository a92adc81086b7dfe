"""LoCS in one file: data, model, backward pass, checks, training and a figure.

Kofinas, Nagaraja and Gavves, "Roto-translated Local Coordinate Frames For Interacting Dynamical
Systems". This is its network in 2D, with the Markov decoder. It needs NumPy and matplotlib.

    a         = how i sees j, in i's own frame             for each edge j -> i, at each step
    g         = a, filtered, after a round of messages
    prior     = head(an LSTM over the edge's past g)
    posterior = head(that, and an LSTM over its future g)
    z         = a draw of the edge's type from the posterior
    x_i'      = x_i + Q_i decoder(the mean of z message(a))

Arrays are (steps, scenes, nodes or edges, values), and vectors are rows. dx is the gradient of the
loss with respect to x. Each function returns its output and a cache. Its backward pass takes that
cache, adds to dW, and returns the inputs' dx.

The paper's widths are 256, and its rate 5e-4. Ours are 32 and 5e-3, which train in a minute. Its
features have three more entries, which are always zero. Like its frames, these fail for an agent
that stands still: lesson 6 mends that.

`python locs.py` takes under a minute. With `--quick` it trains for a fifth as long.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

N, STEPS = 3, 50
TAU, VARIANCE, FIXED = 0.5, 5e-5, np.array([0.9, 0.1])  # FIXED favours type 0, "no edge"

# Every pair is an edge. SENDER @ n copies each node's row to the edges that it sends, and so its
# transpose adds their gradients up. MEAN @ e is the mean over the edges into each node.
i, j = np.nonzero(1 - np.eye(N))
SENDER, RECEIVER = np.eye(N)[j], np.eye(N)[i]
MEAN = RECEIVER.T / (N - 1)


# %% The data
#
# The paper's first experiment. Particles 0 and 1 move straight, and push particle 2 away when they
# are within a distance of 1. The model is never told when.


def simulate(scenes, rng):
    """States x = [p, u], (STEPS, scenes, N, 4), and whether each edge pushes at each step."""
    low = [[-2, -2, 0.05, 0.05], [1, 1, -0.1, -0.1], [-1, -1, -0.05, -0.05]]
    high = [[-1, -1, 0.1, 0.1], [2, 2, -0.05, -0.05], [1, 1, 0.05, 0.05]]
    p, u = np.split(rng.uniform(low, high, (scenes, N, 4)), 2, axis=2)
    states, pushes = [], []
    for _ in range(STEPS):
        states.append(np.concatenate([p, u], axis=2))
        away = p[:, i] - p[:, j]
        distance = np.linalg.norm(away, axis=2, keepdims=True)
        pushes.append((distance < 1) & (i == 2)[:, None])
        u = u + RECEIVER.T @ (pushes[-1] * 0.05 * (1 - distance) * away / distance)
        p = p + u
    return np.array(states), np.array(pushes)[..., 0]


# %% The weights


def new_weights(rng, H=32, F=8, L=16):
    """H is the width of an embedding, F of the filter's network, and L of the LSTMs and heads."""
    widths = {
        "filter": (3, F), "node": (H, H, H), "edge": (3 * H, H, H), "prior": (L, L, L, 2),
        "posterior": (2 * L, L, L, 2), "own": (1, H), "message": (8, H, H), "decoder_own": (1, H),
        "out": (H, H, H, 4),
    }  # fmt: skip
    shapes = {"filter.W": (8 * (F + 1), H)}
    for name, sizes in widths.items():
        shapes |= {f"{name}.{n}.W": sizes[n - 1 : n + 1] for n in range(1, len(sizes))}
    for name in ("past", "future"):
        shapes |= {f"{name}.Wx.W": (H, 4 * L), f"{name}.Wh": (L, 4 * L)}
    W = {name: rng.uniform(-1, 1, shape) / np.sqrt(shape[0]) for name, shape in shapes.items()}
    for name, (inputs, outputs) in shapes.items():
        if name.endswith(".W") and name != "filter.W":
            W[name[:-1] + "b"] = rng.uniform(-1, 1, outputs) / np.sqrt(inputs)
    for name in ("node", "edge"):
        W[f"{name}.gamma"], W[f"{name}.beta"] = np.ones(H), np.zeros(H)
    return W


# %% Ordinary layers


def rows(x):
    return x.reshape(-1, x.shape[-1])


def times(x, matrix):
    """x @ matrix, as one product over all the rows, which is faster."""
    return (rows(x) @ matrix).reshape(*x.shape[:-1], -1)


def dense(W, name, x, activation=None):
    y, slope = times(x, W[f"{name}.W"]) + W[f"{name}.b"], 1
    if activation == "relu":
        y, slope = np.maximum(y, 0), y > 0
    elif activation == "elu":
        slope = np.exp(np.minimum(y, 0))
        y = np.maximum(y, 0) + slope - 1
    return y, (name, x, slope)


def dense_backward(W, dW, dy, cache):
    name, x, slope = cache
    ds = dy * slope
    dW[f"{name}.W"] += rows(x).T @ rows(ds)
    dW[f"{name}.b"] += rows(ds).sum(axis=0)
    return times(ds, W[f"{name}.W"].T)


def mlp(W, name, x, *activations):
    caches = []
    for n, activation in enumerate(activations, 1):
        x, cache = dense(W, f"{name}.{n}", x, activation)
        caches.append(cache)
    return x, caches


def mlp_backward(W, dW, dy, caches):
    for cache in reversed(caches):
        dy = dense_backward(W, dW, dy, cache)
    return dy


def block(W, name, x, statistics):
    """Two layers, and batch norm. It notes the batch's `statistics`, unless they are given."""
    y, caches = mlp(W, name, x, "elu", "elu")
    mean, variance = statistics.setdefault(name, (rows(y).mean(axis=0), rows(y).var(axis=0)))
    deviation = np.sqrt(variance + 1e-5)
    normal = (y - mean) / deviation
    return W[f"{name}.gamma"] * normal + W[f"{name}.beta"], (name, caches, normal, deviation)


def block_backward(W, dW, dy, cache):
    """Every row moves the mean and the variance, and through them every other row."""
    name, caches, normal, deviation = cache
    dgamma, dbeta = rows(dy * normal).sum(axis=0), rows(dy).sum(axis=0)
    dW[f"{name}.gamma"] += dgamma
    dW[f"{name}.beta"] += dbeta
    through_statistics = (dbeta + normal * dgamma) / len(rows(dy))
    return mlp_backward(W, dW, W[f"{name}.gamma"] / deviation * (dy - through_statistics), caches)


def lstm(W, name, x):
    """Along the first axis, from a state of zeros. Returns every step's h."""
    from_x, x_cache = dense(W, f"{name}.Wx", x)
    h = c = np.zeros((*x.shape[1:-1], len(W[f"{name}.Wh"])))
    hs, steps = [], []
    for s in from_x:
        s = np.split(s + h @ W[f"{name}.Wh"], 4, axis=-1)
        write, keep, show = (1 / (1 + np.exp(-s[n])) for n in (0, 1, 3))
        new, h0, c0 = np.tanh(s[2]), h, c
        c = keep * c0 + write * new
        h = show * np.tanh(c)
        hs.append(h)
        steps.append((h0, c0, write, keep, new, show, np.tanh(c)))
    return np.array(hs), (name, x_cache, steps)


def lstm_backward(W, dW, dhs, cache):
    name, x_cache, steps = cache
    dh, dc, dfrom_x = 0, 0, []
    for from_above, step in zip(dhs[::-1], steps[::-1], strict=True):
        h0, c0, write, keep, new, show, squashed = step
        dh = dh + from_above
        dc = dc + dh * show * (1 - squashed**2)
        dwrite, dkeep = dc * new * write * (1 - write), dc * c0 * keep * (1 - keep)
        dnew, dshow = dc * write * (1 - new**2), dh * squashed * show * (1 - show)
        ds = np.concatenate([dwrite, dkeep, dnew, dshow], axis=-1)
        dW[f"{name}.Wh"] += rows(h0).T @ rows(ds)
        dfrom_x.append(ds)
        dh, dc = ds @ W[f"{name}.Wh"].T, dc * keep
    return dense_backward(W, dW, np.array(dfrom_x[::-1]), x_cache)


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def softmax_backward(dz, z):
    return z * (dz - np.sum(z * dz, axis=-1, keepdims=True))


# %% Local frames
#
# An agent's axes are the columns of Q(θ), the rotation by its heading θ. Turn the scene by R, and Q
# becomes R Q. Then Qᵀ v is as it was, for any vector v of the scene, and Q d becomes R Q d. That is
# the whole proof. The states are data, so none of this needs a backward pass.


def turn(v, angle):
    """Q(angle) v, for each pair of numbers in v. A negative angle gives Qᵀ v."""
    x, y, cos, sin = v[..., 0::2], v[..., 1::2], np.cos(angle), np.sin(angle)
    return np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1).reshape(v.shape)


def local(x):
    """Each node's heading θ and speed `own`, and each edge's features a."""
    p, u = x[..., :2], x[..., 2:]
    theta, own = np.arctan2(u[..., 1:], u[..., :1]), np.linalg.norm(u, axis=-1, keepdims=True)
    r = turn(p[..., j, :] - p[..., i, :], -theta[..., i, :])
    u_j = turn(u[..., j, :], -theta[..., i, :])
    facing = (theta[..., j, :] - theta[..., i, :] + np.pi) % (2 * np.pi) - np.pi
    distance, bearing = np.hypot(r[..., :1], r[..., 1:]), np.arctan2(r[..., 1:], r[..., :1])
    pose = facing / np.pi, distance, bearing / np.pi
    return theta, own, np.concatenate([r, *pose, u_j, own[..., i, :]], axis=-1)


# %% The anisotropic filter
#
# A small network turns the sender's pose into that edge's own matrix, and e = a · matrix(pose). Its
# last layer is linear in h, so e = Σ a_f h_g W_fg, and the matrices need never be built.


def filtered(W, a):
    h, cache = dense(W, "filter.1", a[..., 2:5], "elu")
    h = np.concatenate([h, np.ones_like(h[..., :1])], axis=-1)  # for the last layer's bias
    products = (a[..., None] * h[..., None, :]).reshape(*a.shape[:-1], -1)
    return times(products, W["filter.W"]), (a, products, cache)


def filtered_backward(W, dW, de, cache):
    a, products, cache = cache
    dW["filter.W"] += rows(products).T @ rows(de)
    dproducts = times(de, W["filter.W"].T).reshape(*a.shape, -1)
    dense_backward(W, dW, np.einsum("...f,...fg->...g", a, dproducts)[..., :-1], cache)


# %% The encoder: which edges are there?


def encode(W, own, a, statistics):
    """The logits of each edge's type: the prior's from the past, the posterior's from all steps."""
    e, filter_cache = filtered(W, a)
    from_own, own_cache = mlp(W, "own", own, None)
    n, node_cache = block(W, "node", MEAN @ e + from_own, statistics)
    ends = np.concatenate([SENDER @ n, RECEIVER @ n, e], axis=-1)
    g, edge_cache = block(W, "edge", ends, statistics)
    f, past_cache = lstm(W, "past", g)
    b, future_cache = lstm(W, "future", g[::-1])
    prior, prior_cache = mlp(W, "prior", f, "elu", "elu", None)
    both = np.concatenate([f, b[::-1]], axis=-1)
    posterior, posterior_cache = mlp(W, "posterior", both, "elu", "elu", None)
    embedding = filter_cache, own_cache, node_cache, edge_cache
    return prior, posterior, (embedding, past_cache, future_cache, prior_cache, posterior_cache)


def encode_backward(W, dW, dprior, dposterior, cache):
    """The same lines from the bottom up. f, g, n and e were each used twice, and get two terms."""
    embedding, past_cache, future_cache, prior_cache, posterior_cache = cache
    filter_cache, own_cache, node_cache, edge_cache = embedding
    df, db = np.split(mlp_backward(W, dW, dposterior, posterior_cache), 2, axis=-1)
    df = df + mlp_backward(W, dW, dprior, prior_cache)
    dg = lstm_backward(W, dW, df, past_cache) + lstm_backward(W, dW, db[::-1], future_cache)[::-1]
    dsender, dreceiver, de = np.split(block_backward(W, dW, dg, edge_cache), 3, axis=-1)
    dsum = block_backward(W, dW, SENDER.T @ dsender + RECEIVER.T @ dreceiver, node_cache)
    mlp_backward(W, dW, dsum, own_cache)
    filtered_backward(W, dW, de + MEAN.T @ dsum, filter_cache)


# %% The decoder: given the edges, where does each agent go?


def decode(W, x, theta, own, a, z):
    """The next states. Only type 1 sends a message."""
    message, message_cache = mlp(W, "message", a, "relu", "relu")
    from_own, own_cache = mlp(W, "decoder_own", own, None)
    d, out_cache = mlp(W, "out", MEAN @ (z[..., 1:] * message) + from_own, "relu", "relu", None)
    return x + turn(d, theta), (theta, z, message, message_cache, own_cache, out_cache)


def decode_backward(W, dW, dnext, cache):
    """Return dz."""
    theta, z, message, message_cache, own_cache, out_cache = cache
    ds = mlp_backward(W, dW, turn(dnext, -theta), out_cache)
    mlp_backward(W, dW, ds, own_cache)
    dsent = MEAN.T @ ds
    mlp_backward(W, dW, z[..., 1:] * dsent, message_cache)
    return np.sum(dsent * message, axis=-1, keepdims=True) * [0, 1]


# %% The loss
#
#     nll(next state | z) + ½ KL(posterior ‖ prior) + ½ KL(the scene's mean posterior ‖ FIXED)
#
# An edge has a price, and is bought only where its message explains the motion. Gumbel noise makes
# z a draw from the posterior, softened by TAU so that it has a gradient.


def gradient(W, states, gumbel):
    """The loss on each next step of `states`, and dW. gumbel is (steps - 1, scenes, edges, 2)."""
    x, target = states[:-1], states[1:]
    theta, own, a = local(x)
    prior_logits, logits, encoder_cache = encode(W, own, a, {})
    prior, q, z = softmax(prior_logits), softmax(logits), softmax((logits + gumbel) / TAU)
    forecast, decoder_cache = decode(W, x, theta, own, a, z)
    error, usual = forecast - target, q.mean(axis=2, keepdims=True)
    nodes, edges = len(rows(x)), len(rows(q))
    nll = np.sum(error**2) / (2 * VARIANCE * nodes)  # less a constant
    log_ratios = np.log(q / prior) + np.log(usual / FIXED)
    loss = nll + np.sum(q * log_ratios) / (2 * edges)

    dW = {name: np.zeros_like(weight) for name, weight in W.items()}
    dz = decode_backward(W, dW, error / (VARIANCE * nodes), decoder_cache)
    # A KL's slope in q is its log ratio, plus a 1 that the softmax ignores.
    dlogits = softmax_backward(dz, z) / TAU + softmax_backward(log_ratios / (2 * edges), q)
    encode_backward(W, dW, (prior - q) / (2 * edges), dlogits, encoder_cache)
    return loss, dW


def noise_for(states, rng):
    return rng.gumbel(size=(len(states) - 1, states.shape[1], len(i), 2))


def rollout(W, states, steps, statistics):
    """The next `steps` states. A forecast cannot see the future, so its edges are the prior's."""
    for _ in range(steps):
        theta, own, a = local(states)
        z = softmax(encode(W, own, a, statistics)[0][-1])  # from the start each time, for brevity
        states = np.vstack([states, decode(W, states[-1], theta[-1], own[-1], a[-1], z)[0][None]])
    return states[-steps:]


# %% The check
#
# Nudge each weight both ways along a random direction v. The loss's slope must be dW · v.


def check(W, states, rng, step=1e-6):
    batch = states, noise_for(states, rng)
    dW = gradient(W, *batch)[1]
    for name, weight in W.items():
        v = rng.normal(size=weight.shape)
        above, below = (gradient(W | {name: weight + s * v}, *batch)[0] for s in (step, -step))
        measured, claimed = (above - below) / (2 * step), np.sum(dW[name] * v)
        assert claimed and np.isclose(claimed, measured, 1e-4, 1e-6), (name, claimed, measured)
    print(f"The gradients of all {len(W)} weights agree with finite differences.")


# %% Training


def train(states, steps, rng):
    """Adam on stretches of 10 steps, at a rate that falls to zero."""
    W = new_weights(rng)
    mean, square = ({name: 0 for name in W} for _ in range(2))
    for step in range(1, steps + 1):
        when = rng.integers(STEPS - 10, size=16) + np.arange(11)[:, None]
        batch = states[when, rng.integers(states.shape[1], size=16)]
        _, dW = gradient(W, batch, noise_for(batch, rng))
        length = np.sqrt(sum(np.sum(part**2) for part in dW.values()))  # taken as at most 1
        rate = 5e-3 * (1 - step / steps) * np.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        for name in W:
            clipped = dW[name] / max(length, 1)
            mean[name] += 0.1 * (clipped - mean[name])
            square[name] += 0.01 * (clipped**2 - square[name])
            W[name] -= rate * mean[name] / (np.sqrt(square[name]) + 1e-8)
    return W


# %% Are the frames exact, and are the edges found?


def main(steps):
    rng = np.random.default_rng(0)
    (states, _), (test, pushes) = simulate(300, rng), simulate(30, rng)
    fastest = np.linalg.norm(states[..., 2:], axis=-1).max()  # one scale for everything
    states, test, statistics = states / fastest, test / fastest, {}
    check(new_weights(rng, H=6, F=4, L=5), states[10:14, :2], rng)
    W = train(states, steps, rng)
    encode(W, *local(states[:, :100])[1:], statistics)  # batch norm's, for use from now on

    q = softmax(encode(W, *local(test)[1:], statistics)[1])[..., 1]
    f1 = 2 * np.sum((q > 0.5) & pushes) / (np.sum(q > 0.5) + np.sum(pushes))
    print(f"The edges that it finds have an F1 of {f1:.2f} against the true pushes.")

    seen, truth = test[:10], test[10:25, ..., :2]
    forecast = rollout(W, seen, 15, statistics)
    coasting = seen[-1, ..., :2] + np.arange(1, 16)[:, None, None, None] * seen[-1, ..., 2:]
    ours, theirs = (np.linalg.norm(p - truth, axis=-1) for p in (forecast[..., :2], coasting))
    print(f"Mean distance {fastest * ours.mean():.3f}; at constant velocity", end=" ")
    print(f"{fastest * theirs.mean():.3f}")

    scene, shift = np.argsort(theirs[-1, :, 2])[-5], [30, -20, 0, 0]  # one that is pushed hard
    elsewhere = rollout(W, turn(seen[:, [scene]], 2.0) + shift, 15, statistics)
    brought_back = turn(elsewhere - shift, -2.0)[:, 0]
    change = np.abs(brought_back - forecast[:, scene]).max()
    print(f"Turning and moving a scene changes its forecast by {change:.0e}.")
    assert change < 1e-9 and f1 > 0.7

    plt.style.use("tableau-colorblind10")
    figure, (paths, over_time, rule) = plt.subplots(1, 3, figsize=(13, 4.4), layout="constrained")
    for path, look, label in [
        (test[:25, scene], {"color": "lightgrey", "linewidth": 6}, "the truth"),
        (forecast[:, scene], {"color": "C0"}, "the forecast"),
        (brought_back, {"color": "C1", "linestyle": "", "marker": "x"}, "turned, and back"),
    ]:
        paths.plot(*(fastest * path[..., :2]).transpose(2, 0, 1), **look)[0].set_label(label)
    paths.set(xlabel="x", ylabel="y", title="the frames are exact")
    paths.set_aspect("equal", adjustable="datalim")
    for edge, look in zip(np.flatnonzero(i == 2), ["C0-", "C1--"], strict=True):
        over_time.plot(q[:, scene, edge], look, label=f"{j[edge]} → 2")
        over_time.fill_between(range(STEPS), pushes[:, scene, edge], color=look[:2], alpha=0.15)
    over_time.set(xlabel="step", ylabel="probability", title="its edges; true pushes are shaded")
    distance, bins = np.round(fastest * local(test)[2][..., 3], 1), np.arange(3, 21) / 10
    for edges, look, label in [(i == 2, "o-", "into 2"), (i < 2, "s--", "into 0 and 1")]:
        rule.plot(bins, [q[(distance == d) & edges].mean() for d in bins], look, label=label)
    rule.axvline(1, color="grey", linestyle=":", label="the true reach")
    rule.set(xlabel="distance", ylabel="mean probability", title="the rule that it found")
    for axes in (paths, over_time, rule):
        axes.legend()
    figure.savefig("plain_locs.png")


if __name__ == "__main__":
    main(700 if "--quick" in sys.argv else 3500)
