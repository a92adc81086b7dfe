"""Lesson 10's exercise: give the small network the world's frame, Q = 1.

Its gradient still checks, since the backward pass never asks where Q came from. But its loss now
changes when the scene is turned. A gradient check says that the code is consistent with itself.
Only a symmetry check says that it is the model that was meant.
"""

from pathlib import Path

import numpy as np

# The lesson up to its gradient check, which it therefore runs for both kinds of frame.
text = (Path(__file__).parents[1] / Path(__file__).name).read_text("utf-8")
text = text[: text.index("batch = small.examples")]
change = {}
for name, frames in [("local", "u / abs(u)"), ("world", "np.ones_like(u)")]:
    lesson = {}
    exec(text.replace("u / abs(u)", frames), lesson)
    x, target, noise = lesson["inputs"]
    turned = [(states.view(complex) * np.exp(1j)).view(float) for states in (x, target)]
    change[name] = abs(lesson["forward"](*turned, noise) - lesson["loss"])
    print(f"{name} frames: turning the scene changes the loss by {change[name]:.0e}")
assert change["local"] < 1e-10 and change["world"] > 1e-3
