"""Edges between agents: where they are at one time, and when each is there."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.plots import style
from tmnlite.plots.maps import Map, as_input, ground_of, require_tracks

MOST_PAIRS, MOST_NAMES, TRAIL = 24, 20, 25
TYPES = [(style.VERMILION, "s"), (style.GREEN, "o"), (style.PURPLE, "^"), (style.ORANGE, "D")]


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
    handles = [Line2D([], [], color=style.BLUE, label="recent path")] + [
        Line2D([], [], color=_look(kind)[0], marker=_look(kind)[1], label=f"edge of type {kind}")
        for kind in sorted(set(active["type"]))
    ]
    page.legend(handles)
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
    above.lines(list(trails.values()), color=style.BLUE, linewidth=1)
    above.dots(ends, color=style.BLUE, markersize=4)
    if len(trails) <= MOST_NAMES:
        above.names(ends, map(style.label, tracks.ids[list(trails)]))
    place = dict(zip(trails, above.place(ends), strict=True))
    for sender, receiver, kind in edges[["sender", "receiver", "type"]].to_numpy():
        if sender in trails and receiver in trails:
            arrow = {
                "arrowstyle": "-|>",
                "color": _look(kind)[0],
                "connectionstyle": "arc3,rad=.12",
            }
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
        axes.plot(edges["time"][shown] - origin, line[shown], marker, color=colour, markersize=4)
    axes.axvline(now - origin, color=style.GREY, linewidth=0.8)
    names = [" → ".join(style.label(tracks.ids[end]) for end in pair) for pair in pairs]
    axes.set_yticks(range(len(pairs)), names, fontsize=8)
    axes.set(xlabel="seconds" if origin else "time", ylim=(len(pairs) - 0.5, -0.5))
    style.ticks(axes.xaxis)
    which = "each pair" if len(pairs) == len(busy) else f"{len(pairs)} of {len(busy):,} pairs"
    axes.set_title(f"{which} over time; grey is no edge", fontsize=10)
