"""Streams: the time of one frame, the command's rate, and a stream's memory over many frames.

    python -m benchmarks live
    python -m benchmarks.live [--models tmn,locs] [--frames N]

Agents come and go, so the frames include the memory's writes. With --frames, one stream runs for
that many frames and its size is printed along the way.
"""

import argparse
import itertools
import pickle
import resource
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.timing import Result
from tmnlite import Tracks, pretrained
from tmnlite.fast.machine import one_core_each
from tmnlite.models import create

OBSERVE = HORIZON = 30
STAY = 100  # frames


def frames(agents: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Time, ids and positions without end. Each agent stays a while, and a new one follows it."""
    place = np.arange(agents)
    for now in itertools.count():
        visit, age = np.divmod(now + place * STAY // agents, STAY)
        ids = visit * agents + place
        angle = ids + 0.01 * age
        yield now, ids, (5 + 0.1 * age)[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])


def table_of(agents: int, count: int) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame({"time": now, "id": ids, "x": xy[:, 0], "y": xy[:, 1]})
        for now, ids, xy in itertools.islice(frames(agents), count)
    )


def default_model(name: str):
    """A model of the default size. Its speed does not depend on how well it is trained."""
    table = table_of(5, 3 * STAY)
    settings = {"memory": "always"} if name == "tmn" else {}
    model = create(name, observe=OBSERVE, horizon=HORIZON, holdout=0, **settings)
    return model.fit(Tracks.from_frame(table), minutes=0.001, progress=False)


def frame_seconds(model, agents: int, count: int = 1000) -> np.ndarray:
    """The time of each of `count` frames, after a warm-up."""
    stream, seconds = model.stream(), []
    with one_core_each():
        for frame in itertools.islice(frames(agents), 2 * STAY + count):
            began = time.perf_counter()
            stream.update(*frame)
            seconds.append(time.perf_counter() - began)
    return np.array(seconds[-count:])


def command_seconds(table: pd.DataFrame) -> float:
    """The time of `tmnlite stream` on these messages, start-up included."""
    command = [sys.executable, "-m", "tmnlite", "stream", "pretrained", "--horizon", "12"]
    text, began = table.to_csv(index=False, float_format="%.7f").encode(), time.perf_counter()
    subprocess.run(command, input=text, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def cases(compiled: bool) -> Iterator[Result]:
    for agents in (1, 100, 500):
        seconds = frame_seconds(pretrained(8, 12), agents, 200)
        usual, note = float(np.median(seconds)), f"the slowest took {1e3 * seconds.max():.1f} ms"
        target = ("10 ms", usual <= 0.01) if agents == 100 else ("", None)
        yield Result(f"`stream.update`, {agents} agents, pretrained", usual, *target, note=note)

    command_seconds(table_of(500, 40))  # which may compile
    start_up = command_seconds(table_of(2, 3))
    yield Result("`stream`, six messages", start_up, "", None)
    plane = table_of(500, 200)
    degrees = plane.assign(latitude=40 + plane["y"] / 1e3, longitude=plane["x"] / 1e3 - 74)
    degrees["time"] = pd.to_datetime(1_700_000_000 + plane["time"], unit="s")
    for kind, table in [
        ("x and y", plane),
        ("dates and degrees", degrees.drop(columns=["x", "y"])),
    ]:
        seconds = command_seconds(table) - start_up
        case, rate = f"`stream`, 100,000 messages from 500 agents, {kind}", len(table) / seconds
        yield Result(case, seconds, "5,000 a second", rate >= 5000, note=f"{rate:,.0f} a second")


def watch_memory(model, count: int) -> None:
    stream = model.stream()
    for done, frame in enumerate(itertools.islice(frames(2), count), 1):
        stream.update(*frame)
        if done % max(count // 5, 1) == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
            size = len(pickle.dumps(stream)) / 1e3
            print(f"{model.name}, {done:,} frames: stream {size:,.0f} kB, process {peak:,.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", default="tmn,locs")
    parser.add_argument("--frames", type=int)
    arguments = parser.parse_args()
    for name in arguments.models.split(","):
        model = default_model(name)
        if arguments.frames:
            watch_memory(model, arguments.frames)
            continue
        for agents in (1, 20):
            median, slow = 1e3 * np.percentile(frame_seconds(model, agents), [50, 99])
            print(f"{name}, {agents} agents: {median:.2f} ms a frame; 99% within {slow:.2f} ms")
