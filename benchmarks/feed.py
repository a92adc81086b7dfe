"""A real feed: two days of the harbour's messages through `tmnlite stream`, clean and spoiled.

    python -m benchmarks.feed [SEED ...]

Spoiled, each message comes up to a minute late, and one time in a thousand is off by an hour to a
year. Half way through, the command is killed, and is then sent the last 1,000 messages again.
It reads $TMNLITE_DATA/splits/harbour_test.csv.gz.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from pyproj import Geod

from benchmarks import splits

STEP, DAYS = 120, 2
COMMAND = [sys.executable, "-m", "tmnlite", "stream", "pretrained", "--step", str(STEP)]
COMMAND += ["--observe", "5", "--horizon", "10"]


def spoiled(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    table = table.iloc[np.argsort(table["time"] + rng.uniform(0, 60, len(table)))]
    off = rng.choice([-1, 1], len(table)) * np.round(3600 * 8760 ** rng.random(len(table)))
    return table.assign(time=table["time"] + off * (rng.random(len(table)) < 0.001))


def streamed(table: pd.DataFrame, folder: Path, kill: bool = False) -> pd.DataFrame:
    """The command's output. With `kill`, it dies once it has saved all that it was sent."""
    state, out = folder / "state.npz", folder / "out.csv"
    with open(out, "wb") as file:
        process = subprocess.Popen([*COMMAND, "--state", state], stdin=subprocess.PIPE, stdout=file)
        process.stdin.write(table.to_csv(index=False).encode())
        process.stdin.flush()
        if kill:
            while not state.exists() or time.time() < out.stat().st_mtime + 10:
                time.sleep(1)
            process.kill()
        process.communicate()
    return pd.read_csv(out)


def scored(forecasts: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """The forecasts from a whole past whose steps lie between two close messages, with errors."""
    parts, ships = [], table.groupby("id")
    for name, own in forecasts[forecasts["observed"] == 5].groupby("id"):
        true = ships.get_group(name)
        gaps = np.diff(true["time"], prepend=-np.inf, append=np.inf)
        own = own[gaps[true["time"].searchsorted(own["time"])] <= 1.75 * STEP]
        place = [np.interp(own["time"], true["time"], true[c]) for c in ("longitude", "latitude")]
        error = Geod(ellps="WGS84").inv(own["longitude"].values, own["latitude"].values, *place)[2]
        parts.append(own.assign(error=error))
    return pd.concat(parts)


if __name__ == "__main__":
    table = pd.read_csv(splits.folder("splits", "harbour_test.csv.gz")).sort_values("time")
    table = table[table["time"] < table["time"].min() + DAYS * 86_400]
    for seed in [None, *map(int, sys.argv[1:] or [0, 1, 2])]:
        with tempfile.TemporaryDirectory() as name:
            if seed is None:
                forecasts = streamed(table, Path(name))
            else:
                feed, half = spoiled(table, seed), len(table) // 2
                first = streamed(feed[:half], Path(name), kill=True)
                forecasts = pd.concat([first, streamed(feed[half - 1000 :], Path(name))])
        error = scored(forecasts, table)["error"]
        case = "clean" if seed is None else f"spoiled, seed {seed}"
        print(f"{case}: ADE {error.mean():.1f} m over {len(error):,} steps", flush=True)
