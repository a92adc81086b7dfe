"""Matrix products inside kernels, straight from BLAS.

Numba's `np.dot` cannot add to its output, and a backward pass does little else. Each argument here
is a matrix, a block of one, or (but for `out`) the transpose of either. Shapes are not checked,
unless Numba's bounds checks are on.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic, overload

from tmnlite.arrays import Array
from tmnlite.jit import OPTIONS

CHECKED = bool(numba.config.BOUNDSCHECK)


def product(out: Array, a: Array, b: Array, add: bool) -> None:
    """out = a b, or with `add`, out += a b."""
    out[...] = out + a @ b if add else a @ b


@overload(product, jit_options=OPTIONS, prefer_literal=False)
def _compiled_product(out: Any, a: Any, b: Any, add: Any) -> Callable[..., None] | None:
    if not (out.dtype == a.dtype == b.dtype and out.ndim == a.ndim == b.ndim == 2):
        return None
    number, gemm = _GEMM[out.dtype]

    def call(out: Any, a: Any, b: Any, add: Any) -> None:
        (rows, columns), inner = out.shape, a.shape[1]
        if CHECKED and (a.shape[0] != rows or b.shape != (inner, columns)):
            raise IndexError("the shapes of a product do not agree")
        if out.size == 0:
            return
        # BLAS reads by columns, so it sees every matrix transposed: ask for outᵀ = bᵀ aᵀ.
        order_a, lead_a = _layout(a)
        order_b, lead_b = _layout(b)
        gemm(
            _at(order_b), _at(order_a),
            _at(np.int32(columns)), _at(np.int32(rows)), _at(np.int32(inner)),
            _at(number(1)), b.ctypes, _at(lead_b), a.ctypes, _at(lead_a),
            _at(number(1 if add else 0)), out.ctypes, _at(_layout(out)[1]),
        )  # fmt: skip

    return call


@numba.njit(inline="always")
def _layout(matrix: Array) -> tuple[Any, Any]:
    """Whether a matrix is stored by rows (N) or columns (T), and the distance between them."""
    down, across = matrix.strides[0] // matrix.itemsize, matrix.strides[1] // matrix.itemsize
    by_rows = across == 1 or matrix.shape[1] <= 1
    lead = max(down, matrix.shape[1], 1) if by_rows else max(across, matrix.shape[0], 1)
    return np.uint8(78 if by_rows else 84), np.int32(lead)


@intrinsic
def _at(_: Any, value: Any) -> Any:
    """The address of a number: Fortran takes every argument so."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, arguments[0])
        return builder.bitcast(slot, cgutils.voidptr_t)

    return types.voidptr(value), build


def _link(name: str) -> Any:
    """One of SciPy's BLAS routines, linked by name so that its callers can be cached."""
    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    binding.add_symbol(f"tmnlite_{name}", address)
    return types.ExternalFunction(f"tmnlite_{name}", types.void(*[types.voidptr] * 13))


_GEMM = {types.float32: (np.float32, _link("sgemm")), types.float64: (np.float64, _link("dgemm"))}
