"""A map to pan and zoom, as one web page that needs no network. Bokeh draws it, on a canvas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable

from tmnlite.arrays import Array
from tmnlite.files import atomic_write
from tmnlite.plots import style
from tmnlite.plots.maps import Ground, Line, traced

DASHES = {"-": "solid", "--": "dashed", ":": "dotted"}
MOST_NAMES = 40  # in view at once; pointing at an agent always names it
NAME_THOSE_IN_VIEW = f"""
const {{x, y}} = names.data_source.data, {{x0, x1, y0, y1}} = cb_obj
const inside = (_, i) => (x[i] - x0) * (x[i] - x1) <= 0 && (y[i] - y0) * (y[i] - y1) <= 0
names.visible = Array.from(x).filter(inside).length <= {MOST_NAMES}"""
LONGITUDE = "return +((tick % 360 + 540) % 360 - 180).toFixed(8)"


class WebMap:
    """Takes lines and regions as a `Map` does. A click on the legend hides one kind."""

    def __init__(self, around: Array, ground: Ground) -> None:
        style.check_format("a page.html", (".html",))
        from bokeh import models, plotting

        self.middle, aspect = ground.view(around)
        across, up, self.height_name = ground.axis_names
        zoom = models.WheelZoomTool(zoom_on_axis=False)
        figure: Any = plotting.figure
        self.plot = figure(
            tools=["pan", zoom, "reset", "save"],
            active_scroll=zoom,
            match_aspect=True,
            aspect_scale=1 / aspect,
            sizing_mode="stretch_both",
            x_axis_label=across,
            y_axis_label=up,
        )
        self.plot.toolbar.logo, self.plot.grid.visible = None, False
        self.in_view: list[Any] = []  # the layers that the first view holds
        if ground.geographic:
            self.plot.xaxis.formatter = models.CustomJSTickFormatter(code=LONGITUDE)
        if ground.image is not None:
            left, right, bottom, top = ground.extent
            self.plot.x_range.flipped, self.plot.y_range.flipped = (
                bool(left > right),
                bool(bottom > top),
            )
            pixels = ScalarMappable(cmap="gray").to_rgba(ground.image, bytes=True)
            # Bokeh's first row and column lie at the least x and y.
            pixels = pixels[:: 1 if bottom > top else -1, :: -1 if left > right else 1]
            image = np.ascontiguousarray(pixels).view(np.uint32)[..., 0]
            box = min(left, right), min(bottom, top), abs(right - left), abs(top - bottom)
            drawn = self.plot.image_rgba([image], *box, global_alpha=0.6)
            self.in_view += [] if ground.close_up else [drawn]

    def lines(self, lines: Sequence[Array], label: str, fit: bool = True, **look: Any) -> Any:
        drawn = self.plot.multi_line(
            *self._coordinates(lines),
            color=look["color"],
            line_width=1.3 * look["linewidth"],  # pixels, from points
            alpha=look.get("alpha", 1),
            line_dash=DASHES[look.get("linestyle", "-")],
            legend_label=label,
        )
        self.in_view += [drawn] * fit

    def paths(self, lines: Sequence[Line], **look: Any) -> list[Any]:
        return [self.lines([places for _, places in lines], **look)]

    def regions(self, rims: Array, label: str) -> Any:
        look = {"color": style.ORANGE, "fill_alpha": 0.08, "line_alpha": 0.35}
        self.in_view += [self.plot.patches(*self._coordinates(rims), legend_label=label, **look)]

    def save(self, path: Any, places: Array, **facts: Any) -> Any:
        """Add a dot for each agent, write the page, and return Bokeh's figure.

        An agent's `id` stands beside it, and all its `facts` show when it is pointed at.
        """
        from bokeh import embed, models

        x, y = np.concatenate(traced(places[:, None], self.middle)).T
        texts = {name: [str(value) for value in values] for name, values in facts.items()}
        tips = [(name, f"@{name}") for name in texts]
        if places.shape[1] == 3:
            texts["height"] = [style.number(z, 5) for z in places[:, 2]]
            tips.append((self.height_name, "@height"))
        source = models.ColumnDataSource({"x": x, "y": y} | texts)
        dots = self.plot.scatter("x", "y", source=source, color=style.BLUE, size=7)
        look = {"x_offset": 5, "y_offset": -3, "text_font_size": "12px", "text_color": style.BLACK}
        names = self.plot.text("x", "y", "id", source=source, visible=len(x) <= MOST_NAMES, **look)
        self.plot.add_tools(models.HoverTool(renderers=[dots], tooltips=tips))
        callback = models.CustomJS(args={"names": names}, code=NAME_THOSE_IN_VIEW)
        self.plot.js_on_event("rangesupdate", callback)

        self.plot.x_range.renderers = self.plot.y_range.renderers = [*self.in_view, dots]
        self.plot.legend.click_policy = "hide"
        with atomic_write(path) as draft:
            draft.write_text(embed.file_html(self.plot, "inline", "tmnlite"), encoding="utf-8")
        return self.plot

    def _coordinates(self, lines: Sequence[Array] | Array) -> list[list[Array]]:
        flat = traced(lines, self.middle)
        return [[line[:, axis] for line in flat] for axis in (0, 1)]
