"""A matrix product for small matrices, where BLAS spends more on getting ready than on the sums.

The processor can multiply and add faster than it can load. So a tile of `out` stays in registers
while the inner index k runs, and each number that is loaded serves a whole row or column of it:

    out[4 rows, WIDE columns] += a[4 rows, k] b[k, WIDE columns]       7 loads, 12 multiply-adds

`out` and `b` must have contiguous rows. `a` may have any strides.
"""

from typing import Any

from tmnlite.arrays import Array
from tmnlite.fast.elementary import ZERO
from tmnlite.fast.jit import scalar
from tmnlite.fast.lanes import LANES, part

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
