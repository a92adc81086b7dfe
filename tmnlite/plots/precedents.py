"""The precedents behind a forecast: what others did from the same place, going the same way."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.plots import style
from tmnlite.plots.maps import Map, as_input, ground_of

MOST_BARS, MOST_NUMBERS = 16, 5
PAST = {"color": style.GREEN, "linewidth": 1.6, "linestyle": ":"}
FUTURE = {"color": style.GREEN, "linewidth": 2.2}
OWN = {kind: style.LINES[kind] | {"linewidth": 3.0} for kind in ("observed", "forecast")}


def plot_precedents(
    table: pd.DataFrame,
    path: PathLike | None = None,
    unit: str | None = None,
    *,
    background: Any = None,
    extent: Any = None,
    ax: Any = None,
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
    ground = ground_of(projection, unit, background, extent, close_up=True)
    table = table.sort_values("attention", ascending=False, kind="stable")
    rows, attention = table.index.to_numpy(int), table["attention"].to_numpy(float)
    share = attention / max(attention.max(initial=0), 1e-12)
    observed = paths["observed"]
    before, after = np.arange(1 - len(observed), 1), np.arange(len(paths["forecast"]) + 1)

    solid = observed.shape[1] == 3
    page = style.Page(11.5 + 3 * solid, 6, ax)
    places = page.sheet.add_gridspec(1, 2 + solid, width_ratios=[3, *[1.5] * solid, 1.2])
    view = Map(page.panel(places[0]), observed, ground, page.panel(places[1]) if solid else None)
    ends = observed[:0]
    if len(rows):
        past = paths["precedent_past"][rows]
        future = np.hstack([past[:, -1:], paths["precedent_future"][rows]])
        view.paths([(before, line) for line in past], **style.fading(PAST, share))
        view.paths([(after, line) for line in future], **style.fading(FUTURE, share))
        ends = future[:MOST_NUMBERS, -1]
    view.paths([(before, observed)], **OWN["observed"])
    view.paths([(after, np.vstack([observed[-1], paths["forecast"]]))], **OWN["forecast"])
    view.dots(observed[-1:], color=style.BLUE, markersize=5)
    view.names(ends, map(str, range(1, len(ends) + 1)), style.GREEN)
    _draw_list(page.panel(places[-1]), table)

    looks = OWN | {"a precedent, before": PAST, "and after; thicker with attention": FUTURE}
    page.legend([Line2D([], [], label=name, **look) for name, look in looks.items()])
    count = f"{len(table) or 'no'} precedent{'s' * (len(table) != 1)}"
    page.title(f"agent {style.label(table.attrs['agent'])}: {count}")
    return page.finish(path)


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
