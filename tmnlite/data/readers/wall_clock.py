"""Where a wall clock goes back though time does not: at midnight, and when summer time ends."""

import numpy as np
import pandas as pd

from tmnlite.data.readers.rows import Rows, owners
from tmnlite.errors import InputError

HOUR, DAY = 3600, 86400


def unwind(rows: Rows) -> None:
    """Make the times run on through either."""
    if rows.clock.kind == "duration":
        _past_midnight(rows)
    elif rows.clock.kind == "date" and rows.clock.zone is None:
        _past_summer(rows)


def _steps(time: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """The time since the owner's row before, in the file's order. NaN at its first."""
    return pd.Series(time).groupby(owner).diff().to_numpy()


def _past_midnight(rows: Rows) -> None:
    time = rows.frame["time"].to_numpy(copy=True)
    known = ~np.isnan(time)
    written, owner = time[known], owners(rows.frame)[known]
    if (np.diff(written) >= 0).all() or written.max() >= DAY:
        return
    days = np.rint((np.unwrap(written, period=DAY) - written) / DAY)
    unwound = written + DAY * (days - days.min())
    # Either it puts the agents' rows in order, or it shows them to cluster around midnight.
    was, now = (np.sum(_steps(one, owner) < 0) for one in (written, unwound))
    if now < was <= len(written) / 4 + 1 or np.ptp(unwound) < np.ptp(written) / 2:
        time[known] = unwound
        rows.frame = rows.frame.assign(time=time)
        rows.notes.append("the times of day pass midnight, so the later ones count as the next day")


def _past_summer(rows: Rows) -> None:
    """Clocks go back in spring or autumn, on a Sunday between midnight and four."""
    time = rows.frame["time"].to_numpy()
    night = np.flatnonzero((time - 3 * DAY + HOUR) % (7 * DAY) < 5 * HOUR)  # 1970 began on Thursday
    months = pd.to_datetime(time[night], unit="s").month
    night = night[np.isin(months, (3, 4, 9, 10, 11))]
    if len(night) == 0:
        return
    shift, owner = np.zeros(len(time)), owners(rows.frame)
    # A file in order of time shows the change even for agents that do not span it.
    stream = owner if np.sum(np.diff(time[night]) < 0) > len(set(time[night] // DAY)) else 0 * owner
    steps = _steps(time, stream)
    usual = np.nanmedian(np.append(np.abs(_steps(time, owner)), 0))
    back = (steps > -HOUR) & (steps <= 0) & (steps + HOUR < max(2 * usual, 60))
    back &= (time // HOUR == (time - steps) // HOUR) & ((steps < 0) | (usual == HOUR))
    back[np.setdiff1d(np.flatnonzero(back), night)] = False
    if np.sum(steps < 0) > 2 * back.sum() + len(time) / 100:  # the rows are in no order
        back[:] = False
    for hour in np.unique(time[back] // HOUR) * HOUR:
        within = (hour <= time) & (time < hour + HOUR)
        again = pd.Series(back & within).groupby(stream).cummax().to_numpy()
        newcomer = pd.Series(time).groupby(stream).transform("min").to_numpy() >= hour
        stays = pd.Series(time).groupby(stream).transform("max").to_numpy() >= hour + HOUR
        turns = np.isin(stream, stream[back & within])
        shift += HOUR * ((time >= hour + HOUR) | (within & (again | (newcomer & stays & ~turns))))
        rows.notes.append(
            f"the hour from {pd.Timestamp(hour, unit='s')} comes twice, as when summer time ends; "
            "later times are moved on by an hour, so that they stay on the first row's clock"
        )
    rows.frame = rows.frame.assign(time=time + shift)
    if not back.any():
        _check_no_hour_repeats(rows.frame, night)


def _check_no_hour_repeats(frame: pd.DataFrame, night: np.ndarray) -> None:
    """Once sorted by their times, the rows of the two hours cannot be told apart."""

    def clashes(part: pd.DataFrame) -> pd.Series:
        part = part.filter(["scene", "id", "time", "x", "y", "latitude", "longitude"])
        part = part.dropna().drop_duplicates()
        return part["time"][part.filter(["scene", "id", "time"]).duplicated()]

    hours = (clashes(frame.iloc[night]) // HOUR).value_counts()
    if len(hours) and hours.iloc[0] >= max(2, 0.9 * len(clashes(frame))):
        raise InputError(
            f"the hour from {pd.Timestamp(hours.index[0] * HOUR, unit='s')} comes twice, as when "
            "summer time ends; keep the rows in the order of recording, or give the times in UTC"
        )
