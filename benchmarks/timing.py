"""How every timing is taken and reported."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

Work = Callable[[], object]


@dataclass
class Result:
    case: str
    seconds: float
    target: str
    met: bool | None  # None where there is no target
    peer: str | None = None
    peer_seconds: float | None = None
    ratio: float | None = None  # the peer's time over ours
    share: float | None = None  # of the machine's float32 matrix-product rate
    note: str = ""


@contextmanager
def one_core(wanted: bool = True) -> Iterator[None]:
    """Pin this thread, and any that it starts, to one core. Only Linux can."""
    if not (wanted and hasattr(os, "sched_setaffinity")):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def medians(works: dict[str, Work], seconds: float = 1.0, least: int = 3) -> dict[str, float]:
    """Each work's median time, warmed up, in turns of about 50 ms so that all meet the same noise.

    Turns go on until each has had `least` of them and the quickest about `seconds` in all.
    """
    calls = {}
    for name, work in works.items():
        work()
        calls[name] = max(1, int(0.05 / _time(work, 1)))
    times: dict[str, list[float]] = {name: [] for name in works}
    deadline = time.perf_counter() + seconds * len(works)
    while time.perf_counter() < deadline or min(map(len, times.values())) < least:
        for name, work in works.items():
            times[name].append(_time(work, calls[name]))
    return {name: statistics.median(taken) for name, taken in times.items()}


def _time(work: Work, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def product_rate() -> float:
    """Floating-point operations a second in NumPy's float32 product of two large matrices."""
    a = np.random.default_rng(0).normal(size=(1024, 1024)).astype(np.float32)
    return 2 * 1024**3 / medians({"product": lambda: a @ a})["product"]


def assert_close(ours, theirs, what: str, tolerance: float, floor: float = 0.0) -> None:
    """A twin is timed only once it computes what we do, to this relative error."""
    error = np.linalg.norm(ours - np.asarray(theirs)) / (np.linalg.norm(ours) + floor)
    assert error < tolerance, f"{what} differs from the twin's by {error:.1e}"


def race(
    case: str,
    ours: Work,
    peers: dict[str, Work],
    ratio: float,
    flops: float | None = None,
    or_share: float | None = None,
) -> Result:
    """Time ours against the fastest peer. `flops` counts the work's matrix products.

    The target is `ratio` times the peer's speed, or else that share of the product rate.
    """
    times = medians({"ours": ours, **peers})
    seconds, peer = times["ours"], min(peers, key=times.__getitem__)
    share = flops / seconds / product_rate() if flops else None
    met, target = times[peer] / seconds >= ratio, f"{ratio:g}x"
    if share and or_share:
        met, target = met or share >= or_share, f"{target} or {or_share:.0%}"
    met = bool(met)
    note = ", ".join(f"{name} {times[name] / seconds:.2f}x" for name in peers)
    return Result(case, seconds, target, met, peer, times[peer], times[peer] / seconds, share, note)


def line(result: Result) -> str:
    """One result, as a row of a Markdown table under `HEADER`."""
    share = f"{result.share:.0%}" if result.share else ""
    cells = result.case, _duration(result.seconds), result.note, share, result.target
    return f"| {' | '.join(cells)} | { {True: 'yes', False: 'no', None: ''}[result.met] } |"


HEADER = "| case | time | against | share of product rate | target | met |\n" + "|---" * 6 + "|"


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"
