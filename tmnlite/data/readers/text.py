"""Delimited text of a known layout, parsed by pandas without losing a cell or a spelling."""

import logging
import warnings
from itertools import islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from tmnlite.data.readers.cells import EMPTY
from tmnlite.data.readers.layout import Layout, open_bytes, open_text, split, used
from tmnlite.data.readers.rows import MAX_ROWS
from tmnlite.data.writing import extensions, unescape
from tmnlite.errors import InputError

log = logging.getLogger("tmnlite")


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
    if totals.tolist() == [False, True]:
        log.info("%s: line %d is a spreadsheet's total, and is left out", path, table.index[-1])
        return table.iloc[:-1]
    return table


def _parse(path: Path, layout: Layout, exact: dict[int, Any]) -> pd.DataFrame:
    """Call pandas. The `exact` columns get these types, and no spelling makes them empty."""
    columns = range(len(layout.longest))
    # Skipping lines slows the whole parse, so a header on the first line is replaced instead.
    plain = layout.has_header and layout.skip == 1 and len(layout.names) == len(columns)
    plain = plain and layout.separator != " "  # where the header may start with a lone #
    packed = extensions(path)[1]
    with warnings.catch_warnings(), open_bytes(path) as file:
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # the cell is named later
        warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop cells
        try:
            return pd.read_csv(
                file,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal=layout.decimal or ".",
                encoding="utf-8",
                nrows=MAX_ROWS + 1 if packed else None,  # other files are limited by their size
                header=0 if plain else None,
                skiprows=None if plain else layout.records_above or None,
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
    tidy = [unescape(label.strip()) for label in written]
    if not "".join(tidy).isascii():  # an accent may be part of its letter, or follow it
        first: dict[str, str] = {}
        tidy = [first.setdefault(normalize("NFC", label), label) for label in tidy]
    labels = pd.Index([label or None for label in tidy], dtype=object)
    if labels.tolist() != written:
        merged, labels = pd.factorize(labels)
        codes = np.append(merged, -1)[codes]  # -1, for an empty cell, stays -1
    return pd.Categorical.from_codes(codes, labels, validate=False)


def _check_lines(path: Path, layout: Layout) -> None:
    """Name the first line that does not fit the header."""
    width = len(layout.names)
    with open_text(path) as file:
        for number, line in islice(enumerate(file, 1), layout.skip, None):
            count = used(split(line.rstrip("\n"), layout.separator))
            if line.count('"') % 2:
                raise InputError(f"line {number} has a quotation mark that is never closed")
            if count > width or (layout.separator == " " and 0 < count < width):
                quote = f"name every column, and quote any cell that holds {layout.separator!r}"
                remedy = quote if count > width else "write NaN for an empty cell"
                raise InputError(f"line {number} has {count} cells for {width} columns; {remedy}")
