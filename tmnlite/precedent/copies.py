"""Noticing that the scene being watched is a copy of an earlier one, which then holds its future.

An exact copy is known from its first row, by the row's hash. One that has been rounded, or moved in
time, is known by its motion. A step's twin is the one remembered step that lies where it does, to
within its precision. Twins occur by chance, but then at any time. In a copy, many of the latest
steps have twins, and all are older by the same amount.
"""

from collections.abc import Callable

import numpy as np

from tmnlite.arrays import Array
from tmnlite.precedent.columns import Columns

VOTERS = 512  # the latest steps, or those of the latest horizon if they are more
FEWEST, SHARE = 3, 0.15  # of them that must agree; in the share, each counts by its length
UNASKED = -1.0  # in place of a twin's age, which is NaN if there is none


class Copies:
    def __init__(self, dimensions: int, horizon: int, capacity: int) -> None:
        self.horizon, self.capacity = horizon, capacity
        self.hashes = Columns(hash=np.int64)  # of this scene's rows
        self.earlier = Columns(pair=(np.int64, 2))  # earlier rows', and their scenes
        self.scene_of: dict[int, int] = {}  # the same, to look up
        self.steps = Columns(  # this scene's latest, in the order in which they were known
            position=(float, dimensions),
            velocity=(float, dimensions),
            precision=float,
            clock=float,
            known=float,
            twin=(float, 3),  # its age in whole steps, its scene, and when that copy ends
        )

    def add_steps(self, lately: Array, row: Array, **columns: Array) -> None:
        """`lately` is each one's last four positions, (n, 4, D), and `row` its row's own."""
        # Rounding to so many decimals moves a point by up to 0.71 of the last place.
        places = 10.0 ** -np.arange(4)
        digits = row[:, :2, None] / places
        rounding = 0.75 * np.max(places * (abs(digits - digits.round()) < 1e-3).all(axis=1), axis=1)
        # Other small changes show against the jitter, which no second agent would share.
        jitter = np.linalg.norm(np.diff(lately[..., :2], 3, axis=1)[:, 0], axis=1)
        speed = np.linalg.norm(columns["velocity"][:, :2], axis=1)
        precision = np.maximum(rounding, 0.15 * jitter).clip(1e-3 * speed, 0.25 * speed)
        twin = np.full((len(row), 3), UNASKED)
        self.steps.append(**columns, position=lately[:, -1], precision=precision, twin=twin)

    def forget(self, clock: float) -> None:
        """Drop what no reader from this clock on will need."""
        self.steps.forget(int(self._voters(np.array([clock]))[0][0]))
        self.hashes.forget(max(len(self.hashes) - self.capacity, 0))

    def end_scene(self, scene: int) -> None:
        fresh = list(set(self.hashes["hash"][-self.capacity :].tolist()).difference(self.scene_of))
        self.scene_of.update(dict.fromkeys(fresh, scene))
        self.earlier.append(pair=np.column_stack([fresh, np.full(len(fresh), scene)]))
        if len(self.earlier) > 3 * self.capacity:
            self.earlier.forget(len(self.earlier) - 2 * self.capacity)
            self.scene_of = dict(self.earlier["pair"].tolist())
        for table in (self.hashes, self.steps):
            table.forget(len(table))

    def originals(
        self, row_hash: Array, clock: Array, scene: int, twins: Callable[[Array], Array]
    ) -> Array:
        """(n,) the scene that each reader is a copy from, or else this `scene`.

        `twins(steps)` looks for the twins of some steps.
        """
        original = np.array([self.scene_of.get(one, scene) for one in row_hash.tolist()], np.int64)
        if not len(self.steps) or (original < scene).all():
            return original
        first, stop = self._voters(clock)
        steps = self.steps[first[0] : stop[-1]]
        if (new := steps["twin"][:, 0] == UNASKED).any():
            steps["twin"][new] = twins(steps[new])

        def totals(values: Array) -> Array:
            """(n,) over each reader's voters."""
            sums = np.append(0, np.cumsum(values))
            return sums[stop - first[0]] - sums[first - first[0]]

        age, length = steps["twin"][:, 0], np.linalg.norm(steps["velocity"], axis=1)
        ages, votes = np.unique(age[age >= 0], return_counts=True)
        for agrees in (age == one for one in ages[votes >= FEWEST]):
            won = (totals(agrees) >= FEWEST) & (totals(agrees * length) >= SHARE * totals(length))
            _, copied, until = steps["twin"][agrees].min(axis=0)
            won &= clock < until  # rows that go on from there are new
            original[won] = np.minimum(original[won], copied)
        return original

    def _voters(self, clock: Array) -> tuple[Array, Array]:
        """The first and the stop of the steps that vote at each clock."""
        known = self.steps["known"]
        stop = known.searchsorted(clock)
        since = known[np.maximum(stop - VOTERS, 0)] if len(known) else clock
        return known.searchsorted(np.minimum(since, clock - self.horizon)), stop
