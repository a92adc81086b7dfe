"""Looking inside a forecast: which tracks the tree held, and which of its nodes were read."""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError
from tmnlite.models.prediction import chosen_row, labelled, present
from tmnlite.tmn.ensemble import members


class Reading(NamedTuple):
    """One agent's reads of the N nodes: the root first, and then each level from its oldest."""

    forecast: Forecast  # of that agent alone
    alpha: Array  # (horizon, N) the attention at each step
    tracks: list[Array]  # those in the memory, oldest first, each (steps, D)
    held: list[range]  # for each node, which of `tracks` lie below it


def require_tree(model: Any) -> Any:
    """`model`, if its forecasts are a TMN's that read the tree."""
    model.require_weights()
    if model.name != "tmn":
        raise InputError(f"attention can be drawn only for a tmn model, and this is {model.name}")
    if not model.remembers:
        raise InputError(
            "this model forecasts without its memory, which did not help on the validation data, "
            "so it has no attention to draw; train with the setting memory=always to keep it"
        )
    return model


def read_memory(
    model: Any,
    tracks: Tracks,
    at: Any = None,
    history: Tracks | None = None,
    agent: Any = None,
) -> Reading:
    """What `model.predict` reads for one agent."""
    model = require_tree(model)
    grid, rows = present(model, tracks, at)
    row = chosen_row(grid, rows, agent, model.observe)

    networks = members(model.network)
    tree = networks[0].tree
    session = model.session(grid, history)
    observed, nodes, _ = session.read(row)
    remembered = list(session.memory.tracks)
    count = len(remembered)

    on_map = model.scales.familiar(observed.position[:, -1])
    inputs, _ = model.inputs(observed, on_map)
    alphas = []
    for network, own in zip(networks, nodes if len(networks) > 1 else [nodes], strict=True):
        (h, c), _ = network.encode(inputs.past)
        _, cache = network.decoder.forward(h, c, inputs.velocity, own)
        alphas.append(network.decoder.attention_weights(cache)[:, 0])
    forecast = labelled(grid, row, model.observe, model.forecast(observed, nodes))

    # A node of level d holds the 2^d tracks that end `age` writes ago.
    stops = count - tree.age
    firsts = stops - 2**tree.level
    held = [range(max(a, 0), max(b, 0)) for a, b in zip(firsts, stops, strict=True)]
    return Reading(forecast, np.mean(alphas, axis=0), remembered, held)
