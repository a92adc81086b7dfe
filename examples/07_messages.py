"""Lesson 7. Message passing, and filters that depend on direction.

An agent has any number of neighbours, in no order. So each edge e, from sender j to receiver i,
makes a message from its features a_e, and the receiver takes the mean:

    m_e = a_e W
    y_i = the mean of m_e over the edges into i

With one W for all, every neighbour is treated alike, wherever it is. An image filter does better:
it has a weight for the pixel above and another for the pixel below. Local frames (lesson 6) give
"ahead" and "left" a meaning, so LoCS can do the same. A small network turns the sender's pose into
that edge's own matrix. This is the anisotropic filter:

    h_e = [elu(pose_e W1 + b1), 1]
    m_e = a_e Σ_g h_eg W[:, g]

The library's versions are layers/messages.py and layers/filters.py.
"""

import matplotlib.pyplot as plt
import numpy as np

from tmnlite import check, layers
from tmnlite.training.optimisers import Adam, cosine_schedule

np.set_printoptions(precision=3, suppress=True)
rng = np.random.default_rng(0)
POSE = slice(0, 2)  # of a = [r, v]: where the sender is, and its relative velocity


# %% Forwards


def forward(a, receiver, W1, b1, W):
    """a (edges, F), receiver (edges,), W1 (pose, G - 1), b1 (G - 1,), W (F, G, outputs)."""
    s = a[:, POSE] @ W1 + b1
    h = np.column_stack([np.where(s > 0, s, np.exp(s) - 1), np.ones(len(a))])
    m = np.einsum("ef,eg,fgo->eo", a, h, W)
    share = 1 / np.bincount(receiver)[receiver, None]
    y = np.zeros((receiver.max() + 1, m.shape[1]))
    np.add.at(y, receiver, share * m)  # y[receiver] += ... would keep one edge of each receiver
    return y, (s, h, m, share)


# %% Backwards
#
# Adding rows into y and picking rows out of y are each other's backward pass: dm_e = share_e dy_i.
#
# m is a sum of products of three factors, m_eo = Σ_fg a_ef h_eg W_fgo. The gradient of a factor is
# the same sum, with dm put in that factor's place. In an einsum, just swap their subscripts.
#
# The pose is part of a, so a is used twice, and gets two terms.


def backward(dy, cache, a, receiver, W1, b1, W):
    s, h, _, share = cache
    dm = share * dy[receiver]
    da = np.einsum("eo,eg,fgo->ef", dm, h, W)
    dh = np.einsum("ef,eo,fgo->eg", a, dm, W)
    dW = np.einsum("ef,eg,eo->fgo", a, h, dm)
    ds = dh[:, :-1] * np.where(s > 0, 1, np.exp(s))
    da[:, POSE] += ds @ W1.T
    return da, a[:, POSE].T @ ds, ds.sum(axis=0), dW


# %% Three nodes and four edges

params = layers.Parameters(dtype=np.float64)
layer, mean = layers.AnisotropicFilter(params, 4, POSE, hidden=3, outputs=2), layers.IncomingMean()
weights = [weight.value for weight in params.weights.values()]  # W1, b1, W
graph = layers.Graph(3, sender=[1, 2, 0, 1], receiver=[0, 0, 1, 2])
a, dy = rng.normal(size=(4, 4)), rng.normal(size=(3, 2))

y, cache = forward(a, graph.receiver, *weights)
for j, i, message in zip(graph.sender, graph.receiver, cache[2], strict=True):
    print(f"message {j} -> {i}: {message}")
print(f"node 0 gets the mean of the first two: {y[0]}")

gradients = backward(dy, cache, a, graph.receiver, *weights)
arrays = zip([a, *weights], gradients, strict=True)
check.gradients(
    lambda: np.sum(dy * forward(a, graph.receiver, *weights)[0]),
    dict(zip(["a", "W1", "b1", "W"], arrays, strict=True)),
)


def library(layer, a, graph):
    """The same with the library's layers: y, and a function that takes dy to da."""
    m, filter_cache = layer.forward(a)
    y, mean_cache = mean.forward(m, np.ones(graph.edges), graph)  # the ones are lesson 8's z
    return y, lambda dy: layer.backward(mean.backward(dy, mean_cache)[0], filter_cache)


their_y, back = library(layer, a, graph)
theirs = their_y, back(dy), *(weight.grad for weight in params.weights.values())
for our, their in zip([y, *gradients], theirs, strict=True):
    np.testing.assert_allclose(our, their, atol=1e-12)
print("Values and gradients agree with finite differences, and with the library's kernels.")

# %% Learning a rule that has a direction
#
# Walkers heed a neighbour just ahead of them: they match its velocity v, and step away from it.
# Those behind count for nothing. The filter is shown only each walker's mean over four neighbours.
# To compare, an isotropic filter is the same layer with the distance alone as its pose.


def rule(r, v):
    return np.exp(-np.sum((r - [0.8, 0]) ** 2, axis=1, keepdims=True)) * (v - r)


def features(r, v):
    return np.column_stack([r, v, np.linalg.norm(r, axis=1)])


def crowd(walkers):
    r, v = rng.uniform(-2, 2, (4 * walkers, 2)), rng.normal(0, 0.5, (4 * walkers, 2))
    receiver = np.arange(walkers).repeat(4)
    graph = layers.Graph(walkers, (receiver + 1) % walkers, receiver)  # the senders play no part
    return features(r, v), graph, rule(r, v).reshape(walkers, 4, 2).mean(axis=1)


def train(pose, steps=4000):
    params = layers.Parameters(dtype=np.float64)
    layer = layers.AnisotropicFilter(params, 5, pose, hidden=24, outputs=2)
    params.pack()  # all the weights as one vector, `values`, and their gradients as `grads`
    adam = Adam(params.values)
    for count in range(1, steps + 1):
        a, graph, wanted = crowd(32)
        params.grads[:] = 0
        y, back = library(layer, a, graph)
        back((y - wanted) / len(y))
        adam.step(params.grads, 0.05 * cosine_schedule(count / steps), count)
    return layer


filters = {"isotropic": train(slice(4, 5)), "anisotropic": train(POSE)}
a, graph, wanted = crowd(2000)
print("\nThe share of the rule that is left unexplained, on new walkers")
left = {}
for name, layer in filters.items():
    left[name] = np.sum((library(layer, a, graph)[0] - wanted) ** 2) / np.sum(wanted**2)
    print(f"  {name:12}{left[name]:6.1%}")
assert left["anisotropic"] < left["isotropic"] / 3

# %% The filters as fields
#
# Put one neighbour at each place around a walker. The arrow is its message when v = 0. The colour
# is one entry of that place's matrix: how much of the neighbour's forward velocity is passed on.
# The isotropic filter can lean its arrows, since r is among the features, but its colour is round.

side = np.linspace(-2, 2, 17)
r = np.stack(np.meshgrid(side, side), axis=2).reshape(-1, 2)
fields = {"the rule": rule} | {
    f"{name} filter": lambda r, v, layer=layer: layer.forward(features(r, v))[0]
    for name, layer in filters.items()
}
figure, panels = plt.subplots(1, 3, figsize=(13, 4.4), layout="constrained")
for axes, (title, field) in zip(panels, fields.items(), strict=True):
    still = field(r, 0 * r)
    gain = (field(r, 0 * r + [1, 0]) - still)[:, 0].reshape(17, 17)
    colours = axes.pcolormesh(side, side, gain, vmin=0, vmax=1, cmap="YlOrBr", shading="gouraud")
    axes.quiver(*r.T, *still.T, angles="xy", scale_units="xy", scale=3, width=0.004)
    axes.plot(0, 0, ">", color="#0072B2", markersize=13, label="the walker, facing right")
    axes.set(title=title, xlabel="ahead", ylabel="left", aspect="equal")
panels[0].legend(loc="lower left")
figure.colorbar(colours, ax=panels, label="share of the neighbour's velocity passed on")
figure.savefig("07_messages.png")

# Try: centre the rule on the walker, with [0, 0] for [0.8, 0]. Which filter does better now?
