"""Small made-up scenes and models, for the tests of grids, forecasts, scores and commands."""

from dataclasses import fields
from functools import cache

import numpy as np
import pandas as pd

from tmnlite import Tracks, check
from tmnlite.data.baselines import constant_velocity
from tmnlite.data.grid import Grid
from tmnlite.data.spec import DataSpec
from tmnlite.data.windows import Paths
from tmnlite.models import create
from tmnlite.models.forecaster import Forecaster
from tmnlite.models.memory import TrackMemory
from tmnlite.training.loop import Shard

OBSERVE, HORIZON = 5, 4
TIMINGS = ("regular", "gaps", "jittered", "irregular", "out of phase", "dense")
TINY = {"memory": "always", "hidden": 8, "slots": 8, "levels": 2, "batch": 8}


def walkers(timing="regular", agents=10, seed=0, dimensions=2):
    """A track table of agents who come and go on curved paths, about one row a unit of time."""
    rng = np.random.default_rng(seed)
    tables = []
    for agent in range(agents):
        time = 4.0 * agent + np.arange(rng.integers(16, 30))
        if timing == "gaps":  # short ones, and a long one after which the id returns
            time = time[rng.random(len(time)) > 0.15]
            time[12:] += 9 * (agent % 3 == 0)
        elif timing == "jittered":
            time += rng.uniform(-0.2, 0.2, len(time))
        elif timing == "irregular":
            time = time[0] + np.cumsum(rng.uniform(0.3, 1.7, len(time)))
        elif timing == "out of phase":
            time += agent % 4 / 4
        elif timing == "dense":
            time = np.arange(time[0], time[-1], 0.25)
        age = (time - time[0])[:, None]
        start, speed, phase = rng.normal(size=(3, dimensions))
        position = 3 * start + 0.4 * speed * age + np.sin(0.3 * age + phase)
        columns = dict(zip("xyz", position.T, strict=False))
        tables.append(pd.DataFrame({"time": time, "id": f"w{agent}", **columns}))
    return pd.concat(tables).sort_values("time", kind="stable", ignore_index=True)


def straight(times, speed=1.0, name="a"):
    times = np.asarray(times, float)
    return pd.DataFrame({"time": times, "id": name, "x": speed * (times - times[0]), "y": 0.0})


def tiny(name, **settings):
    known = {one.name for one in fields(create(name, observe=2, horizon=1).settings)}
    small = {key: value for key, value in TINY.items() if key in known}
    return create(name, observe=OBSERVE, horizon=HORIZON, **small | settings)


@cache
def trained(name):
    """A tiny model after a few steps, shaken so that every weight, the memory's too, matters."""
    model = tiny(name, holdout=0).fit(Tracks.from_frame(walkers()), epochs=1, progress=False)
    values = model.params.values
    values += np.random.default_rng(0).normal(0, 0.1, values.shape)
    return model


def shaken_on_walkers(name, dimensions, seed, **settings):
    """A float64 model with every weight random, and the grid of walkers that it has measured."""
    grid = Grid.of(Tracks.from_frame(walkers(agents=9, seed=seed, dimensions=dimensions)))
    model, rng = tiny(name, dtype="float64", **settings), np.random.default_rng(seed)
    model.spec, model.statistics = DataSpec(1.0, dimensions), model.measure(grid)
    model.assemble()
    for label, weight in model.params.weights.items():
        weight.value += 0.5 * label.endswith(".b")  # keeps a narrow ReLU layer alive
        weight.value += rng.normal(0, 0.15, weight.value.shape)
    return model, grid


def assert_training_gradient(model, grid, seed):
    """Every weight gets a gradient from a batch, and it is the loss's."""
    batch = model.examples(grid).draw(6, np.random.default_rng(seed))

    def loss():
        return model.gradient(model.network, batch, Shard(6, np.random.default_rng(seed), 1.0))

    loss()
    arrays = {name: (w.value, w.grad.copy()) for name, w in model.params.weights.items()}
    assert [name for name, (_, grad) in arrays.items() if not grad.any()] == []
    check.gradients(loss, arrays, directions=1, tolerance=1e-5, seed=seed)


class Coasting(Forecaster):
    """Constant velocity as a model, ready for use."""

    name = "coasting"

    def __init__(self, observe=OBSERVE, horizon=HORIZON, step=1.0, dimensions=2):
        super().__init__(observe, horizon)
        self.spec, self.network = DataSpec(step, dimensions), "none needed"

    def forecast(self, observed, recall=None, rng=None):
        return Paths(constant_velocity(observed, self.horizon))


class Probe(Coasting):
    """A model whose forecast changes with anything that it is shown, and with its order."""

    social = True

    def new_memory(self):
        return Ledger()

    def forecast(self, observed, recall=None, rng=None):
        parts = [observed.position, observed.velocity, observed.heading]
        seen = np.hstack([p.reshape(len(p), -1) for p in parts if p is not None])
        own = seen @ np.cos(np.arange(seen.shape[1])) + observed.length
        company = (observed.moment[:, None] == observed.moment) @ own
        return Paths(super().forecast(observed).position + (own + company + recall)[:, None, None])


class Ledger(TrackMemory):
    slots = 10**9

    def __init__(self):
        self.total = 0.0

    def advance(self, finished, seen):
        totals = [self.total]
        for first, stop in zip(finished.start[:-1], finished.start[1:], strict=True):
            track = finished.position[first:stop].ravel()
            totals.append(0.9 * totals[-1] + track @ np.cos(np.arange(len(track))))
        self.total = totals[-1]
        return np.array(totals)[seen]

    def state(self):
        self.catch_up()
        return {"total": np.array(self.total)}

    def restore(self, state):
        self.catch_up()
        self.total = float(state["total"])


def forecasts_until(model, table, time):
    """Every forecast that `evaluate` could issue by `time`, from the whole table."""
    grid = model.grid(Tracks.from_frame(table))
    rows = grid.company(np.flatnonzero(grid.time(np.arange(len(grid))) <= time))
    names = grid.tracks.ids[grid.agent[grid.track[rows]]]
    return model.forecast_rows(grid, rows).position[np.lexsort((names, grid.moment[rows]))]


def with_other_futures(table, time):
    """The table with the rows after `time` deleted, and with them garbled in time and place."""
    later = table["time"] > time
    garbled, rng = table.copy(), np.random.default_rng(0)
    garbled.loc[later, ["x", "y"]] = rng.normal(0, 1e4, (later.sum(), 2))
    garbled.loc[later, "time"] += rng.uniform(0, 9, later.sum())
    return table[~later], garbled


def assert_stream_equals_batch(model, table, every=1, tolerance=1e-9, history=None):
    stream, tracks = model.stream(history), Tracks.from_frame(table)
    for number, (time, frame) in enumerate(table.groupby("time")):
        velocities = frame[["vx", "vy"]] if "vx" in frame else None
        live = stream.update(time, frame["id"], frame[["x", "y"]], velocities, frame.get("heading"))
        if number % every == 0:
            batch = model.predict(tracks, at=time, history=history)
            assert sorted(live.ids) == sorted(batch.ids)
            np.testing.assert_allclose(
                live.position[np.argsort(live.ids)],
                batch.position[np.argsort(batch.ids)],
                rtol=0,
                atol=tolerance,
            )
