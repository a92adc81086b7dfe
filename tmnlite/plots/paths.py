"""Tracks and forecasts, in 2D and 3D, still and moving."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.animation import PillowWriter
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tmnlite.arrays import Array
from tmnlite.data.baselines import constant_velocity
from tmnlite.data.forecast import Forecast
from tmnlite.data.sampling import LONGEST_GAP
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError
from tmnlite.files import PathLike, atomic_write
from tmnlite.plots import style

MOST_TRACKS, MOST_POINTS = 1000, 400  # drawn in all; of each track
MOST_PANELS, MOST_NAMES, MOST_FRAMES = 6, 8, 60

LINES: dict[str, dict[str, Any]] = {
    "observed": {"color": style.BLUE, "linewidth": 1.8},
    "true": {"color": style.BLACK, "linewidth": 1.2},
    "constant velocity": {"color": style.GREY, "linewidth": 1.2, "linestyle": ":"},
    "forecast": {"color": style.VERMILION, "linewidth": 1.8, "linestyle": "--"},
    "sampled forecasts": {"color": style.VERMILION, "linewidth": 0.8, "alpha": 0.45},
}


def plot_tracks(tracks: Tracks, path: PathLike | None = None, unit: str | None = None) -> Figure:
    """Every track, or an even choice of very many, coloured from first to last."""
    gaps = np.flatnonzero(np.diff(tracks.time) > LONGEST_GAP * tracks.step) + 1
    start = np.union1d(tracks.start, gaps)
    count = len(start) - 1
    if count == 0:
        raise InputError("there are no tracks to draw")
    scene = tracks.scene[np.searchsorted(tracks.start, start[:-1], "right") - 1]
    every = -(-count // MOST_TRACKS)
    shown = np.lexsort((tracks.time[start[:-1]], scene))[::every]
    lines = [thinned(tracks.position[start[k] : start[k + 1]]) for k in shown]

    views = range(2, tracks.dimensions + 1)  # 3D tracks are seen from above too
    figure = style.new_figure(1.5 + 5.5 * len(views), 5.8)
    for place, d in zip(figure.add_gridspec(1, len(views)), views, strict=False):
        seen = [line[:, :d] for line in lines]
        axes = style.path_axes(figure, place, np.concatenate(seen), style.unit_of(tracks, unit))
        drawn = style.draw_lines(
            axes, seen, linewidth=0.8, cmap="viridis", norm=Normalize(1, count)
        )
        drawn.set_array(1 + every * np.arange(len(shown)))
        ends = np.array([line[-1] for line in seen])
        axes.plot(*ends.T, ".", color=style.BLACK, markersize=3, label="end of a track")
    figure.axes[0].legend(loc="upper right")
    figure.colorbar(drawn, ax=figure.axes, shrink=0.7, label="track, in order of start")
    figure.suptitle(f"{count:,} tracks" if every == 1 else f"{len(shown):,} of {count:,} tracks")
    return style.finish(figure, path)


def thinned(line: Array) -> Array:
    """At most MOST_POINTS of a line, with both its ends."""
    return line[np.linspace(0, len(line) - 1, min(len(line), MOST_POINTS)).astype(int)]


def plot_forecast(
    forecast: Forecast,
    path: PathLike | None = None,
    truth: Tracks | None = None,
    unit: str | None = None,
) -> Figure:
    """Observed, forecast and constant-velocity paths, and the true ones that `truth` holds.

    Each scene and time has a panel, up to six.
    """
    panels = min(len(_moments(forecast)), MOST_PANELS)
    size = (7, 6.5) if panels == 1 else (4.3 * min(panels, 3), 0.5 + 4 * (1 + (panels > 3)))
    figure = style.new_figure(*size)
    draw_forecast(figure, forecast, truth, unit)
    return style.finish(figure, path)


def draw_forecast(
    figure: Any, forecast: Forecast, truth: Tracks | None, unit: str | None, columns: int = 5
) -> None:
    """Fill a figure, or a part of one, with the panels of `plot_forecast` and their legend."""
    moments = _moments(forecast)
    if len(moments) > MOST_PANELS:
        figure.suptitle(f"the first {MOST_PANELS} of {len(moments):,} scenes")
    moments = moments[:MOST_PANELS]
    places = figure.add_gridspec(1 + (len(moments) > 3), min(len(moments), 3))
    kinds: set[str] = set()
    for place, agents in zip(places, moments, strict=False):
        paths = _paths(forecast, agents, truth)
        axes = _panel(figure, place, forecast, agents, paths, unit)
        for kind, lines in paths.items():
            style.draw_lines(axes, [points for _, points in lines], **LINES[kind])
        now = forecast.observed.position[agents, -1]
        axes.plot(*now.T, "o", color=style.BLUE, markersize=4)
        if len(agents) <= MOST_NAMES:
            for name, point in zip(forecast.ids[agents], now, strict=True):
                axes.text(*point, f" {style.label(name)}", fontsize=8, clip_on=True, va="bottom")
        kinds |= set(paths)
    _legend(figure, kinds, columns)


def animate_forecast(
    forecast: Forecast, path: PathLike, truth: Tracks | None = None, unit: str | None = None
) -> None:
    """Write a GIF of the first scene: the observed steps, and then the rollout, step by step."""
    style.check_format(path, (".gif",))
    agents = _moments(forecast)[0]
    paths = _paths(forecast, agents, truth)
    figure = style.new_figure(6.4, 6)
    axes = _panel(figure, 111, forecast, agents, paths, unit)
    drawn = {
        kind: style.draw_lines(axes, [points for _, points in lines], **LINES[kind])
        for kind, lines in paths.items()
    }
    _legend(figure, set(paths))
    title = axes.get_title()
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # laid out once, so that nothing shifts between frames

    first = 1 - forecast.observed.length[agents].max()
    steps = np.unique(np.linspace(first, forecast.horizon, MOST_FRAMES).round().astype(int))
    writer = PillowWriter(fps=10)
    with atomic_write(path) as draft, writer.saving(figure, draft, dpi=80):
        for now in steps:
            for kind, lines in paths.items():
                # A line not yet begun shrinks to its first point, and so is not seen.
                drawn[kind].set_segments([p[: max(1, np.sum(at <= now))] for at, p in lines])
            axes.set_title(f"{title}, step {now:+d}", fontsize=9)
            writer.grab_frame()


def _moments(forecast: Forecast) -> list[Array]:
    """The agents of each scene and time."""
    if len(forecast) == 0:
        raise InputError("the forecast has no agents to draw")
    changes = np.flatnonzero(np.diff(forecast.observed.moment)) + 1
    return np.split(np.arange(len(forecast)), changes)


def _paths(
    forecast: Forecast, agents: Array, truth: Tracks | None
) -> dict[str, list[tuple[Array, Array]]]:
    """Lines of each kind, as the step of each point (0 is now) and the points."""
    observed, horizon = forecast.observed, forecast.horizon
    now = observed.position[:, -1:]

    def onward(futures: Array) -> list[tuple[Array, Array]]:  # (samples, n, horizon, D)
        steps = np.arange(horizon + 1)
        return [(steps, np.vstack([now[i], one[i]])) for one in futures for i in agents]

    past = np.arange(1 - observed.position.shape[1], 1)
    paths = {"observed": [(past, observed.position[i]) for i in agents]}
    if truth is not None and (true := _true_paths(forecast, agents, truth)):
        paths["true"] = true
    paths["constant velocity"] = onward(constant_velocity(observed, horizon)[None])
    if forecast.sampled:
        return paths | {"sampled forecasts": onward(forecast.paths.position)}
    return paths | {"forecast": onward(forecast.paths.position[None])}


def _true_paths(forecast: Forecast, agents: Array, truth: Tracks) -> list[tuple[Array, Array]]:
    truth = truth.reprojected(forecast.projection)
    in_scene = truth.scene_names[truth.scene] == forecast.scenes[agents[0]]
    number = pd.Series(np.flatnonzero(in_scene), truth.ids[in_scene]).to_dict()
    lines = []
    for i in agents:
        if (agent := number.get(forecast.ids[i])) is not None:
            rows = slice(truth.start[agent], truth.start[agent + 1])
            steps = ((truth.time[rows] - forecast.issued[i]) / forecast.step).round(1)
            ahead = (steps > 0) & (steps <= forecast.horizon)
            if ahead.any():
                points = np.vstack([forecast.observed.position[i, -1], truth.position[rows][ahead]])
                lines.append((np.append(0, steps[ahead]), points))
    return lines


def _panel(
    figure: Any, place: Any, forecast: Forecast, agents: Array, paths: Any, unit: str | None
) -> Any:
    everything = np.concatenate([points for lines in paths.values() for _, points in lines])
    axes = style.path_axes(figure, place, everything, style.unit_of(forecast, unit))
    scene, time = forecast.scenes[agents[0]], forecast.issued[agents[0]]
    title = f"scene {style.label(scene)}, time {style.time_label(forecast.clock, time)}"
    axes.set_title(title, fontsize=9)
    return axes


def _legend(figure: Any, kinds: set[str], columns: int = 5) -> None:
    handles = [Line2D([], [], label=kind, **LINES[kind]) for kind in LINES if kind in kinds]
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, frameon=False)
