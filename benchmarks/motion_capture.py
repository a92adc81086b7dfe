"""CMU's subject 35, 31 joints at 120 Hz: observe 50 frames, and forecast 48.

It reads 35.asf and the trials' AMC files from $TMNLITE_DATA/raw/cmu_mocap_35.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

import tmnlite
from benchmarks import splits, tables
from benchmarks.mse_table import Experiment

MODELS = ["locs preset=body"]
PUBLISHED = {"LoCS": 0.320, "dNRI": 0.482}
WINDOW = 100  # test trials are cut into whole windows of so many frames
MOTION = Experiment(observe=50, steps=(1, 24, 48), minutes=5, published=PUBLISHED, stride=WINDOW)


def trials(numbers: Iterable[int], multiple: int = 1) -> tmnlite.Tracks:
    """Joints with z up, and backward differences as velocities, so without their first frame.

    Each trial is cut down to a `multiple` of frames.
    """
    folder = splits.folder("raw", "cmu_mocap_35")
    tracks = tmnlite.read([folder / f"35_{number:02}.amc" for number in numbers])
    position = np.roll(tracks.position, 1, axis=1)  # a rotation that takes y to z
    velocity = np.diff(position, axis=0, prepend=position[:1])
    frame = np.arange(len(position)) - tracks.start[tracks.agent]
    frames = ((np.diff(tracks.start) - 1) // multiple * multiple)[tracks.agent]
    return replace(tracks, position=position, velocity=velocity).select(
        (frame > 0) & (frame <= frames)
    )


if __name__ == "__main__":
    given = tables.options(__doc__, MODELS)
    MOTION.run(given, trials(range(1, 13)), trials(range(13, 17)), trials(range(28, 35), WINDOW))
