"""Everything around the networks: start-up, live frames, threads, and each part of the workflow."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import tmnlite
from benchmarks import live
from benchmarks.timing import Result, medians
from tmnlite.data.grid import Grid
from tmnlite.data.simulators import simulate
from tmnlite.models import create
from tmnlite.training.loop import Run

DATA = {"tmn": "airport", "locs": "particles"}
SHAPE = {"observe": 25, "horizon": 25}


def command(*words: object, cache: Path | None = None) -> float:
    """The seconds that one `tmnlite` command takes, from start to exit."""
    env = os.environ | ({"NUMBA_CACHE_DIR": str(cache)} if cache else {})
    start = time.perf_counter()
    line = [sys.executable, "-m", "tmnlite", *map(str, words)]
    subprocess.run(line, env=env, check=True, capture_output=True)
    return time.perf_counter() - start


def within(case: str, seconds: float, limit: float, note: str = "") -> Result:
    target = f"{limit:g} s" if limit >= 0.1 else f"{limit * 1e3:g} ms"
    return Result(case, float(seconds), target, bool(seconds < limit), note=note)


def first_training(name: str, folder: Path) -> tuple[object, ...]:
    """The words of a command that trains a model on a small file, both in `folder`."""
    command("simulate", DATA[name], "--count", 20, "--out", folder / "small.csv")
    shape = "--observe", 25, "--horizon", 25, "--epochs", 1
    return "train", folder / "small.csv", "--model", name, *shape, "--out", folder / "model.npz"


def compilation_cases(compiled: bool) -> Iterator[Result]:
    for name, limit in [("tmn", 11), ("locs", 17)]:
        with tempfile.TemporaryDirectory() as folder:
            train = first_training(name, Path(folder))
            cold, warm = (command(*train, cache=Path(folder, "cache")) for _ in range(2))
        yield within(f"compilation in the first `train`, {name}", cold - warm, limit)
    with tempfile.TemporaryDirectory() as folder:
        file, cache = Path(folder, "tracks.csv"), Path(folder, "cache")
        simulate("crowd", 100)[0][:10_000].to_csv(file, index=False)
        asked = "--horizon", 12, "--modes", 3, "--level", 0.9, "--out", Path(folder, "next.csv")
        cold, *warm = (
            command("predict", "pretrained", file, *asked, cache=cache) for _ in range(4)
        )
    yield within("`predict pretrained` with modes and regions, 10,000 rows", np.median(warm), 2)
    yield within("the same, the first time", cold, 12)


def start_up(folder: Path) -> Iterator[Result]:
    yield within("`tmnlite --help`", np.median([command("--help") for _ in range(5)]), 0.3)
    for name in DATA:
        command(*first_training(name, folder))
        predict = "predict", folder / "model.npz", folder / "small.csv", "--out", folder / "out.csv"
        seconds = np.median([command(*predict) for _ in range(5)])
        yield within(f"`predict`, a small file, {name}", seconds, 2)
    yield within("`demo`, first run", command("demo", "--out", folder, cache=folder / "demo"), 90)


def frames() -> Iterator[Result]:
    for name in DATA:
        seconds = live.frame_seconds(live.default_model(name), 20, 300)
        note = f"99% within {np.percentile(seconds, 99) * 1e3:.1f} ms"
        yield within(f"`stream.update`, 20 agents, {name}", np.median(seconds), 0.005, note)


def simulated(name: str) -> tmnlite.Tracks:
    return tmnlite.Tracks.from_frame(simulate(DATA[name], 2000 if name == "tmn" else 150)[0])


def thread_cases(compiled: bool) -> Iterator[Result]:
    for name in DATA:
        yield from training(name, simulated(name))


def training(name: str, tracks: tmnlite.Tracks) -> Iterator[Result]:
    """Default training: how much of it is gradient steps, and what a second thread gains."""
    create(name, **SHAPE).fit(tracks, minutes=0.01, progress=False)  # loads the compiled code
    seconds, stepping, step = {}, [], Run._step

    def timed_step(*args: object) -> None:
        start = time.perf_counter()
        step(*args)
        stepping.append(time.perf_counter() - start)

    for threads in (2, 1):
        stepping.clear()
        with mock.patch.object(Run, "_step", timed_step), tempfile.TemporaryDirectory() as folder:
            model, start = create(name, **SHAPE), time.perf_counter()
            model.fit(tracks, threads=threads, out=Path(folder, "model.npz"), progress=False)
            seconds[threads] = time.perf_counter() - start
    share = sum(stepping) / seconds[1]
    note = f"{share:.0%} is gradient steps"
    yield Result(f"default `fit`, {name}", seconds[1], "85%", share >= 0.85, note=note)
    yield two_threads(f"default `fit`, {name}", seconds)


def using(name: str, tracks: tmnlite.Tracks) -> Iterator[Result]:
    model = create(name, **SHAPE).fit(tracks, minutes=0.2, progress=False)
    more = tmnlite.Tracks.from_frame(simulate(DATA[name], 40_000 if name == "tmn" else 5000, 1)[0])
    works = {threads: partial(tmnlite.evaluate, model, more, threads=threads) for threads in (1, 2)}
    yield two_threads(f"`evaluate`, {name}", medians(works, least=3))
    if model.stochastic:
        yield timed("20 samples of 150 scenes", partial(model.predict, tracks, samples=20))
    else:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.npz")
            yield timed(
                "saving and loading a model", lambda: (model.save(file), tmnlite.load(file))
            )
            scores = tmnlite.evaluate(model, tracks)
            yield timed("the figure of `evaluate`", partial(scores.plot, Path(folder, "a.png")))


def two_threads(case: str, seconds: dict[int, float]) -> Result:
    gain = seconds[1] / seconds[2]
    note = f"one thread {gain:.2f}x"
    return Result(
        f"{case}, two threads",
        seconds[2],
        "1.6x",
        gain >= 1.6,
        "one thread",
        seconds[1],
        gain,
        note=note,
    )


def timed(case: str, work) -> Result:
    return Result(case, medians({case: work}, 0.3, 3)[case], "", None)


def tables(folder: Path) -> Iterator[Result]:
    flights = partial(simulate, "airport", 20_000)
    tracks = tmnlite.Tracks.from_frame(flights()[0])
    yield timed("simulating a million rows of flights", flights)
    yield timed("simulating 1,000 charged scenes", partial(simulate, "charged", 1000))
    yield timed("writing a million rows", partial(tracks.save, folder / "flights.csv"))
    yield timed("reading them", partial(tmnlite.read, folder / "flights.csv"))
    yield timed("finding their windows", lambda: Grid.of(tracks).windows(8, 12))
    yield timed("drawing them", partial(tracks.plot, folder / "flights.png"))


def maps(folder: Path) -> Iterator[Result]:
    """A forecast in latitude and longitude, with modes and regions, as each kind of output."""
    for agents in (10, 1000):
        time, agent = np.indices((100, agents)).reshape(2, -1)
        steps = np.random.default_rng(0).normal(0, 1e-5, (2, 100, agents)).cumsum(axis=1)
        north, east = (steps + 1e-4).cumsum(axis=1).reshape(2, -1) + np.divmod(
            agent, 32
        ) / np.array(50)
        table = pd.DataFrame({"time": time, "id": agent, "lat": 40 + north, "lon": east})
        table.to_csv(file := folder / "ships.csv", index=False)
        forecast = tmnlite.pretrained(8, 12).predict(table, modes=3, level=0.9)
        asked = "predict", "pretrained", file, "--horizon", 12, "--modes", 3, "--level", 0.9
        for kind in ("png", "html", "geojson"):
            out, case = folder / f"next.{kind}", f"{agents:,} ships as .{kind}"
            yield timed(case, partial(forecast.save if kind == "geojson" else forecast.plot, out))
            words = (
                ("--out", out) if kind == "geojson" else ("--out", folder / "a.csv", "--plot", out)
            )
            yield Result(f"`predict`, {case}", command(*asked, *words), "", None)


def cases(compiled: bool) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        yield from start_up(Path(folder))
        yield from frames()
        for name in DATA:
            yield from using(name, simulated(name))
        yield from tables(Path(folder))
        yield from maps(Path(folder))
