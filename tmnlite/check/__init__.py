"""Checkers for gradients and symmetries, for our code and yours. They need only NumPy."""

from tmnlite.check.gradients import gradients, layer
from tmnlite.check.symmetry import equivariance, invariance

__all__ = ["equivariance", "gradients", "invariance", "layer"]
