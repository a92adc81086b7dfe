"""Columns as pandas parsed them, turned into numbers, labels and times.

pandas has already converted every clean column. The rest is here: decimal commas, thousands, dates
in their many spellings, and the error that names a bad cell. A column's index holds its lines.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tmnlite.data.clock import Clock
from tmnlite.data.readers.rows import SAMPLE, Rows, owners
from tmnlite.errors import InputError

EMPTY = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NaT", "null", "NULL", "None"]
EMPTY += ["<NA>", "\\N", "-", "?", "inf", "-inf", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"]
HOUR, DAY = 3600, 86400
PACKED = r"(?:18|19|20)\d\d[01]\d[0-3]\d(?:\d\d){0,3}"  # 20240314, to 20240314120000
SERIAL_1970, SERIAL_2100 = 25569, 73051  # spreadsheets count days
DURATION = r"(?:\d+ days? )?\d+:\d\d:\d\d(?:[.,]\d+)?"


class NotTracks(InputError):
    """A file holds something other than tracks, as opposed to tracks with a fault."""


def _number_pattern(decimal: str, thousands: str) -> str:
    """A number with this decimal mark, perhaps with its thousands set apart."""
    grouped = (rf"[1-9][0-9]{{0,2}}(?:[{m}][0-9]{{3}})+" for m in (thousands, " '’"))
    whole = f"(?:[0-9]+|{'|'.join(grouped)})"
    return rf"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER_WITH = {
    ".": re.compile(_number_pattern(".", ",")),
    ",": re.compile(_number_pattern(",", ".")),
}
NUMBER = re.compile("|".join(number.pattern for number in NUMBER_WITH.values()))


def place(column: pd.Series, row: int) -> str:
    return f"{column.index.name or 'row'} {column.index[row]}, column {column.name!r}"


def refuse(column: pd.Series, bad: Any, problem: str) -> NoReturn:
    """Stop at the first bad cell."""
    row = int(np.argmax(bad))
    raise InputError(f"{place(column, row)}: {str(column.iloc[row])[:40]!r} {problem}")


@contextmanager
def refusing(problem: str) -> Iterator[None]:
    """Turn a parser's absence, or any of its many errors over bad input, into one line."""
    try:
        yield
    except ImportError:
        raise NotTracks("reading it needs `pip install 'tmnlite[formats]'`") from None
    except (InputError, OSError, UnicodeError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{problem} ({' '.join(str(error).split())[:200]})") from None


def filled(column: pd.Series) -> pd.Series:
    """The text of the cells that are not empty, with plain digits, spaces and minus signs."""
    text = column.dropna().astype(str).str.normalize("NFKC").str.strip().str.replace("\u2212", "-")
    return text[~text.isin(EMPTY)]


def numbers(column: pd.Series, decimal: str | None = None, limit: float = 1e15) -> np.ndarray:
    """A column as float64, with NaN for empty cells. `decimal` settles what 1,234 means."""
    if column.dtype.kind not in "fiu":
        cells = column.astype(object)
        is_number = cells.map(lambda cell: isinstance(cell, Real) and not isinstance(cell, bool))
        parsed = _parse_numbers(filled(cells[~is_number]), decimal) if len(cells) else cells
        column = cells.where(is_number, parsed)
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) > limit:
        values = np.where(np.isinf(values), np.nan, values)
        if (large := abs(values) > limit).any():
            refuse(column, large, f"is not between -{limit:g} and {limit:g}; correct or empty it")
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


def labels(column: pd.Series) -> pd.Categorical:
    """A column of ids or scene names, with blank ones missing."""
    with refusing(f"column {column.name!r} must hold text or numbers"):
        result = pd.Categorical(column)
    if column.dtype.kind == "f" and column.abs().max() >= 2**53:
        refuse(column, column.abs() >= 2**53, "is too long for a float; keep it as text or Int64")
    return result.remove_categories([""]) if "" in result.categories else result


def recurring(table: pd.DataFrame) -> dict[str, pd.Categorical]:
    """The columns that could name agents or scenes: of text or whole numbers, which recur."""
    found = {}
    for name, column in table.items():
        if column.dtype.kind not in "Mm" and not (column.dtype.kind == "f" and (column % 1).any()):
            with suppress(InputError):
                found[name] = labels(column)
    return {n: ids for n, ids in found.items() if 0 < len(ids.categories) <= ids.notna().sum() / 2}


def typed(names: np.ndarray) -> np.ndarray:
    """Labels read as text become numbers, if all would be written back exactly as they came."""
    text = list(map(str, names))
    for kind, pattern in [(int, r"0|-?[1-9][0-9]{0,17}"), (float, r"(?:0|-?[1-9][0-9]{0,14})\.0")]:
        if all(map(re.compile(pattern).fullmatch, text)):
            return np.array(list(map(kind, text)), dtype=object)
    return names


def times(
    column: pd.Series, decimal: str | None = None, date_format: str | None = None, unit: str = ""
) -> tuple[np.ndarray, Clock]:
    """A column of numbers, dates or durations as float64, and the clock that writes it back.

    `unit` is what the table says of the column, such as "ms" or "dd/mm/yyyy".
    """
    if column.dtype.kind not in "Mm":
        is_number = column.dtype.kind in "fiu" and date_format is None
        sample = column.head(0) if is_number else filled(column.dropna().head(100))
        if sample.empty or (date_format is None and sample.str.fullmatch(NUMBER).mean() >= 0.5):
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
    if not len(some):
        return values
    named = re.search(r"(?<![A-Za-z])(?i:date)|Date", str(values.name))
    if re.fullmatch(PACKED, digits := f"{some[len(some) // 2]:.0f}") and not (some % 1).any():
        parse = partial(pd.to_datetime, format="%Y%m%d%H%M%S"[: len(digits) - 2], errors="coerce")
        unix = len(digits) == 10 and np.ptp(some) < 24 and not named  # a few seconds may parse too
        if not unix and parse([f"{value:.0f}" for value in some[:1000]]).notna().mean() > 0.9:
            return parse(values.map("{:.0f}".format))
    if SERIAL_1970 < some[0] <= some[-1] < SERIAL_2100:
        # As seconds, these times would be under 4 ms apart, and by no round number of them.
        usual = np.median(np.diff(some)) if len(some) > 1 else 1
        if named or (usual < 0.004 and round(usual * 1000, 2) % 1):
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
    with refusing(f"column {text.name!r}: cannot read dates as {form!r}"):
        dates = pd.to_datetime(text, format=form, errors="coerce", utc=True)
        zone = pd.to_datetime(text.head(1), format=form, errors="coerce").dt.tz
    zoned = text.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[-+][\d:]+)$")
    if zoned.nunique() > 1:
        refuse(text, zoned != zoned.iloc[0], "mixes dates with and without a zone; use one kind")
    return dates.dt.tz_convert(zone)


def day_and_time(day: pd.Series, time: pd.Series) -> pd.Series:
    """One column from two. A spreadsheet may write the day as a number, or with a midnight."""
    day = (_numbers_as_dates(day) if day.dtype.kind in "fiu" else day).astype("string")
    day = day.str.replace(r"[ T](0?0:00(:00)?|12:00:00 AM)$", "", regex=True)
    return day.str.cat(time.astype("string"), sep=" ")


def unwind(rows: Rows) -> None:
    """A wall clock goes back at midnight and when summer time ends. Make the times run on."""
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
