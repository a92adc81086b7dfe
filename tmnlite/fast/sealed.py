"""`sealed(x).value` is x. A kernel hands it to Python, and takes it back, as a single pointer.

A list of caches would otherwise be converted array by array, which takes longer than to make it.
"""

from types import SimpleNamespace
from typing import Any

from numba import types
from numba.experimental import structref
from numba.extending import overload

from tmnlite.fast.jit import kernel
from tmnlite.fast.lanes import INLINED


def sealed(value: Any) -> Any:
    return SimpleNamespace(value=value)


class Sealed(structref.StructRefProxy):
    """What Python holds of one that a kernel made."""

    @property
    def value(self) -> Any:
        return _opened(self)


@kernel
def _opened(box: Sealed) -> Any:
    return box.value


@structref.register
class _SealedType(types.StructRef):
    pass


structref.define_boxing(_SealedType, Sealed)


@overload(sealed, **INLINED)
def _compiled_sealed(value: Any) -> Any:
    kind = _SealedType([("value", value)])

    def seal(value: Any) -> Any:
        box = structref.new(kind)
        box.value = value
        return box

    return seal
