"""Delimited text. Its first lines show its layout: separator, title, header and decimal mark.

pandas then parses it, without losing a cell or a spelling.
"""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import multimode
from typing import IO, TextIO
from unicodedata import normalize

import numpy as np
import pandas as pd

from tmnlite.data.readers.cells import EMPTY, NUMBER, NUMBER_WITH, NotTracks, refusing
from tmnlite.data.readers.columns import RESHAPE, essence, plain, spellings
from tmnlite.data.readers.rows import MAX_ROWS
from tmnlite.data.writing import COMPRESSORS, extensions, unescape
from tmnlite.errors import InputError, log

Source = Path | bytes  # a file, or its content

SEPARATORS = "\t;,| "  # a space stands for any run of white space
HEAD_LINES = 100
HEAD_CHARACTERS = 1_000_000
MAX_COLUMNS = 1_000


@dataclass(frozen=True)
class Layout:
    """All that pandas must be told, and the names of the columns."""

    separator: str
    names: list[str]  # "1", "2", ... where there is no header
    has_header: bool
    skip: int  # lines above the data
    width: int  # the most cells in the first lines, unnamed ones too
    padded: bool  # spaces may stand before a quoted cell
    decimal: str | None  # None where the first lines leave it open
    units: dict[str, str]  # by name, from the last of several header rows


def open_bytes(path: Source) -> IO[bytes]:
    """A file's content, unpacked if its name says that it is compressed."""
    if isinstance(path, bytes):
        return io.BytesIO(path)
    packed = extensions(path)[1]
    if packed != ".zip":
        return COMPRESSORS.get(packed, open)(path, "rb")
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
        if len(names) != 1:
            raise NotTracks(f"the archive holds {len(names)} files; unpack it, and give the folder")
        return archive.open(names[0])


@contextmanager
def open_text(path: Source) -> Iterator[TextIO]:
    with refusing("cannot be read as text"), open_bytes(path) as file:
        yield io.TextIOWrapper(file, encoding="utf-8-sig")


def read_head(path: Source) -> list[str]:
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
    marks = [mark for mark in SEPARATORS if mark in "".join(head) or mark == " "]
    tables = {mark: [split(line, mark) for line in head] for mark in marks}
    if found := _known_header(tables, {plain(name) for name in known} - {""}):
        separator, line = found
        skip = _data_below(tables[separator], line)
    else:
        separator = max(tables, key=lambda mark: sum(map(_count_numbers, tables[mark])))
        line, skip, width = _unknown_header(tables[separator])
    table = tables[separator]
    if line < skip:
        marked = separator == " " and table[line][0] in "#%"  # by numpy.savetxt
        names = [unescape(name.lstrip("#% ")) for name in table[line][marked:]]
    else:
        names = [str(number + 1) for number in range(width)]
    if (width := max(map(len, [names, *table[skip:]]))) > MAX_COLUMNS:
        raise InputError(f"more than {MAX_COLUMNS:,} columns; {RESHAPE}")
    padded = any(separator + " " in line for line in head[skip:])
    decimal = _decimal(table[skip:], separator)
    below = [cells for cells in table[line + 1 : skip] if any(cells)]
    units = dict(zip(names, below[-1], strict=False)) if below else {}
    return Layout(separator, names, line < skip, skip, width, padded, decimal, units)


def _is_words(cells: list[str]) -> bool:
    """Whether a row holds no number and no date, as a header or a row of units does not."""
    return not any(NUMBER.fullmatch(cell) or re.match(r"\d+[-:/.]\d", cell) for cell in cells)


def _data_below(table: list[list[str]], header: int) -> int:
    """Where the data begins: after any more rows of words, such as long names and units."""
    first = next((n for n in range(header + 1, len(table)) if not _is_words(table[n])), header + 1)
    return max(n for n in range(header, first) if any(table[n])) + 1


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def _known_header(tables: dict[str, list[list[str]]], known: set[str]) -> tuple[str, int] | None:
    """The separator and line that give two or more known names.

    A title may hold some too, so the best has numbers below it, their width, and most names.
    """
    scores = {}
    for separator, table in tables.items():
        for line, cells in enumerate(table):
            words = [cell for cell in cells if cell.strip("0123456789.,-")]
            names = len(known & set().union(map(essence, words), *map(spellings, words)))
            if names >= 2:
                below = next((row for row in table[line + 1 :] if not _is_words(row)), [])
                fits = len(below) == len(cells) - (cells[0] in ("#", "%") and separator == " ")
                is_data = _count_numbers(below) >= 2
                scores[separator, line] = (is_data, is_data and fits, names, -used(cells), -line)
    return max(scores, key=scores.__getitem__, default=None)


def _unknown_header(table: list[list[str]]) -> tuple[int, int, int]:
    """With no known names: the lines of the header and the data (equal if none), and the width."""
    widths = {n: used(row) for n, row in enumerate(table) if _count_numbers(row) >= 2}
    if not widths:
        raise NotTracks("found neither a header such as time,id,x,y nor rows of numbers")
    width = max(multimode(widths.values()))
    skip = next(n for n in widths if widths[n] == width)
    while skip - 1 in widths and NUMBER.fullmatch(table[skip - 1][0]):
        skip -= 1  # a first row with a cell too few or too many is data all the same
    above = [n for n in range(skip) if any(table[n]) and not table[n][0].startswith(("#", "%"))]
    header = skip
    while above and used(table[above[-1]]) == width and not _count_numbers(table[above[-1]]):
        header = above.pop()
    return header, skip, width


def _decimal(table: list[list[str]], separator: str) -> str | None:
    """The mark that numbers such as 0,5 or 12.25 show, which cannot be setting thousands apart."""
    cells = {cell for row in table for cell in row if "." in cell or "," in cell}
    point, comma = ({c for c in cells if NUMBER_WITH[mark].fullmatch(c)} for mark in ".,")
    if bool(point - comma) != bool(comma - point):
        return "." if point - comma else ","
    # Spreadsheets part cells with semicolons because the comma is their decimal mark.
    return "," if separator == ";" and point == comma and "," in "".join(comma) else None


def read_table(
    path: Source, layout: Layout, labels: list[str], most: int = MAX_ROWS + 1
) -> pd.DataFrame:
    """Parse the table, indexed by line number. The `labels` columns keep any spelling, even NA."""
    columns = range(layout.width)
    exact = {number: object for number, name in enumerate(layout.names) if name in labels}
    with warnings.catch_warnings(), open_text(path) as file:
        list(islice(file, layout.skip))  # pandas' own skipping slows the whole parse
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # the cell is named later
        warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop cells
        try:
            table = pd.read_csv(
                file,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal=layout.decimal or ".",
                nrows=most,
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

    for number in table.columns[len(layout.names) :]:  # separators past the header's end
        if table.pop(number).count():
            _check_lines(path, layout)
    for number, column in table.items():
        if pd.api.types.infer_dtype(column) == "string":
            table[number] = _tidy(column)
    table.index = pd.RangeIndex(layout.skip + 1, layout.skip + 1 + len(table), name="line")
    table.columns = pd.Index(layout.names)
    if (blank := table.isna().all(axis=1)).any():
        table = table[~blank]
    if layout.separator == " " and table.iloc[:, -1].hasnans:
        _check_lines(path, layout)  # with no mark for an empty cell, the others would shift
    totals = table.iloc[-2:, 0].astype(str).str.lower().isin(["total", "totals", "sum"])
    if totals.tolist() == [False, True]:
        log.info(f"line {table.index[-1]} is a spreadsheet's total, and is left out")
        return table.iloc[:-1]
    return table


def _tidy(column: pd.Series) -> pd.Categorical:
    """Labels without the spaces around them, or the apostrophe that disarmed a formula."""
    codes, written = pd.factorize(column)
    first: dict[str, str] = {}  # of each spelling: an accent may be part of its letter, or follow
    tidy = (unescape(label.strip()) for label in written.tolist())
    labels = [first.setdefault(normalize("NFC", label), label) or None for label in tidy]
    merged, distinct = pd.factorize(pd.Index(labels, dtype=object))
    codes = np.append(merged, -1)[codes]  # -1, for an empty cell, stays -1
    return pd.Categorical.from_codes(codes, distinct, validate=False)


def _check_lines(path: Source, layout: Layout) -> None:
    """Name the first line that does not fit the header."""
    with open_text(path) as file:
        for number, line in islice(enumerate(file, 1), layout.skip, None):
            if problem := misfit(line.rstrip("\n"), layout):
                raise InputError(f"line {number} has {problem}")


def misfit(line: str, layout: Layout) -> str | None:
    """What is wrong with a line's cells, if anything."""
    count, width = used(split(line, layout.separator)), len(layout.names)
    if line.count('"') % 2:
        return "a quotation mark that is never closed"
    if count > width:
        remedy = f"name every column, and quote any cell that holds {layout.separator!r}"
        return f"{count} cells for {width} columns; {remedy}"
    if layout.separator == " " and 0 < count < width:
        return f"{count} cells for {width} columns; write NaN for an empty cell"
    return None
