"""Lesson 13. The GRU of LoCS's decoder.

The Markov decoder of plain/locs.py sees one step. Where steps are noisy, or a push lasts, each
agent needs a state h. A gated recurrent unit keeps one with two gates, and no cell beside it:

    reset     = σ(x Wx₀ + m Wm₀)
    keep      = σ(x Wx₁ + m Wm₁)
    candidate = tanh(x Wx₂ + reset · m Wm₂)
    h         = (1 - keep) candidate + keep h0

x is the agent's own features, its mean message, and a 1 for the bias. In the ordinary GRU, m is the
state before, h0. In the paper's recurrent decoder, m is a second mean of messages, between the h0
of each sender and receiver. So the cell takes m and h0 apart, and serves both. All of these are in
the agent's frame, so h does not change when the scene turns. The library's is layers/gru.py.
"""

import matplotlib.pyplot as plt
import numpy as np

from tmnlite import check, layers

rng = np.random.default_rng(0)


# %% Forwards


def cell(x, m, h0, Wx, Wm):
    """x (n, inputs), m and h0 (n, k), Wx (3, inputs + 1, k), Wm (3, k, k)."""
    x = np.column_stack([x, np.ones(len(x))])
    xW, mW = x @ Wx, m @ Wm  # (3, n, k)
    reset, keep = 1 / (1 + np.exp(-xW[:2] - mW[:2]))
    candidate = np.tanh(xW[2] + reset * mW[2])
    return (1 - keep) * candidate + keep * h0, (x, m, h0, reset, keep, candidate, mW[2])


# %% Backwards
#
# The last line is a blend. `keep` is in both of its terms, so its gradient is their difference:
#
#     dcandidate = dh (1 - keep)        dh0 = dh keep        dkeep = dh (h0 - candidate)
#
# Go back through the tanh to the sum inside it, dsum = dcandidate (1 - candidate²). That sum has a
# product of two things, and each gets dsum times the other:
#
#     dreset = dsum · m Wm₂             d(m Wm₂) = dsum reset
#
# So x's and m's products have the same gradient in the two gates, and not in the candidate.


def cell_backward(dh, cache, Wx, Wm):
    """Return dx, dm, dh0, dWx and dWm."""
    x, m, h0, reset, keep, candidate, mW2 = cache
    dsum = dh * (1 - keep) * (1 - candidate**2)
    dgates = [dsum * mW2 * reset * (1 - reset), dh * (h0 - candidate) * keep * (1 - keep)]
    dxW, dmW = np.array([*dgates, dsum]), np.array([*dgates, dsum * reset])
    dx, dm = np.sum(dxW @ Wx.mT, axis=0), np.sum(dmW @ Wm.mT, axis=0)
    return dx[:, :-1], dm, dh * keep, x.T @ dxW, m.T @ dmW


params = layers.Parameters(dtype=np.float64)
gru = layers.GRU(params, 3, 2)
x, (m, h0, dh) = rng.normal(size=(4, 3)), rng.normal(size=(3, 4, 2))
inputs = x, m, h0, params.weights["Wx"].value, params.weights["Wm"].value
h, cache = cell(*inputs)
gradients = cell_backward(dh, cache, *inputs[3:])
arrays = dict(zip(["x", "m", "h0", "Wx", "Wm"], zip(inputs, gradients, strict=True), strict=True))
check.gradients(lambda: np.sum(dh * cell(*inputs)[0]), arrays)

their_h, cache = gru.forward(x, m, h0)
theirs = their_h, *gru.backward(dh, cache), *(weight.grad for weight in params.weights.values())
for our, their in zip([h, *gradients], theirs, strict=True):
    np.testing.assert_allclose(our, their, atol=1e-12)
print("Values and gradients agree with finite differences, and with the library's kernel.")

# %% Through time
#
# With m = h0, the state before is used twice, so it gets dm + dh0. Here is a job for it. A push
# drifts, a = 0.95 a0 + a little, and we see it through noise. The output h v is to be the push.

STEPS, K, FADE, SIZE = 30, 4, 0.95, 0.5


def pushes(n, noise):
    """What is seen and what is true, each (STEPS, n, 1)."""
    a = rng.normal(0, SIZE, (STEPS, n, 1))
    for t in range(1, STEPS):
        a[t] = FADE * a[t - 1] + np.sqrt(1 - FADE**2) * a[t]
    return a + rng.normal(0, noise, a.shape), a


def run(seen, Wx, Wm):
    h, hs, caches = np.zeros((seen.shape[1], K)), [], []
    for x in seen:
        h, cache = cell(x, h, h, Wx, Wm)
        hs.append(h)
        caches.append(cache)
    return np.array(hs), caches


def gradient(seen, true, Wx, Wm, v):
    """The mean square error, and the weights' gradients."""
    hs, caches = run(seen, Wx, Wm)
    dy = 2 * (hs @ v - true) / true.size
    dh, dWx, dWm = 0, 0, 0
    for from_loss, cache in zip(dy[::-1] @ v.T, caches[::-1], strict=True):
        _, dm, dh0, dWx_step, dWm_step = cell_backward(dh + from_loss, cache, Wx, Wm)
        dh, dWx, dWm = dm + dh0, dWx + dWx_step, dWm + dWm_step
    return np.mean((hs @ v - true) ** 2), (dWx, dWm, np.sum(hs.mT @ dy, axis=0))


def new_weights():
    return [rng.normal(0, 0.5, shape) for shape in [(3, 2, K), (3, K, K), (K, 1)]]


weights, batch = new_weights(), pushes(2, noise=0.3)
arrays = zip(weights, gradient(*batch, *weights)[1], strict=True)
check.gradients(
    lambda: gradient(*batch, *weights)[0], dict(zip(["Wx", "Wm", "v"], arrays, strict=True))
)

# %% Against the best that can be done
#
# This job has a known answer. With no state, the best is to shrink what is seen towards zero. With
# one, it is the Kalman filter, whose update is a blend too: its `keep` grows with the noise.


def kalman(seen, noise):
    estimate, variance, estimates = 0, SIZE**2, []
    for x in seen:
        keep = noise**2 / (noise**2 + variance)
        estimates.append((1 - keep) * x + keep * estimate)
        estimate = FADE * estimates[-1]
        variance = FADE**2 * keep * variance + (1 - FADE**2) * SIZE**2
    return np.array(estimates)


plt.style.use("tableau-colorblind10")
figure, panels = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="constrained")
print(f"\n{'noise':>5}{'no state':>10}{'GRU':>8}{'Kalman':>8}   mean square errors")
for axes, noise in zip(panels, [0.2, 0.6], strict=True):
    weights, momenta = new_weights(), [0, 0, 0]
    for left in np.linspace(1, 0, 300):
        for n, dweight in enumerate(gradient(*pushes(32, noise), *weights)[1]):
            momenta[n] = 0.9 * momenta[n] + dweight
            weights[n] -= 0.3 * left * momenta[n]
    seen, true = pushes(2000, noise)
    shrunk, learnt = seen * SIZE**2 / (SIZE**2 + noise**2), run(seen, *weights[:2])[0] @ weights[2]
    markov, ours, best = (np.mean((y - true) ** 2) for y in (shrunk, learnt, kalman(seen, noise)))
    print(f"{noise:5}{markov:10.3f}{ours:8.3f}{best:8.3f}")
    assert best < ours < min(1.2 * best, 0.8 * markov)

    axes.plot(true[:, 0], color="lightgrey", linewidth=5, label="the push")
    axes.plot(seen[:, 0], "k.", label="what is seen")
    axes.plot(learnt[:, 0], label="the GRU")
    axes.plot(kalman(seen, noise)[:, 0], "--", label="the Kalman filter")
    axes.set(xlabel="step", title=f"noise of {noise}")
panels[0].set_ylabel("push")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure.savefig("13_gru.png")

# Try: many texts reset the state before its product, as (reset m) Wm₂. Derive that backward pass,
# and check it.
