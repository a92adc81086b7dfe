import numpy as np
import pandas as pd
import pytest

import tmnlite
from tmnlite.data.simulators import simulate
from tmnlite.data.simulators.sites import KINDS, roaming, site
from tmnlite.data.simulators.sites.motion import AGENT, WAYPOINT, Manner, move

SPEEDS = {  # m/s, of the faster agents
    "walkers": (0.3, 7),
    "roads": (3, 50),
    "lines": (2, 40),
    "ships": (1, 16),
    "airfield": (25, 200),
    "cruise": (170, 330),
    **dict.fromkeys(["game", "herd", "foragers", "drifters"], (0.05, 12)),
}
CALM = Manner(0.5, 1.0, 2.0, 1e-3, 5.0, 0.0, 0.0, 1.0)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_moves_at_its_own_speed_and_repeats_with_its_seed(kind):
    for seed in range(4):
        one = site(seed, kind, 3000)
        position, (time, track) = one.filter([*"xyz"]).to_numpy(), one[["time", "id"]].to_numpy().T
        assert position.shape[1] in {"airfield": [3], "cruise": [3], "lines": [2, 3]}.get(kind, [2])
        assert 1000 < len(time) <= 3900 and np.isfinite(position).all()
        assert (np.diff(time)[np.diff(track) == 0] > 0).all()
        same = (track[5:] == track[:-5]) & (time[5:] - time[:-5] == 5)
        moved = np.linalg.norm(position[5:] - position[:-5], axis=1)[same]
        least, most = SPEEDS[kind]
        assert (
            least
            < np.quantile(moved, 0.95) * one.attrs["metres"] / (5 * one.attrs["seconds"])
            < most
        )
    pd.testing.assert_frame_equal(site(3, kind, 3000), one)


def test_the_table_has_a_scene_for_each_site():
    table, _ = simulate("sites", 3, seed=1)
    tracks = tmnlite.read(table)
    assert (len(tracks.scene_names), tracks.step, table["site"].nunique()) == (3, 1, 3)


@pytest.mark.parametrize("kind", ["lines", "cruise", "game"])
def test_reported_velocities_mostly_agree_with_the_positions(kind):
    slopes = []  # complex, so that a turn or a mirror shows as well as a wrong unit
    for one in (site(seed, kind, 1500) for seed in range(30)):
        if one.filter(like="v").fillna(0).to_numpy().any():
            place, velocity = (
                one[axes].to_numpy() @ [1, 1j] for axes in (["x", "y"], ["vx", "vy"])
            )
            moved, told = np.diff(place), velocity[1:]
            same = (np.diff(one["id"]) == 0) & (np.diff(one["time"]) == 1) & np.isfinite(told)
            slopes.append(np.vdot(moved[same], told[same]) / np.vdot(moved[same], moved[same]))
    assert 2 <= len(slopes) < 30 and np.mean(abs(np.array(slopes) - 1) < 0.4) > 0.7


def test_an_agent_keeps_its_class_and_some_classes_are_unknown():
    tables = [site(seed, rows=1000) for seed in range(40)]
    tables = [table for table in tables if "class" in table]
    assert 8 < len(tables) < 32 and any(table["class"].isna().any() for table in tables)
    assert all(table.groupby("id")["class"].nunique(dropna=False).max() == 1 for table in tables)


def test_a_marker_keeps_near_its_mate_and_a_flow_carries_both():
    def places(marks, flow):
        agents, one = np.zeros(2, roaming.ROAMER), np.ones(3)
        agents["post"], agents["marks"], agents["pace"], agents["lag"] = [0, 50], [0, marks], 1, 1
        ways = roaming.Ways(np.zeros(1, complex), 1, 9, 9, one, one, 0 * one, 0, 1, 0, 0, 0, 0, 1e9)
        eddies = np.array([1e-9 + 0j]), np.zeros(1), np.zeros(1)  # the same everywhere, along y
        rows = roaming.roam(agents, ways._replace(flow=flow), np.zeros(99, complex), eddies, 0)
        return rows["at"][-2:]

    np.testing.assert_allclose(places(0, 0), [0, 50], atol=0.1)
    np.testing.assert_allclose(places(0.9, 0), [0, 5], atol=0.1)
    assert (places(0, 3).imag > 50).all()


def paths(manner, routes, enters):
    """Each agent's places, every half second. A route is rows of (at, speed, wait, signal)."""
    points = np.array([(at, 0, v, 0, w, s) for route in routes for at, v, w, s in route], WAYPOINT)
    agents, ends = np.zeros(len(routes), AGENT), np.cumsum([len(route) for route in routes])
    first = np.append(0, ends[:-1])
    agents["next"], agents["last"], agents["enters"] = first + 1, ends - 1, enters
    agents["leader"], agents["at"] = range(len(routes)), points["at"][first]
    agents["heading"] = np.sign(points["at"][first + 1] - agents["at"])
    agents["speed"] = points["speed"][first]
    moved = move(agents, points, manner, 0.5, 5000, 0)
    time, who, at = moved["when"], moved["who"], moved["at"]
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
