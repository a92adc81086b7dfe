"""Columns as pandas parsed them, turned into numbers, times and labels.

pandas has already converted every clean column. The rest is here: decimal commas, dates, and
the error that names a bad cell. A column's index holds its line numbers.
"""

import re
import warnings
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tmnlite.data.clock import Clock
from tmnlite.errors import InputError

EMPTY = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NaT", "null", "NULL", "None", "-"]
DURATION = r"(?:\d+ days? )?\d+:\d\d:\d\d(?:[.,]\d+)?"


def _number_pattern(decimal: str, thousands: str) -> str:
    """A number with this decimal mark, perhaps with its thousands set apart."""
    grouped = (rf"[1-9][0-9]{{0,2}}(?:[{m}][0-9]{{3}})+" for m in (thousands, " '’\xa0\u202f"))
    whole = f"(?:[0-9]+|{'|'.join(grouped)})"
    return rf"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER_WITH = {
    ".": re.compile(_number_pattern(".", ",")),
    ",": re.compile(_number_pattern(",", ".")),
}
NUMBER = re.compile("|".join(number.pattern for number in NUMBER_WITH.values()))


def refuse(column: pd.Series, bad: Any, problem: str) -> NoReturn:
    """Stop at the first bad cell."""
    row = int(np.argmax(bad))
    place = f"{column.index.name or 'row'} {column.index[row]}, column {column.name!r}"
    raise InputError(f"{place}: {str(column.iloc[row])[:40]!r} {problem}")


def filled(column: pd.Series) -> pd.Series:
    """The text of the cells that are not empty."""
    text = column.dropna().astype(str).str.strip().str.replace("\u2212", "-")  # a typeset minus
    return text[~text.isin(EMPTY)]


def numbers(column: pd.Series, decimal: str | None = None, limit: float = 1e15) -> np.ndarray:
    """A column as float64, with NaN for empty cells. `decimal` settles what 1,234 means."""
    if column.dtype.kind not in "fiu":
        cells = column.astype(object)
        is_number = cells.map(lambda cell: isinstance(cell, Real) and not isinstance(cell, bool))
        parsed = _parse_numbers(filled(cells[~is_number]), decimal) if len(cells) else cells
        column = cells.where(is_number, parsed)
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if (too_large := (values > limit) | (values < -limit)).any():
        refuse(column, too_large, f"is not between -{limit:g} and {limit:g}; correct or empty it")
    return values


def _parse_numbers(text: pd.Series, decimal: str | None) -> pd.Series:
    fits = {mark: text.str.fullmatch(number) for mark, number in NUMBER_WITH.items()}
    mark = max(fits, key=lambda mark: (fits[mark].sum(), mark == decimal))
    if not fits[mark].all():
        refuse(text, ~fits[mark], f"is not a number like -12{mark}5; correct or empty it")
    marked = text.str.contains("[.,]")
    if decimal is None and fits["."].all() and fits[","].all() and marked.any():
        refuse(text, marked, "may hold a decimal mark or thousands; give --decimal . or ,")
    digits = text.str.replace(rf"[^-+0-9eE{mark}]", "", regex=True)
    return digits.str.replace(",", ".").astype(np.float64)


def times(
    column: pd.Series, decimal: str | None = None, date_format: str | None = None
) -> tuple[np.ndarray, Clock]:
    """A column of numbers, dates or durations as float64, and the clock that writes it back."""
    if column.dtype.kind not in "Mm":
        sample = filled(column.dropna().head(100))
        if sample.empty or (date_format is None and sample.str.fullmatch(NUMBER).any()):
            return numbers(column, decimal, limit=9e18), Clock()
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
            refuse(
                text, differs, f"is ambiguous between day and month; give --date-format {choice}"
            )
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


def labels(column: pd.Series) -> pd.Categorical:
    """A column of ids or scene names, with blank ones missing."""
    try:
        result = pd.Categorical(column)
    except TypeError:
        raise InputError(f"column {column.name!r} must hold text or numbers") from None
    return result.remove_categories([""]) if "" in result.categories.tolist() else result


def typed(names: np.ndarray) -> np.ndarray:
    """Labels read as text become numbers, if all would be written back exactly as they came."""
    text = list(map(str, names))
    for kind, pattern in [(int, r"0|-?[1-9][0-9]{0,17}"), (float, r"(?:0|-?[1-9][0-9]{0,14})\.0")]:
        if all(map(re.compile(pattern).fullmatch, text)):
            return np.array(list(map(kind, text)), dtype=object)
    return names
