"""Variations on the training scenes, for a model that will be used somewhere else.

    p <- factor p            the whole example: mirrored, and larger or smaller
    p <- p + noise           its observed positions only, as a worse tracker would give them

Turning and moving would teach nothing, since LoCS is exact under both.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.windows import Observed, as_angles, as_vectors


class Augmentation(NamedTuple):
    mirror: bool = False
    stretch: float = 1.0  # sizes run from 1 / stretch to stretch
    jitter: float = 0.0  # the greatest σ of the noise, in the data's units

    def apply(self, observed: Observed, rng: np.random.Generator) -> tuple[Observed, Array]:
        """Vary each example. Return it, and the factors (agents, D) that its future needs too."""
        example, (agents, _, D) = observed.moment, observed.position.shape
        examples = example[-1] + 1
        factor = np.ones((agents, D))
        if self.stretch > 1:
            factor *= (self.stretch ** rng.uniform(-1, 1, examples))[example, None]
        if self.mirror:  # x is level, whether y or z is up
            factor[:, 0] *= rng.choice([-1, 1], examples)[example]
        each_step = factor[:, None]
        position, velocity, heading = scaled(
            each_step, observed.position, observed.velocity, observed.heading
        )
        if self.jitter:  # half of the examples stay clean, so the model learns to tell which
            sigma = self.jitter * rng.uniform(-1, 1, examples).clip(0)
            position += sigma[example, None, None] * rng.standard_normal(position.shape)
        return replace(observed, position=position, velocity=velocity, heading=heading), factor


def scaled(
    factor: Array, position: Array, velocity: Array | None, heading: Array | None
) -> tuple[Array, Array | None, Array | None]:
    """The same motion, with each axis multiplied by its factor."""
    return (
        factor * position,
        None if velocity is None else factor * velocity,
        None if heading is None else as_angles(factor[..., :2] * as_vectors(heading)),
    )
