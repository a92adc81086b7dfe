"""Which columns are the time and the id. Names only suggest them, and the motion has the last word.

Every guess is checked in one way: under the right one, agents move in short steps.
"""

import numpy as np
import pandas as pd

from tmnlite.data.readers import cells
from tmnlite.data.readers.columns import TRACK_ROLES, is_time, listed, spellings, words_and_unit
from tmnlite.data.readers.rows import SAMPLE, Options, Rows, steps
from tmnlite.data.readers.times import times
from tmnlite.errors import InputError

NO_ID = [*cells.EMPTY, "-1"]  # what trackers write for a detection that belongs to no track
CLASHES = 0.1  # the share of steps that take no time, above which the rows are not one agent's
CLEARLY = 2  # a name is overruled by a column under which the motion is this much smoother


def roughness(frame: pd.DataFrame) -> float:
    """The mean step, as a share of the distance between any two rows: near 1 for shuffled rows.

    It is infinite if hardly any id comes twice, or if ids are often in two places at once.
    """
    earlier, later, length, elapsed = steps(frame)
    clashes = np.sum((elapsed == 0) & (length > 0))
    if np.count_nonzero(elapsed) <= len(frame) / 10 or clashes > CLASHES * len(length):
        return np.inf
    place = frame.filter(["x", "y", "latitude", "longitude"]).to_numpy()
    apart = np.linalg.norm(
        place[earlier] - np.random.default_rng(0).permutation(place[later]), axis=1
    )
    far, usual = np.quantile(apart, 0.75) or np.inf, np.median(elapsed[elapsed > 0])
    # No wild row may outweigh the rest, and an agent may go far in a long gap.
    return float(np.mean(np.minimum(length / far, 1) * usual / np.maximum(elapsed, usual)))


def nonsense(frame: pd.DataFrame) -> float:
    """For a table with no names at all: its roughness, and two more signs of columns mixed up."""
    earlier, later, _, elapsed = steps(frame)
    lone = 1 - len(later) / len(frame)
    # Real times run one way through the file, or at least are regular.
    backward, regular = later < earlier, pd.Series(elapsed).round(3).duplicated()
    disorder = len(later) and min(backward.mean(), 1 - backward.mean(), 1 - regular.mean())
    return roughness(frame) + lone + 2 * disorder


def choose_time(table: pd.DataFrame, rows: Rows, options: Options) -> None:
    """Of several clocks, keep the likeliest by name, unless another fits clearly better."""
    named = rows.roles["time"]
    others = [name for name in rows.extra if is_time(name) and [name] not in rows.roles.values()]
    if "time" in options.columns or len(named) > 1 or not others:
        return
    scores, sample = {}, rows.frame.head(SAMPLE)
    for name in named + others:
        try:
            time, _ = times(table[name].head(SAMPLE), options.decimal, options.date_format)
            scores[name] = roughness(sample.assign(time=time))
        except InputError:
            scores[name] = np.inf
    if CLEARLY * scores[best := min(scores, key=scores.__getitem__)] < scores[named[0]]:
        rows.take("time", best)


def identify(rows: Rows, options: Options) -> None:
    """Give the frame an `id` column: the one named, the one that fits the motion, or a constant."""
    frame = rows.frame
    if "id" in frame:
        _drop_untracked(frame)
    if "id" not in options.columns:
        # A database's `id` counts the rows.
        counts_rows = "id" in frame and rows.roles["id"][0].lower() == "id"
        counts_rows = counts_rows and 1 < len(frame["id"].cat.categories) == len(frame)
        if name := _better_id(rows) if "id" in frame and not counts_rows else _find_id(rows):
            frame["id"] = cells.labels(rows.extra[name])
            rows.take("id", name)
            _drop_untracked(frame)
        elif counts_rows and len(frame) >= 10 and frame["time"].is_unique:
            del frame["id"], rows.roles["id"]
    if "id" not in frame:
        rows.notes.append("no column tells agents apart, so the rows are taken as one agent's")
        frame["id"] = pd.Categorical([0]).repeat(len(frame))


def _drop_untracked(frame: pd.DataFrame) -> None:
    """Empty an id such as `None` or -1, if it is in several places at once."""
    ids = frame["id"].cat.categories
    for name in ids[ids.isin([*NO_ID, -1])]:
        own = frame[frame["id"] == name].drop_duplicates()
        if own.filter(["scene", "time"]).duplicated().mean() > CLASHES and len(own) > 2:
            frame["id"] = frame["id"].cat.remove_categories([name])


def _is_id(name: str) -> bool:
    last_word = words_and_unit(name)[0][-1:]
    return last_word in [("id",), ("identifier",)] or bool(
        spellings(name) & {*TRACK_ROLES["id"][:-1]}
    )


def _better_id(rows: Rows) -> str | None:
    """Another column that is named like an id, if it fits clearly better than the one that was."""
    sample = rows.frame.head(SAMPLE)
    labels = cells.recurring(rows.extra.head(SAMPLE).filter(filter(_is_id, rows.extra)))
    scores = {name: roughness(sample.assign(id=ids)) for name, ids in labels.items()}
    best = min(scores, key=lambda name: scores[name] or np.inf, default=None)  # 0 names a place
    return best if best and 0 < CLEARLY * scores[best] < roughness(sample) else None


def _find_id(rows: Rows) -> str | None:
    """The column under which the motion is smoothest, if it is clearly smoother than under none."""
    labels = cells.recurring(rows.extra)
    known = (
        name for alias in TRACK_ROLES["id"][:-1] for name in labels if alias in spellings(name)
    )
    if name := next(known, None):
        return name

    frame = rows.frame.drop(columns="id", errors="ignore")
    (earlier, later, length, elapsed), mixed, scores = steps(frame), roughness(frame), {}
    for name, ids in labels.items():
        own, across = roughness(frame.assign(id=ids)), ids.codes[earlier] != ids.codes[later]
        # Agents seen together zigzag when mixed; agents seen in turn leap where they change.
        leaps = across.any() and not across.all()
        leaps = leaps and np.median(length[across]) > 2.5 * np.quantile(length[~across], 0.98)
        if own < np.inf and (1.5 * own < mixed or leaps):
            scores[name] = (own, not _is_id(name), -len(ids.categories))
    if scores:
        return min(scores, key=scores.__getitem__)
    named = [name for name, ids in labels.items() if _is_id(name) and ids.codes.any()]
    clash = np.sum((elapsed == 0) & (length > 0)) > CLASHES * len(length)
    if "id" not in rows.frame and (clash or named):
        why = "rows at one time lie in different places"
        why = why if clash else f"{listed(named)} may tell agents apart"
        raise InputError(
            f"no column for id, and {why}; give --columns id=NAME, or id= if all are one agent's"
        )
    return None
