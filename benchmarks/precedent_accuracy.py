"""`precedent` and the pretrained weights on every real split, beside constant velocity.

Fixed sites are scored with the training file as history, and with 90% regions. On ETH/UCY and
Stanford Drone each recording is a site of its own, whose memory fills as it plays. "Unaided" is
the same weights with no precedents at all.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import tmnlite
from benchmarks import eth_ucy, splits, tables

FIXED = {  # name: observe, horizon, the windows scored of each track
    "edinburgh": (30, 30, 1),
    "trajair": (25, 25, 1),
    "airfield": (6, 60, None),
    "dut": (5, 20, None),
}
MODELS = ["precedent", "precedent precedents=0 place=true", "pretrained"]


def split(name: str, **options: bool) -> list[tmnlite.Tracks]:
    files = (next(splits.folder("splits").glob(f"{name}_{part}.csv*")) for part in splits.PARTS)
    return [tmnlite.read(file, **options) for file in files]


def fitted(model: str, train: tmnlite.Tracks, steps: tuple, seed: int, **options) -> tuple:
    if model == "pretrained":
        return tmnlite.pretrained(*steps), 0.0
    return tables.trained(model, train, *steps, seed, **options)


def fixed_site(name: str, model: str, seed: int) -> Iterator[tuple[str, dict]]:
    (train, test), (*steps, most) = split(name), FIXED[name]
    made, seconds = fitted(model, train, steps, seed)
    options = {"history": train if model == "pretrained" else None, "max_windows": most}
    regions = {} if "place" in model else {"modes": 5, "level": 0.9}
    yield model, tmnlite.evaluate(made, test, **options, **regions) | {"seconds": seconds}


def new_site(model: str, train, test, seed: int, **options) -> Iterator[tuple[str, dict]]:
    made, seconds = fitted(model, train, (8, 12), seed, **options)
    unaided = copy.copy(made)
    unaided.settings = replace(made.settings, precedents=0)
    for label, one in [(model, made), (f"{model}, unaided", unaided)]:
        yield label, tmnlite.evaluate(one, test, modes=20) | {"seconds": seconds}


def runs(name: str, model: str, seed: int) -> Iterator[tuple[str, dict]]:
    if name in FIXED:
        return fixed_site(name, model, seed)
    if name == "sdd":
        return new_site(model, *split(name, separate_sites=True), seed)
    train, validate, test = eth_ucy.parts(name, separate_sites=True)
    return new_site(model, train, test, seed, validate=validate)


def pair(scores: list[dict]) -> str:
    return "/".join(tables.means(scores, ["ade", "fde"]))


def report(name: str, label: str, scores: list[dict]) -> None:
    cells = [name, f"`{label}`", pair(scores), tables.spread(scores), "", "", ""]
    if "best_of_k" in scores[0]:
        cells[4] = f"{pair([run['best_of_k'] for run in scores])} of {scores[0]['best_of_k']['k']}"
    if "region" in scores[0]:
        held = np.array([run["region"]["coverage_by_step"] for run in scores])
        area = np.mean([run["region"]["area_by_step"] for run in scores], axis=0)
        theirs = [
            np.array(one["region"]["area_by_step"]) for one in scores[0]["baselines"].values()
        ]
        cells[5] = f"{held.min():.0%} to {held.max():.0%}"
        cells[6] = f"{area.sum() / theirs[0].sum():.2f}; {area.sum() / min(map(sum, theirs)):.2f}"
    tables.row(*cells, tables.seconds(scores))


if __name__ == "__main__":
    given = tables.options(__doc__, MODELS, [*FIXED, "sdd", *eth_ucy.SCENES])
    area = "area, of constant velocity's; of the best baseline's"
    tables.header("data", "model", "ADE/FDE", "ADE by seed", "best", "held", area, "training")
    folds: dict[str, list[list[dict]]] = {}
    for name in given.names:
        found: dict[str, list[dict]] = {}
        for model in given.models:
            if "place" not in model or name in FIXED:
                for seed in range(1 if model == "pretrained" else given.seeds):
                    for label, scores in runs(name, model, seed):
                        found.setdefault(label, []).append(scores)
        for label, scores in found.items():
            report(name, label, scores)
            if name in eth_ucy.SCENES:
                folds.setdefault(label, []).append(scores)
        for baseline, scores in next(iter(found.values()))[0]["baselines"].items():
            tables.row(name, baseline.replace("_", " "), pair([scores]), *[""] * 5)
    for label, scenes in folds.items():
        means = [
            {key: np.mean([run[key] for run in seed]) for key in ("ade", "fde", "seconds")}
            | {
                "best_of_k": {
                    key: np.mean([run["best_of_k"][key] for run in seed]) for key in ("ade", "fde")
                }
                | {"k": 20}
            }
            for seed in zip(*scenes, strict=True)
        ]
        report(f"mean of {len(scenes)}", label, means)
