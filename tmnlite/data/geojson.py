"""A geographic track table as GeoJSON features (RFC 7946)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.data.projection import METRES_PER

KEYS = ("scene", "id", "mode", "sample")  # rows that share these make one line
PLACE = ("longitude", "latitude", "altitude")


def features(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """A line for each agent, and for each of its modes or samples.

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
        yield {"type": "Feature", "geometry": _geometry(places[rows]), "properties": properties}


def _geometry(places: np.ndarray) -> dict[str, Any]:
    """A line, cut where it crosses the 180th meridian, so that no map draws it round the world."""
    if len(places) == 1:
        return {"type": "Point", "coordinates": places[0].tolist()}
    cuts = np.flatnonzero(np.abs(np.diff(places[:, 0])) > 180) + 1
    parts = [part.tolist() for part in np.split(places, cuts)]
    for before, after in zip(parts, parts[1:], strict=False):
        last, first = np.array(before[-1]), np.array(after[0])
        near, far = 180 - abs(last[0]), 180 - abs(first[0])
        crossing = (last + (first - last) * near / (near + far or 1))[1:].tolist()
        before.append([np.copysign(180, last[0]), *crossing])
        after.insert(0, [np.copysign(180, first[0]), *crossing])
    if len(parts) == 1:
        return {"type": "LineString", "coordinates": parts[0]}
    return {"type": "MultiLineString", "coordinates": parts}
