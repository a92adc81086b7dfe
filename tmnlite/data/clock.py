"""Times: frame numbers, seconds or dates, all held as float64, and the step between them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import tzinfo
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from tmnlite.errors import InputError

STEP_SAMPLE = 1_000_000  # rows that settle the step


@dataclass(frozen=True)
class Clock:
    """How the data wrote its times, so that results are written the same way.

    Dates are held as seconds since 1970, and durations (h:mm:ss) as seconds.
    """

    kind: Literal["number", "date", "duration"] = "number"
    zone: tzinfo | None = None

    def parse(self, value: Any) -> float:
        """One time, as a user gives it, on this clock. A date with no zone is in the data's."""
        try:
            if self.kind == "number" or isinstance(value, Real):
                time = float(value)
            elif self.kind == "duration":
                time = pd.Timedelta(str(value)) / pd.Timedelta(seconds=1)
            else:
                date = pd.to_datetime(value, format="ISO8601")
                time = (date if date.tzinfo else date.tz_localize(self.zone)).timestamp()
        except (AttributeError, TypeError, ValueError, OverflowError):
            time = np.nan
        if not np.isfinite(time):
            example = {"number": "120", "date": "2024-03-01T12:00:00", "duration": "12:00:00"}
            raise InputError(
                f"{value!r} is not a time like the data's; write it as {example[self.kind]}"
            )
        return time

    def restore(self, time: np.ndarray) -> Any:
        """Times as the column of a table."""
        time = np.asarray(time, dtype=np.float64)
        if self.kind == "number":
            whole = np.all((time == np.rint(time)) & (np.abs(time) < 2.0**63))
            return time.astype(np.int64) if whole else time
        microseconds = np.rint(time * 1e6).astype(np.int64)
        if self.kind == "duration":
            return pd.to_timedelta(microseconds, unit="us")
        dates = pd.to_datetime(microseconds, unit="us")
        return dates if self.zone is None else dates.tz_localize("UTC").tz_convert(self.zone)


def _share_of_multiples(intervals: np.ndarray, step: float, tolerance: float) -> float:
    multiples = intervals / step
    return float(np.mean(np.abs(multiples - np.rint(multiples)) < tolerance))


def infer_step(time: np.ndarray, start: np.ndarray) -> float:
    """The usual interval between an agent's rows, through gaps, jitter and rounded times."""
    intervals = np.diff(time[:STEP_SAMPLE])
    intervals[start[(start > 0) & (start <= len(intervals))] - 1] = np.nan  # between two agents
    within = intervals[intervals > 0]
    if len(within) == 0:
        return 1.0
    # The median, unless so many frames are missing that it is a multiple of a shorter interval.
    short, usual = np.quantile(within, [0.2, 0.5], method="lower")
    if _share_of_multiples(within, short, 0.1) > 0.95:
        usual = short
    elif _share_of_multiples(within, usual, 0.2) < 0.7:
        # No regular clock. Lengthen the step until few intervals would count as a missing row.
        covering = np.quantile(within[within < 10 * usual], 0.95) / 1.75
        if covering > usual:
            return float(f"{covering:.1e}")
    near = np.abs(intervals - usual) < 0.45 * usual
    mean = float(intervals[near].mean())
    # Jitter cancels along an unbroken run of intervals, so only the runs' ends blur the mean.
    runs = np.count_nonzero(np.diff(near, prepend=False) & near)
    doubt = 3 * intervals[near].std() * np.sqrt(runs) / near.sum() + 1e-12 * mean
    # The simplest value within that doubt, as an interval (0.4) or as a rate (1/30).
    for digits in range(12):
        for step in (float(f"{mean:.{digits}e}"), 1 / float(f"{1 / mean:.{digits}e}")):
            if abs(step - mean) <= doubt and (mean < 1 or step == float(f"{step:.{digits}e}")):
                return step
    return mean
