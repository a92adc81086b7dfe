"""What the figures share: colours, safe labels, axes for paths, and saving."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Line3DCollection

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.files import PathLike, atomic_write

# Okabe and Ito's colours, which colour-blind readers can tell apart. Line styles differ too.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, GREY, BLACK = "#CC79A7", "#56B4E9", "#808080", "#000000"

FORMATS = (".png", ".svg", ".pdf", ".jpg")
LONGEST_LABEL = 28


class Sheet(Figure):
    """A figure that a notebook can show without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def new_figure(width: float, height: float) -> Any:
    return Sheet((width, height), dpi=110, layout="constrained")


def check_format(path: PathLike, formats: tuple[str, ...] = FORMATS) -> None:
    if Path(path).suffix.lower() not in formats:
        raise InputError(f"cannot draw into {path}; end the name with {' or '.join(formats)}")


def finish(figure: Figure, path: PathLike | None) -> Figure:
    if path is not None:
        check_format(path)
        with atomic_write(path) as draft:
            figure.savefig(draft)
    return figure


def label(name: Any) -> str:
    """A user's id or name as one short line that matplotlib will not take for mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    if len(text) > LONGEST_LABEL:
        text = text[: LONGEST_LABEL - 1] + "…"
    return text.replace("$", r"\$")


def unit_of(data: Any, unit: str | None) -> str:
    """The unit of length to show for tracks or a forecast."""
    return "m" if data.projection else label(unit or "data units")


def path_axes(figure: Any, place: Any, points: Array, unit: str) -> Any:
    """2D or 3D axes at `place` that hold `points`, with equal scales."""
    low, high = points.min(axis=0), points.max(axis=0)
    centre, reach = (low + high) / 2, 0.55 * (high - low)
    widest = reach.max() or 1.0
    if points.shape[1] == 2:
        axes = figure.add_subplot(place, xlabel=f"x ({unit})", ylabel=f"y ({unit})")
        axes.update_datalim([centre - 0.1 * widest, centre + 0.1 * widest, low, high])
        axes.set_aspect("equal", adjustable="datalim")
        axes.autoscale_view()
    else:
        axes = figure.add_subplot(place, projection="3d", xlabel=f"x ({unit})")
        # Aircraft fly far further than they climb. A flat scene is stretched, and says so.
        stretch = int(np.clip(widest / (2 * reach[2]), 1, 20)) if reach[2] else 1
        height = max(reach[2] * stretch / widest, 0.6)
        half = widest * np.array([1, 1, height / stretch])
        axes.set(ylabel=f"y ({unit})", zlabel=f"z ({unit})" + f", scale ×{stretch}" * (stretch > 1))
        axes.set(**{f"{d}lim": (c - h, c + h) for d, c, h in zip("xyz", centre, half, strict=True)})
        axes.set_box_aspect((1, 1, height), zoom=0.85)
    axes.locator_params(nbins=5)
    axes.tick_params(labelsize=8)
    return axes


def draw_lines(axes: Any, lines: Any, **style: Any) -> Any:
    """Draw many lines, each (points, D), as one artist."""
    if axes.name == "3d":
        return axes.add_collection(Line3DCollection(list(lines), **style), autolim=False)
    return axes.add_collection(LineCollection(list(lines), **style), autolim=False)


def time_label(clock: Any, time: float) -> str:
    return f"{time:.12g}" if clock.kind == "number" else str(clock.restore(np.array([time]))[0])
