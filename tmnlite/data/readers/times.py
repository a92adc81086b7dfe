"""A column of times: numbers, dates in their many spellings, or times of day.

A wall clock goes back at midnight and when summer time ends. `unwind` makes it run on.
"""

import re
import warnings
from functools import partial

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tmnlite.data.clock import Clock
from tmnlite.data.readers.cells import NUMBER, filled, numbers, refuse
from tmnlite.data.readers.rows import SAMPLE, Rows, owners
from tmnlite.errors import InputError

HOUR, DAY = 3600, 86400
PACKED = r"(?:18|19|20)\d\d[01]\d[0-3]\d(?:\d\d){0,3}"  # 20240314, to 20240314120000
SERIAL_1970, SERIAL_2100 = 25569, 73051  # spreadsheets count days
DURATION = r"(?:\d+ days? )?\d+:\d\d:\d\d(?:[.,]\d+)?"


def times(
    column: pd.Series, decimal: str | None = None, date_format: str | None = None, unit: str = ""
) -> tuple[np.ndarray, Clock]:
    """A column of numbers, dates or durations as float64, and the clock that writes it back.

    `unit` is what the table says of the column, such as "ms" or "dd/mm/yyyy".
    """
    if column.dtype.kind not in "Mm":
        is_number = column.dtype.kind in "fiu" and date_format is None
        sample = column.head(0) if is_number else filled(column.dropna().head(100))
        if sample.empty or (date_format is None and sample.str.fullmatch(NUMBER).any()):
            values = numbers(column, decimal, limit=9e18)
            column = _numbers_as_dates(pd.Series(values, name=column.name, copy=False))
            if column.dtype.kind != "M":
                return values, Clock.of_numbers(values, unit)
        else:
            codes, _ = pd.factorize(column)
            distinct = column[~column.duplicated() & column.notna()]  # agents share their times
            parsed = _parse_times(filled(distinct), date_format, unit).reindex(distinct.index)
            column = pd.Series(parsed.array.take(codes, allow_fill=True))
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(), Clock("duration")
    epoch = pd.Timestamp(0, unit="s", tz=None if column.dt.tz is None else "UTC")
    microseconds = (column.dt.as_unit("us") - epoch) / pd.Timedelta(microseconds=1)
    return microseconds.to_numpy() / 1e6, Clock("date", column.dt.tz)


def _numbers_as_dates(values: pd.Series) -> pd.Series:
    """Dates packed into digits, or counted in days by a spreadsheet. Other numbers as they are."""
    some = np.unique(values.head(SAMPLE).dropna())
    if len(some) and re.fullmatch(PACKED, digits := f"{some[-1]:.0f}") and not (some % 1).any():
        parse = partial(pd.to_datetime, format="%Y%m%d%H%M%S"[: len(digits) - 2], errors="coerce")
        if parse([f"{value:.0f}" for value in some[:1000]]).notna().mean() > 0.99:
            return parse(values.map("{:.0f}".format))
    if len(some) and SERIAL_1970 < some[0] <= some[-1] < SERIAL_2100:
        # As seconds, these times would be under 4 ms apart, and by no round number of them.
        usual = np.median(np.diff(some)) if len(some) > 1 else 1
        if "date" in str(values.name).lower() or (usual < 0.004 and round(usual * 1000, 2) % 1):
            seconds = (values.where(values.abs() < 1e5) - SERIAL_1970) * DAY
            return pd.to_datetime(seconds.round(0 if usual * DAY > 0.8 else 3), unit="s")
    return values


def _parse_times(text: pd.Series, date_format: str | None, unit: str) -> pd.Series:
    first = text.iloc[0]
    if re.search(r":\d\d,\d|[A-Z]{3}$", first):  # a decimal comma, or a zone by name
        text = text.str.replace(r"(:\d\d),", r"\1.", regex=True)
        text = text.str.replace(r" ?(UTC|GMT)$", "+00:00", regex=True)
    forms = [date_format] if date_format else _date_formats(text.iloc[0])
    if len(forms) > 1 and unit[:2] in ("dd", "mm"):
        forms = [form for form in forms if form[1] == unit[0]]
    if date_format is None and re.fullmatch(DURATION, first):
        readings = [pd.to_timedelta(text.where(text.str.fullmatch(DURATION)), errors="coerce")]
    else:
        readings = [_dates(text, form) for form in forms]
    best = max(readings, key=lambda reading: reading.count())
    if best.isna().any():
        refuse(text, best.isna(), "is not a time like the others; correct it or give --date-format")
    for other in readings:
        if other.notna().all() and (differs := other != best).any():
            choice = " or ".join(map(repr, forms))
            refuse(text, differs, f"may have day or month first; give --date-format {choice}")
    return best


def _date_formats(example: str) -> list[str]:
    """The formats that a date could have."""
    if re.match(r"\d{4}[-/]\d\d?[-/]\d\d?\b(?!.*[AP]M)|\d{4}-\d\d-\d\dT", example):
        return ["ISO8601"]
    # pandas recognises the day's part; the time of day is spelled out here.
    day, clock = re.split(r"(?=,? \d+:\d\d)|$", example, maxsplit=1)
    clock = re.sub(r"\d+:\d\d", "%I:%M" if "M" in clock.upper() else "%H:%M", clock, count=1)
    for written, code in [(r"[-+][\d:]+$|Z$", "%z"), (r":\d\d", ":%S"), (r"\.\d+", ".%f")]:
        clock = re.sub(written, code, clock)
    clock = re.sub("(?i)(?<!%)[AP]M", "%p", clock)
    if short := re.fullmatch(r"\d\d?([-/.])\d\d?\1(\d\d|\d{4})", day):
        mark, year = short[1], "%y" if len(short[2]) == 2 else "%Y"
        orders = ["%d.%m."] if mark == "." else [f"%m{mark}%d{mark}", f"%d{mark}%m{mark}"]
        return [order + year + clock for order in orders]
    with warnings.catch_warnings(action="ignore"):
        guess = guess_datetime_format(day[:40])
    return [guess + clock if guess else "ISO8601"]


def _dates(text: pd.Series, form: str) -> pd.Series:
    """Parse dates; where the offset changes, as with summer time, into the first one's zone."""
    try:
        dates = pd.to_datetime(text, format=form, errors="coerce", utc=True)
        zone = pd.to_datetime(text.head(1), format=form, errors="coerce").dt.tz
    except (ValueError, re.error) as error:
        raise InputError(f"column {text.name!r}: cannot read dates as {form!r}: {error}") from None
    zoned = text.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[-+][\d:]+)$")
    if zoned.nunique() > 1:
        refuse(text, zoned != zoned.iloc[0], "mixes dates with and without a zone; use one kind")
    return dates.dt.tz_convert(zone)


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
