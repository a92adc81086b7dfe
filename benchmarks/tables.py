"""What the accuracy experiments share: their options, timed training, and Markdown tables."""

import argparse
import time
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from tmnlite import Tracks
from tmnlite.models import Forecaster, create


def options(doc: str, models: Sequence[str], names: Iterable[str] = ()) -> Any:
    """The command line: which parts of the experiment to run, with which models and seeds."""
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    if names := list(names):
        parser.add_argument("names", nargs="*", default=names, help=f"of {', '.join(names)}")
    parser.add_argument("--models", nargs="+", default=models, help="as tmn or 'tmn hidden=64'")
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    given = parser.parse_args()
    if unknown := set(getattr(given, "names", ())) - set(names):
        parser.error(f"unknown name {min(unknown)}; choose from {', '.join(names)}")
    return given


def trained(
    model: str, tracks: Tracks, observe: int, horizon: int, seed: int, **budget: float
) -> tuple[Forecaster, float]:
    """A model such as "tmn hidden=64", fitted, and the processor seconds that it took.

    Here `minutes` counts processor time, so that budgets stay equal on a busy machine.
    """
    name, *pairs = model.split()
    settings = dict(pair.split("=", 1) for pair in pairs)
    made = create(name, observe=observe, horizon=horizon, seed=seed, **settings)
    began = time.process_time()
    with mock.patch("tmnlite.training.loop.time", SimpleNamespace(monotonic=time.process_time)):
        made.fit(tracks, progress=False, **budget)
    return made, time.process_time() - began


def row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    exponent = int(f"{value:.2e}".split("e")[1])
    return f"{value:.{max(2 - exponent, 0)}f}"


def means(runs: Sequence[Mapping[str, Any]], keys: Iterable[str]) -> list[str]:
    """Each score's mean over the runs. A score that they lack leaves its cell empty."""
    return [figure(np.mean([run[key] for run in runs])) if key in runs[0] else "" for key in keys]


def spread(runs: Sequence[Mapping[str, Any]], key: str = "ade") -> str:
    """The lowest and the highest score of the runs."""
    low, *others = sorted(run[key] for run in runs)
    return f"{figure(low)} to {figure(others[-1])}" if others else "one seed"


def seconds(runs: Sequence[Mapping[str, Any]]) -> str:
    return f"{np.mean([run['seconds'] for run in runs]):.0f} s"


def baseline_rows(runs: Sequence[Mapping[str, Any]], keys: Sequence[str], blanks: int) -> None:
    """A row for constant velocity and one for smoothed velocity, from `evaluate`'s scores."""
    for name in runs[0]["baselines"]:
        scores = [run["baselines"][name] for run in runs]
        row(name.replace("_", " "), *means(scores, keys), *[""] * blanks)
