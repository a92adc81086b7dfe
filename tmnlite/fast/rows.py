"""Moving rows about inside kernels, in loops that compile far sooner than NumPy's indexing does.

Nothing is checked here. The layers that call these have done that.
"""

from tmnlite.arrays import Array
from tmnlite.fast.jit import empty, kernel, zeros
from tmnlite.fast.lanes import ZERO, lanes


@kernel
def add_at(table: Array, index: Array, rows: Array) -> None:
    """table[index[n]] += rows[n], where there is such a row: the backward pass of `take`."""
    for n in range(len(index)):
        target = index[n]
        if 0 <= target < len(table):
            for c in lanes(rows.shape[1]):
                table[target, c] += rows[n, c]


@kernel
def take(table: Array, index: Array) -> Array:
    """table[index], or zero where the index is -1 or the table has no such row."""
    rows = empty((len(index), table.shape[1]), table)
    for n, source in enumerate(index):
        for c in lanes(rows.shape[1]):
            rows[n, c] = table[source, c] if 0 <= source < len(table) else ZERO
    return rows


@kernel
def take_backward(drows: Array, index: Array, count: int) -> Array:
    """The gradient of a table of `count` rows."""
    dtable = zeros((count, drows.shape[1]), drows)
    add_at(dtable, index, drows)
    return dtable


@kernel
def add_to(total: Array, x: Array) -> None:
    """total += x, for contiguous arrays of one shape."""
    sums, terms = total.reshape(total.size), x.reshape(x.size)
    for n in lanes(len(sums)):
        sums[n] += terms[n]


@kernel
def add_columns(y: Array, first: int, x: Array) -> None:
    """Add x to as many columns of y, from the `first` on."""
    for row in range(len(x)):
        sums = y[row, first:]
        for c in lanes(x.shape[1]):
            sums[c] += x[row, c]


@kernel
def columns(x: Array, first: int, stop: int) -> Array:
    """A contiguous copy of x[:, first:stop]."""
    y, chosen = empty((len(x), stop - first), x), x[:, first:]
    for row in range(len(x)):
        for c in lanes(stop - first):
            y[row, c] = chosen[row, c]
    return y


@kernel
def side_by_side(left: Array, right: Array) -> Array:
    y = zeros((len(left), left.shape[1] + right.shape[1]), left)
    add_columns(y, 0, left)
    add_columns(y, left.shape[1], right)
    return y


@kernel
def transpose(x: Array) -> Array:
    """A contiguous copy of xᵀ."""
    y = empty((x.shape[1], len(x)), x)
    for row in range(len(x)):
        for column in range(len(y)):
            y[column, row] = x[row, column]
    return y
