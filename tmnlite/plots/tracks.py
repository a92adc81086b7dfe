"""All the tracks of some data."""

from typing import Any

import numpy as np
from matplotlib.colors import Normalize

from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.plots import style
from tmnlite.plots.maps import Map, as_input, chosen, ground_of, require_tracks, thinned, traced
from tmnlite.plots.web import WebMap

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
) -> Any:
    """Every track, or an even choice of very many, coloured from first to last.

    3D tracks have a second panel, which shows them from the side. A `path` in .html is a map to
    pan and zoom.
    """
    require_tracks(tracks)
    if len(tracks) == 0:
        raise InputError("there are no tracks to draw")
    ground = ground_of(tracks.projection, unit, background, extent, agents is not None)
    start = tracks.stay_start()
    agent = np.searchsorted(tracks.start, start[:-1], "right") - 1
    order = np.lexsort((tracks.time[start[:-1]], tracks.scene[agent]))
    ranks = np.flatnonzero(chosen(tracks.ids, agents)[agent[order]])
    ranks = thinned(ranks, MOST_TRACKS)
    shown, count = order[ranks], len(order)
    ends = as_input(tracks.projection, tracks.position[start[shown + 1] - 1])
    # A line is broken where its agent was long absent.
    breaks = np.union1d(start, tracks.track_start())
    first, stop = np.searchsorted(breaks, [start[shown], start[shown + 1]])
    pieces = np.concatenate([np.arange(a, b) for a, b in zip(first, stop, strict=True)])
    lines = [thinned(tracks.position[breaks[k] : breaks[k + 1]]) for k in pieces]
    lines = [as_input(tracks.projection, line) for line in lines]
    if style.suffix(path) == ".html":
        web = WebMap(np.concatenate(lines), ground)
        web.lines("tracks", lines, {"color": style.GREEN, "linewidth": 0.8, "alpha": 0.6})
        scenes = tracks.scene_names[tracks.scene[agent[shown]]]
        web.agents(ends, id=tracks.ids[agent[shown]], scene=scenes)
        return web.save(path)

    solid = tracks.dimensions == 3
    page = style.Page(7 + 4 * solid, 5.8, ax)
    places = page.sheet.add_gridspec(1, 1 + solid, width_ratios=[3, 2][: 1 + solid])
    above = Map(page.panel(places[0]), np.concatenate(lines), ground)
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
            np.column_stack([flat[:, 0], line[:, 2]])
            for flat, line in zip(traced(lines, above.middle), lines, strict=True)
        ]
        style.draw_lines(side, sideways, **look)
        side.set(xlabel=ground.axis_names[0], ylabel=ground.axis_names[2])
        style.ticks(side.xaxis, above.axes.xaxis.get_major_formatter())
        style.ticks(side.yaxis)

    if count > 1 and not page.given:
        bar = page.sheet.colorbar(drawn, ax=page.sheet.axes, shrink=0.7)
        bar.set_label("track, in order of start")
        style.ticks(bar.ax.yaxis, whole=True)
    page.legend([dots])
    some = f", with {len(shown):,} drawn" * (len(shown) < count)
    page.title(f"{count:,} track{'s' * (count > 1)}{some}")
    return page.finish(path)
