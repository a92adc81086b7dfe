"""One vector of three numbers, with + and -, * and / by a number, and @ for the dot product.

In Python it is a NumPy array. In a kernel it is three registers, and costs no allocation. After the
first function, this file only teaches that to Numba.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from tmnlite.fast.jit import INLINED

Vector = Any


def xyz(x: float, y: float, z: float) -> Vector:
    return np.array([x, y, z], np.float64)


class _V(NamedTuple):
    x: float
    y: float
    z: float


@overload(xyz, **INLINED)
def _xyz(x: Any, y: Any, z: Any) -> Any:
    return lambda x, y, z: _V(np.float64(x), np.float64(y), np.float64(z))


def _teach(operation: Any, kinds: tuple[str, str], function: Any) -> None:
    def kind(value: Any) -> str | None:
        if getattr(value, "instance_class", None) is _V:
            return "vector"
        return "number" if isinstance(value, types.Number) else None

    overload(operation, **INLINED)(lambda a, b: function if (kind(a), kind(b)) == kinds else None)


_teach(operator.add, ("vector", "vector"), lambda a, b: _V(a.x + b.x, a.y + b.y, a.z + b.z))
_teach(operator.sub, ("vector", "vector"), lambda a, b: _V(a.x - b.x, a.y - b.y, a.z - b.z))
_teach(operator.mul, ("number", "vector"), lambda a, b: _V(a * b.x, a * b.y, a * b.z))
_teach(operator.truediv, ("vector", "number"), lambda a, b: _V(a.x / b, a.y / b, a.z / b))
_teach(operator.matmul, ("vector", "vector"), lambda a, b: a.x * b.x + a.y * b.y + a.z * b.z)
