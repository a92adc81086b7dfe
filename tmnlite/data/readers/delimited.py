"""Tables of text, and the published ones among them that are known by their shape."""

import re
from dataclasses import replace
from itertools import islice, permutations
from pathlib import Path

import numpy as np
import pandas as pd

from tmnlite.data.readers.cells import NUMBER, NotTracks
from tmnlite.data.readers.columns import REPORTS, TRACK_ROLES, track_roles
from tmnlite.data.readers.layout import Layout, find_layout, open_text, read_head, split
from tmnlite.data.readers.rows import Options, Rows, successive
from tmnlite.data.readers.tables import standardise
from tmnlite.data.readers.text import read_table

# The columns of the formats that have no header.
_HEADERLESS = {
    "eth": "time id x y",
    "petrack": "id time x y z",
    "trajair": "time id x y z wind_x wind_y",
    "sdd": "id xmin ymin xmax ymax time lost occluded generated class",
    "mot": "time id bb_left bb_top bb_width bb_height confidence class visibility",
    "ngsim": "id time Total_Frames Global_Time x y Global_X Global_Y v_Length v_Width v_Class "
    "v_Vel v_Acc Lane_ID Preceding Following Space_Headway Time_Headway",
    "geolife": "latitude longitude unused altitude_ft days date time",
}
HEADERLESS = {format: names.split() for format, names in _HEADERLESS.items()}
IND_COLUMNS = {
    "scene": "recordingId",
    "time": "frame",
    "id": "trackId",
    "x": "xCenter",
    "y": "yCenter",
    "vx": "xVelocity",
    "vy": "yVelocity",
    "heading_degrees": "heading",
}
GEOLIFE_NO_ALTITUDE = -777
MOT_ROW = re.compile(r"\d+,-?\d+(,-?[\d.]+){2}(,[\d.]+){2},")  # frame, id, a corner, a size
KNOWN = [name for role, names in TRACK_ROLES.items() if role not in REPORTS for name in names]


def read_delimited(path: Path, options: Options, format: str | None = None) -> Rows:
    """A table with a header; or without one, if `format` or its shape says what the columns are."""
    head = read_head(path)
    layout = find_layout(head, [*KNOWN, *options.columns.values()])
    if layout.has_header:
        if {"recordingId", "xCenter", "heading"} <= set(layout.names):
            options = _with_ind_columns(options, layout.names)
    elif not any(name[:1].isdigit() for name in options.columns.values()):
        format = format or _by_shape(path, layout, split(head[layout.skip], layout.separator))
        layout = replace(layout, names=_names_of(format, len(layout.names)))
    roles = track_roles(layout.names, options.columns)
    labels = [name for role in ("site", "scene", "id") for name in roles.get(role, [])]
    labels += roles["time"] if options.date_format else []
    options = replace(options, decimal=options.decimal or layout.decimal, units=layout.units)
    layout = replace(layout, decimal=options.decimal)
    table = read_table(path, layout, labels)
    if format == "geolife" and "altitude_ft" in table:
        table = table.drop(columns=["unused", "days"])
        table = table.replace({"altitude_ft": GEOLIFE_NO_ALTITUDE}, np.nan)
    rows = standardise(table, options)
    if (found := rows.id_column) and found not in labels and table[found].dtype != "category":
        # The ids were found by their values, as numbers. Parse them again, as they are spelled.
        rows = standardise(read_table(path, layout, [*labels, found]), options)
    if format in ("petrack", "sdd", "mot", "ngsim") and not layout.has_header:
        rows.notes.append(f"there is no header, and the columns are taken as in --format {format}")
    return rows


def _by_shape(path: Path, layout: Layout, first: list[str]) -> str:
    """The format of a table with no header, from its width and its first rows."""
    shape = len(layout.names), layout.separator
    if shape[0] in (4, 5) and _id_is_first(path, layout):
        return "petrack"
    if shape == (10, " ") and not NUMBER.fullmatch(first[-1]):
        return "sdd"
    if shape in [(9, ","), (10, ",")] and MOT_ROW.match(",".join(first)):
        return "mot"
    if shape == (7, ",") and ":" in first[-1]:
        return "geolife"
    if any(re.search(r"\d:\d\d|\d[-/]\d+[-/]\d", cell) for cell in first[1:]):
        raise NotTracks(
            "there is no header, and the columns are not frame, id, x, y; add one, or number them "
            "as in --columns id=1,time=2,longitude=3,latitude=4"
        )
    return {(7, " "): "trajair", (18, " "): "ngsim"}.get(shape, "eth")


def _id_is_first(path: Path, layout: Layout) -> bool:
    """Whether id, frame, x, y gives much shorter steps than frame, id, x, y."""
    with open_text(path) as file:
        lines = [split(line, layout.separator) for line in islice(file, layout.skip, 3000)]
    try:
        table = np.array([cells[:4] for cells in lines if len(cells) >= 4], float).reshape(-1, 4)
    except ValueError:
        return False
    steps = []
    for time, owner in permutations(table[:, :2].T):
        earlier, later = successive(time, pd.factorize(owner)[0])
        steps.append(np.abs(table[later, 2:] - table[earlier, 2:]).sum(axis=1))
    return min(map(len, steps)) >= 10 and np.median(steps[1]) < np.median(steps[0]) / 5


def _names_of(format: str, width: int) -> list[str]:
    names = HEADERLESS[format]
    if format == "petrack" and width == 4:
        return names[:4]
    if format == "mot" and width in (6, 7, 8, 10):  # results end in a place, which is mostly -1
        return [*names[:7], "world_x", "world_y", "world_z"][:width]
    if width != len(names):
        raise NotTracks(
            f"{width} columns with no header, where {', '.join(names)} were expected; "
            "add a header, or number them with --columns time=1,id=2,x=3,y=4"
        )
    return names


def _with_ind_columns(options: Options, names: list[str]) -> Options:
    columns = {role: name for role, name in IND_COLUMNS.items() if name in names}
    if "heading" in options.columns:
        del columns["heading_degrees"]
    return replace(options, columns=columns | options.columns)


def read_ind(path: Path, options: Options) -> Rows:
    """inD's NN_tracks.csv, whose headings are in degrees."""
    return read_delimited(path, _with_ind_columns(options, list(IND_COLUMNS.values())))
