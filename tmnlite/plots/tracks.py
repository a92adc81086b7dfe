"""All the tracks of some data."""

from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.plots import style
from tmnlite.plots.maps import Map, chosen, read_background, require_tracks, thinned

MOST_TRACKS, MOST_NAMES = 1000, 12


def plot_tracks(
    tracks: Any,
    path: PathLike | None = None,
    unit: str | None = None,
    *,
    agents: Any = None,
    background: Any = None,
    extent: Any = None,
    ax: Any = None,
) -> Figure:
    """Every track, or an even choice of very many, coloured from first to last.

    3D tracks have a second panel, which shows them from the side.
    """
    require_tracks(tracks)
    if len(tracks) == 0:
        raise InputError("there are no tracks to draw")
    picture = read_background(background, extent, tracks.projection)
    start = tracks.stay_start()
    agent = np.searchsorted(tracks.start, start[:-1], "right") - 1
    order = np.lexsort((tracks.time[start[:-1]], tracks.scene[agent]))
    ranks = np.flatnonzero(chosen(tracks.ids, agents)[agent[order]])
    ranks = thinned(ranks, MOST_TRACKS)
    shown, count = order[ranks], len(order)
    ends = tracks.position[start[shown + 1] - 1]
    # A line is broken where its agent was long absent.
    breaks = np.union1d(start, tracks.track_start())
    first, stop = np.searchsorted(breaks, [start[shown], start[shown + 1]])
    pieces = np.concatenate([np.arange(a, b) for a, b in zip(first, stop, strict=True)])
    lines = [thinned(tracks.position[breaks[k] : breaks[k + 1]]) for k in pieces]

    solid = tracks.dimensions == 3
    page = style.Page(7 + 4 * solid, 5.8, ax)
    places = page.sheet.add_gridspec(1, 1 + solid, width_ratios=[3, 2][: 1 + solid])
    points = np.concatenate(lines)
    above = Map(page.panel(places[0]), points, tracks.projection, unit, picture, agents is not None)
    few = len(shown) <= MOST_NAMES
    look: style.Look = {
        "linewidth": 1.5 if few else 0.7,
        "cmap": "viridis",
        "norm": Normalize(1, count),
    }
    look["array"] = np.repeat(1 + ranks, stop - first)
    drawn = above.lines(lines, **look)
    dots = above.dots(ends, ".", color=style.BLACK, markersize=3, label="end of a track")
    if few:
        above.names(ends, map(style.label, tracks.ids[agent[shown]]))
    if solid:
        side = page.panel(places[1])
        sideways = [
            np.column_stack([flat[:, 0], above.height(line)])
            for flat, line in zip(above.trace(lines), lines, strict=True)
        ]
        style.draw_lines(side, sideways, **look)
        side.set_xlabel(above.axes.get_xlabel())
        style.ticks(side.xaxis, above.axes.xaxis.get_major_formatter())
        above.label_height(side)

    if count > 1 and not page.given:
        bar = page.sheet.colorbar(drawn, ax=page.sheet.axes, shrink=0.7)
        bar.set_label("track, in order of start")
        style.ticks(bar.ax.yaxis, whole=True)
    page.legend([dots])
    some = f", with {len(shown):,} drawn" * (len(shown) < count)
    page.title(f"{count:,} track{'s' * (count > 1)}{some}")
    return page.finish(path)
