"""The demo's looks."""

from tmnlite.plots.style import LINES

__all__ = ["LINES"]
