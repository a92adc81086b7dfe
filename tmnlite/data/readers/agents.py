"""Which column tells the agents apart, where its name does not say."""

import numpy as np
import pandas as pd

from tmnlite.data.readers import cells
from tmnlite.data.readers.columns import TRACK_ROLES, listed, spellings, words_and_unit
from tmnlite.data.readers.rows import Options, Rows, owners, successive
from tmnlite.errors import InputError

NO_ID = [*cells.EMPTY, "-1"]  # what trackers write for a detection that belongs to no track
CLASHES = 0.1  # the share of steps that take no time, above which the rows are not one agent's


def identify(rows: Rows, options: Options) -> None:
    """Give the frame an `id` column: the one named, the one that fits the motion, or a constant."""
    frame = rows.frame
    if "id" in frame:
        _drop_untracked(frame)
    if "id" not in options.columns and ("id" not in frame or _numbers_the_rows(rows)):
        if name := _find(rows):
            rows.notes.append(f"column {name!r} is taken as id; --columns overrides")
            frame["id"] = cells.labels(rows.extra[name])
            rows.extra, rows.id_column = rows.extra.drop(columns=name), name
            _drop_untracked(frame)
        elif "id" in frame and len(frame) >= 10 and frame["time"].is_unique:
            del frame["id"]
    if "id" not in frame:
        rows.notes.append("no column tells agents apart, so the rows are taken as one agent's")
        frame["id"], rows.id_column = pd.Categorical([0]).repeat(len(frame)), None


def _numbers_the_rows(rows: Rows) -> bool:
    """Whether the column is a database's `id`, which counts rows and not agents."""
    ids = rows.frame["id"].cat.categories
    if str(rows.id_column).lower() != "id" or not 1 < len(ids) == len(rows.frame):
        return False
    return bool(ids.astype(str).str.fullmatch(r"\d+").all())


def _drop_untracked(frame: pd.DataFrame) -> None:
    """Empty an id such as `None` or -1, if it is in several places at once."""
    ids = frame["id"].cat.categories
    for name in ids[ids.isin([*NO_ID, -1])]:
        own = frame[frame["id"] == name].drop_duplicates()
        if own.filter(["scene", "time"]).duplicated().mean() > CLASHES and len(own) > 2:
            frame["id"] = frame["id"].cat.remove_categories([name])


def _find(rows: Rows) -> str | None:
    """The column under which the motion is smoothest, if it is clearly smoother than under none."""
    labels = {name: _codes(column) for name, column in rows.extra.items()}
    candidates = {name: codes for name, codes in labels.items() if codes is not None}
    for alias in TRACK_ROLES["id"][:-1]:
        for name in candidates:
            if alias in spellings(name):
                return name

    frame = rows.frame.drop(columns="id", errors="ignore")
    place = frame.filter(["x", "y", "latitude", "longitude"]).to_numpy()
    time = np.where(np.isnan(place).any(axis=1), np.nan, frame["time"])
    scene = owners(frame)

    def steps(owner: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
        earlier, later = successive(time, owner)
        length = np.linalg.norm(place[later] - place[earlier], axis=1)
        clashes = np.sum((time[later] == time[earlier]) & (length > 0)) > CLASHES * len(length)
        return earlier, later, length, bool(clashes)

    earlier, later, mixed, mixed_clash = steps(scene)
    named = [n for n in candidates if words_and_unit(n)[0][-1:] in [("id",), ("identifier",)]]
    scores = {}
    for name, codes in candidates.items():
        *_, own, clash = steps((scene << 32) + codes)
        across = mixed[codes[earlier] != codes[later]]
        if clash or len(own) == 0 or len(across) == 0:
            continue
        # Agents seen together zigzag when mixed; agents seen in turn leap where they change.
        if mixed.mean() > 1.5 * own.mean() or np.median(across) > 2.5 * np.quantile(own, 0.98):
            scores[name] = (own.mean(), name not in named, -codes.max())
    if scores:
        return min(scores, key=scores.__getitem__)
    named = [name for name in named if candidates[name].any()]
    if "id" not in rows.frame and (mixed_clash or named):
        why = "rows at one time lie in different places"
        why = why if mixed_clash else f"{listed(named)} may tell agents apart"
        raise InputError(
            f"no column for id, and {why}; give --columns id=NAME, or id= if all are one agent's"
        )
    return None


def _codes(column: pd.Series) -> np.ndarray | None:
    """A number for each label, if the column holds text or whole numbers that recur."""
    if column.dtype.kind in "Mm" or (column.dtype.kind == "f" and (column % 1 > 0).any()):
        return None
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # cells that hold lists
        return None
    return codes if 0 < len(distinct) <= np.sum(codes >= 0) / 2 else None
