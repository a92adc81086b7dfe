"""Inputs other than motion: the user's columns and, with `place`, where the agent is.

A column of text is a class. Two columns named alike but for a last x and y, such as wind_x and
wind_y, are a vector, and are turned into the agent's frame. So are `velocity` and `heading`, which
stand for the data's reported ones. Any other column is a number. Each may be unknown.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.grid import Grid
from tmnlite.data.windows import Observed, as_vectors
from tmnlite.errors import InputError, log

MOST_CLASSES = 32  # the commonest; any other is treated as unknown
WAVES = np.array([1, 2, 4])  # a place is also given as sines and cosines of these frequencies
REPORTED = {"vx": "velocity", "vy": "velocity", "velocity": "velocity", "heading": "heading"}


def describe(names: str, place: bool, grid: Grid) -> list[dict[str, Any]]:
    """How to read each input, from the training data. It is saved with the model."""
    named = filter(None, map(str.strip, names.split(",")))
    wanted = [name if name in grid.tracks.extra else REPORTED.get(name, name) for name in named]
    observed = grid.observed(np.arange(0, len(grid), len(grid) // 100_000 + 1), 2)
    inputs: list[dict[str, Any]] = []
    for name in wanted:
        values, twin = _column(observed, name), name[:-1] + {"x": "y", "X": "Y"}.get(name[-1], "\0")
        if any(name in one["columns"] for one in inputs):
            continue
        if values.dtype.kind not in "biuf":
            common = pd.Series(values).dropna().astype(str).value_counts().index[:MOST_CLASSES]
            inputs.append({"kind": "class", "columns": [name], "classes": sorted(common)})
        elif values.ndim == 2 or twin in wanted:
            columns = [name] if values.ndim == 2 else [name, twin]
            inputs = [one for one in inputs if one["columns"] != [twin]]
            length = np.linalg.norm(numbers_in(observed, columns), axis=1)
            inputs.append({"kind": "vector", "columns": columns, "scale": _centre(length)[2]})
        else:
            centre, scale, _ = _centre(values.astype(float))
            inputs.append({"kind": "number", "columns": [name], "centre": centre, "scale": scale})
    if place:
        middle, extent, _ = map(list, zip(*map(_centre, observed.position[:, -1].T), strict=True))
        inputs.append({"kind": "place", "columns": [], "centre": middle, "scale": extent})
    return inputs


def reckoned(inputs: list[dict[str, Any]], observed: Observed) -> Observed:
    """With the past drawn back along the reported velocities, as some models of format 4 need."""
    stride = next((one["stride"] for one in inputs if "stride" in one), None)
    if stride is None or observed.velocity is None:
        return observed
    # x(t - 1) = x(t) - stride (v(t - 1) + v(t)) / 2
    moves = stride * (observed.velocity[:, :-1, :2] + observed.velocity[:, 1:, :2]) / 2
    position = observed.position.copy()
    position[:, :-1, :2] = position[:, -1:, :2] - np.cumsum(moves[:, ::-1], axis=1)[:, ::-1]
    return replace(observed, position=position)


def note_strangers(inputs: list[dict[str, Any]], columns: Mapping[str, Array]) -> None:
    """Warn of a column of classes in which none is known, as when they are numbered, not named."""
    for one in inputs:
        if one["kind"] == "class" and (name := one["columns"][0]) in columns:
            given = set(map(str, pd.Series(columns[name]).dropna().unique()))
            if given and given.isdisjoint(one["classes"]):
                known = ", ".join(one["classes"][:5])
                log.warning(f"no value of {name!r} is among the model's classes, such as {known}")


def width(inputs: list[dict[str, Any]], dimensions: int) -> int:
    sizes = {"number": 2, "vector": 4, "place": 2 + dimensions * (1 + 2 * len(WAVES))}
    return sum(sizes.get(one["kind"]) or len(one["classes"]) for one in inputs)


def read(inputs: list[dict[str, Any]], observed: Observed) -> tuple[Array, Array]:
    """The numbers, (n, numbers), and the vectors, (n, vectors, 2) in the world's axes."""
    n = len(observed.length)
    numbers, vectors = [np.empty((n, 0))], [np.empty((n, 0, 2))]
    for one in inputs:
        if one["kind"] == "class":
            values = pd.Series(_column(observed, one["columns"][0])).astype(str).to_numpy()
            numbers.append(values[:, None] == np.array(one["classes"], object))
        elif one["kind"] == "place":
            x = (observed.position[:, -1] - one["centre"]) / one["scale"]
            angles = (x[..., None] * WAVES).reshape(n, -1)
            numbers += [x, np.sin(angles), np.cos(angles)]
            vectors.append(np.tile([1.0, 0.0], (n, 1, 1)))  # which way the map's x axis lies
        else:
            x = (numbers_in(observed, one["columns"]) - one.get("centre", 0)) / one["scale"]
            unknown = ~np.isfinite(x).all(axis=1, keepdims=True)
            x = np.where(unknown, 0, x)
            if one["kind"] == "vector":
                vectors.append(x[:, None])
                x = np.linalg.norm(x, axis=1)
            numbers += [np.arcsinh(x), unknown]
    return np.column_stack(numbers), np.hstack(vectors)


def _column(observed: Observed, name: str) -> Array:
    columns = dict(observed.extra)
    if observed.velocity is not None:
        columns.setdefault("velocity", observed.velocity[:, -1, :2])
    if observed.heading is not None:
        columns.setdefault("heading", as_vectors(observed.heading[:, -1]))
    if name not in columns:
        raise InputError(
            f"the model needs the covariate {name!r}, which is not among the data's columns "
            f"({', '.join(columns) or 'none'}); add it. A stream takes it as `extra`"
        )
    return columns[name]


def numbers_in(observed: Observed, columns: list[str]) -> Array:
    """(n, columns) as last known at the time of the forecast. NaN is unknown."""
    values = [np.empty((len(observed.length), 0)), *(_column(observed, name) for name in columns)]
    try:
        return np.column_stack(values).astype(float)
    except (TypeError, ValueError):
        named = " and ".join(map(repr, columns))
        raise InputError(f"the covariate {named} must hold only numbers") from None


def _centre(values: Array) -> tuple[float, float, float]:
    """A centre, a spread and a size that a few wild values do not move. Neither of those is 0."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 1.0, 1.0
    values = values.clip(*np.quantile(values, [0.005, 0.995]))
    size = np.sqrt(np.mean(values**2))
    return float(values.mean()), float(values.std()) or 1.0, float(size) or 1.0
