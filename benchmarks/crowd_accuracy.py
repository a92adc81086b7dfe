"""TreeLoCS against its two parents on the simulated crowd, with default settings.

Seed S = 1, 2, ... trains on the simulation with that seed, and scores every window of another,
S + 1000. The simulator and the defaults were chosen on seed 0.
"""

import tmnlite
from benchmarks import tables
from tmnlite.data.simulators import simulate

OBSERVE, HORIZON = 8, 12
SCORES = {"ade": "ADE", "fde": "FDE"}


def crowd(seed: int) -> tmnlite.Tracks:
    return tmnlite.Tracks.from_frame(simulate("crowd", seed=seed)[0])


def table(models: list[str], seeds: int) -> None:
    tables.header("crowd", *SCORES.values(), "ADE by seed", "training")
    for model in models:
        runs = []
        for seed in range(1, seeds + 1):
            fitted, seconds = tables.trained(model, crowd(seed), OBSERVE, HORIZON, seed)
            runs.append(tmnlite.evaluate(fitted, crowd(seed + 1000)) | {"seconds": seconds})
        notes = tables.spread(runs), tables.seconds(runs)
        tables.row(f"`{model}`", *tables.means(runs, SCORES), *notes)
    tables.baseline_rows(runs, list(SCORES), 2)


if __name__ == "__main__":
    given = tables.options(__doc__, ["tree-locs", "tmn", "locs"])
    table(given.models, given.seeds)
