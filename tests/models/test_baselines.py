from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scenes import tiny, trained, walkers

import tmnlite
from tmnlite import InputError, Tracks, check
from tmnlite.data.grid import Grid
from tmnlite.data.simulators import airport
from tmnlite.data.spec import DataSpec
from tmnlite.data.windows import Observed
from tmnlite.models import create

SOCIAL = ["social-lstm", "sh-attention", "egnn"]
FLAT = {"memory": "always", "slots": 3, "lookback": 4}
VARIANTS = [
    ("dmn", FLAT),
    ("dmn", FLAT | {"update": "overwrite"}),
    ("gru", {}),
    ("social-lstm", {"radius": 8, "cells": 3, "neighbours": 2}),
    ("sh-attention", {"neighbours": 2}),
    ("hmm", {"states": 3}),
    ("egnn", {"radius": 3, "neighbours": 2}),
]
seeds, sizes = st.integers(0, 2**31), st.integers(1, 4)


def shaken(name, observe, horizon, D, seed, **chosen):
    """A float64 model with every weight random, and the grid that gave it its scales."""
    model = create(name, observe=observe, horizon=horizon, seed=seed, dtype="float64", **chosen)
    grid = Grid.of(Tracks.from_frame(walkers(agents=30, dimensions=D)))
    model.spec, model.statistics = DataSpec(1.0, D), model.measure(grid)
    model.assemble()
    model.params.values[:] = np.random.default_rng(seed).normal(0, 0.4, len(model.params.values))
    return model, grid


def scene(position):
    agents, steps, _ = position.shape
    return Observed(position, np.full(agents, steps), np.zeros(agents, np.int64))


@pytest.mark.parametrize(("name", "chosen"), VARIANTS)
@pytest.mark.filterwarnings("ignore:.*all zeros")  # the next test has sizes that use every weight
@settings(max_examples=6)
@given(sizes, sizes, sizes, sizes, st.integers(2, 3), seeds)
def test_gradient(name, chosen, observe, horizon, k, size, D, seed):
    width = {} if name == "hmm" else {"hidden": 17 if k == 4 else k + 2}
    model, grid = shaken(name, observe, horizon, D, seed, **chosen, **width)
    batch = model.examples(grid).draw(3 * size, np.random.default_rng(seed))
    model.gradient(model.network, batch)
    arrays = {name: (weight.value, weight.grad) for name, weight in model.params.weights.items()}
    check.gradients(lambda: model.gradient(model.network, batch), arrays, seed=seed, directions=1)


@pytest.mark.parametrize(("name", "chosen"), VARIANTS)
def test_every_weight_gets_a_gradient(name, chosen):
    model, grid = shaken(name, 4, 3, 2, 0, **chosen)
    for seed in range(4):
        model.gradient(model.network, model.examples(grid).draw(16, np.random.default_rng(seed)))
    assert [name for name, weight in model.params.weights.items() if not weight.grad.any()] == []


@pytest.mark.parametrize("name", ["dmn", "gru", "hmm", *SOCIAL])
def test_one_observed_step_is_enough_to_train_on(name):
    tracks = Tracks.from_frame(walkers(agents=3))
    model = create(name, observe=1, horizon=1).fit(tracks, epochs=1, progress=False)
    assert np.isfinite(model.predict(tracks).position).all()


def test_no_write_to_the_flat_memory_is_skipped():
    model, grid = shaken("dmn", 3, 2, 2, 0, **FLAT | {"update": "overwrite", "lookback": 1})
    rows = grid.last_rows()[:1]
    seen = grid.finished_before(rows)
    assert seen[0] > model.settings.slots
    recall = model.new_memory().advance(grid.finished(grid.finish_order), seen)
    expected = model.forecast(grid.observed(rows, 3), recall).position
    assert_allclose(model.forecast_rows(grid, rows).position, expected, atol=1e-12)


@pytest.mark.parametrize("name", SOCIAL)
def test_agents_hear_their_own_scene_and_no_other(name):
    model = trained(name)
    position = np.random.default_rng(0).normal(0, 0.05, (3, 5, 2)) + 0.3 * np.arange(5)[:, None]
    alone, together = (model.forecast(scene(position[:n])).position[0] for n in (1, 3))
    apart = model.forecast(replace(scene(position), moment=np.arange(3))).position[0]
    assert_allclose(apart, alone, atol=1e-5)
    assert abs(together - alone).max() > 1e-4


def test_the_pooling_grid_turns_with_the_agent_and_follows_the_forecast():
    model, _ = shaken("social-lstm", 2, 2, 2, 0, radius=2, cells=2)
    # 0 walks north. 1 is ahead of it and to its left, and walks east. 2 is far away.
    position = np.array([[[0, -1], [0, 0]], [[-2, 1], [-1, 1]], [[9, 9], [9, 9]]], float)
    crowd, _ = model.inputs(scene(position), np.ones(3, bool))

    def cells(way):
        agent, cell = model.network.decoder.standing(crowd, -1, np.array(way) / model.speed)
        return dict(zip(agent.tolist(), cell.tolist(), strict=True))

    assert cells([[0, 0]] * 3) == {1: 3, 0: 4 + 2}
    assert cells([[2, 0], [2, 0], [0, 0]]) == {1: 0, 0: 4 + 1}  # they have passed each other


@settings(max_examples=10)
@given(st.integers(1, 9), st.integers(2, 3), st.sampled_from(["moving", "still", "tied"]), seeds)
def test_egnn_forecasts_turn_move_and_mirror_with_the_scene(agents, D, kind, seed):
    model, _ = shaken("egnn", 4, 5, D, seed, neighbours=2, hidden=6)
    rng = np.random.default_rng(seed)
    position = rng.normal(size=(agents, 4, D)).cumsum(axis=1)
    if kind != "moving":  # a lattice has neighbours that tie, and agents that coincide
        position[:] = position[:, :1] if kind == "still" else rng.integers(3, size=(agents, 1, D))

    def forecast(position):
        return model.forecast(scene(position)).position

    check.equivariance(forecast, {"position": (position, "point")}, "point", seed=seed)
    assert_allclose(forecast(position[..., ::-1])[..., ::-1], forecast(position), atol=1e-9)


def test_the_hmm_learns_the_runway_from_the_wind():
    table = airport.simulate(800, wind=True)[0]
    train, test = Tracks.from_frame(table[table["id"].str.startswith("arr")]).split(0.6)
    errors = []
    for covariates in ("", "wind_x, wind_y"):
        model = create("hmm", observe=25, horizon=25, clusters=16, states=6, covariates=covariates)
        errors.append(tmnlite.evaluate(model.fit(train, epochs=1, progress=False), test)["ade"])
    assert errors[1] < 0.6 * errors[0]


@pytest.fixture(scope="module")
def windy():
    table = walkers("out of phase")
    table["wind"] = np.sin(table["time"] / 9).mask(table.index % 11 == 0)
    model = tiny("hmm", covariates="wind", evidence=0)
    return model.fit(Tracks.from_frame(table), epochs=1, progress=False), table


def test_covariates_are_read_up_to_the_forecast_and_no_further(windy, tmp_path):
    model, table = windy
    model.save(tmp_path / "hmm.npz")

    def forecast(wind):
        grid = model.grid(Tracks.from_frame(table.assign(wind=wind)))
        rows = grid.company(np.flatnonzero(grid.time(np.arange(len(grid))) == 20))
        return tmnlite.load(tmp_path / "hmm.npz").forecast_rows(grid, rows).position

    wind, later = table["wind"], table["time"] > 20
    assert_array_equal(forecast(wind.mask(later, 9)), forecast(wind))
    assert abs(forecast(wind.where(later, 9)) - forecast(wind)).max() > 0.01


def test_a_stream_with_covariates_equals_the_batch(windy):
    model, table = windy
    stream, tracks = model.stream(), Tracks.from_frame(table)
    for time, frame in table[table["time"] < 14].groupby("time"):
        live = stream.update(time, frame["id"], frame[["x", "y"]], extra=frame[["wind"]])
        both = (
            f.to_frame().sort_values(["id", "time"]) for f in (live, model.predict(tracks, time))
        )
        assert_allclose(*(one[["x", "y"]] for one in both), atol=1e-6)
    with pytest.raises(InputError, match="a number or a text for each id"):
        stream.update(14, ["w0"], [[0, 0]], extra={"wind": [1, 2]})


def test_a_covariate_that_is_absent_or_text_is_refused(windy):
    model, table = windy
    with pytest.raises(InputError, match=r"'wind', which is not among .*\(gust\)"):
        model.predict(Tracks.from_frame(table.rename(columns={"wind": "gust"})))
    with pytest.raises(InputError, match="'wind' must hold only numbers"):
        model.predict(Tracks.from_frame(table.assign(wind="calm")))
    with pytest.raises(InputError, match="`extra`"):
        model.stream().update(0, ["a"], [[0, 0]])
    unknown = table.assign(wind=pd.array([None] * len(table), "Float64"))
    assert np.isfinite(model.predict(Tracks.from_frame(unknown)).position).all()
