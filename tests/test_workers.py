import multiprocessing
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from scenes import tiny, walkers

from tmnlite import InputError, Tracks, workers
from tmnlite.workers import Workers

forking = pytest.mark.skipif(not workers.FORKS, reason="workers are threads here")


@pytest.fixture(params=[pytest.param(True, marks=forking), False], ids=["forks", "threads"])
def either(request, monkeypatch):
    monkeypatch.setattr(workers, "FORKS", request.param)


@pytest.mark.parametrize("jobs", [0, 2, 7])
def test_results_come_in_order_however_large(either, jobs):
    with Workers(3, lambda x: x + 1) as crew:
        results = list(crew.map(np.full(200_000, n) for n in range(jobs)))
    assert [result[-1] for result in results] == list(range(1, jobs + 1))
    assert not multiprocessing.active_children()


def test_workers_see_the_latest_arrays(either):
    weights = np.zeros(3)
    with Workers(1, lambda n: weights[n], [weights]) as crew:
        for step in range(3):
            weights[1] = step
            crew.send(0, 1)
            assert crew.result(0) == step


def test_a_workers_error_reaches_the_caller(either):
    with pytest.raises(ZeroDivisionError), Workers(2, lambda x: 1 / x) as crew:
        list(crew.map([1, 0, 1, 1]))
    assert not multiprocessing.active_children()


@forking
def test_a_killed_worker_is_reported():
    crew = Workers(1, lambda _: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(InputError, match="killed"), crew:
        list(crew.map([0]))


@forking
def test_workers_end_with_a_killed_parent():
    program = """
import os
from tmnlite.workers import Workers
print(*Workers(2, abs).map([-1, -2]), flush=True)
os.kill(os.getpid(), 9)
"""
    # The workers share the parent's output, so it closes only once they have all ended.
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=30)
    assert (run.returncode, run.stdout, run.stderr) == (-9, b"1 2\n", b"")


@forking
@pytest.mark.parametrize("name", ["tmn", "locs"])
def test_forks_and_threads_train_the_same_model(name, monkeypatch):
    tracks, weights = Tracks.from_frame(walkers()), []
    for forks in (True, False):
        monkeypatch.setattr(workers, "FORKS", forks)
        weights.append(tiny(name).fit(tracks, epochs=2, threads=2, progress=False).params.values)
    np.testing.assert_array_equal(*weights)
