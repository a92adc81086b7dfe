"""Edges between agents: where they are at one time, and when each is there."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tmnlite.data.given_graph import edge_agents, seconds
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.plots import style

MOST_PAIRS, MOST_NAMES, TRAIL = 24, 20, 25
TYPES = [(style.VERMILION, "s"), (style.GREEN, "o"), (style.PURPLE, "^"), (style.ORANGE, "D")]


def plot_edges(
    edges: pd.DataFrame, tracks: Tracks, path: PathLike | None = None, unit: str | None = None
) -> Figure:
    """The scene with the most edges: arrows at its busiest time, and its pairs over time.

    `edges` is an edge table, such as `model.infer_edges(tracks)`. Type 0 is no edge.
    """
    edges = edge_agents(tracks, edges)
    if edges.empty:
        raise InputError("there is nothing to draw: no pair of these agents is in the edge table")
    edges["scene"], edges["type"] = tracks.scene[edges["sender"]], edges.get("type", 1)
    last_seen = tracks.time[tracks.start[edges["sender"] + 1] - 1]
    edges["time"] = seconds(edges["time"]) if "time" in edges else last_seen
    scene = (edges["type"] != 0).groupby(edges["scene"]).sum().idxmax()
    edges = edges[edges["scene"] == scene]
    now = (edges["type"] != 0).groupby(edges["time"]).sum().idxmax()

    figure = style.new_figure(12, 5.6)
    left, right = figure.add_gridspec(1, 2)
    active = edges[edges["type"] != 0]
    _draw_arrows(figure, left, active[active["time"] == now], tracks, scene, now, unit)
    _draw_timeline(figure.add_subplot(right), edges, tracks, now)
    handles = [Line2D([], [], color=style.BLUE, label="recent path")] + [
        Line2D([], [], color=_look(kind)[0], marker=_look(kind)[1], label=f"edge of type {kind}")
        for kind in sorted(set(active["type"]))
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
    return style.finish(figure, path)


def _look(kind: int) -> tuple[str, str]:
    return TYPES[(kind - 1) % len(TYPES)]


def _draw_arrows(
    figure: Figure,
    place: Any,
    edges: pd.DataFrame,
    tracks: Tracks,
    scene: int,
    now: float,
    unit: str | None,
) -> None:
    trails = {}
    for agent in np.flatnonzero(tracks.scene == scene):
        rows = slice(tracks.start[agent], tracks.start[agent + 1])
        age = (now - tracks.time[rows]) / tracks.step
        if (np.abs(age) < 0.9).any():
            trails[agent] = tracks.position[rows][(age > -0.9) & (age < TRAIL), :2]
    points = np.concatenate([*trails.values()] or [np.zeros((1, 2))])
    axes = style.path_axes(figure, place, points, style.unit_of(tracks, unit))
    style.draw_lines(axes, trails.values(), color=style.BLUE, linewidth=1)
    for agent, trail in trails.items():
        axes.plot(*trail[-1], "o", color=style.BLUE, markersize=4)
        if len(trails) <= MOST_NAMES:
            axes.text(*trail[-1], f" {style.label(tracks.ids[agent])}", fontsize=8, clip_on=True)
    for sender, receiver, kind in edges[["sender", "receiver", "type"]].to_numpy():
        if sender in trails and receiver in trails:
            arrow = {
                "arrowstyle": "-|>",
                "color": _look(kind)[0],
                "connectionstyle": "arc3,rad=.12",
            }
            axes.annotate("", trails[receiver][-1], trails[sender][-1], size=16, arrowprops=arrow)
    name, time = style.label(tracks.scene_names[scene]), style.time_label(tracks.clock, now)
    view = ", in x and y" * (tracks.dimensions == 3)
    axes.set_title(f"scene {name}, time {time}{view}: sender → receiver", fontsize=10)


def _draw_timeline(axes: Any, edges: pd.DataFrame, tracks: Tracks, now: float) -> None:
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
    which = "each pair" if len(pairs) == len(busy) else f"{len(pairs)} of {len(busy):,} pairs"
    axes.set_title(f"{which} over time; grey is no edge", fontsize=10)
