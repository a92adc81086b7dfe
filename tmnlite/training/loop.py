"""The training loop.

A step's randomness depends only on the seed and the step's number. So a `Run`'s arrays and its
`Record` are all that a checkpoint needs, and a resumed run ends exactly as an unbroken one.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.fast.machine import Workers, shared_like
from tmnlite.layers.parameters import Parameters
from tmnlite.settings import TrainingSettings
from tmnlite.stopping import stop_put_off
from tmnlite.training.optimisers import OPTIMISERS, clip, cosine_schedule, decay

CHECKS = 20  # validations in a stage, at most
STEPS_A_CHECK = 10  # and at least this many steps between two
CHECKPOINT_SECONDS = 5.0
MARGIN = 0.02  # a later stage must lower the error by this share; less could be luck
BLOWN_UP = 1000  # a running loss this many times the first means divergence


class Diverged(InputError):
    """Training blew up. The model keeps its last good weights."""


class _Bar(tqdm):
    monitor_interval = 0  # or tqdm starts a thread, and workers can no longer be forks


class Shard(NamedTuple):
    """One worker's part of a gradient step."""

    size: int  # examples to draw
    rng: np.random.Generator
    progress: float  # how far this stage of training has come, from 0 to 1
    # Marks a value that the loss takes as given (a stop-gradient). `check.model` holds it still.
    constant: Callable[[Any], Any] = lambda value: value


@dataclass
class Problem:
    """What the loop needs from a model."""

    params: Parameters
    statistics: dict[str, Array]  # untrained arrays that belong with the weights
    gradient: Callable[[Shard], float]  # adds to the weights' gradient; returns the mean loss
    validate: Callable[[], float] | None  # the error of the current weights; lower is better
    after_step: Callable[[], None] = lambda: None
    stages: tuple[float, ...] = (1,)  # their relative lengths; each has a schedule of its own
    next_stage: Callable[[], None] = lambda: None
    threads: int = 1  # that share out each batch


@dataclass
class Record:
    """Where a run has got to."""

    step: int = 0
    seconds: float = 0.0
    first_loss: float = 0.0
    running_loss: float = 0.0
    stage: int = 0
    stage_steps: int = 0
    checks: int = 0  # in this stage
    best_step: int = 0
    to_beat: float | None = None  # the validation error below which weights are the new best
    curve: list[dict[str, float | None]] = field(default_factory=list)


class Run:
    """Trains for `steps` or `seconds`, whichever ends first, and keeps the best weights."""

    def __init__(
        self, problem: Problem, settings: TrainingSettings, seed: int, steps: float, seconds: float
    ) -> None:
        self.problem, self.settings, self.seed = problem, settings, seed
        self.steps, self.seconds = steps, seconds
        self.values = problem.params.values
        self.optimiser = OPTIMISERS[settings.optimiser](self.values, settings.momentum)
        self.average, self.best = self.values.copy(), self.values.copy()
        self.best_statistics = {name: array.copy() for name, array in problem.statistics.items()}
        self.record = Record()
        # Where each worker leaves its share of a gradient. This process sums them in its own.
        grads = problem.params.grads
        self.shares = [grads, *(shared_like(grads) for _ in range(1, problem.threads))]

    def arrays(self) -> dict[str, Array]:
        """The run's own arrays. Filling them and setting `record` resumes it."""
        return {
            "values": self.values,
            "moments": self.optimiser.moments,
            "average": self.average,
            "best": self.best,
            **{f"now/{name}": array for name, array in self.problem.statistics.items()},
            **{f"best/{name}": array for name, array in self.best_statistics.items()},
        }

    @property
    def progress(self) -> float:
        return min(max(self.record.step / self.steps, self.record.seconds / self.seconds), 1.0)

    @property
    def stage_progress(self) -> float:
        stages, stage = self.problem.stages, self.record.stage
        return min(
            round((self.progress * sum(stages) - sum(stages[:stage])) / stages[stage], 12), 1
        )

    def train(self, checkpoint: Callable[[], None] | None, label: str | None = None) -> None:
        """Run to the end, with a progress bar if labelled. However it ends, the best stays."""
        record, saved = self.record, time.monotonic()
        bar = _Bar(
            desc=label,
            total=1.0,
            initial=self.progress,
            disable=None if label else True,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}",
        )
        changing = [self.values, *self.problem.statistics.values()]
        others = Workers(self.problem.threads - 1, self._share, changing)
        try:
            with others, stop_put_off() as stop, bar:
                if not record.curve:
                    self._check()
                clock = None
                while self.progress < 1 and not stop:
                    if self.stage_progress >= 1:
                        self._next_stage()
                    self._step(others)
                    now = time.monotonic()
                    if record.stage_steps > 1:  # a stage's first step may have had to compile
                        record.seconds += now - (clock or now)
                    clock = now
                    if self._check_is_due():
                        bar.set_postfix_str(self._check(), refresh=False)
                    if checkpoint and now - saved > CHECKPOINT_SECONDS:
                        checkpoint()
                        saved = time.monotonic()
                    bar.update(self.progress - bar.n)
                if stop:
                    if checkpoint:
                        checkpoint()
                    self._check()
        finally:
            self._return_to_best()

    def rescore_best(self) -> None:
        """Measure the best weights' error again, for validation data that has changed."""
        if self.problem.validate:
            now = [(a, a.copy()) for a in (self.values, *self.problem.statistics.values())]
            self._return_to_best()
            self.record.to_beat = float(self.problem.validate())
            for array, contents in now:
                array[...] = contents

    def _return_to_best(self) -> None:
        self.values[:] = self.best
        for name, array in self.best_statistics.items():
            self.problem.statistics[name][...] = array

    def _next_stage(self) -> None:
        record = self.record
        record.stage, record.stage_steps, record.checks = record.stage + 1, 0, 0
        record.to_beat = record.to_beat and record.to_beat * (1 - MARGIN)
        self._return_to_best()
        self.optimiser.moments[:] = 0
        self.problem.next_stage()

    def _step(self, others: Workers) -> None:
        settings, record = self.settings, self.record
        loss, grads = self._gradient(others)
        length = clip(grads, settings.clip)
        if not record.step:
            record.first_loss = record.running_loss = loss
        record.running_loss += 0.05 * (loss - record.running_loss)
        ceiling = BLOWN_UP * max(abs(record.first_loss), 1)
        if not (record.running_loss < ceiling and math.isfinite(loss + length)):
            raise Diverged(
                f"training diverged at step {record.step + 1}, with a loss of {loss:.3g}; the last "
                f"good weights are kept. Try a learning_rate below {settings.learning_rate:g}"
            )

        rate = settings.learning_rate
        if settings.schedule == "cosine":
            rate *= cosine_schedule(self.stage_progress)
        record.step, record.stage_steps = record.step + 1, record.stage_steps + 1
        decay(self.values, grads, rate * settings.weight_decay)
        self.optimiser.step(grads, rate, record.stage_steps)
        # A moving average whose span grows with the run: it settles where the steps only jitter.
        self.average += (self.values - self.average) / max(settings.average * record.stage_steps, 1)
        self.problem.after_step()

    def _gradient(self, others: Workers) -> tuple[float, Array]:
        """The batch's mean loss and gradient. Shares are summed in order, so it is repeatable."""
        now = self.record.step, self.stage_progress
        for other in range(others.count):
            others.send(other, (other + 1, *now))
        loss, grads = self._share((0, *now)), self.shares[0]
        for other in range(others.count):
            loss += others.result(other)
            grads += self.shares[other + 1]
        return loss, grads

    def _share(self, job: tuple[int, int, float]) -> float:
        """One worker's share of that loss. Its share of the gradient goes to `shares`."""
        (worker, step, progress), batch = job, self.settings.batch
        size, grads = (batch + worker) // self.problem.threads, self.problem.params.grads
        rng = np.random.default_rng([self.seed, step, worker])
        grads.fill(0)
        with np.errstate(all="ignore"):  # an overflow is reported as divergence
            loss = self.problem.gradient(Shard(size, rng, progress))
            if size < batch:
                np.multiply(grads, size / batch, out=self.shares[worker])
        return float(loss) * size / batch

    def _check_is_due(self) -> bool:
        record, progress = self.record, self.stage_progress
        reached = int(progress * CHECKS + 1e-9)
        rested = record.step - (record.curve[-1]["step"] or 0) >= STEPS_A_CHECK
        due = progress >= 1 or (reached > record.checks and rested)
        record.checks = reached if due else record.checks
        return due

    def _check(self) -> str:
        """Validate the averaged weights, and keep them if they are the best so far."""
        record, error = self.record, None
        good = bool(np.isfinite(self.average).all())
        if self.problem.validate:
            current = self.values.copy()
            self.values[:] = self.average
            with np.errstate(all="ignore"):
                error = float(self.problem.validate())
            self.values[:] = current
            good &= error < (math.inf if record.to_beat is None else record.to_beat)
        if good:
            record.best_step, record.to_beat, self.best[:] = record.step, error, self.average
            for name, array in self.problem.statistics.items():
                self.best_statistics[name][...] = array
        loss = record.running_loss if record.step else None
        record.curve.append({"step": record.step, "loss": loss, "validation": error})
        return f"loss {record.running_loss:.4g}" + (f", validation {error:.4g}" if error else "")
