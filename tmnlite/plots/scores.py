"""Figures of numbers: error by horizon, training curves and comparisons."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.plots import style
from tmnlite.plots.forecasts import draw_forecast, plot_forecast
from tmnlite.plots.maps import Page
from tmnlite.plots.style import Look

MODEL: Look = {"color": style.VERMILION, "linestyle": "-"}
BASELINES: list[Look] = [
    {"color": style.GREY, "linestyle": ":"},
    {"color": style.GREEN, "linestyle": "-."},
    {"color": style.PURPLE, "linestyle": "--"},
    {"color": style.BLUE, "linestyle": (0, (6, 1, 1, 1, 1, 1))},
    {"color": style.ORANGE, "linestyle": (0, (9, 2))},
]
LONGEST_NAME = 40


def plot_scores(
    scores: Any, path: PathLike | None = None, unit: str | None = None, **options: Any
) -> Figure:
    """Six of the windows scored, evenly spread and not picked, beside `plot_errors`."""
    examples, truth = scores.examples, scores.grid.tracks
    if style.suffix(path) == ".html":
        return plot_forecast(examples, path, truth, unit, **options)
    size = 16, 10 if truth.dimensions == 3 else 7
    page = Page(size, path, examples.projection, unit, close_up=True, **options)
    left, right = page.subfigures(1, 2, squeeze=False, width_ratios=(11.5, 4.5))[0]
    draw_forecast(page, left, examples, truth)
    errors = list(page.panels(1, rows=1 + ("region" in scores), part=right))
    plot_errors(scores, unit=unit, ax=errors)
    if len(errors) == 1 and not page.given:
        errors[0].set_box_aspect(1)
    return page.finish()


def plot_errors(
    scores: Any, path: PathLike | None = None, unit: str | None = None, *, ax: Any = None
) -> Figure:
    """The mean distance from the truth at each step ahead, with the baselines.

    If regions were scored, a second panel shows how often they held the truth.
    """
    count = 1 + ("region" in scores)
    page = Page((1.4 + 5 * count, 4.6), path, scores.grid.tracks.projection, unit, ax=ax)
    panels = list(page.panels(*[1] * count))
    errors, coverage = panels[0], panels[-1]
    steps, lines = np.arange(scores["horizon"] + 1), []
    for (name, own), look in zip(scores.forecasters().items(), [MODEL, *BASELINES], strict=False):
        label = f"{style.label(name, LONGEST_NAME)}: ADE {style.number(own['ade'])}"
        lines += errors.plot(steps, [0, *own["error_by_step"]], label=label, **look)
        if own.get("region"):
            coverage.plot(steps[1:], np.array(own["region"]["coverage_by_step"], float), **look)
    errors.set_title(f"{scores['windows']:,} windows")
    errors.set(ylabel=f"mean distance from the truth ({page.unit})", ylim=(0, None))
    errors.legend(handles=lines, loc="upper left", fontsize=style.SMALL)
    style.ticks(errors.yaxis)
    if "region" in scores:
        level = scores["region"]["level"]
        promise = coverage.axhline(level, color=style.BLACK, linewidth=0.8, label="promised")
        lowest = min(coverage.get_ylim()[0], level - 0.1)
        coverage.set(ylabel="how often the region held the truth", ylim=(max(lowest, 0), 1.005))
        coverage.legend(handles=[promise], loc="lower left", fontsize=style.SMALL)
        style.ticks(coverage.yaxis, style.percent)
    for axes in panels:
        axes.set(xlabel=f"steps ahead (a step is {scores['step']:g})", xlim=(0, scores["horizon"]))
        style.ticks(axes.xaxis, whole=True)
    return page.finish()


def plot_training(model: Any, path: PathLike | None = None, *, ax: Any = None) -> Figure:
    """The training loss and, where data was held out, the validation error."""
    model.require_weights()
    page = Page((10, 4), path, model.projection, ax=ax)
    unit = model.validation_unit or page.unit
    curves = {"loss": "training loss", "validation": f"validation error ({unit})"}
    keys = [key for key in curves if any(check[key] is not None for check in model.curve)]
    if not keys:
        raise InputError("this model has no record of its training to draw")
    for axes, key in zip(page.panels(*[1] * len(keys)), keys, strict=True):
        steps, values = np.array([(c["step"], c[key]) for c in model.curve if c[key] is not None]).T
        axes.plot(steps, values, ".-", color=style.BLUE)
        axes.set(xlabel="gradient steps", ylabel=curves[key])
        axes.tick_params(labelsize=style.SMALL)
        style.ticks(axes.xaxis, whole=True)
        if values.min() > 0 and values.max() > 10 * values.min():
            axes.set_yscale("log")
        if key == "validation":
            best = np.nan_to_num(values, nan=np.inf).argmin()
            axes.plot(steps[best], values[best], "*", color=style.VERMILION, ms=12, label="lowest")
            axes.legend()
    page.title(f"training {style.label(model.name)}")
    return page.finish()


def plot_comparison(
    comparison: Any, path: PathLike | None = None, unit: str | None = None, *, ax: Any = None
) -> Figure:
    """Each model's ADE and FDE: a bar for the mean, a dot for each seed, and the baselines."""
    names = [style.label(name, LONGEST_NAME) for name in comparison.runs()]
    page = Page((11, 2.2 + 0.45 * len(names)), path, comparison[0].examples.projection, unit, ax=ax)
    baselines = list(zip(comparison.baselines().items(), BASELINES, strict=False))
    for axes, key in zip(page.panels(1, 1), ("ade", "fde"), strict=True):
        for row, runs in enumerate(comparison.runs().values()):
            values = np.array([run[key] for run in runs])
            axes.barh(row, values.mean(), 0.6, color=style.SKY, label="mean over seeds")
            axes.plot(values, np.full(len(values), row), "ko", markersize=3, label="one seed")
        for (name, own), look in baselines:
            axes.axvline(own[key], label=name, **look)
        axes.set_yticks(range(len(names)), names)
        axes.tick_params(labelleft=key == "ade")
        axes.set(xlabel=f"{key.upper()} ({page.unit})", ylim=(len(names) - 0.5, -0.5))
        style.ticks(axes.xaxis)
    page.add_legend()
    page.title(f"{comparison[0]['windows']:,} windows; lower is better")
    return page.finish()
