"""Lesson 16's exercise: tracks that break off at random.

They agree. Whole windows are then a fair sample of all the windows from the same place and time, so
leaving the others out only costs data. The fault is not that futures are missing, but that whether
one is missing depends on what it was.
"""

from pathlib import Path

import numpy as np

text = (Path(__file__).parents[1] / Path(__file__).name).read_text("utf-8")
lesson = {}
exec(text[: text.index("# %% Two models")], lesson)

x, _ = lesson["corridor"](5000)
place, speed, way, _ = lesson["windows"](x, np.ones(x.shape, bool))
seen = np.random.default_rng(0).geometric(0.1, (len(way), 1)) >= lesson["AHEAD"]
forecast = speed[:, None] * lesson["AHEAD"]
scores = {
    name: lesson["score"](forecast, way, mask(seen)) for name, mask in lesson["MASKS"].items()
}
print(f"{seen.all(axis=1).mean():.0%} of the windows are whole. Constant velocity has")
for name, error in scores.items():
    print(f"  {name:15}{error:.3f}")
np.testing.assert_allclose(list(scores.values()), scores["everyone"], rtol=0.05)
