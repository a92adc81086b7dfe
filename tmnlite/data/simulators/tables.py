"""Simulated states as a track table."""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array


def track_table(state: Array) -> pd.DataFrame:
    """`state` is (scenes, steps, agents, 2 D): positions, then velocities."""
    scene, time, agent = np.indices(state.shape[:3]).reshape(3, -1)
    axes = "xyz"[: state.shape[3] // 2]
    names = [*axes, *(f"v{axis}" for axis in axes)]
    values = dict(zip(names, state.reshape(-1, len(names)).T, strict=True))
    return pd.DataFrame({"scene": scene, "time": time, "id": agent, **values})
