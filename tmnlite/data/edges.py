"""Edge tables: who acts on whom, as `scene, time, sender, receiver, type`."""

from pathlib import Path

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.readers import cells, reading
from tmnlite.data.readers.columns import TRACK_ROLES, listed, match
from tmnlite.data.readers.text import find_layout, read_head, read_table
from tmnlite.data.sampling import ON_TIME
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import ranges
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
                edges[role] = cells.typed(column.to_numpy(object))
            if edges[role].isna().any():
                cells.refuse(column, edges[role].isna(), "is empty; fill it in or remove the line")
    edges["type"] = edges["type"].astype(int) if "type" in edges else 1
    return edges.reset_index(drop=True).infer_objects()


class GivenGraph:
    """An edge table that comes with the data, such as a skeleton, indexed by sender and time."""

    def __init__(self, tracks: Tracks, edges: pd.DataFrame, step: float) -> None:
        edges = tracks.numbered(edges[edges["type"] != 0] if "type" in edges else edges)
        self.step, self.agents, self.timed = step, len(tracks), "time" in edges
        # NumPy orders complex numbers by their real part first: here, by sender and then time.
        key = edges["sender"].to_numpy() + 1j * (edges["time"].to_numpy(float) if self.timed else 0)
        order = np.argsort(key, kind="stable")
        self.key, self.receiver = key[order], edges["receiver"].to_numpy(np.int64)[order]

    def among(self, agent: Array, moment: Array, time: Array) -> Array:
        """(2, E) senders and receivers, as indices into n agents at their moments and times."""
        latest = agent + 1j * (time + ON_TIME * self.step if self.timed else 0)
        first = np.searchsorted(self.key, latest - 1j * self.step, "right")
        count = np.searchsorted(self.key, latest, "right") - first
        sender, edge = np.repeat(np.arange(len(agent)), count), ranges(first, count)

        group = np.unique(moment, return_inverse=True)[1] * self.agents
        order = np.argsort(group + agent)
        here, wanted = (group + agent)[order], group[sender] + self.receiver[edge]
        place = np.searchsorted(here, wanted).clip(max=len(here) - 1)
        found = here[place] == wanted
        pairs = np.unique(sender[found] * len(agent) + order[place[found]])
        return np.stack(np.divmod(pairs, max(len(agent), 1)))
