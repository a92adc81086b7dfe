"""Lesson 3's exercise: forget gates that start open.

The gates go from about σ(0) = 0.5 to σ(2) = 0.88, and each cell of the chain keeps far more of the
gradient. But in the tree a parent adds up two children: c = fL cL + fR cR + ... With fL + fR near
1.8, c grows at every level, until tanh(c) is ±1 and the root's h says little about its leaves.
"""

import runpy
from pathlib import Path

import numpy as np

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
merge, unmerge, splits, sigmoid = (lesson[n] for n in ("merge", "unmerge", "splits", "sigmoid"))
leaves = np.random.default_rng(0).normal(0, 0.5, (256, 2, 16))


def measure(bias):
    """The share that a cell of the chain keeps, and the size of c at the tree's root."""
    # The lesson's forward pass squashes i, fL and fR together. Its backward pass needs no change.
    added = np.array([[0], [bias], [bias]])
    merge.__globals__["sigmoid"] = lambda s: sigmoid(s + added if s.ndim == 2 else s)
    cells, size = unmerge(lesson["droot"], merge(leaves, splits["chain"])[1])[0]
    return size ** (1 / cells), abs(merge(leaves, splits["tree"])[0][1]).mean()


(kept, c), (kept_open, c_open) = measure(0), measure(2)
print(f"\nThe chain keeps {kept:.2f}, and now {kept_open:.2f}.")
print(f"The root's mean |c| was {c:.2f}, and is now {c_open:.2f}.")
assert kept < 0.7 and kept_open > 0.85
assert c < 1 and c_open > 2
