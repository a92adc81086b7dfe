"""Work on other cores: what `threads` means.

Our kernels are short, so threads spend much of their time waiting for Python's lock. A worker is
therefore a fork of this process where that is safe: on Linux, while no other thread is running,
since a fork would inherit for ever any lock that one of them held. Otherwise it is a thread.

The standard library's process pool is not used, because each job passes through two more threads
there, and a gradient step is too short to hide that.
`python -m benchmarks.workers` compares them.
"""

import mmap
import multiprocessing
import os
import select
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np

from tmnlite.arrays import Array
from tmnlite.errors import InputError

FORKS = sys.platform == "linux"
PATIENCE = 1e-3  # seconds to watch for a message before sleeping: a sleeping core is slow to wake


def shared_like(array: Array) -> Array:
    """Zeros, in memory that stays common to this process and its forks."""
    memory = mmap.mmap(-1, max(array.nbytes, 1))
    return np.frombuffer(memory, array.dtype, array.size).reshape(array.shape)


class Workers:
    """Each runs `work(job)`, one job at a time, and is started by its first.

    It sees the program as it was then, but for the `changing` arrays, which go with every job.
    Jobs and results must be picklable; `work` need not be. Without `forks`, workers are threads.
    """

    def __init__(
        self,
        count: int,
        work: Callable[[Any], Any],
        changing: Sequence[Array] = (),
        forks: bool = True,
    ) -> None:
        self.count, self.work, self.changing = count, work, changing
        self.forks = forks and FORKS and not multiprocessing.current_process().daemon
        self.started: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.started:
            worker.close()

    def send(self, worker: int, job: Any) -> None:
        if worker == len(self.started):
            forks = self.forks and threading.active_count() == 1
            self.started.append(_Fork(self.work, self.changing) if forks else _Thread(self.work))
        self.started[worker].send(job)

    def result(self, worker: int) -> Any:
        return self.started[worker].result()

    def map(self, jobs: Iterable[Any]) -> Iterator[Any]:
        """The results, in order. The workers take turns, and go on while the caller is busy."""
        sent = 0
        for job in jobs:
            done = [self.result(sent % self.count)] if sent >= self.count else []
            self.send(sent % self.count, job)
            sent += 1
            yield from done
        for turn in range(max(sent - self.count, 0), sent):
            yield self.result(turn % self.count)


class _Thread:
    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work, self.pool = work, ThreadPoolExecutor(1)
        self.close = self.pool.shutdown

    def send(self, job: Any) -> None:
        self.result = self.pool.submit(self.work, job).result


class _Fork:
    def __init__(self, work: Callable[[Any], Any], changing: Sequence[Array]) -> None:
        context = multiprocessing.get_context("fork")
        self.copies = [(array, shared_like(array)) for array in changing]
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=self._serve, args=(theirs, work), daemon=True)
        with warnings.catch_warnings():
            # Python also counts the idle threads of BLAS and Arrow, which are built to be forked.
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
            self.process.start()
        theirs.close()

    def send(self, job: Any) -> None:
        for array, shared in self.copies:
            shared[...] = array
        with _alive():
            self.pipe.send(job)

    def result(self) -> Any:
        with _alive():
            result, error = _receive(self.pipe)
        if error:
            raise error
        return result

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def _serve(self, pipe: Any, work: Callable[[Any], Any]) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
        self.pipe.close()  # so that if the parent dies, reading ends
        with suppress(EOFError, ConnectionError):
            while True:
                job = _receive(pipe)
                for array, shared in self.copies:
                    array[...] = shared
                try:
                    pipe.send((work(job), None))
                except Exception as error:
                    pipe.send((None, error))


def _receive(pipe: Any) -> Any:
    watch, until = select.poll(), time.perf_counter() + PATIENCE
    watch.register(pipe, select.POLLIN)
    while not watch.poll(0) and time.perf_counter() < until:
        os.sched_yield()
    return pipe.recv()


@contextmanager
def _alive() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError) as error:
        raise InputError(
            "a worker was killed, perhaps for want of memory; try fewer threads"
        ) from error
