"""Five charged particles in 3D, from our simulator: observe 49 steps, and forecast 20.

As in the LoCS paper, training and validation scenes end after the 49 steps.
"""

from benchmarks import tables
from benchmarks.mse_table import Experiment
from tmnlite import Tracks
from tmnlite.data.simulators import simulate

MODELS = ["locs preset=forces"]
PUBLISHED = {"LoCS": 0.122, "EGNN": 0.308, "dNRI": 0.438, "NRI": 0.650}
CHARGED = Experiment(observe=49, steps=(1, 10, 20), gradient_steps=1500, published=PUBLISHED)


def scenes(count: int, seed: int, steps: int) -> Tracks:
    table = simulate("charged", count, seed)[0]
    return Tracks.from_frame(table[table["time"] < steps])


if __name__ == "__main__":
    given = tables.options(__doc__, MODELS)
    CHARGED.run(given, scenes(30_000, 0, 49), scenes(5_000, 1, 49), scenes(5_000, 2, 69))
