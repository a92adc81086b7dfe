"""The TMN with and without its memory, at default settings, on one core.

python -m benchmarks.tmn_accuracy [edinburgh] [trajair] [airport]

The first two read NAME_train.csv and NAME_test.csv from $TMNLITE_DATA/splits.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

import tmnlite
from tmnlite.data.baselines import constant_velocity
from tmnlite.data.simulators import simulate
from tmnlite.models import create

SEEDS = 3
STEPS = {"edinburgh": 30, "trajair": 25, "airport": 25}  # observed, and forecast


def data(name: str) -> tuple[tmnlite.Tracks, tmnlite.Tracks]:
    if name == "airport":
        return tmnlite.Tracks.from_frame(simulate("airport")[0]).split(0.7)
    folder = Path(os.environ["TMNLITE_DATA"], "splits")
    return tmnlite.read(folder / f"{name}_train.csv"), tmnlite.read(folder / f"{name}_test.csv")


def scores(model, test: tmnlite.Tracks, arrivals_only: bool) -> tuple[int, dict[str, list[float]]]:
    """ADE and FDE on each track's first window. Every track, scored or not, fills the memory."""
    grid = model.grid(test)
    rows = grid.windows(model.observe, model.horizon, max_windows=1)
    if arrivals_only:
        rows = rows[[name.startswith("arr") for name in test.ids[grid.agent[grid.track[rows]]]]]
    observed, truth = grid.observed(rows, model.observe), grid.future(rows, model.horizon).position
    forecasts = {
        model.name: model.forecast_rows(grid, rows).position,
        "constant velocity": constant_velocity(observed, model.horizon),
        "smoothed velocity": constant_velocity(observed, model.horizon, model.smoothing),
    }
    errors = {name: np.linalg.norm(path - truth, axis=-1) for name, path in forecasts.items()}
    return len(rows), {name: [e.mean(), e[:, -1].mean()] for name, e in errors.items()}


def main(names: list[str]) -> None:
    for name in names:
        train, test = data(name)
        for kind in ("lstm", "tmn"):
            for seed in range(SEEDS):
                model = create(kind, observe=STEPS[name], horizon=STEPS[name], seed=seed)
                start = time.process_time()
                model.fit(train, progress=False)
                seconds = time.process_time() - start
                windows, found = scores(model, test, name == "airport")
                print(
                    f"{name}, {windows} windows, seed {seed}, {seconds:.0f} s,",
                    "with memory:" if model.remembers else "no memory:",
                    ", ".join(f"{who} {ade:.4f}/{fde:.4f}" for who, (ade, fde) in found.items()),
                    flush=True,
                )


if __name__ == "__main__":
    main(sys.argv[1:] or list(STEPS))
