"""The guide's recipes give the right answers: on tables worked by hand, and on a forked hall."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tmnlite

EXITS = {"north": (10, 8), "south": (10, -8)}


@pytest.fixture(scope="module")
def recipes():
    """The guide's imports and functions, without the lines that use them."""
    guide = (Path(__file__).parents[1] / "docs/guide.md").read_text("utf-8")
    code = ast.parse("".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)))
    kept = ast.Import | ast.ImportFrom | ast.FunctionDef
    code.body, names = [node for node in code.body if isinstance(node, kept)], {}
    exec(compile(code, "guide.md", "exec"), names)
    return names


def futures(*rows):
    """A forecast's table, from the id, probability and x at times 1, 2, 3 of each future."""
    return (
        pd.concat(
            pd.DataFrame({"id": name, "mode": mode, "probability": p, "time": [1, 2, 3], "x": x})
            for mode, (name, p, x) in enumerate(rows)
        )
        .assign(y=0.0, radius=0.5, present=1.0)
        .reset_index(drop=True)
    )


def test_a_future_counts_once_for_the_first_exit_that_it_reaches(recipes):
    table = futures(
        ("a", 0.5, [5, 5, 9]), ("a", 0.3, [7, 9, 5]), ("a", 0.2, [0, 0, 0]), ("b", 1, [0, 0, 0])
    )
    odds = recipes["exit_odds"](table, {"p": (5, 0), "q": (9, 0), "r": (50, 0)}, within=1)
    assert odds.T.to_dict("list") == {"a": [0.5, 0.3, 0], "b": [0, 0, 0]}
    assert not recipes["exit_odds"](table, {"r": (50, 0)}, within=1).any(axis=None)


def test_a_zone_counts_those_inside_and_still_present(recipes):
    table = futures(("a", 0.75, [0, 5, 5]), ("a", 0.25, [0, 0, 5]), ("b", 1, [5, 5, 5]))
    table.loc[table["id"] == "b", "present"] = [1, 0.5, 0]
    count = recipes["expected_in"](table, [(4, -1), (6, -1), (6, 1), (4, 1)])
    assert count.to_dict() == {1: 1, 2: 1.25, 3: 1}


def test_pairs_are_close_only_at_the_same_time_and_by_their_discs(recipes):
    table = futures(("a", 1, [0, 3, 6]), ("b", 1, [9, 4.9, 6]), ("c", 1, [6, 9, 12]))
    assert recipes["close_pairs"](table, limit=1).to_dict() == {("a", "b"): 2}
    # The same at 60° north, across the antimeridian, where a degree of longitude is 55,800 m.
    table = table.assign(latitude=60.0, longitude=((table.pop("x") - 4) / 55_800) % 360 - 180)
    assert recipes["close_pairs"](table, limit=1).to_dict() == {("a", "b"): 2}
    assert recipes["close_pairs"](table, limit=0.8).to_dict() == {("a", "b"): 3}


def hall(count, north, seed):
    """Walkers go east for 10 steps, and then north or south to an exit."""
    rng, step = np.random.default_rng(seed), np.arange(19)
    tables = []
    for n in range(count):
        y = np.maximum(step - 10, 0) * (1 if rng.random() < north else -1)
        x, y = [np.minimum(step, 10), y] + rng.normal(0, 0.03, (2, 19)) + rng.normal(0, 0.2, (2, 1))
        tables.append(pd.DataFrame({"time": 5 * n + step, "id": f"{seed}-{n}", "x": x, "y": y}))
    return pd.concat(tables, ignore_index=True)


@pytest.fixture(scope="module")
def model():
    return tmnlite.Precedent(4, 10, hidden=32, batch=64).fit(hall(80, 0.75, 0), epochs=12)


def test_in_a_hall_the_usual_exit_is_the_likelier_and_the_odd_walker_is_found(recipes, model):
    today = hall(10, 0.75, 1)
    table = model.predict(today, at=7, modes=10, level=0.9).to_frame()
    north, south = recipes["exit_odds"](table, EXITS, within=3).loc["1-0"]
    assert north > south > 0.05 and north + south > 0.8

    odd = today["id"] == "1-6"
    today.loc[odd, "x"] += np.maximum(np.arange(19) - 10, 0)
    assert recipes["unusual"](model, today, 1).index.get_level_values("id").tolist() == ["1-6"]


def test_an_update_scores_first_and_keeps_both_days(recipes, model, tmp_path, monkeypatch):
    monkeypatch.setattr(tmnlite.Precedent, "default_steps", lambda *_: 5)
    model.save(path := tmp_path / "hall.npz")
    today = hall(12, 0, 2)
    assert recipes["update"](path, today) == tmnlite.evaluate(model, today)["ade"]
    precedents = tmnlite.load(path).explain(hall(1, 0, 3), at=7)
    assert {name[0] for name in precedents["id"]} == {"0", "2"}
