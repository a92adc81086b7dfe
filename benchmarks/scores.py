"""Modes, regions, intervals and groups: small and large, from Python and the command line."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import tmnlite
from benchmarks.commands import command, timed, within
from benchmarks.timing import Result, medians
from tmnlite.data.simulators import simulate
from tmnlite.evaluation.scoring import Scorer
from tmnlite.models import create
from tmnlite.models.calibration import calibrate

SHAPE = {"observe": 8, "horizon": 12}
REGIONS = {"modes": 5, "level": 0.9}


def flights(count: int) -> pd.DataFrame:
    """31 windows a flight, and a class for each."""
    table = simulate("airport", count)[0]
    return table.assign(airline=[f"line {n % 20}" for n in pd.factorize(table["id"])[0]])


def intervals_and_groups(model, tracks: tmnlite.Tracks) -> Result:
    """Against an `evaluate` from which the time of its medians and intervals is taken away."""
    spent, scores = [], Scorer.scores

    def timed_scores(*args):
        start = time.perf_counter()
        result = scores(*args)
        spent.append(time.perf_counter() - start)
        return result

    evaluate = partial(tmnlite.evaluate, model, tracks)
    Scorer.scores = timed_scores
    try:
        windows = evaluate()["windows"]
    finally:
        Scorer.scores = scores
    times = medians({"plain": evaluate, "groups": partial(evaluate, by="airline")}, 0, 2)
    added = times["groups"] / (times["plain"] - sum(spent)) - 1
    case = f"`evaluate --by`, {windows:,} windows, {model.name}"
    note = f"intervals and 20 groups add {added:.0%}"
    return Result(case, times["groups"], "20%", bool(added <= 0.2), note=note)


def one_size(model, file: Path, table: pd.DataFrame, folder: Path) -> Iterator[Result]:
    data, out, size = folder / "flights.csv", folder / "out.csv", f"{len(table):,} rows"
    table.to_csv(data, index=False)
    tracks, flags = tmnlite.read(data), ["--modes", 5, "--level", 0.9]
    pretrained = tmnlite.pretrained(**SHAPE)

    def twins(case: str, work, *words) -> Iterator[Result]:
        yield timed(f"{case}, {size}, from Python", work)
        seconds = float(np.median([command(*words) for _ in range(3)]))
        if len(table) <= 10_000 and words[0] == "predict":
            yield within(f"{case}, {size}, as a command", seconds, 2)
        else:
            yield Result(f"{case}, {size}, as a command", seconds, "", None)

    for name, one, words in [
        ("precedent", model, [file]),
        ("pretrained", pretrained, ["pretrained", "--observe", 8, "--horizon", 12]),
    ]:
        work = partial(one.predict, tracks, **REGIONS)
        yield from twins(
            f"`predict` with regions, {name}", work, "predict", *words, data, *flags, "--out", out
        )
    evaluate = partial(tmnlite.evaluate, model, tracks)
    yield from twins("`evaluate`", evaluate, "evaluate", file, data)
    yield from twins(
        "`evaluate` with regions, groups and a row for each window",
        lambda: evaluate(**REGIONS, by="airline").errors,
        *("evaluate", file, data, *flags, "--by", "airline", "--errors", out),
    )


def frames(model) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    for agents in (5, 100):
        for options in ({}, REGIONS):
            stream, place, seconds = model.stream(**options), rng.normal(size=(agents, 3)), []
            velocity = 0.1 * rng.normal(size=place.shape)
            for frame in range(200):
                start = time.perf_counter()
                stream.update(frame * model.step, range(agents), place + frame * velocity)
                seconds.append(time.perf_counter() - start)
            case = f"`stream.update`, {agents} agents" + (", with regions" if options else "")
            yield Result(case, float(np.median(seconds)), "", None)


def cases(compiled: bool) -> Iterator[Result]:
    train, held_out = tmnlite.read(flights(2000)).split(0.7)
    model = create("precedent", **SHAPE).fit(train, held_out, epochs=1, progress=False)
    work = partial(calibrate, model, model.grid(train), model.grid(held_out))
    yield within("calibration at the end of `fit`", medians({"it": work}, 0, 3)["it"], 2)
    with tempfile.TemporaryDirectory() as name:
        model.save(file := Path(name, "model.npz"))
        for count in (200, 5000):
            yield from one_size(model, file, flights(count), Path(name))
    yield from frames(model)
    quickest = create("lstm", **SHAPE).fit(train, epochs=1, progress=False)
    yield intervals_and_groups(quickest, tmnlite.read(flights(33_000)))
