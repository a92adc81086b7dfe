"""Short loops, taken a register's worth of numbers at a time.

    for n in lanes(len(y)):
        y[n] += a * x[n]

In Python, n is a slice and this is NumPy. In a kernel, x[n] is one vector register and each of
+ - * / is one instruction. The compiler vectorises a long `range` loop by itself, but it cannot
keep a row of sums in registers, and it does much of a short loop number by number.

n indexes an array's last axis, which must be contiguous. After the first four functions, this
file only teaches them to Numba, and holds no mathematics.
"""

import operator
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, imputils, typeconv

from tmnlite.arrays import Array
from tmnlite.fast.jit import OPTIONS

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


# The types: a slice, a loop over slices, and the numbers in a slice

INT32, INT64 = ir.IntType(32), ir.IntType(64)
INLINED = {"jit_options": {**OPTIONS, "forceinline": True}, "strict": False}


class Part(types.Type):
    """Held as its start, and how many numbers there are from there to the stop."""


class Loop(types.SimpleIteratorType):
    """Held as the address of the next start, and the stop."""


class Lanes(types.Type):
    """A number that meets lanes is copied into each of them."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes_of_{dtype}")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return typeconv.Conversion.safe if other in (types.float32, self.dtype) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if self.can_convert_from(context, other) else None


def _hold(kind: type, form: Any) -> None:
    """`form(numba_type)` is how LLVM holds such a value."""
    extending.register_model(kind)(lambda m, t: extending.models.PrimitiveModel(m, t, form(t)))


_hold(Part, lambda _: ir.LiteralStructType([INT64, INT64]))
_hold(Loop, lambda _: ir.LiteralStructType([INT64.as_pointer(), INT64]))
_hold(
    Lanes,
    lambda t: ir.VectorType(ir.FloatType() if t.dtype.bitwidth == 32 else ir.DoubleType(), LANES),
)
PART = Part("part")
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


@extending.lower_cast(types.Float, Lanes)
def _from_number(context: Any, builder: Any, number: Any, kind: Lanes, value: Any) -> Any:
    return _repeat(builder, context.cast(builder, value, number, kind.dtype))


def _teach(function: Any, instruction: str) -> None:
    @extending.type_callable(function)
    def result(context: Any) -> Any:
        return lambda a, b: context.unify_pairs(a, b) if Lanes in (type(a), type(b)) else None

    @extending.lower_builtin(function, Lanes, Lanes)
    @extending.lower_builtin(function, Lanes, types.Float)
    @extending.lower_builtin(function, types.Float, Lanes)
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        a, b = (context.cast(builder, *pair, signature.return_type) for pair in pairs)
        return getattr(builder, instruction)(a, b, flags=["contract"])  # a x + y may be fused


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _teach(getattr(operator, _name), _code)
    _teach(getattr(operator, f"i{_name}"), _code)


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
