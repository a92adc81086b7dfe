"""What the figures share: colours, safe labels, and ticks that fit."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, MaxNLocator

from tmnlite.errors import InputError
from tmnlite.files import PathLike

# Okabe and Ito's colours, which colour-blind readers can tell apart. Line styles differ too.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, GREY, BLACK = "#CC79A7", "#56B4E9", "#808080", "#000000"

Look = dict[str, Any]  # matplotlib's keywords for a line or a patch
LINES: dict[str, Look] = {
    "earlier tracks": {"color": "#5B7083", "linewidth": 0.5, "zorder": 0.2, "rasterized": True},
    "others": {"color": SKY, "linewidth": 1.0},
    "observed": {"color": BLUE, "linewidth": 1.8},
    "true": {"color": BLACK, "linewidth": 1.2},
    "constant velocity": {"color": GREY, "linewidth": 1.2, "linestyle": ":"},
    "forecast": {"color": VERMILION, "linewidth": 1.8, "linestyle": "--"},
    "sampled forecasts": {"color": VERMILION, "linewidth": 0.8, "alpha": 0.45},
    "futures, thicker if likelier": {"color": VERMILION, "linewidth": 2.2},
}

FORMATS = (".png", ".svg", ".pdf", ".jpg")
LONGEST_LABEL = 28
SMALL = 8  # the size of ticks and names, in points


def check_format(path: PathLike, formats: tuple[str, ...] = FORMATS) -> None:
    if suffix(path) not in formats:
        raise InputError(f"cannot draw into {path}; end the name with {' or '.join(formats)}")
    if suffix(path) == ".html" and not find_spec("bokeh"):
        raise InputError("a map in a web page needs `pip install 'tmnlite[maps]'`")


def suffix(path: PathLike | None) -> str:
    return Path(path or "").suffix.lower()


def label(name: Any, longest: int = LONGEST_LABEL) -> str:
    """A user's id or name as one short line that matplotlib will not take for mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    if len(text) > longest:
        text = text[: longest - 1] + "…"
    return text.replace("$", r"\$")


def number(value: float, digits: int = 3) -> str:
    """`value` to so many significant digits, with a power of ten only if it is extreme."""
    return f"{float(f'{value:.{digits}g}'):z,.12g}".replace("-", "−")


def percent(share: float) -> str:
    return f"{number(100 * share)}%"


def time_label(clock: Any, time: float) -> str:
    return f"{time:.12g}" if clock.kind == "number" else str(clock.restore(np.array([time]))[0])


class RoomyTicks(MaxNLocator):
    """As many round ticks as have room for their labels, whatever size the axes turn out to be."""

    axis: Any

    def tick_values(self, low: float, high: float) -> Any:
        across = self.axis.axis_name == "x"
        points = self.axis.axes.bbox.size[0 if across else 1] * 72 / self.axis.figure.dpi
        self.set_params(nbins=8)
        labels = self.axis.get_major_formatter().format_ticks(super().tick_values(low, high))
        room = SMALL * (0.65 * max(map(len, labels)) + 1.5 if across else 2.5)
        self.set_params(nbins=int(np.clip(points // room, 1, 8)))
        return super().tick_values(low, high)


def ticks(axis: Any, text: Any = None, whole: bool = False) -> None:
    """Give an axis labels that do not collide. Each is written in full, by `text` if given."""
    axis.set_major_locator(RoomyTicks(steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1))
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: text(value) if text else number(value, 12))
    )
    axis.set_tick_params(labelsize=SMALL)


def draw_lines(axes: Any, lines: Any, fit: bool = True, **look: Any) -> Any:
    """Draw many lines, each (points, 2), as one artist. With `fit`, the view grows to hold them."""
    drawn = axes.add_collection(LineCollection(lines := list(lines), **look), autolim=False)
    if fit and lines:
        axes.update_datalim(np.concatenate(lines))
        axes.autoscale_view()
    return drawn


def write(axes: Any, places: Any, texts: Iterable[str], colour: str = BLACK) -> None:
    """Write beside places, once all is drawn. A text that would cover another is left out."""
    unit = axes.dataLim.size / (axes.bbox.size * 72 / axes.figure.dpi)  # data for each point
    if axes.get_aspect() != "auto":
        unit = (unit * [1, axes.get_aspect()]).max() / np.array([1, axes.get_aspect()])
    for place, text in zip(places, texts, strict=True):
        room = SMALL * unit * [0.7 * len(text) + 0.5, 1.1]
        written = [other for other in axes.texts if other.get_gid() == "name"]
        if not any((abs(place - other.xy) < room).all() for other in written):
            axes.annotate(
                text,
                place,
                (3, 3),
                textcoords="offset points",
                color=colour,
                fontsize=SMALL,
                path_effects=[withStroke(linewidth=2, foreground="white")],
                in_layout=False,
                gid="name",
            )


def fading(look: Look, share: Any) -> Look:
    """A look for many lines, each as wide and as strong as its `share`, from 0 to 1."""
    return look | {"linewidth": look["linewidth"] * (0.2 + 0.8 * share), "alpha": 0.3 + 0.7 * share}
