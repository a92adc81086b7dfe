"""Three particles in a plane (Graber and Schwing, 2020). Two move straight, and push the third.

Within a distance d < 1 of either, the third's velocity gains 0.05 (1 - d) away from it. Then all
move. An edge of type 1 at time t marks a push that led into step t.
"""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array

SCENES, STEPS = 100, 50
PUSH = 0.05


def simulate(count: int = SCENES, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The track table and the edge table of `count` scenes."""
    low = [[-2, -2, 0.05, 0.05], [1, 1, -0.1, -0.1], [-1, -1, -0.05, -0.05]]
    high = [[-1, -1, 0.1, 0.1], [2, 2, -0.05, -0.05], [1, 1, 0.05, 0.05]]
    state = np.empty((count, STEPS, 3, 4))  # x, y, vx, vy
    state[:, 0] = np.random.default_rng(seed).uniform(low, high, (count, 3, 4))
    pushed = np.zeros((count, STEPS, 2), bool)
    _run(state, pushed)
    scene, time, sender = np.nonzero(pushed)
    edges = {"scene": scene, "time": time, "sender": sender, "receiver": 2, "type": 1}
    return track_table(state), pd.DataFrame(edges)


def _run(state: Array, pushed: Array) -> None:
    """Fills every step from the first."""
    for t in range(1, state.shape[1]):
        p, u = np.split(state[:, t - 1].copy(), 2, axis=2)
        for sender in range(2):
            away = p[:, 2] - p[:, sender]
            d = np.linalg.norm(away, axis=1, keepdims=True)
            pushed[:, t, sender] = d[:, 0] < 1
            u[:, 2] += PUSH * np.maximum(1 - d, 0) * away / d
        state[:, t] = np.dstack([p + u, u])


def track_table(state: Array) -> pd.DataFrame:
    """`state` is (scenes, steps, agents, 2 D): positions, then velocities."""
    scene, time, agent = np.indices(state.shape[:3]).reshape(3, -1)
    axes = "xyz"[: state.shape[3] // 2]
    names = [*axes, *(f"v{axis}" for axis in axes)]
    values = dict(zip(names, state.reshape(-1, len(names)).T, strict=True))
    return pd.DataFrame({"scene": scene, "time": time, "id": agent, **values})
