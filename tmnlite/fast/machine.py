"""Sharing the machine: BLAS's threads, and the memory allocator."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

MOST_THREADS = 256


@contextmanager
def one_core_each() -> Iterator[None]:
    """Keep BLAS to the thread that calls it. Our products are too small to gain from more."""
    with _controller().limit(limits=1, user_api="blas"):
        yield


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
