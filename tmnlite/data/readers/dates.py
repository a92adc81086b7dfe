"""A column of times: numbers, dates in their many spellings, or times of day."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tmnlite.data.clock import Clock
from tmnlite.data.readers.cells import NUMBER, filled, numbers, refuse
from tmnlite.errors import InputError

DIGITS = r"(?:19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d"  # 20240314120000
DURATION = r"(?:\d+ days? )?\d+:\d\d:\d\d(?:[.,]\d+)?"


def times(
    column: pd.Series, decimal: str | None = None, date_format: str | None = None
) -> tuple[np.ndarray, Clock]:
    """A column of numbers, dates or durations as float64, and the clock that writes it back."""
    if column.dtype.kind not in "Mm":
        is_number = column.dtype.kind in "fiu" and date_format is None
        sample = column.head(0) if is_number else filled(column.dropna().head(100))
        if sample.empty or (date_format is None and sample.str.fullmatch(NUMBER).any()):
            values = numbers(column, decimal, limit=9e18)
            if len(values) and re.fullmatch(DIGITS, f"{values[0]:.0f}"):
                text = pd.Series(values, column.index, name=column.name)
                return times(text.map("{:.0f}".format, na_action="ignore"), None, "%Y%m%d%H%M%S")
            return values, Clock()
        codes, _ = pd.factorize(column)
        distinct = column[~column.duplicated() & column.notna()]  # agents share their times
        parsed = _parse_times(filled(distinct), date_format).reindex(distinct.index)
        column = pd.Series(parsed.array.take(codes, allow_fill=True))
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(), Clock("duration")
    epoch = pd.Timestamp(0, unit="s", tz=None if column.dt.tz is None else "UTC")
    microseconds = (column.dt.as_unit("us") - epoch) / pd.Timedelta(microseconds=1)
    return microseconds.to_numpy() / 1e6, Clock("date", column.dt.tz)


def _parse_times(text: pd.Series, date_format: str | None) -> pd.Series:
    first = text.iloc[0]
    if re.search(r":\d\d,\d|[A-Z]{3}$", first):  # a decimal comma, or a zone by name
        text = text.str.replace(r"(:\d\d),", r"\1.", regex=True)
        text = text.str.replace(r" ?(UTC|GMT)$", "+00:00", regex=True)
    forms = [date_format] if date_format else _date_formats(text.iloc[0])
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
