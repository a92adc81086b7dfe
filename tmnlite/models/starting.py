"""Training that carries on from another model's weights."""

import copy
import logging
from dataclasses import asdict, fields
from typing import Any

import tmnlite
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError
from tmnlite.models import storage
from tmnlite.models.base import Model
from tmnlite.training.settings import TrainingSettings

log = logging.getLogger("tmnlite")


def parent_of(model: Model, start: Any, tracks: Tracks) -> Model | None:
    """The model that `start` names, or None for fresh weights. `model` takes its design from it."""
    chosen = model.default_start if start is None else start
    if chosen is None or chosen == "scratch":
        return None
    name = "the given model" if isinstance(chosen, Model) else str(chosen)
    try:
        parent = _opened(chosen, model).suited(tracks)
        child = copy.copy(model)
        child.settings = model.settings.filled_from(_design(parent))
        take_over(child, parent)  # on trial
    except InputError as error:
        if start is not None:
            raise InputError(f"cannot start from {name}: {error}") from error
        log.info(f"starting from scratch, since {name} does not fit: {error}")
        return None
    taken = ", ".join(f"{k}={v}" for k, v in child.settings.apart_from(model.settings).items())
    log.info(f"starting from {name}" + (f", with its {taken}" if taken else ""))
    model.settings = child.settings
    return parent


def take_over(model: Model, parent: Model) -> None:
    """Give `model` the clock, map and weights of `parent`."""
    model.step, model.dimensions = parent.step, parent.dimensions
    model.projection = parent.projection
    getattr(type(model), "inherit", copy_weights)(model, parent)


def copy_weights(model: Model, parent: Model) -> None:
    """Build `model` with the weights of `parent`, and the scales that they depend on."""
    model.statistics = copy.deepcopy(parent.statistics)
    model.facts = copy.deepcopy(parent.facts)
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


def _opened(start: Any, model: Model) -> Model:
    if start == "pretrained":
        start = tmnlite.pretrained(model.observe, model.horizon)
    elif not isinstance(start, Model):
        start = storage.load(start, type(model))
    if start.name != model.name:
        raise InputError(f"it is the model {start.name!r}, not {model.name!r}")
    start.require_weights()
    return start


def _design(model: Model) -> dict[str, Any]:
    """The settings of its own kind, as against those of the optimiser."""
    common = {one.name for one in fields(TrainingSettings)}
    return {name: x for name, x in asdict(model.settings).items() if name not in common}


def _shapes(model: Model) -> list[tuple[str, tuple[int, ...]]]:
    return [(name, weight.value.shape) for name, weight in model.params.weights.items()]
