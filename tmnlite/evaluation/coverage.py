"""How often regions held the truth, and how large they were."""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.models import regions
from tmnlite.models.calibration import Thresholds
from tmnlite.models.modes import Modes

SETTLING = 2  # steps after a window's last, by which every row behind its truth has come
DISC_PAIRS = 3_000_000  # windows x K²; beyond that, areas are measured on a sample of the windows


class Coverage:
    """Running totals for the regions of one forecaster, for each group of windows."""

    def __init__(
        self, thresholds: Thresholds, group: Array, moment: Array, apart: Array, groups: int
    ) -> None:
        """Each array has a value for each window. Those `apart` may serve as outcomes."""
        self.thresholds, self.group, self.moment, self.apart = thresholds, group, moment, apart
        self.horizon = thresholds.shape[0]
        self.held, self.area = np.zeros((2, groups, self.horizon))
        self.windows, self.measured = np.zeros((2, groups), np.int64)
        self.covered = np.full(len(group), np.nan)  # the share of each window's steps

    def add(self, part: slice, modes: Modes, truth: Array) -> Array:
        """Count the next windows. Returns their thresholds."""
        scores, moment, group = regions.scores(modes, truth), self.moment[part], self.group[part]
        if not self.thresholds.saved:
            apart = self.apart[part]
            self.thresholds.add(scores[apart], moment[apart] + self.horizon + SETTLING)
        threshold = self.thresholds.at(moment)
        known = ~np.isnan(threshold[:, 0, 0])
        under = scores <= threshold
        inside = under[..., 0] & under[..., -1]  # (n, horizon)
        self.covered[part] = np.where(known, inside.mean(axis=1), np.nan)
        _add_by_group(self.held, self.windows, group[known], inside[known])

        every = len(self.group) * (modes.probability.shape[1] ** 2 - 1) // DISC_PAIRS + 1
        some = known & (np.arange(part.start, part.stop) % every == 0)
        radius = regions.reach(modes.of(some), threshold[some])[..., 0]
        area = regions.area(modes.centre[some], radius)
        _add_by_group(self.area, self.measured, group[some], area)
        return threshold

    def means(self, groups: slice) -> dict[str, Any] | None:
        """None if no window had a region."""
        windows, measured = self.windows[groups].sum(), self.measured[groups].sum()
        if not windows:
            return None
        area = (self.area[groups].sum(axis=0) / measured).tolist() if measured else None
        return {
            "level": self.thresholds.level,
            "windows": int(windows),
            "coverage_by_step": (self.held[groups].sum(axis=0) / windows).tolist(),
            "area_by_step": area,
        }


def _add_by_group(totals: Array, counts: Array, group: Array, values: Array) -> None:
    met, which = np.unique(group, return_inverse=True)
    totals[met] += (which == np.arange(len(met))[:, None]).astype(float) @ values
    counts[met] += np.bincount(which)
