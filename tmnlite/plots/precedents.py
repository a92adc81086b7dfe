"""The precedents behind a forecast: what others did from the same place, going the same way."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.plots import style
from tmnlite.plots.maps import Map, read_background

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
    paths = {name: np.asarray(part, float) for name, part in table.attrs["paths"].items()}
    projection = table.attrs["projection"]
    picture = read_background(background, extent, projection)
    table = table.sort_values("attention", ascending=False, kind="stable")
    rows, attention = table.index.to_numpy(int), table["attention"].to_numpy(float)
    share = attention / max(attention.max(initial=0), 1e-12)
    observed = paths["observed"]
    past = future = np.empty((0, *observed.shape))
    if len(rows):
        past = paths["precedent_past"][rows]
        future = np.hstack([past[:, -1:], paths["precedent_future"][rows]])
    own = {"observed": observed, "forecast": np.vstack([observed[-1], paths["forecast"]])}

    solid = observed.shape[1] == 3
    page = style.Page(11.5 + 3 * solid, 6, ax)
    places = page.sheet.add_gridspec(1, 2 + solid, width_ratios=[3, *[1.5] * solid, 1.2])
    above = Map(page.panel(places[0]), observed, projection, unit, picture, close_up=True)
    side = page.panel(places[1]) if solid else None
    # Each entry: lines (n, steps, D), whether they end now or begin now, and their look.
    layers = [(past, True, style.fading(PAST, share)), (future, False, style.fading(FUTURE, share))]
    layers = layers if len(rows) else []
    layers += [(line[None], kind == "observed", OWN[kind]) for kind, line in own.items()]
    for lines, ends_now, look in layers:
        above.lines(lines, **look)
        if side:
            steps = np.arange(lines.shape[1]) - ends_now * (lines.shape[1] - 1)
            style.draw_lines(side, above.profile([(steps, line) for line in lines]), **look)
    above.dots(observed[-1:], color=style.BLUE, markersize=5)
    numbered = future[:MOST_NUMBERS, -1]
    above.names(numbered, map(str, range(1, len(numbered) + 1)), style.GREEN)
    if side:
        above.label_profile(side)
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
