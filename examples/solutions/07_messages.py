"""Lesson 7's exercise: centre the rule on the walker. Which filter does better now?

The rule is now exp(-|r|²) (v - r): a matrix that depends on the distance alone, times the features.
That is just what the isotropic filter can be, and it is handed the distance, while the anisotropic
one must first learn to make it from r. So the isotropic filter wins. Direction costs something
where it is not needed.
"""

from pathlib import Path

import numpy as np

# The lesson up to its training, with the rule moved.
text = (Path(__file__).parents[1] / Path(__file__).name).read_text("utf-8")
lesson = {}
exec(text[: text.index("filters = {")].replace("[0.8, 0]", "[0, 0]"), lesson)

a, graph, wanted = lesson["crowd"](2000)
left = {}
for name, pose in [("isotropic", slice(4, 5)), ("anisotropic", slice(0, 2))]:
    y, _ = lesson["library"](lesson["train"](pose, steps=1000), a, graph)
    left[name] = np.sum((y - wanted) ** 2) / np.sum(wanted**2)
    print(f"{name:12}{left[name]:7.2%} of the rule is left unexplained")
assert left["isotropic"] < left["anisotropic"]
