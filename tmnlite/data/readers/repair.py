"""From rows in any order to `Tracks`: drop incomplete rows, sort, merge repeats."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.data.clock import infer_step
from tmnlite.data.readers.cells import recurring
from tmnlite.data.readers.columns import PLANAR, VELOCITY, suggests
from tmnlite.data.readers.rows import Rows, owners
from tmnlite.errors import InputError, log

NEEDED = ("scene", "time", "id", *PLANAR)


def build_tracks(rows: Rows, step: float | str | None, make: Any) -> Any:
    """Repair the rows, of which only the labels then remain, in the order of the tracks' rows."""
    if "scene" not in rows.frame:
        rows.frame = rows.frame.assign(scene=pd.Categorical([0]).repeat(len(rows.frame)))
    rows.leave_out("incomplete_rows", _incomplete(rows.frame))
    frame = rows.frame
    order, start, unsorted = _sort(frame)  # from here on, row i is the frame's row order[i]

    def gather(names: Iterable[str]) -> np.ndarray:
        return np.column_stack([frame[name].to_numpy()[order] for name in names if name in frame])

    time, position = frame["time"].to_numpy()[order], gather(PLANAR)
    repeated = _intervals(time, start) == 0
    _check_repeats(position, repeated, rows.extra, order)
    rows.flag("repeated_times", order[repeated])

    agents, kept = frame.iloc[order[start[:-1]]], order[~repeated]
    scene, scene_names = pd.factorize(agents["scene"].to_numpy(object))
    time, start = time[~repeated], start - np.searchsorted(np.flatnonzero(repeated), start)
    extra = {name: column.to_numpy()[kept] for name, column in rows.extra.items()}
    rows.frame = rows.extra = pd.DataFrame(index=frame.index[kept])
    return make(
        time=time,
        position=_merge(position, repeated),
        start=start,
        scene=scene,
        ids=agents["id"].to_numpy(object),
        scene_names=scene_names,
        step=infer_step(time, start) if step is None else rows.clock.interval("step", step),
        step_given=step is not None,
        velocity=_merge(gather(VELOCITY), repeated) if "vx" in frame else None,
        heading=_merge(gather(["heading"]), repeated, True)[:, 0] if "heading" in frame else None,
        extra=extra,
        clock=rows.clock,
        projection=rows.projection,
        graph=rows.graph,
        repairs={"incomplete_rows": 0, "unsorted_rows": unsorted, "repeated_times": 0},
    )


def _incomplete(frame: pd.DataFrame) -> np.ndarray:
    """Which rows do not say who was where, and when. If many, say which column is empty."""
    empty = {name: frame[name].isna().to_numpy() for name in NEEDED if name in frame}
    incomplete = reduce(np.logical_or, empty.values())
    if (lost := np.count_nonzero(incomplete)) > len(frame) / 10:
        emptiest = max(empty, key=lambda name: empty[name].sum())
        emptiest = "position" if emptiest in "xy" else emptiest
        if lost == len(frame):
            raise InputError(f"every row has an empty cell, mostly for {emptiest}; fill them in")
        log.warning("left out %d of %d rows, mostly for an empty %s", lost, len(frame), emptiest)
    return incomplete


def _sort(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows by agent and then time, where each agent's start, and how many stepped back.

    Agents are ordered by scene, as those appear, and then by their first time.
    """
    time, (agent, pairs) = frame["time"].to_numpy(), pd.factorize(owners(frame))
    first_time = np.full(len(pairs), np.inf)
    np.minimum.at(first_time, agent, time)
    agent = np.argsort(np.lexsort((first_time, pd.factorize(pairs >> 32)[0])))[agent]
    order, start = _stable_order(agent), np.append(0, np.cumsum(np.bincount(agent)))
    if unsorted := np.count_nonzero(_intervals(time[order], start) < 0):
        order = _stable_order(pd.factorize(time, sort=True)[0])
        order = order[_stable_order(agent[order])]
    return order, start, int(unsorted)


def _stable_order(codes: np.ndarray) -> np.ndarray:
    """A stable argsort. It is quicker to sort the numbers, each with its row in its low bits."""
    return np.sort(codes << 32 | np.arange(len(codes))).astype(np.int32)


def _intervals(time: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The time since the row before, or NaN at an agent's first."""
    intervals = np.diff(time, prepend=np.nan)
    intervals[start[:-1]] = np.nan
    return intervals


def _merge(values: np.ndarray, repeated: np.ndarray, angles: bool = False) -> np.ndarray:
    """Average the known values of each agent and time. Exact copies give exactly their value."""
    if not repeated.any():
        return values
    shared = repeated | np.roll(repeated, -1)
    members, group = pd.DataFrame(values[shared]), np.cumsum(~repeated[shared]) - 1
    one = members.groupby(group).max().to_numpy()  # any known one, to measure the others from
    away = members - one[group]
    away = (away + np.pi) % (2 * np.pi) - np.pi if angles else away
    merged = values[~repeated]
    merged[shared[~repeated]] = one + away.groupby(group).mean()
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
