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
    """`tracks.graph`, indexed by sender."""

    def __init__(self, tracks: Tracks, step: float) -> None:
        edges = edge_agents(tracks, tracks.graph).sort_values("sender", kind="stable")
        if "type" in edges:
            edges = edges[edges["type"] != 0]
        self.step, self.agents = step, len(tracks.ids)
        self.start = np.searchsorted(edges["sender"], np.arange(self.agents + 1))
        self.receiver = edges["receiver"].to_numpy()
        self.time = edges["time"].to_numpy(float) if "time" in edges else None

    def among(self, agent: Array, moment: Array, time: Array) -> Array:
        """(2, E) senders and receivers, as indices into n agents at their moments and times."""
        count = self.start[agent + 1] - self.start[agent]
        sender, edge = np.repeat(np.arange(len(agent)), count), ranges(self.start[agent], count)
        group = np.unique(moment, return_inverse=True)[1] * self.agents
        order = np.argsort(group + agent)
        here, wanted = (group + agent)[order], group[sender] + self.receiver[edge]
        place = np.searchsorted(here, wanted).clip(max=len(here) - 1)
        found = here[place] == wanted
        if self.time is not None:
            age = (time[sender] - self.time[edge]) / self.step
            found &= (age >= -ON_TIME) & (age < 1 - ON_TIME)
        return np.stack([sender[found], order[place[found]]])
