"""LoCS as users meet it: real scenes, graphs, velocities, samples, edges and presets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from locs_scenes import TINY, known_steps, observed, random_model, walkers
from scenes import assert_training_gradient, shaken_on_walkers

import tmnlite
from tmnlite import LoCS, Tracks
from tmnlite.data.grid import Grid
from tmnlite.data.simulators import simulate
from tmnlite.errors import InputError
from tmnlite.locs.scales import Scales


def particles(count=6, seed=0, steps=50):
    table = simulate("particles", count, seed)[0]
    return table[table["time"] < steps]


def trained(table, observe=5, horizon=4, threads=1, **settings):
    tracks = table if isinstance(table, Tracks) else Tracks.from_frame(table)
    model = LoCS(observe, horizon, **{"holdout": 0, **TINY, **settings})
    return model.fit(tracks, epochs=1, threads=threads, progress=False)


def test_a_short_training_beats_constant_velocity():
    train, test = (Tracks.from_frame(particles(30, seed)) for seed in (0, 1))
    model = LoCS(6, 6, holdout=0).fit(train, epochs=3, progress=False)
    scores = tmnlite.evaluate(model, test, stride=3)
    assert scores["ade"] < 0.6 * scores["baselines"]["constant_velocity"]["ade"]


@pytest.mark.parametrize("threads", [1, 2])
def test_training_is_repeatable(threads):
    first, second = (trained(particles(3), threads=threads) for _ in range(2))
    np.testing.assert_array_equal(first.params.values, second.params.values)
    assert first.statistics["encoder.edge_norm.mean"].any()


@pytest.mark.parametrize("settings", [{}, {"decoder": "recurrent", "radius": 4}])
def test_a_forecast_ignores_other_scenes_and_padding(settings):
    model, rng = random_model(2, **settings), np.random.default_rng(0)
    position, length = walkers(rng, 12, 4, 2), np.array([4, 4, 1, 2, 4, 3, 4, 4, 4, 2, 4, 3])
    moment = np.repeat([0, 5, 6], [9, 1, 2])
    together = model.forecast(observed(position, length=length, moment=moment)).position
    position[np.arange(4) < 4 - length[:, None]] = np.nan
    for scene in (moment == 0, moment == 5, moment == 6):
        alone = model.forecast(observed(position[scene], length=length[scene])).position
        np.testing.assert_allclose(alone, together[scene], atol=1e-12)


def test_only_agents_within_the_radius_are_heard_and_the_graph_follows_the_forecast():
    model = random_model(2, horizon=12, radius=4, scales=Scales(change=0.01, reach=3.0))
    walker = np.column_stack([np.arange(-11.0, -7), np.full(4, 0.5)])
    alone = model.forecast(observed(walker[None])).position[0]
    met = model.forecast(observed(np.stack([walker, -walker]))).position[0]
    np.testing.assert_allclose(met[:5], alone[:5], atol=1e-12)
    assert np.abs(met[-1] - alone[-1]).max() > 1e-4


def test_the_default_graph_grows_in_step_with_a_crowd():
    model = random_model(2, dtype="float32")
    crowd = observed(walkers(np.random.default_rng(0), 500, 4, 2))
    assert known_steps(model, crowd.position)[1].graph.edges < 500 * 4 * 4.1
    assert np.isfinite(model.forecast(crowd).position).all()


def test_a_given_graph_keeps_its_direction(tmp_path):
    plain = Tracks.from_frame(particles(3, steps=12))
    tracks = replace(plain, graph=pd.DataFrame({"sender": [0, 1], "receiver": [2, 0]}))
    trained(tracks).save(tmp_path / "model.npz")
    model = tmnlite.load(tmp_path / "model.npz")
    edges = model.infer_edges(tracks)
    assert set(zip(edges["sender"], edges["receiver"], strict=True)) == {(0, 2), (1, 0)}
    assert len(edges) == 3 * 12 * 2

    moved = replace(tracks, position=tracks.position + (tracks.ids[tracks.agent] == 2)[:, None])
    before, after = (model.predict(t).to_frame() for t in (tracks, moved))
    pd.testing.assert_frame_equal(before[before["id"] != 2], after[after["id"] != 2])
    with pytest.raises(InputError, match="trained on a given graph"):
        model.predict(plain)
    with pytest.raises(InputError, match="come with a graph"):
        trained(plain, graph="given")


def test_edges_are_inferred_only_while_both_agents_are_present():
    table = particles(1, steps=10).query("id != 1 or 3 <= time < 7")
    edges = trained(particles(1)).infer_edges(Tracks.from_frame(table.assign(id=table["id"] + 10)))
    assert list(edges) == ["scene", "time", "sender", "receiver", "type", "probability"]
    assert edges.groupby("time").size().tolist() == [2, 2, 2, 6, 6, 6, 6, 2, 2, 2]
    assert set(edges.query("sender == 11")["time"]) == {3, 4, 5, 6}
    assert edges["probability"].between(0.5, 1).all()


def test_the_units_of_length_and_of_velocity_do_not_matter():
    table, columns = particles(3), ["x", "y", "vx", "vy"]
    other, factors = table.copy(), [1000, 1000, 7, 7]
    other[columns] *= factors
    first, second = (
        trained(t, dtype="float64").predict(Tracks.from_frame(t)).to_frame() for t in (table, other)
    )
    np.testing.assert_allclose(first[columns] * factors, second[columns], rtol=1e-5)


def test_a_model_converts_or_ignores_the_other_kind_of_velocity():
    table = particles(3, steps=20)
    table = table.assign(vx=30 * table["vx"], vy=30 * table["vy"])
    positions = table.drop(columns=["vx", "vy"])
    for model in (trained(table, observe=19, horizon=1), trained(positions, observe=19, horizon=1)):
        given, differenced = (
            model.predict(Tracks.from_frame(t)).to_frame() for t in (table, positions)
        )
        np.testing.assert_allclose(given[["x", "y"]], differenced[["x", "y"]], atol=1e-4)
        assert "vx" not in differenced


def test_velocities_that_say_nothing_are_ignored(caplog):
    model = trained(particles(2).assign(vx=0.0, vy=0.0))
    assert "ignored" in caplog.text and not model.statistics["given_velocity"]


@pytest.mark.parametrize("normalise", ["typical", "fastest"])
@pytest.mark.parametrize("column", ["x", "vx"])
def test_one_wild_row_decides_no_scale(column, normalise):
    table = particles(2).drop(columns=["vx", "vy"] if column == "x" else [])
    grid, model = Grid.of(Tracks.from_frame(table)), LoCS(5, 4, normalise=normalise)
    clean = model.measure(grid)
    (grid.position if column == "x" else grid.velocity)[70, 0] = 9999
    for name, scale in model.measure(grid).items():
        assert scale == pytest.approx(clean[name], rel=0.25 if name == "change" else 0.05), name


def test_a_still_agent_takes_its_frame_from_its_heading_its_past_or_its_neighbours():
    model = random_model(2)

    def ahead(position, **more):
        (*_, axes), dynamic = known_steps(model, position, **more)
        return axes[dynamic.nodes.starts[-2], 0]

    still = np.repeat([[[0.0, 0]], [[-3, 0]]], 4, axis=1)
    stopped = still.copy()
    stopped[0, 0] = [0, -5]
    np.testing.assert_allclose(ahead(stopped, heading=np.zeros((2, 4))), [1, 0], atol=0.01)
    np.testing.assert_allclose(ahead(stopped), [0, 1], atol=0.01)
    np.testing.assert_allclose(ahead(still), [-1, 0], atol=0.01)
    assert not ahead(still[:1]).any()


def test_samples_differ_by_about_the_error_seen_in_training():
    model = random_model(2, horizon=10, scales=Scales(change=1e-6))
    model.statistics["rollout_error"][:] = 0.3
    alone = observed(walkers(np.random.default_rng(0), 400, 4, 2), moment=np.arange(400))
    best = model.forecast(alone).position
    first, again, other = (model.forecast(alone, rng=np.random.default_rng(s)) for s in (0, 0, 1))
    np.testing.assert_array_equal(first.position, again.position)
    assert (first.position != other.position).all()
    assert np.linalg.norm(first.position - best, axis=-1).mean() == pytest.approx(0.3, rel=0.2)


@pytest.mark.parametrize(
    "settings", [*({"preset": p} for p in LoCS.presets), {"normalise": "none"}]
)
def test_presets_train_on_scenes_no_longer_than_what_is_observed(settings):
    scenes = Tracks.from_frame(simulate("charged", 10)[0].query("time < 6"))
    model = trained(scenes, observe=6, horizon=3, holdout=0.2, **settings)
    assert model.curve[-1]["validation"] is not None
    assert np.isfinite(model.predict(scenes).to_frame()[["x", "y", "z", "vx"]]).all(axis=None)


def test_wrong_shapes_never_reach_the_kernels():
    model, position = random_model(2), walkers(np.random.default_rng(0), 3, 4, 3)
    with pytest.raises(ValueError, match="position must have shape"):
        model.forecast(observed(position))
    with pytest.raises(ValueError, match="heading must have shape"):
        model.forecast(observed(position[..., :2], heading=position))


def test_impossible_settings_and_data_are_refused():
    for settings in ({"graph": "radius"}, {"graph": "complete", "radius": 2}):
        with pytest.raises(InputError, match="radius"):
            LoCS(5, 5, **settings)
    with pytest.raises(InputError, match="weights"):
        LoCS(5, 5, hidden=2048, edge_types=32)
    with pytest.raises(InputError, match="longest track has 10"):
        trained(particles(2, steps=10), observe=12)


def test_default_training_takes_fewer_steps_where_each_costs_more():
    def steps(agents, horizon):
        model = random_model(2, horizon=horizon, graph="complete")
        position = walkers(np.random.default_rng(0), agents, 40_000 // agents, 2).swapaxes(0, 1)
        return model.default_steps(len(model.examples(model.grid(Tracks.from_arrays(position)))))

    assert steps(40, 100) < steps(4, 100) / 4 and steps(4, 100) < steps(4, 10)


def test_a_model_for_a_fixed_site_knows_where_it_is():
    model, grid = shaken_on_walkers("locs", 2, 0, preset="fixed-site")
    assert_training_gradient(model, grid, 0)
    here = grid.observed(grid.company(grid.start[5:6] + model.observe), model.observe)
    there = model.forecast(replace(here, position=here.position + 5)).position
    assert np.abs(there - 5 - model.forecast(here).position).max() > 1e-3


@pytest.mark.parametrize("name", ["locs", "egnn"])
def test_every_measured_step_teaches_even_that_of_a_lone_agent_about_to_leave(name):
    model, _ = shaken_on_walkers(name, 2, 0)
    lone = walkers(np.random.default_rng(0), 1, 30, 2).swapaxes(0, 1)
    examples = model.examples(Grid.of(Tracks.from_arrays(lone)))
    batch = examples.draw(300, np.random.default_rng(0))
    ahead = batch.ahead if name == "locs" else batch.measured.sum(axis=0)
    assert set(ahead) == set(range(1, model.horizon + 1))


def test_clips_of_one_length_give_only_windows_that_fit_yet_keep_those_who_leave():
    model, table = random_model(2, horizon=10), simulate("particles", 2)[0]

    def ahead(table):
        examples = model.examples(Grid.of(Tracks.from_frame(table)))
        return set(examples.draw(1000, np.random.default_rng(0)).ahead)

    assert ahead(table) == {10}
    leaves = (table["id"] == table["id"].iloc[0]) & (table["time"] > 20)
    assert ahead(table[~leaves]) >= set(range(1, 11))
