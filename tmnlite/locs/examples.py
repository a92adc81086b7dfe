"""What LoCS takes from tracks: its scales, and training examples.

An example is the agents of a scene at one moment, with their past and their future. An agent counts
for as much of the window as it is in view, so short tracks and those about to end teach too.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array, shaped
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Observed, as_angles, as_vectors, ranges
from tmnlite.errors import InputError, log
from tmnlite.layers import graphs
from tmnlite.locs.graph import Runs
from tmnlite.locs.scales import Scales
from tmnlite.locs.settings import LoCSSettings

SAMPLED_ROWS = 20_000  # enough to tell how far apart neighbours are
LEAST_CHANGE = 1e-3  # of the typical speed
WILD = 10  # a vector this many times longer than nearly all the others is taken for a fault


def runs_of(
    scales: Scales, position: Array, velocity: Array | None, heading: Array | None,
    scene: Array, start: Array, first: Array, length: Array,
) -> Runs:  # fmt: skip
    """Rows in the data's units, as the network takes them. It trusts the shapes checked here."""
    p, u = scales.normalised(position, velocity, start, length)
    facing = p[:0] if heading is None else as_vectors(shaped("heading", heading, (len(p),), float))
    scene = shaped("moment", scene, length.shape, np.int64)
    u = shaped("velocity", u, p.shape, float)
    return Runs(p, u, facing, scene, start, first, length, scales.reach)


def observed_runs(observed: Observed, scales: Scales, D: int) -> tuple[Runs, Array | None]:
    """The observed steps, and any given graph as edges (2, E) between their rows."""
    length, steps = observed.length, observed.position.shape[1]
    position = shaped("position", observed.position, (len(length), steps, D), float).reshape(-1, D)
    velocity = None if observed.velocity is None else observed.velocity.reshape(-1, D)
    heading = None if observed.heading is None else observed.heading.ravel()
    first = steps - length
    start = np.arange(0, len(position), steps) + first
    runs = runs_of(scales, position, velocity, heading, observed.moment, start, first, length)
    return runs, _between_rows(observed.edges, runs)


def _between_rows(edges: Array | None, runs: Runs) -> Array | None:
    """Edges between agents as edges between their rows, at every step that both ends share."""
    if edges is None:
        return None
    start, first, length = runs.start, runs.first, runs.length
    begin = first[edges].max(axis=0)
    shared = np.maximum((first + length)[edges].min(axis=0) - begin, 0)
    return np.stack([ranges((start - first)[end] + begin, shared) for end in edges])


class Batch(NamedTuple):
    grid: Grid
    rows: Array  # (agents,) each agent's last observed row
    observed: Observed  # its moments number the examples, from 0
    ahead: Array  # (agents,) how many steps of its future are known, up to the horizon
    factor: Array  # (agents, D) what augmentation multiplies the grid's coordinates by

    @property
    def informed(self) -> Array:
        """(agents,) One position says nothing of where an agent is going."""
        return self.observed.length >= min(2, self.observed.position.shape[1])

    def truth(self, scales: Scales) -> tuple[Array, Array]:
        """The network's future [p, u], (2, steps, agents, D), and which steps count."""
        grid, steps = self.grid, np.arange(1, self.ahead.max() + 1)[:, None]
        rows = self.rows + np.minimum(steps, self.ahead)
        position = grid.position.take(rows, axis=0)
        if scales.given_velocity and grid.velocity is not None:
            velocity = grid.velocity.take(rows, axis=0)
        else:
            velocity = (position - grid.position.take(rows - 1, axis=0)) / scales.pace
        scored = (steps <= self.ahead) & grid.measured[rows] & self.informed
        return self.factor * np.stack([position / scales.length, velocity / scales.speed]), scored

    def whole(self, scales: Scales, piece: Array) -> tuple[Runs, Array | None, Array]:
        """The first agents' past and future, any given edges, and which rows count as targets.

        A run's last row is only a target, so its length leaves that out. Agent n is in piece[n],
        and each piece's steps are put after those of the one before.
        """
        grid, observed, agents = self.grid, self.observed, len(piece)
        past, length = observed.length[:agents], (observed.length + self.ahead)[:agents]
        rows, start = ranges(self.rows[:agents] - past + 1, length), length.cumsum() - length
        given = (None if x is None else x[rows] for x in (grid.velocity, grid.heading))
        factor = np.repeat(self.factor[:agents], length, axis=0)
        motion = _scaled(factor, grid.position[rows], *given)
        first = piece * (past.max() + self.ahead.max()) - past
        edges = None if observed.edges is None else observed.edges[:, observed.edges[0] < agents]
        scored = grid.measured[rows]
        if not scales.given_velocity:  # a first row's borrowed velocity gives its target away
            scored[start[length > 1] + 1] = False
        runs = runs_of(scales, *motion, observed.moment[:agents], start, first, length)
        runs = runs._replace(length=length - 1)
        return runs, _between_rows(edges, runs), scored


class Augmentation(NamedTuple):
    """Variations on the training scenes, for a model that will be used somewhere else.

    Turning and moving would teach nothing, since LoCS is exact under both.
    """

    mirror: bool = False
    stretch: float = 1.0  # sizes run from 1 / stretch to stretch
    jitter: float = 0.0  # the greatest σ of the noise on observed positions, in the data's units

    def apply(self, observed: Observed, rng: np.random.Generator) -> tuple[Observed, Array]:
        """Vary each example. Return it, and the factors (agents, D) that its future needs too."""
        example, (agents, _, D) = observed.moment, observed.position.shape
        examples, factor = example[-1] + 1, np.ones((agents, D))
        if self.stretch > 1:
            factor *= (self.stretch ** rng.uniform(-1, 1, examples))[example, None]
        if self.mirror:  # x is level, whether y or z is up
            factor[:, 0] *= rng.choice([-1, 1], examples)[example]
        motion = observed.position, observed.velocity, observed.heading
        position, velocity, heading = _scaled(factor[:, None], *motion)
        if self.jitter:  # half of the examples stay clean, so the model learns to tell which
            sigma = self.jitter * rng.uniform(-1, 1, examples).clip(0)
            position += sigma[example, None, None] * rng.standard_normal(position.shape)
        return replace(observed, position=position, velocity=velocity, heading=heading), factor


def _scaled(
    factor: Array, position: Array, velocity: Array | None, heading: Array | None
) -> tuple[Array, Array | None, Array | None]:
    """The same motion, with each axis multiplied by its factor."""
    return (
        factor * position,
        None if velocity is None else factor * velocity,
        None if heading is None else as_angles(factor[..., :2] * as_vectors(heading)),
    )


class Scenes:
    """The moments of `rows`, which are in order of moment.

    A scene of more than `crowd` agents counts as several examples, each a random agent with its
    nearest companions. So a batch's cost does not grow with the size of the scenes.
    """

    def __init__(
        self, grid: Grid, rows: Array, observe: int, horizon: int, crowd: int,
        augmentation: Augmentation | None = None,
    ) -> None:  # fmt: skip
        self.grid, self.rows, self.observe, self.horizon = grid, rows, observe, horizon
        self.crowd, self.augmentation = crowd or len(grid), augmentation or Augmentation()
        _, first, count = np.unique(grid.moment[rows], return_index=True, return_counts=True)
        repeats = -(-count // self.crowd)
        self.first, self.count = np.repeat(first, repeats), np.repeat(count, repeats)

    def __len__(self) -> int:
        return len(self.first)

    def usual_agents(self) -> float:
        """About how many agents an example has."""
        return float(np.minimum(self.count, self.crowd).sum() / max(len(self.first), 1))

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        grid = self.grid
        chosen = rng.choice(len(self.first), min(size, len(self.first)), replace=False)
        centres = self.rows[self.first[chosen] + rng.integers(self.count[chosen])]
        scenes = [grid.around(centre, self.crowd) for centre in centres]
        rows = np.concatenate(scenes)
        example = np.repeat(np.arange(len(scenes)), [len(scene) for scene in scenes])
        observed = replace(grid.observed(rows, self.observe), moment=example)
        ahead = np.minimum(grid.start[grid.track[rows] + 1] - 1 - rows, self.horizon)
        observed, factor = self.augmentation.apply(observed, rng)
        return Batch(grid, rows, observed, ahead, factor)


def measure(grid: Grid, settings: LoCSSettings) -> dict[str, Array]:
    has_graph = grid.tracks.graph is not None
    if settings.graph == "given" and not has_graph:
        raise InputError("graph=given needs tracks that come with a graph; try graph=nearest")
    given_graph = has_graph and settings.graph in ("given", "auto") and not settings.radius

    later = np.flatnonzero(np.diff(grid.track) == 0) + 1  # rows with one before them
    moved = grid.position[later] - grid.position[later - 1]
    velocity, pace = _velocities(moved, None if grid.velocity is None else grid.velocity[later])
    typical = _typical(velocity) or 1.0
    changes = np.diff(velocity, axis=0)[np.diff(later) == 1]
    change = max(_typical(changes), LEAST_CHANGE * typical)

    if settings.normalise == "typical":
        length, speed = typical * pace, typical
    elif settings.normalise == "fastest":
        fastest = np.linalg.norm(velocity[_sane(velocity)], axis=1).max(initial=0)
        length = speed = float(fastest) or 1.0
    else:
        length = speed = 1.0
    distance = _usual_distance(grid, length, settings.neighbours) or 10.0
    given_velocity = velocity is not moved
    scales = Scales(length, speed, pace, change / speed, distance, given_velocity, given_graph)
    return scales.statistics() | (_site(grid) if settings.place else {})


def _site(grid: Grid) -> dict[str, Array]:
    """The centre of the training data, and the usual distance from it along each axis."""
    centre = np.median(grid.position, axis=0)
    level, height = map(_typical, np.hsplit(grid.position - centre, [2]))
    level = level / np.sqrt(2) or 1.0
    extent = np.array([level, level, max(height, level / 100)])
    return {"centre": centre, "extent": extent[: len(centre)]}


def _velocities(moved: Array, given: Array | None) -> tuple[Array, float]:
    """The velocities to work with, and their pace: the ratio of distance moved to velocity."""
    if given is None:
        return moved, 1.0
    sane = _sane(moved) & _sane(given)
    along, square = np.vdot(moved[sane], given[sane]), np.vdot(given[sane], given[sane])
    if along <= 0:
        log.warning(
            "the given velocities do not point the way that the agents move, so they are ignored"
        )
        return moved, 1.0
    return given, float(along / square)


def _typical(vectors: Array) -> float:
    """The root mean square length, without the wild ones and with the longest cut down."""
    vectors = vectors[_sane(vectors)]
    square = np.einsum("nd,nd->n", vectors, vectors)
    return float(np.sqrt(np.minimum(square, _ceiling(square)).mean())) if square.any() else 0.0


def _sane(vectors: Array) -> Array:
    square = np.einsum("nd,nd->n", vectors, vectors)
    return square <= WILD**2 * _ceiling(square)


def _ceiling(square: Array) -> float:
    """The value that all but 0.5% of the positive ones stay under, and in any case all but four.

    One bad position spoils two velocities, and three changes of velocity.
    """
    square = square[square > 0]
    share = np.clip(1 - 4 / max(len(square) - 1, 1), 0.5, 0.995)
    return float(np.quantile(square, share)) if len(square) else 0.0


def _usual_distance(grid: Grid, length: float, neighbours: int) -> float:
    """The median distance to a near neighbour, or 0 if no agent has one."""
    moments = np.unique(grid.moment)[:: len(grid) // SAMPLED_ROWS + 1]
    rows = grid.company(np.flatnonzero(np.isin(grid.moment, moments)))
    position = grid.position[rows] / length
    graph = graphs.nearest(position, grid.moment[rows], min(neighbours, 8))
    distance = np.linalg.norm(position[graph.sender] - position[graph.receiver], axis=1)
    return float(np.median(distance[distance > 0])) if distance.any() else 0.0
