"""Figures. Each function returns a matplotlib Figure, and saves it if given a path.

Those that show places take the `options` of a `Page`: `background`, `extent` and `ax`.

They read the arrays and tables of what they are given, and import none of its classes, so that
tracks, forecasts and scores can all call them.
"""

from tmnlite import _on_first_use

_HOMES = {
    "plots.attention": "plot_attention plot_precedents",
    "plots.forecasts": "animate_forecast plot_forecast",
    "plots.scores": "plot_comparison plot_errors plot_scores plot_training",
    "plots.tracks": "plot_edges plot_tracks",
}
__all__, __getattr__, __dir__ = _on_first_use(_HOMES)
