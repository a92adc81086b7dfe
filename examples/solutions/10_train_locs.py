"""Lesson 10's exercise: give plain/locs.py the world's axes, θ = 0.

Its gradient still checks, since the backward pass never asks where θ came from. But its loss now
changes when the scene is turned. A gradient check says that the code is consistent with itself.
Only a symmetry check says that it is the model that was meant.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

text, heading = (Path(__file__).parents[1] / "plain/locs.py").read_text("utf-8"), "np.arctan2(u["
change = {}
for frames, factor in [("local", ""), ("world", "0 * ")]:
    names, rng = {"__name__": "locs"}, np.random.default_rng(0)
    exec(text.replace(heading, factor + heading), names)
    locs = SimpleNamespace(**names)
    W, states = locs.new_weights(rng, H=6), locs.simulate(2, rng)[0][:4]
    locs.check(W, states, rng)
    noise = locs.noise_for(states, rng)
    here, turned = (locs.gradient(W, locs.turn(states, angle), noise)[0] for angle in (0, 1))
    change[frames] = abs(turned / here - 1)
    print(f"{frames} frames: turning the scene changes the loss by a share of {change[frames]:.0e}")
assert change["local"] < 1e-10 and change["world"] > 1e-3
