"""Array types, and the checks that stand between a caller and a jitted kernel."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An empty array that starts on a line of the processor's cache, so no load straddles two."""
    room = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % 64)


def shaped(name: str, array: ArrayLike, shape: tuple[int | None, ...], dtype: DTypeLike) -> Array:
    """`array` as a contiguous `dtype` array. It must have `shape`; None stands for any size."""
    array = np.ascontiguousarray(array, dtype)
    if array.shape == shape or (None, *array.shape[1:]) == shape:
        return array  # the usual cases, quickly
    if array.ndim != len(shape) or any(
        want is not None and want != size for want, size in zip(shape, array.shape, strict=True)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape ({wanted}), not {array.shape}")
    return array


def indices(name: str, array: ArrayLike, shape: tuple[int | None, ...], count: int) -> Array:
    """`array` as contiguous int64 of `shape`. Every value must lie in 0 to count - 1."""
    array = shaped(name, array, shape, np.int64)
    if array.size and not 0 <= array.min() <= array.max() < count:
        raise ValueError(f"{name} must lie between 0 and {count - 1}")
    return array


def own(layer: object, cache: tuple[Any, ...]) -> Any:
    """What `layer.forward` kept. Another layer's cache could send a kernel out of bounds."""
    if cache[0] is not layer:
        raise ValueError("this cache belongs to another layer")
    return cache[1]
