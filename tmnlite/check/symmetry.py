"""Does a function keep its symmetries? Turn, move and rename its inputs, and compare its outputs.

Say what kind of thing each input and output is. Agents run along the first axis, and coordinates
along the last.

    "point"    a position: it turns and moves with the scene
    "vector"   a velocity or a force: it turns, but does not move
    "scalar"   a value for each agent, which does neither
    "pair"     a value for each pair of agents, (agents, agents, ...)
    "graph"    an input that lists each edge's sender and receiver, (2, edges)
    "edge"     a value for each edge of that graph, (edges, ...). With no graph among its inputs
               the function draws its own, and may give the edges in any order.
    "global"   a value for the whole scene
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tmnlite.arrays import Array
from tmnlite.settings import choice

KINDS = ("point", "vector", "scalar", "pair", "graph", "edge", "global")
TRANSFORMS = ("rotation", "translation", "renaming", "reflection")
NOT_AGENTS = {"edge": "edge", "global": "entry"}  # what the rows of these kinds are called


class Transform(NamedTuple):
    """x is mirrored if asked, and becomes rotation x + shift. Agent n is the one that was order[n].

    `order` serves any number of agents: those that it does not list come last.
    """

    rotation: Array  # (D, D)
    shift: Array  # (D,)
    order: Array
    mirror: bool = False  # whether y changes sign

    def apply(self, x: Array, kind: str, graph: Array | None = None, agents: int = 0) -> Array:
        """The transformed x. A graph and its edges need the `graph` and the number of `agents`."""
        if kind in ("graph", "edge") and graph is not None:
            renamed = np.argsort(self.renaming(agents))[graph]
            by_receiver = np.lexsort(renamed)
            return renamed[:, by_receiver] if kind == "graph" else x[by_receiver]
        if kind in ("global", "edge"):
            return x.copy()
        order = self.renaming(len(x))
        if kind in ("scalar", "pair"):
            return x[order] if kind == "scalar" else x[order][:, order]
        x = x[order] * np.where(self.mirror & (np.arange(len(self.shift)) == 1), -1, 1)
        # Not a matrix product, whose rounding could part two agents that coincide.
        turned = np.sum(x[..., None, :] * self.rotation, axis=-1)
        return turned + (self.shift if kind == "point" else 0)

    def renaming(self, agents: int) -> Array:
        """The order of this many agents."""
        return np.r_[self.order[self.order < agents], len(self.order) : agents]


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
    under: Sequence[str] | Transform = TRANSFORMS[:3],
    upright: bool = False,
    offset: float = 10.0,
    tolerance: float | None = None,
    trials: int = 2,
    seed: int = 0,
) -> float:
    """Check that transforming the inputs transforms the outputs alike.

    `inputs` maps each of the function's argument names to (array, kind). `outputs` is the kind of
    its result, or the kinds of a tuple of results. Each transform in `under` is drawn at random and
    tried alone, then all together; or `under` is one given `Transform`. A translation is by
    `offset` along each axis, give or take half. The tolerance is absolute. By default it is 1e-9,
    and grows with coordinates beyond 100, as their own rounding does.

    Return the largest error, or raise an AssertionError that names the output, the transform, the
    agent and both values.
    """
    arrays = {name: (np.asarray(x), kind) for name, (x, kind) in inputs.items()}
    kinds = [choice("kind", kind, KINDS) for kind in np.atleast_1d(outputs).tolist()]
    given = [choice("kind", kind, KINDS) for _, kind in arrays.values()]
    spatial = [x for x, kind in arrays.values() if kind in ("point", "vector")]
    if not spatial or any(x.ndim < 2 for x in spatial):
        raise ValueError("give at least one point or vector input, shaped (agents, ..., D)")
    agents, dimensions = len(spatial[0]), spatial[0].shape[-1]
    graph = next((x for x, kind in arrays.values() if kind == "graph"), None)
    if "graph" in kinds or given.count("graph") > 1 or (graph is None and "edge" in given):
        raise ValueError('a "graph" is one input, and an "edge" input needs it')
    if graph is not None and (graph.ndim != 2 or len(graph) != 2 or graph.dtype.kind not in "iu"):
        raise ValueError("a graph is the senders and the receivers: whole numbers, (2, edges)")
    drawn = _transforms(under, agents, dimensions, upright, offset, trials, seed)
    if not (kinds and (transforms := list(drawn))):
        raise ValueError("there is nothing to check")
    if tolerance is None:
        coordinates = [*spatial, *(transform.shift for _, transform in transforms)]
        tolerance = 1e-11 * max(np.abs(x).max(initial=100) for x in coordinates)

    def results(arguments: Mapping[str, Array]) -> list[Array]:
        result = function(**arguments)
        parts = [result] if isinstance(outputs, str) else list(result)
        if len(parts) != len(kinds):
            raise ValueError(f"the function gave {len(parts)} outputs for {len(kinds)} kinds")
        return [np.array(part, np.float64) for part in parts]

    plain, worst = results({name: x.copy() for name, (x, _) in arrays.items()}), 0.0
    edges = () if graph is None else graph.shape[1:]
    for n, (y, kind) in enumerate(zip(plain, kinds, strict=True)):
        rows = {"pair": (agents, agents), "edge": edges, "global": ()}.get(kind, (agents,))
        if y.shape[: len(rows)] != rows:
            raise ValueError(f"output {n} has the shape {y.shape}, but a {kind}'s starts {rows}")

    for label, transform in transforms:
        moved = {name: transform.apply(*pair, graph, agents) for name, pair in arrays.items()}
        for n, (got, kind) in enumerate(zip(results(moved), kinds, strict=True)):
            output = f"output {n}, {'an' if kind == 'edge' else 'a'} {kind},"
            wanted = transform.apply(plain[n], kind, graph, agents)
            if got.shape != wanted.shape:
                raise AssertionError(f"{output} goes from {wanted.shape} to {got.shape} by {label}")
            if kind == "edge" and graph is None:
                got = _matched(got, wanted)
            errors = np.abs(got - wanted)
            error = float(errors.max(initial=0))
            if not error <= tolerance:
                at = np.unravel_index(errors.argmax(), errors.shape)
                row = np.arange(len(wanted) if at else 1)  # numbered as the inputs were given
                row = transform.apply(row, kind if kind in NOT_AGENTS else "scalar", graph, agents)
                who = " and ".join(str(row[n]) for n in at[: 1 + (kind == "pair")] or [0])
                at = at[:-1] if kind in ("point", "vector") else at
                raise AssertionError(
                    f"{output} is off by {error:.3g} under {label}; the tolerance is "
                    f"{tolerance:.3g}. For {NOT_AGENTS.get(kind, 'agent')} {who}, transforming the "
                    f"inputs gives {got[at].tolist()}, and transforming the output gives "
                    f"{wanted[at].tolist()}"
                )
            worst = max(worst, error)
    return worst


def invariance(
    function: Callable[..., Any], inputs: Mapping[str, tuple[ArrayLike, str]], **options: Any
) -> float:
    """`equivariance`, for a function whose one result should not change at all."""
    return equivariance(function, inputs, "global", **options)


def _transforms(
    under: Sequence[str] | Transform, agents: int, dimensions: int,
    upright: bool, offset: float, trials: int, seed: int,
) -> Iterator[tuple[str, Transform]]:  # fmt: skip
    """Each transform to try, with its name: every part alone, and then all together."""
    if isinstance(under, Transform):
        if len(under.shift) != dimensions:
            raise ValueError(f"the transform is {len(under.shift)}D, and the inputs {dimensions}D")
        names, wholes = list(TRANSFORMS[: 3 + under.mirror]), [under]
    else:
        names = [choice("transform", name, TRANSFORMS) for name in np.atleast_1d(under).tolist()]
        wholes = []
        # Each has its own generator, so dropping an agent to shrink a failure changes no turn.
        for rng in np.random.default_rng(seed).spawn(trials):
            rotation = random_rotation(dimensions, rng, upright)
            shift = offset * rng.uniform(0.5, 1.5, dimensions) * rng.choice([-1, 1], dimensions)
            cycle = rng.permutation(agents)  # each takes the next one's name, so none keeps its own
            # The first reverses the names instead, which puts every pair in the other order.
            order = np.roll(cycle, 1)[np.argsort(cycle)] if wholes else np.arange(agents)[::-1]
            wholes.append(Transform(rotation, shift, order, True))
    nothing = np.eye(dimensions), np.zeros(dimensions), np.arange(agents), False
    for whole in wholes:
        for some in [[name] for name in names] + [names] * (len(names) > 1):
            parts = zip(TRANSFORMS, whole, nothing, strict=True)
            yield " and ".join(some), Transform._make(a if n in some else b for n, a, b in parts)


def _matched(got: Array, wanted: Array) -> Array:
    """The rows of `got`, in the order that brings them nearest to those of `wanted`."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    apart = np.abs(wanted[:, None] - got).sum(axis=tuple(range(2, got.ndim + 1)))
    return got[linear_sum_assignment(np.nan_to_num(apart, nan=1e100, posinf=1e100))[1]]
