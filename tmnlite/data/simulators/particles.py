"""Three particles in a plane (Graber and Schwing, 2020). Two move straight, and push the third.

Within a distance d < 1 of either, the third's velocity gains 0.05 (1 - d) away from it. Then all
move. An edge of type 1 at time t marks a push that led into step t.
"""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.simulators.tables import track_table
from tmnlite.fast.jit import kernel

SCENES, STEPS = 100, 50
PUSH = 0.05


def simulate(count: int | None = None, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The track table and the edge table of `count` scenes."""
    count = SCENES if count is None else count
    low = [[-2, -2, 0.05, 0.05], [1, 1, -0.1, -0.1], [-1, -1, -0.05, -0.05]]
    high = [[-1, -1, 0.1, 0.1], [2, 2, -0.05, -0.05], [1, 1, 0.05, 0.05]]
    state = np.empty((count, STEPS, 3, 4))  # x, y, vx, vy
    state[:, 0] = np.random.default_rng(seed).uniform(low, high, (count, 3, 4))
    pushed = np.zeros((count, STEPS, 2), bool)
    _run(state, pushed)
    scene, time, sender = np.nonzero(pushed)
    edges = {"scene": scene, "time": time, "sender": sender, "receiver": 2, "type": 1}
    return track_table(state), pd.DataFrame(edges)


@kernel
def _run(state: Array, pushed: Array) -> None:
    for scene in range(len(state)):
        for t in range(1, state.shape[1]):
            was, now = state[scene, t - 1], state[scene, t]
            for i in range(3):
                now[i, 2], now[i, 3] = was[i, 2], was[i, 3]
            for j in range(2):
                x, y = was[2, 0] - was[j, 0], was[2, 1] - was[j, 1]
                distance = np.sqrt(x * x + y * y)
                if 0 < distance < 1:
                    pushed[scene, t, j] = True
                    now[2, 2] += PUSH * (1 - distance) * x / distance
                    now[2, 3] += PUSH * (1 - distance) * y / distance
            for i in range(3):
                now[i, 0], now[i, 1] = was[i, 0] + now[i, 2], was[i, 1] + now[i, 3]
