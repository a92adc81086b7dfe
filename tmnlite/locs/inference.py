"""The edges that the encoder infers over whole scenes, as an edge table."""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.locs.buffers import Buffers
from tmnlite.locs.graph import Nodes
from tmnlite.locs.rollout import EDGES_AT_ONCE
from tmnlite.locs.step import Network

ROWS_AT_ONCE = 20_000  # more where one scene is longer


def edge_table(network: Network, grid: Grid) -> pd.DataFrame:
    opens = np.flatnonzero(np.diff(grid.scene, prepend=-1))  # each scene's first track
    opens = opens[np.diff(grid.start[opens] // ROWS_AT_ONCE, prepend=-1) > 0]
    ends = np.append(opens[1:], len(grid.scene))
    parts = [_infer(network, grid, slice(a, b)) for a, b in zip(opens, ends, strict=True)]
    sender, receiver, q = (np.concatenate(column, axis=-1) for column in zip(*parts, strict=True))
    order = np.lexsort([receiver, sender, grid.moment[receiver]])
    sender, receiver, q = sender[order], receiver[order], q[:, order]

    tracks, agent = grid.tracks, grid.agent[grid.track]
    ids = pd.Index(tracks.ids.tolist())
    return pd.DataFrame(
        {
            "scene": pd.Index(tracks.scene_names.tolist())[tracks.scene[agent[receiver]]],
            "time": tracks.clock.restore(grid.time(receiver)),
            "sender": ids[agent[sender]],
            "receiver": ids[agent[receiver]],
            "type": q.argmax(axis=0),
            "probability": q.max(axis=0),
        }
    )


def _infer(network: Network, grid: Grid, tracks: slice) -> tuple[Array, Array, Array]:
    """Each edge's sender and receiver, as grid rows, and its posterior, (types, edges)."""
    geometry, length = network.geometry, np.diff(grid.start)[tracks]
    rows = np.arange(grid.start[tracks.start], grid.start[tracks.stop])
    velocity = None if grid.velocity is None else grid.velocity[rows]
    nodes = Nodes(
        *geometry.scales.normalised(grid.position[rows], velocity, length),
        grid.scene[tracks],
        grid.first[tracks],
        length,
        None if grid.heading is None else grid.heading[rows],
        grid.observed(rows, 1).edges if geometry.scales.given_graph else None,
    )
    motion, dynamic = geometry.observe(nodes)
    whole = Buffers(network, motion, dynamic, 0, hindsight=True)
    if len(whole.a):
        for steps in dynamic.split(EDGES_AT_ONCE):  # without hindsight: by the running statistics
            now = Buffers(network, motion.part(dynamic.nodes.rows(steps)), dynamic.part(steps), 0)
            if len(now.a):
                geometry.features.fill(now.motion, now.dynamic.graph, now.own, now.a)
                network.embed(now)
                whole.g[dynamic.edges.rows(steps)] = now.g
        network.infer(whole)
    row = rows[nodes.row]
    return row[dynamic.graph.sender], row[dynamic.graph.receiver], whole.z
