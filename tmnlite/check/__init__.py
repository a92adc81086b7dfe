"""Checkers for gradients and symmetries, for our code and yours.

`tmnlite.check.strategies` draws awkward inputs for them. It alone needs Hypothesis.
"""

from tmnlite.check.gradients import gradients, layer, model
from tmnlite.check.symmetry import equivariance, invariance

__all__ = ["equivariance", "gradients", "invariance", "layer", "model"]
