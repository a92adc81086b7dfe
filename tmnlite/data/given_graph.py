"""A graph that comes with the data, such as a skeleton, as edges between the rows of a batch."""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.sampling import ON_TIME
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import ranges


def edge_agents(tracks: Tracks, edges: pd.DataFrame) -> pd.DataFrame:
    """`edges` with agent numbers for sender and receiver, less those of agents not in `tracks`.

    A table without a scene column holds in every scene.
    """
    agents = pd.DataFrame({"scene": tracks.scene_names[tracks.scene], "id": tracks.ids}).astype(str)
    agents["agent"] = np.arange(len(agents))
    edges = edges.astype({name: str for name in ("scene", "sender", "receiver") if name in edges})
    for end in ("sender", "receiver"):
        keys = ["scene", end] if "scene" in edges else [end]
        edges = edges.merge(agents.rename(columns={"id": end}), on=keys)
        edges[end] = edges.pop("agent")
    return edges


class GivenGraph:
    """An edge table, indexed by sender and time."""

    def __init__(self, tracks: Tracks, edges: pd.DataFrame, step: float) -> None:
        edges = edge_agents(tracks, edges[edges["type"] != 0] if "type" in edges else edges)
        self.step, self.agents, self.timed = step, len(tracks), "time" in edges
        # NumPy orders complex numbers by their real part first: here, by sender and then time.
        key = edges["sender"].to_numpy() + 1j * (seconds(edges["time"]) if self.timed else 0)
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


def seconds(times: pd.Series) -> Array:
    """A table's times as `Tracks` holds them: the inverse of `Clock.restore`."""
    if times.dtype.kind == "M":
        times = pd.to_datetime(times, utc=True) - pd.Timestamp(0, tz="UTC")
    return (times.dt.total_seconds() if times.dtype.kind == "m" else times).to_numpy(float)
