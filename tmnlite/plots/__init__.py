"""Figures. Each function returns a matplotlib Figure, and saves it if given a path.

Those that show places take the `options` of a `Page`: `background`, `extent` and `ax`.

They read the arrays and tables of what they are given, and import none of its classes, so that
tracks, forecasts and scores can all call them.
"""

from tmnlite.plots.attention import plot_attention, plot_precedents
from tmnlite.plots.forecasts import animate_forecast, plot_forecast
from tmnlite.plots.scores import plot_comparison, plot_errors, plot_scores, plot_training
from tmnlite.plots.tracks import plot_edges, plot_tracks

__all__ = [
    "animate_forecast",
    "plot_attention",
    "plot_comparison",
    "plot_edges",
    "plot_errors",
    "plot_forecast",
    "plot_precedents",
    "plot_scores",
    "plot_tracks",
    "plot_training",
]
