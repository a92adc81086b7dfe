"""New arrays for kernels: `empty(shape, like)` and `zeros(shape, like)`, in the dtype of `like`.

They compile several times sooner than NumPy's, and start on a line of the processor's cache, so
that no load of a register straddles two.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numba.np.arrayobj import populate_array

from tmnlite.arrays import Array

LINE = 64  # bytes


def empty(shape: int | tuple[int, ...], like: Array) -> Array:
    return np.empty(shape, like.dtype)


def zeros(shape: int | tuple[int, ...], like: Array) -> Array:
    return np.zeros(shape, like.dtype)


def _signature(shape: Any, like: Any) -> Any:
    sizes = types.UniTuple(types.intp, len(shape)) if isinstance(shape, types.BaseTuple) else None
    return types.Array(like.dtype, len(shape) if sizes else 1, "C")(sizes or types.intp, like)


def _allocate(cleared: bool, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, several = signature.return_type, signature.args[0] != types.intp
    shape = cgutils.unpack_tuple(builder, arguments[0]) if several else arguments[:1]
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for size in reversed(shape):
        strides.insert(0, builder.mul(strides[0], size))
    size, array = strides.pop(0), context.make_array(kind)(context, builder)
    memory = context.nrt.meminfo_alloc_aligned(builder, size, LINE)
    data = context.nrt.meminfo_data(builder, memory)
    if cleared:
        cgutils.memset(builder, data, size, 0)
    data = builder.bitcast(data, array.data.type)
    populate_array(array, data, shape, strides, strides[-1], memory)
    return array._getvalue()


for _function in (empty, zeros):
    type_callable(_function)(lambda _: _signature)
    lower_builtin(_function, types.Any, types.Array)(partial(_allocate, _function is zeros))
