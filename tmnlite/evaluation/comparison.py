"""`compare`: several models, trained and scored alike over several seeds."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.spec import DataSpec, describe
from tmnlite.data.tracks import Data, as_history, as_tracks
from tmnlite.errors import InputError
from tmnlite.evaluation.metrics import interval
from tmnlite.evaluation.scores import (
    Block,
    Report,
    Scores,
    baselines_of,
    cell,
    flat,
    rounded,
    summary,
)
from tmnlite.evaluation.scoring import evaluate, windows_to_score
from tmnlite.models import MODELS
from tmnlite.models.calibration import check_request, quietly
from tmnlite.models.forecaster import Forecaster, create
from tmnlite.models.storage import load
from tmnlite.precedent.pretrained import pretrained
from tmnlite.settings import number, parse_settings

log = logging.getLogger("tmnlite")

DEFAULT_MINUTES = 0.5


class Comparison(Report, list[Scores]):
    """The scores of each model and seed, with `seed`, `train_seconds` and `against_best` added."""

    def runs(self) -> dict[str, list[Scores]]:
        names = dict.fromkeys(scores["model"] for scores in self)
        return {name: [scores for scores in self if scores["model"] == name] for name in names}

    def values(self, key: str) -> dict[str, Array]:
        """For each model, this score of each seed."""
        return {name: np.array([run[key] for run in runs]) for name, runs in self.runs().items()}

    def baselines(self) -> dict[str, dict[str, Any]]:
        return baselines_of(self[0])

    def to_frame(self) -> pd.DataFrame:
        """A row for each model and seed."""
        keys = ["model", "seed", "ade", "median_ade", "fde", "train_seconds"]
        return pd.DataFrame(map(flat, self), columns=[*keys, "in_view_ade", "in_view_fde"])

    def blocks(self) -> list[Block]:
        def spread(values: list[float]) -> str:
            deviation = f" ± {rounded(float(np.std(values, ddof=1)), 2)}" if values[1:] else ""
            return rounded(float(np.mean(values))) + deviation

        first = self[0]
        columns: dict[str, Any] = {
            "ADE in view": lambda run: run["in_view"]["ade"],
            "ADE": lambda run: run["ade"],
            "median": lambda run: run["median_ade"],
            "FDE": lambda run: run["fde"],
        }
        if best := first.get("best_of_k"):
            columns[f"best of {best['k']}"] = lambda run: run.get("best_of_k", run)["ade"]
        if "region" in first:
            for head, key in [
                ("held", "coverage"),
                ("area", "area"),
                ("interval", "interval_score"),
            ]:
                columns[head] = lambda run, key=key: (run["region"] or {}).get(key) or np.nan
        rows = [["", *columns, "training", "ADE above the best", "beyond noise"]]
        lines = {name: [scores] for name, scores in self.baselines().items()}
        for name, runs in (self.runs() | lines).items():
            cells = [spread([column(run) for run in runs]) for column in columns.values()]
            seconds = [run["train_seconds"] for run in runs if run.get("train_seconds")]
            cells.append(f"{np.mean(seconds):.1f} s" if seconds else "")
            rows.append([name, *cells, *_verdict(runs[0]["against_best"])])
        seeds = max(map(len, self.runs().values()))
        note = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
        noise = "tracks and seeds" if seeds > 1 else "tracks alone"
        return [summary(first), rows, f"{note}; the 95% intervals allow for the choice of {noise}"]

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw the table; see `tmnlite.plots.plot_comparison`."""
        from tmnlite.plots import plot_comparison

        return plot_comparison(self, *args, **options)


def _verdict(against: dict[str, Any] | None) -> list[str]:
    if against is None:
        return ["the best", ""]
    if against["interval"] is None:
        return [cell(against["difference"]), "unknown"]
    return [cell(against["interval"]), "yes" if against["beyond_noise"] else "no"]


def compare(
    models: Sequence[Any] | Mapping[str, Any],
    train: Data | None,
    test: Data,
    observe: int | str | None = None,
    horizon: int | str | None = None,
    *,
    seeds: int = 3,
    validate: Data | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    stride: int = 1,
    max_windows: int | None = None,
    threads: int = 1,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    history: Data | None = None,
    modes: int | None = None,
    level: float | None = None,
) -> Comparison:
    """Train each model with seeds 0, 1, ... and an equal budget, and score it on `test`.

    models: names, as "tmn", "tmn:paper" or "tmn:hidden=64"; saved models; "pretrained"; or model
        objects. A dictionary gives them labels. One that is trained already is scored as it is.
    epochs, minutes: the budget of each run; by default, half a minute.
    preset, settings: for each model that is given by name and has them.
    """
    seeds = number("seeds", seeds, int, 1, 1000)
    test, train = as_tracks(test), None if train is None else as_tracks(train)
    chosen = _entries(models, observe, horizon, preset, settings or {}, describe(train or test))
    untrained = [label for label, model in chosen.items() if model.network is None]
    if untrained and train is None:
        raise InputError(f"{untrained[0]} is not trained yet; give the tracks to train it on")
    for model in chosen.values():
        check_request(model, modes, level)
    if epochs is None and minutes is None:
        minutes = DEFAULT_MINUTES
    data: Any = [
        one if one is None or not untrained else as_tracks(one) for one in (train, validate)
    ]
    history = None if history is None else as_history(history) or "none"

    def fresh(label: str, seed: int) -> Any:
        params: dict[str, Any] = chosen[label].get_params() | {"seed": seed}
        return type(chosen[label])(**params)

    # A moment's rehearsal finds any mistake now, and keeps compilation out of the timings.
    steps = {}
    with quietly():
        for label, model in chosen.items():
            if label in untrained:
                model = fresh(label, 0).fit(*data, minutes=1e-4, threads=threads, progress=False)
            grid = model.bind(describe(test)).grid(test)
            rows, _ = windows_to_score(grid, model.observe, model.horizon, stride, max_windows)
            steps[label] = grid.step, len(rows)
    if len({windows for _, windows in steps.values()}) > 1:
        listed = ", ".join(f"{label} at {step:g}" for label, (step, _) in steps.items())
        raise InputError(f"the models work at different steps ({listed}); train them at one")

    comparison = Comparison()
    runs = [(label, s) for label in chosen for s in range(seeds if label in untrained else 1)]
    options: Any = {"stride": stride, "max_windows": max_windows, "modes": modes, "level": level}
    for label, seed in runs:
        model, seconds = chosen[label], None
        log.info(f"run {len(comparison) + 1} of {len(runs)}: {label}")
        if label in untrained:
            model, began = fresh(label, seed), time.perf_counter()
            model.fit(*data, epochs=epochs, minutes=minutes, threads=threads)
            seconds = time.perf_counter() - began
        scores = evaluate(model, test, history=history, threads=threads, **options)
        scores.update(model=label, seed=model.seed, train_seconds=seconds)
        comparison.append(scores)
    _judge(comparison)
    return comparison


def _judge(comparison: Comparison) -> None:
    """Say how far each model and baseline is behind the best of them all."""
    first, runs = comparison[0], comparison.runs()
    ade = {name: np.array([run.each.columns["ade"] for run in own]) for name, own in runs.items()}
    for key, baseline in first["baselines"].items():
        ade[key], runs[key] = first.each.columns[f"{key}_ade"][None], [baseline]
    best = min(ade, key=lambda name: ade[name].mean())
    track = first.each.grid.track[first.each.rows]
    for name, own in runs.items():
        # Both saw the same tracks, so it is each window's difference that is averaged.
        gap = ade[name].mean(axis=0) - ade[best].mean(axis=0)
        noise = interval(gap, track, ade[name].mean(axis=1), ade[best].mean(axis=1))
        verdict = {"model": best, "difference": float(gap.mean()), "interval": noise}
        verdict["beyond_noise"] = noise and noise[0] > 0
        for run in own:
            run["against_best"] = None if name == best else verdict


# The models that `compare` is given, in any of their forms


def _entries(
    models: Sequence[Any] | Mapping[str, Any],
    observe: int | str | None,
    horizon: int | str | None,
    preset: str | None,
    settings: Mapping[str, Any],
    data: DataSpec,
) -> dict[str, Forecaster]:
    """Each model by its label. All have the same observe and horizon."""
    if isinstance(models, str):
        models = [name.strip() for name in models.split(",")]
    labels = list(models) if isinstance(models, Mapping) else [_label(one) for one in models]
    given = list(models.values() if isinstance(models, Mapping) else models)
    if not given or len(set(labels)) < len(labels):
        raise InputError("name each model to compare once, as in tmn,lstm, or give each a label")
    given = [load(one) if _is_file(one) else one for one in given]

    # Durations are counted in the steps of a model that is trained already, or else of the data.
    data = replace(data, step=next(filter(None, (getattr(x, "step", 0) for x in given)), data.step))
    given = [one.counted(data) if isinstance(one, Forecaster) else one for one in given]
    shape: dict[str, Any] = {}
    for name, length in {"observe": observe, "horizon": horizon}.items():
        shape[name] = data.steps(name, length)
        data.say_steps(name, length, shape[name])
    for label, one in zip(labels, given, strict=True):
        for name in shape if isinstance(one, Forecaster) else ():
            if shape[name] not in (None, own := getattr(one, name)):
                raise InputError(f"{label} has {name} {own}, not {shape[name]}; all must agree")
            shape[name] = own
    if None in shape.values():
        raise InputError("give observe and horizon, the steps to see and to forecast")

    shared = {**settings, **({"preset": preset} if preset else {})}
    unused = set(shared)

    def made(one: Any) -> Forecaster:
        if isinstance(one, Forecaster):
            return one
        if one == "pretrained":
            return pretrained(**shape)
        name, *parts = str(one).split(":")
        plain = create(name, **shape)
        taken = {key: value for key, value in settings.items() if key in plain.get_params()}
        taken |= {"preset": preset} if preset in plain.presets else {}
        unused.difference_update(taken)
        if parts and "=" not in parts[0]:
            taken["preset"] = parts.pop(0)
        for key, value in parse_settings(parts).items():
            # A comma would end the name, so a list is joined by +.
            is_text = isinstance(getattr(plain.settings, key, None), str)
            taken[key] = value.replace("+", ",") if is_text else value
        return create(name, **shape | taken)

    chosen = {str(label): made(one) for label, one in zip(labels, given, strict=True)}
    if unused:
        raise InputError(f"no model given by name takes {min(unused)}={shared[min(unused)]}")
    return chosen


def _is_file(one: Any) -> bool:
    if isinstance(one, str) and one.split(":")[0] not in (*MODELS, "pretrained"):
        return one.endswith((".npz", ".checkpoint")) or os.path.isfile(one)
    return isinstance(one, os.PathLike)


def _label(one: Any) -> str:
    if not isinstance(one, Forecaster):
        return str(one)
    changes = [f"{name}={value}" for name, value in one.changed_settings().items()]
    trained = [f"seed={one.seed}"] if one.seed and one.network is not None else []
    return ":".join([one.name, *changes, *trained])
