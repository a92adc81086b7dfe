"""Writing tables whose text stays text when a spreadsheet opens them."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from tmnlite.files import atomic_write

# What a spreadsheet would run. Apostrophes that the text already had count too, so that
# adding one and removing one are exact inverses.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


def escape(cell: Any) -> Any:
    """Put an apostrophe before text that would run as a formula."""
    return "'" + cell if isinstance(cell, str) and FORMULA.match(cell) else cell


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write CSV atomically; with tabs if the name has .tsv, and gzipped if it ends in .gz."""
    safe = frame.rename(columns=escape)
    for name in safe.select_dtypes("timedelta"):
        safe[name] = safe[name].astype(str).str.removeprefix("0 days ")
    for name in safe.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        safe[name] = safe[name].astype("category").cat.rename_categories(escape)
    name = Path(path).name.lower()
    with atomic_write(path) as temporary:
        safe.to_csv(
            temporary,
            index=False,
            sep="\t" if name.endswith((".tsv", ".tsv.gz")) else ",",
            compression="gzip" if name.endswith(".gz") else None,
        )
