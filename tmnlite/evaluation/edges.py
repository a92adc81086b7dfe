"""How well a model finds the true edges."""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.given_graph import GivenGraph
from tmnlite.data.grid import Grid
from tmnlite.errors import InputError
from tmnlite.models.base import Model


def check_infers_edges(model: Model) -> None:
    if not hasattr(model, "infer_edges"):
        raise InputError(
            f"{model.name} infers no edges; leave edges out, or train a model that does, such as "
            "locs"
        )


def edge_scores(grid: Grid, inferred: pd.DataFrame, true: pd.DataFrame) -> dict[str, float]:
    """F1 over every pair of agents at every step that has a next one. Any type but 0 is positive.

    `edge_f1` compares the edges of one step. But a true edge is usually recorded at the step that
    it led to, so `edge_f1_causal` compares each inferred edge with the truth of the next step.
    """
    rows = np.arange(len(grid))
    agent, time = grid.agent[grid.track], grid.time(rows)
    has_next = np.append(np.diff(grid.track) == 0, False)

    def positives(table: pd.DataFrame) -> Array:  # (2, E) the sender's row and the receiver's
        return GivenGraph(grid.tracks, table, grid.step).among(agent, grid.moment, time)

    def scored(ends: Array) -> Array:
        ends = ends[:, has_next[ends].all(axis=0)]
        return ends[0] * len(grid) + ends[1]

    def f1(found: Array, wanted: Array) -> float:
        total = len(found) + len(wanted)
        return 2 * len(np.intersect1d(found, wanted)) / total if total else 1.0

    truth, found = positives(true), scored(positives(inferred))
    if truth.size == 0:
        raise InputError(
            "the edge table has no edge between agents of these tracks; check that its scenes, "
            "times and ids are theirs"
        )
    return {"edge_f1": f1(found, scored(truth)), "edge_f1_causal": f1(found, scored(truth - 1))}
