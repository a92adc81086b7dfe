"""Lesson 2. The LSTM, and backpropagation through time.

The TMN reads a track with an LSTM (its eq. 3). At each step the LSTM takes an input x and its own
state (h0, c0), and makes a new state (h, c), of k numbers each:

    i, f, o = σ(x Wx + h0 Wh)        the input, forget and output gates, each with its own weights
    g       = tanh(x Wx + h0 Wh)     a candidate to store
    c       = f c0 + i g
    h       = o tanh(c)

Here x ends with a 1, so the last row of Wx is the bias. The library's version, which every model
runs, is layers/lstm.py. It adds that row itself.
"""

import matplotlib.pyplot as plt
import numpy as np

from tmnlite import check, layers

np.set_printoptions(precision=3, suppress=True)
rng = np.random.default_rng(0)


# %% Forwards


def sigmoid(s):
    return 1 / (1 + np.exp(-s))


def forward(xs, Wx, Wh):
    """xs (steps, inputs), Wx (4, inputs + 1, k), Wh (4, k, k). Returns every step's h."""
    h = c = np.zeros(Wh.shape[-1])
    hs, caches = [], []
    for x in xs:
        x, h0, c0 = np.append(x, 1), h, c
        s = x @ Wx + h0 @ Wh  # (4, k)
        i, f, g, o = sigmoid(s[0]), sigmoid(s[1]), np.tanh(s[2]), sigmoid(s[3])
        c = f * c0 + i * g
        h = o * np.tanh(c)
        hs.append(h)
        caches.append((x, h0, c0, i, f, g, o, c))
    return np.array(hs), caches


# %% Backwards
#
# One rule does it all: a value that is used in several places gets the sum of their gradients.
# h goes to the loss and to the next step. c goes to h and to the next step. The weights go to every
# step. So we walk back from the last step, carrying what the later steps ask of h and c:
#
#     dh += what the loss asks of this step's h
#     dc += dh o (1 - tanh² c)        do = dh tanh(c)                  from h = o tanh(c)
#     di = dc g    df = dc c0    dg = dc i    dc0 = dc f               from c = f c0 + i g
#
# Each gate then goes back through its squashing, with σ' = σ (1 - σ) and tanh' = 1 - tanh², and
# through its two products, as in lesson 1.


def backward(dhs, caches, Wx, Wh):
    dh = dc = np.zeros(Wh.shape[-1])
    dxs, dWx, dWh = [], np.zeros_like(Wx), np.zeros_like(Wh)
    for from_loss, (x, h0, c0, i, f, g, o, c) in zip(dhs[::-1], caches[::-1], strict=True):
        dh = dh + from_loss
        dc = dc + dh * o * (1 - np.tanh(c) ** 2)
        di, df, dg, do = dc * g, dc * c0, dc * i, dh * np.tanh(c)
        ds = np.array([di * i * (1 - i), df * f * (1 - f), dg * (1 - g**2), do * o * (1 - o)])
        dWx += x[:, None] * ds[:, None]
        dWh += h0[:, None] * ds[:, None]
        dxs.append(np.einsum("gk,gik->i", ds, Wx)[:-1])
        dh, dc = np.einsum("gk,gjk->j", ds, Wh), dc * f  # for the step before
    return np.array(dxs[::-1]), dWx, dWh


# %% Three steps of a cell with two units

lstm = layers.LSTM(layers.Parameters(dtype=np.float64), inputs=1, hidden=2)
Wx, Wh = lstm.Wx.value, lstm.Wh.value
xs, dhs = np.array([[2.0], [0.0], [0.0]]), rng.normal(size=(3, 2))
hs, caches = forward(xs, Wx, Wh)
print("One pulse, and then silence. Follow the first unit: c = f c0 + i g.")
for t, (x, _, c0, i, f, g, _, c) in enumerate(caches):
    terms = f"{f[0]:.3f} * {c0[0]:6.3f} + {i[0]:.3f} * {g[0]:6.3f}"
    print(f"  step {t}   x = {x[0]:.0f}   c = {terms} = {c[0]:6.3f}   h = {hs[t, 0]:6.3f}")

dxs, dWx, dWh = backward(dhs, caches, Wx, Wh)
check.gradients(
    lambda: np.sum(dhs * forward(xs, Wx, Wh)[0]),
    {"xs": (xs, dxs), "Wx": (Wx, dWx), "Wh": (Wh, dWh)},
)

# The library runs many sequences at once. A Packing gives their lengths: here, one of 3 steps.
(their_hs, _), cache = lstm.forward(xs, layers.Packing([3]))
their_dxs = lstm.backward((dhs, 0), cache)
print("\ndx, ours:     ", dxs.ravel(), "\ndx, library's:", their_dxs.ravel())
for ours, theirs in [(hs, their_hs), (dxs, their_dxs), (dWx, lstm.Wx.grad), (dWh, lstm.Wh.grad)]:
    np.testing.assert_allclose(ours, theirs, atol=1e-12)
print("Values and gradients agree with finite differences, and with the library's kernel.")

# %% How far back does a gradient reach?
#
# Look again at dc0 = dc f. That path has no weight matrix and no squashing, which is the point of
# the LSTM. But it still shrinks the gradient by f at each step, and at the start of training f is
# about σ(its bias). Put a loss on the last of 60 steps, and measure what reaches each input.

lstm = layers.LSTM(layers.Parameters(dtype=np.float64), inputs=8, hidden=32)
Wx, Wh = lstm.Wx.value, lstm.Wh.value
xs, dhs = rng.normal(size=(60, 8)), np.zeros((60, 32))
dhs[-1] = rng.normal(size=32)
age = np.arange(60)[::-1]

plt.style.use("tableau-colorblind10")
figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
print(f"\n{'forget bias':>11}{'σ(bias)':>10}{'share kept at each step':>26}")
kept = []
for bias, marks in zip([-1, 0, 1, 3], ["v-", "s-", "^-", "o-"], strict=True):
    Wx[1, -1] = bias
    size = np.linalg.norm(backward(dhs, forward(xs, Wx, Wh)[1], Wx, Wh)[0], axis=1)
    kept.append(np.exp(np.polyfit(age, np.log(size), 1)[0]))
    print(f"{bias:11}{sigmoid(bias):10.2f}{kept[-1]:26.2f}")
    axes.semilogy(age, size, marks, markersize=3, label=f"forget bias {bias}")
assert kept == sorted(kept)

# The share follows the forget gate. It is somewhat higher, because the path through h adds to it.
# This is why the library starts the forget bias at 1. Even so the loss is geometric: a chain that
# keeps 0.8 a step keeps 1e-50 over the paper's 512 memory slots. Lesson 3 shortens the path.

axes.set(xlabel="steps before the loss", ylabel="length of dx")
axes.set_title("A gradient fades geometrically, at a rate set by the forget gate")
axes.legend()
figure.savefig("02_lstm.png")

# Try: in `backward`, carry only dh to the step before, and set dc to zero. How many steps must a
# sequence have for the check to notice?
