"""Tracks as the track encoder sees them. Nothing here depends on a weight.

A track is cut into `points` legs of equal duration. Leg k has the mean velocity m_k, and from that
a frame Q_k, just as an agent's step has. Its description is

    [Q_kᵀ m_k,  Q_kᵀ (m_k - m_k-1),  Q_kᵀ (the mean of m_1 ... m_k),  log(the track's steps) / 4]

which no turn or move of the track changes. `place` adds [place_k, m_k, Q_kᵀ place_k].
"""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.windows import Finished, Observed
from tmnlite.locs.geometry import Geometry
from tmnlite.locs.places import Places


class Shapes:
    def __init__(self, geometry: Geometry, points: int, places: Places | None) -> None:
        self.geometry, self.points, self.places = geometry, points, places
        self.size = (6 if places else 3) * geometry.dimensions + 1

    def of_finished(self, finished: Finished) -> Array:
        """(tracks, points, size)"""
        scales, D = self.geometry.scales, self.geometry.dimensions
        moves = np.diff(finished.start)[:, None, None] - 1
        corners = _corners(finished, self.points) / scales.length
        m = np.diff(corners, axis=1) * self.points / np.maximum(moves, 1) / scales.stride

        axes, last = np.empty((*m.shape, D)), np.zeros((len(m), D, D))
        for k in range(self.points):
            axes[:, k] = last = self.geometry.frames.forward(m[:, k], last)[0]
        so_far = m.cumsum(axis=1) / np.arange(1, self.points + 1)[:, None]
        parts = [_local(axes, v) for v in (m, np.diff(m, axis=1, prepend=m[:, :1]), so_far)]
        parts.append(np.broadcast_to(np.log1p(moves) / 4, (*m.shape[:2], 1)))
        if self.places:
            place = self.places.forward(corners[:, 1:])
            parts += [place, m, _local(axes, place)]
        return np.concatenate(parts, axis=2)

    def of_observed(self, observed: Observed) -> Array:
        """The same for each agent's observed steps."""
        steps, length = observed.position.shape[1], observed.length
        real = np.arange(steps) >= steps - length[:, None]
        return self.of_finished(Finished(observed.position[real], np.append(0, length.cumsum())))


def _corners(tracks: Finished, legs: int) -> Array:
    """(tracks, legs + 1, D) positions at even times from each track's start to its end."""
    first, last = tracks.start[:-1, None], tracks.start[1:, None] - 1
    whole, part = np.divmod((last - first) * np.arange(legs + 1), legs)
    before, after = (tracks.position[np.minimum(first + whole + n, last)] for n in (0, 1))
    return before + (after - before) * part[..., None] / legs


def _local(axes: Array, vectors: Array) -> Array:
    return np.einsum("nkad,nkd->nka", axes, vectors)
