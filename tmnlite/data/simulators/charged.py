"""Five charged unit masses in 3D, with no walls (after Kipf et al., 2018).

The force on i from j is q_i q_j r / |r|³ with r = p_i - p_j. Each component of the total is
clipped at 100, as in the published data. Leapfrog steps of 0.001 are sampled every 100.
Edges hold for the whole scene: type 1 repels, and type 2 attracts.
"""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.simulators.particles import track_table
from tmnlite.fast.jit import kernel

SCENES, STEPS, PARTICLES = 1000, 69, 5  # 49 steps to observe and 20 to forecast
DT, SUBSTEPS, STRONGEST, SPEED = 0.001, 100, 100.0, 0.5


def simulate(count: int = SCENES, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The track table and the edge table of `count` scenes."""
    draws = np.random.default_rng(seed).normal(size=(count, PARTICLES, 7))
    position, direction, charge = draws[..., :3], draws[..., 3:6], np.copysign(1, draws[..., 6])
    velocity = SPEED * direction / np.linalg.norm(direction, axis=2, keepdims=True)
    state = np.empty((count, STEPS, PARTICLES, 6))
    _run(position.copy(), velocity, charge, state)

    scene, sender, receiver = np.nonzero(np.tile(1 - np.eye(PARTICLES), (count, 1, 1)))
    kind = np.where(charge[scene, sender] == charge[scene, receiver], 1, 2)
    edges = {"scene": scene, "sender": sender, "receiver": receiver, "type": kind}
    return track_table(state), pd.DataFrame(edges)


@kernel
def _run(position: Array, velocity: Array, charge: Array, state: Array) -> None:
    force = np.empty((PARTICLES, 3))
    for scene in range(len(state)):
        p, v = position[scene], velocity[scene]
        for tick in range(state.shape[1] * SUBSTEPS):
            _forces(p, charge[scene], force)
            for i in range(PARTICLES):
                for d in range(3):
                    v[i, d] += DT * min(max(force[i, d], -STRONGEST), STRONGEST)
                    p[i, d] += DT * v[i, d]
                    state[scene, tick // SUBSTEPS, i, d] = p[i, d]  # the last of each 100 stays
                    state[scene, tick // SUBSTEPS, i, 3 + d] = v[i, d]


@kernel
def _forces(p: Array, charge: Array, force: Array) -> None:
    for i in range(PARTICLES):
        force[i, 0] = force[i, 1] = force[i, 2] = 0.0
        for j in range(i):
            square = 0.0
            for d in range(3):
                square += (p[i, d] - p[j, d]) * (p[i, d] - p[j, d])
            strength = charge[i] * charge[j] / (square * np.sqrt(square))
            for d in range(3):
                force[i, d] += strength * (p[i, d] - p[j, d])
                force[j, d] -= strength * (p[i, d] - p[j, d])
