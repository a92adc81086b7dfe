"""Times: frame numbers, seconds or dates, all held as float64, and the step between them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta, tzinfo
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from tmnlite.errors import InputError

STEP_SAMPLE = 1_000_000  # rows that settle the step
UNIX_TIMES = (9e8, 4.2e9)  # seconds, from 1998 to 2103


def is_duration(value: Any) -> bool:
    """Whether a value is a length of time, such as "20min", and not a plain number."""
    if isinstance(value, str):
        with suppress(ValueError):
            return not isinstance(float(value), float)
    return isinstance(value, str | timedelta | np.timedelta64)


def in_units(name: str, duration: Any, seconds: float | None = 1.0) -> float:
    """A duration in a unit of time that lasts so many `seconds`, if that is known."""
    length = np.nan
    with suppress(ValueError, OverflowError):
        length = pd.Timedelta(duration) / pd.Timedelta(seconds=1)
    if not length > 0:
        raise InputError(
            f"{name} must be a positive number, or a duration such as 20min, not {duration!r}"
        )
    if seconds is None:
        raise InputError(
            f"{name} is {duration}, but the data's times are numbers of no known unit; give {name} "
            "as a plain number, or state the unit in the column's name, as in time_s or time_ms"
        )
    return float(f"{length / seconds:.12g}")


@dataclass(frozen=True)
class Clock:
    """How the data wrote its times, so that results are written the same way.

    Dates are held as seconds since 1970, and durations (h:mm:ss) as seconds.
    """

    kind: Literal["number", "date", "duration"] = "number"
    zone: tzinfo | None = None
    unit: float | None = field(default=None, compare=False)  # of numbers, in seconds

    @staticmethod
    def of_numbers(time: np.ndarray, unit: str = "") -> Clock:
        """With the unit that is named, or else that which makes the numbers Unix times."""
        with suppress(ValueError):
            return Clock(unit=pd.Timedelta(1, unit or "none") / pd.Timedelta(seconds=1))
        late = pd.Series(time[:: len(time) // 1000 + 1]).quantile(0.9)
        unix = (u for u in (1, 1e-3, 1e-6, 1e-9) if UNIX_TIMES[0] < late * u < UNIX_TIMES[1])
        return Clock(unit=next(unix, None))

    @property
    def seconds(self) -> float | None:
        """How long one unit of time lasts, if that is known."""
        return self.unit if self.kind == "number" else 1.0

    def interval(self, name: str, value: Any) -> float:
        """A number or a duration, in this clock's unit."""
        return in_units(name, value, self.seconds) if is_duration(value) else float(value)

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
    """The step that most of an agent's intervals have, through gaps, jitter and rounded times."""
    intervals = np.diff(time[:STEP_SAMPLE])
    intervals[start[(start > 0) & (start <= len(intervals))] - 1] = np.nan  # between two agents
    within = intervals[intervals > 0]
    if len(within) == 0:
        return 1.0
    # The median, unless so many frames are missing that it is a multiple of a shorter interval.
    short, usual = np.quantile(within, [0.2, 0.5], method="lower")
    same = np.abs(intervals - usual) <= 0.01 * usual
    most = 2 * same.sum() > len(within)
    if not most and _share_of_multiples(within, short, 0.1) > 0.95:
        usual = short
    elif not most and _share_of_multiples(within, usual, 0.2) < 0.7:
        # No regular clock. Lengthen the step until few intervals would count as a missing row.
        covering = np.quantile(within[within < 10 * usual], 0.95) / 1.75
        if covering > usual:
            return float(f"{covering:.1e}")
    near = np.abs(intervals - usual) < 0.45 * usual
    # Rounded times give intervals near the usual one. So do extra rows, but beside shorter ones.
    if most and np.sum(near & ~same) <= 2 * np.sum(within < 0.55 * usual) + 0.05 * same.sum():
        near = same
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
