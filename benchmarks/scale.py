"""The TMN paper's 260,000 tracks of 50 points, and a tenth of them: loading, and training.

Each runs in a fresh process, so that its peak memory is its own.
"""

import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import tmnlite
from benchmarks.timing import Result, one_core
from tmnlite.data.tracks import read
from tmnlite.data.writing import write_table

TRACKS, POINTS = 260_000, 50


def write_flights(path: Path, tracks: int) -> None:
    """Gently curving flights that overlap in time, with the rows in order of time."""
    rng = np.random.default_rng(0)
    velocity = rng.normal(size=(tracks, 1, 3)) + rng.normal(0, 0.05, (tracks, POINTS, 3)).cumsum(1)
    position = rng.normal(0, 50, (tracks, 1, 3)) + velocity.cumsum(1)
    table = pd.DataFrame(position.reshape(-1, 3).round(4), columns=["x", "y", "z"])
    table.insert(0, "id", np.arange(tracks).repeat(POINTS))
    table.insert(0, "time", 3 * table["id"] + np.tile(np.arange(POINTS), tracks))
    write_table(table.sort_values("time"), path)


def train(path: Path, name: str) -> None:
    """All that `tmnlite train` does, but with only a few gradient steps."""
    model = tmnlite.models.create(name, observe=25, horizon=25)
    model.fit(read(path), minutes=0.01, out=path.with_suffix(".npz"), progress=False)


def _measured(function, *args) -> tuple[float, float]:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9


def alone(function, *args) -> tuple[float, float]:
    """The seconds and peak gigabytes of a call in a process of its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, function, *args).result()


def cases(compiled: bool) -> Iterator[Result]:
    for tracks in (TRACKS // 10, TRACKS):
        rows = f"{tracks * POINTS / 1e6:g} million rows"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "flights.csv")
            alone(write_flights, path, tracks)
            for cores in ("one core", "every core"):
                with one_core(cores == "one core"):
                    runs = [(alone(read, path), alone(pd.read_csv, path)) for _ in range(3)]
                (ours, peak), (theirs, _) = np.median(runs, axis=0).tolist()
                case, note = (
                    f"loading {rows}, {cores}",
                    f"pandas {theirs / ours:.2f}x; {peak:.2f} GB",
                )
                met = theirs / ours >= 0.5
                yield Result(case, ours, "0.5x", met, "pandas", theirs, theirs / ours, note=note)
            for name, most in [("tmn", 3), ("precedent", 4)]:
                seconds, peak = alone(train, path, name)
                case = f"loading {rows}, preparing, and 0.6 s of training, {name}"
                yield Result(case, seconds, f"{most} GB", peak < most, note=f"{peak:.2f} GB")
