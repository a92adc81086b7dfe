"""A user's own layer as a part of a model. docs/parts.md says how to write one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.errors import InputError


class Checked:
    """Kernels check nothing, so whatever the part returns is checked and copied before they see it.

    `shape(*inputs)` is the shape that its output must have, or a list of them for several outputs.
    Those take `dtype`, or else the first input's. Only inputs that are arrays have gradients.
    """

    def __init__(self, name: str, part: Any, shape: Callable[..., Any], dtype: Any = None) -> None:
        self.name, self.part, self.shape, self.dtype = name, part, shape, dtype

    def forward(self, *inputs: Any) -> tuple[Any, Any]:
        y, cache = self._several(self.part.forward(*inputs), 2, "forward", "its output and a cache")
        shapes, dtype = self.shape(*inputs), self.dtype or inputs[0].dtype
        shapes = shapes if isinstance(shapes, list) else [shapes]
        return self._arrays(y, shapes, dtype, "forward"), (inputs, cache)

    def backward(self, dy: Any, cache: Any, want_dx: bool = True) -> Any:
        """If dx is not wanted, it has no rows."""
        inputs, kept = cache
        shapes = [x.shape for x in inputs if isinstance(x, np.ndarray)]
        dx = self._arrays(self.part.backward(dy, kept), shapes, inputs[0].dtype, "backward")
        return dx if want_dx else dx[:0]

    def _arrays(self, results: Any, shapes: list[Any], dtype: Any, method: str) -> Any:
        if len(shapes) == 1:
            return self._array(results, shapes[0], dtype, method)
        wanted = "a gradient for each input" if method == "backward" else f"{len(shapes)} outputs"
        pairs = zip(self._several(results, len(shapes), method, wanted), shapes, strict=True)
        return tuple(self._array(result, shape, dtype, method) for result, shape in pairs)

    def _several(self, results: Any, count: int, method: str, wanted: str) -> tuple[Any, ...]:
        if not isinstance(results, tuple) or len(results) != count:
            raise InputError(f"`{method}` of the part {self.name!r} must return {wanted}")
        return results

    def _array(self, result: Any, shape: tuple[int, ...], dtype: Any, method: str) -> Array:
        if np.shape(result) != shape:
            raise InputError(
                f"`{method}` of the part {self.name!r} gave the shape {np.shape(result)}, "
                f"where {shape} is needed"
            )
        return np.array(result, dtype, order="C")
