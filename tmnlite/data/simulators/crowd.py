"""People who meet in a station's passage, avoid each other, and keep to a side that changes.

A few people come in at each end, not all at once, so they may meet anywhere near the middle. Each
steps aside for those who are about to be in the way. Signs say whether to keep left or right, and
now and then they are turned round. That is the hidden regime: nothing in a group's motion shows it
until two of them come near each other, but the tracks of earlier groups do.

People also repel each other by a social force (after Helbing and Molnár, 1995). Units are metres
and seconds.
"""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array

GROUPS = 250
STEP, SUBSTEPS = 0.4, 4
STEPS = 70  # from one group to the next; by then the passage has long been empty
SWITCH = 0.03  # the chance that the signs change between two groups
END, WIDTH = 9.0, 2.0  # the passage runs from x = -END to END, and its doors are this wide
PLACES = 6  # for people in a group; even ones walk east
RELAXATION, PUSH, RANGE = 0.6, 3.0, 0.4  # s, m/s², m
SIGHT, SIDESTEP = 5.0, 0.8  # m, and m/s
JOSTLE = 0.02  # m/s of random change in a second


def simulate(count: int = GROUPS, seed: int = 0) -> tuple[pd.DataFrame, None]:
    """The track table of `count` groups, one after another in one scene."""
    rng = np.random.default_rng(seed)
    position = walk(signs(count, rng), rng)
    group, step, place = np.nonzero(~np.isnan(position[..., 0]))
    x, y = position[group, step, place].T
    time = np.round((group * STEPS + step) * STEP, 1)
    return pd.DataFrame({"time": time, "id": group * PLACES + place, "x": x, "y": y}), None


def signs(count: int, rng: np.random.Generator) -> Array:
    """(count,) what each group is told: 1 to keep left, and -1 to keep right."""
    return rng.choice([-1, 1]) * np.where(rng.random(count) < SWITCH, -1, 1).cumprod()


def walk(sign: Array, rng: np.random.Generator) -> Array:
    """(groups, STEPS, PLACES, 2) positions, which are NaN for those who are not in the passage."""
    shape, dt = (len(sign), PLACES), STEP / SUBSTEPS
    east = np.resize([1.0, -1.0], PLACES)  # the way that each is going
    side = sign[:, None] * east  # the sign of y on the side that each keeps to
    comes = (np.arange(PLACES) < 2) | (rng.random(shape) < 0.5)
    pace = rng.uniform(1.1, 1.4, shape)
    late = rng.uniform(0, 4, shape) + np.tile(rng.uniform(0, 4, (len(sign), 2)), PLACES // 2)  # m
    p = np.stack([-east * (END + late), rng.uniform(-WIDTH / 2, WIDTH / 2, shape)], axis=-1)
    u = np.stack([east * pace, 0 * pace], axis=-1)

    position = np.empty((len(sign), STEPS, PLACES, 2))
    for t in range(STEPS):
        position[:, t] = np.where((comes & (abs(p[..., 0]) < END))[..., None], p, np.nan)
        for _ in range(SUBSTEPS):
            to = p[:, None] - p[:, :, None]  # (groups, i, j, 2) from i to j
            wish = np.stack([east * pace, side * _sidestep(to, east, side, comes)], axis=-1)
            u += dt * ((wish - u) / RELAXATION + _push(to, comes))
            u += JOSTLE * np.sqrt(dt) * rng.normal(size=u.shape)
            p += dt * u
    return position


def _sidestep(to: Array, east: Array, side: Array, comes: Array) -> Array:
    """How fast each wants to move to its side, for those who come the other way."""
    ahead = to[..., 0] * east[:, None]
    near = np.clip(np.minimum(SIGHT - ahead, ahead), 0, 1)  # from SIGHT until they have passed
    # Someone a little to my own side is most in the way, and someone far to either is not.
    in_the_way = np.exp(-(((to[..., 1] * side[..., None] - 0.5) / 1.5) ** 2))
    oncoming = (east != east[:, None]) & comes[:, None]
    return SIDESTEP * np.tanh((near * in_the_way * oncoming).sum(axis=2))


def _push(to: Array, comes: Array) -> Array:
    """Each person's acceleration away from the others."""
    distance = np.sqrt(np.vecdot(to, to) + 0.01)
    strength = PUSH * np.exp(-distance / RANGE) / distance * comes[:, None]
    return -(strength[..., None] * to).sum(axis=2)
