"""tanh, sigmoid, exp and sqrt of lanes, or of one number in a form that can be vectorised.

Numba calls the C library for these, one element at a time, which is fifty times slower than the
arithmetic here. The float32 forms are good to a few units in the last place. float64 always gets
the exact function, so gradient checks see no approximation.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from tmnlite.fast.jit import scalar
from tmnlite.fast.lanes import INLINED, each, two_to_the, where

# A float32 times a Python number is a float64, so kernels use these. Lanes need not.
ZERO: Any = np.float32(0)  # a sum that starts from it may become float64, or lanes
HALF, ONE = np.float32(0.5), np.float32(1)

TANH_LIMIT = np.float32(9)  # beyond it, tanh rounds to ±1
TANH_P = tuple(map(np.float32, [1, 0.133839804, 0.00349899625, 2.06612655e-05, 1.34198263e-08]))
TANH_Q = tuple(map(np.float32, [1, 0.467173019, 0.025890207, 0.000329103865, 7.80473109e-07]))

EXP_LIMIT = np.float32(87)  # exp(±87) is near the end of float32's range
LOG2_E = np.float32(1 / math.log(2))
LN2_HIGH = np.float32(355 / 512)  # few bits, so that n times it is exact
LN2_LOW = np.float32(math.log(2) - 355 / 512)
EXP_SERIES = tuple(map(np.float32, [1 / math.factorial(n) for n in range(8)]))


def tanh(x: Any) -> Any:
    return np.tanh(x)


def exp(x: Any) -> Any:
    return np.exp(x)


def sqrt(x: Any) -> Any:
    return np.sqrt(x)


@scalar
def sigmoid(x: Any) -> Any:
    return HALF + HALF * tanh(HALF * x)


@scalar
def _clamp(x: Any, limit: Any) -> Any:
    x = where(x > limit, limit, x)  # written so that NaN passes through
    return where(x < -limit, -limit, x)


@register_jitable(fastmath={"contract"}, forceinline=True)
def _less(x: Any, n: Any, step: Any) -> Any:
    """x - n step, which the compiler may not merge with the next such line."""
    return x - n * step


@overload(tanh, **INLINED)
def _compiled_tanh(x: Any) -> Callable[[Any], Any]:
    def rational(x: Any) -> Any:
        # tanh(x) ≈ x P(x²) / Q(x²), fitted for the least greatest relative error
        x = _clamp(x, TANH_LIMIT)
        s, p, q = x * x, TANH_P, TANH_Q
        above = p[0] + s * (p[1] + s * (p[2] + s * (p[3] + s * p[4])))
        below = q[0] + s * (q[1] + s * (q[2] + s * (q[3] + s * q[4])))
        return x * above / below

    def exact(x: Any) -> Any:
        return each("tanh", x * 1.0)

    return rational if _is_single(x) else exact


@overload(exp, **INLINED)
def _compiled_exp(x: Any) -> Callable[[Any], Any]:
    def series(x: Any) -> Any:
        # exp(x) = 2ⁿ exp(r), with a whole n and |r| ≤ ln(2) / 2, where Taylor's series is short
        x = _clamp(x, EXP_LIMIT)
        n = each("llvm.rint", x * LOG2_E)
        r, c = _less(_less(x, n, LN2_HIGH), n, LN2_LOW), EXP_SERIES
        high = c[4] + r * (c[5] + r * (c[6] + r * c[7]))
        return two_to_the(n) * (c[0] + r * (c[1] + r * (c[2] + r * (c[3] + r * high))))

    def exact(x: Any) -> Any:
        return each("exp", x * 1.0)

    return series if _is_single(x) else exact


@overload(sqrt, **INLINED)
def _compiled_sqrt(x: Any) -> Callable[[Any], Any]:
    return lambda x: each("llvm.sqrt", x * ONE)


def _is_single(x: Any) -> bool:
    """Whether this is the type of a float32, or of lanes of them."""
    return getattr(x, "dtype", x) == types.float32
