"""`compare`: several models, trained and scored alike over several seeds."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tmnlite.data.spec import DataSpec, describe
from tmnlite.data.tracks import Data, as_history, as_tracks
from tmnlite.errors import InputError, log
from tmnlite.evaluation.metrics import interval
from tmnlite.evaluation.scores import Comparison
from tmnlite.evaluation.scoring import evaluate, windows_to_score
from tmnlite.models import MODELS
from tmnlite.models.base import steps_or_duration
from tmnlite.models.calibration import check_request, quietly
from tmnlite.models.forecaster import Forecaster, create
from tmnlite.models.storage import load
from tmnlite.precedent.model import pretrained
from tmnlite.settings import number, parse_settings

DEFAULT_MINUTES = 0.5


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
    test = as_tracks(test)
    train, validate = (None if one is None else as_tracks(one) for one in (train, validate))
    shared = {**(settings or {}), **({"preset": preset} if preset else {})}
    lengths = {"observe": observe, "horizon": horizon}
    chosen = _entries(models, lengths, shared, describe(train or test))
    untrained = [label for label, model in chosen.items() if model.network is None]
    if untrained and train is None:
        raise InputError(f"{untrained[0]} is not trained yet; give the tracks to train it on")
    if epochs is None and minutes is None:
        minutes = DEFAULT_MINUTES
    history = None if history is None else as_history(history) or "none"

    def fitted(like: Any, seed: int, **budget: Any) -> Forecaster:
        model = type(like)(**like.get_params() | {"seed": seed})
        return model.fit(train, validate, threads=threads, **budget)

    # A moment's rehearsal finds any mistake now, and keeps compilation out of the timings.
    steps = {}
    with quietly():
        for label, model in chosen.items():
            check_request(model, modes, level)
            if label in untrained:
                model = fitted(model, 0, minutes=1e-4, progress=False)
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
        log.info(f"run {len(comparison) + 1} of {len(runs)}: {label}")
        model, seconds, began = chosen[label], None, time.perf_counter()
        if label in untrained:
            model = fitted(model, seed, epochs=epochs, minutes=minutes)
            seconds = time.perf_counter() - began
        scores = evaluate(model, test, history=history, threads=threads, **options)
        scores.update(model=label, seed=model.seed, train_seconds=seconds)
        comparison.append(scores)
    _judge(comparison)
    return comparison


def _judge(comparison: Comparison) -> None:
    """Say how far each model and baseline is behind the best of them all, in view.

    Complete windows would favour whoever suits the agents that stay, which only the future tells.
    """
    first, models = comparison[0], comparison.runs().items()
    rivals = [(name, runs, [run.tallies["model"] for run in runs]) for name, runs in models]
    rivals += [(key, [one], [first.tallies[key]]) for key, one in first["baselines"].items()]
    ade = [np.array([run["in_view"]["ade"] for run in runs]) for _, runs, _ in rivals]  # by seed
    sums = [np.mean([tally.by_track for tally in tallies], axis=0) for *_, tallies in rivals]
    best = int(np.argmin([seeds.mean() for seeds in ade]))
    for n, (_, runs, _) in enumerate(rivals):
        # Both saw the same tracks, so it is each track's difference that is averaged.
        noise = interval((sums[n] - sums[best])[:, 0], sums[n][:, 1], ade[n], ade[best])
        gap = float(ade[n].mean() - ade[best].mean())
        verdict = {"model": rivals[best][0], "difference": gap, "interval": noise}
        verdict["beyond_noise"] = noise and noise[0] > 0
        for run in runs:
            run["against_best"] = None if n == best else verdict


# The models that `compare` is given, in any of their forms


def _entries(
    models: Any, lengths: dict[str, Any], shared: dict[str, Any], data: DataSpec
) -> dict[str, Forecaster]:
    """Each model by its label. All have the same `lengths`, and take what they can of `shared`."""
    if isinstance(models, str):
        models = [name.strip() for name in models.split(",")]
    given = models if isinstance(models, Mapping) else {_label(one): one for one in models}
    if not given or len(given) < len(models):
        raise InputError("name each model to compare once, as in tmn,lstm, or give each a label")
    given = {str(label): load(one) if _is_file(one) else one for label, one in given.items()}

    # Durations are counted in the steps of a model that is trained already, or else of the data.
    objects = {label: one for label, one in given.items() if isinstance(one, Forecaster)}
    data = replace(data, step=next((one.step for one in objects.values() if one.step), data.step))
    objects = {label: one.counted(data) for label, one in objects.items()}
    shape: dict[str, Any] = {}
    for name, length in lengths.items():
        shape[name] = length and steps_or_duration(name, data.steps(name, length))
        data.say_steps(name, length, shape[name])
        for label, one in objects.items():
            if shape[name] not in (None, own := getattr(one, name)):
                raise InputError(f"{label} has {name} {own}, not {shape[name]}; all must agree")
            shape[name] = own
    if None in shape.values():
        raise InputError("give observe and horizon, the steps to see and to forecast")

    unused = set(shared)

    def made(one: Any) -> Forecaster:
        if one == "pretrained":
            return pretrained(**shape)
        name, *parts = str(one).split(":")
        plain = create(name, **shape)
        taken = {key: value for key, value in shared.items() if key in plain.get_params()}
        taken |= {"preset": shared["preset"]} if shared.get("preset") in plain.presets else {}
        unused.difference_update(taken)
        if parts and "=" not in parts[0]:
            taken["preset"] = parts.pop(0)
        for key, value in parse_settings(parts).items():
            # A comma would end the name, so a list is joined by +.
            is_text = isinstance(getattr(plain.settings, key, None), str)
            taken[key] = value.replace("+", ",") if is_text else value
        return create(name, **shape | taken)

    chosen = {label: objects.get(label) or made(one) for label, one in given.items()}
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
