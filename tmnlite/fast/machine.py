"""Sharing the machine: BLAS's threads, the memory allocator, and workers on other cores."""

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
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, Self

import numpy as np
import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

from tmnlite.arrays import Array
from tmnlite.errors import InputError

MOST_THREADS = 256

_lock = threading.RLock()
_callers = 0  # inside `one_core_each`
_limit = ExitStack()


@contextmanager
def one_core_each() -> Iterator[None]:
    """Keep BLAS to the thread that calls it. Our products are too small to gain from more.

    The limit holds for the whole process, so where calls overlap, the last to end lifts it.
    """
    global _callers
    with _lock:
        if not _callers:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()


@cache
def _controller() -> ThreadpoolController:
    # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise it hands
    # each step's buffers back to the system, and the next step pays for every page again.
    np.empty(31 << 20, np.uint8)
    return ThreadpoolController()


# Work on other cores: what `threads` means.
#
# Our kernels are short, so Python's own threads would only wait for its lock. A worker is a fork of
# this process where that is safe: on Linux, while no other thread is running, since a fork would
# inherit for ever any lock that one of them held. Otherwise this process does the jobs itself.
#
# The standard library's process pool is not used: each job passes through two more threads there,
# and a gradient step is too short to hide that. `python -m benchmarks.workers` compares them.

FORKS = sys.platform == "linux"
PATIENCE = 1e-3  # seconds to watch for a message before sleeping: a sleeping core is slow to wake


def shared_like(array: Array) -> Array:
    """Zeros, in memory that stays common to this process and its forks."""
    memory = mmap.mmap(-1, max(array.nbytes, 1))
    return np.frombuffer(memory, array.dtype, array.size).reshape(array.shape)


class Workers:
    """Each runs `work(job)`, one job at a time, and is started by its first.

    It sees the program as it was then, but for the `changing` arrays, which go with every job.
    Jobs and results must be picklable; `work` need not be.
    """

    def __init__(
        self, count: int, work: Callable[..., Any], changing: Sequence[Array] = ()
    ) -> None:
        self.count, self.work = count, work
        self.copies = [(array, shared_like(array)) for array in changing]
        alone = threading.active_count() == 1 and not multiprocessing.current_process().daemon
        self.may_fork = FORKS and alone
        self.forks: list[tuple[Any, Any]] = []  # each one's process and pipe
        self.done_here: dict[int, Any] = {}  # each worker's result, if there may be no forks

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: object, __: object) -> None:
        for process, pipe in self.forks:
            process.kill()
            process.join()
            pipe.close()
        if self.forks and isinstance(error, EOFError | ConnectionError):
            raise InputError("a worker was killed, perhaps for want of memory; try fewer threads")

    def send(self, worker: int, job: Any) -> None:
        if not self.may_fork:
            self.done_here[worker] = self.work(job)
            return
        if worker == len(self.forks):
            self._fork()
        for array, shared in self.copies:
            shared[...] = array
        self.forks[worker][1].send(job)

    def result(self, worker: int) -> Any:
        if not self.may_fork:
            return self.done_here.pop(worker)
        result, error = _receive(self.forks[worker][1])
        if error:
            raise error
        return result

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

    def _fork(self) -> None:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=self._serve, args=(ours, theirs), daemon=True)
        with warnings.catch_warnings():
            # Python also counts the idle threads of BLAS and Arrow, which are built to be forked.
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
            process.start()
        self.forks.append((process, ours))
        theirs.close()

    def _serve(self, parents_end: Any, pipe: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
        parents_end.close()  # so that if the parent dies, reading ends
        with suppress(EOFError, ConnectionError):
            while True:
                job = _receive(pipe)
                for array, shared in self.copies:
                    array[...] = shared
                try:
                    pipe.send((self.work(job), None))
                except Exception as error:
                    pipe.send((None, error))


def _receive(pipe: Any) -> Any:
    watch, until = select.poll(), time.perf_counter() + PATIENCE
    watch.register(pipe, select.POLLIN)
    while not watch.poll(0) and time.perf_counter() < until:
        os.sched_yield()
    return pipe.recv()
