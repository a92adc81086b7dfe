"""Moving rows about inside kernels, in loops that compile far sooner than NumPy's indexing does.

Nothing is checked here. The layers that call these have done that.
"""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.fast.jit import in_place, kernel
from tmnlite.fast.lanes import lanes


@kernel
def take(table: Array, index: Array) -> Array:
    """table[index]"""
    rows = np.empty((len(index), table.shape[1]), table.dtype)
    for n in range(len(index)):
        source = index[n] if index[n] >= 0 else len(table) + index[n]
        for c in lanes(rows.shape[1]):
            rows[n, c] = table[source, c]
    return rows


@in_place
def add_at(table: Array, index: Array, rows: Array) -> None:
    """table[index[n]] += rows[n] for every n: the backward pass of `take`."""
    for n in range(len(index)):
        total, row = table[index[n]], rows[n]
        for c in lanes(len(row)):
            total[c] += row[c]


@kernel
def transposed(stack: Array, rows: int) -> Array:
    """The first `rows` of each matrix in a stack, transposed. Products are slow on a view."""
    out = np.empty((len(stack), stack.shape[2], rows), stack.dtype)
    for n in range(len(stack)):
        for row in range(rows):
            for c in range(stack.shape[2]):
                out[n, c, row] = stack[n, row, c]
    return out
