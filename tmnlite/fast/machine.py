"""Sharing the machine: BLAS's threads, and the memory allocator."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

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


def blas_kernel() -> str:
    """The processor that OpenBLAS chose its code for, or nothing under another BLAS."""
    return next(
        (info["architecture"] for info in _controller().select(internal_api="openblas").info()), ""
    )


@cache
def _controller() -> ThreadpoolController:
    # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise it hands
    # each step's buffers back to the system, and the next step pays for every page again.
    np.empty(31 << 20, np.uint8)
    return ThreadpoolController()
