"""From rows in any order to `Tracks`: drop unusable rows, sort, merge repeated times, project."""

import logging

import numpy as np
import pandas as pd

from tmnlite.data.clock import infer_step
from tmnlite.data.projection import Projection
from tmnlite.data.readers.columns import GEOGRAPHIC, PLANAR, VELOCITY
from tmnlite.data.readers.rows import Rows
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError

log = logging.getLogger("tmnlite")


def build_tracks(rows: Rows, step: float | None) -> Tracks:
    frame = rows.frame
    if frame.empty:
        raise InputError("there are no rows of data")
    if "scene" not in frame:
        frame = frame.assign(scene=pd.Categorical([0]).repeat(len(frame)))
    scene_codes, id_codes = (frame[name].array.codes for name in ("scene", "id"))
    scene_names, ids = (frame[name].cat.categories.to_numpy(object) for name in ("scene", "id"))
    named = (scene_codes >= 0) & (id_codes >= 0)
    agent, pairs = pd.factorize(np.where(named, scene_codes * np.int64(len(ids)) + id_codes, -1))
    time = frame["time"].to_numpy()

    usable = np.flatnonzero(frame.notna().all(axis=1))
    if len(usable) == 0:
        emptiest = frame.isna().sum().idxmax()
        raise InputError(f"every row has an empty cell, most of them for {emptiest}; fill them in")
    if len(usable) < len(frame):
        agent, time = agent[usable], time[usable]

    # Number the agents by scene, in order of appearance, and then by first time.
    first_time = np.full(len(pairs), np.inf)
    np.minimum.at(first_time, agent, time)
    pair_scene = pd.factorize(pairs // len(ids))[0]
    kept = np.flatnonzero(np.isfinite(first_time))
    kept = kept[np.lexsort((first_time[kept], pair_scene[kept]))]
    rank = np.zeros(len(pairs), dtype=np.int64)
    rank[kept] = np.arange(len(kept))
    agent = rank[agent]
    scene, scenes = pd.factorize(pairs[kept] // len(ids))

    order, unsorted = _sort(agent, time)
    agent, time, order = agent[order], time[order], usable[order]
    repeated = np.append(False, (agent[1:] == agent[:-1]) & (time[1:] == time[:-1]))
    start = np.searchsorted(agent[~repeated], np.arange(len(kept) + 1))
    del agent, usable

    position = _gather(frame, PLANAR if "x" in frame else GEOGRAPHIC, order)
    projection = None
    if "latitude" in frame:
        # Centred on the earliest row, so that no later row can move the map.
        first = slice(np.searchsorted(scene, 1))
        earliest = position[np.flatnonzero(~repeated)[start[:-1][first]]]
        earliest = earliest[first_time[kept][first] == time[0]]
        latitude, longitude = min(earliest[:, :2].tolist())
        projection = Projection(latitude, longitude, rows.altitude_unit)
        position = projection.to_metres(position)
    _check_repeats(position, repeated, rows.extra, order)
    velocity = _merge(_gather(frame, VELOCITY, order), repeated) if "vx" in frame else None
    heading = None
    if "heading" in frame:
        heading = _merge_angles(frame["heading"].to_numpy()[order], repeated)

    time, order = time[~repeated], order[~repeated]
    return Tracks(
        time=time,
        position=_merge(position, repeated),
        velocity=velocity,
        heading=heading,
        extra={str(name): column.to_numpy()[order] for name, column in rows.extra.items()},
        start=start,
        scene=scene,
        ids=ids[pairs[kept] % len(ids)],
        scene_names=scene_names[scenes],
        step=infer_step(time, start) if step is None else float(step),
        step_given=step is not None,
        clock=rows.clock,
        projection=projection,
        graph=rows.graph,
        repairs={
            "incomplete_rows": len(frame) - len(repeated),
            "unsorted_rows": unsorted,
            "repeated_times": int(repeated.sum()),
        },
        source_rows=len(frame),
        source_tracks=int((pairs >= 0).sum()),
    )


def _sort(agent: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, int]:
    """The order by agent and then time, and how many rows were earlier than their agent's last."""
    order = _stable_order(agent)
    unsorted = np.count_nonzero((np.diff(time[order]) < 0) & (np.diff(agent[order]) == 0))
    if unsorted:
        order = _stable_order(pd.factorize(time, sort=True)[0])
        order = order[_stable_order(agent[order])]
    return order, int(unsorted)


def _stable_order(codes: np.ndarray) -> np.ndarray:
    """A stable argsort, several times faster: sort the codes with the row in their low bits."""
    keys = codes << 32
    keys |= np.arange(len(codes))
    keys.sort()
    keys &= 2**32 - 1
    return keys


def _gather(frame: pd.DataFrame, names: tuple[str, ...], order: np.ndarray) -> np.ndarray:
    present = [name for name in names if name in frame]
    values = np.empty((len(order), len(present)))
    for axis, name in enumerate(present):
        values[:, axis] = frame[name].to_numpy()[order]
    return values


def _merge(values: np.ndarray, repeated: np.ndarray) -> np.ndarray:
    """Average the rows of each agent and time. Exact copies give exactly their value."""
    if not repeated.any():
        return values
    merged = values[~repeated]
    group = np.cumsum(~repeated) - 1
    into = group[repeated]
    np.add.at(merged, into, (values[repeated] - merged[into]) / np.bincount(group)[into, None])
    return merged


def _merge_angles(angle: np.ndarray, repeated: np.ndarray) -> np.ndarray:
    """Average on the circle, as turns away from the first row of each time."""
    first = angle[~repeated]
    turn = np.angle(np.exp(1j * (angle - first[np.cumsum(~repeated) - 1])))
    return first + _merge(turn[:, None], repeated)[:, 0]


def _check_repeats(
    position: np.ndarray, repeated: np.ndarray, extra: pd.DataFrame, order: np.ndarray
) -> None:
    """Refuse to average what are really different agents or scenes with the same id."""
    clashes = np.flatnonzero(repeated)
    clashes = clashes[(position[clashes] != position[clashes - 1]).any(axis=1)]
    if len(clashes) < 10:
        return
    for name, column in extra.items():
        codes = pd.factorize(column.astype(str))[0][order]
        is_label = codes.max() < len(codes) / 10  # few values, unlike a measurement
        if is_label and (codes[clashes] != codes[clashes - 1]).all():
            raise InputError(
                f"{len(clashes):,} rows put one id in two places at one time, and column {name!r} "
                f"tells them apart; give --columns scene={name} or --columns id={name}+ID_COLUMN"
            )
    if len(clashes) > len(position) / 4:
        log.warning(
            "%d rows put one id in two places at one time, and were averaged; "
            "check that the times are not rounded and that agents do not share ids",
            len(clashes),
        )
