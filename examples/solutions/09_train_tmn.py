"""Lesson 9's exercise: a memory of departures alone.

They do. Departures use the same runway as arrivals, and the encoder has learnt to put the way that
it is used into a leaf, whichever kind of flight that leaf holds.
"""

import runpy
from pathlib import Path

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
test, flights, runway, SLOTS = (lesson[name] for name in ("test", "flights", "runway", "SLOTS"))

departing = (flights[:, 0, 2] < 1)[test.agent]
print()
for first in (lesson["change"] - SLOTS, lesson["change"]):
    history = test.select(departing & (first <= test.agent) & (test.agent < first + SLOTS))
    path = lesson["tmn"].predict(lesson["seen"], history=history).position[0]
    print(
        f"After {len(history.ids)} {'east' if runway[first] else 'west'}bound departures, the "
        f"arrival is forecast at a mean x of {path[:, 0].mean():.1f} km."
    )
    assert (path[:, 0].mean() < 0) == runway[first]  # to roll east, swing out to the west
