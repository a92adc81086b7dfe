"""The Tree Memory Network in one file: data, model, backward pass, check, training and a figure.

Fernando, Denman, McFadyen, Sridharan and Fookes, "Tree Memory Networks for Modelling Long-term
Temporal Dependencies". Numbers in brackets are its equations. It needs NumPy and matplotlib.

    the last p tracks -> LSTM -> leaves -> tree -> the top l levels, M
                                                        |
    this track so far -> LSTM -> h --------------> read z -> y -> the next move, and round again

Vectors are rows, so the paper's W x is x W here. Its c_t, the LSTM's output, is h, and c is kept
for a cell state. dx is the gradient of the loss with respect to x. Each function returns its
output and a cache. Its backward pass takes that cache, adds to dW, and returns the inputs' dx.

The paper leaves four things open. A leaf is the LSTM's state after one whole track. The score has
one hidden layer, with a bias for each node. The 1 of eq. 7 is the identity. And a ReLU cannot give
a move to the left, so a linear layer follows it. We train with Adam, where the paper has momentum.

`python tmn.py` takes under a minute. With `--quick` it trains for a fifth as long.
"""

import sys
from itertools import product

import matplotlib.pyplot as plt
import numpy as np

OBSERVE, HORIZON, STREAMS = 4, 4, 3
P, LEVELS, K = 8, 3, 16  # the paper's p, l and k. It has 512, 4 and 300.


# %% The data
#
# Tracks leave a centre along one of three streams, and half way they bend left or right. Each
# stream keeps to one side for a long time. So only an earlier track of the same stream can tell.


def simulate(count, rng):
    """The moves of tracks in order of time, (count, steps, 2), and the stream of each."""
    stream, side = rng.integers(STREAMS, size=count), np.empty(count)
    for s in range(STREAMS):
        side[stream == s] = np.cumprod(np.where(rng.random(np.sum(stream == s)) < 0.05, -1, 1))
    bend = 0.4 * np.maximum(np.arange(OBSERVE + HORIZON) - OBSERVE + 1, 0)
    heading = 2 * np.pi * stream[:, None] / STREAMS + side[:, None] * bend
    return rng.normal(np.stack([np.cos(heading), np.sin(heading)], axis=2), 0.02), stream


def batch_of(moves, chosen):
    """The P tracks before each chosen one, its observed moves, and its true ones."""
    earlier = moves[chosen[:, None] + np.arange(-P, 0)]  # (n, P, steps, 2), oldest first
    return earlier, moves[chosen, :OBSERVE], moves[chosen, OBSERVE:]


# %% The weights


def new_weights(rng, k=K, nodes=2**LEVELS - 1, width=16):
    """The tree's names are the paper's: "hi^L" is W_hi^L, from the left child's h to the gate i."""
    shapes = {"x": (2, 4 * k), "h": (k, 4 * k), "b": (4 * k,), "co^P": (k, k)}
    shapes |= {name: (k, k) for gate in GATES for _, name in sources(gate)}
    shapes |= {"key": (k, width), "query": (k, width), "place": (nodes, width), "v": (width,)}
    shapes |= {"out": (k, k), "move": (k, 2)}
    W = {name: rng.normal(0, shape[0] ** -0.5, shape) for name, shape in shapes.items()}
    W["out"], W["place"] = np.eye(k) / 2, 0 * W["place"]
    return W


def sigmoid(s):
    return 1 / (1 + np.exp(-s))


def outer(x, dy):
    """The gradient of W in y = x W: xᵀ dy, summed over every row."""
    return x.reshape(-1, x.shape[-1]).T @ dy.reshape(-1, dy.shape[-1])


# %% The input module (3)


def lstm(W, x, h0, c0):
    """One step. x (..., inputs); h0, c0 and the new h and c (..., k)."""
    si, sf, sg, so = np.split(x @ W["x"] + h0 @ W["h"] + W["b"], 4, axis=-1)
    i, f, g, o = sigmoid(si), sigmoid(sf), np.tanh(sg), sigmoid(so)
    c = f * c0 + i * g
    return o * np.tanh(c), c, (x, h0, c0, i, f, g, o, np.tanh(c))


def lstm_backward(W, dW, dh, dc, cache):
    """Return dx, dh0 and dc0. The slope of σ is σ (1 - σ), and that of tanh is 1 - tanh²."""
    x, h0, c0, i, f, g, o, squashed = cache
    dc = dc + dh * o * (1 - squashed**2)
    dsi, dsf = dc * g * i * (1 - i), dc * c0 * f * (1 - f)
    dsg, dso = dc * i * (1 - g**2), dh * squashed * o * (1 - o)
    ds = np.concatenate([dsi, dsf, dsg, dso], axis=-1)
    dW["x"] += outer(x, ds)
    dW["h"] += outer(h0, ds)
    dW["b"] += ds.reshape(-1, ds.shape[-1]).sum(axis=0)
    return ds @ W["x"].T, ds @ W["h"].T, dc * f


def encode(W, moves):
    """The state after all of the moves, (..., steps, inputs)."""
    h = c = np.zeros((*moves.shape[:-2], len(W["h"])))
    caches = []
    for t in range(moves.shape[-2]):
        h, c, cache = lstm(W, moves[..., t, :], h, c)
        caches.append(cache)
    return h, c, caches


def encode_backward(W, dW, dh, dc, caches):
    for cache in reversed(caches):
        _, dh, dc = lstm_backward(W, dW, dh, dc, cache)


# %% The memory update (8 to 14)
#
# An S-LSTM cell merges a left and a right child. Every gate reads both children's h, and the first
# three read their c too. The gate "c" is the paper's β.

GATES = "i", "fl", "fr", "c", "o"


def sources(gate):
    """What the gate reads, and with which matrix: ("hL", "hi^L") and so on."""
    states = "hc" if gate in GATES[:3] else "h"
    return [(f"{state}{side}", f"{state}{gate}^{side}") for state, side in product(states, "LR")]


def cell(W, child):
    """`child` has hL, hR, cL and cR. Returns the parent's h and c."""
    s = {gate: sum(child[x] @ W[name] for x, name in sources(gate)) for gate in GATES}
    i, fL, fR = sigmoid(s["i"]), sigmoid(s["fl"]), sigmoid(s["fr"])  # (8), (9), (10)
    g = np.tanh(s["c"])  # (11)
    c = fL * child["cL"] + fR * child["cR"] + i * g  # (12)
    o = sigmoid(s["o"] + c @ W["co^P"])  # (13)
    return o * np.tanh(c), c, (child, i, fL, fR, g, o, c)  # (14)


def cell_backward(W, dW, dh, dc, cache):
    child, i, fL, fR, g, o, c = cache
    ds = {"o": dh * np.tanh(c) * o * (1 - o)}  # (14)
    dW["co^P"] += outer(c, ds["o"])
    dc = dc + dh * o * (1 - np.tanh(c) ** 2) + ds["o"] @ W["co^P"].T  # c has three uses
    ds["i"], ds["c"] = dc * g * i * (1 - i), dc * i * (1 - g**2)  # (12)
    ds["fl"], ds["fr"] = dc * child["cL"] * fL * (1 - fL), dc * child["cR"] * fR * (1 - fR)
    dchild = {"hL": 0, "hR": 0, "cL": dc * fL, "cR": dc * fR}
    for gate in GATES:  # (8) to (11), and (13)
        for x, name in sources(gate):
            dW[name] += outer(child[x], ds[gate])
            dchild[x] += ds[gate] @ W[name].T
    return dchild


def tree(W, h, c):
    """From the leaves (n, p, k) to M (n, 2^l - 1, k), the h of the top nodes, root first.

    This builds the whole tree for each forecast, as the paper does. Lesson 4 finds a faster way.
    """
    hs, caches = [h], []
    while h.shape[1] > 1:
        child = {"hL": h[:, 0::2], "hR": h[:, 1::2], "cL": c[:, 0::2], "cR": c[:, 1::2]}
        h, c, cache = cell(W, child)
        hs.insert(0, h)
        caches.insert(0, cache)
    return np.concatenate(hs[:LEVELS], axis=1), caches


def tree_backward(W, dW, dM, caches):
    """From the root down. A node's dh is what its parent asks, and what the reads do."""
    n, nodes, k = dM.shape
    dh, dc = dM[:, :1], 0
    for cache in caches:
        dchild = cell_backward(W, dW, dh, dc, cache)
        dh = np.stack([dchild["hL"], dchild["hR"]], axis=2).reshape(n, -1, k)
        dc = np.stack([dchild["cL"], dchild["cR"]], axis=2).reshape(n, -1, k)
        if (width := dh.shape[1]) <= nodes:
            dh += dM[:, width - 1 : 2 * width - 1]
    return dh, dc


# %% The memory read (4 to 6)


def read(W, M, h):
    """M (n, nodes, k) and h (n, k) give z (n, k)."""
    hidden = np.tanh(M @ W["key"] + W["place"] + (h @ W["query"])[:, None])
    m = hidden @ W["v"]  # (4)
    alpha = np.exp(m - m.max(axis=1, keepdims=True))
    alpha /= alpha.sum(axis=1, keepdims=True)  # (5)
    return np.einsum("nj,njk->nk", alpha, M), (M, h, hidden, alpha)  # (6)


def read_backward(W, dW, dz, cache):
    """Return dM and dh. M is both scored and read, so dM has two terms."""
    M, h, hidden, alpha = cache
    dalpha = np.einsum("nk,njk->nj", dz, M)  # (6)
    dm = alpha * (dalpha - np.sum(alpha * dalpha, axis=1, keepdims=True))  # (5)
    ds = dm[..., None] * W["v"] * (1 - hidden**2)  # (4)
    dW["v"] += np.einsum("nj,nja->a", dm, hidden)
    dW["key"] += outer(M, ds)
    dW["place"] += ds.sum(axis=0)
    dW["query"] += outer(h, ds.sum(axis=1))
    return alpha[..., None] * dz[:, None] + ds @ W["key"].T, ds.sum(axis=1) @ W["query"].T


# %% The output (7)


def output(W, z, h):
    y = np.maximum(z @ W["out"] + h @ (np.eye(len(W["out"])) - W["out"]), 0)  # (7)
    return y @ W["move"], (z, h, y)


def output_backward(W, dW, dmove, cache):
    """Return dz and dh."""
    z, h, y = cache
    ds = (dmove @ W["move"].T) * (y > 0)
    dW["move"] += outer(y, dmove)
    dW["out"] += outer(z - h, ds)
    dz = ds @ W["out"].T
    return dz, ds - dz


# %% The whole model (1)
#
# The LSTM is fed its own forecast, so a move's gradient comes from the loss and from every later
# step. Every step reads the same M, so dM is a sum. It goes down the tree and into the LSTM, which
# so learns what is worth remembering.


def forward(W, earlier, observed):
    """The forecast moves, (n, HORIZON, 2). With no `earlier` tracks, M is zero."""
    M, written = np.zeros((len(observed), len(W["place"]), len(W["h"]))), None
    if earlier is not None:
        leaf_h, leaf_c, leaves_cache = encode(W, earlier)
        M, tree_cache = tree(W, leaf_h, leaf_c)
        written = leaves_cache, tree_cache
    h, c, past_cache = encode(W, observed[:, :-1])
    moves, steps = [observed[:, -1]], []
    for _ in range(HORIZON):
        h, c, lstm_cache = lstm(W, moves[-1], h, c)
        z, read_cache = read(W, M, h)
        move, output_cache = output(W, z, h)
        moves.append(move)
        steps.append((lstm_cache, read_cache, output_cache))
    return np.stack(moves[1:], axis=1), (written, past_cache, steps)


def backward(W, dmoves, cache):
    written, past_cache, steps = cache
    dW = {name: np.zeros_like(weight) for name, weight in W.items()}
    dM = dh = dc = dfed_back = 0
    for t, (lstm_cache, read_cache, output_cache) in reversed(list(enumerate(steps))):
        dz, dh_output = output_backward(W, dW, dmoves[:, t] + dfed_back, output_cache)
        dM_step, dh_read = read_backward(W, dW, dz, read_cache)
        dfed_back, dh, dc = lstm_backward(W, dW, dh + dh_output + dh_read, dc, lstm_cache)
        dM += dM_step
    encode_backward(W, dW, dh, dc, past_cache)
    if written:
        leaves_cache, tree_cache = written
        encode_backward(W, dW, *tree_backward(W, dW, dM, tree_cache), leaves_cache)
    return dW


def gradient(W, earlier, observed, truth):
    """The mean square error of the positions, and dW. A move shifts every later position."""
    moves, cache = forward(W, earlier, observed)
    error = np.cumsum(moves - truth, axis=1)
    dmoves = np.cumsum(2 * error[:, ::-1], axis=1)[:, ::-1] / error.size
    return np.mean(error**2), backward(W, dmoves, cache)


# %% The check
#
# Nudge each weight both ways along a random direction v. The loss's slope must be dW · v.


def check(W, batch, rng, step=1e-6):
    dW = gradient(W, *batch)[1]
    for name, weight in W.items():
        v = rng.normal(size=weight.shape)
        above, below = (gradient(W | {name: weight + s * v}, *batch)[0] for s in (step, -step))
        measured, claimed = (above - below) / (2 * step), np.sum(dW[name] * v)
        assert claimed and np.isclose(claimed, measured, 1e-5, 1e-8), (name, claimed, measured)
    print(f"The gradients of all {len(W)} weights agree with finite differences.")


# %% Training


def train(moves, remembers, steps, rng):
    """Adam, at a rate that falls to zero. Returns the weights, and the loss at each step."""
    W, losses = new_weights(rng), []
    mean, square = ({name: 0 for name in W} for _ in range(2))
    for step in range(1, steps + 1):
        earlier, observed, truth = batch_of(moves, rng.integers(P, len(moves), size=32))
        loss, dW = gradient(W, earlier if remembers else None, observed, truth)
        rate = 0.02 * (1 - step / steps) * np.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        for name in W:
            mean[name] += 0.1 * (dW[name] - mean[name])
            square[name] += 0.01 * (dW[name] ** 2 - square[name])
            W[name] -= rate * mean[name] / (np.sqrt(square[name]) + 1e-8)
        losses.append(loss)
    return W, np.array(losses)


# %% Does the memory help?


def main(steps):
    rng = np.random.default_rng(0)
    (moves, _), (test, stream) = simulate(20_000, rng), simulate(3000, rng)
    check(new_weights(rng), batch_of(moves, np.arange(P, P + 3)), rng)

    chosen = np.arange(3 * P, len(test))
    earlier, observed, truth = batch_of(test, chosen)
    lag = 1 + np.argmax(stream[chosen[:, None] - 1 - np.arange(3 * P)] == stream[chosen, None], 1)
    lags = np.arange(1, P + 3)

    def distance(forecast):
        return np.linalg.norm(np.cumsum(forecast - truth, axis=1), axis=2).mean(axis=1)

    plt.style.use("tableau-colorblind10")
    figure, (curves, by_lag, paths) = plt.subplots(1, 3, figsize=(13, 4.2), layout="constrained")
    shown, errors = np.unique(stream[chosen], return_index=True)[1], {}
    paths.plot(*np.cumsum(test[chosen[shown]], axis=1).T, color="lightgrey", linewidth=6)
    print(f"{'constant velocity':18} mean distance {distance(observed[:, -1:]).mean():.2f}")
    for name, remembers, look in [("with the tree", True, "C0o-"), ("without it", False, "C1s--")]:
        W, losses = train(moves, remembers, steps, rng)
        forecast, _ = forward(W, earlier if remembers else None, observed)
        errors[name] = distance(forecast)
        print(f"{name:18} mean distance {errors[name].mean():.2f}")
        smooth = np.convolve(losses, np.ones(20) / 20, "valid")
        curves.plot(smooth, look, markevery=steps // 10, label=name)
        by_lag.plot(lags, [errors[name][lag == n].mean() for n in lags], look)
        whole = np.cumsum(np.hstack([observed, forecast])[shown], axis=1)
        paths.plot(*whole[:, OBSERVE - 1 :].T, look, markersize=4)
    assert errors["with the tree"].mean() < errors["without it"].mean() / 2

    curves.set(xlabel="gradient steps", ylabel="loss", title="training", ylim=(0, 2.2))
    curves.legend()
    by_lag.axvline(P + 0.5, color="grey", linestyle=":")
    by_lag.set(xlabel="tracks since the last of the same stream", ylabel="mean distance")
    by_lag.set(title=f"the tree holds {P} tracks", ylim=(0, None))
    paths.set(xlabel="x", ylabel="y", title="three forecasts; the truth is grey", aspect="equal")
    figure.savefig("plain_tmn.png")


if __name__ == "__main__":
    main(500 if "--quick" in sys.argv else 2500)
