"""Every model that promises a symmetry keeps it, on the scenes that `check.strategies` draws."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import OBSERVE, tiny, walkers

from tmnlite import Tracks, check
from tmnlite.check import strategies

PROMISES = {  # the transforms under which each is exact
    "locs": {},
    "egnn": {"reflections": True},
    "precedent": {"upright": True},
}


@cache
def shaken(name, dimensions):
    """A float64 model in which every weight matters."""
    model = tiny(name, dtype="float64", holdout=0)
    model.fit(walkers(dimensions=dimensions), epochs=1, progress=False, start="scratch")
    model.params.values += np.random.default_rng(0).normal(0, 0.1, model.params.values.shape)
    return model


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("name", PROMISES)
@settings(max_examples=10)
@given(data=st.data())
def test_forecasts_turn_move_and_are_renamed_with_the_scene(name, dimensions, data):
    model = shaken(name, dimensions)
    scene = data.draw(strategies.scenes(dimensions=dimensions, steps=OBSERVE))
    transform = data.draw(strategies.transforms(dimensions, **PROMISES[name]))

    def forecast(past):
        forecast = model.predict(Tracks.from_arrays(past.swapaxes(0, 1)), history="none")
        return forecast.position[np.argsort(forecast.ids)]

    check.equivariance(forecast, {"past": (scene.position, "point")}, "point", under=transform)
