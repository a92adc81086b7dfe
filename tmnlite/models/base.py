"""`Model`: the few methods in which models differ. forecaster.py adds what users call."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np

from tmnlite.arrays import Array, indices
from tmnlite.data.clock import in_units, is_duration
from tmnlite.data.grid import Grid
from tmnlite.data.projection import Projection, in_true_metres
from tmnlite.data.sampling import say_converted
from tmnlite.data.spec import DataSpec, describe
from tmnlite.data.tracks import Data, Tracks, as_history
from tmnlite.data.windows import Observed, Outcomes, Paths, error_in_view
from tmnlite.errors import InputError
from tmnlite.fast.machine import MOST_THREADS, Workers, one_core_each
from tmnlite.layers.parameters import Parameters
from tmnlite.models.memory import Block, Memory, Rows, Session
from tmnlite.settings import Parts, TrainingSettings, choice, number
from tmnlite.training.loop import Shard

MOST_STEPS = 10_000  # observed or forecast
POINTS_AT_ONCE = 12_000  # scored: enough to hide the cost of a call, and few enough for the cache
SAMPLED_FORECASTS = 1024  # enough to judge a model by


def steps_or_duration(name: str, value: Any) -> Any:
    if is_duration(value) and in_units(name, value):
        return str(value)
    return number(name, value, int, 1, MOST_STEPS)


class WholeWindows:
    """Every window of observe + horizon steps. A batch is (Observed, the true Paths)."""

    def __init__(self, grid: Grid, observe: int, horizon: int) -> None:
        self.grid, self.observe, self.horizon = grid, observe, horizon
        self.rows = grid.windows(observe, horizon)

    def __len__(self) -> int:
        return len(self.rows)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Observed, Paths]:
        rows = self.rows[np.sort(rng.integers(len(self), size=size))]
        truth, _ = self.grid.partial_future(rows, self.horizon)
        return self.grid.observed(rows, self.observe), truth


class Model:
    """A network with its settings, as training, forecasting and the model file see it."""

    name: ClassVar[str] = "unnamed"
    Settings: ClassVar[type[TrainingSettings]] = TrainingSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    part_names: ClassVar[tuple[str, ...]] = ()  # what `parts` may replace; `build` reads self.parts
    social: ClassVar[bool] = False  # whether an agent's forecast depends on those around it
    stochastic: ClassVar[bool] = False  # whether `forecast` can draw samples
    most_modes = 0  # how many distinct futures `forecast` gives in `Paths.modes`
    unit_free = False  # whether its forecasts are the same in any unit of length, and on any map
    validation_unit = ""  # what `validator` gives, if not a length
    default_start: Any = None  # where `fit` starts unless told: None is afresh, or "pretrained"
    default_length = 20, 200, 4000  # of training: its epochs, and its fewest and most steps

    def __init__(
        self,
        observe: int | str,
        horizon: int | str,
        seed: int = 0,
        preset: str | None = None,
        parts: Mapping[str, type] | None = None,
        **settings: Any,
    ) -> None:
        # A duration such as "20min" stays text until the model meets data; see `counted`.
        self.observe: int = steps_or_duration("observe", observe)
        self.horizon: int = steps_or_duration("horizon", horizon)
        self.shape_for: Callable[[DataSpec], tuple[float, int, int]] | None = None
        self.seed: int = number("seed", seed, int, 0, 2**53)
        chosen = self.presets[choice("preset", preset, self.presets)] if preset else {}
        self.settings: Any = self.Settings.of({**chosen, **settings})
        self.parts = Parts.of(parts, self.name, self.part_names)

        # Set by `fit` or `load`.
        self.spec, self.smoothing = DataSpec(), 1
        self.statistics: dict[str, Array] = {}
        self.facts: dict[str, Any] = {}  # the statistics that are not numbers; saved as JSON
        self.calibration: dict[str, Array] = {}  # see calibration.py
        self.remembered: list[Rows] = []  # see `capacity`
        self.history_grid: Grid | None = None  # see `with_history`
        self.unread_memory: str | None = None  # the digest of one that `load` could not read
        self.params = Parameters()
        self.network: Any = None
        self.curve: list[dict[str, float | None]] = []  # step, loss and validation at each check
        self.beats_constant_velocity: bool | None = None  # as judged by the latest `fit`

    @property
    def durations(self) -> dict[str, str]:
        lengths: dict[str, Any] = {"observe": self.observe, "horizon": self.horizon}
        return {name: length for name, length in lengths.items() if is_duration(length)}

    @property
    def step(self) -> float:
        """The time between two steps. Like `dimensions`, it is None until the model meets data."""
        return cast(float, self.spec.step)

    @property
    def dimensions(self) -> int:
        return cast(int, self.spec.dimensions)

    @property
    def projection(self) -> Projection | None:
        return self.spec.projection

    @property
    def velocity_scale(self) -> float | None:
        """The unit in which the model takes velocities, if it takes them."""
        return self.spec.velocity_scale if self.uses_velocities else None

    # What each model writes

    def measure(self, grid: Grid) -> dict[str, Array]:
        """The scales and other facts to take from the training data. They become `statistics`."""
        return {}

    def build(self, params: Parameters) -> Any:
        """The network, made from the settings, `dimensions` and `statistics` alone.

        It may keep running statistics in arrays from `self.statistics.setdefault`, updated in
        place. They are saved with the weights.
        """
        raise NotImplementedError

    def examples(self, grid: Grid) -> Any:
        """The examples in `grid`: len() of them make an epoch, and `draw(size, rng)` a batch."""
        if self.social:
            raise NotImplementedError("a social model must draw whole scenes: write `examples`")
        return WholeWindows(grid, self.observe, self.horizon)

    def gradient(self, network: Any, batch: Any, shard: Shard) -> float:
        """The loss on a batch. Adds its gradient to the weights'."""
        raise NotImplementedError

    def forecast(
        self, observed: Observed, recall: Any = None, rng: np.random.Generator | None = None
    ) -> Paths:
        """Each agent's next `horizon` steps: the one best guess or, given `rng`, a sample."""
        raise NotImplementedError

    # What a model may change

    def default_steps(self, examples: int) -> int:
        """How many gradient steps to take when the user does not say."""
        epochs, fewest, most = self.default_length
        return int(np.clip(epochs * examples // self.settings.batch, fewest, most))

    @property
    def stages(self) -> tuple[float, ...]:
        """The relative lengths of training's stages. Each starts from the best weights so far."""
        return (1,)

    @property
    def uses_velocities(self) -> bool:
        """Whether given velocities reach its forecasts. A user's own model is shown them all."""
        own = not type(self).__module__.startswith("tmnlite.")
        return bool(self.statistics.get("given_velocity", own))

    def next_stage(self) -> None:
        """Called between two stages. Whatever it changes must be in `statistics`."""

    def after_step(self) -> None:
        """Called after each gradient step, when no worker is using the network."""

    def after_training(self) -> None:
        """Called with the best weights in place."""

    def new_memory(self) -> Memory:
        """An empty memory, whose reads `forecast` is given as `recall`."""
        return Memory()

    @property
    def capacity(self) -> int:
        """How many of its latest training rows it keeps of each site, as its default history."""
        return 0

    def validator(self, grid: Grid) -> Callable[[], float] | None:
        """A function that scores the current weights on `grid`, or None if it cannot be scored."""
        if not len(grid.windows(self.observe, self.horizon)):
            return None  # nothing would judge the last steps
        rows = self.some_of(grid, grid.windows_in_view(self.observe, self.horizon))
        return lambda: error_in_view(self.backtest(grid, rows))

    # What the rest of the package calls

    def require_weights(self) -> None:
        if self.network is None:
            raise InputError("this model is not trained yet; call fit, or load a saved model")

    def bind(self, data: DataSpec) -> Self:
        """The model for such data: itself or, if it adopts a step, axes or a map, a copy."""
        self.require_weights()
        model = self.counted(data)
        model = model.with_spec(model.spec.adopting(data, self.unit_free))
        if model.projection != self.projection:
            model.remembered = []  # the data lies far from all that it has seen
        return model

    def counted(self, data: DataSpec, say: bool = True) -> Self:
        """Itself or, if it was given durations, a copy that has them in steps for such data.

        The pretrained model counts them by its `shape_for`, which gives step, observe and horizon.
        """
        if not self.durations and not self.shape_for:
            return self
        data = replace(data, seconds=self.spec.seconds or data.seconds)
        step, observe, horizon = data.step, self.observe, self.horizon
        if self.shape_for:
            step, observe, horizon = self.shape_for(data)
        model = copy.copy(self)
        model.spec, model.shape_for = replace(self.spec, step=step, seconds=data.seconds), None
        for name, length in {"observe": observe, "horizon": horizon}.items():
            setattr(model, name, steps_or_duration(name, model.spec.steps(name, length)))
        for name, duration in self.durations.items() if say else ():
            model.spec.say_steps(name, duration, getattr(model, name))
        return model

    def with_spec(self, spec: DataSpec) -> Self:
        """Itself, if that is its spec, or else a copy that has it."""
        if spec == self.spec:
            return self
        model = copy.copy(self)
        model.spec = spec
        return model

    def with_history(self, history: Data | None) -> Self:
        """Itself or, given earlier tracks or "none", a copy that remembers only those."""
        if history is None:
            return self
        model, tracks = copy.copy(self), as_history(history)
        model.remembered, model.history_grid = [], self.grid(tracks) if tracks else None
        return model

    def assemble(self) -> None:
        """Build the network, with fresh weights."""
        self.params = Parameters(self.seed, self.settings.dtype)
        self.network = self.build(self.params)
        self.params.pack()

    def grid(self, tracks: Tracks, from_end: bool = False) -> Grid:
        """`tracks` in the model's coordinates and units, and at its step."""
        self.require_weights()
        spec = self.spec.adopting(describe(tracks), any_map=False)
        if tracks.step_given and not np.isclose(tracks.step, self.step, rtol=1e-3, atol=0):
            raise InputError(
                f"the model works at a step of {self.step:g}, not {tracks.step:g}; leave the step "
                "out, and the data is resampled to the model's"
            )
        tracks = tracks.reprojected(spec.projection)
        if not self.unit_free:
            spec.check_place(tracks.position)
        grid = Grid.of(tracks, self.step, from_end, replay=True, pace=self.velocity_scale)
        rows = grid.accepted
        spec.check_motion(rows.time, rows.position, rows.start, any_length=self.unit_free)
        say_converted(grid.velocity_unit)
        return grid

    def some_of(self, grid: Grid, rows: Array) -> Array:
        """A random part of `rows`, in order, that costs about `SAMPLED_FORECASTS`."""
        # Most social models forecast everyone present in order to forecast anyone.
        together = self.social and not self.new_memory().holds_neighbours
        lot = grid.moment[rows] if together else np.arange(len(rows))
        lots = np.random.default_rng(0).permutation(np.flatnonzero(np.bincount(lot)))
        cost = np.bincount(grid.moment)[lots] if together else np.ones(len(lots))
        return rows[np.isin(lot, lots[np.cumsum(cost) - cost < SAMPLED_FORECASTS])]

    def earlier_rows(self, ended: int | None = None) -> Block:
        """What its memory starts from. In a history that a stream continues, only some `ended`."""
        past = self.history_grid
        return Block(self.remembered) if past is None else Block.of(past, ended)

    def session(self, grid: Grid) -> Session:
        """The model's memory, at work on `grid`."""
        memory = self.new_memory()
        memory.write(self.earlier_rows())
        return Session(memory, grid, self.observe, self.social)

    def forecasts(
        self, grid: Grid, rows: Array, rng: np.random.Generator | None = None, threads: int = 1
    ) -> Iterator[tuple[Array, Paths]]:
        """The forecasts issued at `rows`, which are in order of moment: (rows, paths) in chunks."""
        rows = indices("rows", rows, (None,), len(grid))
        if (np.diff(grid.moment[rows]) < 0).any():
            raise ValueError("rows must be in order of moment")
        threads, session = number("threads", threads, int, 1, MOST_THREADS), self.session(grid)
        jobs = ((x, *session.read(x), rng and rng.spawn(1)[0]) for x in session.chunks(rows))

        def work(job: tuple[Any, ...]) -> tuple[Array, Paths]:
            chunk, observed, recall, wanted, own_rng = job
            paths = self.forecast(observed, recall, own_rng)
            return chunk, self.spec.levelled(observed, paths).of(wanted)

        with one_core_each(), Workers(threads, work) as workers:
            yield from workers.map(jobs) if threads > 1 else map(work, jobs)

    def backtest(
        self, grid: Grid, rows: Array, rng: np.random.Generator | None = None, threads: int = 1
    ) -> Iterator[Outcomes]:
        """The same forecasts beside what came true, in pieces that are quick to score."""
        size = POINTS_AT_ONCE // (self.horizon * (1 + self.most_modes // 5)) + 1
        for chunk, paths in self.forecasts(grid, rows, rng, threads) if len(rows) else ():
            edges = np.linspace(0, len(chunk), max(len(chunk) // size, 1) + 1).astype(int)
            for piece in map(slice, edges, edges[1:]):
                observed = grid.observed(some := chunk[piece], self.observe)
                truth, measured = grid.partial_future(some, self.horizon)
                true = partial(in_true_metres, grid.tracks.projection, observed.position[:, -1])
                yield Outcomes(some, true(observed), true(paths.of(piece)), true(truth), measured)

    def forecast_rows(
        self, grid: Grid, rows: Array, rng: np.random.Generator | None = None
    ) -> Paths:
        """The same as `forecasts`, all in one piece. There must be some rows."""
        return Paths.joined([paths for _, paths in self.forecasts(grid, rows, rng)])
