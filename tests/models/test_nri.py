"""NRI and dNRI: their gradients, their global coordinates, and which of them has static edges."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import HORIZON, OBSERVE, assert_training_gradient, shaken_on_walkers, tiny

from tmnlite import InputError
from tmnlite.locs import network

VARIANTS = [(2, {"neighbours": 2}), (3, {"decoder": "recurrent", "edge_types": 3})]
both = pytest.mark.parametrize("name", ["nri", "dnri"])


def crowded(grid):
    return grid.observed(grid.company(grid.start[5:6] + OBSERVE), OBSERVE)


@both
@pytest.mark.parametrize(("dimensions", "variant"), VARIANTS)
@settings(max_examples=1)
@given(seed=st.integers(0, 2**31))
def test_training_gradient(name, dimensions, variant, seed):
    assert_training_gradient(*shaken_on_walkers(name, dimensions, seed, **variant), seed)


@both
def test_only_dnris_inferred_edges_change(name):
    model, grid = shaken_on_walkers(name, 2, 0, graph="complete")
    probability = model.infer_edges(grid.tracks).groupby(["sender", "receiver"])["probability"]
    assert ((probability.max() - probability.min()).max() < 1e-12) == (name == "nri")


@both
@pytest.mark.parametrize("sampled", [False, True])
def test_only_dnris_edges_change_in_a_forecast(name, sampled, monkeypatch):
    model, grid = shaken_on_walkers(name, 2, 0, graph="complete")
    decode, types = network.decode, []
    monkeypatch.setattr(network, "decode", lambda *given: types.append(given[6]) or decode(*given))
    model.forecast(crowded(grid), rng=np.random.default_rng(0) if sampled else None)
    assert len(types) == 1 + HORIZON and types[-1].size
    assert (np.ptp(types[-HORIZON:], axis=0).max() == 0) == (name == "nri")


@both
def test_the_coordinates_are_global(name):
    model, grid = shaken_on_walkers(name, 2, 0)
    here = crowded(grid)
    there = model.forecast(replace(here, position=here.position + 5)).position
    assert np.abs(there - 5 - model.forecast(here).position).max() > 1e-3
    with pytest.raises(InputError, match="unknown setting 'frame'"):
        tiny(name, frame="free")
