import numpy as np

from tmnlite.data.simulators.airport import POINTS, simulate


def flights(table, columns="xyz"):
    return table[list(columns)].to_numpy().reshape(-1, POINTS, len(columns))


def test_a_storm_changes_the_middle_third_and_nothing_else():
    calm, stormy = simulate(900)[0], simulate(900, storm=True)[0]
    assert calm[["time", "id"]].equals(stormy[["time", "id"]])
    moved = np.linalg.norm(flights(stormy) - flights(calm), axis=2).max(axis=1)
    assert not moved[:300].any() and not moved[600:].any() and moved[300:600].min() > 4


def test_the_wind_tells_the_runway_and_changes_no_flight():
    table = simulate(600, wind=True)[0]
    assert table.drop(columns=["wind_x", "wind_y"]).equals(simulate(600)[0])
    x, wind = flights(table[table["id"].str.startswith("arr")], ["x", "wind_x"])[:, -1].T
    assert (np.sign(x) == np.sign(wind)).all() and 0.2 < np.mean(x > 0) < 0.8
