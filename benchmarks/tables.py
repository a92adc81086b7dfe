"""What the accuracy experiments share: options, the loop over seeds, and Markdown tables."""

import argparse
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import tmnlite
from tmnlite.models import create


def options(doc: str, models: Sequence[str], names: Iterable[str] = (), **more: dict) -> Any:
    """The command line: which parts of the experiment to run, with which models and seeds."""
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    if names := list(names):
        parser.add_argument("names", nargs="*", default=names, help=f"of {', '.join(names)}")
    parser.add_argument("--models", nargs="+", default=models, help="as tmn or 'tmn hidden=64'")
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--first-seed", type=int, default=0)
    for name, how in more.items():
        parser.add_argument(f"--{name}", **how)
    given = parser.parse_args()
    if unknown := set(getattr(given, "names", ())) - set(names):
        parser.error(f"unknown name {min(unknown)}; choose from {', '.join(names)}")
    given.seeds = range(given.first_seed, given.first_seed + given.seeds)
    return given


class Case(NamedTuple):
    """What to train on and what to score, with the options of `fit` and of `evaluate`."""

    train: tmnlite.Tracks
    test: tmnlite.Tracks
    observe: int
    horizon: int
    fitting: Mapping[str, Any] = {}
    scoring: Mapping[str, Any] = {}


def evaluated(model: Any, case: Case) -> dict:
    return dict(tmnlite.evaluate(model, case.test, **case.scoring))


def runs(
    model: str,
    case: Case | Callable[[int], Case],
    seeds: range,
    score: Callable[[Any, Case], dict] = evaluated,
) -> list[dict]:
    """For each seed, the scores of a model such as "tmn hidden=64", and its training's `seconds`.

    Those are of the processor, as is `minutes` here, so that budgets stay equal on a busy machine.
    `pretrained` has no seed, so it runs once, and its history is the training data by default.
    """
    name, *pairs = model.split()
    settings, found = dict(pair.split("=", 1) for pair in pairs), []
    clock = SimpleNamespace(monotonic=time.process_time)
    for seed in seeds:
        one = case(seed) if callable(case) else case
        if model == "pretrained":
            one = one._replace(scoring={"history": one.train, **one.scoring})
            return [score(tmnlite.pretrained(one.observe, one.horizon), one) | {"seconds": 0}]
        made = create(name, observe=one.observe, horizon=one.horizon, seed=seed, **settings)
        began = time.process_time()
        with mock.patch("tmnlite.training.loop.time", clock):
            made.fit(one.train, progress=False, **one.fitting)
        found.append({"seconds": time.process_time() - began} | score(made, one))
    return found


def table(
    title: str,
    columns: Mapping[str, str],
    given: Any,
    case: Case | Callable[[int], Case],
    score: Callable[[Any, Case], dict] = evaluated,
    paper: Mapping[str, str] = {},
) -> None:
    """A row for each model that the command line names, and then one for each baseline."""
    header(title, *columns.values(), "ADE in view", "ADE by seed", "training", "paper")

    def cells(found: list[dict]) -> list[str]:
        return [*means(found, columns), *means([run["in_view"] for run in found], ["ade"])]

    for model in given.models:
        found = runs(model, case, given.seeds, score)
        row(f"`{model}`", *cells(found), spread(found), seconds(found), paper.get(model, ""))
    for name in found[0]["baselines"]:
        row(name.replace("_", " "), *cells([run["baselines"][name] for run in found]), "", "", "")
    print(f"\n{found[0]['windows']:,} complete windows\n")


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
