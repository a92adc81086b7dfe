"""Views of arrays without Numba's counting of references.

Each view that a kernel takes, such as `gates[t]`, adds one to a count and later takes it off again.
On a few rows, that is a fifth of a recurrent step's time.
"""

from typing import Any, TypeVar

from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

Arrays = TypeVar("Arrays")


def borrowed(arrays: Arrays) -> Arrays:
    """The same array, or tuple of arrays, uncounted.

    Only for a kernel's own arguments, which its caller keeps alive. Never return the result.
    """
    return arrays


type_callable(borrowed)(lambda _: lambda arrays: arrays)


@lower_builtin(borrowed, types.Any)
def _compiled(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    def without_owner(kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            array.meminfo = cgutils.get_null_value(array.meminfo.type)
            return array._getvalue()
        items = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [without_owner(*item) for item in items])

    return without_owner(signature.args[0], arguments[0])
