"""Matrix products inside kernels: small ones in tiles, and the rest straight from BLAS.

Numba's `np.dot` cannot add to its output, and a backward pass does little else. Each argument here
is a matrix, a block of one, or (but for `out`) the transpose of either. A transposed b is the slow
case. If b is not transposed, a may skip both rows and columns. Shapes are not checked, unless
Numba's bounds checks are on.
"""

import sys
from typing import Any, cast

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic, lower_builtin, type_callable

from tmnlite.arrays import Array
from tmnlite.fast.jit import Kernel, kernel, scalar
from tmnlite.fast.lanes import LANES, ZERO, part
from tmnlite.fast.machine import blas_kernel

# A matrix product for small matrices, where BLAS spends more on getting ready than on the sums.
#
# The processor can multiply and add faster than it can load. So a tile of `out` stays in registers
# while the inner index k runs, and each number that is loaded serves a whole row or column of it:
#
#     out[4 rows, WIDE columns] += a[4 rows, k] b[k, WIDE columns]       7 loads, 12 multiply-adds
#
# `out` and `b` must have contiguous rows. `a` may have any strides.

WIDE = 3 * LANES  # columns: three registers
NOTHING = ZERO, ZERO, ZERO


@scalar
def tiled_product(out: Array, a: Array, b: Array, add: bool) -> None:
    """out = a b, or with `add`, out += a b."""
    (rows, columns), inner = out.shape, a.shape[1]

    for j in range(0, columns - WIDE + 1, WIDE):
        for i in range(0, rows - 3, 4):
            s0 = s1 = s2 = s3 = NOTHING
            if add:
                s0, s1 = _load(out, i, j), _load(out, i + 1, j)
                s2, s3 = _load(out, i + 2, j), _load(out, i + 3, j)
            for k in range(inner):
                row = _load(b, k, j)
                s0, s1 = _plus(s0, a[i, k], row), _plus(s1, a[i + 1, k], row)
                s2, s3 = _plus(s2, a[i + 2, k], row), _plus(s3, a[i + 3, k], row)
            _store(out, i, j, s0)
            _store(out, i + 1, j, s1)
            _store(out, i + 2, j, s2)
            _store(out, i + 3, j, s3)
        # The rows that are left, one at a time
        for i in range(rows - rows % 4, rows):
            sums = _load(out, i, j) if add else NOTHING
            for k in range(inner):
                sums = _plus(sums, a[i, k], _load(b, k, j))
            _store(out, i, j, sums)

    # The columns that are left, a register at a time. Past the end, the last row is done again.
    for j in range(columns - columns % WIDE, columns, LANES):
        n = part(j, columns)
        for i0 in range(0, rows, 4):
            i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
            t0 = t1 = t2 = t3 = ZERO
            if add:
                t0, t1, t2, t3 = out[i0, n], out[i1, n], out[i2, n], out[i3, n]
            for k in range(inner):
                few = b[k, n]
                t0, t1 = t0 + a[i0, k] * few, t1 + a[i1, k] * few
                t2, t3 = t2 + a[i2, k] * few, t3 + a[i3, k] * few
            out[i0, n], out[i1, n], out[i2, n], out[i3, n] = t0, t1, t2, t3


@scalar
def _load(matrix: Array, i: int, j: int) -> Any:
    """matrix[i, j : j + WIDE], as three registers."""
    end = j + WIDE
    first, second, third = part(j, end), part(j + LANES, end), part(j + 2 * LANES, end)
    return matrix[i, first], matrix[i, second], matrix[i, third]


@scalar
def _store(matrix: Array, i: int, j: int, three: Any) -> None:
    end = j + WIDE
    first, second, third = part(j, end), part(j + LANES, end), part(j + 2 * LANES, end)
    matrix[i, first], matrix[i, second], matrix[i, third] = three


@scalar
def _plus(sums: Any, x: Any, row: Any) -> Any:
    return sums[0] + x * row[0], sums[1] + x * row[1], sums[2] + x * row[2]


# Choosing between those tiles and BLAS

CHECKED = bool(numba.config.BOUNDSCHECK)
BY_ROWS, BY_COLUMNS = b"NT"

# With AVX-512, OpenBLAS multiplies small matrices in place, and first copies larger ones. A wide
# product done in blocks of these rows, inner terms and columns is up to a third faster.
IN_PLACE = blas_kernel() in ("SkylakeX", "Cooperlake", "SapphireRapids")
ROWS, INNER, COLUMNS = 48, 320, 64

# Elsewhere it always copies, so our tiles win while b fits the cache. Other libraries do not copy.
SMALL = 2**15 if blas_kernel() else 0  # numbers in b
FEW = 4  # rows, for which the call alone costs more than the sums


def product(out: Array, a: Array, b: Array, add: bool) -> None:
    """out = a b, or with `add`, out += a b."""
    out[...] = out + a @ b if add else a @ b


@kernel
def _product(out: Array, a: Array, b: Array, add: bool) -> None:
    (rows, columns), inner, number = out.shape, a.shape[1], out.dtype.type
    if CHECKED and (a.shape[0] != rows or b.shape != (inner, columns)):
        raise IndexError("the shapes of a product do not agree")
    small = inner * columns <= SMALL and (columns % WIDE == 0 or not IN_PLACE)
    if _by_rows(b) and (small or rows <= FEW or not (_by_rows(a) or _by_rows(a.T))):
        tiled_product(out, a, b, add)
        return
    (order_a, lead_a), (order_b, lead_b), lead_out = _layout(a), _layout(b), _layout(out)[1]
    split = IN_PLACE and order_b == BY_ROWS and rows * inner * columns > ROWS * INNER * COLUMNS
    M, K, N = (ROWS, INNER, COLUMNS) if split else (rows + 1, inner + 1, columns + 1)
    for j in range(0, columns, N):
        for k in range(0, max(inner, 1), K):
            for i in range(0, rows, M):
                m, n, terms = min(M, rows - i), min(N, columns - j), min(K, inner - k)
                if max(m, n, terms, lead_a, lead_b, lead_out) >= 2**31:
                    raise ValueError("a matrix is too large for BLAS's 32-bit integers")
                # BLAS reads by columns, so it sees every matrix transposed: outᵀ = bᵀ aᵀ.
                arguments = (
                    _at(order_b), _at(order_a), _at(n), _at(m), _at(terms), _at(number(1)),
                    _corner(b, k, j), _at(lead_b), _corner(a, i, k), _at(lead_a),
                    _at(number(add or k > 0)), _corner(out, i, j), _at(lead_out),
                )  # fmt: skip
                if out.itemsize == 4:
                    _sgemm(*arguments)
                else:
                    _dgemm(*arguments)


@type_callable(product)
def _one_signature(context: Any) -> Any:
    """Whatever the layouts, so that it is compiled once. Numba refuses arrays that do not fit."""

    def signature(out: Any, a: Any, b: Any, add: Any) -> Any:
        matrix = types.Array(out.dtype, 2, "A")
        factor = matrix.copy(readonly=True)
        return types.none(matrix, factor, factor, types.boolean)

    return signature


@lower_builtin(product, types.Array, types.Array, types.Array, types.boolean)
def _call_product(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return cast(Kernel, _product).call(context, builder, signature, arguments)


@scalar
def _corner(matrix: Array, row: int, column: int) -> Any:
    """The address of one element."""
    return np.int64(matrix.ctypes.data) + row * matrix.strides[0] + column * matrix.strides[1]


@scalar
def _by_rows(matrix: Array) -> bool:
    """Whether each row is contiguous."""
    return matrix.strides[1] == matrix.itemsize or matrix.shape[1] <= 1


@scalar
def _layout(matrix: Array) -> tuple[Any, Any]:
    """Whether a matrix is stored by rows or by columns, and the distance between them."""
    axis = 0 if _by_rows(matrix) else 1
    lead = max(matrix.strides[axis] // matrix.itemsize, matrix.shape[1 - axis], 1)
    return np.uint8(BY_COLUMNS if axis else BY_ROWS), lead


@intrinsic
def _at(_: Any, value: Any) -> Any:
    """The address of a number: Fortran takes every argument so.

    SciPy may be built on a BLAS with integers of 32 bits or of 64. Ours have 64 and are under 2³¹,
    which both read alike, since the low bytes come first.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, arguments[0])
        return builder.bitcast(slot, cgutils.voidptr_t)

    return types.voidptr(value), build


def _link(name: str) -> Any:
    """One of SciPy's BLAS routines, linked by name so that its callers can be cached."""
    if sys.byteorder != "little":
        raise ImportError("tmnlite needs a little-endian processor")
    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    binding.add_symbol(f"tmnlite_{name}", address)
    return types.ExternalFunction(f"tmnlite_{name}", types.void(*[types.voidptr] * 13))


_sgemm, _dgemm = _link("sgemm"), _link("dgemm")
