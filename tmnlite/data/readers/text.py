"""Delimited text. The first lines settle the layout, and pandas does the parsing."""

import csv
import gzip
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from tmnlite.data.readers.cells import EMPTY, NUMBER, number_pattern
from tmnlite.data.readers.columns import UNIT, plain
from tmnlite.data.readers.rows import MAX_ROWS
from tmnlite.data.writing import unescape
from tmnlite.errors import InputError

SEPARATORS = "\t;,| "  # a space stands for any run of white space
HEAD_LINES = 100
HEAD_CHARACTERS = 1_000_000
MAX_COLUMNS = 1_000


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # "1", "2", ... where there is no header
    has_header: bool
    skip: int  # lines above the data
    decimal: str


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
    tables = {mark: [split(line, mark) for line in head] for mark in SEPARATORS}
    if max(len(cells) for cells in tables[","] + tables[";"] + tables["\t"]) > MAX_COLUMNS:
        raise InputError(f"more than {MAX_COLUMNS:,} columns; write one row per agent and time")
    wanted = {plain(name) for name in known if not name.isdigit()} - {""}

    def likeness(cells: list[str]) -> tuple[int, int]:
        """How like a header: the most known names, and then the fewest other words."""
        found = {plain(text) for cell in cells for text in (cell, UNIT.sub("", cell.lower()))}
        return len(found & wanted), -len(cells)

    places = [(mark, line) for line in range(len(head)) for mark in SEPARATORS]
    separator, line = max(places, key=lambda place: likeness(tables[place[0]][place[1]]))
    has_header = likeness(tables[separator][line])[0] >= 2
    if not has_header:
        separator = max(SEPARATORS, key=lambda mark: sum(map(_count_numbers, tables[mark])))
        line, has_header = _first_row(tables[separator])
    names = tables[separator][line]
    if has_header:
        names = names[1:] if separator == " " and names[0] in "#%" else names
        names = [unescape(names[0].lstrip("#% ")), *map(unescape, names[1:])]
    else:
        names = [str(number + 1) for number in range(len(names))]
    skip = line + has_header
    return Layout(separator, names, has_header, skip, _decimal(tables[separator][skip:], separator))


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def _first_row(table: list[list[str]]) -> tuple[int, bool]:
    """Where a table with no known names starts, and whether that line is a header after all."""
    widths = [len(cells) for cells in table if _count_numbers(cells) >= 2]
    if not widths:
        raise InputError("found neither a header such as time,id,x,y nor rows of numbers")
    width = max(widths, key=widths.count)
    for line, cells in enumerate(table):
        if _count_numbers(cells) >= 2 and (len(cells) == width or NUMBER.fullmatch(cells[0])):
            break
    above = [number for number in range(line) if table[number]]
    if above and len(table[above[-1]]) == width and not table[above[-1]][0].startswith(("#", "%")):
        return above[-1], True
    return line, False


def _decimal(table: list[list[str]], separator: str) -> str:
    """A comma if some number can only be read with one, or if semicolons part the cells."""
    cells = [cell for row in table for cell in row if "," in cell]
    commas = [cell for cell in cells if re.fullmatch(number_pattern(","), cell)]
    certain = not all(re.fullmatch(number_pattern("."), cell) for cell in commas)
    points = any(re.fullmatch(r"-?[\d,]*\.(\d\d?|\d{4,})", cell) for row in table for cell in row)
    return "," if certain or (commas and separator == ";" and not points) else "."


def read_table(
    path: Path, layout: Layout, labels: list[str], decimal: str | None = None
) -> pd.DataFrame:
    """Parse the table, indexed by line number. The `labels` columns keep their spelling."""
    text = [number for number, name in enumerate(layout.names) if name in labels]
    numbers = range(len(layout.names))
    options: dict[str, Any] = {
        "sep": r"\s+" if layout.separator == " " else layout.separator,
        "decimal": decimal or layout.decimal,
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
            raise InputError(_find_broken_line(path, layout)) from None
    for number in text:
        table[number] = _tidy(table[number])
    table.index = pd.RangeIndex(layout.skip + 1, layout.skip + 1 + len(table), name="line")
    table.columns = pd.Index(layout.names)
    blank = table.isna().all(axis=1)
    return table[~blank] if blank.any() else table


def _tidy(column: pd.Series) -> pd.Categorical:
    """Labels without the spaces around them, or the apostrophe that disarmed a formula."""
    codes, written = pd.factorize(column)
    tidy = [unescape(label.strip()) or None for label in written.tolist()]
    merged, labels = pd.factorize(pd.Index([*tidy, None], dtype=object))  # code -1 stays -1
    return pd.Categorical.from_codes(merged.astype("int32")[codes], labels)


def _find_broken_line(path: Path, layout: Layout) -> str:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if number <= layout.skip:
                continue
            if line.count('"') % 2:
                return f"line {number} has a quotation mark that is never closed; remove it"
            if (count := len(split(line.rstrip("\n"), layout.separator))) > len(layout.names):
                return (
                    f"line {number} has {count} cells for {len(layout.names)} columns; "
                    f"put quotation marks around any cell that holds {layout.separator!r}"
                )
    return "the lines have different numbers of separators; give each the same"
