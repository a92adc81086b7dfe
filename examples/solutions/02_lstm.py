"""Lesson 2's exercise: a backward pass that drops dc between steps.

Two steps. With one there is no step before, so nothing is dropped and the check passes. A test of
a recurrence must always be longer than that.
"""

import runpy
from pathlib import Path

import numpy as np

from tmnlite import check

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
forward, Wx, Wh = lesson["forward"], lesson["Wx"], lesson["Wh"]
rng = np.random.default_rng(0)


def backward_without_dc(dhs, caches):
    dh, dxs = 0, []
    for from_loss, (_, _, c0, i, f, g, o, c) in zip(dhs[::-1], caches[::-1], strict=True):
        dh = dh + from_loss
        dc = dh * o * (1 - np.tanh(c) ** 2)  # the later step's dc f is missing
        di, df, dg, do = dc * g, dc * c0, dc * i, dh * np.tanh(c)
        ds = np.array([di * i * (1 - i), df * f * (1 - f), dg * (1 - g**2), do * o * (1 - o)])
        dxs.append(np.einsum("gk,gik->i", ds, Wx)[:-1])
        dh = np.einsum("gk,gjk->j", ds, Wh)
    return np.array(dxs[::-1])


def noticed(steps):
    xs, dhs = rng.normal(size=(steps, Wx.shape[1] - 1)), rng.normal(size=(steps, Wh.shape[1]))
    dxs = backward_without_dc(dhs, forward(xs, Wx, Wh)[1])
    try:
        check.gradients(lambda: np.sum(dhs * forward(xs, Wx, Wh)[0]), {"xs": (xs, dxs)})
    except AssertionError:
        return True
    return False


found = [noticed(steps) for steps in (1, 2, 3)]
print(f"\nNoticed with 1, 2 and 3 steps: {found}")
assert found == [False, True, True]
