"""Hand-written gradients against finite differences: of any loss, a layer or a whole model."""

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tmnlite.arrays import Array

NOISE = 0.05  # added to every weight of a whole model
MOST_BATCHES = 20  # drawn in search of one that reaches every weight: a memory may be empty


def gradients(
    loss: Callable[[], float],
    arrays: Mapping[str, tuple[Array, Array]],
    *,
    step: float = 1e-6,
    tolerance: float = 1e-6,
    directions: int = 3,
    seed: int = 0,
) -> float:
    """Check claimed gradients of `loss()`. Return the largest error, or raise AssertionError.

    `arrays` maps a name to (x, dx): a float64 array that `loss` reads, and the gradient claimed
    for it. Each x is nudged in place along random unit vectors v, and then restored:

        (loss(x + step v) - loss(x - step v)) / (2 step)  must equal  dx · v

    A wrong entry anywhere in dx shows along almost every v. The error is relative to the size of
    dx · v, after allowing for the rounding of the loss itself. A gradient that is lost in that
    rounding would pass whatever the backward pass did to it, so a warning names it.
    """
    if directions < 1 or not arrays:
        raise ValueError("there is nothing to check")
    rng, worst, untested = np.random.default_rng(seed), 0.0, []
    claims = {name: (x, np.array(dx, np.float64)) for name, (x, dx) in arrays.items()}
    for name, (x, dx) in claims.items():
        if x.dtype != np.float64:
            raise TypeError(f"{name} is {x.dtype}; finite differences need float64")
        if dx.shape != x.shape:
            raise AssertionError(f"the gradient of {name} has shape {dx.shape}, not {x.shape}")
        if not x.size:
            continue
        usual = np.sqrt(np.mean(dx**2))  # the size of dx · v
        for _ in range(directions):
            v = rng.normal(size=x.shape)
            v /= np.linalg.norm(v)
            above, below = _nudged(loss, x, step * v), _nudged(loss, x, -step * v)
            measured, claimed = (above - below) / (2 * step), float(np.sum(dx * v))
            rounding = 100 * np.finfo(float).eps * max(abs(above), 1) / step
            size = max(abs(measured), abs(claimed), usual, 1e-300)
            error = float(np.maximum(abs(measured - claimed) - rounding, 0) / size)
            if not error <= tolerance:
                raise AssertionError(
                    f"the gradient of {name} is wrong: along a random direction it claims a slope "
                    f"of {claimed:.9g}, but finite differences measure {measured:.9g}"
                )
            worst = max(worst, error)
        if usual <= rounding:
            untested.append(name)
    if untested:
        warnings.warn(
            f"the gradient of {', '.join(untested)} is all zeros, or too small to measure, so this "
            "check says nothing of its backward pass; try other inputs, or weights that are not 0",
            stacklevel=2,
        )
    return worst


def _nudged(loss: Callable[[], float], x: Array, nudge: Array) -> float:
    original = x.copy()
    x += nudge
    try:
        return float(loss())
    finally:
        x[...] = original


def layer(layer: Any, *inputs: Any, params: Any = None, seed: int = 0, **options: Any) -> float:
    """Check `layer.backward` against `layer.forward`, under a random upstream gradient.

    `forward(*inputs)` returns (y, cache), and `backward(dy, cache)` the gradient of each
    floating-point array in `inputs`. Several outputs or gradients come as a tuple. `params` is the
    float64 `Parameters` that holds the layer's weights. `options` go to `gradients`.
    """
    rng = np.random.default_rng(seed + 1)
    weights = params.weights if params is not None else {}
    for weight in weights.values():
        weight.grad[...] = 0

    y, cache = layer.forward(*inputs)
    upstream = tuple(rng.normal(size=np.shape(part)) for part in _parts(y))
    dy = tuple(part.copy() for part in upstream)
    dinputs = _parts(layer.backward(dy if isinstance(y, tuple) else dy[0], cache))

    def loss() -> float:
        # The gradient of Σ dy · y with respect to y is dy.
        outputs = _parts(layer.forward(*inputs)[0])
        return sum(float(np.sum(a * b)) for a, b in zip(upstream, outputs, strict=True))

    floats = {
        f"input {n}": x
        for n, x in enumerate(inputs)
        if isinstance(x, np.ndarray) and x.dtype.kind == "f"
    }
    if len(dinputs) != len(floats):
        raise AssertionError(f"backward gave {len(dinputs)} gradients for {len(floats)} inputs")
    arrays = {name: (x, dx) for (name, x), dx in zip(floats.items(), dinputs, strict=True)}
    arrays |= {name: (weight.value, weight.grad) for name, weight in weights.items()}
    return gradients(loss, arrays, seed=seed, **options)


def _parts(value: Any) -> tuple[Any, ...]:
    parts = value if isinstance(value, tuple) else (value,)
    return tuple(part for part in parts if part is not None)


def model(
    model: Any, tracks: Any, *, batch: int = 4, tolerance: float = 1e-4, seed: int = 0
) -> float:
    """Check the gradient of a forecaster's loss on a batch of `tracks`, for every weight.

    The model may be trained or not, and is left as it is: a float64 copy is checked, as in the
    last stage of training. The copy's weights get a little noise, because a layer that starts at
    zero hides every mistake below it. Return the largest error, or raise AssertionError.
    """
    # Checking a layer need not wait for the readers and the training loop to be imported.
    from tmnlite.data.tracks import as_tracks
    from tmnlite.models.fitting import prepare
    from tmnlite.training.loop import Shard

    twin, rng = copy.copy(model), np.random.default_rng(seed)
    twin.settings = replace(model.settings, dtype="float64", holdout=0)
    _, data = prepare(twin, "scratch" if model.network is None else model, as_tracks(tracks), None)
    for _ in twin.stages[1:]:
        twin.next_stage()
    twin.params.values += rng.normal(0, NOISE, twin.params.values.shape)
    constants: list[Any] = []

    def loss() -> float:
        """Every call draws the same noise, and gets back the constants of the first."""
        first = iter(constants.copy())

        def constant(value: Any) -> Any:
            constants.append(value)
            return next(first, value)

        twin.params.grads[:] = 0
        shard = Shard(batch, np.random.default_rng(seed), 1.0, constant)
        return twin.gradient(twin.network, examples, shard)

    for _ in range(MOST_BATCHES):
        examples, constants = data.examples.draw(batch, rng), []
        loss()
        if all(weight.grad.any() for weight in twin.params.weights.values()):
            break
    if not twin.params.grads.any():
        raise AssertionError("the gradient of every weight is zero, so this model cannot learn")
    # The last weights first: a mistake in a backward pass spoils all that come before it.
    weights = reversed(twin.params.weights.items())
    arrays = {name: (weight.value, weight.grad) for name, weight in weights}
    return gradients(loss, arrays, tolerance=tolerance, directions=2, seed=seed)
