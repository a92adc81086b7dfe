"""TreeLoCS against its two parents on the simulated crowd, with default settings.

    python -m benchmarks.crowd_accuracy [--models A B ...] [--seeds S ...] [--set NAME=VALUE ...]

Seed S trains on the simulation with that seed, and scores every window of another, S + 1000. The
simulator and the defaults were chosen on seed 0. Times are processor seconds, on one thread.
"""

import argparse
import time

import tmnlite
from benchmarks.locs_accuracy import show
from tmnlite.data.simulators import simulate
from tmnlite.models import create

OBSERVE, HORIZON = 8, 12


def main(models: list[str], seeds: list[int], settings: dict[str, str]) -> None:
    show("seed", "model", "ADE (m)", "FDE (m)", "training seconds")
    show(*["---"] * 5)
    for seed in seeds:
        train, test = (
            tmnlite.Tracks.from_frame(simulate("crowd", seed=one)[0]) for one in (seed, seed + 1000)
        )
        for name in models:
            model = create(name, observe=OBSERVE, horizon=HORIZON, seed=seed, **settings)
            began = time.process_time()
            model.fit(train, progress=False)
            seconds, scores = time.process_time() - began, tmnlite.evaluate(model, test)
            unused = "" if getattr(model, "remembers", True) else " (memory not kept)"
            show(seed, name + unused, scores["ade"], scores["fde"], round(seconds))
        constant = scores["baselines"]["constant_velocity"]
        show(seed, "constant velocity", constant["ade"], constant["fde"], "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=["tree-locs", "tmn", "locs"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
    given = parser.parse_args()
    main(given.models, given.seeds, dict(pair.split("=", 1) for pair in given.set))
