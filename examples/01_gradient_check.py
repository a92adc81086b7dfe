"""Lesson 1. Gradient checking: how to know that a backward pass is right.

Throughout the course, L is the loss and `dx` means ∂L/∂x, an array with the shape of x. A backward
pass turns dy into dx by the chain rule,

    dx_i = Σ_j dy_j ∂y_j/∂x_i

A wrong one rarely crashes. It only trains badly. So we never trust one that we have not measured.
"""

import matplotlib.pyplot as plt
import numpy as np

from tmnlite import check, layers

np.set_printoptions(precision=4, suppress=True)
rng = np.random.default_rng(0)


# %% A layer, and its backward pass
#
#     s = x W        y = tanh(s)
#
# Go through the lines in reverse. tanh acts on each number alone, and its slope is 1 - y². Then
# s_rj = Σ_i x_ri W_ij, so x_ri reaches every s_rj of its row, and W_ij every s_rj of its column:
#
#     ds    = dy (1 - y²)
#     dx_ri = Σ_j ds_rj W_ij       that is, dx = ds Wᵀ
#     dW_ij = Σ_r x_ri ds_rj       that is, dW = xᵀ ds


def forward(x, W):
    return np.tanh(x @ W)


def backward(dy, x, W, y):
    ds = dy * (1 - y**2)
    return ds @ W.T, x.T @ ds


# %% Measuring a gradient
#
# A layer has no loss of its own, so we make one up. With any fixed dy, L = Σ dy y has ∂L/∂y = dy.
# Then nudge one number at a time by a step ε, and see how L moves.


def measured(loss, x, step, one_sided=False):
    slopes = np.zeros_like(x)
    for place in np.ndindex(x.shape):
        nudge = np.zeros_like(x)
        nudge[place] = step
        if one_sided:
            slopes[place] = (loss(x + nudge) - loss(x)) / step
        else:
            slopes[place] = (loss(x + nudge) - loss(x - nudge)) / (2 * step)
    return slopes


x, W, dy = rng.normal(size=(4, 3)), rng.normal(size=(3, 2)), rng.normal(size=(4, 2))
dx, dW = backward(dy, x, W, forward(x, W))
print("dW, derived: ", dW.ravel())
print("dW, measured:", measured(lambda W: np.sum(dy * forward(x, W)), W, 1e-6).ravel())

# %% Step size and precision
#
# Taylor's series gives L(x ± ε) = L ± ε L' + ε² L''/2 ± ε³ L'''/6 + ... So a one-sided difference
# is off by about ε, and a central one, in which the even terms cancel, by about ε². That asks for
# a small step. But L is rounded by some u, and dividing by ε makes that u / ε. The sum ε² + u / ε
# is least near ε = u^(1/3): 1e-5 for float64, but 1e-2 for float32.

steps = 10.0 ** np.arange(-12, 0.1, 0.5)


def errors(dtype, one_sided):
    def loss(W):
        return np.sum(dy.astype(dtype) * forward(x.astype(dtype), W))

    slopes = [measured(loss, W.astype(dtype), dtype(step), one_sided) for step in steps]
    return np.linalg.norm(slopes - dW, axis=(1, 2)) / np.linalg.norm(dW)


curves = {
    "float32, central": errors(np.float32, False),
    "float64, one-sided": errors(np.float64, True),
    "float64, central": errors(np.float64, False),
}
print(f"\n{'':20}{'best step':>10}{'its error':>11}")
for name, error in curves.items():
    print(f"{name:20}{steps[error.argmin()]:10.0e}{error.min():11.0e}")
assert curves["float64, central"].min() < 1e-4 * curves["float32, central"].min()

# %% The library's checker
#
# Two losses for each weight is too slow for a real network. `check.gradients` nudges a whole array
# at once, along a random direction v. The slope must be dx · v, and a wrong entry anywhere in dx
# spoils that for almost every v. It takes each array with its claimed gradient, and raises an
# AssertionError if they disagree.

check.gradients(lambda: np.sum(dy * forward(x, W)), {"x": (x, dx), "W": (W, dW)})

# The library's layers compute the same. `forward` returns the output and a cache of whatever
# `backward` will need, and `backward` adds to each weight's `grad`.
affine, tanh = layers.Affine(layers.Parameters(dtype=np.float64), 3, 2, bias=False), layers.Tanh()
affine.W.value[...] = W
s, affine_cache = affine.forward(x)
y, tanh_cache = tanh.forward(s)
np.testing.assert_allclose(affine.backward(tanh.backward(dy, tanh_cache), affine_cache), dx)
np.testing.assert_allclose(affine.W.grad, dW)
print("\nOur gradients agree with finite differences, and with the library's.")

# %% A planted bug
#
# A forecaster adds up velocities to get positions: p_t = u_0 + ... + u_t. So u_t moves p_t and
# every later position, and du_t = dp_t + dp_(t+1) + ...: a running sum from the far end.


def right(dp):
    return dp[::-1].cumsum()[::-1]


def wrong(dp):
    return dp.cumsum()[::-1]  # one reversal is missing


def verdict(backward, dp):
    u = np.arange(4.0)
    try:
        check.gradients(lambda: np.sum(dp * u.cumsum()), {"u": (u, backward(dp))})
    except AssertionError as error:
        return f"caught: {error}"
    return "passes"


# It is tempting to check with L = Σ p, which makes dp all ones. But ones read the same backwards,
# so they hide any bug that only mixes up the order. Always check with a random upstream gradient.
ones, random = np.ones(4), rng.normal(size=4)
for dp in (ones, random):
    print(f"\ndp = {dp}")
    print(f"  right {right(dp)} {verdict(right, dp)}")
    print(f"  wrong {wrong(dp)} {verdict(wrong, dp)}")
assert verdict(right, random) == verdict(wrong, ones) == "passes" != verdict(wrong, random)

# %% The figure

plt.style.use("tableau-colorblind10")
figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
for (name, error), marks in zip(curves.items(), ["s--", "^:", "o-"], strict=True):
    axes.loglog(steps, error, marks, markersize=4, label=name)
axes.set(xlabel="step ε", ylabel="relative error of the measured gradient")
axes.set_title("Rounding spoils small steps, and curvature large ones")
axes.legend()
figure.savefig("01_gradient_check.png")

# Try: put ReLU in place of tanh, and make one entry of s exactly 0. Which is wrong then, the
# backward pass or the measurement?
