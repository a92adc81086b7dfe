"""What a tracker makes of true motion. Each site's has faults of its own, or none.

Rows are in order of track, then of time. Places are complex numbers, as in motion.py.
"""

import numpy as np
from scipy.signal import lfilter

from tmnlite.arrays import Array
from tmnlite.data.simulators.sites.layouts import Dice


def measured(
    place: Array, velocity: Array, track: Array, blur: float, marked: float, dice: Dice
) -> Array:
    """The places as reported, with errors of about `blur`: by hand with the chance `marked`."""
    style = dice.pick(["exact"] + ["filtered"] * 2 + ["raw"] * 4)
    style = dice.pick(["drawn", "boxes"]) if dice.chance(marked) else style
    rows, inner = len(place), np.flatnonzero(track[2:] == track[:-2]) + 1
    if style == "exact":
        return place
    usual = np.sqrt(np.mean(np.abs(velocity) ** 2))
    blur = min(blur, 0.6 * usual)

    def noise(lasts: float) -> Array:
        tails = dice.pick([3, 5, 30])  # Student's degrees of freedom: now and then a large error
        size = dice.lognormal(0, 0.35, track[-1] + 1)[track]
        size /= np.sqrt(dice.chisquare(tails, rows) / tails)
        return blur * _lasting(size * dice.scatter(rows), np.exp(-1 / lasts))

    if style in ("drawn", "boxes"):  # marked by hand now and then, and joined by straight lines
        place = place + noise(1) * (np.abs(velocity) > 0.05 * usual)
        gap = dice.scale(2, 10) if style == "drawn" else dice.scale(1, 4)
        marks = np.cumsum(gap * dice.uniform(0.4, 1.6, rows))
        place = _joined(place, track, marks[marks < rows - 1])
    else:
        late = dice.sometimes(0.65, 0.005, 0.25) * dice.standard_t(dice.pick([2.5, 4, 30]), rows)
        if late.any() and dice.chance(0.4):  # as from a transponder, whose clock is the weak part
            blur, late = blur * dice.scale(0.02, 0.5), late * dice.scale(0.2, 1)
        place = place + noise(dice.scale(0.2, 1.5))
        place += dice.sometimes(0.6, 0.3, 2) * noise(dice.scale(2, 20))
        place -= velocity * late.clip(-1, 1)  # the time is false
        if dice.chance(0.3):  # the rows that it missed are filled in
            missed = bursts(rows, dice.scale(0.005, 0.1), dice)
            place = _joined(place, track, np.flatnonzero(~missed))
    if style == "filtered" or (style == "drawn" and dice.chance(0.3)):
        for _ in range(int(dice.scale(1, 12))):
            place[inner] = (place[inner - 1] + 2 * place[inner] + place[inner + 1]) / 4
    if style == "boxes" or dice.chance(0.3):
        pixel = min(blur * dice.scale(0.4, 2), 0.4 * usual) + 1e-9
        place = pixel * np.round(place / pixel)
    return place


def reported(velocity: Array, z: Array, track: Array, dice: Dice) -> Array:
    """(rows, 3) the velocities that the agents report: better than their places give, or worse."""
    rows, usual = len(z), np.sqrt(np.mean(np.abs(velocity) ** 2))
    row, first = np.arange(rows), np.searchsorted(track, track)
    told = np.column_stack([velocity.real, velocity.imag, z - z[np.maximum(row - 1, first)]])
    # Some come straight from a satellite receiver. Others may lag, repeat, or have a bias.
    poor = dice.chance(0.55)
    repeated = dice.random(rows) < dice.sometimes(0.45 * poor, 0.02, 0.7)
    fresh = np.maximum.accumulate(row * ~repeated)
    then = np.maximum(fresh - dice.sometimes(0.6, 0.05, 3 if poor else 0.4), first)
    flat, climb = (np.interp(then, row, x) for x in (told[:, 0] + 1j * told[:, 1], told[:, 2]))
    errors = _lasting(dice.scatter(rows), dice.uniform(0, 0.9))
    size = dice.scale(0.003, dice.pick([0.1, 0.1, 3])) if poor else dice.scale(1e-4, 0.01)
    bias = dice.sometimes(0.6 * poor, 1e-3, 0.05) * dice.scatter(1)
    flat = flat * (1 + bias + size * errors) + size * usual * dice.scale(0.02, 1) * errors[::-1]
    told = np.column_stack([flat.real, flat.imag, climb * (1 + size * dice.normal(size=rows))])
    rung = usual * dice.sometimes(0.5, 3e-4, 0.03 if poor else 0.005) + 1e-9
    told = rung * np.round(told / rung) * dice.chance(0.97)  # some always say 0
    silent = dice.random(track[-1] + 1) < dice.sometimes(0.3, 0.02, 0.6)
    told[silent[track] | bursts(rows, dice.sometimes(0.3, 0.002, 0.1), dice)] = np.nan
    return told


def labels(role: Array, track: Array, dice: Dice) -> Array:
    """(rows,) classes: the agents' roles, some merged; or useless ones. None is unknown."""
    tracks, classes = track[-1] + 1, int(dice.scale(2, 200))
    role = dice.integers(classes, size=tracks)[track] if dice.chance(0.3) else role % classes
    unknown = dice.random(tracks)[track] < dice.sometimes(0.3, 0.05, 0.7)
    return np.where(unknown, np.array(None), role.astype(str))


def sway(track: Array, size: float, lasts: float, dice: Dice) -> Array:
    """Smooth swerves of about `size` that last so many rows. Some agents make more, in fits."""
    keep, rows = np.exp(-1 / lasts), len(track)
    fits = np.exp(0.5 * _lasting(dice.normal(size=rows), keep**0.2))
    pushes = dice.scatter(rows) * fits * dice.lognormal(0, 0.4, track[-1] + 1)[track]
    swerves = _lasting(_lasting(pushes, keep), keep)
    return size * swerves / np.std(swerves)


def measured_height(z: Array, dice: Dice) -> Array:
    """Altitude by pressure or by satellite, often in steps of 25 or 100 feet."""
    z = z + dice.sometimes(0.6, 0.5, 10) * _lasting(dice.normal(size=len(z)), 0.97)
    rung = dice.pick([0.01, 7.62, 7.62, 30.48])
    return rung * np.round(z / rung)


def bursts(rows: int, rate: float, dice: Dice) -> Array:
    """(rows,) true in short runs, of which one starts at each row with the chance `rate`."""
    row = np.arange(rows)
    length = (dice.random(rows) < rate) * dice.geometric(dice.uniform(0.3, 0.9), rows)
    return np.maximum.accumulate(row + length) > row


def broken(track: Array, dice: Dice) -> Array:
    """New track numbers: some trackers lose agents, and some files are cut into equal pieces."""
    begins = np.diff(track, prepend=-1) != 0
    if dice.chance(0.12):
        age = np.arange(len(track)) - np.flatnonzero(begins)[np.cumsum(begins) - 1]
        begins |= age % int(dice.scale(20, 250)) == 0
    return np.cumsum(begins | (dice.random(len(track)) < dice.sometimes(0.4, 0.001, 0.02))) - 1


def _joined(place: Array, track: Array, marks: Array) -> Array:
    """Straight lines between the places at the rows `marks`, and at each track's ends."""
    row, ends = np.arange(len(place)), np.flatnonzero(np.diff(track, prepend=-1, append=-1))
    marks = np.union1d(marks, np.append(ends[:-1], ends[1:] - 1))
    return np.interp(row, marks, np.interp(marks, row, place))


def _lasting(noise: Array, keep: float) -> Array:
    """Noise of the same size, of which the share `keep` lasts from one row to the next."""
    new = np.sqrt(1 - keep**2)
    return lfilter([new], [1, -keep], noise, zi=(1 - new) * noise[:1])[0]
