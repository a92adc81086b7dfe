"""`Forecaster.fit`: from tracks to a training run, with its validation data and checkpoints."""

import copy
import json
import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.data.baselines import best_smoothing
from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError
from tmnlite.fast.machine import MOST_THREADS, one_core_each
from tmnlite.files import PathLike, check_output, unused_beside
from tmnlite.layers.parameters import Parameters
from tmnlite.models import starting, storage
from tmnlite.models.base import Examples, Model
from tmnlite.settings import number
from tmnlite.stopping import tidy_exit
from tmnlite.training.loop import Diverged, Problem, Run, Shard

log = logging.getLogger("tmnlite")


def fit(
    user_model: Model,
    tracks: Tracks,
    validate: Tracks | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    threads: int = 1,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    start: Any = None,
) -> None:
    model = copy.copy(user_model)  # so that bad input leaves a trained model as it was
    checkpoint = None if out is None else Path(f"{out}.checkpoint")
    resume = _can_resume(out, checkpoint) if resume else False
    earlier_steps = storage.earlier_defaults(model, checkpoint) if checkpoint and resume else None
    threads = min(number("threads", threads, int, 1, MOST_THREADS), model.settings.batch)
    seconds = math.inf if minutes is None else 60 * number("minutes", minutes, float, 1e-6, 10**6)
    epochs = model.settings.epochs if epochs is None else number("epochs", epochs, int, 1, 10**7)
    if out is not None:
        check_output(out)

    with one_core_each(), tidy_exit():
        parent = starting.parent_of(model, start, tracks)
        problem, examples = _problem(model, parent, tracks, validate, threads)
        steps: float = math.inf
        if epochs:
            steps = epochs * math.ceil(examples / model.settings.batch)
        elif minutes is None:
            steps = earlier_steps or model.default_steps(examples)
        run = Run(problem, model.settings, model.seed, steps, seconds)

        plan = _plan(model, parent, run, tracks, validate) if checkpoint else {}
        if checkpoint and resume:
            storage.resume(run, plan, checkpoint)
            log.info(f"resuming from step {run.record.step:,}")
        elif checkpoint and checkpoint.exists():
            _set_aside(checkpoint, plan)

        def save_checkpoint() -> None:
            if checkpoint:
                storage.save_checkpoint(model, run, plan, checkpoint)

        def keep() -> None:
            if hasattr(model, "remember"):
                model.remember(tracks, validate)
            vars(user_model).update(vars(model))

        model.curve = run.record.curve
        try:
            run.train(save_checkpoint, model.name if progress else None)
        except (KeyboardInterrupt, Diverged) as stop:
            learnt = run.record.best_step > 0
            if learnt or user_model.network is None:
                keep()
            if out is not None and checkpoint:
                _save_unfinished(model, out, learnt)
                if isinstance(stop, Diverged):  # it would only diverge again
                    checkpoint.unlink(missing_ok=True)
                elif checkpoint.exists():
                    log.warning("to carry on, repeat the command with --resume")
            raise
        keep()
        if out is not None and checkpoint:
            storage.save(model, out)
            checkpoint.unlink(missing_ok=True)
        model.after_training()


def _can_resume(out: PathLike | None, checkpoint: Path | None) -> bool:
    if out is None or checkpoint is None:
        raise InputError("to resume, give the same `out` as the run that was stopped")
    if not checkpoint.exists():
        if Path(out).exists():
            raise InputError(
                f"there is no {checkpoint} to resume from, so {out} is left as it is; to train it "
                f"further, use --from {out} in place of --resume"
            )
        log.info(f"there is no {checkpoint} to resume from, so training starts afresh")
    return checkpoint.exists()


def _set_aside(checkpoint: Path, plan: dict[str, str]) -> None:
    """Make way for a new run, without losing the one that was stopped."""
    if storage.has_plan(checkpoint, plan):
        raise InputError(
            f"this very run was stopped part way; add --resume to carry on, or delete {checkpoint} "
            "to start again"
        )
    out = unused_beside(checkpoint.with_suffix(""), "earlier")
    checkpoint.rename(f"{out}.checkpoint")
    log.warning(
        f"a stopped run's checkpoint is now {out}.checkpoint; its own command resumes it, with "
        f"--out {out} --resume"
    )


def _save_unfinished(model: Model, out: PathLike, learnt: bool) -> None:
    """Only a finished run may replace a model."""
    if not Path(out).exists():
        storage.save(model, out)
        log.warning(f"{out} has the best model so far")
    elif learnt:
        storage.save(model, other := unused_beside(out, "stopped"))
        log.warning(f"{out} is left as it was; {other} has this run's best model so far")
    else:
        log.warning(f"nothing has been learnt yet, so {out} is left as it was")


def _problem(
    model: Model,
    parent: Model | None,
    tracks: Tracks,
    validate: Tracks | None,
    threads: int,
) -> tuple[Problem, int]:
    """Give the model its scales and first weights. Return what to train, on how many examples."""
    examples = validator = None
    if validate is None and (parts := _hold_out(tracks, model.settings.holdout)):
        examples = _start(model, parent, parts[0], optional=True)
        if examples:
            validator = model.validator(
                parent.grid(parts[1]) if parent else Grid(parts[1], model.step)
            )
    if not (examples and validator):
        examples = _start(model, parent, tracks)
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


def _start(
    model: Model, parent: Model | None, tracks: Tracks, optional: bool = False
) -> Examples | None:
    """Set the model up for these training tracks, and return their examples."""
    grid = parent.grid(tracks) if parent else Grid.of(tracks)
    model.smoothing, model.facts = best_smoothing(grid, model.observe, model.horizon), {}
    if parent:
        starting.take_over(model, parent)
    else:
        model.step, model.dimensions = tracks.step, tracks.dimensions
        model.projection = tracks.projection
        model.statistics = model.measure(grid)
        model.assemble()
    examples = model.examples(grid)
    if not (examples or optional):
        reason = grid.why_no_windows(model.observe, model.horizon)
        raise InputError(f"nothing to train on: {reason}")
    return examples


def _plan(
    model: Model,
    parent: Model | None,
    run: Run,
    tracks: Tracks,
    validate: Tracks | None,
) -> dict[str, str]:
    """All that must be the same for a checkpoint to continue this run."""
    parts = [tracks] if validate is None else [tracks, validate]
    measured = ("time", "position", "velocity", "heading", "start", "scene")
    graphs = [_hashes(part.graph) for part in parts if part.graph is not None]
    columns = [_hashes(pd.DataFrame(part.extra)) for part in parts if part.extra]
    plan = {
        "model": model.name,
        "observe": model.observe,
        "horizon": model.horizon,
        "seed": model.seed,
        "start": storage.digest([parent.params.values]) if parent else "scratch",
        **asdict(model.settings),
        "step": model.step,
        "data": storage.digest(getattr(part, name) for part in parts for name in measured),
        "edge table": storage.digest(graphs) if graphs else None,
        "other columns": storage.digest(columns) if columns else None,
        "number of steps": run.steps,
        "minutes": run.seconds / 60,
        "threads": len(run.problem.params),
    }
    return {name: json.dumps(value) for name, value in plan.items()}


def _hashes(table: pd.DataFrame) -> np.ndarray:
    return pd.util.hash_pandas_object(table, index=False).to_numpy()
