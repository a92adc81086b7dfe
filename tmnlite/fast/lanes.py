"""Short loops, taken a register's worth of numbers at a time.

    for n in lanes(len(y)):
        y[n] += a * x[n]

In Python, n is a slice and this is NumPy. In a kernel, x[n] is one vector register and each of
+ - * / < > is one instruction. `where`, `tanh`, `sigmoid`, `exp` and `sqrt` take lanes too.
The compiler vectorises a long `range` loop by itself, but it cannot keep a row of sums in
registers, and it does much of a short loop number by number.

n indexes an array's last axis, which must be contiguous. The last part may be short, so use `dot`
or `total` to add up across parts. After the first five functions, this file teaches them to
Numba. It ends with the elementary functions.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, imputils, typeconv
from numba.extending import overload, register_jitable

from tmnlite.arrays import Array
from tmnlite.fast.jit import INLINED, scalar

_FEATURES = numba.config.CPU_FEATURES
AVX512 = "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES)
LANES = 16 if AVX512 else 8


def part(start: int, stop: int) -> slice:
    """LANES numbers from start, or as many as come before stop."""
    return slice(start, min(start + LANES, stop))


def lanes(stop: int) -> Iterator[slice]:
    """`range(stop)`, a part at a time."""
    return (part(start, stop) for start in range(0, stop, LANES))


def total(x: Any) -> Any:
    """The sum of the lanes. Those past the stop load as 0, so x needs a factor that was loaded."""
    return np.sum(x)


def dot(x: Array, y: Array) -> Any:
    """x · y, for contiguous vectors of one length."""
    return x @ y


def where(test: Any, a: Any, b: Any) -> Any:
    """`a if test else b`, for each lane."""
    return np.where(test, a, b)


# The types: a slice, a loop over slices, and the numbers in a slice

INT32, INT64 = ir.IntType(32), ir.IntType(64)
NUMBERS = {
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
    types.boolean: ir.IntType(1),
}


class Part(types.Type):
    """Held as its start, and how many numbers there are from there to the stop."""


class Loop(types.SimpleIteratorType):
    """Held as the address of the next start, and the stop."""


class Lanes(types.Type):
    """A number that meets lanes takes their type, and is copied into each of them."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes_of_{dtype}")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return typeconv.Conversion.safe if isinstance(other, types.Number) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if self.can_convert_from(context, other) else None


def _hold(kind: type, form: Any) -> None:
    """`form(numba_type)` is how LLVM holds such a value."""
    extending.register_model(kind)(lambda m, t: extending.models.PrimitiveModel(m, t, form(t)))


_hold(Part, lambda _: ir.LiteralStructType([INT64, INT64]))
_hold(Loop, lambda _: ir.LiteralStructType([INT64.as_pointer(), INT64]))
_hold(Lanes, lambda t: ir.VectorType(NUMBERS[t.dtype], LANES))
PART, TRUTHS = Part("part"), Lanes(types.boolean)
extending.type_callable(part)(lambda _: lambda start, stop: PART)
extending.type_callable(lanes)(lambda _: lambda stop: Loop("lanes", PART))


@extending.lower_builtin(part, types.int64, types.int64)
def _part(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start, stop = arguments
    return cgutils.make_anonymous_struct(builder, [start, builder.sub(stop, start)])


@extending.lower_builtin(lanes, types.int64)
def _begin(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start = cgutils.alloca_once_value(builder, INT64(0))
    return cgutils.make_anonymous_struct(builder, [start, arguments[0]])


@extending.lower_builtin("iternext", Loop)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _next(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    address, stop = cgutils.unpack_tuple(builder, arguments[0], 2)
    start = builder.load(address)
    result.set_valid(builder.icmp_signed("<", start, stop))
    result.yield_(_part(context, builder, None, (start, stop)))
    builder.store(builder.add(start, INT64(LANES)), address)


# x[..., n]


def _is_part(array: Any, index: Any) -> bool:
    last = index[-1] if isinstance(index, types.BaseTuple) and len(index) else index
    return isinstance(array, types.Array) and last == PART


@extending.overload(operator.getitem, **INLINED)
def _get(array: Any, index: Any) -> Any:
    if _is_part(array, index):
        return lambda array, index: _move(array, index, None)


@extending.overload(operator.setitem, **INLINED)
def _set(array: Any, index: Any, value: Any) -> Any:
    if _is_part(array, index):
        return lambda array, index, value: _move(array, index, value)


@extending.intrinsic
def _move(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Load array[index], or store a value there. Lanes past the stop load 0 and store nothing."""
    outer = [] if index == PART else index[:-1]
    kind, loading = Lanes(array.dtype), value == types.none
    if len(outer) != array.ndim - 1 or array.layout == "F":
        return None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0])
        *row, last = cgutils.unpack_tuple(builder, arguments[1]) if outer else [arguments[1]]
        row = [context.cast(builder, *pair, types.int64) for pair in zip(row, outer, strict=True)]
        start, count = cgutils.unpack_tuple(builder, last, 2)
        whole = builder.icmp_signed(">=", count, INT64(LANES))
        count = builder.select(whole, INT64(LANES), count)
        if context.enable_boundscheck:
            end = builder.add(start, builder.sub(count, INT64(1)))
            cgutils.get_item_pointer(context, builder, array, data, [*row, end], boundscheck=True)
        first = cgutils.get_item_pointer(context, builder, array, data, [*row, INT64(0)])
        vector, size = context.get_value_type(kind), array.dtype.bitwidth
        address = builder.bitcast(builder.gep(first, [start]), vector.as_pointer())
        place = address, INT32(size // 8)
        numbers = ir.VectorType(INT32, LANES)(list(range(LANES)))
        mask = builder.icmp_signed("<", numbers, _repeat(builder, builder.trunc(count, INT32)))
        name = f"llvm.masked.{'load' if loading else 'store'}.v{LANES}f{size}.p0"
        loaded = cgutils.alloca_once(builder, vector)
        # Masks are free with AVX-512. Elsewhere they are slow, so whole parts go without.
        with builder.if_else(cgutils.false_bit if AVX512 else whole, likely=True) as branches:
            for branch, used in zip(branches, [mask.type([1] * LANES), mask], strict=True):
                with branch:
                    if loading:
                        builder.store(
                            _call(builder, name, vector, *place, used, vector(None)), loaded
                        )
                    else:
                        _call(builder, name, ir.VoidType(), arguments[2], *place, used)
        return builder.load(loaded) if loading else context.get_dummy_value()

    return (kind(array, index, value) if loading else types.none(array, index, kind)), build


# Arithmetic


@extending.lower_cast(types.Number, Lanes)
def _from_number(context: Any, builder: Any, number: Any, kind: Lanes, value: Any) -> Any:
    return _repeat(builder, context.cast(builder, value, number, kind.dtype))


def _teach(function: Any, instruction: str) -> None:
    comparison = instruction in "<>"

    @extending.type_callable(function)
    def result(context: Any) -> Any:
        def both_as_lanes(a: Any, b: Any) -> Any:
            kind = context.unify_pairs(a, b) if Lanes in (type(a), type(b)) else None
            return kind and (TRUTHS if comparison else kind)(kind, kind)

        return both_as_lanes

    @extending.lower_builtin(function, Lanes, Lanes)
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if comparison:
            return builder.fcmp_ordered(instruction, *arguments)
        return getattr(builder, instruction)(*arguments, flags=["contract"])  # a x + y may be fused


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _teach(getattr(operator, _name), _code)
    _teach(getattr(operator, f"i{_name}"), _code)
_teach(operator.lt, "<")
_teach(operator.gt, ">")
extending.type_callable(operator.neg)(lambda _: lambda x: x if isinstance(x, Lanes) else None)
extending.lower_builtin(operator.neg, Lanes)(lambda _, builder, __, x: builder.fneg(*x))


@extending.type_callable(where)
def _choice(context: Any) -> Any:
    def signature(test: Any, a: Any, b: Any) -> Any:
        kind = context.unify_pairs(a, b)
        return kind(test, kind, kind) if isinstance(kind, Lanes) or test != TRUTHS else None

    return signature


@extending.lower_builtin(where, types.Any, types.Any, types.Any)
def _where(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.select(*arguments)


@extending.intrinsic(prefer_literal=True)
def each(_: Any, name: Any, x: Any) -> Any:
    """LLVM's function of this name, of a number or of each lane."""
    form = f"v{LANES}f{x.dtype.bitwidth}" if isinstance(x, Lanes) else f"f{x.bitwidth}"

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, f"llvm.{name.literal_value}.{form}", arguments[1].type, arguments[1])

    return x(name, x), build


@extending.intrinsic
def two_to_the(_: Any, n: Any) -> Any:
    """2ⁿ for a whole float32 n, or for lanes of them, made from its bits."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = ir.VectorType(INT32, LANES) if isinstance(n, Lanes) else INT32
        exponent = builder.add(builder.fptosi(arguments[0], whole), whole(127))
        return builder.bitcast(builder.shl(exponent, whole(23)), arguments[0].type)

    return n(n), build


@extending.overload(dot, **INLINED)
def _compiled_dot(x: Any, y: Any) -> Any:
    zero = x.dtype(0)

    def by_lanes(x: Any, y: Any) -> Any:
        sums = zero
        for n in lanes(len(x)):
            sums += x[n] * y[n]
        return total(sums)

    return by_lanes


extending.type_callable(total)(lambda _: lambda x: x.dtype if isinstance(x, Lanes) else None)


@extending.lower_builtin(total, Lanes)
def _total(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    number = context.get_value_type(signature.return_type)
    name = f"llvm.vector.reduce.fadd.v{LANES}f{signature.return_type.bitwidth}"
    return _call(builder, name, number, number(-0.0), *arguments, fastmath=["reassoc"])


def _repeat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, LANES)(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, **options)


# tanh, sigmoid, exp and sqrt of lanes, or of one number in a form that can be vectorised.
#
# Numba calls the C library for these, one element at a time, which is fifty times slower than the
# arithmetic here. The float32 forms are good to a few units in the last place. float64 always gets
# the exact function, so gradient checks see no approximation.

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
        n = each("rint", x * LOG2_E)
        r, c = _less(_less(x, n, LN2_HIGH), n, LN2_LOW), EXP_SERIES
        high = c[4] + r * (c[5] + r * (c[6] + r * c[7]))
        return two_to_the(n) * (c[0] + r * (c[1] + r * (c[2] + r * (c[3] + r * high))))

    def exact(x: Any) -> Any:
        return each("exp", x * 1.0)

    return series if _is_single(x) else exact


@overload(sqrt, **INLINED)
def _compiled_sqrt(x: Any) -> Callable[[Any], Any]:
    return lambda x: each("sqrt", x * ONE)


def _is_single(x: Any) -> bool:
    """Whether this is the type of a float32, or of lanes of them."""
    return getattr(x, "dtype", x) == types.float32
