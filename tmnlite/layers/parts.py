"""A user's own layer as a part of a model. docs/parts.md says how to write one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.errors import InputError


class Checked:
    """Kernels check nothing, so whatever the part returns is checked and copied before they see it.

    `shape(*inputs)` is the shape that its output must have.
    """

    def __init__(self, name: str, part: Any, shape: Callable[..., tuple[int, ...]]) -> None:
        self.name, self.part, self.shape = name, part, shape

    def forward(self, *inputs: Array) -> tuple[Array, Any]:
        y, cache = self._several(self.part.forward(*inputs), 2, "forward", "its output and a cache")
        return self._array(y, self.shape(*inputs), inputs[0], "forward"), (inputs, cache)

    def backward(self, dy: Array, cache: Any) -> Any:
        inputs, kept = cache
        dx = self.part.backward(dy, kept)
        if len(inputs) == 1:
            return self._array(dx, inputs[0].shape, dy, "backward")
        dx = self._several(dx, len(inputs), "backward", "a gradient for each input")
        pairs = zip(dx, inputs, strict=True)
        return tuple(self._array(one, x.shape, dy, "backward") for one, x in pairs)

    def _several(self, results: Any, count: int, method: str, wanted: str) -> tuple[Any, ...]:
        if not isinstance(results, tuple) or len(results) != count:
            raise InputError(f"`{method}` of the part {self.name!r} must return {wanted}")
        return results

    def _array(self, result: Any, shape: tuple[int, ...], like: Array, method: str) -> Array:
        if np.shape(result) != shape:
            raise InputError(
                f"`{method}` of the part {self.name!r} gave the shape {np.shape(result)}, "
                f"where {shape} is needed"
            )
        return np.array(result, like.dtype, order="C")
