"""Forecasts, with their futures and regions, still, moving, or as a web page."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.files import PathLike, atomic_write
from tmnlite.plots import maps, style
from tmnlite.plots.maps import Line, Map, Page, save_web_map

MOST_PANELS, MOST_FRAMES, MOST_DISCS = 6, 60, 24  # discs along one future
FEW, CROWD = 3, 12  # agents. A few get probabilities; a crowd gets no names, and thinner lines
PAGE_DISCS, PAGE_MARGIN = 4000, 20  # a web page's discs in all, and how far around it can be panned
MODES, EARLIER = "futures, thicker if likelier", "earlier tracks"
RIM = np.column_stack([np.cos(turn := np.linspace(0, 2 * np.pi, 41)), np.sin(turn)])


def plot_forecast(
    forecast: Any,
    path: PathLike | None = None,
    truth: Any = None,
    unit: str | None = None,
    *,
    agents: Any = None,
    **options: Any,
) -> Any:
    """Observed and forecast paths, any regions, and the true paths that the tracks `truth` hold.

    Each scene and time has a view from above, up to six, and in 3D a panel of heights beside it.
    A `path` in .gif animates the first scene, and one in .html is a map to pan and zoom.
    """
    if len(forecast) == 0:
        raise InputError("the forecast has no agents to draw")
    wanted, kind = maps.chosen(forecast.ids, agents), style.suffix(path)
    page = Page((1, 1), path, forecast.projection, unit, agents is not None, **options)
    if kind == ".html":
        everyone = np.arange(len(forecast))
        return _web_map(View(page, page.panels(1), forecast, everyone, truth, wanted, np.inf))
    if kind == ".gif":
        return _animate(page, path, *_views(page, page, forecast, truth, wanted, 1))
    draw_forecast(page, page, forecast, truth, wanted)
    return page.finish()


def animate_forecast(
    forecast: Any, path: PathLike, truth: Any = None, unit: str | None = None, **options: Any
) -> None:
    """Write a GIF of the first scene, step by step. The arguments are those of `plot_forecast`."""
    style.check_format(path, (".gif",))
    plot_forecast(forecast, path, truth, unit, **options)


class View:
    """Some agents of a forecast, on a map of their own."""

    def __init__(
        self,
        page: Page,
        panels: Iterable[Any],  # from above, and perhaps from the side
        forecast: Any,
        present: Array,  # the agents to draw
        truth: Any,
        wanted: Array | None = None,  # a mask; any others are only hinted at
        crowd: float = CROWD,
    ) -> None:
        agents = present if wanted is None else present[wanted[present]]
        others = np.setdiff1d(present, agents)
        self.forecast, self.agents, self.crowded = forecast, agents, len(agents) > crowd
        seen, ahead = forecast.observed.position, np.arange(forecast.horizon + 1)
        self.last = np.full(len(agents), forecast.horizon)  # the last step to draw of each
        if self.crowded:  # short tails, and futures that stop where the agent has probably left
            seen = seen[:, -max(3, seen.shape[1] // 3) :]
            if forecast.present is not None and forecast.several != "sample":
                self.last = np.sum(forecast.present[agents] >= 0.5, axis=1)

        past, now = np.arange(1 - seen.shape[1], 1), seen[agents, -1:]
        self.now = forecast.as_input(now, agents)[:, 0]
        self.on = Map(page, self.now, *panels)
        self.futures = forecast.as_input(forecast.futures[:, agents], agents)  # (K, n, horizon, D)
        self.lines: dict[str, list[Line]] = {
            "others": [(past, line) for line in forecast.as_input(seen[others], others)],
            "observed": [(past, line) for line in forecast.as_input(seen[agents], agents)],
            "true": [] if truth is None else self._true_lines(truth),
        }
        if len(agents) <= CROWD:
            straight = now + ahead[:, None] * (now - seen[agents, -2:][:, :1])
            self.lines["constant velocity"] = [
                (ahead, x) for x in forecast.as_input(straight, agents)
            ]
        kind = {None: "forecast", "sample": "sampled forecasts", "mode": MODES}[forecast.several]
        self.lines[kind] = [
            (ahead[: stop + 1], np.vstack([first, line[:stop]]))
            for future in self.futures
            for first, line, stop in zip(self.now, future, self.last, strict=True)
        ]

    def _true_lines(self, truth: Any) -> list[Line]:
        maps.require_tracks(truth)
        forecast, names = self.forecast, zip(truth.scene_names[truth.scene], truth.ids, strict=True)
        if (truth.projection is None) != (forecast.projection is None):
            raise InputError("of the forecast and the truth, only one has latitude and longitude")
        number, lines = {name: agent for agent, name in enumerate(names)}, []
        for i, now in zip(self.agents, self.now, strict=True):
            if (agent := number.get((forecast.scenes[i], forecast.ids[i]))) is not None:
                rows = slice(truth.start[agent], truth.start[agent + 1])
                steps = ((truth.time[rows] - forecast.issued[i]) / forecast.step).round(1)
                if (ahead := (steps > 0) & (steps <= forecast.horizon)).any():
                    places = maps.as_input(truth.projection, truth.position[rows][ahead])
                    lines.append((np.append(0, steps[ahead]), np.vstack([now, places])))
        return lines

    def draw_earlier(self, margin: float = 1) -> None:
        """The more earlier tracks there are, the fainter is each."""
        if lines := self.forecast.earlier_tracks(self.agents, margin):
            alpha = np.clip(4 / np.sqrt(len(lines)), 0.05, 0.4)
            self.on.lines(lines, label=EARLIER, fit=False, alpha=alpha, **style.LINES[EARLIER])

    def draw_paths(self, until: float = np.inf) -> list[Any]:
        """Draw each line up to a step, and return the artists. One not yet begun is a point."""
        artists = []
        for kind, lines in filter(lambda item: item[1], self.lines.items()):
            look: style.Look = style.LINES[kind] | {"label": kind, "fit": kind != "others"}
            if kind == MODES:
                probability = self.forecast.probability[:, self.agents]
                look = style.fading(look, (probability / probability.max(axis=0)).ravel())
            if self.crowded:  # dashes this short cannot be followed
                thinner = max(0.35, 0.8 * np.sqrt(CROWD / len(self.agents)))
                look |= {"linewidth": thinner * look["linewidth"], "linestyle": "-"}
            cut = [(steps, x, steps.searchsorted(until, "right") or 1) for steps, x in lines]
            artists += self.on.paths([(steps[:n], places[:n]) for steps, places, n in cut], **look)
        return artists

    def draw_discs(self, count: int, until: int | None = None) -> list[Any]:
        """Draw the discs of so many steps, evenly spread, and return the artists."""
        forecast, agents, until = self.forecast, self.agents, until or self.forecast.horizon
        if forecast.reach is None:
            return []
        steps = np.unique(np.linspace(until, 1, count).round().astype(int))
        centres = forecast.futures[:, agents][:, :, steps - 1, None, :2]  # (K, n, steps, 1, 2)
        radii = forecast.reach[:, agents][:, :, steps - 1, 0]
        there = np.isfinite(radii) & (radii > 0) & (steps <= self.last[:, None])
        owner = np.broadcast_to(agents[:, None], radii.shape)[there]
        rims = forecast.as_input(centres[there] + radii[there][:, None, None] * RIM, owner)
        when = " at the last step" if count == 1 else ""
        label = f"{style.percent(forecast.level)} region{when}"
        return (
            [maps.shade(self.on.axes, np.array(self.on.traced(rims)), label)] if len(rims) else []
        )

    def annotate(self) -> None:
        """What only a still figure has: ids, probabilities, and the regions' heights."""
        forecast, agents, on = self.forecast, self.agents, self.on
        on.names(self.now, names := [style.label(name) for name in forecast.ids[agents]])
        if on.side and len(agents) > 1:
            style.write(on.side, self.now[:, 2:] * [0, 1], names)
        if forecast.probability is not None and len(agents) <= FEW:
            shares = [f"{share:.0%}" for share in forecast.probability[:, agents].ravel()]
            on.names(np.concatenate(self.futures[:, :, -1]), shares, style.VERMILION)
        if on.side and forecast.reach is not None:
            half = np.nan_to_num(forecast.radius_z[..., agents, :], posinf=0)
            low, high = (np.concatenate(self.futures[..., 2] + x) for x in (-half, half))
            steps = np.r_[1 : forecast.horizon + 1, forecast.horizon : 0 : -1]
            outlines = np.broadcast_arrays(steps, np.hstack([low, high[:, ::-1]]))
            maps.shade(on.side, np.stack(outlines, axis=-1))


def _views(page: Page, part: Any, forecast: Any, truth: Any, wanted: Any, most: int) -> list[View]:
    """A titled view of each scene and time, up to `most`, on a `part` of the page or all of it."""
    changes = np.flatnonzero(np.diff(forecast.observed.moment)) + 1
    moments = np.split(np.arange(len(forecast)), changes)
    moments = [one for one in moments if wanted is None or wanted[one].any()]
    if len(moments) > most:
        part.suptitle(f"the first {most} of {len(moments):,} scenes")
        del moments[most:]
    shown, solid = len(moments), forecast.observed.position.shape[-1] == 3
    widths = [2, 1] if solid else [1]  # of a view's panels
    columns = min(shown, 2 if solid or shown == 4 else 3)
    panels = page.panels(*widths * columns, rows=(rows := -(-shown // columns)), part=part)
    views = [View(page, islice(panels, 1 + solid), forecast, x, truth, wanted) for x in moments]
    for view, (first, *_) in zip(views, moments, strict=True):
        time = style.time_label(forecast.clock, forecast.issued[first])
        view.on.axes.set_title(f"scene {style.label(forecast.scenes[first])}, time {time}", size=9)
        view.draw_earlier()
    if part is page:
        side = 4.0 if shown > 1 else 9.0 if len(views[0].agents) > 4 * CROWD else 6.5
        page.set_size_inches(side * columns * (1.6 if solid else 1.1), 0.5 + 0.9 * side * rows)
    return views


def draw_forecast(page: Page, part: Any, forecast: Any, truth: Any, wanted: Any = None) -> None:
    """Draw the still figure on a `part` of the page."""
    for view in _views(page, part, forecast, truth, wanted, MOST_PANELS):
        view.draw_paths()
        view.draw_discs(1 if view.crowded else MOST_DISCS)  # a crowd's hide each other
        view.on.dots(view.now)
        if not view.crowded:
            view.annotate()
    page.add_legend(part)


def _animate(page: Page, path: Any, view: View) -> None:
    # Lay the page out once, for the whole forecast. Each frame adds only what moves.
    on = view.on
    title, moving = on.axes.get_title(), view.draw_paths() + view.draw_discs(2)
    on.dots(view.now)
    page.add_legend()
    for artist in [*moving, on.axes.title]:
        artist.set_animated(True)
    page.set_dpi(80)
    canvas: Any = FigureCanvasAgg(page)
    canvas.draw()
    still, frames = canvas.copy_from_bbox(page.bbox), []
    for axes in page.axes:
        axes.set_autoscale_on(False)
    first, last = 1 - view.forecast.observed.length[view.agents].max(), view.forecast.horizon
    for now in np.unique(np.linspace(first, last, MOST_FRAMES).round().astype(int)):
        on.axes.title.set_text(f"{title}, step {now:+d}")
        canvas.restore_region(still)
        discs = view.draw_discs(1, now) if now > 0 else []
        for artist in [*discs, *view.draw_paths(now), on.axes.title]:
            page.draw_artist(artist)
        frame = Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3])
        frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
    with atomic_write(path) as draft:
        frames[0].save(draft, save_all=True, append_images=frames[1:], duration=100, loop=0)


def _web_map(view: View) -> Any:
    forecast, agents, on = view.forecast, view.agents, view.on
    view.draw_earlier(PAGE_MARGIN)
    view.draw_discs(np.clip(PAGE_DISCS // view.futures[..., 0, 0].size, 1, MOST_DISCS))
    view.draw_paths()
    times = [style.time_label(forecast.clock, time) for time in forecast.issued[agents]]
    ids, scenes = forecast.ids[agents], forecast.scenes[agents]
    return save_web_map(on, view.now, id=ids, scene=scenes, time=times)
