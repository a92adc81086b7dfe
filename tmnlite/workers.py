"""Work on other cores: what `threads` means.

Our kernels are short, so threads would spend their time waiting for Python's lock. On Linux each
worker is therefore a fork of this process. Elsewhere forking is unsafe, and workers are threads.
A job's round trip takes 0.1 ms through a pipe, and over 1 ms through the library's process pool.
"""

import multiprocessing
import multiprocessing.dummy
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from tmnlite.arrays import Array
from tmnlite.errors import InputError

FORKS = sys.platform == "linux"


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
        self.pipes: list[Any] = []
        self.started: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pipe, worker in zip(self.pipes, self.started, strict=False):
            worker.kill() if self.forks else pipe.send(None)
            worker.join()
            pipe.close()

    def send(self, worker: int, job: Any) -> None:
        if worker == len(self.pipes):
            self._start()
        with _alive():
            self.pipes[worker].send((job, self.changing))

    def result(self, worker: int) -> Any:
        with _alive():
            result, error = self.pipes[worker].recv()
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

    def _start(self) -> None:
        kind: Any = multiprocessing.get_context("fork") if self.forks else multiprocessing.dummy
        ours, theirs = kind.Pipe()
        self.pipes.append(ours)
        worker = kind.Process(target=self._serve, args=(theirs,))
        worker.daemon = True
        worker.start()
        self.started.append(worker)
        theirs.close()

    def _serve(self, pipe: Any) -> None:
        if self.forks:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
            for parents_end in self.pipes:  # so that if the parent dies, reading ends
                parents_end.close()
        with suppress(EOFError, ConnectionError):
            for job, latest in iter(pipe.recv, None):
                for array, contents in zip(self.changing, latest, strict=True):
                    if contents is not array:
                        array[...] = contents
                try:
                    pipe.send((self.work(job), None))
                except Exception as error:
                    pipe.send((None, error))


@contextmanager
def _alive() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError) as error:
        raise InputError(
            "a worker was killed, perhaps for want of memory; try fewer threads"
        ) from error
