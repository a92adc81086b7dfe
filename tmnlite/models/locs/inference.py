"""The edges that the encoder infers over whole scenes, as an edge table."""

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.layers.categorical import Softmax
from tmnlite.models.locs.clips import Clip
from tmnlite.models.locs.network import Network
from tmnlite.models.locs.rollout import EDGES_AT_ONCE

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
    clip = Clip(
        geometry.scales.normalised(grid.position[rows], velocity, length),
        grid.scene[tracks],
        grid.first[tracks],
        length,
        None if grid.heading is None else grid.heading[rows],
        grid.observed(rows, 1).edges if geometry.scales.given_graph else None,
    )
    motion, spacetime = geometry.observe(clip)

    embedded = []
    for nodes, span in spacetime.spans(EDGES_AT_ONCE):
        own, a = geometry.features.forward(motion.part(nodes), span.graph)[0]
        embedded.append(network.embedding.forward(own, a, span.graph, from_batch=False)[0])
    g = np.concatenate(embedded)
    f = network.prior.forward(g, spacetime.edges, *network.nothing()[1:])[0][1]
    q = Softmax().forward(network.posterior.forward(g, f, spacetime.edges)[0])[0]
    row = rows[clip.row]
    return row[spacetime.graph.sender], row[spacetime.graph.receiver], q
