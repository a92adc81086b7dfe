"""Forecasts, with their futures and regions, still and moving."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from PIL import Image

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.files import PathLike, atomic_write
from tmnlite.plots import style
from tmnlite.plots.maps import Background, Map, chosen, read_background, require_tracks, shade
from tmnlite.plots.style import Look

MOST_PANELS, MOST_FRAMES, MOST_DISCS = 6, 60, 24  # discs along one future
FEW, CROWD = 3, 12  # agents. A few get probabilities; a crowd gets no names, and thinner lines
MODES = "futures, thicker if likelier"
REGION: Look = {"facecolor": style.ORANGE, "alpha": 0.25, "zorder": 0.5}

Line = tuple[Array, Array]  # the step of each point, where 0 is now, and the points


class Moment(NamedTuple):
    """The agents of one scene and time, as indices into a forecast."""

    agents: Array  # those to draw
    others: Array  # those not chosen, who are only hinted at


def plot_forecast(
    forecast: Any,
    path: PathLike | None = None,
    truth: Any = None,
    unit: str | None = None,
    *,
    agents: Any = None,
    background: Any = None,
    extent: Any = None,
    ax: Any = None,
) -> Figure:
    """Observed and forecast paths, any regions, and the true paths that the tracks `truth` hold.

    Each scene and time has a view from above, up to six, and in 3D a panel of heights beside it.
    """
    moments = moments_of(forecast, agents)
    picture = read_background(background, extent, forecast.projection)
    page = style.Page(*size_for(forecast, moments), ax)
    draw_forecast(page, page.sheet, forecast, moments, truth, unit, picture, agents is not None)
    return page.finish(path)


def animate_forecast(
    forecast: Any,
    path: PathLike,
    truth: Any = None,
    unit: str | None = None,
    *,
    agents: Any = None,
    background: Any = None,
    extent: Any = None,
) -> None:
    """Write a GIF of the first scene: the observed steps, and then the forecast, step by step."""
    style.check_format(path, (".gif",))
    moment = moments_of(forecast, agents)[0]
    picture = read_background(background, extent, forecast.projection)
    page = style.Page(*size_for(forecast, [moment]))
    (places,) = _places(page.sheet, forecast, 1)
    view = View(page, places, forecast, moment, truth, unit, picture, agents is not None)
    region = view.shade_region(np.array([forecast.horizon]))
    page.legend(_handles(forecast, [view]))
    axes, title = view.above.axes, view.above.axes.get_title()

    # Lay the page out once and draw what stands still. Each frame adds only what moves.
    for artist in filter(None, [region, axes.title, *view.artists]):
        artist.set_animated(True)
    page.sheet.set_dpi(80)
    canvas: Any = FigureCanvasAgg(page.sheet)
    canvas.draw()
    still, frames = canvas.copy_from_bbox(page.sheet.bbox), []
    axes.set_autoscale_on(False)
    first = 1 - forecast.observed.length[moment.agents].max()
    for now in np.unique(np.linspace(first, forecast.horizon, MOST_FRAMES).round().astype(int)):
        view.show_until(now)
        region = view.shade_region(np.array([now])) if now > 0 else None
        axes.title.set_text(f"{title}, step {now:+d}")
        canvas.restore_region(still)
        for artist in filter(None, [region, axes.title, *view.artists]):
            page.sheet.draw_artist(artist)
        frame = Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3])
        frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
    with atomic_write(path) as draft:
        frames[0].save(draft, save_all=True, append_images=frames[1:], duration=100, loop=0)


def moments_of(forecast: Any, agents: Any = None) -> list[Moment]:
    """Each scene and time that has one of `agents`."""
    if len(forecast) == 0:
        raise InputError("the forecast has no agents to draw")
    wanted = chosen(forecast.ids, agents)
    changes = np.flatnonzero(np.diff(forecast.observed.moment)) + 1
    groups = np.split(np.arange(len(forecast)), changes)
    return [Moment(one[wanted[one]], one[~wanted[one]]) for one in groups if wanted[one].any()]


def size_for(forecast: Any, moments: list[Moment]) -> tuple[float, float]:
    """The width and height that `draw_forecast` needs, in inches."""
    rows, columns = _shape(forecast, len(moments))
    side = 4.0 if len(moments) > 1 else 9.0 if len(moments[0].agents) > 4 * CROWD else 6.5
    return side * columns * (1.6 if _solid(forecast) else 1.1), 0.5 + 0.9 * side * rows


def draw_forecast(
    page: style.Page,
    part: Any,  # the page's sheet, or a part of it
    forecast: Any,
    moments: list[Moment],
    truth: Any,
    unit: str | None,
    picture: Background | None = None,
    close_up: bool = False,
) -> None:
    """The panels of `plot_forecast`, and their legend."""
    views = []
    for places, moment in zip(_places(part, forecast, len(moments)), moments, strict=False):
        views.append(view := View(page, places, forecast, moment, truth, unit, picture, close_up))
        # A crowd's regions would hide each other, so it gets those of the last step alone.
        count = 1 if view.crowded else MOST_DISCS
        view.shade_region(np.unique(np.linspace(forecast.horizon, 1, count).round().astype(int)))
        view.annotate()
    if len(moments) > MOST_PANELS:
        part.suptitle(f"the first {MOST_PANELS} of {len(moments):,} scenes")
    last_only = all(view.crowded for view in views)
    page.legend(_handles(forecast, views, " at the last step" * last_only), part)


class View:
    """One moment of a forecast, drawn from above and, in 3D, as heights."""

    def __init__(
        self,
        page: style.Page,
        places: list[Any],
        forecast: Any,
        moment: Moment,
        truth: Any,
        unit: str | None,
        picture: Background | None,
        close_up: bool,
    ) -> None:
        self.forecast, self.agents = forecast, moment.agents
        self.crowded = len(self.agents) > CROWD
        self.now = forecast.observed.position[self.agents, -1]
        # The last step to draw of each agent. A crowd's futures stop where they probably leave.
        self.last = np.full(len(self.agents), forecast.horizon)
        if self.crowded and forecast.present is not None and not forecast.sampled:
            self.last = np.sum(forecast.present[self.agents] >= 0.5, axis=1)
        self.lines = _lines(forecast, moment, self.last, truth)
        self.above = Map(
            page.panel(places[0]), self.now, forecast.projection, unit, picture, close_up
        )
        self.side = page.panel(places[1]) if _solid(forecast) else None
        first = self.agents[0]
        time = style.time_label(forecast.clock, forecast.issued[first])
        self.above.axes.set_title(
            f"scene {style.label(forecast.scenes[first])}, time {time}", size=9
        )

        self._drawn = []  # each artist, its lines, and how they lie on its axes
        for kind, lines in self.lines.items():
            look: Look = style.LINES[kind] | {"gid": kind, "fit": kind != "others"}
            if self.crowded:
                look["linewidth"] *= max(0.35, 0.8 * np.sqrt(CROWD / len(self.agents)))
                look["linestyle"] = "-"  # dashes this short cannot be followed
            if kind == MODES:
                probability = forecast.probability[:, self.agents]
                look = style.fading(look, (probability / probability.max(axis=0)).ravel())
            placed = [(self.above.axes, self.above.trace([points for _, points in lines]))]
            if self.side and kind != "others":
                placed.append((self.side, self.above.profile(lines)))
            for axes, traced in placed:
                self._drawn.append((style.draw_lines(axes, traced, **look), lines, traced))
        self.above.dots(self.now, color=style.BLUE, markersize=4)
        if self.side:
            self.above.label_profile(self.side)

    @property
    def artists(self) -> list[Any]:
        return [artist for artist, _, _ in self._drawn]

    def show_until(self, now: int) -> None:
        """Cut each line at a step. One not yet begun shrinks to a point, and so is not seen."""
        for artist, lines, traced in self._drawn:
            counts = [max(1, np.sum(steps <= now)) for steps, _ in lines]
            artist.set_segments([line[:count] for line, count in zip(traced, counts, strict=True)])

    def shade_region(self, steps: Array) -> Any:
        """Shade the discs of these steps, if there are any, and return the patch."""
        if self.forecast.reach is None:
            return None
        centres = self.forecast.futures[:, self.agents][:, :, steps - 1]  # (K, n, steps, D)
        radii = self.forecast.reach[:, self.agents][:, :, steps - 1, 0]
        there = np.isfinite(radii) & (radii > 0) & (steps <= self.last[:, None])
        if not there.any():
            return None
        return self.above.discs(centres[there], radii[there], gid="region", **REGION)

    def annotate(self) -> None:
        """What only a still figure has: ids, probabilities, and the regions' heights."""
        forecast, agents = self.forecast, self.agents
        if self.crowded:
            return
        names = [style.label(name) for name in forecast.ids[agents]]
        self.above.names(self.now, names)
        if self.side and len(agents) > 1:
            style.write(self.side, self.above.height(self.now)[:, None] * [0, 1], names)
        if forecast.probability is not None and len(agents) <= FEW:
            ends = np.concatenate(forecast.futures[:, agents, -1])
            shares = [f"{share:.0%}" for share in forecast.probability[:, agents].ravel()]
            self.above.names(ends, shares, style.VERMILION)
        if self.side and forecast.reach is not None:
            centres = np.concatenate(forecast.futures[:, agents])  # (K n, H, 3)
            half = np.nan_to_num(np.concatenate(forecast.reach[:, agents])[..., 1:], posinf=0)
            up, steps = half * [0, 0, 1], np.arange(1, forecast.horizon + 1)
            bands = np.hstack([centres - up, (centres + up)[:, ::-1]])
            outlines = self.above.profile((np.append(steps, steps[::-1]), one) for one in bands)
            shade(self.side, np.array(outlines), gid="region", **REGION)


def _solid(forecast: Any) -> bool:
    return forecast.observed.position.shape[-1] == 3


def _shape(forecast: Any, moments: int) -> tuple[int, int]:
    """The rows and columns of views."""
    shown = min(moments, MOST_PANELS)
    columns = min(shown, 2 if _solid(forecast) or shown == 4 else 3)
    return -(-shown // columns), columns


def _places(part: Any, forecast: Any, moments: int) -> list[list[Any]]:
    """For each view, the places of its one or two panels."""
    rows, columns = _shape(forecast, moments)
    widths = [2, 1] if _solid(forecast) else [1]
    grid = part.add_gridspec(rows, columns * len(widths), width_ratios=widths * columns)
    firsts = range(0, rows * columns * len(widths), len(widths))
    return [[grid[first + k] for k in range(len(widths))] for first in firsts]


def _lines(forecast: Any, moment: Moment, last: Array, truth: Any) -> dict[str, list[Line]]:
    """The lines of each kind, in the order in which they are drawn."""
    agents, seen = moment.agents, forecast.observed.position
    if len(agents) > CROWD:  # short tails, which show the way that each was going
        seen = seen[:, -max(3, seen.shape[1] // 3) :]
    past, ahead = np.arange(1 - seen.shape[1], 1), np.arange(forecast.horizon + 1)
    lines = {
        "others": [(past, seen[i]) for i in moment.others],
        "observed": [(past, seen[i]) for i in agents],
        "true": [] if truth is None else _true_lines(forecast, agents, truth),
    }
    if len(agents) <= CROWD:
        velocity = seen[:, -1] - seen[:, -2:][:, 0]
        lines["constant velocity"] = [
            (ahead, seen[i, -1] + ahead[:, None] * velocity[i]) for i in agents
        ]
    kind = "forecast" if forecast.probability is None else MODES
    lines["sampled forecasts" if forecast.sampled else kind] = [
        (ahead[: stop + 1], np.vstack([seen[i, -1], future[i, :stop]]))
        for future in forecast.futures
        for i, stop in zip(agents, last, strict=True)
    ]
    return {kind: some for kind, some in lines.items() if some}


def _true_lines(forecast: Any, agents: Array, truth: Any) -> list[Line]:
    require_tracks(truth)
    truth = truth.reprojected(forecast.projection)
    in_scene = np.flatnonzero(truth.scene_names[truth.scene] == forecast.scenes[agents[0]])
    number = dict(zip(truth.ids[in_scene], in_scene, strict=True))
    lines = []
    for i in agents:
        if (agent := number.get(forecast.ids[i])) is not None:
            rows = slice(truth.start[agent], truth.start[agent + 1])
            steps = ((truth.time[rows] - forecast.issued[i]) / forecast.step).round(1)
            ahead = (steps > 0) & (steps <= forecast.horizon)
            if ahead.any():
                points = np.vstack([forecast.observed.position[i, -1], truth.position[rows][ahead]])
                lines.append((np.append(0, steps[ahead]), points))
    return lines


def _handles(forecast: Any, views: list[View], when: str = "") -> list[Any]:
    solid: Look = {"linestyle": "-"} if all(view.crowded for view in views) else {}
    handles: list[Any] = [
        Line2D([], [], label=kind, **look | solid)
        for kind, look in style.LINES.items()
        if any(kind in view.lines for view in views)
    ]
    if forecast.reach is not None:
        handles.append(Patch(label=f"{style.percent(forecast.level)} region{when}", **REGION))
    return handles
