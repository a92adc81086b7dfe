"""Delimited text. The first lines settle the layout, and pandas does the parsing."""

import csv
import gzip
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

import numpy as np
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
    records_above: int  # fewer, if a quoted title runs over several lines
    longest: list[int]  # cell of each column in the first lines, unnamed columns too
    padded: bool  # spaces may stand before a quoted cell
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
    """A line's cells."""
    if separator == " ":
        line = " ".join(line.split())
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _used(cells: list[str]) -> int:
    """How many cells there are, less the empty ones at the end."""
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)


def find_layout(head: list[str], known: Iterable[str]) -> Layout:
    """Find the separator, the header and the decimal mark. `known` are likely column names."""
    text = "".join(head).replace("\t", "\t ")
    tables = {mark: [split(line, mark) for line in head] for mark in SEPARATORS if mark in text}
    wanted = {plain(name) for name in known if not name.isdigit()} - {""}

    def likeness(cells: list[str]) -> tuple[int, int]:
        """How like a header: the most known names, and then the fewest other words."""
        words = [cell for cell in cells if cell.strip("0123456789.,-")]
        return len(wanted & set().union(*map(spellings, words))), -_used(cells)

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
    columns = zip_longest(*table[skip:], [""] * len(names), fillvalue="")
    longest = [max(map(len, column)) for column in columns]
    if len(longest) > MAX_COLUMNS:
        raise InputError(f"more than {MAX_COLUMNS:,} columns; write one row per agent and time")
    above = len(list(csv.reader(head[:skip], delimiter=separator)))
    padded = any(separator + " " in line for line in head[skip:])
    decimal = _decimal(table[skip:], separator)
    return Layout(separator, names, bool(header), skip, above, longest, padded, decimal)


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def _usual_width(table: list[list[str]]) -> int:
    widths = [_used(cells) for cells in table if _count_numbers(cells) >= 2]
    if not widths:
        raise InputError(NO_TABLE)
    return max(widths, key=lambda width: (widths.count(width), width))


def _unknown_header(table: list[list[str]]) -> tuple[list[str], int]:
    """For a table with no known names: the header, if any, and the lines above the data."""
    width = _usual_width(table)
    skip = next(
        line
        for line, cells in enumerate(table)
        if _count_numbers(cells) >= 2 and (_used(cells) == width or NUMBER.fullmatch(cells[0]))
    )
    above = [cells for cells in table[:skip] if any(cells) and not cells[0].startswith(("#", "%"))]
    is_header = above and _used(above[-1]) == width and not _count_numbers(above[-1])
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
    exact = [number for number, name in enumerate(layout.names) if name in labels]
    # Short labels are parsed fastest as bytes. If one fills its room, it may have been cut.
    room = {n: 8 if layout.longest[n] < 7 else 16 for n in exact if layout.longest[n] < 14}
    table = _parse(path, layout, {n: f"S{room[n]}" if n in room else object for n in exact})
    if any(_bytes(table[n])[:, size - 1 :].any() for n, size in room.items()):
        table = _parse(path, layout, dict.fromkeys(exact, object))
    for number in table.columns[len(layout.names) :]:  # separators past the header's end
        if table.pop(number).count():
            _check_lines(path, layout)
    for number, column in table.items():
        if number in exact or pd.api.types.infer_dtype(column) == "string":
            table[number] = _tidy(column)
    table.index = pd.RangeIndex(layout.skip + 1, layout.skip + 1 + len(table), name="line")
    table.columns = pd.Index(layout.names)
    if (blank := table.isna().all(axis=1)).any():
        table = table[~blank]
    if layout.separator == " " and table.iloc[:, -1].hasnans:
        _check_lines(path, layout)  # with no mark for an empty cell, the others would shift
    totals = table.iloc[-2:, 0].astype(str).str.lower().isin(["total", "totals", "sum"])
    return table.iloc[:-1] if totals.tolist() == [False, True] else table


def _parse(path: Path, layout: Layout, exact: dict[int, Any]) -> pd.DataFrame:
    """Call pandas. The `exact` columns get these types, and no spelling makes them empty."""
    columns = range(len(layout.longest))
    gzipped = path.suffix.lower() == ".gz"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # the cell is named later
        warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop cells
        try:
            return pd.read_csv(
                path.absolute(),
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal=layout.decimal or ".",
                encoding="utf-8",
                compression="gzip" if gzipped else None,
                nrows=MAX_ROWS + 1 if gzipped else None,  # other files are limited by their size
                skiprows=layout.records_above,
                names=columns,
                index_col=False,
                dtype=exact,
                na_values={number: [] if number in exact else EMPTY for number in columns},
                keep_default_na=False,
                skip_blank_lines=False,  # so that rows keep their line numbers
                skipinitialspace=layout.padded,  # it slows the parser by a third
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning):
            _check_lines(path, layout)
            raise InputError("the lines differ in their number of cells; make them equal") from None


def _bytes(column: pd.Series) -> np.ndarray:
    """A column of bytes as (rows, 8) or (rows, 16), padded with zeros."""
    labels = np.asarray(column).astype(bytes, copy=False)
    size = 8 if labels.itemsize <= 8 else 16
    return np.ascontiguousarray(labels, f"S{size}").view(np.uint8).reshape(-1, size)


def _distinct(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's code, and the text that each code stands for."""
    if column.empty or not isinstance(column.iloc[0], bytes):
        codes, distinct = pd.factorize(column)
        return codes, distinct.tolist()
    first, *second = _bytes(column).view(np.int64).T  # as integers, which are quick to compare
    codes, words = pd.factorize(first)
    if second:
        second_codes, second_words = pd.factorize(second[0])
        codes, pairs = pd.factorize(codes << 32 | second_codes)
        words = np.column_stack([words[pairs >> 32], second_words[pairs % 2**32]])
    written = words.view("S16" if second else "S8").ravel()
    return codes, list(map(bytes.decode, written.tolist()))


def _tidy(column: pd.Series) -> pd.Categorical:
    """Labels without the spaces around them, or the apostrophe that disarmed a formula."""
    codes, written = _distinct(column)
    labels = pd.Index([unescape(label.strip()) or None for label in written], dtype=object)
    if labels.tolist() != written:
        merged, labels = pd.factorize(labels)
        codes = np.append(merged, -1)[codes]  # -1, for an empty cell, stays -1
    return pd.Categorical.from_codes(codes, labels, validate=False)


def _check_lines(path: Path, layout: Layout) -> None:
    """Name the first line that does not fit the header."""
    width = len(layout.names)
    with open_text(path) as file:
        for number, line in islice(enumerate(file, 1), layout.skip, None):
            count = _used(split(line.rstrip("\n"), layout.separator))
            if line.count('"') % 2:
                raise InputError(f"line {number} has a quotation mark that is never closed")
            if count > width or (layout.separator == " " and 0 < count < width):
                quote = f"name every column, and quote any cell that holds {layout.separator!r}"
                remedy = quote if count > width else "write NaN for an empty cell"
                raise InputError(f"line {number} has {count} cells for {width} columns; {remedy}")
