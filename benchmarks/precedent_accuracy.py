"""`precedent` and the pretrained weights on every real split, beside the baselines.

Fixed sites are scored with the training file as history, and with five modes. On ETH/UCY and
Stanford Drone each recording is a site of its own, whose memory fills as it plays, and there are
twenty modes. Regions are at 90%. The best baseline is the one with the lowest ADE in that column.

`airliners` reads $TMNLITE_DATA/raw/adsb/switzerland.json.gz, which is OpenSky's data as the
`traffic` library ships it in data/samples/collections.
"""

import copy
import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import tmnlite
from benchmarks import eth_ucy, splits, tables
from benchmarks.tables import Case
from tmnlite.data.spec import describe
from tmnlite.models.regions import choose

MODELS = ["precedent", "pretrained"]
LEVEL = 0.9
FIXED = {  # name: observe, horizon, the options of `read`, and those of `evaluate`
    "edinburgh": (30, 30, {}, {"max_windows": 1}),
    "trajair": (25, 25, {}, {"max_windows": 1}),
    "airfield": (6, 60, {}, {}),
    "dut": (5, 20, {}, {}),
    "airliners": (8, 12, {}, {}),
}
MOVERS = {
    "harbour": (5, 10, {"step": 120}, {}),
    "seabirds": (8, 12, {"step": 100}, {"stride": 4}),
    "goats": (10, 20, {}, {"stride": 3}),
    "atlantic": (8, 8, {}, {}),
    "junction": (10, 30, {}, {"stride": 2}),
    "nuscenes": (5, 12, {}, {}),
    "nba": (8, 12, {}, {"stride": 4}),
}


class Protocol(NamedTuple):
    """A published one. It scores the rows at which a column has a value, at every step."""

    column: str
    value: Any
    least_observed: int
    modes: tuple[int, ...]
    unit: str
    metres: float  # in that unit


PUBLISHED = {
    "nuscenes": Protocol("target", 1, 1, (5, 10), "m", 1),
    "nba": Protocol("class", "player", 8, (20,), "feet", 0.3048),
}


def split(name: str, **options: Any) -> Iterable[tmnlite.Tracks]:
    if name == "airliners":
        file = splits.folder("raw", "adsb", "switzerland.json.gz")
        return tmnlite.read(pd.read_json(file, dtype={"icao24": str})).split(0.7)
    files = (next(splits.folder("splits").glob(f"{name}_{part}.csv*")) for part in splits.PARTS)
    return [tmnlite.read(file, **options) for file in files]


def fixed_site(name: str) -> Case:
    observe, horizon, reading, scoring = (FIXED | MOVERS)[name]
    return Case(*split(name, **reading), observe, horizon, {}, scoring)


def with_regions(name: str) -> Case:
    if name in FIXED | MOVERS:
        case = fixed_site(name)
        return case._replace(scoring={**case.scoring, "modes": 5, "level": LEVEL})
    scoring = {"history": None, "modes": 20, "level": LEVEL}
    if name == "sdd":
        return Case(*split(name, separate_sites=True), 8, 12, {}, scoring)
    train, validate, test = eth_ucy.parts(name, separate_sites=True)
    return Case(train, test, 8, 12, {"validate": validate}, scoring)


def published(model: Any, case: Case, protocol: Protocol) -> dict[str, float]:
    """The best of each number of modes, chosen for each window and for ADE and FDE apart."""
    model = model.bind(describe(case.test)).with_history(case.scoring.get("history"))
    grid = model.grid(case.test)
    rows = grid.windows(protocol.least_observed, model.horizon)
    rows = rows[grid.extra[protocol.column][rows] == protocol.value]
    total = np.zeros((len(protocol.modes), 2))
    for outcomes in model.backtest(grid, rows):
        for n, k in enumerate(protocol.modes):
            futures = choose(outcomes.forecast, k)[0]
            distance = np.linalg.norm(futures - outcomes.truth.position[:, None], axis=-1)
            total[n] += [x.min(axis=1).sum() for x in (distance.mean(axis=2), distance[..., -1])]
    means = dict(zip(protocol.modes, total / len(rows) / protocol.metres, strict=True))
    return {"windows": len(rows), **{k: {"ade": a, "fde": f} for k, (a, f) in means.items()}}


def score(name: str, unaided: bool, model: Any, case: Case) -> dict:
    scores = tables.evaluated(model, case)
    if name in PUBLISHED:
        scores["published"] = published(model, case, PUBLISHED[name])
    if unaided:
        model = copy.copy(model)
        model.settings = replace(model.settings, precedents=0)
        scores["unaided"] = tables.evaluated(model, case)
    return scores


def figures(scores: dict, baselines: Iterable[dict]) -> dict[str, float]:
    """The numbers in one forecaster's row, for one seed."""
    seen, region = scores["in_view"], scores.get("region")
    found = {key: scores[key] for key in ("ade", "fde", "median_ade", "seconds") if key in scores}
    found |= {"seen_ade": seen["ade"], "seen_fde": seen["fde"]}
    found["seen_ratio"] = seen["ade"] / min(one["in_view"]["ade"] for one in baselines)
    found["ratio"] = scores["ade"] / min(one["ade"] for one in baselines)
    if best := scores.get("best_of_k"):
        found |= {"best_ade": best["ade"], "best_fde": best["fde"]}
    if region:
        found["held"] = np.mean(region["coverage_by_step"])
        found |= dict(zip(SPEEDS, region.get("coverage_by_speed", ()), strict=False))
        areas = [sum(one["region"]["area_by_step"]) for one in baselines if one.get("region")]
        found["area"] = sum(region["area_by_step"]) / min(areas, default=np.nan)
    return {key: value for key, value in found.items() if value is not None}


SPEEDS = ["slow", "middle", "fast"]
COLUMNS = {
    "ADE/FDE in view": ["seen_ade", "seen_fde"],
    "on complete windows": ["ade", "fde"],
    "median": ["median_ade"],
    "ADE over the best baseline's: in view/complete": ["seen_ratio", "ratio"],
    "best of the modes": ["best_ade", "best_fde"],
    "held": ["held"],
    "held by speed: slow/middle/fast": SPEEDS,
    "area over the least baseline's": ["area"],
}


def report(name: str, label: str, seeds: list[dict]) -> None:
    cells = ("/".join(tables.means(seeds, keys)).strip("/") for keys in COLUMNS.values())
    several, trained = len(seeds) > 1, seeds[0].get("seconds")
    by_seed = tables.spread(seeds, "ade" if "ade" in seeds[0] else "ratio") if several else ""
    tables.row(name, label, *cells, by_seed, tables.seconds(seeds) if trained else "")


def rows_of(results: dict[str, list[dict]]) -> dict[str, list[dict]]:
    """From each model's runs on one split, the `figures` of each row's seeds."""
    rows: dict[str, list[dict]] = {}
    for model, runs in results.items():
        for run in runs:
            for label, one in [(f"`{model}`", run), (f"`{model}`, unaided", run.get("unaided"))]:
                if one:
                    rows.setdefault(label, []).append(figures(one, one["baselines"].values()))
    baselines = next(iter(results.values()))[0]["baselines"]
    return rows | {
        name.replace("_", " "): [figures(one, baselines.values())]
        for name, one in baselines.items()
    }


def summary(name: str, parts: list[dict], mean: Callable, keys: Iterable[str] = ()) -> None:
    """A row of means over several splits, seed by seed, for each row that they all have."""
    for label in parts[0] if len(parts) > 1 else ():
        if all(label in rows for rows in parts):
            seeds = map(pd.DataFrame, zip(*(rows[label] for rows in parts), strict=True))
            means = [dict(mean(seed[list(keys or seed)].dropna(axis=1))) for seed in seeds]
            report(f"{name} of {len(parts)}", label, means)


def protocols(results: dict[str, dict[str, list[dict]]]) -> None:
    tables.header("published protocol", "model", "windows", "ADE/FDE", "ADE by seed")
    for name in sorted(PUBLISHED.keys() & results.keys()):
        for model, runs in results[name].items():
            for k in PUBLISHED[name].modes:
                best = [run["published"][k] for run in runs]
                cells = runs[0]["published"]["windows"], "/".join(tables.means(best, best[0]))
                title = f"{name}, best of {k} ({PUBLISHED[name].unit})"
                tables.row(title, f"`{model}`", *cells, tables.spread(best))


def main() -> None:
    given = tables.options(
        __doc__,
        MODELS,
        [*FIXED, *MOVERS, "sdd", *eth_ucy.SCENES],
        json={"type": Path, "help": "save every run's scores here, as they come"},
        unaided={"action": "store_true", "help": "score the same weights with no precedents too"},
    )
    tables.header("data", "model", *COLUMNS, "by seed", "training")
    results, rows = {}, {}
    for name in given.names:
        case, scorer = with_regions(name), partial(score, name, given.unaided)
        results[name] = {one: tables.runs(one, case, given.seeds, scorer) for one in given.models}
        if given.json:
            given.json.write_text(json.dumps(results, default=float))
        rows[name] = rows_of(results[name])
        for label, seeds in rows[name].items():
            report(name, label, seeds)
    folds, movers = ([rows[n] for n in group if n in rows] for group in (eth_ucy.SCENES, MOVERS))
    summary("ETH/UCY, mean", folds, pd.DataFrame.mean)
    summary("geometric mean", movers, lambda x: np.exp(np.log(x).mean()), ["seen_ratio", "ratio"])
    if PUBLISHED.keys() & results.keys():
        protocols(results)


if __name__ == "__main__":
    main()
