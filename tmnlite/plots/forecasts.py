"""Forecasts, with their futures and regions, still, moving, or as a web page."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from PIL import Image

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.files import PathLike, atomic_write
from tmnlite.plots import style
from tmnlite.plots.maps import (
    Ground,
    Line,
    Map,
    as_input,
    chosen,
    ground_of,
    require_tracks,
    shade,
    traced,
)
from tmnlite.plots.style import REGION, Look
from tmnlite.plots.web import WebMap

MOST_PANELS, MOST_FRAMES, MOST_DISCS = 6, 60, 24  # discs along one future
FEW, CROWD = 3, 12  # agents. A few get probabilities; a crowd gets no names, and thinner lines
PAGE_DISCS, PAGE_MARGIN = 4000, 20  # a web page's discs in all, and how far around it can be panned
MODES, EARLIER = "futures, thicker if likelier", "earlier tracks"
RIM = np.column_stack([np.cos(turn := np.linspace(0, 2 * np.pi, 41)), np.sin(turn)])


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
) -> Any:
    """Observed and forecast paths, any regions, and the true paths that the tracks `truth` hold.

    Each scene and time has a view from above, up to six, and in 3D a panel of heights beside it.
    A `path` in .gif animates the first scene, and one in .html is a map to pan and zoom.
    """
    moments = moments_of(forecast, agents)
    ground = ground_of(forecast.projection, unit, background, extent, agents is not None)
    if style.suffix(path) == ".html":
        return _web_map(forecast, moments, truth, ground).save(path)
    if style.suffix(path) == ".gif":
        return _animate(forecast, moments[0], truth, ground, path)
    page = style.Page(*size_for(forecast, moments), ax)
    draw_forecast(page, page.sheet, forecast, moments, truth, ground)
    return page.finish(path)


def animate_forecast(forecast: Any, path: PathLike, *args: Any, **options: Any) -> None:
    """Write a GIF of the first scene, step by step. The arguments are those of `plot_forecast`."""
    style.check_format(path, (".gif",))
    plot_forecast(forecast, path, *args, **options)


def _animate(forecast: Any, moment: Moment, truth: Any, ground: Ground, path: Any) -> None:
    page = style.Page(*size_for(forecast, [moment]))
    view = View(page, _places(page.sheet, forecast, 1)[0], forecast, moment, truth, ground)
    region = view.shade_region(np.array([forecast.horizon]))
    page.legend(_handles(forecast, [view]))
    axes, title = view.map.axes, view.map.axes.get_title()
    moving = [(artist, lines, artist.get_segments()) for artist, lines in view.drawn]

    # Lay the page out once and draw what stands still. Each frame adds only what moves.
    for artist in filter(None, [region, axes.title, *dict(view.drawn)]):
        artist.set_animated(True)
    page.sheet.set_dpi(80)
    canvas: Any = FigureCanvasAgg(page.sheet)
    canvas.draw()
    still, frames = canvas.copy_from_bbox(page.sheet.bbox), []
    axes.set_autoscale_on(False)
    first = 1 - forecast.observed.length[moment.agents].max()
    for now in np.unique(np.linspace(first, forecast.horizon, MOST_FRAMES).round().astype(int)):
        for artist, lines, whole in moving:  # a line not yet begun shrinks to a point
            counts = [max(1, np.sum(steps <= now)) for steps, _ in lines]
            artist.set_segments([line[:count] for line, count in zip(whole, counts, strict=True)])
        region = view.shade_region(np.array([now])) if now > 0 else None
        axes.title.set_text(f"{title}, step {now:+d}")
        canvas.restore_region(still)
        for artist in filter(None, [region, axes.title, *dict(view.drawn)]):
            page.sheet.draw_artist(artist)
        frame = Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3])
        frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
    with atomic_write(path) as draft:
        frames[0].save(draft, save_all=True, append_images=frames[1:], duration=100, loop=0)


def _web_map(forecast: Any, moments: list[Moment], truth: Any, ground: Ground) -> WebMap:
    """All scenes on one map."""
    agents, others = map(np.concatenate, zip(*moments, strict=True))
    now, last = _now(forecast, agents), np.full(len(agents), forecast.horizon)
    page = WebMap(now, ground)
    earlier = forecast.earlier_tracks(agents, PAGE_MARGIN)
    page.lines(EARLIER, earlier, _faint(earlier), fit=False)
    if forecast.reach is not None:
        count = np.clip(PAGE_DISCS // (len(forecast.futures) * len(agents)), 1, MOST_DISCS)
        rims = _rims(forecast, agents, _some_steps(forecast, count), last)
        page.regions(f"{style.percent(forecast.level)} region", rims)
    for kind, lines in _lines(forecast, Moment(agents, others), last, truth, False).items():
        look = _look(forecast, agents, kind)
        page.lines(kind, [places for _, places in lines], look, fit=kind != "others")
    times = [style.time_label(forecast.clock, time) for time in forecast.issued[agents]]
    page.agents(now, id=forecast.ids[agents], scene=forecast.scenes[agents], time=times)
    return page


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
    ground: Ground,
) -> None:
    """The panels of `plot_forecast`, and their legend."""
    views = []
    for places, moment in zip(_places(part, forecast, len(moments)), moments, strict=False):
        views.append(view := View(page, places, forecast, moment, truth, ground))
        # A crowd's regions would hide each other, so it gets those of the last step alone.
        view.shade_region(_some_steps(forecast, 1 if view.crowded else MOST_DISCS))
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
        ground: Ground,
    ) -> None:
        self.forecast, self.agents, self.now = (
            forecast,
            moment.agents,
            _now(forecast, moment.agents),
        )
        agents, self.crowded = self.agents, len(self.agents) > CROWD
        # The last step to draw of each agent. A crowd's futures stop where they probably leave.
        self.last = np.full(len(agents), forecast.horizon)
        if self.crowded and forecast.present is not None and not forecast.sampled:
            self.last = np.sum(forecast.present[agents] >= 0.5, axis=1)
        above, *side = map(page.panel, places)
        self.map = Map(above, self.now, ground, *side)
        time = style.time_label(forecast.clock, forecast.issued[agents[0]])
        above.set_title(f"scene {style.label(forecast.scenes[agents[0]])}, time {time}", size=9)

        lines_by_kind = _lines(forecast, moment, self.last, truth, self.crowded)
        self.kinds, self.drawn = set(lines_by_kind), []  # each artist, and its lines
        if earlier := forecast.earlier_tracks(agents):
            self.map.lines(earlier, fit=False, gid=EARLIER, rasterized=True, **_faint(earlier))
            self.kinds.add(EARLIER)
        for kind, lines in lines_by_kind.items():
            look: Look = _look(forecast, agents, kind) | {"gid": kind, "fit": kind != "others"}
            if self.crowded:  # dashes this short cannot be followed
                thinner = max(0.35, 0.8 * np.sqrt(CROWD / len(agents)))
                look |= {"linewidth": thinner * look["linewidth"], "linestyle": "-"}
            self.drawn += [(artist, lines) for artist in self.map.paths(lines, **look)]
        self.map.dots(self.now, color=style.BLUE, markersize=4)

    def shade_region(self, steps: Array) -> Any:
        """Shade the discs of these steps evenly, if there are any, and return the patch."""
        if self.forecast.reach is None:
            return None
        rims = traced(_rims(self.forecast, self.agents, steps, self.last), self.map.middle)
        return shade(self.map.axes, np.array(rims), gid="region", **REGION) if rims else None

    def annotate(self) -> None:
        """What only a still figure has: ids, probabilities, and the regions' heights."""
        forecast, agents, side = self.forecast, self.agents, self.map.side
        if self.crowded:
            return
        names, futures = list(map(style.label, forecast.ids[agents])), forecast.futures[:, agents]
        self.map.names(self.now, names)
        if side and len(agents) > 1:
            style.write(side, self.now[:, 2:] * [0, 1], names)
        if forecast.probability is not None and len(agents) <= FEW:
            ends = np.concatenate(forecast.as_input(futures, agents)[:, :, -1])
            shares = [f"{share:.0%}" for share in forecast.probability[:, agents].ravel()]
            self.map.names(ends, shares, style.VERMILION)
        if side and forecast.reach is not None:
            up = np.nan_to_num(forecast.reach[:, agents, :, 1:], posinf=0) * [0, 0, 1]
            bands = np.concatenate([futures - up, (futures + up)[:, :, ::-1]], axis=2)
            heights = np.concatenate(forecast.as_input(bands, agents))[..., 2]
            steps = np.r_[1 : forecast.horizon + 1, forecast.horizon : 0 : -1]
            shade(side, np.stack(np.broadcast_arrays(steps, heights), -1), gid="region", **REGION)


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


def _now(forecast: Any, agents: Array) -> Array:
    return forecast.as_input(forecast.observed.position[agents, -1:], agents)[:, 0]


def _some_steps(forecast: Any, count: int) -> Array:
    """At most so many steps, evenly spread, with the last among them."""
    return np.unique(np.linspace(forecast.horizon, 1, count).round().astype(int))


def _rims(forecast: Any, agents: Array, steps: Array, last: Array) -> Array:
    """(discs, places, 2) the outlines at these steps, up to each agent's `last`."""
    centres = forecast.futures[:, agents][:, :, steps - 1, None, :2]  # (K, n, steps, 1, 2)
    radii = forecast.reach[:, agents][:, :, steps - 1, 0]
    there = np.isfinite(radii) & (radii > 0) & (steps <= last[:, None])
    owner = np.broadcast_to(agents[:, None], radii.shape)[there]
    return forecast.as_input(centres[there] + radii[there][:, None, None] * RIM, owner)


def _faint(lines: list[Array]) -> Look:
    """The more earlier tracks there are, the fainter is each."""
    return style.LINES[EARLIER] | {"alpha": np.clip(4 / np.sqrt(len(lines) + 1), 0.05, 0.4)}


def _look(forecast: Any, agents: Array, kind: str) -> Look:
    if kind != MODES:
        return style.LINES[kind]
    probability = forecast.probability[:, agents]
    return style.fading(style.LINES[kind], (probability / probability.max(axis=0)).ravel())


def _lines(
    forecast: Any, moment: Moment, last: Array, truth: Any, tails: bool
) -> dict[str, list[Line]]:
    """The lines of each kind, in the order in which they are drawn.

    With `tails` the past is cut short, and only shows the way that each agent was going.
    """
    (agents, others), seen = moment, forecast.observed.position
    seen = seen[:, -max(3, seen.shape[1] // 3) :] if tails else seen
    past, ahead = np.arange(1 - seen.shape[1], 1), np.arange(forecast.horizon + 1)
    now, futures = seen[agents, -1:], forecast.futures[:, agents]
    lines = {
        "others": [(past, line) for line in forecast.as_input(seen[others], others)],
        "observed": [(past, line) for line in forecast.as_input(seen[agents], agents)],
        "true": [] if truth is None else _true_lines(forecast, agents, truth),
    }
    if len(agents) <= CROWD:
        straight = now + ahead[:, None] * (now - seen[agents, -2:][:, :1])
        lines["constant velocity"] = [(ahead, line) for line in forecast.as_input(straight, agents)]
    futures = np.concatenate([np.broadcast_to(now, futures[:, :, :1].shape), futures], axis=2)
    kind = "forecast" if forecast.probability is None else MODES
    lines["sampled forecasts" if forecast.sampled else kind] = [
        (ahead[: stop + 1], line[: stop + 1])
        for future in forecast.as_input(futures, agents)
        for line, stop in zip(future, last, strict=True)
    ]
    return {kind: some for kind, some in lines.items() if some}


def _true_lines(forecast: Any, agents: Array, truth: Any) -> list[Line]:
    require_tracks(truth)
    if (truth.projection is None) != (forecast.projection is None):
        raise InputError("of the forecast and the truth, only one has latitude and longitude")
    names = zip(truth.scene_names[truth.scene], truth.ids, strict=True)
    number, lines = {name: agent for agent, name in enumerate(names)}, []
    for i, now in zip(agents, _now(forecast, agents), strict=True):
        if (agent := number.get((forecast.scenes[i], forecast.ids[i]))) is not None:
            rows = slice(truth.start[agent], truth.start[agent + 1])
            steps = ((truth.time[rows] - forecast.issued[i]) / forecast.step).round(1)
            if (ahead := (steps > 0) & (steps <= forecast.horizon)).any():
                places = as_input(truth.projection, truth.position[rows][ahead])
                lines.append((np.append(0, steps[ahead]), np.vstack([now, places])))
    return lines


def _handles(forecast: Any, views: list[View], when: str = "") -> list[Any]:
    solid: Look = {"linestyle": "-"} if all(view.crowded for view in views) else {}
    handles: list[Any] = [
        Line2D([], [], label=kind, **look | solid)
        for kind, look in style.LINES.items()
        if any(kind in view.kinds for view in views)
    ]
    if forecast.reach is not None:
        handles.append(Patch(label=f"{style.percent(forecast.level)} region{when}", **REGION))
    return handles
