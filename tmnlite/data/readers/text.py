"""Delimited text. The first lines settle the layout, and pandas does the parsing."""

import csv
import gzip
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from tmnlite.data.readers.cells import EMPTY, NUMBER, NUMBER_WITH
from tmnlite.data.readers.columns import plain, spellings
from tmnlite.data.readers.rows import MAX_ROWS
from tmnlite.data.writing import unescape
from tmnlite.errors import InputError

SEPARATORS = "\t;,| "  # a space stands for any run of white space
HEAD_LINES = 100
HEAD_CHARACTERS = 1_000_000
MAX_COLUMNS = 1_000
NO_TABLE = "found neither a header such as time,id,x,y nor rows of numbers"


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # "1", "2", ... where there is no header
    has_header: bool
    skip: int  # lines above the data
    decimal: str | None  # None where the first lines leave it open


def open_text(path: Path) -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig")
    return open(path, encoding="utf-8-sig")


def read_head(path: Path) -> list[str]:
    with open_text(path) as file:
        head = file.read(HEAD_CHARACTERS)
    if "\0" in head:
        raise UnicodeError
    if not head.strip():
        raise InputError("the file is empty")
    return head.split("\n", HEAD_LINES)[:HEAD_LINES]


def split(line: str, separator: str) -> list[str]:
    """A line's cells, without the empty ones at its end."""
    if separator == " ":
        line = " ".join(line.split())
    cells = [
        c.strip() for c in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def find_layout(head: list[str], known: Iterable[str]) -> Layout:
    """Find the separator, the header and the decimal mark. `known` are likely column names."""
    text = "".join(head).replace("\t", "\t ")
    tables = {mark: [split(line, mark) for line in head] for mark in SEPARATORS if mark in text}
    wanted = {plain(name) for name in known if not name.isdigit()} - {""}

    def likeness(cells: list[str]) -> tuple[int, int]:
        """How like a header: the most known names, and then the fewest other words."""
        words = [cell for cell in cells if cell.strip("0123456789.,-")]
        return len(wanted & set().union(*map(spellings, words))), -len(cells)

    if not tables:
        raise InputError(NO_TABLE)
    places = [(mark, line) for line in range(len(head)) for mark in tables]
    separator, line = max(places, key=lambda place: likeness(tables[place[0]][place[1]]))
    table = tables[separator]
    if likeness(table[line])[0] >= 2:
        header, skip = table[line], line + 1
    else:
        separator = max(tables, key=lambda mark: sum(map(_count_numbers, tables[mark])))
        table = tables[separator]
        header, skip = _unknown_header(table)
    if header:
        header = header[1:] if separator == " " and header[0] in "#%" else header  # numpy.savetxt
        names = [unescape(name.lstrip("#% ")) for name in header]
    else:
        names = [str(number + 1) for number in range(_usual_width(table))]
    if len(names) > MAX_COLUMNS:
        raise InputError(f"more than {MAX_COLUMNS:,} columns; write one row per agent and time")
    return Layout(separator, names, bool(header), skip, _decimal(table[skip:], separator))


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def _usual_width(table: list[list[str]]) -> int:
    widths = [len(cells) for cells in table if _count_numbers(cells) >= 2]
    if not widths:
        raise InputError(NO_TABLE)
    return max(widths, key=lambda width: (widths.count(width), width))


def _unknown_header(table: list[list[str]]) -> tuple[list[str], int]:
    """For a table with no known names: the header, if any, and the lines above the data."""
    width = _usual_width(table)
    skip = next(
        line
        for line, cells in enumerate(table)
        if _count_numbers(cells) >= 2 and (len(cells) == width or NUMBER.fullmatch(cells[0]))
    )
    above = [cells for cells in table[:skip] if cells and not cells[0].startswith(("#", "%"))]
    is_header = above and len(above[-1]) == width and not _count_numbers(above[-1])
    return above[-1] if is_header else [], skip


def _decimal(table: list[list[str]], separator: str) -> str | None:
    """The mark that numbers such as 0,5 or 12.25 show, which cannot be setting thousands apart."""
    cells = {cell for row in table for cell in row if "." in cell or "," in cell}
    point, comma = ({c for c in cells if NUMBER_WITH[mark].fullmatch(c)} for mark in ".,")
    if bool(point - comma) != bool(comma - point):
        return "." if point - comma else ","
    # Spreadsheets part cells with semicolons because the comma is their decimal mark.
    return "," if separator == ";" and point == comma and "," in "".join(comma) else None


def read_table(path: Path, layout: Layout, labels: list[str]) -> pd.DataFrame:
    """Parse the table, indexed by line number. The `labels` columns keep their spelling."""
    text = [number for number, name in enumerate(layout.names) if name in labels]
    numbers = range(len(layout.names))
    options: dict[str, Any] = {
        "sep": r"\s+" if layout.separator == " " else layout.separator,
        "decimal": layout.decimal or ".",
        "dtype": dict.fromkeys(text, object),
        "na_values": {number: [""] if number in text else EMPTY for number in numbers},
    }
    with open_text(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # the cell is named later
        warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop cells
        for _ in range(layout.skip):
            file.readline()
        try:
            table = pd.read_csv(
                file,
                names=numbers,
                index_col=False,
                nrows=MAX_ROWS + 1,
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                **options,
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning):
            _check_lines(path, layout)
            raise InputError("the lines differ in their number of cells; make them equal") from None
    for number in numbers:
        if number in text or pd.api.types.infer_dtype(table[number]) == "string":
            table[number] = _tidy(table[number])
    table.index = pd.RangeIndex(layout.skip + 1, layout.skip + 1 + len(table), name="line")
    table.columns = pd.Index(layout.names)
    if (blank := table.isna().all(axis=1)).any():
        table = table[~blank]
    if layout.separator == " " and table.iloc[:, -1].hasnans:
        _check_lines(path, layout)  # with no mark for an empty cell, the others would shift
    totals = table.iloc[-2:, 0].astype(str).str.lower().isin(["total", "totals", "sum"])
    return table.iloc[:-1] if totals.tolist() == [False, True] else table


def _tidy(column: pd.Series) -> pd.Categorical:
    """Labels without the spaces around them, or the apostrophe that disarmed a formula."""
    codes, written = pd.factorize(column)
    tidy = [unescape(label.strip()) or None for label in written.tolist()]
    merged, labels = pd.factorize(pd.Index([*tidy, None], dtype=object))  # code -1 stays -1
    return pd.Categorical.from_codes(merged.astype("int32")[codes], labels)


def _check_lines(path: Path, layout: Layout) -> None:
    """Name the first line that does not fit the header."""
    width = len(layout.names)
    with open_text(path) as file:
        for number, line in islice(enumerate(file, 1), layout.skip, None):
            count = len(split(line.rstrip("\n"), layout.separator))
            if line.count('"') % 2:
                raise InputError(f"line {number} has a quotation mark that is never closed")
            if count > width or (layout.separator == " " and 0 < count < width):
                quote = f"name every column, and quote any cell that holds {layout.separator!r}"
                remedy = quote if count > width else "write NaN for an empty cell"
                raise InputError(f"line {number} has {count} cells for {width} columns; {remedy}")
