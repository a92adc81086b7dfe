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
    """Repair the rows, counting what that took. With no `step`, it is inferred."""
    frame = rows.frame
    if frame.empty:
        raise InputError("there are no rows of data")
    if "scene" not in frame:
        frame = frame.assign(scene=pd.Categorical([0]).repeat(len(frame)))
    usable = np.flatnonzero(frame.notna().all(axis=1))
    if len(usable) == 0:
        emptiest = frame.isna().sum().idxmax()
        raise InputError(f"every row has an empty cell, most of them for {emptiest}; fill them in")

    agent, first_rows, source_tracks = _number_agents(frame, usable)
    scene, scene_names = pd.factorize(frame["scene"].iloc[first_rows].to_numpy(object))
    order, unsorted = _sort(agent, frame["time"].to_numpy()[usable])
    agent, order = agent[order], usable[order]  # from here on, row i is frame's row order[i]
    del usable
    time = frame["time"].to_numpy()[order]
    repeated = np.append(False, (agent[1:] == agent[:-1]) & (time[1:] == time[:-1]))
    start = np.searchsorted(agent[~repeated], np.arange(len(scene) + 1))

    position = _gather(frame, PLANAR if "x" in frame else GEOGRAPHIC, order)
    projection = None
    if "latitude" in frame:
        # Centred on an earliest row, so that no later row can move the map.
        latitude, longitude = min(position[(scene[agent] == 0) & (time == time[0]), :2].tolist())
        projection = Projection(latitude, longitude, rows.altitude_unit)
        position = projection.to_metres(position)
    del agent
    _check_repeats(position, repeated, rows.extra, order)
    velocity = heading = None
    if "vx" in frame:
        velocity = _merge(_gather(frame, VELOCITY, order), repeated)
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
        ids=frame["id"].iloc[first_rows].to_numpy(object),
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


def _number_agents(frame: pd.DataFrame, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Number the agents by scene, in order of appearance, and then by first time.

    Returns each usable row's agent, a row of each agent, and the agents there were in all rows.
    """
    scene, name = (frame[label].cat.codes.to_numpy(np.int64) for label in ("scene", "id"))
    agent, pairs = pd.factorize((scene << 32) | name)  # negative where either is missing
    agent = agent[usable]
    first_time, row = np.full(len(pairs), np.inf), np.zeros(len(pairs), dtype=np.int64)
    np.minimum.at(first_time, agent, frame["time"].to_numpy()[usable])
    row[agent] = usable
    has_rows = np.isfinite(first_time)
    order = np.lexsort((first_time, pd.factorize(pairs >> 32)[0], ~has_rows))
    return np.argsort(order)[agent], row[order[: has_rows.sum()]], int((pairs >= 0).sum())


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
