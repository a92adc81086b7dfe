"""How surprising an agent's moves were: the score of the truth, as regions.py has it.

When a standing agent will set off cannot be foreseen, so ordinary starts would have the highest
scores of all. A start's surprise is log(1 + score), which only an absurd one makes large.
"""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.frame import Frame, count, joined, taken
from tmnlite.data.projection import to_own_plane
from tmnlite.data.sampling import LONGEST_GAP, ON_TIME
from tmnlite.models.base import Model
from tmnlite.models.calibration import discs_of
from tmnlite.models.regions import Discs

# An agent has set off if an earlier step was under this share of a later one, and of the site's.
OF_LATER, OF_SITE = 0.2, 0.5


def surprises(discs: Discs, past: Array, truth: Array, site_speed: Array | None) -> Array:
    """(n, steps) of each step of `truth`, after the observed positions `past`."""
    path = np.concatenate([past[:, :1]] * (past.shape[1] == 1) + [past, truth], axis=1)
    moves, steps = np.linalg.norm(np.diff(path, axis=1), axis=2), truth.shape[1]
    slowest = np.minimum.accumulate(moves, axis=1)[:, -steps - 1 : -1]
    set_off = slowest < OF_LATER * np.maximum.accumulate(moves[:, -steps:], axis=1)
    if site_speed is not None:
        set_off &= slowest <= OF_SITE * site_speed[:, :1]
    score = discs.scores(truth)
    score[np.isinf(score)] = np.nan  # nobody had moved yet, so nothing was expected
    return np.where(set_off, np.log1p(score), score)


def alerts(
    model: Model, kept: Frame, forecast: Forecast, track: Array, time: Array, place: Array
) -> tuple[Array, Frame]:
    """(n,) the surprise of each agent's latest move, or NaN until it has made one; and `kept`.

    That holds the first step of a forecast for each track, until a row a step later scores it.
    The arrays give each agent's latest row.
    """
    surprise = np.full(len(track), np.nan)
    if not len(track):
        return surprise, kept
    new = discs_of(model, forecast.paths, forecast.observed)._asdict()
    new |= {name: new[name][:, :, :1] for name in ("centre", "size")}
    new |= {name: new[name][:, :1] for name in ("quantiles", "tail")}
    new |= {"track": track, "time": forecast.issued, "past": forecast.observed.position}
    new["surprise"] = surprise
    if forecast.paths.site_speed is not None:  # as it was before the move
        new["site_speed"] = forecast.paths.site_speed
    kept = kept or taken(new, track.argsort())

    row = np.minimum(kept["track"].searchsorted(track), count(kept) - 1)
    old = taken(kept, row)
    known, steps = old["track"] == track, (time - old["time"]) / forecast.step
    if (moved := known & (steps >= 1 - ON_TIME)).any():
        discs = Discs._make(old[name] for name in Discs._fields)
        move = to_own_plane(model.projection, discs.origin, place) - discs.origin
        truth = (discs.origin + move / np.maximum(steps, 1)[:, None])[:, None]  # after one step
        surprise[moved] = surprises(discs, old["past"], truth, old.get("site_speed"))[moved, 0]

    # The others' forecasts wait, as do those of agents who are briefly away.
    stays, waiting = forecast.issued[0] - kept["time"] < LONGEST_GAP * forecast.step, known & ~moved
    stays[row[known]] = waiting[known]
    if stays.any():
        surprise[waiting] = old["surprise"][waiting]
        new = joined(taken(new, ~waiting), taken(kept, stays))
    return surprise, taken(new, new["track"].argsort())
