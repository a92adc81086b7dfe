"""`Forecaster.fit`: from tracks to a training run, and from its best weights to a model."""

import copy
import math
import os
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

import tmnlite
from tmnlite.arrays import Array
from tmnlite.data.baselines import best_smoothing, smoothed_error
from tmnlite.data.grid import Grid
from tmnlite.data.spec import describe, map_to_train_on
from tmnlite.data.tracks import Data, Tracks, as_tracks
from tmnlite.data.windows import Outcomes, error_in_view
from tmnlite.errors import InputError, log
from tmnlite.fast.machine import MOST_THREADS, one_core_each
from tmnlite.files import PathLike
from tmnlite.models import storage
from tmnlite.models.base import Model
from tmnlite.models.calibration import calibrate, separate_windows
from tmnlite.models.memory import extended
from tmnlite.settings import TrainingSettings, number
from tmnlite.stopping import tidy_exit
from tmnlite.training.loop import Diverged, Problem, Run, Shard

FEWEST_WINDOWS = 4  # end to end, in the rows that are held out
LARGER_SHARES = (0.25, 0.5)  # to hold out, where the share asked for has no whole window
FEWEST_OUTCOMES = 30  # separate windows, held out, on which an update may change the weights
CLEAR = 2.5  # standard errors of the gain. It is the best of many checks, so it is flattered.
RENEWED = 0.8  # with less than this share of its error, it is another model and is calibrated anew

AnyModel = TypeVar("AnyModel", bound=Model)


class Prepared(NamedTuple):
    """The data, as one model trains on it."""

    training: Grid
    examples: Any  # see `Model.examples`; there may be none
    validation: Grid | None = None
    validator: Callable[[], float] | None = None


def fit(
    self: AnyModel,
    tracks: Data,
    validate: Data | None = None,
    *,
    epochs: int | None = None,
    minutes: float | None = None,
    threads: int = 1,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    start: Any = None,
) -> AnyModel:
    """Train, and keep the weights that forecast the validation data best.

    Without `validate`, the latest part of `tracks` is held out. Training lasts for `epochs`
    or `minutes`, whichever ends first, or else for a time that suits the data's size. With
    `out`, the model is saved there, and a checkpoint is kept beside it meanwhile, from which
    `resume` carries on. The weights `start` from a saved model, "pretrained" or "scratch".
    """
    tracks, validate = as_tracks(tracks), None if validate is None else as_tracks(validate)
    model = copy.copy(self)  # so that bad input leaves a trained model as it was
    if model.durations or model.shape_for:  # a saved model to start from has a step of its own
        saved = isinstance(start, str | os.PathLike) and start not in ("scratch", "pretrained")
        earlier = storage.load(start, type(model), model.parts) if saved else start
        step = getattr(earlier, "step", None) or tracks.step
        model = model.counted(replace(describe(tracks), step=step))
    if resume and out is None:
        raise InputError("to resume, give the same `out` as the run that was stopped")
    files = None if out is None else storage.Outputs(model, out, resume)
    threads = min(number("threads", threads, int, 1, MOST_THREADS), model.settings.batch)
    seconds = math.inf if minutes is None else 60 * number("minutes", minutes, float, 1e-6, 10**6)
    epochs = model.settings.epochs if epochs is None else number("epochs", epochs, int, 1, 10**7)

    with one_core_each(), tidy_exit():
        parent, data = prepare(model, start, tracks, validate)
        usual_steps = model.default_steps(len(data.examples))
        steps = (files and files.earlier_steps) or _steps(model, data, epochs, seconds)
        run = Run(_problem(model, data, threads), model.settings, model.seed, steps, seconds)
        if files:
            files.begin(parent, run, [tracks] if validate is None else [tracks, validate])

        model.curve = run.record.curve
        try:
            run.train(files.save_checkpoint if files else None, model.name if progress else None)
            kept = False
            if parent and _is_update(model, parent) and not validate and model.settings.holdout:
                kept = not _clearly_better(model, parent, data.validation)
                if kept:
                    _take_weights(model, parent, data.training)
            if kept or (parent and not run.record.best_step):
                log.info("held-out data shows no clear gain, so the first weights are kept")
            model.after_training()
            if not kept:
                _judge(model, data, trial=run.record.step < usual_steps)
            model.calibration = calibrate(model, data.training, data.validation)
        except (KeyboardInterrupt, Diverged) as stop:
            _remember(model, parent, tracks, validate)
            if run.record.best_step or self.network is None:
                vars(self).update(vars(model))
            if files:
                files.save_unfinished(isinstance(stop, Diverged))
            raise
        _remember(model, parent, tracks, validate)
        vars(self).update(vars(model))
        if files:
            files.save_finished()
    return self


def prepare(
    model: Model, start: Any, tracks: Tracks, validate: Tracks | None
) -> tuple[Model | None, Prepared]:
    """Prepare to train from `start`. A default start that does not fit gives way to scratch."""
    chosen, settings = model.default_start if start is None else start, model.settings
    name = "the given model" if isinstance(chosen, Model) else chosen
    if chosen is None or chosen == "scratch":
        return None, _prepare(model, None, tracks, validate)
    try:
        data = _prepare(model, parent := _parent(model, chosen, tracks), tracks, validate)
    except InputError as error:
        if start is not None:
            raise InputError(f"cannot start from {name}: {error}") from error
        model.settings = settings
        data = _prepare(model, None, tracks, validate)
        log.info(f"starting from scratch, since {name} does not fit: {error}")
        return None, data
    taken = ", ".join(f"{k}={v}" for k, v in model.settings.apart_from(settings).items())
    log.info(f"starting from {name}" + (f", with its {taken}" if taken else ""))
    return parent, data


def _prepare(
    model: Model, parent: Model | None, tracks: Tracks, validate: Tracks | None
) -> Prepared:
    """Choose what to train and to validate on, and set the model up for it."""
    projection = parent.projection if parent else map_to_train_on(tracks, model.unit_free)
    tracks = tracks.reprojected(projection)
    model.spec = describe(tracks, motion=True)
    share = model.settings.holdout if validate is None else 0
    if share:  # a score on one or two windows would be luck
        enough = FEWEST_WINDOWS * (model.observe + model.horizon) / len(tracks.time)
        share = max(share, min(enough, LARGER_SHARES[0]))
    for held in [share, *(more for more in LARGER_SHARES if more > share)] if share else []:
        try:
            early, late = tracks.split(1 - held)
        except InputError:
            break  # it cannot be parted at all
        if (data := _set_up(model, parent, early)).examples:
            grid = model.grid(late) if parent else Grid(late, model.step)
            if validator := model.validator(grid):
                return data._replace(validation=grid, validator=validator)

    if not (data := _set_up(model, parent, tracks)).examples:
        reason = data.training.why_no_windows(model.observe, model.horizon)
        raise InputError(f"nothing to train on: {reason}")
    if validate is None:
        return data
    grid = model.grid(validate)
    if not (validator := model.validator(grid)):
        reason = grid.why_no_windows(model.observe, model.horizon)
        raise InputError(f"nothing to validate on: {reason}")
    return data._replace(validation=grid, validator=validator)


def _set_up(model: Model, parent: Model | None, tracks: Tracks) -> Prepared:
    """Give the model its scales and its first weights, for these training tracks."""
    model.facts, model.calibration, model.beats_constant_velocity = {}, {}, None
    if parent:
        grid = _take_over(model, parent, tracks)
    else:
        grid = Grid.of(tracks)
        model.smoothing = best_smoothing(grid, model.observe, model.horizon)
        model.statistics = model.measure(grid)
        model.assemble()
    model.remembered = parent.remembered if parent else []
    examples = model.examples(grid)
    if model.capacity:  # the validation data comes after these rows
        model.remembered = extended(model.remembered, grid, model.capacity)
    return Prepared(grid, examples)


def _remember(model: Model, parent: Model | None, *data: Tracks | None) -> None:
    model.unread_memory = parent.unread_memory if parent else None
    model.remembered = parent.remembered if parent else []
    for tracks in filter(None, data) if model.capacity else ():
        model.remembered = extended(model.remembered, model.grid(tracks), model.capacity)


def _steps(model: Model, data: Prepared, epochs: int, seconds: float) -> float:
    """How many gradient steps to take, at most."""
    epoch = math.ceil(len(data.examples) / model.settings.batch)
    asked = epochs * epoch or (math.inf if seconds < math.inf else 0)
    usual = model.default_steps(len(data.examples))
    if data.validator or not model.settings.holdout:
        return asked or usual
    # Nothing would show when it began to learn the data by heart, so it sees that only once.
    brief = "" if asked else ", for one epoch only; give more data, or a shorter observe or horizon"
    log.warning(f"too little data to hold any out, so training goes on without validation{brief}")
    return asked or min(epoch, usual)


def _problem(model: Model, data: Prepared, threads: int) -> Problem:
    def gradient(shard: Shard) -> float:
        return model.gradient(model.network, data.examples.draw(shard.size, shard.rng), shard)

    hooks = model.after_step, model.stages, model.next_stage
    return Problem(model.params, model.statistics, gradient, data.validator, *hooks, threads)


def _judge(model: Model, data: Prepared, trial: bool) -> None:
    """Say whether the model beats constant velocity. A short `trial` run is not failed for it."""
    grid = data.training if data.validation is None else data.validation
    rows = model.some_of(grid, grid.windows_in_view(model.observe, model.horizon))
    if not len(rows):
        return
    ours = error_in_view(outcomes := list(model.backtest(grid, rows)))
    theirs = min(smoothed_error(span, outcomes) for span in (1, model.smoothing))
    part = "training" if data.validation is None else "validation"
    scores = f"mean error on the {part} data: {ours:.4g}, against constant velocity's {theirs:.4g}"
    if ours < theirs:
        model.beats_constant_velocity = True
        log.info(scores)
    else:
        model.beats_constant_velocity = None if trial else False
        remedy = "train for longer" if trial else "give it more data, or try another model"
        log.warning(f"{scores}\nthis model does not beat constant velocity; {remedy}")


# Starting from another model. It is an update if that one was fitted to the same task.


def _parent(model: Model, start: Any, tracks: Tracks) -> Model:
    """The model that `start` names."""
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


def _take_over(model: Model, parent: Model, tracks: Tracks) -> Grid:
    """Give `model` the design, clock and weights of `parent`. Return the grid of `tracks`."""
    model.settings = model.settings.filled_from(_design(parent))
    grid = parent.grid(tracks)
    if _is_update(model, parent):  # one quiet night says less of the site than all before it
        scale, level = model.spec.velocity_scale, model.spec.level and parent.spec.level
        model.spec = replace(parent.spec, velocity_scale=scale, level=level)
        model.smoothing, model.calibration = parent.smoothing, dict(parent.calibration)
    else:
        model.spec = replace(model.spec, step=parent.step)
        model.smoothing = best_smoothing(grid, model.observe, model.horizon)
    _take_weights(model, parent, grid)
    return grid


def _is_update(model: Model, parent: Model) -> bool:
    same_task = (parent.observe, parent.horizon) == (model.observe, model.horizon)
    return same_task and bool(parent.calibration)


def _clearly_better(model: Model, parent: Model, held_out: Grid | None) -> bool:
    """Whether a paired test on separate windows favours `model`, given the same memory."""
    if held_out is None or len(rows := separate_windows(model, held_out)) < FEWEST_OUTCOMES:
        return False
    parent, rows = copy.copy(parent), model.some_of(held_out, rows)
    parent.remembered = model.remembered

    def errors(one: Outcomes) -> Array:
        distance = np.linalg.norm(one.forecast.position - one.truth.position, axis=-1)
        return np.mean(distance * one.measured, axis=1)

    before, after = (np.hstack([*map(errors, x.backtest(held_out, rows))]) for x in (parent, model))
    if not np.mean(before - after) > CLEAR * np.std(before - after) / np.sqrt(len(rows)):
        return False
    if after.mean() < RENEWED * before.mean():
        model.calibration = {}
    return True


def _take_weights(model: Model, parent: Model, grid: Grid) -> None:
    """Build `model` with the weights of `parent`, and the scales that they depend on.

    A model that has `inherit(parent)` measures the data, and then takes what it wants with that.
    """
    if inherit := getattr(model, "inherit", None):
        model.statistics = model.measure(grid)
        inherit(parent)
        return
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
