"""What a forecast read in its memory: the nodes of a tree, or precedents."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.plots import style
from tmnlite.plots.forecasts import draw_forecast
from tmnlite.plots.maps import Map, Page, as_input, thinned

MOST_LEVELS, MOST_TRACKS = 4, 128  # drawn as maps; in one map
SIDE = 0.86  # of a map, where the lowest maps stand 1 apart
ROW = 1.3  # from one level to the next
MOST_BARS, MOST_NUMBERS = 16, 5
PAST = {"color": style.GREEN, "linewidth": 1.6, "linestyle": ":", "label": "a precedent, before"}
FUTURE = {"color": style.GREEN, "linewidth": 2.2, "label": "and after; thicker with attention"}
OWN = {
    kind: style.LINES[kind] | {"linewidth": 3, "label": kind} for kind in ("observed", "forecast")
}


def plot_attention(
    model: Any,
    tracks: Any,
    path: PathLike | None = None,
    *,
    at: Any = None,
    history: Any = None,
    agent: Any = None,
    unit: str | None = None,
    **options: Any,
) -> Figure:
    """What a TMN reads while it forecasts one agent, as `model.predict` would.

    `agent` is an id. By default it is the newest agent with a whole observed past. The panels
    are the tree, the forecast, and the attention at each step.
    """
    if not hasattr(model, "read_memory"):
        raise InputError(
            f"attention on the tree can be drawn only for a tmn model, and this is {model.name}"
        )
    reading = model.read_memory(tracks, at, history, agent)
    page = Page((16, 8), path, reading.forecast.projection, unit, close_up=True, **options)
    left, right = page.subfigures(1, 2, squeeze=False, width_ratios=(1, 1.8))[0]
    above, below = left.subfigures(2, 1, height_ratios=(1.4, 1))
    colours = ScalarMappable(Normalize(0, reading.alpha.max()), "YlOrBr")
    _draw_tree(next(page.panels(1, part=right)), reading, colours, page.unit)
    draw_forecast(page, above, reading.forecast, tracks)
    _draw_steps(next(page.panels(1, part=below)), reading.alpha, colours)
    page.add_legend(right)
    return page.finish()


def _draw_steps(axes: Any, alpha: Array, colours: ScalarMappable) -> None:
    steps, nodes = alpha.shape
    edges = 0.5, steps + 0.5, nodes + 0.5, 0.5
    axes.imshow(alpha.T, colours.cmap, colours.norm, aspect="auto", extent=edges)
    axes.set(xlabel="steps ahead", ylabel="node")
    for axis in (axes.xaxis, axes.yaxis):
        style.ticks(axis, whole=True)
    bar = axes.figure.colorbar(colours, ax=axes, label="attention")
    style.ticks(bar.ax.yaxis, style.percent)


def _draw_tree(axes: Any, reading: Any, colours: ScalarMappable, unit: str) -> None:
    """Each node is a small map, in a frame whose colour and width show its mean attention."""
    share, observed = reading.alpha.mean(axis=0), reading.forecast.observed.position[0, :, :2]
    levels = min(len(share).bit_length(), MOST_LEVELS)
    lines = [thinned(track[:, :2]) for track in reading.tracks]
    everything = np.concatenate([observed, *lines])
    middle = (everything.min(axis=0) + everything.max(axis=0)) / 2
    span = 1.15 * np.ptp(everything, axis=0).max() or 1.0

    def centre(node: int) -> Array:  # numbered from 1, so that its parent is node // 2
        depth = node.bit_length() - 1
        return np.array([(node - 2**depth + 0.5) * 2 ** (levels - 1 - depth), -ROW * depth])

    for node in range(1, 2**levels):
        here, held, weight = centre(node), reading.held[node - 1], share[node - 1]
        if node > 1:
            axes.plot(*np.transpose([here, centre(node // 2)]), color="#BBBBBB", zorder=0)
        frame = {"edgecolor": colours.to_rgba(weight), "linewidth": 1 + 7 * weight / share.max()}
        corner = here[0] - SIDE / 2, here[1] - SIDE / 2
        for look in (frame, {"edgecolor": style.GREY, "linewidth": 0.4}):
            axes.add_patch(Rectangle(corner, SIDE, SIDE, facecolor="white", **look))
        shown = held[:: len(held) // (MOST_TRACKS + 1) + 1]
        *others, own = (
            here + SIDE * (line - middle) / span for line in [*(lines[k] for k in shown), observed]
        )
        style.draw_lines(axes, others, color=style.GREY, linewidth=0.5, gid=f"node {node}")
        ends = np.reshape([line[-1] for line in others], (-1, 2))
        axes.plot(*ends.T, ".", color=style.GREY, markersize=3, label="a remembered track's end")
        axes.plot(*own.T, ".-", markevery=[-1], label="this agent", **style.LINES["observed"])
        holds = f"{len(held):,} track{'s' * (len(held) > 1)}" if held else "empty"
        axes.annotate(
            f"node {node}: {weight:.0%}\n{holds}",
            here - [0, SIDE / 2],
            (0, -6),
            textcoords="offset points",
            ha="center",
            va="top",
            fontsize=9,
            bbox={"facecolor": "white", "linewidth": 0, "pad": 0},
        )

    title = f"mean attention on each node; each map is {style.number(span)} {unit} wide, from above"
    if len(lower := share[2**levels - 1 :]):
        title += f"\nthe {len(lower):,} nodes below these have {lower.sum():.0%}"
    width, bottom = 2 ** (levels - 1), -ROW * (levels - 1) - 1.05
    axes.text(width / 2, bottom, "← ended earlier      ended later →", ha="center", va="bottom")
    axes.set(xlim=(0, width), ylim=(bottom, 0.6), aspect="equal", title=title)
    axes.set_axis_off()


def plot_precedents(
    table: pd.DataFrame, path: PathLike | None = None, unit: str | None = None, **options: Any
) -> Figure:
    """One forecast and its precedents, each as strong as the attention that it got.

    `table` is from `model.explain`, and may be sorted or filtered if it keeps its index. The panels
    are the view from above, in 3D the heights, and a list of the precedents.
    """
    if "paths" not in getattr(table, "attrs", {}):
        raise InputError("give the table that model.explain returns; a saved copy has no paths")
    projection, paths = table.attrs["projection"], table.attrs["paths"]
    paths = {
        name: as_input(projection, np.asarray(x, float)) for name, x in paths.items() if len(x)
    }
    table = table.sort_values("attention", ascending=False, kind="stable")
    rows, attention = table.index.to_numpy(int), table["attention"].to_numpy(float)
    share = attention / max(attention.max(initial=0), 1e-12)
    observed = paths["observed"]
    before, after = np.arange(1 - len(observed), 1), np.arange(len(paths["forecast"]) + 1)

    solid = observed.shape[1] == 3
    page = Page((11.5 + 3 * solid, 6), path, projection, unit, close_up=True, **options)
    *views, ranking = page.panels(3, *[1.5] * solid, 1.2)
    view = Map(page, observed, *views)
    ends = observed[:0]
    if len(rows):
        past = paths["precedent_past"][rows]
        future = np.hstack([past[:, -1:], paths["precedent_future"][rows]])
        view.paths([(before, line) for line in past], **style.fading(PAST, share))
        view.paths([(after, line) for line in future], **style.fading(FUTURE, share))
        ends = future[:MOST_NUMBERS, -1]
    view.paths([(before, observed)], **OWN["observed"])
    view.paths([(after, np.vstack([observed[-1], paths["forecast"]]))], **OWN["forecast"])
    view.dots(observed[-1:])
    view.names(ends, map(str, range(1, len(ends) + 1)), style.GREEN)
    _draw_list(ranking, table)

    page.add_legend()
    count = f"{len(table) or 'no'} precedent{'s' * (len(table) != 1)}"
    page.title(f"agent {style.label(table.attrs['agent'])}: {count}")
    return page.finish()


def _draw_list(axes: Any, table: pd.DataFrame) -> None:
    shown = table.head(MOST_BARS)
    names = [
        f"{rank}. {style.label(name, 16)} at {style.label(_time(time), 19)}"
        for rank, (name, time) in enumerate(zip(shown["id"], shown["time"], strict=True), 1)
    ]
    axes.barh(range(len(shown)), shown["attention"], color=style.GREEN)
    axes.set_yticks(range(len(shown)), names, fontsize=style.SMALL)
    axes.set(xlabel="attention", xlim=(0, None), ylim=(MOST_BARS - 0.5, -0.5))
    style.ticks(axes.xaxis, style.percent)
    if len(shown) < len(table):
        axes.set_title(f"the {len(shown)} with the most", fontsize=9)


def _time(time: Any) -> str:
    return f"{time:.12g}" if isinstance(time, float) else str(time).partition(".")[0][:19]
