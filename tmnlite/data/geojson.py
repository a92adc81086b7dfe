"""A geographic track table as GeoJSON features (RFC 7946)."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.projection import METRES_PER

KEYS = ("scene", "id", "mode", "sample")  # rows that share these make one line
PLACE = ("longitude", "latitude", "altitude")
BEARINGS = np.linspace(360, 0, 32, endpoint=False)  # of a disc's corners: anticlockwise
WIDEST = 1e7  # metres; a wider disc could hold both poles


def features(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """A line for each agent, and for each of its modes or samples; then a forecast's discs.

    A column that changes along any line is a list, with a value for each row. Others are single.
    """
    places = table.filter(PLACE).to_numpy(float, copy=True)
    if "altitude" in table:
        metres = table["altitude_unit"].map(METRES_PER).to_numpy(float)
        places[:, 2] *= metres
        if "radius_z" in table:
            table = table.assign(radius_z=table["radius_z"] * metres)
    table = table.drop(columns=[*PLACE, "altitude_unit"], errors="ignore")
    # A forecast's `mode` numbers its futures, whereas a log's may say how someone travelled.
    keys = [key for key in KEYS if key in table]
    keys = keys if table.duplicated(["scene", "id", "time"]).any() else keys[:2]
    lines = table.groupby(keys, sort=False, dropna=False)
    changes = lines.nunique(dropna=False).max() > 1
    changes["time"] = True
    known = table.notna() & ~table.isin([np.inf, -np.inf])
    cells = dict(zip(table, table.astype(object).where(known, None).to_numpy().T, strict=True))
    for rows in sorted(lines.indices.values(), key=lambda rows: rows[0]):
        properties = {
            name: values[rows].tolist() if changes.get(name) else values[rows[0]]
            for name, values in cells.items()
        }
        parts = _cut(places[rows])
        line = _geometry("Point", parts[0]) if len(rows) == 1 else _geometry("LineString", parts)
        yield {"type": "Feature", "geometry": line, "properties": properties}

    if {"radius", "observed"} <= set(table):  # a forecast with regions
        rows = np.flatnonzero(table["radius"].between(0, WIDEST, "neither"))
        for row, rim in zip(
            rows, _rims(places[rows], table["radius"].to_numpy()[rows]), strict=True
        ):
            properties = {name: values[row] for name, values in cells.items()}
            yield {"type": "Feature", "geometry": _polygon(rim), "properties": properties}


def _geometry(kind: str, parts: list[Any]) -> dict[str, Any]:
    if len(parts) == 1:
        return {"type": kind, "coordinates": parts[0]}
    return {"type": f"Multi{kind}", "coordinates": parts}


def _rims(centres: Array, radii: Array) -> Array:
    """(discs, corners + 1, 2) closed rings on the ellipsoid."""
    import pyproj

    bearings = np.append(BEARINGS, BEARINGS[0])
    start: Any = np.broadcast_arrays(centres[:, :1], centres[:, 1:2], bearings, radii[:, None])
    return np.stack(pyproj.Geod(ellps="WGS84").fwd(*start)[:2], axis=-1).round(8)


def _polygon(rim: Array) -> dict[str, Any]:
    if np.ptp(rim[:, 0]) < 180 or len(parts := _cut(rim)) == 1:
        return _geometry("Polygon", [[rim.tolist()]])
    rings = [parts[-1] + parts[0][1:], *parts[1:-1]]
    if len(rings) == 1:  # cut only once, it goes round a pole: eastwards, if that is the north
        side = rings[0][-1][0]
        rings[0] += [[side, side / 2], [-side, side / 2]]
    return _geometry("Polygon", [[ring + ring[:1]] for ring in rings])


def _cut(places: Array) -> list[list[Any]]:
    """A line, cut where it crosses the 180th meridian, so that no map draws it round the world."""
    cuts = np.flatnonzero(np.abs(np.diff(places[:, 0])) > 180) + 1
    parts = [part.tolist() for part in np.split(places, cuts)]
    for before, after in pairwise(parts):
        last, first = np.array(before[-1]), np.array(after[0])
        near, far = 180 - abs(last[0]), 180 - abs(first[0])
        crossing = (last + (first - last) * near / (near + far or 1))[1:].tolist()
        before.append([np.copysign(180, last[0]), *crossing])
        after.insert(0, [np.copysign(180, first[0]), *crossing])
    return parts
