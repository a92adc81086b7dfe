"""NumPy arrays of (scene, time, agent, value) as a track table."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tmnlite.data.readers.columns import PLANAR, VELOCITY
from tmnlite.data.readers.rows import check_size
from tmnlite.errors import InputError


def array_table(
    positions: ArrayLike, velocities: ArrayLike | None = None, headings: ArrayLike | None = None
) -> pd.DataFrame:
    """See `Tracks.from_arrays`."""
    values = _real(positions, "positions")
    widths = (2, 3, 4, 6) if velocities is None else (2, 3)
    if values.ndim not in (3, 4) or values.shape[-1] not in widths:
        raise InputError(
            f"the array has shape {values.shape}; it must be (scene, time, agent, value) or "
            "(time, agent, value), with values x, y[, z] and then perhaps vx, vy[, vz]"
        )
    width = values.shape[-1]
    check_size(values.size // width)
    names = PLANAR[:width] if width < 4 else PLANAR[: width // 2] + VELOCITY[: width // 2]
    columns = dict(zip(names, values.reshape(-1, width).T, strict=True))
    if velocities is not None:
        given = _real(velocities, "velocities", values.shape)
        columns.update(zip(VELOCITY, given.reshape(-1, width).T, strict=False))
    if headings is not None:
        columns["heading"] = _real(headings, "headings", values.shape[:-1]).ravel()
    scene, time, agent = np.indices((1, *values.shape[:-1])[-3:], dtype=np.int32).reshape(3, -1)
    table = pd.DataFrame({"scene": scene, "time": time, "id": agent} | columns, copy=False)
    return table[~np.isnan(values).all(axis=-1).ravel()]


def _real(values: ArrayLike, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} have unequal lengths; pad absent agents with NaN") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must be real numbers, not {array.dtype}")
    if shape not in (None, array.shape):
        raise InputError(f"{name} must have shape {shape}, not {array.shape}")
    return np.where(values.mask, np.nan, array) if np.ma.isMaskedArray(values) else array
