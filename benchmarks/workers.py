"""A default gradient step on two cores: our forks against the standard library's process pool.

python -m benchmarks.workers
"""

import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from unittest import mock

import tmnlite
from benchmarks.timing import medians
from tmnlite.data.simulators import simulate
from tmnlite.fast.machine import Workers, shared_like
from tmnlite.models import create
from tmnlite.training.loop import Run

CASES = {"tmn": ("airport", 25, 25), "locs": ("crowd", 8, 12), "precedent": ("crowd", 8, 12)}


class ProcessPool:
    """A forked pool at its best: only a few numbers are pickled, and arrays are shared."""

    count = 1

    def __init__(self, run, changing):
        ProcessPool.run, ProcessPool.copies = run, [(a, shared_like(a)) for a in changing]
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))

    def send(self, _, job):
        for array, shared in self.copies:
            shared[...] = array
        self.future = self.pool.submit(self.work, job)

    @classmethod
    def work(cls, job):
        for array, shared in cls.copies:
            array[...] = shared
        return cls.run._share(job)

    def result(self, _):
        return self.future.result()


def untrained_run(name: str, threads: int) -> Run:
    """The run that `fit` sets up, half way through its schedule."""
    data, observe, horizon = CASES[name]
    model = create(name, observe=observe, horizon=horizon, learning_rate=0)
    with mock.patch.object(Run, "train", autospec=True) as train:
        model.fit(tmnlite.read(simulate(data)[0]), threads=threads, epochs=10**6)
    run = train.call_args.args[0]
    run.record.step = run.steps // 2
    return run


def steps(name: str) -> dict[str, float]:
    one, two = untrained_run(name, 1), untrained_run(name, 2)
    one._step(Workers(0, one._share))  # so that the forks have the compiled code
    changing = [two.values, *two.problem.statistics.values()]
    with ExitStack() as stack:
        crews = {  # in this order, since ours does not fork once a pool has started a thread
            "our fork": stack.enter_context(Workers(1, two._share, changing)),
            "process pool": ProcessPool(two, changing),
        }
        stack.enter_context(crews["process pool"].pool)
        works = {label: partial(two._step, crew) for label, crew in crews.items()}
        return medians({"one core": partial(one._step, Workers(0, one._share))} | works, 1.5)


if __name__ == "__main__":
    logging.disable()
    for name in filter(tmnlite.models.MODELS.__contains__, CASES):
        times = steps(name)
        gains = (f"{label} {times['one core'] / seconds:.2f}x" for label, seconds in times.items())
        print(f"{name}, {times['one core'] * 1e3:.2f} ms a step:", ", ".join(gains))
