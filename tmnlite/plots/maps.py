"""The page of any figure; and places on it, seen from above and from the side.

Places are (n, D) in the user's own coordinates: x, y, z or latitude, longitude, altitude.
"""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from PIL import Image

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.files import PathLike, atomic_write
from tmnlite.plots import style

MOST_POINTS = 400  # drawn of one track
MOST_PIXELS = 2048  # along a side of a background; a figure cannot show more


Line = tuple[Array, Array]  # the step of each place, where 0 is now, and the places


class Page(Figure):
    """A figure whose panels go onto itself or, in order, into the caller's axes `ax`.

    Panels for which `ax` has no room still go onto the page, which is then thrown away.
    """

    def __init__(
        self,
        size: tuple[float, float],
        path: PathLike | None,
        projection: Any = None,
        unit: str | None = None,  # of length
        close_up: bool = False,  # whether to show only the part of the picture that is needed
        background: Any = None,  # the picture: a file or an array
        extent: Any = None,  # its left, right, bottom and top
        ax: Any = None,
    ) -> None:
        super().__init__(size, dpi=110, layout="constrained")
        self.path, self.given = path, [] if ax is None else list(np.ravel(ax))
        if not all(isinstance(one, Axes) and one.name == "rectilinear" for one in self.given):
            raise InputError("ax must be plain matplotlib axes, as from plt.subplots(), or a list")
        self._unused = iter(self.given)
        self.geographic, self.close_up = projection is not None, close_up
        self.unit = "m" if projection else style.label(unit or "data units")
        self.axis_names = [f"{axis} ({self.unit})" for axis in "xyz"]
        if projection:
            self.axis_names = ["longitude", "latitude", f"altitude ({projection.altitude_unit})"]
        self.image: Array | None = None
        if background is not None:
            self.image, (width, height) = _picture(background)
            if projection and extent is None:
                raise InputError("give the picture's extent in degrees: west, east, south, north")
            pixels = 0, width, height, 0  # counted from the top left
            self.extent = _edges(pixels if extent is None else extent, self.geographic)
        elif extent is not None:
            raise InputError("an extent says where a background lies; give the background too")

    def panels(self, *widths: float, rows: int = 1, part: Any = None) -> Iterator[Any]:
        """The next panels, in rows of these relative widths, on the page or a `part` of it."""
        part = part or self
        for place in part.add_gridspec(rows, len(widths), width_ratios=widths):
            yield next(self._unused, None) or part.add_subplot(place)

    def title(self, text: str) -> None:
        if self.given:
            self.given[0].set_title(text, fontsize=9)
        else:
            self.suptitle(text)

    def add_legend(self, part: Any = None) -> None:
        """Name all that has a label: below the page or a part of it, or in the caller's axes."""
        part, named = part or self, dict[str, Any]()
        for axes in self.given or part.axes:
            for drawn, name in zip(*axes.get_legend_handles_labels(), strict=True):
                named.setdefault(name, drawn)
        if self.given:
            self.given[0].legend(named.values(), named, loc="upper right", fontsize=style.SMALL)
            return
        widths = sorted((0.07 * len(name) + 0.6 for name in named), reverse=True)
        fit = max(1, np.sum(np.cumsum(widths) < part.bbox.width / part.dpi))  # in one row
        columns = -(-len(named) // -(-len(named) // fit))
        below = {"loc": "outside lower center", "frameon": False, "fontsize": 9}
        for line in part.legend(named.values(), named, ncols=columns, **below).get_lines():
            line.set_alpha(1)

    def finish(self) -> Figure:
        if not self.given and any(axes.images for axes in self.axes):
            self.draw_without_rendering()  # a panel of fixed shape settles in a second layout
        figure: Any = self.given[0].figure.figure if self.given else self
        if self.path is not None:
            style.check_format(self.path)
            with atomic_write(self.path) as draft:
                figure.savefig(draft)
        return figure

    def _repr_png_(self) -> bytes:
        """So that a notebook can show it without pyplot."""
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def _picture(image: Any) -> tuple[Array, tuple[int, ...]]:
    """The pixels to draw, and the original's width and height."""
    if isinstance(image, str | os.PathLike):
        try:
            with Image.open(image) as picture:
                size = picture.size
                picture.thumbnail((MOST_PIXELS, MOST_PIXELS))
                return np.asarray(picture.convert("RGBA")), size
        except (OSError, Image.DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or "give a PNG or JPEG of ordinary size"
            raise InputError(f"cannot read the background {image}: {cause}") from error
    image = np.asarray(image)
    if image.ndim < 2 or image.shape[2:] not in [(), (3,), (4,)] or image.dtype.kind not in "buif":
        raise InputError("a background is an image file, or an array of rows of pixels")
    return image, image.shape[1::-1]


def _edges(extent: Any, geographic: bool) -> Array:
    try:
        edges = np.array(extent, float).reshape(4)
    except (TypeError, ValueError):
        edges = np.zeros(4)
    if not np.isfinite(edges).all() or edges[0] == edges[1] or edges[2] == edges[3]:
        raise InputError(f"an extent is four edges, left, right, bottom and top, not {extent!r}")
    if geographic:
        if abs(edges[:2]).max() > 360 or not -90 <= edges[2] < edges[3] <= 90:
            raise InputError(
                f"give the extent in degrees, west, east, south, north: not {extent!r}"
            )
        edges[1] += 360 * (edges[1] < edges[0])  # across the antimeridian
    return edges


def require_tracks(tracks: Any) -> None:
    if not hasattr(tracks, "scene_names"):
        raise InputError("this figure takes Tracks; make them with tmnlite.read(table or path)")


def chosen(ids: Array, agents: Any) -> Array:
    """Which of `ids` are among `agents`: one id or several, or None for all."""
    if agents is None:
        return np.ones(len(ids), bool)
    several = isinstance(agents, Iterable) and not isinstance(agents, str)
    # Some files write whole ids as 6.0, which users will type as 6.
    wanted = [str(name).removesuffix(".0") for name in (agents if several else [agents])]
    names = np.array([str(name).removesuffix(".0") for name in ids])
    if not wanted or (missing := set(wanted) - set(names)):
        cause = f"there is no agent {min(missing)!r} to draw" if wanted else "no agent is chosen"
        raise InputError(f"{cause}; try {', '.join(map(repr, names[:5].tolist()))}")
    return np.isin(names, wanted)


def as_input(projection: Any, position: Array) -> Array:
    """Positions on a map, as places."""
    return projection.to_degrees(position) if projection else position


def thinned(line: Array, most: int = MOST_POINTS) -> Array:
    """At most so many points of a line, evenly spread, with both its ends."""
    return line[np.linspace(0, len(line) - 1, min(len(line), most)).astype(int)]


class Map:
    """A view from above, in which a circle on the ground is round, and perhaps one from the `side`.

    The axes are in the user's own coordinates, so that more can be drawn on them.
    """

    def __init__(self, page: Page, around: Array, axes: Any, side: Any = None) -> None:
        """`around` has some of the places that will be drawn."""
        self.page, self.axes, self.side, aspect = page, axes, side, 1.0
        if page.geographic:
            latitude, east = np.radians(around[:, 0]), np.sort(around[:, 1])
            # A degree of longitude is cos(latitude) times as long as one of latitude.
            aspect = 1 / max(np.cos((latitude.min() + latitude.max()) / 2), 0.02)
            gaps = np.diff(east, append=east[0] + 360)  # the globe is cut open in the widest
            self.middle = (east[gaps.argmax()] + gaps.max() / 2) % 360 - 180
            if page.image is not None or axes.has_data():
                self.middle = np.mean(axes.get_xlim() if page.image is None else page.extent[:2])
        across, up, height = page.axis_names
        axes.set(xlabel=across, ylabel=up)
        style.ticks(axes.xaxis, partial(_compass, "EW") if page.geographic else None)
        style.ticks(axes.yaxis, partial(_compass, "NS") if page.geographic else None)
        if side:
            side.set(xlabel="steps ahead", ylabel=height)
            style.ticks(side.xaxis, whole=True)
            style.ticks(side.yaxis)

        whole = page.image is not None and not page.close_up
        tied = axes.get_shared_x_axes().get_siblings(axes)[1:] or not axes.get_autoscale_on()
        if page.image is not None:
            needed = axes.dataLim.frozen()
            axes.imshow(page.image, "gray", extent=page.extent, alpha=0.6, zorder=0)
            if page.close_up:
                axes.dataLim.set(needed)
        axes.set_aspect(aspect, adjustable="box" if whole or tied else "datalim")

    def traced(self, lines: Sequence[Array] | Array) -> list[Array]:
        """Each line as (places, 2), across and up. Longitudes run on through 180°, untorn."""
        if not self.page.geographic or not len(lines):
            return [line[:, :2] for line in lines]
        places, lengths = np.concatenate(lines)[:, [1, 0]], np.array([len(line) for line in lines])
        first = np.cumsum(lengths) - lengths
        places[:, 0] = np.unwrap(places[:, 0], period=360)
        places[:, 0] -= np.repeat(360 * np.round((places[first, 0] - self.middle) / 360), lengths)
        return np.split(places, first[1:])

    def place(self, places: Array) -> Array:
        """(n, 2) where they lie on the axes."""
        return np.reshape(self.traced(places[:, None]), (-1, 2))

    def lines(self, lines: Sequence[Array] | Array, **look: Any) -> Any:
        return style.draw_lines(self.axes, self.traced(lines), **look)

    def paths(self, lines: Sequence[Line], **look: Any) -> list[Any]:
        """Draw lines from above and, as height against step, from the side. Return the artists."""
        artists = [self.lines([places for _, places in lines], **look)]
        if self.side and look.get("fit", True):
            heights = [np.column_stack([steps, places[:, 2]]) for steps, places in lines]
            artists.append(style.draw_lines(self.side, heights, **look))
        return artists

    def dots(self, places: Array, **look: Any) -> None:
        """Mark where agents are. Draw the lines first, since this also settles the view."""
        self.axes.plot(*self.place(places).T, "o", **{"color": style.BLUE, "markersize": 4} | look)
        # Agents who stand still, or keep to one line, still need a view with some width.
        held = self.axes.dataLim
        if len(places) and np.isfinite(held.size).all():
            margin = 0.05 * held.size.max() or (1e-4 if self.page.geographic else 1)
            self.axes.update_datalim((held.min + held.max) / 2 + [[-margin], [margin]])

    def names(self, places: Array, texts: Iterable[str], colour: str = style.BLACK) -> None:
        style.write(self.axes, self.place(places), texts, colour)


def shade(axes: Any, outlines: Array, label: str = "") -> Any:
    """Fill the union of closed outlines, (n, points, 2), which all run the same way round."""
    union = Path.make_compound_path_from_polys(outlines)
    patch = PathPatch(union, fc=style.ORANGE, alpha=0.25, lw=0, zorder=0.5, label=label)
    axes.update_datalim(outlines.reshape(-1, 2))
    axes.autoscale_view()
    return axes.add_artist(patch)


def _compass(sides: str, degrees: float) -> str:
    """A longitude, whose `sides` are "EW", or a latitude."""
    if sides == "NS" and abs(degrees) > 90:
        return ""
    degrees = round((degrees + 180) % 360 - 180, 8)
    side = sides[int(degrees < 0)] if degrees % 180 else ""
    return f"{np.format_float_positional(abs(degrees), trim='-')}°{side}"


# A map to pan and zoom, as one web page that needs no network. Bokeh draws it, on a canvas.

MOST_NAMES = 40  # in view at once; pointing at an agent always names it
NAME_IN_VIEW = f"""
const {{x, y}} = names.data_source.data, {{x0, x1, y0, y1}} = cb_obj
const inside = (_, i) => (x[i] - x0) * (x[i] - x1) <= 0 && (y[i] - y0) * (y[i] - y1) <= 0
names.visible = Array.from(x).filter(inside).length <= {MOST_NAMES}"""
LONGITUDE = "return +((tick % 360 + 540) % 360 - 180).toFixed(8)"


def save_web_map(on: Map, places: Array, **facts: Any) -> Any:
    """Write what is drawn `on` a map as a page, with a dot for each agent. Return Bokeh's figure.

    An agent's `id` stands beside it, and all its `facts` show when it is pointed at. A click on
    the legend hides one kind of line.
    """
    path: Any = on.page.path
    style.check_format(path, (".html",))
    from bokeh import embed, models, plotting

    on.dots(places)
    zoom, (across, up, height) = models.WheelZoomTool(zoom_on_axis=False), on.page.axis_names
    figure: Any = plotting.figure
    plot = figure(
        tools=["pan", zoom, "reset", "save"],
        active_scroll=zoom,
        match_aspect=True,
        aspect_scale=1 / on.axes.get_aspect(),
        sizing_mode="stretch_both",
        x_axis_label=across,
        y_axis_label=up,
    )
    _copy(on.axes, plot)
    plot.toolbar.logo, plot.grid.visible, plot.legend.click_policy = None, False, "hide"
    if on.page.geographic:
        plot.xaxis.formatter = models.CustomJSTickFormatter(code=LONGITUDE)

    x, y = on.place(places).T
    texts = {name: [str(value) for value in values] for name, values in facts.items()}
    tips = [(name, f"@{name}") for name in texts]
    if places.shape[1] == 3:
        texts["height"] = [style.number(z, 5) for z in places[:, 2]]
        tips.append((height, "@height"))
    source = models.ColumnDataSource({"x": x, "y": y} | texts)
    dots = plot.scatter("x", "y", source=source, color=style.BLUE, size=7)
    look = {"x_offset": 5, "y_offset": -3, "text_font_size": "12px", "text_color": style.BLACK}
    names = plot.text("x", "y", "id", source=source, visible=len(x) <= MOST_NAMES, **look)
    plot.add_tools(models.HoverTool(renderers=[dots], tooltips=tips))
    plot.js_on_event("rangesupdate", models.CustomJS(args={"names": names}, code=NAME_IN_VIEW))
    with atomic_write(path) as draft:
        draft.write_text(embed.file_html(plot, "inline", "tmnlite"), encoding="utf-8")
    return plot


def _copy(axes: Any, plot: Any) -> None:
    """Give Bokeh's plot the picture, the regions, the lines and the view of matplotlib's axes."""
    for image in axes.images:
        left, right, bottom, top = image.get_extent()
        plot.x_range.flipped, plot.y_range.flipped = bool(left > right), bool(bottom > top)
        # Bokeh's first row and column lie at the least x and y.
        pixels = image.to_rgba(image.get_array(), bytes=True)
        pixels = pixels[:: 1 if bottom > top else -1, :: -1 if left > right else 1]
        box = min(left, right), min(bottom, top), abs(right - left), abs(top - bottom)
        packed = np.ascontiguousarray(pixels).view(np.uint32)[..., 0]
        plot.image_rgba([packed], *box, global_alpha=image.get_alpha())
    for region in axes.patches:
        path = region.get_path()
        corners = path.vertices[path.codes != path.CLOSEPOLY]
        rims = corners.T.reshape(2, np.sum(path.codes == path.MOVETO), -1)
        look = {"color": style.ORANGE, "fill_alpha": 0.08, "line_alpha": 0.35}
        plot.patches(*map(list, rims), legend_label=region.get_label(), **look)
    for lines in axes.collections:
        lines.update_scalarmappable()
        paths, (_, dashes) = lines.get_paths(), lines.get_linestyle()[0]
        plot.multi_line(
            *([path.vertices[:, axis] for path in paths] for axis in (0, 1)),
            color=np.resize(255 * lines.get_edgecolor(), (len(paths), 4)).astype(np.uint8),
            line_width=1.3 * np.resize(lines.get_linewidth(), len(paths)),  # pixels, from points
            line_dash=[round(length) for length in dashes] if dashes else "solid",
            legend_label=lines.get_label(),
        )
    first_view = plot.scatter(*axes.dataLim.get_points().T, alpha=0)
    plot.x_range.renderers = plot.y_range.renderers = [first_view]
