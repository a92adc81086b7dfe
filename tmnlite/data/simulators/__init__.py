"""Simulated tracks, by name."""

from importlib import import_module
from typing import TYPE_CHECKING

from tmnlite.settings import choice, number

if TYPE_CHECKING:
    from pandas import DataFrame

# name: the most sites, flights, scenes, groups or tracks that it makes
SIMULATORS = {
    "sites": 1_000,
    "airport": 1_000_000,
    "particles": 300_000,
    "charged": 200_000,
    "crowd": 50_000,
    "streams": 1_000_000,
}


def simulate(
    name: str, count: int | None = None, seed: int = 0, **options: int
) -> "tuple[DataFrame, DataFrame | None]":
    """A track table, and the table of true edges where the simulator has any."""
    module = import_module(f"tmnlite.data.simulators.{choice('simulator', name, SIMULATORS)}")
    if count is not None:
        options["count"] = number("count", count, int, 1, SIMULATORS[name])
    return module.simulate(seed=number("seed", seed, int, 0, 2**53), **options)
