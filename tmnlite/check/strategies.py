"""Hypothesis strategies for scenes, graphs and transforms. They need `pip install hypothesis`.

Arrays made from a seed never hold an exact zero or a tie, which is where symmetries break, and a
failure cannot be made simpler. These are drawn number by number, so they shrink: towards one still
agent at the origin, no edges, and no transform.
"""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tmnlite.arrays import Array
from tmnlite.check.symmetry import Transform

MOST_AGENTS = 6  # unless their number is given
DISTANCE = st.sampled_from([0, 0, 0, 5_000_000])  # a northing, which float32 rounds to half a metre
# Whole numbers make ties and opposite headings. The others are exact in binary, far away too.
WHOLE, FINE = st.integers(-2, 2), st.integers(-768, 768).map(lambda n: n / 256)


class Scene(NamedTuple):
    """Agents at one moment or, with an axis of steps, on their way to it."""

    position: Array  # (agents, D) or (agents, steps, D)
    velocity: Array  # the same shape: the move that led to each position
    graph: Array  # (2, edges) as `graphs` draws it


class _Agent(NamedTuple):
    """All that is drawn for one agent, so that shrinking can drop it and leave the others."""

    label: int
    place: tuple[float, ...]
    moves: list[tuple[float, ...]]  # latest first; the earliest is kept up before that
    relation: str  # to the first agents, since shrinking could not shorten a chain
    hears: tuple[bool, ...]  # whether each label sends to it


@st.composite
def scenes(
    draw: st.DrawFn,
    agents: int | None = None,
    dimensions: int = 2,
    steps: int | None = None,
    far: bool = True,
) -> Scene:
    """Scenes in which agents stand, stop, climb straight up, coincide, tie and meet head on.

    With `far`, some lie millions of units from the origin.
    """
    most, zero = agents or MOST_AGENTS, st.just((0,) * dimensions)
    whole, fine = st.tuples(*[WHOLE] * dimensions), st.tuples(*[FINE] * dimensions)
    vertical = st.tuples(*[st.just(0)] * (dimensions - 1), WHOLE)
    agent = st.builds(
        _Agent,
        st.integers(0, most - 1),
        st.one_of(zero, whole, fine),
        st.lists(st.one_of(zero, vertical, whole, fine), min_size=1, max_size=steps or 1),
        st.sampled_from(["apart", "ties", "opposes", "coincides"]),
        st.tuples(*[st.booleans()] * most),
    )
    drawn = draw(st.lists(agent, min_size=agents or 1, max_size=most, unique_by=lambda a: a.label))

    place = np.array([[one.place] for one in drawn], float)  # (agents, 1, D)
    velocity = np.zeros((len(drawn), steps or 1, dimensions))
    for n, one in enumerate(drawn):
        velocity[n] = one.moves[-1]
        velocity[n, -len(one.moves) :] = one.moves[::-1]
        if one.relation == "ties" and n > 1:
            place[n] = 2 * place[0] - place[1]
        elif one.relation == "opposes" and n:
            velocity[n] = 0 - velocity[0]
        elif one.relation == "coincides" and n:
            place[n] = place[0]
    travelled = velocity.cumsum(axis=1)
    position = place + travelled - travelled[:, -1:] + far * draw(DISTANCE)
    hears = [[one.hears[other.label] for other in drawn] for one in drawn]
    when = slice(None) if steps else 0
    return Scene(position[:, when], velocity[:, when], _edges(hears))


def graphs(agents: int = MOST_AGENTS) -> st.SearchStrategy[Array]:
    """Senders and receivers, (2, edges), in order of receiver. An edge may go one way only."""
    return st.tuples(*[st.tuples(*[st.booleans()] * agents)] * agents).map(_edges)


def _edges(hears: list | tuple) -> Array:
    """The graph of a matrix (receivers, senders), without its diagonal."""
    pairs = np.array(np.nonzero(hears))[::-1]
    return pairs[:, pairs[0] != pairs[1]]


@st.composite
def transforms(
    draw: st.DrawFn,
    dimensions: int = 2,
    upright: bool = False,
    reflections: bool = False,
    far: bool = True,
) -> Transform:
    """A turn, a shift and a renaming, for any number of agents. Quarter turns are exact.

    `upright` turns only about z. With `reflections`, half are mirrored too.
    """
    angle = st.one_of(st.sampled_from([0, 90, 180, 270]), st.integers(0, 359))
    axes = "zyx" if dimensions == 3 and not upright else "z"
    degrees = np.squeeze([draw(angle) for _ in axes])
    rotation = Rotation.from_euler(axes, degrees, degrees=True).as_matrix()
    rotation = rotation[:dimensions, :dimensions]
    if not np.any(np.mod(degrees, 90)):
        rotation = rotation.round() + 0.0
    shift = np.array(draw(st.tuples(*[WHOLE] * dimensions)), float) + far * draw(DISTANCE)
    order = np.array(draw(st.permutations(range(MOST_AGENTS))))
    return Transform(rotation, shift, order, reflections and draw(st.booleans()))
