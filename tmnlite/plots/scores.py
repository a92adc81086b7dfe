"""Figures of numbers: error by horizon, training curves and comparisons."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tmnlite.evaluation import Comparison, Scores
from tmnlite.evaluation.scores import rounded
from tmnlite.files import PathLike
from tmnlite.models.forecaster import Forecaster
from tmnlite.plots import style
from tmnlite.plots.paths import draw_forecast

BASELINES = [(style.GREY, ":"), (style.GREEN, "-.")]  # constant velocity; smoothed


def plot_scores(scores: Scores, path: PathLike | None = None, unit: str | None = None) -> Figure:
    """Six of the windows scored, evenly spread and not picked, beside the error by horizon."""
    figure = style.new_figure(15, 7.5)
    left, right = figure.subfigures(1, 2, width_ratios=(2.7, 1))
    draw_forecast(left, scores.examples, scores.tracks, unit)
    _draw_errors(right.add_subplot(box_aspect=1), scores, unit)
    return style.finish(figure, path)


def plot_errors(scores: Scores, path: PathLike | None = None, unit: str | None = None) -> Figure:
    """The mean distance from the truth at each step ahead, with both baselines."""
    figure = style.new_figure(6.4, 4.6)
    _draw_errors(figure.add_subplot(), scores, unit)
    return style.finish(figure, path)


def _draw_errors(axes: Any, scores: Scores, unit: str | None) -> None:
    looks = [(style.VERMILION, "-"), *BASELINES]
    steps = np.arange(scores["horizon"] + 1)
    for (name, own), (colour, dashes) in zip(scores.forecasters().items(), looks, strict=True):
        label = f"{name}: ADE {rounded(own['ade'], 3)}"
        axes.plot(steps, [0, *own["error_by_step"]], dashes, color=colour, label=label)
    axes.set(
        title=f"{scores['windows']:,} windows",
        xlabel=f"steps ahead (a step is {scores['step']:g})",
        ylabel=f"mean distance from the truth ({style.unit_of(scores.tracks, unit)})",
        xlim=(0, scores["horizon"]),
        ylim=(0, None),
    )
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend(loc="upper left", fontsize=9)


def plot_training(model: Forecaster, path: PathLike | None = None) -> Figure:
    """The training loss and, where data was held out, the validation error."""
    model.require_weights()
    figure = style.new_figure(10, 4)
    unit = style.unit_of(model, None)
    curves = {"loss": "training loss", "validation": f"validation error ({unit})"}
    keys = [key for key in curves if any(check[key] is not None for check in model.curve)]
    for place, key in enumerate(keys, 1):
        axes = figure.add_subplot(1, len(keys), place, xlabel="gradient steps", ylabel=curves[key])
        steps, values = np.array([(c["step"], c[key]) for c in model.curve if c[key] is not None]).T
        axes.plot(steps, values, ".-", color=style.BLUE)
        if values.min() > 0 and values.max() > 10 * values.min():
            axes.set_yscale("log")
        if key == "validation":
            best = np.nan_to_num(values, nan=np.inf).argmin()
            axes.plot(steps[best], values[best], "*", color=style.VERMILION, ms=12, label="lowest")
            axes.legend()
    figure.suptitle(f"training {model.name}")
    return style.finish(figure, path)


def plot_comparison(
    comparison: Comparison, path: PathLike | None = None, unit: str | None = None
) -> Figure:
    """Each model's ADE and FDE: a bar for the mean, a dot for each seed, and the baselines."""
    names = list(comparison.values("ade"))
    figure = style.new_figure(10, 2 + 0.45 * len(names))
    for axes, key in zip(figure.subplots(1, 2, sharey=True), ("ade", "fde"), strict=True):
        values = np.array(list(comparison.values(key).values()))  # (models, seeds)
        axes.barh(names, values.mean(axis=1), 0.6, color=style.SKY, label="mean over seeds")
        seeds = np.repeat(np.arange(len(names)), values.shape[1])
        axes.plot(values.ravel(), seeds, "o", color=style.BLACK, markersize=3, label="one seed")
        for (name, own), (colour, dashes) in zip(
            comparison.baselines().items(), BASELINES, strict=True
        ):
            axes.axvline(own[key], color=colour, linestyle=dashes, label=name)
        axes.locator_params("x", nbins=5)
        axes.set_xlabel(f"{key.upper()} ({style.unit_of(comparison[0].tracks, unit)})")
    axes.invert_yaxis()
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(f"{comparison[0]['windows']:,} windows; lower is better")
    return style.finish(figure, path)
