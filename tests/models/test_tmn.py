import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import (
    assert_stream_equals_batch,
    assert_training_gradient,
    shaken_on_walkers,
    tiny,
    trained,
    walkers,
)

import tmnlite
from tmnlite import InputError, Tracks, check
from tmnlite.data.grid import Grid
from tmnlite.data.simulators import simulate
from tmnlite.data.spec import DataSpec
from tmnlite.models import create
from tmnlite.tmn.examples import Batch, Batches
from tmnlite.tmn.network import Inputs, Sequences

sizes = st.integers(1, 4)


@pytest.mark.filterwarnings("ignore:.*all zeros")  # of the sizes drawn, some leave a weight unused
@given(st.data(), st.integers(2, 3), st.sampled_from(["distance", "square"]), st.integers(0, 2**31))
def test_gradient_of_the_whole_model_through_the_tree(data, D, loss, seed):
    observe, horizon, n, points = (data.draw(sizes) for _ in range(4))
    k, attention = (data.draw(st.sampled_from([17, 4, 49])) for _ in range(2))
    height, writes = data.draw(st.integers(1, 3)), data.draw(st.integers(2, 12))
    shape = {"slots": 2**height, "levels": data.draw(st.integers(1, height + 1)), "hidden": k}
    model = tmnlite.TMN(
        observe, horizon, seed, attention=attention, loss=loss, dtype="float64", **shape
    )
    model.spec = DataSpec(1.0, D)
    model.statistics = model.measure(Grid.of(Tracks.from_frame(walkers(agents=2, dimensions=D))))
    model.assemble()
    rng = np.random.default_rng(seed)
    model.params.values[:] = rng.normal(0, k**-0.5, len(model.params.values))

    def sequences(count, steps, least):
        x = rng.normal(size=(count, steps, model.width))
        return Sequences(x, rng.integers(least, steps + 1, count))

    past, finished = sequences(n, observe, 1), sequences(writes, points, 0)
    inputs = Inputs(past, rng.normal(size=(n, D)), finished, rng.integers(2, writes + 1, n))
    batch = Batch(inputs, rng.normal(size=(horizon, n, D)), rng.random((horizon, n)) < 0.7)
    batch.measured[-1, 0] = True
    model.gradient(model.network, batch)
    arrays = {name: (weight.value, weight.grad) for name, weight in model.params.weights.items()}
    check.gradients(lambda: model.gradient(model.network, batch), arrays, seed=seed, directions=1)


def test_a_float32_gradient_is_that_of_float64():
    gradients = []
    for dtype in ("float32", "float64"):
        model = tiny("tmn", hidden=49, attention=17, dtype=dtype)
        grid = Grid.of(Tracks.from_frame(walkers(agents=30)))
        model.spec, model.statistics = DataSpec(1.0, 2), model.measure(grid)
        model.assemble()
        model.gradient(model.network, model.examples(grid).draw(17, np.random.default_rng(0)))
        gradients.append(model.params.named(model.params.grads))
    for name, exact in gradients[1].items():
        assert np.linalg.norm(gradients[0][name] - exact) < 1e-3 * np.linalg.norm(exact), name


@pytest.mark.parametrize(("name", "networks"), [("tmn", 1), ("tmn", 2), ("dmn", 1), ("dmn", 2)])
def test_a_memory_goes_back_to_a_saved_state(name, networks):
    model, grid = shaken_on_walkers(name, 2, 0, networks=networks)
    early, late = (grid.finished(part) for part in np.split(grid.finish_order, [5]))
    memory, other = model.new_memory(), model.new_memory()
    memory.advance(early, np.arange(0))
    saved = memory.state()
    expected = memory.advance(late, np.arange(3))
    other.restore(saved)
    np.testing.assert_array_equal(other.advance(late, np.arange(3)), expected)
    with pytest.raises(InputError, match="does not fit"):
        other.restore({key: array[None] for key, array in saved.items()})


def test_a_training_batch_reads_what_forecasts_would(monkeypatch):
    monkeypatch.setattr("tmnlite.tmn.examples.FRESH_SHARE", 0)
    tracks = Tracks.from_frame(walkers(agents=30))
    model = tiny("tmn", thinning=0, off_map=0, holdout=0).fit(tracks, epochs=1, progress=False)
    grid, chosen, gaps = model.grid(tracks), [], 0
    examples = model.examples(grid)
    at = examples.at
    examples.at = lambda rows: chosen.append(rows) or at(rows)
    for seed in range(10):
        inputs = examples.draw(8, np.random.default_rng(seed)).inputs
        gaps += np.count_nonzero(inputs.finished.length == 0)
        seen = grid.finished_before(chosen[-1])
        nodes = model.new_memory().advance(grid.finished(grid.finish_order), seen)
        expected, _ = model.network.forward(Inputs(inputs.past, inputs.velocity), nodes)
        np.testing.assert_allclose(model.network.forward(inputs)[0], expected, atol=1e-6)
    assert gaps  # some runs had a part-filled memory


def test_memory_is_kept_where_the_past_tells_what_the_track_cannot():
    train, test = Tracks.from_frame(simulate("airport", 1200)[0]).split(0.75)
    model = tmnlite.TMN(25, 25, hidden=24, batch=32).fit(train, epochs=1, progress=False)
    assert model.remembers
    with_memory = tmnlite.evaluate(model, test)["ade"]
    model.statistics["remembers"][...] = False
    assert with_memory < min(0.5 * tmnlite.evaluate(model, test)["ade"], 2)  # an `lstm` has 4.5


def test_a_memory_that_does_not_help_leaves_exactly_the_memoryless_model(monkeypatch):
    monkeypatch.setattr("tmnlite.training.loop.MARGIN", 0.99)
    tracks = Tracks.from_frame(walkers(agents=30))
    plain = tiny("lstm").fit(tracks, epochs=2, progress=False)
    model = tiny("tmn", memory="auto").fit(tracks, epochs=3, progress=False)
    assert not model.remembers and model.curve[-1]["step"] > plain.curve[-1]["step"]
    np.testing.assert_allclose(model.predict(tracks).position, plain.predict(tracks).position, 1e-5)


def test_far_from_the_training_data_a_forecast_does_not_depend_on_the_place():
    model, table = trained("lstm"), walkers(agents=3)
    east, north = (
        model.predict(Tracks.from_frame(table.assign(x=table.x + dx, y=table.y + dy))).position
        - (dx, dy)
        for dx, dy in [(1e4, 0), (0, 5e6)]
    )
    np.testing.assert_allclose(east, north, atol=1e-5)


def test_the_airport_hides_the_runway_until_an_arrival_turns():
    table, _ = simulate("airport", 1500)
    paths = table[table["id"].str.startswith("arr")][["x", "y", "z"]].to_numpy().reshape(-1, 50, 3)
    from_east = paths[:, -1, 0] > 0
    assert 0.3 < from_east.mean() < 0.7 and 5 <= np.count_nonzero(np.diff(from_east)) <= 15
    gap = abs(paths[from_east].mean(0) - paths[~from_east].mean(0)) / paths.std(0)
    assert gap[:25].max() < 0.25 and gap[40, 0] > 1.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"slots": 48}, "power of two"),
        ({"slots": 4}, "only 3 levels"),
        ({"hidden": 0}, "hidden must be a whole number from 1"),
        ({"hidden": 2.5}, "whole number"),
        ({"learning_rate": "nan"}, "must be a number"),
        ({"hiden": 4}, "did you mean hidden"),
        ({"optimiser": "x"}, "choose from: adam, sgd"),
        ({"preset": "x"}, "choose from: paper"),
        ({"hidden": 1024, "batch": 60_000}, "over 4 GiB"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        tmnlite.TMN(5, 4, **settings).fit(Tracks.from_frame(walkers()), progress=False)


def test_the_papers_preset():
    s = tmnlite.TMN(25, 25, preset="paper").settings
    assert (s.hidden, s.slots, s.levels, s.optimiser) == (300, 512, 4, "sgd")


def test_a_backwards_batch_is_that_of_the_reversed_recording_but_for_its_flag():
    table = walkers(agents=20)
    model, _ = shaken_on_walkers("lstm", 2, 0, backwards=0.5, off_map=0)
    examples = model.examples(model.grid(Tracks.from_frame(table)))
    rewound = Batches(model, model.grid(Tracks.from_frame(table.assign(time=-table.time))), True)
    flags = set()
    for seed in range(12):
        inputs, truth, _ = examples.draw(8, np.random.default_rng(seed))
        flags |= set(flag := inputs.past.x[..., 6].ravel())
        if flag[0] == -1:
            rng = np.random.default_rng(seed)
            rng.random()  # which chose the direction
            expected = rewound.draw(8, rng)
            expected.inputs.past.x[..., 6] = -1
            np.testing.assert_allclose(inputs.past.x, expected.inputs.past.x)
            np.testing.assert_allclose(truth, expected.truth)
    assert flags == {-1, 0}


@pytest.mark.parametrize("name", ["lstm", "social-lstm"])
def test_agents_near_an_exit_are_not_slowed_to_the_pace_of_those_who_stay(name):
    """All walk at 1 until x = 0, where a fifth of them slow down. The view ends at x = 4."""
    tables = []
    for agent in range(60):
        x = np.r_[np.arange(-9, 0), np.arange(0, 4.1, 1 if agent % 5 else 0.25)]
        tables.append(pd.DataFrame({"time": 40 * agent + np.arange(len(x)), "id": agent, "x": x}))
    tracks = Tracks.from_frame(pd.concat(tables).assign(y=0.0))
    model = create(name, observe=3, horizon=6, hidden=16, off_map=0, backwards=0, holdout=0)
    ahead = model.fit(tracks, epochs=12, progress=False).predict(tracks, at=49).position[0, :4, 0]
    np.testing.assert_allclose(ahead, [1, 2, 3, 4], rtol=0.1)


def test_motion_that_cannot_be_reversed_is_still_learnt():
    rng, time = np.random.default_rng(0), np.arange(9)[:, None, None]
    start, velocity = rng.normal(size=(2, 300, 1, 1, 2))
    train, test = Tracks.from_arrays(start + velocity * (1 - 0.8**time)).split(0.8)  # braking
    model = tmnlite.LSTM(2, 4, hidden=16, backwards=0.5).fit(train, epochs=20, progress=False)
    scores = tmnlite.evaluate(model, test)
    assert scores["ade"] < 0.1 * scores["baselines"]["constant_velocity"]["ade"]


@pytest.mark.parametrize("name", ["tmn", "dmn", "sh-attention"])
def test_gradient_of_an_ensemble(name):
    assert_training_gradient(*shaken_on_walkers(name, 2, 1, networks=2), seed=0)


def test_an_ensemble_gives_the_mean_of_its_networks_forecasts(tmp_path):
    model, _ = shaken_on_walkers("tmn", 2, 0, networks=3)
    table, forecasts = walkers(agents=12), []
    tracks, weights = Tracks.from_frame(table), model.params.weights
    for number in range(3):
        single, _ = shaken_on_walkers("tmn", 2, 0)
        for name, weight in single.params.weights.items():
            weight.value[:] = weights[f"network{number}.{name}"].value
        forecasts.append(single.predict(tracks).position)
    assert abs(forecasts[0] - forecasts[1]).max() > 0.01

    model.save(tmp_path / "three.npz")
    loaded = tmnlite.load(tmp_path / "three.npz")
    np.testing.assert_allclose(loaded.predict(tracks).position, np.mean(forecasts, axis=0))
    np.testing.assert_allclose(loaded.read_memory(tracks).alpha.sum(axis=1), 1)
    assert_stream_equals_batch(loaded, table, every=7)


def test_an_ensemble_starts_from_the_same_weights_with_and_without_memory():
    plain, full = (shaken_on_walkers(name, 2, 0, networks=2)[0] for name in ("lstm", "tmn"))
    plain.assemble()
    full.assemble()
    for name, weight in plain.params.weights.items():
        np.testing.assert_array_equal(weight.value, full.params.weights[name].value)
    assert (plain.network[0].decoder.W.value != plain.network[1].decoder.W.value).all()
