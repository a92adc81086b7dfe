"""What a text file's first lines say of its layout: separator, title, header and decimal mark."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import IO, TextIO

from tmnlite.data.readers.cells import NUMBER, NUMBER_WITH, NotTracks
from tmnlite.data.readers.columns import plain, spellings
from tmnlite.data.writing import COMPRESSORS, extensions, unescape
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
    units: dict[str, str]  # by name, from the last of several header rows


def open_bytes(path: Path) -> IO[bytes]:
    """A file's content, unpacked if its name says that it is compressed."""
    packed = extensions(path)[1]
    if packed != ".zip":
        return COMPRESSORS.get(packed, open)(path, "rb")
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
        if len(names) != 1:
            raise NotTracks(f"the archive holds {len(names)} files; unpack it, and give the folder")
        try:
            return archive.open(names[0])
        except RuntimeError:
            raise InputError("the archive is locked or of a rare kind; unpack it first") from None


def open_text(path: Path) -> TextIO:
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig")


def read_head(path: Path) -> list[str]:
    """The first lines."""
    with open_text(path) as file:
        head = file.read(HEAD_CHARACTERS)
    if "\0" in head:
        raise UnicodeError  # not text at all
    if not head.strip():
        raise NotTracks("the file is empty")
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
        raise NotTracks(NO_TABLE)
    if found := _known_header(tables, {plain(name) for name in known} - {""}):
        separator, line = found
        table = tables[separator]
        header, skip = table[line], _data_below(table, line)
    else:
        separator = max(tables, key=lambda mark: sum(map(_count_numbers, tables[mark])))
        table = tables[separator]
        width = _usual_width(table)
        line, skip = _unknown_header(table, width)
        header = table[line] if line < skip else []
    if header:
        header = header[1:] if separator == " " and header[0] in "#%" else header  # numpy.savetxt
        names = [unescape(name.lstrip("#% ")) for name in header]
    else:
        names = [str(number + 1) for number in range(width)]
    columns = zip_longest(*table[skip:], [""] * len(names), fillvalue="")
    longest = [max(map(len, column)) for column in columns]
    if len(longest) > MAX_COLUMNS:
        raise InputError(f"more than {MAX_COLUMNS:,} columns; write one row per agent and time")
    above = len(list(csv.reader(head[:skip], delimiter=separator)))
    padded = any(separator + " " in line for line in head[skip:])
    decimal = _decimal(table[skip:], separator)
    below = [cells for cells in table[line + 1 : skip] if any(cells)]
    units = dict(zip(names, below[-1], strict=False)) if below else {}
    return Layout(separator, names, bool(header), skip, above, longest, padded, decimal, units)


def _is_words(cells: list[str]) -> bool:
    """Whether a row holds no number and no date, as a header or a row of units does not."""
    return not any(NUMBER.fullmatch(cell) or re.match(r"\d+[-:/.]\d", cell) for cell in cells)


def _data_below(table: list[list[str]], header: int) -> int:
    """Where the data begins: after any more rows of words, such as long names and units."""
    first = next((n for n in range(header + 1, len(table)) if not _is_words(table[n])), header + 1)
    return max(n for n in range(header, first) if any(table[n])) + 1


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def _usual_width(table: list[list[str]]) -> int:
    widths = [used(cells) for cells in table if _count_numbers(cells) >= 2]
    if not widths:
        raise NotTracks(NO_TABLE)
    return max(widths, key=lambda width: (widths.count(width), width))


def _known_header(tables: dict[str, list[list[str]]], known: set[str]) -> tuple[str, int] | None:
    """The separator and line that give two or more known names.

    A title may hold some too, so the best has numbers below it, their width, and most names.
    """
    scores = {}
    for separator, table in tables.items():
        for line, cells in enumerate(table):
            words = [cell for cell in cells if cell.strip("0123456789.,-")]
            names = len(known & set().union(*map(spellings, words)))
            if names >= 2:
                below = next((row for row in table[line + 1 :] if not _is_words(row)), [])
                fits = len(below) == len(cells) - (cells[0] in ("#", "%") and separator == " ")
                is_data = _count_numbers(below) >= 2
                scores[separator, line] = (is_data, is_data and fits, names, -used(cells), -line)
    return max(scores, key=scores.__getitem__, default=None)


def _unknown_header(table: list[list[str]], width: int) -> tuple[int, int]:
    """For a table with no known names: where the header is, and the data. Equal if it has none."""
    skip = next(n for n, row in enumerate(table) if _count_numbers(row) >= 2 and used(row) == width)
    while skip and _count_numbers(table[skip - 1]) >= 2 and NUMBER.fullmatch(table[skip - 1][0]):
        skip -= 1  # a first row with a cell too few or too many is data all the same
    above = [n for n in range(skip) if any(table[n]) and not table[n][0].startswith(("#", "%"))]
    header = skip
    while above and used(table[above[-1]]) == width and not _count_numbers(table[above[-1]]):
        header = above.pop()
    return header, skip


def _decimal(table: list[list[str]], separator: str) -> str | None:
    """The mark that numbers such as 0,5 or 12.25 show, which cannot be setting thousands apart."""
    cells = {cell for row in table for cell in row if "." in cell or "," in cell}
    point, comma = ({c for c in cells if NUMBER_WITH[mark].fullmatch(c)} for mark in ".,")
    if bool(point - comma) != bool(comma - point):
        return "." if point - comma else ","
    # Spreadsheets part cells with semicolons because the comma is their decimal mark.
    return "," if separator == ";" and point == comma and "," in "".join(comma) else None
