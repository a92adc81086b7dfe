"""Loading the TMN paper's 260,000 tracks of 50 points, against `pandas.read_csv`.

    python -m benchmarks.loading [--tracks N] [--order agent|time|shuffled]

Each reader runs in a fresh process, so that its peak memory is its own. pandas may parse on
several cores; to compare on one, start the command with `taskset -c 0`.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from tmnlite.data.readers import read

TRACKS, POINTS = 260_000, 50


def write_flights(path: Path, tracks: int, order: str = "time") -> None:
    """Gently curving flights that overlap in time, with the rows in the given order."""
    rng = np.random.default_rng(0)
    velocity = rng.normal(size=(tracks, 1, 3)) + rng.normal(0, 0.05, (tracks, POINTS, 3)).cumsum(1)
    position = rng.normal(0, 50, (tracks, 1, 3)) + velocity.cumsum(1)
    table = pd.DataFrame(position.reshape(-1, 3).round(4), columns=["x", "y", "z"])
    table.insert(0, "id", np.arange(tracks).repeat(POINTS))
    table.insert(0, "time", 3 * table["id"] + np.tile(np.arange(POINTS), tracks))
    if order != "agent":
        table = table.sort_values("time") if order == "time" else table.sample(frac=1)
    table.to_csv(path, index=False)


def _measured(function, *args) -> tuple[float, float, float]:
    wall, processor = time.perf_counter(), time.process_time()
    function(*args)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return time.perf_counter() - wall, time.process_time() - processor, peak


def alone(function, *args) -> tuple[float, float, float]:
    """Seconds, processor seconds and peak gigabytes of a call in a process of its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, function, *args).result()


def measure(tracks: int = TRACKS, order: str = "time", repeats: int = 3) -> dict[str, np.ndarray]:
    """Each reader's least seconds, processor seconds and gigabytes, over runs taken in turn."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "flights.csv")
        alone(write_flights, path, tracks, order)
        runs = [(alone(read, path), alone(pd.read_csv, path)) for _ in range(repeats)]
    return dict(zip(["tmnlite.read", "pandas.read_csv"], np.min(runs, axis=0), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tracks", type=int, default=TRACKS)
    parser.add_argument("--order", choices=["agent", "time", "shuffled"], default="time")
    arguments = parser.parse_args()
    for tracks in (arguments.tracks // 10, arguments.tracks):
        for name, (wall, processor, peak) in measure(tracks, arguments.order).items():
            print(
                f"{tracks * POINTS:>10,} rows  {name:<16}{wall:6.2f} s"
                f"{processor:6.2f} s of processor{peak:6.2f} GB"
            )
