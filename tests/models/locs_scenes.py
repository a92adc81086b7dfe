"""Small scenes and untrained LoCS models, for the tests of LoCS."""

import numpy as np

from tmnlite.data.spec import DataSpec
from tmnlite.data.windows import Observed
from tmnlite.locs.examples import observed_runs
from tmnlite.locs.model import LoCS
from tmnlite.locs.scales import Scales

TINY = {"hidden": 5, "filter_hidden": 3, "edge_hidden": 3, "head_hidden": 4}


def random_model(dimensions, observe=4, horizon=3, seed=0, scales=None, **settings):
    """A model with every weight random, so that none of its paths is switched off."""
    model = LoCS(observe, horizon, seed, **{"dtype": "float64", **settings})
    model.spec = DataSpec(1.0, dimensions)
    model.statistics = (scales or Scales(change=0.5, reach=3.0)).statistics()
    model.assemble()
    rng = np.random.default_rng(seed)
    for name, weight in model.params.weights.items():
        weight.value += 0.5 * name.endswith(".b")  # keeps a narrow ReLU layer alive
        weight.value += rng.normal(size=weight.value.shape) * weight.value.shape[-1] ** -0.5 / 2
    return model


def walkers(rng, agents, steps, dimensions):
    """(agents, steps, D) positions that wander at a speed of about 1."""
    velocity = rng.normal(size=(agents, 1, dimensions))
    velocity = velocity + 0.3 * rng.normal(size=(agents, steps, dimensions)).cumsum(axis=1)
    return 3 * rng.normal(size=(agents, 1, dimensions)) + velocity.cumsum(axis=1)


def observed(position, **more):
    """One scene, in which everyone has been seen throughout."""
    agents, steps, _ = position.shape
    whole = {"length": np.full(agents, steps), "moment": np.zeros(agents, np.int64)}
    return Observed(position, **{**whole, **more})


def known_steps(model, position, **more):
    """The motion and the graph of that scene."""
    runs = observed_runs(observed(position, **more), model.network.scales, model.dimensions)
    return model.known_steps(*runs)[:2]
