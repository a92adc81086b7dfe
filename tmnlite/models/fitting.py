"""`Forecaster.fit`: from tracks to a training run, with its validation data and checkpoints."""

import copy
import hashlib
import json
import logging
import math
from dataclasses import asdict
from pathlib import Path

from tmnlite.data.baselines import best_smoothing
from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError
from tmnlite.fast.machine import MOST_THREADS, one_core_each
from tmnlite.files import PathLike, check_output
from tmnlite.layers.parameters import Parameters
from tmnlite.models import storage
from tmnlite.models.forecaster import Examples, Forecaster
from tmnlite.settings import number
from tmnlite.training.loop import Diverged, Problem, Run, Shard

log = logging.getLogger("tmnlite")


def fit(
    user_model: Forecaster,
    tracks: Tracks,
    validate: Tracks | None,
    epochs: int | None,
    minutes: float | None,
    threads: int,
    out: PathLike | None,
    resume: bool,
    progress: bool,
) -> None:
    model = copy.copy(user_model)  # so that bad input leaves a trained model as it was
    checkpoint = None if out is None else Path(f"{out}.checkpoint")
    stopped = checkpoint if checkpoint and resume and checkpoint.exists() else None
    earlier_steps = storage.earlier_defaults(model, stopped) if stopped else None
    settings = model.settings
    threads = min(number("threads", threads, int, 1, MOST_THREADS), settings.batch)
    seconds = math.inf if minutes is None else 60 * number("minutes", minutes, float, 1e-6, 10**6)
    epochs = settings.epochs if epochs is None else number("epochs", epochs, int, 1, 10**7)
    if out is not None:
        check_output(out)
    elif resume:
        raise InputError("to resume, give the same `out` as the run that was stopped")

    with one_core_each():
        problem, examples = _problem(model, tracks, validate, threads)
        steps: float = math.inf
        if epochs:
            steps = epochs * math.ceil(examples / settings.batch)
        elif minutes is None:
            steps = earlier_steps or model.default_steps(examples)
        run = Run(problem, settings, model.seed, steps, seconds)

        plan = _plan(model, run, tracks, validate) if checkpoint else {}
        if stopped:
            storage.resume(run, plan, stopped)
            log.info(f"resuming from step {run.record.step:,}")
        elif resume:
            log.info(f"there is no {checkpoint} to resume from, so training starts afresh")

        def save_checkpoint() -> None:
            if checkpoint:
                storage.save_checkpoint(model, run, plan, checkpoint)

        model.curve = run.record.curve
        try:
            run.train(save_checkpoint, model.name if progress else None)
        except (KeyboardInterrupt, Diverged):
            if run.record.best_step == 0 and out is not None and Path(out).exists():
                log.warning(f"nothing has been learnt yet, so {out} is left as it was")
            else:
                _keep(model, user_model, out)
            raise
        _keep(model, user_model, out)
        model.after_training()
        if checkpoint:
            checkpoint.unlink(missing_ok=True)


def _keep(trained: Forecaster, user_model: Forecaster, out: PathLike | None) -> None:
    vars(user_model).update(vars(trained))
    if out is not None:
        trained.save(out)


def _problem(
    model: Forecaster, tracks: Tracks, validate: Tracks | None, threads: int
) -> tuple[Problem, int]:
    """Give the model scales and fresh weights. Return what to train, on how many examples."""
    model.step, model.dimensions = tracks.step, tracks.dimensions
    model.projection = tracks.projection
    examples = validator = None
    if validate is None and (parts := _hold_out(tracks, model.settings.holdout)):
        examples = _start(model, parts[0], optional=True)
        validator = model.validator(Grid(parts[1], model.step)) if examples else None
    if not (examples and validator):
        examples = _start(model, tracks)
    assert examples
    if validate is not None:
        grid = model.grid(validate)
        validator = model.validator(grid)
        if validator is None:
            reason = grid.why_no_windows(model.observe, model.horizon)
            raise InputError(f"nothing to validate on: {reason}")
    elif validator is None and model.settings.holdout:
        log.warning("too little data to hold any out, so training goes on without validation")

    networks, params = [model.network], [model.params]
    for _ in range(1, threads):
        params.append(Parameters(model.seed, model.settings.dtype))
        networks.append(model.build(params[-1]))
        params[-1].pack(model.params.values)

    def gradient(shard: Shard) -> float:
        return model.gradient(networks[shard.thread], examples.draw(shard.size, shard.rng), shard)

    hooks = model.after_step, model.stages, model.next_stage
    return Problem(params, model.statistics, gradient, validator, *hooks), len(examples)


def _hold_out(tracks: Tracks, share: float) -> tuple[Tracks, Tracks] | None:
    try:
        return tracks.split(1 - share) if share else None
    except InputError:
        return None  # too few tracks to split


def _start(model: Forecaster, tracks: Tracks, optional: bool = False) -> Examples | None:
    """Set the model up for these training tracks, and return their examples."""
    grid = Grid.of(tracks, model.step)
    model.statistics = model.measure(grid)
    model.assemble()
    examples = model.examples(grid)
    if not examples:
        if optional:
            return None
        raise InputError(
            f"nothing to train on: {grid.why_no_windows(model.observe, model.horizon)}"
        )
    model.smoothing = best_smoothing(grid, model.observe, model.horizon)
    return examples


def _plan(model: Forecaster, run: Run, tracks: Tracks, validate: Tracks | None) -> dict[str, str]:
    """All that must be the same for a checkpoint to continue this run."""
    data = hashlib.sha256()
    for part in [tracks] if validate is None else [tracks, validate]:
        for array in (
            part.time,
            part.position,
            part.velocity,
            part.heading,
            part.start,
            part.scene,
        ):
            data.update(b"" if array is None else array.tobytes())
    plan = {
        "model": model.name,
        "observe": model.observe,
        "horizon": model.horizon,
        "seed": model.seed,
        **asdict(model.settings),
        "step": model.step,
        "data": data.hexdigest()[:12],
        "number of steps": run.steps,
        "minutes": run.seconds / 60,
        "threads": len(run.problem.params),
    }
    return {name: json.dumps(value) for name, value in plan.items()}
