import numpy as np
import pytest

import tmnlite
from tmnlite.data.simulators import simulate
from tmnlite.data.simulators.sites import KINDS, site
from tmnlite.data.simulators.sites.motion import AGENT, WAYPOINT, Manner, move

SPEEDS = {  # m/s, of the faster agents
    "walkers": (0.3, 7),
    "roads": (3, 50),
    "ships": (1, 16),
    "airfield": (25, 200),
    "cruise": (170, 330),
}
CALM = Manner(0.5, 1.0, 2.0, 1e-3, 5.0, 0.0, 0.0, 1.0)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_moves_at_its_own_speed_and_repeats_with_its_seed(kind):
    for seed in range(4):
        one = site(seed, kind, 3000)
        assert one.position.shape == (len(one.time), 2 + (kind in ("airfield", "cruise")))
        assert 1000 < len(one.time) <= 3900 and np.isfinite(one.position).all()
        assert (np.diff(one.time)[np.diff(one.track) == 0] > 0).all()
        same = (one.track[5:] == one.track[:-5]) & (one.time[5:] - one.time[:-5] == 5)
        moved = np.linalg.norm(one.position[5:] - one.position[:-5], axis=1)[same]
        least, most = SPEEDS[kind]
        assert least < np.quantile(moved, 0.95) * one.metres / (5 * one.seconds) < most
    np.testing.assert_equal(site(3, kind, 3000), one)


def test_the_table_has_a_scene_for_each_site():
    table, _ = simulate("sites", 3, seed=1)
    tracks = tmnlite.read(table)
    assert (len(tracks.scene_names), tracks.step, table["site"].nunique()) == (3, 1, 3)


def paths(manner, routes, enters):
    """Each agent's places, every half second. A route is rows of (at, speed, wait, signal)."""
    points = np.array([(at, 0, v, 0, w, s) for route in routes for at, v, w, s in route], WAYPOINT)
    agents, ends = np.zeros(len(routes), AGENT), np.cumsum([len(route) for route in routes])
    first = np.append(0, ends[:-1])
    agents["next"], agents["last"], agents["enters"] = first + 1, ends - 1, enters
    agents["leader"], agents["at"] = range(len(routes)), points["at"][first]
    agents["heading"] = np.sign(points["at"][first + 1] - agents["at"])
    agents["speed"] = points["speed"][first]
    time, who, at, _ = move(agents, points, manner, 0.5, 5000, 0)
    return [dict(zip(time[who == n], at[who == n], strict=True)) for n in range(len(routes))]


def test_a_walker_waits_at_a_waypoint_and_goes_on():
    (path,) = paths(CALM, [[(0, 1, 0, 0), (10, 1, 20, 0), (10 + 10j, 1, 0, 0)]], 0)
    at = np.array(list(path.values()))
    assert 40 <= np.sum(abs(at - 10) < 0.5) <= 48 and abs(at[-1] - (10 + 10j)) < 1.5


def test_walkers_who_meet_step_aside():
    def closest(room):
        routes = [[(-9, 1, 0, 0), (9, 1, 0, 0)], [(9 + 0.1j, 1, 0, 0), (-9 + 0.1j, 1, 0, 0)]]
        a, b = paths(CALM._replace(room=room), routes, 0)
        return min(abs(a[t] - b[t]) for t in a.keys() & b.keys())

    assert closest(0.0) < 0.2 and closest(0.7) > 0.5  # the width of their shoulders


def test_cars_queue_at_a_red_light_and_leave_on_green():
    route = [(-150, 10, 0, 0), (0, 10, 0, 0.5), (100, 10, 0, 0)]  # red for the first 50 s
    cars = paths(CALM._replace(radius=5.0, headway=1.5, cycle=100.0), [route] * 3, [0, 4, 8])
    np.testing.assert_allclose([car[98] for car in cars], [0, -6.5, -13], atol=1)
    assert all(car[max(car)].real > 80 for car in cars)
