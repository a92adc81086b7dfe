"""LoCS's layers, gathered. `elbo` and `rollout` are the two ways through them."""

from typing import NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.mlp import MLP, RELU
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.models.locs.decoder import DECODERS
from tmnlite.models.locs.encoder import Embedding, Posterior, Prior
from tmnlite.models.locs.geometry import Geometry
from tmnlite.models.locs.settings import LoCSSettings


class State(NamedTuple):
    """What the network carries from one step to the next, or a gradient with respect to it."""

    s: Array  # (agents, H) the decoder's
    f: Array  # (edges, k) the prior's LSTM: its output
    c: Array  # (edges, k) and its cell


class Network:
    """`context` is the width of a vector for each agent that the decoder reads beside `own`."""

    def __init__(
        self,
        params: Parameters,
        running: Running,
        settings: LoCSSettings,
        geometry: Geometry,
        context: int = 0,
    ) -> None:
        self.settings, self.geometry, self.running = settings, geometry, running
        self.dtype, H, features = params.dtype, settings.hidden, geometry.features

        encoder = params.scope("encoder")
        self.embedding = Embedding(encoder, running.scope("encoder"), settings, features)
        self.prior, self.posterior = Prior(encoder, settings), Posterior(encoder, settings)

        self.decoder = DECODERS[settings.decoder](
            params.scope("decoder"), settings, features.own_size + context, features.edge_size
        )
        sizes = [H, H, H, 2 * geometry.dimensions]
        self.out = MLP(params.scope("out"), sizes, RELU, last_gain=0 if settings.coast else 1)

        # The usual errors of late, one step ahead and over whole forecasts. They scale the losses.
        self.step_error = running.add("step_error", geometry.scales.change)
        self.rollout_error = running.add("rollout_error", 10 * geometry.scales.change)

    def nothing(self) -> State:
        """The state before the first step."""
        H, k = self.settings.hidden, self.settings.edge_hidden
        return State(*(np.empty((0, width), self.dtype) for width in (H, k, k)))


def with_context(own: Array, context: Array | None, agent: Array) -> Array:
    """The decoder's input for each node."""
    return own if context is None else np.concatenate([own, context[agent]], axis=1)
