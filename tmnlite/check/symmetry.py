"""Does a function keep its symmetries? Turn, move and rename its inputs, and compare its outputs.

Say what kind of thing each input and output is. Agents run along the first axis, and coordinates
along the last.

    "point"    a position: it turns and moves with the scene
    "vector"   a velocity or a force: it turns, but does not move
    "scalar"   a value for each agent, which does neither
    "pair"     a value for each pair of agents, (agents, agents, ...)
    "global"   a value for the whole scene
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array

KINDS = ("point", "vector", "scalar", "pair", "global")
TRANSFORMS = ("rotation", "translation", "renaming")


class Transform(NamedTuple):
    """x becomes rotation x + shift, and agent n becomes the one that was order[n]."""

    rotation: Array  # (D, D)
    shift: Array  # (D,)
    order: Array  # (agents,)

    def apply(self, x: Array, kind: str) -> Array:
        if kind == "global":
            return x.copy()
        x = x[self.order]
        if kind == "pair":
            return x[:, self.order]
        if kind == "scalar":
            return x
        return x @ self.rotation.T + (self.shift if kind == "point" else 0)


def random_rotation(dimensions: int, rng: np.random.Generator, upright: bool = False) -> Array:
    """A rotation drawn evenly from them all or, if `upright`, from those of the x-y plane."""
    turning = 2 if upright else dimensions
    q, r = np.linalg.qr(rng.normal(size=(turning, turning)))
    q *= np.sign(np.diag(r))
    q[:, 0] *= np.sign(np.linalg.det(q))  # a reflection becomes a rotation
    rotation = np.eye(dimensions)
    rotation[:turning, :turning] = q
    return rotation


def equivariance(
    function: Callable[..., Any],
    inputs: Mapping[str, tuple[ArrayLike, str]],
    outputs: str | Sequence[str],
    *,
    under: Sequence[str] = TRANSFORMS,
    upright: bool = False,
    offset: float = 10.0,
    tolerance: float = 1e-9,
    trials: int = 2,
    seed: int = 0,
) -> float:
    """Check that transforming the inputs transforms the outputs alike.

    `inputs` maps each of the function's argument names to (array, kind). `outputs` is the kind of
    its result, or the kinds of a tuple of results. Each transform in `under` is tried alone, then
    all together. A translation is by `offset` along each axis, give or take half.

    Return the largest absolute error, or raise an AssertionError that names the transform and the
    output.
    """
    arrays = {name: (np.asarray(x), kind) for name, (x, kind) in inputs.items()}
    kinds = [outputs] if isinstance(outputs, str) else list(outputs)
    under = [under] if isinstance(under, str) else list(under)
    _require(kinds + [kind for _, kind in arrays.values()], KINDS)
    _require(under, TRANSFORMS)
    spatial = [x for x, kind in arrays.values() if kind in ("point", "vector")]
    if not spatial or any(x.ndim < 2 for x in spatial):
        raise ValueError("give at least one point or vector input, shaped (agents, ..., D)")
    if not (kinds and under and trials > 0):
        raise ValueError("there is nothing to check")

    def results(transform: Callable[[Array, str], Array]) -> list[Array]:
        result = function(**{name: transform(x, kind) for name, (x, kind) in arrays.items()})
        parts = [result] if isinstance(outputs, str) else list(result)
        if len(parts) != len(kinds):
            raise ValueError(f"the function gave {len(parts)} outputs for {len(kinds)} kinds")
        return [np.array(part, np.float64) for part in parts]

    plain, worst = results(lambda x, _: x.copy()), 0.0
    rng, agents, dimensions = np.random.default_rng(seed), len(spatial[0]), spatial[0].shape[-1]
    for _ in range(trials):
        drawn = Transform(
            random_rotation(dimensions, rng, upright),
            offset * rng.uniform(0.5, 1.5, dimensions) * rng.choice([-1, 1], dimensions),
            _shuffled(agents, rng),
        )
        for name, transform in _alone_and_together(drawn, under):
            for n, got in enumerate(results(transform.apply)):
                wanted = transform.apply(plain[n], kinds[n])
                same_shape = got.shape == wanted.shape
                error = float(np.abs(got - wanted).max(initial=0)) if same_shape else np.inf
                if not error <= tolerance:
                    raise AssertionError(
                        f"output {n}, a {kinds[n]}, is off by {error:.3g} under {name}; the "
                        f"tolerance is {tolerance:.3g}"
                    )
                worst = max(worst, error)
    return worst


def invariance(
    function: Callable[..., Any], inputs: Mapping[str, tuple[ArrayLike, str]], **options: Any
) -> float:
    """`equivariance`, for a function whose one result should not change at all."""
    return equivariance(function, inputs, "global", **options)


def _alone_and_together(drawn: Transform, under: list[str]) -> Iterator[tuple[str, Transform]]:
    nothing = np.eye(len(drawn.shift)), 0 * drawn.shift, np.sort(drawn.order)
    for names in [[name] for name in under] + [under] * (len(under) > 1):
        parts = zip(TRANSFORMS, drawn, nothing, strict=True)
        yield " and ".join(names), Transform(*(a if name in names else b for name, a, b in parts))


def _shuffled(agents: int, rng: np.random.Generator) -> Array:
    """A random order that leaves no agent in its place, unless it is alone."""
    cycle = rng.permutation(agents)
    order = np.empty_like(cycle)
    order[cycle] = np.roll(cycle, 1)
    return order


def _require(words: list[str], allowed: tuple[str, ...]) -> None:
    for word in words:
        if word not in allowed:
            raise ValueError(f"{word!r} is not one of {', '.join(allowed)}")
