import numpy as np
import pandas as pd
import pytest

from tmnlite.data.simulators import charged, particles


def states(table, agents):
    steps, values = table["time"].nunique(), table.iloc[:, 3:].to_numpy()
    return np.split(values.reshape(-1, steps, agents, values.shape[1]), 2, axis=-1)


@pytest.mark.parametrize("simulator", [particles, charged])
def test_the_seed_decides_the_scenes(simulator):
    tracks = simulator.simulate(2, seed=1)[0]
    pd.testing.assert_frame_equal(tracks, simulator.simulate(3, seed=1)[0].iloc[: len(tracks)])
    assert not tracks.equals(simulator.simulate(2, seed=2)[0])


def test_particles_are_pushed_exactly_when_an_edge_says_so():
    tracks, edges = particles.simulate(20)
    p, v = states(tracks, 3)
    np.testing.assert_allclose(np.diff(p, axis=1), v[:, 1:], atol=1e-14)
    assert not np.diff(v[:, :, :2], axis=1).any()

    r = p[:, :-1, 2:] - p[:, :-1, :2]
    d = np.linalg.norm(r, axis=-1, keepdims=True)
    on = np.zeros((20, 50, 2, 1))
    on[edges["scene"], edges["time"], edges["sender"]] = 1
    np.testing.assert_array_equal(on[:, 1:], d < 1)
    push = (on[:, 1:] * 0.05 * (1 - d) * r / d).sum(axis=2)
    np.testing.assert_allclose(np.diff(v[:, :, 2], axis=1), push, atol=1e-14)
    assert len(edges) > 50 and set(edges["receiver"]) == {2}


def test_particles_follow_the_published_scenes(data_dir):
    published = pd.read_csv(data_dir / "splits" / "particles_train.csv")
    wanted = np.concatenate(states(published, 3), axis=-1)
    state = wanted.copy()
    state[:, 1:] = 0
    particles._run(state, np.zeros((*state.shape[:2], 2), bool))
    np.testing.assert_allclose(state, wanted, atol=1e-3)


def test_charges_conserve_energy_under_the_forces_that_their_edges_name():
    tracks, edges = charged.simulate(20)
    p, v = states(tracks, 5)
    sign = np.zeros((20, 1, 5, 5))
    sign[edges["scene"], 0, edges["sender"], edges["receiver"]] = np.where(
        edges["type"] == 1, 1, -1
    )
    distance = np.linalg.norm(p[:, :, None] - p[:, :, :, None], axis=-1) + np.eye(5)
    kinetic = (v**2).sum(axis=(2, 3)) / 2
    energy = kinetic + (sign / distance).sum(axis=(2, 3)) / 2
    # A near collision clips the force, so judge by the usual step.
    assert np.median(np.abs(np.diff(energy))) < 0.01 * np.median(np.abs(np.diff(kinetic)))
    assert len(edges) == 20 * 20
