"""Remakes the weights that ship with the package, from simulated sites and nothing else.

    python -m tmnlite.precedent.pretraining OUT.npz [STEPS]

What the network learns there is how to smooth a track, how agents give way, and how far to trust a
precedent. None of that belongs to a site or a unit, so it carries over to real ones.
"""

import sys

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.simulators.sites import site
from tmnlite.data.spec import DataSpec
from tmnlite.data.tracks import Tracks
from tmnlite.fast.machine import one_core_each
from tmnlite.files import PathLike, check_output
from tmnlite.precedent.examples import PrecedentExamples, Windows, choose, windows_at
from tmnlite.precedent.model import HORIZONS, OBSERVES, Precedent
from tmnlite.precedent.situation import SHARED, joined, spans_of
from tmnlite.training.loop import Problem, Run, Shard

STEPS, BATCH = 140_000, 512
SITES, WINDOWS = 600, 2000  # in hand at one time; from each
DRAWS = 12  # of a window, on average, before all the sites are replaced
LONG, FLAT = 0.15, 0.2  # the share of sites watched for long; of 3D ones seen from above
EARLIER, ELSEWHERE = 0.4, 0.12  # whose first part is an earlier scene; that is of another site


def pretrain(out: PathLike, steps: int = STEPS) -> None:
    check_output(out)
    model = _blank(8, 12, batch=BATCH, learning_rate=2.5e-3, weight_decay=0.03)
    model.assemble()
    examples, drawn, rounds = None, 0, 0

    def gradient(shard: Shard) -> float:
        nonlocal examples, drawn, rounds
        if examples is None or drawn > DRAWS * len(examples):
            examples = None  # to free the memory
            examples, drawn, rounds = simulated(rounds), 0, rounds + 1
        drawn += shard.size
        return model.gradient(model.network, examples.draw(shard.size, shard.rng), shard)

    with one_core_each():
        run = Run(Problem(model.params, {}, gradient, None), model.settings, 0, steps, np.inf)
        run.train(lambda: None, "pretraining")
    model.settings = model.Settings()
    model.save(out)


def simulated(seed: int) -> PrecedentExamples:
    """Windows from many sites, each with an observe and a horizon of its own."""
    found = filter(None, (_site_windows([seed, number]) for number in range(SITES)))
    windows, chances = zip(*found, strict=True)
    return PrecedentExamples(joined(windows), np.concatenate(chances), noisy=0.05)


def _site_windows(seed: list[int]) -> tuple[Windows, Array] | None:
    rng = np.random.default_rng([*seed, 1])
    one = site(seed, rows=80_000 if rng.random() < LONG else int(rng.uniform(8_000, 20_000)))
    table = one.assign(scene=1)
    if len(table) < 1000:
        return None
    if "z" in table and rng.random() < FLAT:
        table = table.drop(columns=["z", "vz"], errors="ignore")
    if (kind := rng.random()) < EARLIER:
        table.loc[table["time"] < table["time"].quantile(rng.uniform(0.3, 0.8)), "scene"] = 0
    elif kind < EARLIER + ELSEWHERE:
        table = pd.concat([_disguised(site([*seed, 2], one.attrs["kind"]), table), table])
    if "z" not in table:  # so that all sites' windows can be joined
        table = table.assign(z=0.0, **{"vz": 0.0} if "vx" in table else {})
    grid = Grid(Tracks.from_frame(table.sort_values("scene", kind="stable"), step=1), 1)

    longest = np.quantile(np.diff(grid.start), 0.8)
    for _ in range(50):  # short spans are the commonest, and a window must fit most long tracks
        observe, horizon = _between(OBSERVES, 9, rng), _between(HORIZONS, 22, rng)
        if observe + horizon <= longest:
            break
    rows, chance, stay_weight = choose(grid, spans_of(observe, horizon), WINDOWS, rng)
    if kind >= EARLIER and grid.scene[-1]:
        here = grid.scene[grid.track[rows]] == 1
        rows, chance, stay_weight = rows[here], chance[here], stay_weight[here]
    if len(rows) < 100:
        return None
    windows = windows_at(_blank(observe, horizon), grid, rows, stay_weight)
    if "vx" not in table:  # likewise
        unknown = np.full((len(rows), SHARED, 3), np.nan, np.float32)
        windows = windows._replace(situation=windows.situation._replace(reported=unknown))
    return windows, chance * min(len(rows) / WINDOWS, 1) / chance.sum()


def _blank(observe: int, horizon: int, **settings: float) -> Precedent:
    model = Precedent(observe, horizon, **settings)  # type: ignore[arg-type]
    model.spec, model.facts = DataSpec(1.0, 3), {"inputs": [], "reports": True}
    return model


def _between(limits: tuple[int, int], usual: int, rng: np.random.Generator) -> int:
    least, most = limits
    drawn = np.exp(rng.triangular(*np.log([0.7 * least, usual, 1.5 * most])))
    return int(np.clip(round(drawn), least, most))


def _disguised(other: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Another site's rows, laid over this one's ground as an earlier scene."""
    axes = [axis for axis in "xyz" if axis in table]
    other = other.filter(["time", "id", *axes, "class"]).reindex(columns=table.columns)
    size = table[["x", "y"]].std().mean() / other[["x", "y"]].std().mean()
    other[axes] = (other[axes] - other[axes].mean()).fillna(0) * size + table[axes].mean()
    return other.assign(scene=0)


if __name__ == "__main__":
    pretrain(sys.argv[1], *map(int, sys.argv[2:]))
