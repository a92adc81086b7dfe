"""Models and batches to time LoCS on. Run alone, it prints the peak memory of a charged batch.

python -m benchmarks.locs_cases
"""

import re
import time
from pathlib import Path

import numpy as np

from tmnlite import LoCS, Tracks
from tmnlite.data.grid import Grid
from tmnlite.data.simulators import simulate
from tmnlite.data.spec import describe
from tmnlite.locs.examples import Scenes
from tmnlite.training.loop import Shard

# name: simulator, steps observed, steps forecast, settings
CASES = {
    "default size": ("particles", 25, 25, {}),
    "default size, 37 scenes of 5": ("walkers", 8, 12, {"batch": 37}),
    "paper's size, particles": ("particles", 25, 25, {"preset": "paper-particles"}),
    "paper's size, 16 charged scenes": (
        "charged",
        29,
        20,
        {"preset": "paper-charged", "batch": 16},
    ),
    "paper's size, a body of 31 joints": ("body", 25, 25, {"preset": "paper-motion", "batch": 1}),
}
WANDERERS = {"walkers": (5, 2), "body": (31, 3)}  # agents in a scene, and dimensions


def scenes(simulator: str, count: int, steps: int) -> Tracks:
    if simulator not in WANDERERS:
        return Tracks.from_frame(simulate(simulator, count)[0])
    jolts = np.random.default_rng(0).normal(size=(count, steps, *WANDERERS[simulator]))
    velocity = 0.1 * jolts.cumsum(axis=1)
    return Tracks.from_arrays(10 * jolts[:, -1:] + velocity.cumsum(axis=1), velocity)


def prepared(case: str, **changes):
    """A model with random weights of ordinary size, and a batch of whole windows."""
    simulator, observe, horizon, settings = CASES[case]
    model = LoCS(observe, horizon, **settings | changes)
    tracks = scenes(simulator, model.settings.batch, observe + horizon)
    grid = Grid.of(tracks.until(observe + horizon - 1))
    model.spec, model.statistics = describe(tracks), model.measure(grid)
    model.assemble()
    rng, values = np.random.default_rng(0), model.params.values
    values[values == 0] = rng.uniform(-0.01, 0.01, np.sum(values == 0))
    examples = Scenes(grid, grid.windows(observe, horizon), observe, horizon, crowd=0)
    return model, examples.draw(model.settings.batch, rng)


def gradient(model, batch) -> float:
    """As at the end of training, when rollouts cover the whole horizon."""
    shard = Shard(model.settings.batch, np.random.default_rng(0), progress=1.0)
    return model.gradient(model.network, batch, shard)


if __name__ == "__main__":
    charged = prepared("paper's size, 16 charged scenes", batch=128)
    began = time.process_time()
    gradient(*charged)
    seconds = time.process_time() - began
    # Not getrusage, whose peak is inherited from the process that started this one.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print(f"{int(peak) * 1024 / 1e9:.2f} GB, {seconds:.2f} s")
