"""Made-up tracks with faults in them, for the tests of screening and of streams."""

import numpy as np
import pandas as pd
from scenes import straight, walkers


def abreast(rows=20, agents=3):
    """Agents who walk side by side, at 1 a step. The first one's rows are labelled by time."""
    tables = [straight(range(rows), name=i).assign(y=3.0 * i) for i in range(agents)]
    return pd.concat(tables, ignore_index=True)


def dirty(timing, seed):
    """Walkers with every kind of fault, and a slow reporter."""
    rng = np.random.default_rng(seed)
    slow = straight(np.arange(2, 60, rng.choice([2, 3, 9])), 0.3, "slow")
    table = pd.concat([walkers(timing, 6, seed), slow], ignore_index=True)
    table = table.assign(vx=1 + 0.1 * np.sin(table["x"]), vy=0.3, heading=np.sin(table["x"]))
    for _, rows in table.groupby("id"):
        for length in rng.choice([1, 1, 2, 3, 99], 2):  # from 3 on, it is another agent
            some = rows.index[rng.choice([0, 1, rng.integers(len(rows))]) :][:length]
            table.loc[some, ["x", "y"]] += rng.normal(0, 10 ** rng.uniform(1, 4), 2)
    for column, value in [("vx", 9999), ("vy", np.nan), ("heading", np.nan)]:
        table.loc[rng.random(len(table)) < 0.04, column] = value
    return table
