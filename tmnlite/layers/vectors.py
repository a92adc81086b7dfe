"""Arithmetic on single 2D or 3D vectors, from which frames are built. A 2D vector has z = 0.

Geometry is always float64, whatever the network's precision: it is little of the work, and it is
what keeps a turned or far-off scene from rounding differently.
"""

import numpy as np

from tmnlite.arrays import Array, indices, shaped
from tmnlite.fast.jit import scalar
from tmnlite.fast.vector import Vector, xyz
from tmnlite.layers.messages import sum_into


def dimensions(vectors: Array) -> int:
    """2 or 3, whichever is nearer the length of these vectors: the length that they must have."""
    return 3 if np.shape(vectors)[-1] > 2 else 2


@scalar
def vector(row: Array) -> Vector:
    return xyz(row[0], row[1], row[2] if len(row) > 2 else 0.0)


@scalar
def put(row: Array, v: Vector) -> None:
    row[0], row[1] = v[0], v[1]
    if len(row) > 2:
        row[2] = v[2]


@scalar
def add(row: Array, v: Vector) -> None:
    put(row, vector(row) + v)


@scalar
def cross(a: Vector, b: Vector) -> Vector:
    """y = a × b. Backwards, da = b × dy and db = dy × a."""
    return xyz(a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


class Turn:
    """y[m, k] = matrix[owner[m]] x[m, k]: each row's vectors, turned by its owner's matrix.

    Given axes Qᵀ, it takes world vectors into local frames, y = Qᵀ x. Given their transposes, it
    takes local vectors back, y = Q x. Without `owner`, row m belongs to node m.
    """

    def forward(
        self, matrix: Array, x: Array, owner: Array | None = None
    ) -> tuple[Array, tuple[Array, Array, Array]]:
        nodes, D = len(x if owner is None else matrix), dimensions(x)
        x = shaped("x", x, (None, None, D), np.float64)  # (rows, vectors, D)
        matrix = shaped("matrix", matrix, (nodes, D, D), np.float64)
        owner = np.arange(nodes) if owner is None else indices("owner", owner, (len(x),), nodes)
        return x @ matrix[owner].mT, (matrix, x, owner)

    def backward(self, dy: Array, cache: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        matrix, x, owner = cache
        return sum_into(len(matrix), dy.mT @ x, owner), dy @ matrix[owner]
