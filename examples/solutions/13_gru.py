"""Lesson 13's exercise: candidate = tanh(x Wx₂ + (reset m) Wm₂).

Now the matrix comes first on the way back: d(reset m) = dsum Wm₂ᵀ. That is then shared between
reset and m, and Wm₂'s gradient uses the m that was reset.
"""

import numpy as np

from tmnlite import check

rng = np.random.default_rng(0)
x, m, h0, dh = rng.normal(size=(4, 5, 3))
Wx, Wm = rng.normal(size=(2, 3, 3, 3))


def forward():
    reset, keep = 1 / (1 + np.exp(-x @ Wx[:2] - m @ Wm[:2]))
    candidate = np.tanh(x @ Wx[2] + (reset * m) @ Wm[2])
    return (1 - keep) * candidate + keep * h0, reset, keep, candidate


_, reset, keep, candidate = forward()
dsum = dh * (1 - keep) * (1 - candidate**2)
dproduct = dsum @ Wm[2].T
ds = np.array([dproduct * m * reset * (1 - reset), dh * (h0 - candidate) * keep * (1 - keep), dsum])
dx = np.sum(ds @ Wx.mT, axis=0)
dm = np.sum(ds[:2] @ Wm[:2].mT, axis=0) + dproduct * reset
dWm = np.array([m, m, reset * m]).mT @ ds

arrays = {"x": (x, dx), "m": (m, dm), "h0": (h0, dh * keep), "Wx": (Wx, x.T @ ds), "Wm": (Wm, dWm)}
check.gradients(lambda: np.sum(dh * forward()[0]), arrays)
print("The gradients agree with finite differences.")
