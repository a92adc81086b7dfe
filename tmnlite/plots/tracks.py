"""The tracks of some data, and the edges between their agents."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.plots import style
from tmnlite.plots.maps import Map, as_input, chosen, ground_of, require_tracks, thinned, traced
from tmnlite.plots.web import WebMap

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
        web.lines(lines, "tracks", color=style.GREEN, linewidth=0.8, alpha=0.6)
        scenes = tracks.scene_names[tracks.scene[agent[shown]]]
        return web.save(path, ends, id=tracks.ids[agent[shown]], scene=scenes)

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
    above.dots(ends, color=style.BLACK, markersize=1.5, label="end of a track")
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
    page.legend()
    some = f", with {len(shown):,} drawn" * (len(shown) < count)
    page.title(f"{count:,} track{'s' * (count > 1)}{some}")
    return page.finish(path)


def plot_edges(
    edges: pd.DataFrame,
    tracks: Any,
    path: PathLike | None = None,
    unit: str | None = None,
    *,
    background: Any = None,
    extent: Any = None,
    ax: Any = None,
) -> Figure:
    """The scene with the most edges: arrows at its busiest time, and its pairs over time.

    `edges` is an edge table, such as `model.infer_edges(tracks)`. Type 0 is no edge.
    """
    require_tracks(tracks)
    ground = ground_of(tracks.projection, unit, background, extent)
    edges = _numbered(edges, tracks)
    if edges.empty:
        raise InputError("there is nothing to draw: no pair of these agents is in the edge table")
    scene = tracks.scene[edges["sender"].iloc[0]]
    if "time" in edges:
        edges["time"] = edges["time"].map(
            {t: tracks.clock.parse(t) for t in edges["time"].unique()}
        )
    else:
        edges["time"] = tracks.time[tracks.start[edges["sender"] + 1] - 1]  # when last seen
    now = (edges["type"] != 0).groupby(edges["time"]).sum().idxmax()

    page = style.Page(12, 5.6, ax)
    left, right = page.sheet.add_gridspec(1, 2)
    active = edges[edges["type"] != 0]
    around = tracks.position[tracks.start[edges["sender"].unique()]]
    above = Map(page.panel(left), as_input(tracks.projection, around), ground)
    _draw_arrows(above, active[active["time"] == now], tracks, scene, now)
    _draw_timeline(page.panel(right), edges, tracks, now)
    page.legend()
    return page.finish(path)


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


def _numbered(edges: pd.DataFrame, tracks: Any) -> pd.DataFrame:
    """The edges of the scene that has most, with agents' numbers in place of their ids."""
    names = tracks.scene_names.astype(str)
    if "scene" not in edges:  # the table holds in every scene: take that with most of its senders
        sends = np.isin(tracks.ids.astype(str), edges["sender"].astype(str).unique().tolist())
        edges = edges.assign(scene=names[np.bincount(tracks.scene, sends).argmax()])
    edges = edges.assign(type=edges.get("type", 1))
    edges = edges[edges["scene"].astype(str).isin(names)]
    if not edges.empty:
        name = (edges["type"] != 0).groupby(edges["scene"]).sum().idxmax()
        agents = np.flatnonzero(names[tracks.scene] == str(name))
        ids, edges = pd.Index(tracks.ids[agents].astype(str)), edges[edges["scene"] == name]
        ends = {end: ids.get_indexer(edges[end].astype(str)) for end in ("sender", "receiver")}
        known = (ends["sender"] >= 0) & (ends["receiver"] >= 0)
        edges = edges[known].assign(**{end: agents[found[known]] for end, found in ends.items()})
    return edges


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
