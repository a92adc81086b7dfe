"""Training that carries on from another model's weights.

It is an update if that model was fitted to the same task. An update builds on the model's
calibration, and changes its weights only on clear evidence.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

import tmnlite
from tmnlite.arrays import Array
from tmnlite.data.backtest import backtest
from tmnlite.data.baselines import best_smoothing
from tmnlite.data.grid import Grid
from tmnlite.data.spec import describe, map_to_train_on
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError
from tmnlite.models import storage
from tmnlite.models.base import Model
from tmnlite.models.calibration import separate_windows
from tmnlite.training.settings import TrainingSettings

FEWEST_OUTCOMES = 30  # separate windows, held out, on which an update may change the weights
CLEAR = 2.5  # standard errors of the gain. It is the best of many checks, so it is flattered.
RENEWED = 0.8  # with less than this share of its error, it is another model and is calibrated anew


class Misfit(InputError):
    """The model to start from does not fit the settings or the data."""


def parent_of(model: Model, start: Any, tracks: Tracks) -> Model | None:
    """The model that `start` names, or None for fresh weights."""
    if start is None or start == "scratch":
        return None
    with _misfits():
        if start == "pretrained":
            start = tmnlite.pretrained(model.observe, model.horizon)
        elif not isinstance(start, Model):
            start = storage.load(start, type(model), model.parts)
        if start.name != model.name:
            raise InputError(f"it is the model {start.name!r}, not {model.name!r}")
        model.parts.require(start.parts.names())
        start.require_weights()
        spec = start.spec.adopting(describe(tracks), any_map=False)
        if start.unit_free:  # its memory moves with it
            spec = replace(spec, projection=map_to_train_on(tracks, model.unit_free))
        return start.with_spec(spec)


def take_over(model: Model, parent: Model, tracks: Tracks) -> Grid:
    """Give `model` the design, clock, map and weights of `parent`. Return the grid of `tracks`.

    A model that has `inherit(parent)` measures the data, and then takes what it wants with that.
    """
    model.settings = model.settings.filled_from(_design(parent))
    with _misfits():
        grid = parent.grid(tracks)
    model.spec = replace(model.spec, step=parent.step)
    model.smoothing = best_smoothing(grid, model.observe, model.horizon)
    if inherit := getattr(model, "inherit", None):
        model.statistics = model.measure(grid)
    with _misfits():
        inherit(parent) if inherit else copy_weights(model, parent)
    if is_update(model, parent):  # one quiet night says less of the site than all that came before
        scale, level = model.spec.velocity_scale, model.spec.level and parent.spec.level
        model.spec = replace(parent.spec, velocity_scale=scale, level=level)
        model.smoothing, model.calibration = parent.smoothing, dict(parent.calibration)
    return grid


def is_update(model: Model, parent: Model | None) -> bool:
    if parent is None or not parent.calibration:
        return False
    return (parent.observe, parent.horizon) == (model.observe, model.horizon)


def keep_if_better(model: Model, first: list[Array], held_out: Grid | None) -> bool:
    """Go back to the `first` values of `learnt(model)`, unless today's are clearly better."""

    def errors() -> Array:
        assert held_out is not None
        parts = []
        for one in backtest(model, held_out, rows):
            distance = np.linalg.norm(one.forecast.position - one.truth.position, axis=-1)
            parts.append(np.mean(distance * one.measured, axis=1))
        return np.concatenate(parts)

    def adopt(values: list[Array]) -> None:
        for array, value in zip(learnt(model), values, strict=True):
            array[...] = value

    trained = copy.deepcopy(learnt(model))
    rows = model.some_of(held_out, separate_windows(model, held_out)) if held_out else np.empty(0)
    after = errors() if len(rows) >= FEWEST_OUTCOMES else None
    adopt(first)
    if after is None:
        return False
    before = errors()
    gain = before - after  # a paired test
    if not gain.mean() > CLEAR * gain.std() / np.sqrt(len(gain)):
        return False
    adopt(trained)
    if after.mean() < RENEWED * before.mean():
        model.calibration = {}
    return True


def learnt(model: Model) -> list[Array]:
    """The arrays that training changes, in place."""
    return [model.params.values, *model.statistics.values()]


@contextmanager
def _misfits() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Misfit(str(error)) from error


def copy_weights(model: Model, parent: Model) -> None:
    """Build `model` with the weights of `parent`, and the scales that they depend on."""
    model.statistics = copy.deepcopy(parent.statistics)
    model.facts = copy.deepcopy(parent.facts)
    model.spec = replace(parent.spec, level=parent.spec.level and model.spec.level)
    model.smoothing = min(parent.smoothing, model.observe)
    try:
        model.assemble()
        fits = _shapes(model) == _shapes(parent)
    except KeyError:  # a setting calls for a scale that `parent` never measured
        fits = False
    if not fits:
        theirs = {"observe": parent.observe, "horizon": parent.horizon} | _design(parent)
        ours = {"observe": model.observe, "horizon": model.horizon} | _design(model)
        apart = ", ".join(f"{k}={v} (not {ours[k]})" for k, v in theirs.items() if v != ours[k])
        raise InputError(f"its weights are for {apart}; use its values, or start from scratch")
    model.params.values[:] = parent.params.values


def _design(model: Model) -> dict[str, Any]:
    """The settings of its own kind, as against those of the optimiser."""
    common = {one.name for one in fields(TrainingSettings)}
    return {name: x for name, x in asdict(model.settings).items() if name not in common}


def _shapes(model: Model) -> list[tuple[str, tuple[int, ...]]]:
    return [(name, weight.value.shape) for name, weight in model.params.weights.items()]
