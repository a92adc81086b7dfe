"""Figures. Each function returns a matplotlib Figure, and saves it if given a path."""

from tmnlite.plots.attention import plot_attention
from tmnlite.plots.edges import plot_edges
from tmnlite.plots.paths import animate_forecast, plot_forecast, plot_tracks
from tmnlite.plots.scores import plot_comparison, plot_errors, plot_scores, plot_training

__all__ = [
    "animate_forecast",
    "plot_attention",
    "plot_comparison",
    "plot_edges",
    "plot_errors",
    "plot_forecast",
    "plot_scores",
    "plot_tracks",
    "plot_training",
]
