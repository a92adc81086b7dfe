"""TreeLoCS against its two parents on the simulated crowd, with default settings.

Seed S = 1, 2, ... trains on the simulation with that seed, and scores every window of another,
S + 1000. The simulator and the defaults were chosen on seed 0.
"""

import tmnlite
from benchmarks import tables
from tmnlite.data.simulators import simulate

OBSERVE, HORIZON = 8, 12
SCORES = {"ade": "ADE", "fde": "FDE"}


def crowd(seed: int) -> tables.Case:
    parts = (simulate("crowd", seed=seed + offset)[0] for offset in (0, 1000))
    return tables.Case(*map(tmnlite.Tracks.from_frame, parts), OBSERVE, HORIZON)


if __name__ == "__main__":
    given = tables.options(__doc__, ["tree-locs", "tmn", "locs"])
    given.seeds = range(given.seeds.start + 1, given.seeds.stop + 1)
    tables.table("crowd", SCORES, given, crowd)
