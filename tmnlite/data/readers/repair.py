"""From rows in any order to the fields of `Tracks`: drop incomplete rows, sort, merge repeats."""

import logging
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.data.clock import infer_step
from tmnlite.data.readers.cells import recurring
from tmnlite.data.readers.columns import PLANAR, VELOCITY, suggests
from tmnlite.data.readers.rows import Rows
from tmnlite.errors import InputError

log = logging.getLogger("tmnlite")

NEEDED = ("scene", "time", "id", *PLANAR)
MANY = 2_000_000  # rows, from which a sort in linear time repays importing it
BLOCK = 2**16  # rows copied at a time, to stay within the cache


def build_tracks(rows: Rows, step: float | str | None) -> dict[str, Any]:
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

    position = _gather(frame, PLANAR, order)
    _check_repeats(position, repeated, rows.extra, order)
    velocity = heading = None
    if "vx" in frame:
        velocity = _merge(_gather(frame, VELOCITY, order), repeated)
    if "heading" in frame:
        heading = _merge(_gather(frame, ("heading",), order), repeated, angles=True)[:, 0]

    if len(order) < len(frame):
        rows.flag("incomplete_rows", ~complete)
    if repeated.any():
        rows.flag("repeated_times", order[repeated])
        time, order = time[~repeated], order[~repeated]
        start -= np.searchsorted(np.flatnonzero(repeated), start)
    return {
        "time": time,
        "position": _merge(position, repeated),
        "velocity": velocity,
        "heading": heading,
        "source": order,
        "start": start,
        "scene": scene,
        "ids": agents["id"].to_numpy(object),
        "scene_names": scene_names,
        "step": infer_step(time, start) if step is None else rows.clock.interval("step", step),
        "repairs": {"incomplete_rows": 0, "unsorted_rows": unsorted, "repeated_times": 0},
        "source_tracks": source_tracks,
    }


def _complete_rows(frame: pd.DataFrame) -> np.ndarray:
    """Which rows say who was where, and when. Where many do not, say which column is empty."""
    if frame.empty:
        raise InputError("there are no rows of data")
    empty = {name: frame[name].isna().to_numpy() for name in NEEDED if name in frame}
    complete = ~reduce(np.logical_or, empty.values())
    if (lost := len(frame) - np.count_nonzero(complete)) > len(frame) / 10:
        emptiest = max(empty, key=lambda name: empty[name].sum())
        emptiest = "position" if emptiest in "xy" else emptiest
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


def _merge(values: np.ndarray, repeated: np.ndarray, angles: bool = False) -> np.ndarray:
    """Average the known values of each agent and time. Exact copies give exactly their value."""
    if not repeated.any():
        return values
    shared = repeated | np.roll(repeated, -1)
    members, first = values[shared], ~repeated[shared]
    start = np.flatnonzero(first)
    one = np.fmax.reduceat(members, start)  # any known one will do to measure the others from
    away = members - one[first.cumsum() - 1]
    away = (away + np.pi) % (2 * np.pi) - np.pi if angles else away
    known = np.maximum(np.add.reduceat(~np.isnan(away), start), 1)
    merged = values[~repeated]
    merged[shared[~repeated]] = one + np.add.reduceat(np.nan_to_num(away), start) / known
    return merged


def _check_repeats(
    position: np.ndarray, repeated: np.ndarray, extra: pd.DataFrame, order: np.ndarray
) -> None:
    """Refuse to average what are really different agents or scenes with the same id."""
    clashes = np.flatnonzero(repeated)
    clashes = clashes[(position[clashes] != position[clashes - 1]).any(axis=1)]
    if len(clashes) < 10:
        return
    clocks = [name for name in extra if suggests("time", name)]
    advice = {name: f"time={name}, or time={name}+HOURS and --date-format" for name in clocks}
    for name, ids in recurring(extra).items():
        if len(ids.categories) <= len(ids) / 10:  # few values, unlike a measurement
            advice.setdefault(name, f"scene={name} or --columns id={name}+ID_COLUMN")
    for name, remedy in advice.items():
        one, other = (extra[name].iloc[order[rows]].astype(str) for rows in (clashes, clashes - 1))
        if (one.to_numpy() != other.to_numpy()).all():
            raise InputError(
                f"{len(clashes):,} rows put one id in two places at one time, and column {name!r} "
                f"tells them apart; give --columns {remedy}"
            )
    if len(clashes) > len(position) / 4:
        log.warning(
            "%d rows put one id in two places at one time, and were averaged; "
            "check that the times are not rounded and that agents do not share ids",
            len(clashes),
        )
