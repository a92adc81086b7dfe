"""What describes a site, and the random draws that its kinds share."""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.simulators.sites.motion import Manner, Point


@dataclass
class Place:
    """A site before anyone has come. Units are metres and seconds."""

    route: Callable[[int], list[Point]]  # draws a new one, for a spell: such as the runway in use
    manner: Manner
    step: float  # between two measurements
    view: float  # how far from the centre the tracker sees
    crowd: float  # how many are about, on average
    habits: int  # routes that are taken again and again
    strays: float  # the share of agents on a route of their own
    pace: float  # the spread of the logarithm of agents' speeds
    blur: float  # the size of the tracker's errors
    bend: float = 0.0  # radians by which a straight line through the view is curved
    groups: float = 0.0  # the chance of one more companion
    riders: float = 0.0  # the share that go about three times as fast
    sway: tuple[float, float] = (0, 1)  # how far agents stray from a smooth path, and for how long


class Dice(np.random.Generator):
    """A generator with a few more ways to draw."""

    def scale(self, least: float, most: float) -> float:
        """Evenly on a logarithmic scale."""
        return least * (most / least) ** self.random()

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def sometimes(self, probability: float, least: float, most: float) -> float:
        """On that scale with this probability, and otherwise 0."""
        return self.chance(probability) * self.scale(least, most)

    def pick(self, options: Any) -> Any:
        return options[int(self.random() * len(options))]

    def bearing(self) -> complex:
        return cmath.rect(1, 2 * math.pi * self.random())

    def spot(self, radius: float) -> complex:
        """Anywhere in a disc."""
        return radius * math.sqrt(self.random()) * self.bearing()

    def scatter(self, count: int) -> Array:
        """Places that are normally distributed along each axis."""
        return self.normal(size=2 * count).view(complex)

    def ramble(self, start: complex, legs: Any, length: float, turn: float) -> list[complex]:
        """The corners of a random walk, whose legs turn by about `turn` radians."""
        way, corners = self.bearing(), [start]
        for _ in range(legs):
            way *= cmath.rect(1, turn * self.normal())
            corners.append(corners[-1] + way * length * self.scale(0.3, 2))
        return corners


def by_way_of(hubs: list[complex], start: complex, end: complex, detour: float) -> list[complex]:
    """Those hubs, in order, that each lengthen the way by less than the share `detour`."""
    chosen = [start]
    for hub in sorted(hubs, key=lambda hub: abs(hub - start)):
        here = chosen[-1]
        onward = 0.1 < abs(hub - end) / (abs(here - end) + 1e-9) < 0.9
        if onward and abs(hub - here) + abs(end - hub) < (1 + detour) * abs(end - here):
            chosen.append(hub)
    return chosen[1:]
