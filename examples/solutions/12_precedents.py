"""Lesson 12's exercise: regions at a site with a worse camera.

The discs hold too little. With more noise the forecasts are worse, so a new walker's s is no
longer a draw of the same kind as the held-out ones, and tends to come late in their order. The
argument never used the network, so no training is needed: take the radii from held-out walkers
seen by the same camera. The discs grow, and keep their promise again.
"""

import runpy
from pathlib import Path

import numpy as np

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
sample, needed, radii, two = (lesson[name] for name in ("sample", "needed", "radii", "two"))

s = needed(two, *sample(200, 10, noise=0.15))
old = radii(needed(two, *lesson["HELD_OUT"]))
new = radii(needed(two, *sample(500, 1, noise=0.15)))
before, after = np.mean(s <= old, axis=0), np.mean(s <= new, axis=0)
print(f"\nHeld at each step by the old radii {before.round(2)}\nand by new ones {after.round(2)}")
assert before.max() < 0.8 and abs(after - 0.9).max() < 0.04
