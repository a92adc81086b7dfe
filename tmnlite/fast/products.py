"""Matrix products inside kernels: large ones from BLAS, and the rest in tiles.

Numba's `np.dot` cannot add to its output, and a backward pass does little else. And on small
matrices, BLAS spends more on getting ready than on the sums.

The processor can multiply and add faster than it can load. So a tile of `out` stays in registers
while the inner index k runs, and each number that is loaded serves a whole row or column of it:

    out[4 rows, 3 registers] += a[4 rows, k] b[k, 3 registers]       7 loads, 12 multiply-adds

`out` must have contiguous rows. `a` and `b` may have any strides, but a transposed b is slow.
Shapes are not checked, unless Numba's bounds checks are on.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import overload

from tmnlite.arrays import Array
from tmnlite.fast.jit import INLINED, kernel, scalar
from tmnlite.fast.lanes import LANES, ZERO, lanes, part

CHECKED = bool(numba.config.BOUNDSCHECK)
LARGE = 128  # with more rows, terms and columns than this, BLAS repays its copies
TERMS = 64  # of each sum at a time, so that their part of b stays in the processor's cache
NOTHING = ZERO, ZERO, ZERO


def product(out: Array, a: Array, b: Array, add: bool) -> None:
    """out = a b, or with `add`, out += a b."""
    out[...] = out + a @ b if add else a @ b


@overload(product, **INLINED)
def _compiled_product(out: Any, a: Any, b: Any, add: Any) -> Any:
    """A step of 1 hides each layout from Numba, so that one compiled kernel serves them all."""
    return lambda out, a, b, add: _product(out[::1], a[::1], b[::1], add)


@kernel
def _product(out: Array, a: Array, b: Array, add: bool) -> None:
    (rows, columns), inner = out.shape, a.shape[1]
    if CHECKED and (a.shape[0] != rows or b.shape != (inner, columns)):
        raise IndexError("the shapes of a product do not agree")
    if min(rows, inner, columns) > LARGE or (b.size and b.strides[1] != b.itemsize):
        return _by_blas(out, a, b, add)
    for k in range(0, max(inner, 1), TERMS):
        terms, j = (k, min(k + TERMS, inner), add or k > 0), 0
        while j < columns:
            # A strip of one register is the slowest, so four are done as two and two.
            if columns - j > 2 * LANES and columns - j != 4 * LANES:
                j = _strip(out, a, b, terms, j, 3)
            elif columns - j > LANES:
                j = _strip(out, a, b, terms, j, 2)
            else:
                j = _strip(out, a, b, terms, j, 1)


@kernel
def _by_blas(out: Array, a: Array, b: Array, add: bool) -> None:
    contiguous = np.ascontiguousarray  # which copies nothing that is so already
    transposed = a.strides[0] == a.itemsize
    ab = contiguous(a.T).T @ contiguous(b) if transposed else contiguous(a) @ contiguous(b)
    for i in range(len(out)):
        for n in lanes(out.shape[1]):
            out[i, n] = out[i, n] + ab[i, n] if add else ab[i, n]


@scalar
def _strip(out: Array, a: Array, b: Array, terms: Any, j: int, registers: int) -> int:
    """The tiles of so many registers' columns, from j on. Return the column after them."""
    (rows, columns), (first, stop, add) = out.shape, terms
    none = part(columns, columns)
    second = part(j + LANES, columns) if registers > 1 else none
    n = part(j, columns), second, part(j + 2 * LANES, columns) if registers > 2 else none
    inner = range(np.uint64(first), np.uint64(stop))  # unsigned, so no k is tested for its sign
    for i in range(0, rows - 3, 4):
        s0 = s1 = s2 = s3 = NOTHING
        if add:
            s0, s1 = _load(out, i, n), _load(out, i + 1, n)
            s2, s3 = _load(out, i + 2, n), _load(out, i + 3, n)
        for k in inner:
            row = _load(b, k, n)
            s0, s1 = _plus(s0, a[i, k], row), _plus(s1, a[i + 1, k], row)
            s2, s3 = _plus(s2, a[i + 2, k], row), _plus(s3, a[i + 3, k], row)
        _store(out, i, n, s0)
        _store(out, i + 1, n, s1)
        _store(out, i + 2, n, s2)
        _store(out, i + 3, n, s3)
    # The rows that are left, one at a time
    for i in range(rows - rows % 4, rows):
        sums = _load(out, i, n) if add else NOTHING
        for k in inner:
            sums = _plus(sums, a[i, k], _load(b, k, n))
        _store(out, i, n, sums)
    return j + registers * LANES


@scalar
def _load(matrix: Array, i: int, n: Any) -> Any:
    """Three parts of a row. The compiler drops all the work on one that is empty."""
    return matrix[i, n[0]], matrix[i, n[1]], matrix[i, n[2]]


@scalar
def _store(matrix: Array, i: int, n: Any, three: Any) -> None:
    matrix[i, n[0]], matrix[i, n[1]], matrix[i, n[2]] = three


@scalar
def _plus(sums: Any, x: Any, row: Any) -> Any:
    return sums[0] + x * row[0], sums[1] + x * row[1], sums[2] + x * row[2]
