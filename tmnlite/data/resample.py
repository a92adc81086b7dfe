"""The TMN paper's preparation: every track stretched or shrunk to the same number of points."""

import numpy as np
import pandas as pd

from tmnlite.data.readers.rows import check_size
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError, log


def resample_to_points(tracks: Tracks, points: int) -> pd.DataFrame:
    """A table of each track at `points` evenly spaced times, from its first row to its last.

    The spacing depends on when a track ends, which a forecaster cannot know, so this is for
    `convert` alone. Time then counts points. Tracks follow one another on that clock in order
    of their start, and never overlap, since they no longer share a real one. Only positions
    and sites are kept.
    """
    if points < 2:
        raise InputError(f"a track needs at least 2 points, not {points}")
    start = tracks.track_start()
    first, last = start[:-1], start[1:] - 1
    if single := np.count_nonzero(first == last):
        log.info("left out %d tracks of a single row", single)
    first, last = first[first < last], last[first < last]
    if len(first) == 0:
        raise InputError("every track has a single row, and resampling takes two")
    check_size(len(first) * points)
    agent = tracks.agent[first]
    order = np.lexsort((tracks.time[first], tracks.scene[agent]))

    position = np.empty((len(order), points, tracks.dimensions))
    for slot, track in enumerate(order):
        rows = slice(first[track], last[track] + 1)
        time = tracks.time[rows] - tracks.time[rows.start]
        wanted = np.linspace(0, time[-1], points)
        for axis in range(tracks.dimensions):
            position[slot, :, axis] = np.interp(wanted, time, tracks.position[rows, axis])

    # An id's later tracks are told apart as "id (2)", "id (3)", ...
    visit = np.arange(len(agent)) - np.searchsorted(agent, agent) + 1
    ids = [i if n == 1 else f"{i} ({n})" for i, n in zip(tracks.ids[agent], visit, strict=True)]
    scene, row = tracks.scene[agent[order]], first[order].repeat(points)
    place = np.arange(len(scene)) - np.searchsorted(scene, scene)  # of each track in its scene
    table = tracks.table(tracks.agent[row], tracks.time[row], np.concatenate(position))
    table["time"] = (place[:, None] * points + np.arange(points)).ravel()
    table["id"] = pd.Index(ids)[order].repeat(points)
    return table.assign(site=tracks.extra["site"][row]) if "site" in tracks.extra else table
