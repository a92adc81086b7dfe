"""What the pretrained start and a memory are worth, where data is short or from elsewhere."""

from dataclasses import replace

import numpy as np

import tmnlite
from benchmarks import tables
from benchmarks.precedent_accuracy import fixed_site
from tmnlite.data.simulators import simulate
from tmnlite.data.simulators.sites import KINDS, site

UNSEEN = 10**6  # the seed of simulated sites that the pretraining did not draw


def baseline(scores: dict) -> float:
    """The better of constant and smoothed velocity."""
    return min(scores["baselines"][f"{kind}_velocity"]["ade"] for kind in ("constant", "smoothed"))


def row(case: str, runs: list[dict]) -> None:
    ade, seconds = tables.means(runs, ["ade"]), tables.seconds(runs) if "seconds" in runs[0] else ""
    tables.row(case, *ade, tables.spread(runs), tables.figure(baseline(runs[0])), seconds)


def little(seeds: range) -> None:
    for name in ("dut", "edinburgh"):
        case = fixed_site(name)
        if name == "edinburgh":
            name = "a tenth of edinburgh"
            case = case._replace(train=case.train.select(case.train.agent % 10 == 0))
        for start in ("pretrained", "scratch"):
            runs = tables.runs("precedent", case._replace(fitting={"start": start}), seeds)
            row(f"{name}, from {start}", runs)


def brief(seeds: range) -> None:
    """Edinburgh after 1.8 s of gradient steps. Then the same model, at a site that it never saw."""
    case = fixed_site("edinburgh")._replace(fitting={"minutes": 0.03})
    runs = tables.runs("precedent", case, seeds, lambda m, c: tables.evaluated(m, c) | {"made": m})
    row("edinburgh, minutes=0.03", runs)
    crossing = fixed_site("dut").train
    crossing = replace(crossing, time=crossing.time / crossing.step, step=1.0)
    for history, memory in [(None, "Edinburgh's memory"), ("none", "an empty memory")]:
        scores = tmnlite.evaluate(runs[-1]["made"], crossing, history=history, stride=5)
        row(f"that model on DUT's training clips, with {memory}", [scores])


def airport(seeds: range) -> None:
    case = tables.Case(*tmnlite.Tracks.from_frame(simulate("airport", 2000)[0]).split(0.7), 25, 25)
    for model in ("precedent", "tmn", "pretrained"):
        row(f"simulated airport, `{model}`", tables.runs(model, case, seeds))


def simulated(seeds: range) -> None:
    tables.header(
        "unseen simulated sites", "count", "pretrained over the better velocity: median", "worst"
    )
    for kind in KINDS:
        sites = (site([UNSEEN, n], kind, 10_000) for n in range(12))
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
