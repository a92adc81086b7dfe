"""`Precedent`: the forecaster around the network and the memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy.special import softmax

from tmnlite.arrays import Array
from tmnlite.data.clock import in_units, is_duration
from tmnlite.data.grid import Grid
from tmnlite.data.spec import DataSpec
from tmnlite.data.tracks import Data, Tracks
from tmnlite.data.windows import Observed, Paths
from tmnlite.errors import InputError, log
from tmnlite.files import PathLike
from tmnlite.layers.parameters import Parameters
from tmnlite.models.base import steps_or_duration
from tmnlite.models.forecaster import Forecaster, chosen_row
from tmnlite.models.memory import Readers
from tmnlite.models.storage import load
from tmnlite.precedent import covariates
from tmnlite.precedent.examples import PrecedentExamples, batch_of, choose, windows_at
from tmnlite.precedent.frames import View, frame_of, view_of
from tmnlite.precedent.loss import Truth, belief_loss, path_loss, quantiles
from tmnlite.precedent.memory import Precedents
from tmnlite.precedent.network import MODES, Cache, Output, PrecedentNetwork
from tmnlite.precedent.situation import Situation, spans_of, taken
from tmnlite.settings import TrainingSettings, number, setting
from tmnlite.training.loop import Shard


@dataclass(frozen=True)
class PrecedentSettings(TrainingSettings):
    batch: int = setting(256, "windows in each gradient step", 1, 16_384)
    learning_rate: float = setting(2e-3, "the learning rate at its highest", 0, 1e30)
    weight_decay: float = setting(0.1, "each step shrinks weights by this times the rate", 0, 100)

    precedents: int = setting(16, "precedents read for a forecast; 0 for no memory", 0, 128)
    capacity: int = setting(1_000_000, "the latest precedents of a site that are kept", 16, 10**7)
    neighbours: int = setting(8, "the nearest agents that a forecast looks at", 0, 64)
    hidden: int = setting(128, "the width of an agent's state", 4, 1024)
    covariates: str = setting("", "other columns to use, numbers or classes, as A,B")
    place: bool = setting(False, "add absolute position, which gives up the symmetry")


MOST_ROWS, MOST_WINDOWS, VALIDATION_WINDOWS = 1_000_000, 300_000, 4096
MEDIAN_OVER_MEAN = 0.84  # of an error whose density falls off exponentially in the plane
LEAST_CLIMB = 1e-3  # the least unit of an error in height, as a share of that along the ground
SOFTEST, SHARPEST = 2.0, 60.0  # winner takes all grows this sharp over the first half of training


class Precedent(Forecaster):
    """Fetches what others did from here, going this way, and reads it in the agent's frame."""

    name = "precedent"
    Settings = PrecedentSettings
    social = True
    most_modes = MODES
    validation_unit = "relative to constant velocity"
    default_start = "pretrained"
    default_length = 8, 200, 6000

    geographic = False  # whether the pretrained model is to stream degrees
    warm = False  # whether training started from trained weights

    @property
    def unit_free(self) -> bool:  # type: ignore[override]
        return not self.settings.place

    @property
    def uses_velocities(self) -> bool:
        covariate = any(one["columns"] == ["velocity"] for one in self.facts.get("inputs", ()))
        return covariate or bool(self.facts.get("reports"))

    # Training

    def measure(self, grid: Grid) -> dict[str, Array]:
        settings = self.settings
        inputs = covariates.describe(settings.covariates, settings.place, grid)
        self.facts = {"inputs": inputs, "reports": grid.tracks.velocity is not None}
        self.warm = False
        return {}

    def inherit(self, parent: "Precedent") -> None:
        """Take its weights. Those for z or for other inputs may be new."""
        if parent.settings.hidden != self.settings.hidden:
            raise InputError(f"its weights are for hidden={parent.settings.hidden}")
        theirs, ours = ([one["columns"] for one in m.facts["inputs"]] for m in (parent, self))
        if theirs and theirs != ours:
            raise InputError("its weights are for other covariates, or another value of place")
        self.facts["inputs"] = parent.facts["inputs"] or self.facts["inputs"]
        if parent.uses_velocities:  # the training data has been converted to its unit
            self.spec = replace(self.spec, velocity_scale=parent.spec.velocity_scale)
        self.warm = True
        self._take_weights(parent)

    def _take_weights(self, other: "Precedent") -> None:
        """Copy the corner that each two weights share. That turns a 3D network into a 2D one."""
        self.assemble()
        for name in self.params.weights.keys() & other.params.weights.keys():
            ours, theirs = self.params.weights[name].value, other.params.weights[name].value
            corner = tuple(map(slice, np.minimum(theirs.shape, ours.shape)))
            ours[corner] = theirs[corner]

    def with_spec(self, spec: DataSpec) -> Self:
        """Its memory moves to the new map, and its weights to the new axes."""
        model, new, old = super().with_spec(spec), spec.projection, self.projection
        if model is not self and new and old:
            model.remembered = [
                rows._replace(position=new.taken_from(old, rows.position))
                for rows in self.remembered
            ]
        if model.dimensions != self.dimensions:
            model._take_weights(self)
        return model

    def grid(self, tracks: Tracks, from_end: bool = False) -> Grid:
        grid = super().grid(tracks, from_end)
        covariates.note_strangers(self.facts["inputs"], tracks.extra)
        return grid

    def save(self, path: PathLike) -> None:
        if self.network is not None and self.spec.dimensions is None:
            raise InputError("the pretrained model ships with tmnlite; fit it before saving it")
        super().save(path)

    def build(self, params: Parameters) -> PrecedentNetwork:
        inputs = covariates.width(self.facts["inputs"], self.dimensions)
        return PrecedentNetwork(params, self.dimensions, self.settings.hidden, inputs)

    def examples(self, grid: Grid) -> Any:
        spans, rng = spans_of(self.observe, self.horizon), np.random.default_rng(self.seed)
        most = MOST_WINDOWS
        if (share := MOST_ROWS / len(grid.tracks.time)) < 0.8:  # far more than training can use
            log.info(f"learning from the latest {share:.0%} of the rows, which is enough")
            grid = Grid(grid.tracks.split(1 - share)[1], grid.step)
            most //= 2  # at a large site, windows share few precedents and so take more room
        rows, chance, stay_weight = choose(grid, spans, most, rng)
        if not len(rows):
            return ()
        return PrecedentExamples(windows_at(self, grid, rows, stay_weight), chance)

    def gradient(self, network: PrecedentNetwork, batch: tuple[View, Truth], shard: Shard) -> float:
        view, truth = batch
        output, cache = network.forward(view)
        grown = 1 if self.warm else min(2 * shard.progress, 1)
        sharpness = SOFTEST * (SHARPEST / SOFTEST) ** grown
        paths, dpaths, outcome = path_loss(output.paths, truth, sharpness)
        beliefs, dbeliefs = belief_loss(output, truth, shard.constant(outcome))
        network.backward(Output(dpaths, *dbeliefs), cache)
        return paths + beliefs

    def validator(self, grid: Grid) -> Callable[[], float] | None:
        """The mean distance of the one forecast plus the best mode's, as a share of the usual."""
        rows = grid.windows_in_view(self.observe, self.horizon)
        if not len(rows):
            return None
        rows = rows[:: len(rows) // VALIDATION_WINDOWS + 1]
        windows = windows_at(self, grid, rows, np.zeros(len(rows)))
        parts = np.array_split(np.arange(len(rows)), len(rows) // 256 + 1)
        batches = [batch_of(taken(windows, part), np.zeros(len(part), bool)) for part in parts]

        def error() -> float:
            total = 0.0
            for view, truth in batches:
                paths = self.network.forward(view)[0].paths
                total += path_loss(paths, truth, SHARPEST)[2].ade.sum()
            return total / len(rows)

        return error

    # The memory

    @property
    def capacity(self) -> int:
        return self.settings.capacity

    def new_memory(self) -> Precedents:
        return Precedents(self)

    def explain(
        self, tracks: Data, at: Any = None, agent: Any = None, history: Data | None = None
    ) -> pd.DataFrame:
        """The precedents behind one agent's forecast, with the attention that each was given.

        The weights add up to less than 1: the rest went to "none of these". `distance` is from
        the agent, and `age` is in steps, with scenes counted end to end.
        `plots.plot_precedents` draws the table.
        """
        model, grid, rows = self._present(tracks, at, history)
        session = model.session(grid)
        observed, situation, _ = session.read(chosen_row(grid, rows, agent, model.observe))
        paths, cache = model._run(situation)
        attention = cache.alpha[1:].mean(axis=1)  # over the heads
        return cast(Precedents, session.memory).explained(grid, observed, paths, attention)

    # Forecasting

    def forecast(
        self, observed: Observed, recall: Any = None, rng: np.random.Generator | None = None
    ) -> Paths:
        if recall is None:  # at a site that has watched nothing
            nobody = np.zeros(len(observed.length), int)
            readers = Readers.of_frame(observed, 0, nobody, nobody, observed.position[:, -1])
            recall = self.new_memory().read(readers)
        return self._run(recall)[0]

    def _run(self, situation: Situation) -> tuple[Paths, Cache]:
        frame = frame_of(situation, np.zeros(len(situation.position), bool))
        output, cache = self.network.forward(view_of(situation, frame))
        position, speed = situation.position, situation.speed
        spans, (n, D) = spans_of(self.observe, self.horizon), position.shape
        # x(t) = x + t (v + u Q y(t)), where y is interpolated between the knots
        to_steps = (spans.between * np.arange(1, self.horizon + 1)[:, None]).T  # (KNOTS, horizon)
        out_of = (frame.axes * frame.unit[..., None]).mT
        mean = out_of @ output.paths.reshape(n, D, -1) + frame.velocity[..., None]
        paths = (mean.reshape(-1, len(to_steps)) @ to_steps).reshape(n, D, 1 + MODES, -1)
        paths += position[..., None, None]
        paths = np.moveaxis(paths, 1, -1)

        unit = np.maximum(frame.unit[:, 1:], LEAST_CLIMB * frame.unit[:, :1])
        errors = quantiles(output) * unit[..., None, None, None]  # (n, D - 1, 2, levels, KNOTS)
        errors = (errors.reshape(-1, len(to_steps)) @ to_steps).reshape(*errors.shape[:-1], -1)
        one, nearest = errors.transpose(2, 0, 4, 1, 3)  # each (n, horizon, D - 1, levels)
        mode_scale = np.exp(output.mode_scale.mT, dtype=np.float64)
        spread = mode_scale[:, :, None] * nearest[:, None, ..., 0] / MEDIAN_OVER_MEAN
        site_speed = np.maximum(speed, LEAST_CLIMB * speed[:, :1])[:, : D - 1]
        if D == 3 and "least_spread" in self.facts:  # a model of 0.4, whose modes are chosen so
            least = np.outer(self.facts["least_spread"][1] * site_speed[:, 1], to_steps.sum(axis=0))
            spread[..., 1] = np.hypot(spread[..., 1], least[:, None])
        probability = softmax(output.modes.astype(np.float64), axis=1)
        stay = softmax(output.stay.astype(np.float64), axis=1)
        present = np.cumsum(stay[:, :0:-1], axis=1)[:, ::-1] @ spans.between.T
        return Paths(
            position=paths[:, 0],
            modes=paths[:, 1:],
            probability=probability,
            mode_spread=spread,
            present=present.clip(0, 1),
            quantiles=one,
            mode_quantiles=nearest * (probability[:, None] @ mode_scale)[..., None],
            site_speed=site_speed,
        ), cache


# The weights that ship with the package. pretraining.py makes them.

WEIGHTS = Path(__file__).with_name("pretrained.npz")
OBSERVES, HORIZONS = (2, 64), (1, 128)  # the range that they were trained for


def pretrained(
    observe: Any = None, horizon: Any = 12, *, step: Any = None, geographic: bool = False
) -> Precedent:
    """A `Precedent` that needs no training. It takes its step, axes and map from the data it meets.

    observe: by default two thirds of the horizon, from 8 to 32 steps.
    step: the time between two steps, if not the data's own.
    geographic: whether a stream's positions are latitude, longitude and perhaps altitude.

    Each of the three may be a duration, such as "20min". If that would be more steps than the
    weights were trained for, and no step is given, the step is a multiple of the data's.
    """
    model: Any = load(WEIGHTS, Precedent)
    model.observe = observe if observe is None else steps_or_duration("observe", observe)
    model.horizon, model.geographic = steps_or_duration("horizon", horizon), bool(geographic)
    if not (step is None or is_duration(step)):
        step = number("step", step, float, 1e-300, 1e300)
    model.spec = DataSpec(None if is_duration(step) else step, velocity_scale=1.0)
    if any(map(is_duration, (observe, horizon, step))):
        model.shape_for = partial(_shape, model.observe, model.horizon, step)
    else:
        _, model.observe, model.horizon = _shape(model.observe, model.horizon, step, model.spec)
    return model


def _shape(observe: Any, horizon: Any, step: Any, data: DataSpec) -> tuple[Any, int, int]:
    """The step, observe and horizon for such data."""
    if is_duration(step):
        step = in_units("step", step, data.seconds)
    elif step is None and data.step:
        lengths = [("observe", observe, OBSERVES[1]), ("horizon", horizon, HORIZONS[1])]
        excess = [data.steps(name, x) / most for name, x, most in lengths if is_duration(x)]
        step = data.step * math.ceil(max(excess))
    data = replace(data, step=step)
    horizon = data.steps("horizon", horizon)
    if is_duration(observe):
        observe = max(data.steps("observe", observe), OBSERVES[0])
    observe = min(max(2 * horizon // 3, 8), 32) if observe is None else observe
    if not (OBSERVES[0] <= observe <= OBSERVES[1] and horizon <= HORIZONS[1]):
        raise InputError(
            f"the pretrained weights were trained for observe {OBSERVES[0]} to {OBSERVES[1]} and "
            f"horizon up to {HORIZONS[1]}, not {observe} and {horizon}; use a longer step if those "
            "are too many, or train a model from scratch"
        )
    return step, observe, horizon
