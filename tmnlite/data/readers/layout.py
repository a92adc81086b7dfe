"""What a text file's first lines say of its layout: separator, title, header and decimal mark."""

import csv
import gzip
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TextIO

from tmnlite.data.readers.cells import NUMBER, NUMBER_WITH
from tmnlite.data.readers.columns import plain, spellings
from tmnlite.data.writing import unescape
from tmnlite.errors import InputError

SEPARATORS = "\t;,| "  # a space stands for any run of white space
HEAD_LINES = 100
HEAD_CHARACTERS = 1_000_000
MAX_COLUMNS = 1_000
NO_TABLE = "found neither a header such as time,id,x,y nor rows of numbers"


@dataclass(frozen=True)
class Layout:
    """All that pandas must be told, and the names of the columns."""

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
    """The first lines."""
    with open_text(path) as file:
        head = file.read(HEAD_CHARACTERS)
    if "\0" in head:
        raise UnicodeError  # not text at all
    if not head.strip():
        raise InputError("the file is empty")
    return head.split("\n", HEAD_LINES)[:HEAD_LINES]


def split(line: str, separator: str) -> list[str]:
    """A line's cells."""
    if separator == " ":
        line = " ".join(line.split())
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def used(cells: list[str]) -> int:
    """How many cells there are, less the empty ones at the end."""
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)


def find_layout(head: list[str], known: Iterable[str]) -> Layout:
    """Find the separator, the header and the decimal mark. `known` are likely column names."""
    text = "".join(head).replace("\t", "\t ")
    tables = {mark: [split(line, mark) for line in head] for mark in SEPARATORS if mark in text}
    if not tables:
        raise InputError(NO_TABLE)
    if found := _known_header(tables, {plain(name) for name in known} - {""}):
        separator, line = found
        table = tables[separator]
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
    widths = [used(cells) for cells in table if _count_numbers(cells) >= 2]
    if not widths:
        raise InputError(NO_TABLE)
    return max(widths, key=lambda width: (widths.count(width), width))


def _known_header(tables: dict[str, list[list[str]]], known: set[str]) -> tuple[str, int] | None:
    """The separator and line that give two or more known names.

    A title may hold some too, so the best has numbers below it, most names, fewest other words.
    """
    scores = {}
    for separator, table in tables.items():
        for line, cells in enumerate(table):
            words = [cell for cell in cells if cell.strip("0123456789.,-")]
            names = len(known & set().union(*map(spellings, words)))
            if names >= 2:
                below = next((row for row in table[line + 1 :] if any(row)), [])
                scores[separator, line] = (_count_numbers(below) >= 2, names, -used(cells), -line)
    return max(scores, key=scores.__getitem__, default=None)


def _unknown_header(table: list[list[str]]) -> tuple[list[str], int]:
    """For a table with no known names: the header, if any, and the lines above the data."""
    width = _usual_width(table)
    skip = next(
        line
        for line, cells in enumerate(table)
        if _count_numbers(cells) >= 2 and (used(cells) == width or NUMBER.fullmatch(cells[0]))
    )
    above = [cells for cells in table[:skip] if any(cells) and not cells[0].startswith(("#", "%"))]
    is_header = above and used(above[-1]) == width and not _count_numbers(above[-1])
    return above[-1] if is_header else [], skip


def _decimal(table: list[list[str]], separator: str) -> str | None:
    """The mark that numbers such as 0,5 or 12.25 show, which cannot be setting thousands apart."""
    cells = {cell for row in table for cell in row if "." in cell or "," in cell}
    point, comma = ({c for c in cells if NUMBER_WITH[mark].fullmatch(c)} for mark in ".,")
    if bool(point - comma) != bool(comma - point):
        return "." if point - comma else ","
    # Spreadsheets part cells with semicolons because the comma is their decimal mark.
    return "," if separator == ";" and point == comma and "," in "".join(comma) else None
