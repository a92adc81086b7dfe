"""A graph that comes with the data, such as a skeleton, as edges between the rows of a batch."""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.sampling import ON_TIME
from tmnlite.data.tracks import Tracks
from tmnlite.data.windows import ranges


class GivenGraph:
    """An edge table, indexed by sender and time."""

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
