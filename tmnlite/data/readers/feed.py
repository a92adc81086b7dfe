"""A track table that arrives a few lines at a time, read by the same rules as a file."""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from tmnlite.data.frame import Frame, remapped, taken
from tmnlite.data.readers import text
from tmnlite.data.readers.cells import NotTracks, typed
from tmnlite.data.readers.columns import LABELS, NAMES, PLANAR, VELOCITY, track_roles
from tmnlite.data.readers.places import settle
from tmnlite.data.readers.rows import Options, Rows
from tmnlite.data.readers.tables import standardise
from tmnlite.errors import InputError, log

CONTEXT = 4096  # earlier rows that are read again with new ones, to settle units and formats
PATIENCE = 10  # lines at the start that may fail before the table is given up


class Feed:
    """Skips a line that cannot be read. `last` has the clock and the map of the latest rows."""

    def __init__(self, header: str, options: Options) -> None:
        self.layout = text.find_layout([header], [*NAMES, *options.columns.values()])
        if not self.layout.has_header:
            raise InputError("the first line must be a header, such as time,id,x,y")
        self.roles = roles = track_roles(self.layout.names, options.columns)
        self.labels = [name for role in LABELS for name in roles.get(role, [])]
        named = {"id": "+".join(roles["id"])} if "id" in roles else {}  # though none has come twice
        self.options = replace(options, columns=named | options.columns)
        self.earlier, self.lines, self.skipped = pd.DataFrame(), 1, 0
        self.last: Rows | None = None

    def read(self, lines: list[str]) -> Frame:
        """The rows of these lines, in their order, and in degrees if they came so."""
        first, self.lines = self.lines + 1, self.lines + len(lines)
        new = self._table(lines, first)
        table = pd.concat([self.earlier, new]) if len(self.earlier) else new
        while len(table) and table.index[-1] >= first:
            try:
                rows = standardise(table, self.options)
                settle(rows, self.options)
            except InputError as error:
                line = re.match(r"line (\d+)", str(error))
                line = line if line and int(line[1]) >= first else None
                bad = [int(line[1])] if line else table.index[table.index >= first]
                table, self.skipped = table.drop(bad), self.skipped + len(bad)
                if not self.last and (isinstance(error, NotTracks) or self.skipped > PATIENCE):
                    raise
                log.warning(f"skipped {error}" if line else f"skipped lines from {first}: {error}")
            else:
                if rows.notes and not self.last:
                    log.info("\n".join(rows.notes))
                height = "altitude" if rows.projection else "z"  # the first rows settle the axes
                axes = {height: self.roles[height][0] if "z" in rows.frame else ""}
                self.options = replace(self.options, columns=axes | self.options.columns)
                self.last, self.earlier = rows, table.tail(CONTEXT)
                latest = taken(_columns(rows), rows.frame.index.to_numpy() >= first)
                return remapped(latest, rows.projection, None)
        return {}

    def _table(self, lines: list[str], first: int) -> pd.DataFrame:
        """Indexed by line. One with too many cells, too few or an open quotation is left out."""
        layout = replace(self.layout, skip=0, padded=True, decimal=self.options.decimal)
        whole = ["" if text.misfit(line, layout) else line for line in lines]
        if lost := whole.count("") - lines.count(""):
            self.skipped += lost
            log.warning(f"skipped {lost} lines from {first} on that do not fit the header")
        table = text.read_table("\n".join(whole).encode(), layout, self.labels)
        return table.set_axis(table.index + first - 1)


def _columns(rows: Rows) -> Frame:
    frame = rows.frame
    ids = np.array([*map(_id, frame["id"].cat.categories), None], object)
    columns = {"id": ids[frame["id"].cat.codes], "position": frame.filter(PLANAR).to_numpy()}
    columns |= {
        name: frame[name].to_numpy() for name in ("time", "heading", "scene") if name in frame
    }
    if "vx" in frame:
        columns["velocity"] = frame.filter(VELOCITY).to_numpy()
    others = rows.extra.join(frame.filter(["site"]))
    return columns | {f"extra/{name}": column.to_numpy() for name, column in others.items()}


@lru_cache(2**16)
def _id(label: object) -> object:
    """As a file gives it, so that a history's tracks carry on."""
    return typed(np.array([label], object))[0]
