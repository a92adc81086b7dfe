"""Edge tables: who acts on whom, as `scene, time, sender, receiver, type`."""

from pathlib import Path

import pandas as pd

from tmnlite.data.readers import cells, reading
from tmnlite.data.readers.columns import TRACK_ROLES, listed, match
from tmnlite.data.readers.text import find_layout, read_head, read_table
from tmnlite.errors import InputError
from tmnlite.files import PathLike

EDGE_ROLES = {
    "scene": TRACK_ROLES["scene"],
    "time": TRACK_ROLES["time"],
    "sender": ["sender", "source", "src", "from"],
    "receiver": ["receiver", "target", "dst", "to"],
    "type": ["type", "edgetype"],
}


def read_edges(path: PathLike) -> pd.DataFrame:
    """Read an edge table. Times are float64, as in `Tracks`, and a missing `type` is 1.

    `scene` and `time` are there only if the file has them. Without `time` an edge holds for
    the whole scene, and without `scene` in every scene.
    """
    path = Path(path)
    with reading(path):
        known = [name for aliases in EDGE_ROLES.values() for name in aliases]
        layout = find_layout(read_head(path), known)
        names = {role: found[0] for role, found in match(layout.names, EDGE_ROLES, {}).items()}
        if not {"sender", "receiver"} <= set(names):
            raise InputError(
                f"an edge table needs columns sender and receiver; there are {listed(layout.names)}"
            )
        labels = [names[role] for role in ("scene", "sender", "receiver") if role in names]
        table = read_table(path, layout, labels)
        edges = pd.DataFrame(index=table.index)
        for role, name in names.items():
            column = table[name]
            if role == "time":
                edges[role] = cells.times(column)[0]
            elif role == "type":
                edges[role] = kind = cells.numbers(column)
                if (bad := (kind < 0) | (kind % 1 > 0)).any():
                    cells.refuse(column, bad, "is not a type; number the types 0, 1, 2, ...")
            else:
                edges[role] = column.astype(object)
            if edges[role].isna().any():
                cells.refuse(column, edges[role].isna(), "is empty; fill it in or remove the line")
    for roles in (["sender", "receiver"], ["scene"] if "scene" in edges else []):
        written = edges[roles].to_numpy(object)
        edges[roles] = cells.typed(written.ravel()).reshape(written.shape)
    edges["type"] = edges["type"].astype(int) if "type" in edges else 1
    return edges.reset_index(drop=True).infer_objects()
