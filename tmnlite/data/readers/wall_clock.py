"""Where a wall clock goes back though time does not: at midnight, and when summer time ends."""

import numpy as np
import pandas as pd

from tmnlite.data.readers.rows import Rows, owners
from tmnlite.errors import InputError

HOUR, DAY = 3600, 86400


def unwind(rows: Rows) -> None:
    """Make the times run on through either."""
    frame, shift = rows.frame, None
    if rows.clock.kind == "duration":
        shift = _past_midnight(frame["time"].to_numpy(), owners(frame), rows.notes)
    elif rows.clock.kind == "date" and rows.clock.zone is None:
        shift = _past_summer(frame, rows.notes)
    if shift is not None:
        clocks = frame.filter(["time", "position_time"])
        rows.frame = frame.assign(**{name: time + shift for name, time in clocks.items()})


def _steps(time: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """The time since the owner's row before, in the file's order. NaN at its first."""
    return pd.Series(time).groupby(owner).diff().to_numpy()


def _past_midnight(time: np.ndarray, owner: np.ndarray, notes: list[str]) -> np.ndarray | None:
    written = pd.Series(time).ffill().bfill().to_numpy()
    if not (np.diff(written) < 0).any() or written.max() >= DAY:
        return None
    days = np.rint((np.unwrap(written, period=DAY) - written) / DAY)
    shift = DAY * (days - days.min())
    # Either it puts the agents' rows in order, or it shows them to cluster around midnight.
    was, now = (np.sum(_steps(one, owner) < 0) for one in (time, time + shift))
    if not (now < was <= len(time) / 4 + 1 or np.ptp(written + shift) < np.ptp(written) / 2):
        return None
    notes.append("the times of day pass midnight, so the later ones count as the next day")
    return shift


def _past_summer(frame: pd.DataFrame, notes: list[str]) -> np.ndarray | None:
    """Clocks go back in spring or autumn, between 23:00 on a Saturday and 04:00 on the Sunday."""
    time = frame["time"].to_numpy()
    night = (time - 3 * DAY + HOUR) % (7 * DAY) < 5 * HOUR  # 1970 began on a Thursday
    night[night] = np.isin(pd.to_datetime(time[night], unit="s").month, (3, 4, 9, 10, 11))
    if not night.any():
        return None
    owner = owners(frame)
    steps = _steps(time, owner)
    usual = np.nanmedian(np.append(np.abs(steps), HOUR))
    # The clock goes back within one hour, and an hour more would make it an ordinary step.
    back = night & (time // HOUR == (time - steps) // HOUR) & (steps + HOUR < max(2 * usual, 60))
    back &= (steps < 0) | ((steps == 0) & (usual == HOUR))
    if not back.any() or np.sum(steps < 0) > 2 * back.sum() + len(time) / 100:  # in no order
        _check_no_hour_repeats(frame, night)
        return None
    shift = np.zeros(len(time))
    for hour in np.unique(time[back] // HOUR) * HOUR:
        within = (hour <= time) & (time < hour + HOUR)
        again = time >= hour + HOUR
        if (falls := np.diff(time[within], prepend=hour) < 0).sum() == 1:  # the file is in order
            again[within] = falls.cumsum() > 0
        else:  # after the agent's own step back; or it has none, and only begins in this hour
            own = pd.DataFrame({"back": back & within, "time": time}).groupby(owner)
            begins = own["time"].transform("min").ge(hour) & ~own["back"].transform("any")
            again |= own["back"].cummax() | (begins & own["time"].transform("max").ge(hour + HOUR))
        shift += HOUR * np.asarray(again)
        notes.append(
            f"{_twice(hour)}; later times move on an hour, to stay on the first row's clock"
        )
    return shift


def _twice(hour: float) -> str:
    return f"the hour from {pd.Timestamp(hour, unit='s')} comes twice, as when summer time ends"


def _check_no_hour_repeats(frame: pd.DataFrame, night: np.ndarray) -> None:
    """Once sorted by their times, the rows of the two hours cannot be told apart."""
    hour = frame["time"] // HOUR
    near = frame[hour.isin(np.add.outer(hour[night].unique(), [-1, 0, 1]).ravel())]
    near = near.filter(["scene", "id", "time", "x", "y", "latitude", "longitude"]).drop_duplicates()
    clash = near.filter(["scene", "id", "time"]).duplicated()
    share = clash.groupby(near["time"] // HOUR).mean()  # of rows in a second place
    if len(share) > 1 and share.max() > 0.25 and share.drop(share.idxmax()).max() < 0.025:
        remedy = "keep the rows in the order of recording, or give the times in UTC"
        raise InputError(f"{_twice(share.idxmax() * HOUR)}; {remedy}")
