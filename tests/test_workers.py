import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from scenes import tiny, walkers
from threadpoolctl import threadpool_info, threadpool_limits

from tmnlite import InputError, Tracks
from tmnlite.fast import machine
from tmnlite.fast.machine import Workers, one_core_each

forking = pytest.mark.skipif(not machine.FORKS, reason="there are no forks here")


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    """Fork, though an earlier test may have left an idle thread behind."""
    monkeypatch.setattr(threading, "active_count", lambda: 1)


@pytest.fixture(params=[pytest.param(True, marks=forking), False], ids=["forks", "here"])
def either(request, monkeypatch):
    monkeypatch.setattr(machine, "FORKS", request.param)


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
from tmnlite.fast.machine import Workers
print(*Workers(2, abs).map([-1, -2]), flush=True)
os.kill(os.getpid(), 9)
"""
    # The workers share the parent's output, so it closes only once they have all ended.
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=30)
    assert (run.returncode, run.stdout, run.stderr) == (-9, b"1 2\n", b"")


@forking
@pytest.mark.parametrize("name", ["tmn", "locs"])
def test_forks_or_none_train_the_same_model(name, monkeypatch):
    tracks, weights = Tracks.from_frame(walkers()), []
    for forks in (True, False):
        monkeypatch.setattr(machine, "FORKS", forks)
        weights.append(tiny(name).fit(tracks, epochs=2, threads=2, progress=False).params.values)
    np.testing.assert_array_equal(*weights)


def test_two_fits_at_once_end_as_one_alone_does():
    """A fork made beside another thread could inherit a lock, and never be given it."""
    program = """
import os, threading
from concurrent.futures import ThreadPoolExecutor
from scenes import tiny, walkers
from tmnlite import Tracks
from tmnlite.fast import machine

def fit(_):
    model = tiny("lstm").fit(Tracks.from_frame(walkers()), epochs=1, threads=2)
    return model.params.values.tobytes()

forks = []
os.register_at_fork(before=lambda: forks.append(threading.active_count()))
with ThreadPoolExecutor(2) as pool:
    together = set(pool.map(fit, range(2)))
assert together == {fit(0)} and forks == [1] * machine.FORKS, forks
"""
    path = os.pathsep.join(sys.path)
    subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"PYTHONPATH": path},
        check=True,
        timeout=300,
    )


def test_overlapping_calls_leave_blas_as_it_was():
    def counts():
        return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}

    first, second = one_core_each(), one_core_each()
    with threadpool_limits(2, "blas"):
        before = counts()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert counts() == {1}
        second.__exit__(None, None, None)
        assert counts() == before
