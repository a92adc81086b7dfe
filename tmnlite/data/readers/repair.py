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

MANY = 2_000_000  # rows, from which a sort in linear time repays importing it
BLOCK = 2**16  # rows copied at a time, to stay within the cache


def build_tracks(rows: Rows, step: float | None) -> Tracks:
    """Repair the rows, counting what that took. With no `step`, it is inferred."""
    frame = rows.frame
    if "scene" not in frame:
        frame = frame.assign(scene=pd.Categorical([0]).repeat(len(frame)))
    complete = _complete_rows(frame)
    agent, source_tracks = _number_agents(frame, complete)
    start = np.append(0, np.cumsum(np.bincount(agent)[1:]))
    # From here on, row i is the frame's row order[i].
    order, time, unsorted = _sort(agent, frame["time"].to_numpy(), start)
    del agent
    agents = frame.iloc[order[start[:-1]]]  # the first row of each
    scene, scene_names = pd.factorize(agents["scene"].to_numpy(object))
    repeated = np.append(False, time[1:] == time[:-1])
    repeated[start[:-1]] = False

    position = _gather(frame, PLANAR if "x" in frame else GEOGRAPHIC, order)
    projection = None
    if "latitude" in frame:
        # Centred on an earliest row, so that no later row can move the map.
        earliest = agents[(scene == 0) & (agents["time"] == time[0])]
        latitude, longitude = min(earliest[["latitude", "longitude"]].to_numpy().tolist())
        projection = Projection(latitude, longitude, rows.altitude_unit)
        position = projection.to_metres(position)
    _check_repeats(position, repeated, rows.extra, order)
    velocity = heading = None
    if "vx" in frame:
        velocity = _merge(_gather(frame, VELOCITY, order), repeated)
    if "heading" in frame:
        heading = _merge_angles(frame["heading"].to_numpy()[order], repeated)

    if repeated.any():
        time, order = time[~repeated], order[~repeated]
        start -= np.searchsorted(np.flatnonzero(repeated), start)
    return Tracks(
        time=time,
        position=_merge(position, repeated),
        velocity=velocity,
        heading=heading,
        extra={str(name): column.to_numpy()[order] for name, column in rows.extra.items()},
        start=start,
        scene=scene,
        ids=agents["id"].to_numpy(object),
        scene_names=scene_names,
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
        source_tracks=source_tracks,
    )


def _complete_rows(frame: pd.DataFrame) -> np.ndarray:
    """Which rows have no empty cell. Where many have one, say in which column."""
    if frame.empty:
        raise InputError("there are no rows of data")
    complete = frame.notna().all(axis=1).to_numpy()
    if (lost := np.count_nonzero(~complete)) > len(frame) / 10:
        emptiest = frame.isna().sum().idxmax()
        if lost == len(frame):
            raise InputError(f"every row has an empty cell, mostly for {emptiest}; fill them in")
        log.warning("left out %d of %d rows, mostly for an empty %s", lost, len(frame), emptiest)
    return complete


def _number_agents(frame: pd.DataFrame, complete: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the agents from 1: by scene, in order of appearance, and then by first time.

    Returns each row's agent, with 0 for an incomplete row, and how many agents were named at all.
    """
    pair = frame["id"].array.codes  # with the scene in its high bits; negative if either is missing
    if (scene_codes := frame["scene"].array.codes).any():
        pair = scene_codes.astype(np.int64) << 32 | pair
    agent, pairs = pd.factorize(pair)
    del pair
    time = frame["time"].to_numpy()
    first_time = np.full(len(pairs), np.inf)
    np.minimum.at(first_time, agent, time if complete.all() else np.where(complete, time, np.inf))
    scene = pd.factorize(pairs.astype(np.int64) >> 32)[0]
    order = np.lexsort((first_time, scene, np.isinf(first_time)))
    agent = (np.argsort(order).astype(np.int32) + 1)[agent]
    agent[~complete] = 0
    return agent, int((pairs >= 0).sum())


def _sort(
    agent: np.ndarray, time: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """The complete rows by agent and then time, their times, and how many stepped back in time."""
    complete = slice(len(agent) - start[-1], None)  # agent 0 comes first
    order = _stable_order(agent)[complete]
    sorted_time = time[order]
    backward = np.append(False, sorted_time[1:] < sorted_time[:-1])
    backward[start[:-1]] = False
    if backward.any():
        order = _stable_order(pd.factorize(time, sort=True, use_na_sentinel=False)[0])
        order = order[_stable_order(agent[order])][complete]
        sorted_time = time[order]
    return order, sorted_time, int(backward.sum())


def _stable_order(codes: np.ndarray) -> np.ndarray:
    """A stable argsort of small whole numbers."""
    if len(codes) < MANY or (codes[1:] >= codes[:-1]).all():
        return np.argsort(codes, kind="stable")
    from scipy.sparse import csr_array  # slow to import

    # Put row i's one entry in column codes[i]. Reading by columns is then a counting sort.
    rows = np.arange(len(codes) + 1, dtype=np.int32)
    matrix = csr_array((np.ones(len(codes), bool), codes.astype(np.int32, copy=False), rows))
    return matrix.tocsc().indices


def _gather(frame: pd.DataFrame, names: tuple[str, ...], order: np.ndarray) -> np.ndarray:
    columns = [frame[name].to_numpy() for name in names if name in frame]
    values = np.empty((len(order), len(columns)))
    for begin in range(0, len(order), BLOCK):
        rows = order[begin : begin + BLOCK].astype(np.intp)
        for axis, column in enumerate(columns):
            values[begin : begin + BLOCK, axis] = column.take(rows)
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


def check_radians(tracks: Tracks) -> None:
    """Refuse headings that pass a full turn, unless as radians they follow the motion."""
    if tracks.heading is None or np.abs(tracks.heading).max() < 2 * np.pi + 0.01:
        return
    within = np.diff(tracks.agent) == 0
    dx, dy = np.diff(tracks.position[:, :2], axis=0)[within].T
    heading = tracks.heading[1:][within]
    if np.sum(dx * np.cos(heading) + dy * np.sin(heading)) < np.hypot(dx, dy).sum() * 0.9:
        raise InputError(
            f"headings reach {np.abs(tracks.heading).max():g} and do not look like radians; give "
            "--columns heading_degrees=NAME (anticlockwise from x), heading=NAME if they are "
            "radians, or heading= to leave them out"
        )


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
