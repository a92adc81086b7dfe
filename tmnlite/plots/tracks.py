"""The tracks of some data, and the edges between their agents."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.plots import style
from tmnlite.plots.maps import Map, Page, as_input, chosen, require_tracks, save_web_map, thinned

MOST_TRACKS, MOST_NAMES = 1000, 20
MOST_PAIRS, TRAIL = 24, 25
ARROW = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=.12"}
TYPES = [(style.VERMILION, "s"), (style.GREEN, "o"), (style.PURPLE, "^"), (style.ORANGE, "D")]


def plot_tracks(
    tracks: Any,
    path: PathLike | None = None,
    unit: str | None = None,
    *,
    agents: Any = None,
    **options: Any,
) -> Any:
    """Every track, or an even choice of very many, coloured from first to last.

    3D tracks have a second panel, which shows them from the side. A `path` in .html is a map to
    pan and zoom.
    """
    require_tracks(tracks)
    if len(tracks) == 0:
        raise InputError("there are no tracks to draw")
    start = tracks.track_start(absence=np.inf)
    agent = np.searchsorted(tracks.start, start[:-1], "right") - 1
    order = np.lexsort((tracks.time[start[:-1]], tracks.scene[agent]))
    ranks = np.flatnonzero(chosen(tracks.ids, agents)[agent[order]])
    ranks = thinned(ranks, MOST_TRACKS)
    shown, count = order[ranks], len(order)
    ends = as_input(tracks.projection, tracks.position[start[shown + 1] - 1])
    # A line is broken where its agent was long absent.
    breaks = tracks.track_start()
    first, stop = np.searchsorted(breaks, [start[shown], start[shown + 1]])
    pieces = np.concatenate([np.arange(a, b) for a, b in zip(first, stop, strict=True)])
    lines = [thinned(tracks.position[breaks[k] : breaks[k + 1]]) for k in pieces]
    lines = [as_input(tracks.projection, line) for line in lines]

    solid, few, ids = tracks.dimensions == 3, len(shown) <= MOST_NAMES, tracks.ids[agent[shown]]
    size, close_up = (7 + 4 * solid, 5.8), agents is not None
    page = Page(size, path, tracks.projection, unit, close_up, **options)
    above = Map(page, np.concatenate(lines), *page.panels(3, *[2] * solid))
    across = [flat[:, 0] for flat in above.traced(lines)]  # which the side has in place of steps
    colours = {"array": np.repeat(1 + ranks, stop - first), "cmap": "viridis", "clim": (1, count)}
    paths = list(zip(across, lines, strict=True))
    drawn, *_ = above.paths(paths, linewidth=1.5 if few else 0.7, **colours)
    if style.suffix(path) == ".html":
        drawn.set_label("tracks")
        scenes = tracks.scene_names[tracks.scene[agent[shown]]]
        return save_web_map(above, ends, id=ids, scene=scenes)

    above.dots(ends, color=style.BLACK, markersize=1.5, label="end of a track")
    if few:
        above.names(ends, map(style.label, ids))
    if solid:
        above.side.set_xlabel(page.axis_names[0])
        style.ticks(above.side.xaxis, above.axes.xaxis.get_major_formatter())
    if count > 1 and not page.given:
        bar = page.colorbar(drawn, ax=page.axes, shrink=0.7)
        bar.set_label("track, in order of start")
        style.ticks(bar.ax.yaxis, whole=True)
    page.add_legend()
    some = f", with {len(shown):,} drawn" * (len(shown) < count)
    page.title(f"{count:,} track{'s' * (count > 1)}{some}")
    return page.finish()


def plot_edges(
    edges: pd.DataFrame,
    tracks: Any,
    path: PathLike | None = None,
    unit: str | None = None,
    **options: Any,
) -> Figure:
    """The scene with the most edges: arrows at its busiest time, and its pairs over time.

    `edges` is an edge table, such as `model.infer_edges(tracks)`. Type 0 is no edge.
    """
    require_tracks(tracks)
    edges = tracks.numbered(edges.assign(type=edges.get("type", 1)))
    if edges.empty:
        raise InputError("there is nothing to draw: no pair of these agents is in the edge table")
    scenes = tracks.scene[edges["sender"]]
    scene = (edges["type"] != 0).groupby(scenes).sum().idxmax()
    edges = edges[scenes == scene].copy()
    if "time" not in edges:
        edges["time"] = tracks.time[tracks.start[edges["sender"] + 1] - 1]  # when last seen
    now = (edges["type"] != 0).groupby(edges["time"]).sum().idxmax()

    page = Page((12, 5.6), path, tracks.projection, unit, **options)
    left, right = page.panels(1, 1)
    active = edges[edges["type"] != 0]
    around = tracks.position[tracks.start[edges["sender"].unique()]]
    above = Map(page, as_input(tracks.projection, around), left)
    _draw_arrows(above, active[active["time"] == now], tracks, scene, now)
    _draw_timeline(right, edges, tracks, now)
    page.add_legend()
    return page.finish()


def _look(kind: int) -> tuple[str, str]:
    return TYPES[(kind - 1) % len(TYPES)]


def _draw_arrows(above: Map, edges: pd.DataFrame, tracks: Any, scene: int, now: float) -> None:
    trails = {}
    for agent in np.flatnonzero(tracks.scene == scene):
        rows = slice(tracks.start[agent], tracks.start[agent + 1])
        age = (now - tracks.time[rows]) / tracks.step
        if (np.abs(age) < 0.9).any():
            recent = tracks.position[rows][(age > -0.9) & (age < TRAIL)]
            trails[agent] = as_input(tracks.projection, recent)
    ends = np.reshape([trail[-1] for trail in trails.values()], (-1, tracks.dimensions))
    above.lines(list(trails.values()), color=style.BLUE, linewidth=1, label="recent path")
    above.dots(ends)
    if len(trails) <= MOST_NAMES:
        above.names(ends, map(style.label, tracks.ids[list(trails)]))
    place = dict(zip(trails, above.place(ends), strict=True))
    for sender, receiver, kind in edges[["sender", "receiver", "type"]].to_numpy():
        if sender in trails and receiver in trails:
            arrow = ARROW | {"color": _look(kind)[0]}
            above.axes.annotate("", place[receiver], place[sender], size=16, arrowprops=arrow)
    name, time = style.label(tracks.scene_names[scene]), style.time_label(tracks.clock, now)
    above.axes.set_title(f"scene {name}, time {time}: sender → receiver", fontsize=10)


def _draw_timeline(axes: Any, edges: pd.DataFrame, tracks: Any, now: float) -> None:
    busy = (edges["type"] != 0).groupby([edges["sender"], edges["receiver"]]).sum()
    pairs = busy.nlargest(MOST_PAIRS).sort_index().index
    line = pairs.get_indexer(pd.MultiIndex.from_frame(edges[["sender", "receiver"]]))
    origin = 0 if tracks.clock.kind == "number" else edges["time"].min()
    for kind in sorted(set(edges["type"])):
        shown = (edges["type"] == kind).to_numpy() & (line >= 0)
        colour, marker = _look(kind) if kind else ("#CCCCCC", ".")
        name = f"edge of type {kind}" if kind else "no edge"
        axes.plot(edges["time"][shown] - origin, line[shown], marker, c=colour, ms=4, label=name)
    axes.axvline(now - origin, color=style.GREY, linewidth=0.8)
    names = [" → ".join(style.label(tracks.ids[end]) for end in pair) for pair in pairs]
    axes.set_yticks(range(len(pairs)), names, fontsize=8)
    axes.set(xlabel="seconds" if origin else "time", ylim=(len(pairs) - 0.5, -0.5))
    style.ticks(axes.xaxis)
    which = "each pair" if len(pairs) == len(busy) else f"{len(pairs)} of {len(busy):,} pairs"
    axes.set_title(f"{which} over time", fontsize=10)
