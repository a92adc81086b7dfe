"""What the pretrained start and a memory are worth, where data is short or from elsewhere."""

from dataclasses import replace

import numpy as np

import tmnlite
from benchmarks import tables
from benchmarks.precedent_accuracy import FIXED, split
from tmnlite.data.simulators import simulate
from tmnlite.data.simulators.sites import KINDS, site

UNSEEN = 10**6  # the seed of simulated sites that the pretraining did not draw


def baseline(scores: dict) -> float:
    """The better of constant and smoothed velocity."""
    return min(scores["baselines"][f"{kind}_velocity"]["ade"] for kind in ("constant", "smoothed"))


def row(case: str, runs: list[dict]) -> None:
    ade, seconds = tables.means(runs, ["ade"]), tables.seconds(runs) if "seconds" in runs[0] else ""
    tables.row(case, *ade, tables.spread(runs), tables.figure(baseline(runs[0])), seconds)


def trained(case, train, test, steps, seeds, model="precedent", most=None, **options):
    runs = []
    for seed in range(seeds):
        fitted, seconds = tables.trained(model, train, *steps, seed, **options)
        runs.append(tmnlite.evaluate(fitted, test, max_windows=most) | {"seconds": seconds})
    row(case, runs)
    return fitted


def little(seeds: int) -> None:
    for name in ("dut", "edinburgh"):
        (train, test), (*steps, most) = split(name), FIXED[name]
        if name == "edinburgh":
            train, name = train.select(train.agent % 10 == 0), "a tenth of edinburgh"
        for start in ("pretrained", "scratch"):
            trained(f"{name}, from {start}", train, test, steps, seeds, most=most, start=start)


def brief(seeds: int) -> None:
    """Edinburgh after 1.8 s of gradient steps. Then the same model, at a site that it never saw."""
    train, test = split("edinburgh")
    model = trained("edinburgh, minutes=0.03", train, test, (30, 30), seeds, most=1, minutes=0.03)
    crossing = split("dut")[0]
    crossing = replace(crossing, time=crossing.time / crossing.step, step=1.0)
    for history, case in [(None, "Edinburgh's memory"), ("none", "an empty memory")]:
        scores = tmnlite.evaluate(model, crossing, history=history, stride=5)
        row(f"that model on DUT's training clips, with {case}", [scores])


def airport(seeds: int) -> None:
    train, test = tmnlite.Tracks.from_frame(simulate("airport", 2000)[0]).split(0.7)
    for model in ("precedent", "tmn"):
        trained(f"simulated airport, `{model}`", train, test, (25, 25), seeds, model)
    row(
        "simulated airport, `pretrained`",
        [tmnlite.evaluate(tmnlite.pretrained(25, 25), test, history=train)],
    )


def simulated(seeds: int) -> None:
    tables.header(
        "unseen simulated sites", "count", "pretrained over the better velocity: median", "worst"
    )
    for kind in KINDS:
        sites = (site([UNSEEN, n], kind, 10_000).table() for n in range(12))
        long = [one for one in sites if one["id"].value_counts().median() >= 20]
        scores = [tmnlite.evaluate(tmnlite.pretrained(8, 12), one, stride=5) for one in long]
        ratios = [one["ade"] / baseline(one) for one in scores]
        tables.row(kind, len(long), f"{np.median(ratios):.2f}", f"{max(ratios):.2f}")


PARTS = {part.__name__: part for part in (little, brief, airport, simulated)}

if __name__ == "__main__":
    given = tables.options(__doc__, ["precedent"], PARTS)
    tables.header("case", "ADE", "by seed", "the better constant velocity", "training")
    for name in given.names:
        PARTS[name](given.seeds)
