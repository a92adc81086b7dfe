"""Moving rows about inside kernels, in loops that compile far sooner than NumPy's indexing does.

Nothing is checked here. The layers that call these have done that.
"""

from tmnlite.arrays import Array
from tmnlite.fast.jit import in_place
from tmnlite.fast.lanes import lanes


@in_place
def gather(table: Array, index: Array, rows: Array) -> None:
    """rows = table[index], or zero where the index is -1 or the table has no such row."""
    for n in range(len(rows)):
        source = index[n]
        for c in lanes(rows.shape[1]):
            if 0 <= source < len(table):
                rows[n, c] = table[source, c]
            else:
                rows[n, c] = 0


@in_place
def add_at(table: Array, index: Array, rows: Array) -> None:
    """table[index[n]] += rows[n], where there is such a row: the backward pass of `gather`."""
    for n in range(len(index)):
        target = index[n]
        if 0 <= target < len(table):
            for c in lanes(rows.shape[1]):
                table[target, c] += rows[n, c]
