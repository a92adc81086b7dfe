"""Columns as pandas parsed them, turned into numbers and labels.

pandas has already converted every clean column. The rest is here: decimal commas, thousands and
the error that names a bad cell. A column's index holds its line numbers.
"""

import re
from contextlib import suppress
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from tmnlite.errors import InputError

EMPTY = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NaT", "null", "NULL", "None"]
EMPTY += ["<NA>", "\\N", "-", "?", "inf", "-inf", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"]


class NotTracks(InputError):
    """A file holds something other than tracks, as opposed to tracks with a fault."""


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
    try:
        result = pd.Categorical(column)
    except TypeError:
        raise InputError(f"column {column.name!r} must hold text or numbers") from None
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
