"""Streams of traffic whose forecast needs a long memory.

Tracks leave a centre one at a time, each along one of several streams, drawn at random. After six
straight steps a track bends left or right, as its stream now does. A stream changes sides at one
in twenty of its tracks. So nothing in a track's first half tells its second. The last track of the
same stream does, and that lies about as many tracks back as there are streams.
"""

import numpy as np
import pandas as pd

from tmnlite.settings import number

TRACKS, STRAIGHT, BENT = 6000, 6, 6
PAUSE = 8  # steps between two tracks: enough for the first to be known to have ended
FLIP, TURN, NOISE = 0.05, 0.28, 0.02  # a chance; radians a step; of a step's length


def simulate(count: int = TRACKS, seed: int = 0, streams: int = 12) -> tuple[pd.DataFrame, None]:
    """The track table of `count` tracks. Stream s leaves at s / `streams` of a full turn."""
    streams = number("streams", streams, int, 1, 360)
    rng, step = np.random.default_rng(seed), np.arange(STRAIGHT + BENT)
    stream = rng.integers(streams, size=count)
    flips = pd.Series(np.where(rng.random(count) < FLIP, -1, 1))
    side = rng.choice([-1, 1], streams)[stream] * flips.groupby(stream).cumprod().to_numpy()
    bend = TURN * np.maximum(step - STRAIGHT + 1, 0)
    heading = 2 * np.pi * stream[:, None] / streams + side[:, None] * bend  # (tracks, steps)
    x, y = np.cumsum([np.cos(heading), np.sin(heading)], axis=2)
    x, y = rng.normal([x, y], NOISE)
    track = np.arange(count)[:, None] + 0 * step
    columns = {"time": track * (len(step) + PAUSE) + step, "id": track, "x": x, "y": y}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}), None
