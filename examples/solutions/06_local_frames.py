"""Lesson 6's exercise: are the frames symmetric under mirroring? Should they be, for traffic?

No. A mirror M takes ahead to M ahead, but left to -M left, since left is ahead turned anticlockwise
in either world. So a neighbour on the left is now seen on the right, and the network may answer as
it likes. For traffic that is as it should be: keeping to the right is not keeping to the left.
"""

import runpy
from pathlib import Path

import numpy as np

from tmnlite import check

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
flat_axes, direction, fading = lesson["flat_axes"], lesson["direction"], lesson["fading"]
p, u, mirror = lesson["P"][:, :2], lesson["MOVING"], np.array([1, -1])

axes, mirrored = flat_axes(direction(u)), flat_axes(direction(u * mirror))
np.testing.assert_allclose(mirrored[:, 0], axes[:, 0] * mirror)
np.testing.assert_allclose(mirrored[:, 1], -axes[:, 1] * mirror)

inputs = {"p": (p, "point"), "u": (u, "vector")}
error = check.equivariance(fading, inputs, "point", under=["reflection"], tolerance=np.inf)
print(f"Mirroring the scene and mirroring the answer differ by {error:.2f}.")
assert error > 0.01
