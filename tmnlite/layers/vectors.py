"""Operations on rows of 2D or 3D vectors, from which frames are built.

Geometry is always float64, whatever the network's precision: it is little of the work, and it is
what keeps a turned or far-off scene from rounding differently.

    axes  (nodes, D, D)  row a is a node's a-th axis in world coordinates, so axes = Qᵀ
"""

import numpy as np

from tmnlite.arrays import Array, indices, shaped
from tmnlite.jit import kernel


class Direction:
    """The direction of v, giving way smoothly to `fallback` as v shrinks to nothing.

        y = (|v| v + σ² fallback) / (|v|² + σ²)

    With no fallback, y shrinks like |v|², faster than v itself. So where v should be zero and is
    only rounding error, a rollout damps that error instead of growing a direction from it.
    """

    def __init__(self, softness: float) -> None:
        self.softness = float(softness)  # σ

    def forward(self, v: Array, fallback: Array) -> tuple[Array, tuple[Array, Array]]:
        v = shaped("v", v, (None, None), np.float64)
        y = np.empty_like(v)
        _direction(v, shaped("fallback", fallback, v.shape, np.float64), self.softness, y)
        return y, (v, y)

    def backward(self, dy: Array, cache: tuple[Array, Array]) -> tuple[Array, Array]:
        v, y = cache
        y, dy = (shaped("y", part, v.shape, np.float64) for part in (y, dy))
        dv, dfallback = np.empty_like(v), np.empty_like(v)
        _direction_backward(dy, v, y, self.softness, dv, dfallback)
        return dv, dfallback


@kernel
def _direction(v: Array, fallback: Array, sigma: float, y: Array) -> None:
    for n in range(len(v)):
        square = 0.0
        for d in range(v.shape[1]):
            square += v[n, d] * v[n, d]
        length, below = np.sqrt(square), square + sigma * sigma
        for d in range(v.shape[1]):
            y[n, d] = (length * v[n, d] + sigma * sigma * fallback[n, d]) / below


@kernel
def _direction_backward(
    dy: Array, v: Array, y: Array, sigma: float, dv: Array, dfallback: Array
) -> None:
    for n in range(len(v)):
        square = dy_v = dy_y = 0.0
        for d in range(v.shape[1]):
            square += v[n, d] * v[n, d]
            dy_v += dy[n, d] * v[n, d]
            dy_y += dy[n, d] * y[n, d]
        length, below = np.sqrt(square), square + sigma * sigma
        # dv = (|v| dy + (dy·v / |v| - 2 dy·y) v) / (|v|² + σ²)
        along = (dy_v / length if length > 0 else 0.0) - 2 * dy_y
        for d in range(v.shape[1]):
            dv[n, d] = (length * dy[n, d] + along * v[n, d]) / below
            dfallback[n, d] = sigma * sigma * dy[n, d] / below


def cross(a: Array, b: Array) -> Array:
    """y = a × b, row by row. Backwards, da = b × dy and db = dy × a."""
    a = shaped("a", a, (None, 3), np.float64)
    y = np.empty_like(a)
    _cross(a, shaped("b", b, a.shape, np.float64), y)
    return y


@kernel
def _cross(a: Array, b: Array, y: Array) -> None:
    for n in range(len(a)):
        y[n, 0] = a[n, 1] * b[n, 2] - a[n, 2] * b[n, 1]
        y[n, 1] = a[n, 2] * b[n, 0] - a[n, 0] * b[n, 2]
        y[n, 2] = a[n, 0] * b[n, 1] - a[n, 1] * b[n, 0]


class Turn:
    """y[m, k] = matrix[owner[m]] x[m, k]: each row's vectors, turned by its owner's matrix.

    Given axes, it takes world vectors into local frames, y = Qᵀ x. Given their transposes, it
    takes local vectors back, y = Q x. Without `owner`, row m belongs to node m.
    """

    def forward(
        self, matrix: Array, x: Array, owner: Array | None = None
    ) -> tuple[Array, tuple[Array, Array, Array]]:
        x = shaped("x", x, (None, None, None), np.float64)  # (rows, vectors, D)
        nodes, D = len(x if owner is None else matrix), x.shape[2]
        matrix = shaped("matrix", matrix, (nodes, D, D), np.float64)
        owner = np.arange(nodes) if owner is None else indices("owner", owner, (len(x),), nodes)
        y = np.empty_like(x)
        _turn(matrix, x, owner, y)
        return y, (matrix, x, owner)

    def backward(self, dy: Array, cache: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        matrix, x, owner = cache
        dmatrix, dx = np.zeros_like(matrix), np.zeros_like(x)
        _turn_backward(shaped("dy", dy, x.shape, np.float64), matrix, x, owner, dmatrix, dx)
        return dmatrix, dx


@kernel
def _turn(matrix: Array, x: Array, owner: Array, y: Array) -> None:
    for m in range(len(x)):
        n = owner[m]
        for a in range(x.shape[2]):
            for k in range(x.shape[1]):
                total = 0.0
                for d in range(x.shape[2]):
                    total += matrix[n, a, d] * x[m, k, d]
                y[m, k, a] = total


@kernel
def _turn_backward(
    dy: Array, matrix: Array, x: Array, owner: Array, dmatrix: Array, dx: Array
) -> None:
    for m in range(len(x)):
        n = owner[m]
        for a in range(x.shape[2]):
            for d in range(x.shape[2]):
                # dmatrix = Σ dy xᵀ and dx = matrixᵀ dy
                total = 0.0
                for k in range(x.shape[1]):
                    total += dy[m, k, a] * x[m, k, d]
                    dx[m, k, d] += dy[m, k, a] * matrix[n, a, d]
                dmatrix[n, a, d] += total
