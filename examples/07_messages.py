"""Lesson 7. Message passing, and filters that depend on direction.

An agent has any number of neighbours, in no order. So each edge e, from sender j to receiver i,
makes a message from its features a_e, and the receiver takes the mean:

    m_e = a_e W
    y_i = the mean of m_e over the edges into i

With one W for all, every neighbour is treated alike, wherever it is. An image filter is not so:
it has a weight for the pixel above and another for the pixel below. Local frames (lesson 6) give
"ahead" and "left" a meaning, so LoCS can do the same. A small network turns the sender's pose into
that edge's own matrix. This is the anisotropic filter:

    h_e = [elu(pose_e W1 + b1), 1]
    m_e = a_e Σ_g h_eg W[:, g]

The library's versions are layers/messages.py and locs/filter.py.
"""

import matplotlib.pyplot as plt
import numpy as np

from tmnlite import check, layers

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
graph = layers.Graph(3, sender=np.array([1, 2, 0, 1]), receiver=np.array([0, 0, 1, 2]))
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
#
# What is the fair rival? The paper's ablation, `filter=isotropic`, has the same weights for every
# edge. But it is a network of two layers, and r is among its inputs, so it too can tell ahead from
# behind. Both get the same features, with the distance among them as in LoCS, and 322 weights.


class Isotropic:
    def __init__(self, params):
        first, second = params.scope("first"), params.scope("second")
        self.stack = layers.Affine(first, 5, 40), layers.ELU(), layers.Affine(second, 40, 2)

    def forward(self, x):
        caches = []
        for layer in self.stack:
            x, cache = layer.forward(x)
            caches.append(cache)
        return x, caches

    def backward(self, dx, caches):
        for layer, cache in zip(self.stack[::-1], caches[::-1], strict=True):
            dx = layer.backward(dx, cache)
        return dx


def anisotropic(params):
    return layers.AnisotropicFilter(params, 5, POSE, hidden=24, outputs=2)


def rule(r, v):
    return np.exp(-np.sum((r - [0.8, 0]) ** 2, axis=1, keepdims=True)) * (v - r)


def features(r, v):
    return np.column_stack([r, v, np.linalg.norm(r, axis=1)])


def crowd(walkers, speed=0.5):
    r, v = rng.uniform(-2, 2, (4 * walkers, 2)), rng.normal(0, speed, (4 * walkers, 2))
    receiver = np.arange(walkers).repeat(4)
    graph = layers.Graph(walkers, (receiver + 1) % walkers, receiver)  # the senders play no part
    return features(r, v), graph, rule(r, v).reshape(walkers, 4, 2).mean(axis=1)


def train(make, seed, steps=4000):
    """Adam, at a rate that falls to zero."""
    params, average, square = layers.Parameters(seed, np.float64), 0, 0
    layer = make(params)
    params.pack()  # all the weights as one vector, `values`, and their gradients as `grads`
    for step in range(1, steps + 1):
        a, graph, wanted = crowd(32)
        params.grads[:] = 0
        y, back = library(layer, a, graph)
        back((y - wanted) / len(y))
        average += 0.1 * (params.grads - average)
        square += max(0.01, 1 / step) * (params.grads**2 - square)
        params.values -= 0.02 * (1 - step / steps) * average / (np.sqrt(square) + 1e-8)
    return layer


def unexplained(layer, a, graph, wanted):
    return np.sum((library(layer, a, graph)[0] - wanted) ** 2) / np.sum(wanted**2)


tests, filters, left = [crowd(2000), crowd(2000, speed=2)], {}, {}
print("\nThe share of the rule that is left unexplained: the least and most of three seeds")
print(f"{'':14}{'walkers like these':>20}{'four times as fast':>20}")
for name, make in {"isotropic": Isotropic, "anisotropic": anisotropic}.items():
    trained = [train(make, seed) for seed in range(3)]
    filters[name] = trained[0]
    left[name] = np.array([[unexplained(layer, *test) for layer in trained] for test in tests])
    print(f"  {name:12}" + "".join(f"{x.min():12.1%} to {x.max():4.1%}" for x in left[name]))
assert left["isotropic"][0].mean() < left["anisotropic"][0].mean() < 0.06
assert left["anisotropic"][1].max() < left["isotropic"][1].min()

# On walkers like those that it was trained on, the ordinary network wins. The frames are what give
# direction a meaning, and any network can then use it. What the anisotropic filter adds is an
# assumption: at a given pose, the message is linear in the other features. That is true of this
# rule, so the filter carries over to speeds that it has never met, and the network does not. Whole
# models show little difference either way: see the ablations in docs/results.md.

# %% The filters as fields
#
# Put one neighbour at each place around a walker. The arrow is its message when v = 0. The colour
# is how much of the neighbour's forward velocity is passed on.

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

# Try: let walkers heed only those who are closing in, with v along x below 0. Which filter does
# better now, and why?
