"""The training loop.

A step's randomness depends only on the seed and the step's number. So a `Run`'s arrays and its
`Record` are all that a checkpoint needs, and a resumed run ends exactly as an unbroken one.
"""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.layers.parameters import Parameters
from tmnlite.training.optimisers import OPTIMISERS, clip, cosine_schedule
from tmnlite.training.settings import TrainingSettings

CHECKS = 20  # validations in a run, at most
STEPS_A_CHECK = 10  # and at least this many steps between two
CHECKPOINT_SECONDS = 5.0
BLOWN_UP = 1000  # a running loss this many times the first means divergence


class Diverged(InputError):
    """Training blew up. The model keeps its last good weights."""


class Shard(NamedTuple):
    """One thread's part of a gradient step."""

    thread: int  # only thread 0 may update a model's running statistics
    size: int  # examples to draw
    rng: np.random.Generator
    progress: float  # how far training has come, from 0 to 1


@dataclass
class Problem:
    """What the loop needs from a model."""

    params: list[Parameters]  # one for each thread: shared values, separate gradients
    statistics: dict[str, Array]  # untrained arrays that belong with the weights
    gradient: Callable[[Shard], float]  # adds to its thread's gradient; returns the mean loss
    validate: Callable[[], float] | None  # the error of the current weights; lower is better


@dataclass
class Record:
    """Where a run has got to."""

    step: int = 0
    seconds: float = 0.0
    first_loss: float = 0.0
    running_loss: float = 0.0
    checked: float = 0.0  # the progress at the last check
    best_error: float | None = None
    curve: list[dict[str, float | None]] = field(default_factory=list)


class Run:
    """Trains for `steps` or `seconds`, whichever ends first, and keeps the best weights."""

    def __init__(
        self, problem: Problem, settings: TrainingSettings, seed: int, steps: float, seconds: float
    ) -> None:
        self.problem, self.settings, self.seed = problem, settings, seed
        self.steps, self.seconds = steps, seconds
        self.values = problem.params[0].values
        self.optimiser = OPTIMISERS[settings.optimiser](self.values, settings.momentum)
        self.average, self.best = self.values.copy(), self.values.copy()
        self.best_statistics = {name: array.copy() for name, array in problem.statistics.items()}
        self.record = Record()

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

    def train(self, checkpoint: Callable[[], None], label: str | None = None) -> None:
        """Run to the end, with a progress bar if labelled. However it ends, the best weights stay."""
        record, saved = self.record, time.monotonic()
        bar = tqdm(
            desc=label,
            total=1.0,
            disable=None if label else True,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}",
            initial=self.progress,
        )
        try:
            with ThreadPoolExecutor(len(self.problem.params)) as pool, _ctrl_c() as stop, bar:
                if not record.step:
                    self._check()
                clock = None  # it starts after the first step, which may have had to compile
                while self.progress < 1 and not stop.is_set():
                    self._step(pool)
                    now = time.monotonic()
                    record.seconds, clock = record.seconds + now - (clock or now), now
                    due = max(1 / CHECKS, STEPS_A_CHECK / self.steps)
                    if self.progress >= min(record.checked + due, 1):
                        bar.set_postfix_str(self._check(), refresh=False)
                    if now - saved > CHECKPOINT_SECONDS:
                        checkpoint()
                        saved = time.monotonic()
                    bar.update(self.progress - bar.n)
                if stop.is_set():
                    checkpoint()
                    self._check()
                    raise KeyboardInterrupt
        finally:
            self.values[:] = self.best
            for name, array in self.best_statistics.items():
                self.problem.statistics[name][...] = array

    def _step(self, pool: ThreadPoolExecutor) -> None:
        settings, record = self.settings, self.record
        loss, grads = self._gradient(pool)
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
            rate *= cosine_schedule(self.progress)
        record.step += 1
        if settings.weight_decay:
            self.values *= 1 - rate * settings.weight_decay
        self.optimiser.step(grads, rate, record.step)
        # A moving average whose span grows with the run: it settles where the steps only jitter.
        self.average += (self.values - self.average) / max(settings.average * record.step, 1)

    def _gradient(self, pool: ThreadPoolExecutor) -> tuple[float, Array]:
        """The batch's mean loss and gradient. Threads are summed in order, so it is repeatable."""
        params, batch = self.problem.params, self.settings.batch

        def work(thread: int) -> float:
            size = (batch + thread) // len(params)
            rng = np.random.default_rng([self.seed, self.record.step, thread])
            params[thread].grads[:] = 0
            with np.errstate(all="ignore"):  # an overflow is reported as divergence
                loss = self.problem.gradient(Shard(thread, size, rng, self.progress))
            if size < batch:
                params[thread].grads *= size / batch
            return float(loss) * size / batch

        others = [pool.submit(work, thread) for thread in range(1, len(params))]
        loss, grads = work(0), params[0].grads
        for other, theirs in zip(others, params[1:], strict=True):
            loss += other.result()
            grads += theirs.grads
        return loss, grads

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
            good &= error < (math.inf if record.best_error is None else record.best_error)
        if good:
            record.best_error, self.best[:] = error, self.average
            for name, array in self.problem.statistics.items():
                self.best_statistics[name][...] = array
        record.checked, loss = self.progress, record.running_loss if record.step else None
        record.curve.append({"step": record.step, "loss": loss, "validation": error})
        return f"loss {record.running_loss:.4g}" + (f", validation {error:.4g}" if error else "")


@contextmanager
def _ctrl_c() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into a flag, so that training stops between two steps."""
    pressed, usual = threading.Event(), signal.getsignal(signal.SIGINT)
    main = threading.current_thread() is threading.main_thread()
    if not main or usual is not signal.default_int_handler:
        yield pressed
        return

    def press(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, press)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, usual)
