"""Checkers for gradients and symmetries, for our code and yours. They need only NumPy."""

from tmnlite.check.gradients import gradients, layer

__all__ = ["gradients", "layer"]
