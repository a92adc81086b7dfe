"""A map to pan and zoom, as one web page that needs no network. Bokeh draws it, on a canvas."""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.files import atomic_write
from tmnlite.plots import style
from tmnlite.plots.maps import Map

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
