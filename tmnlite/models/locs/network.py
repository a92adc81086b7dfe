"""LoCS's layers, gathered. `elbo` and `rollout` are the two ways through them."""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import Graph
from tmnlite.layers.mlp import MLP, RELU
from tmnlite.layers.pairs import Motion
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.models.locs.decoder import MarkovDecoder, RecurrentDecoder
from tmnlite.models.locs.encoder import Embedding, Posterior, Prior
from tmnlite.models.locs.geometry import Geometry
from tmnlite.models.locs.settings import LoCSSettings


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

        Decoder = MarkovDecoder if settings.decoder == "markov" else RecurrentDecoder
        self.decoder = Decoder(
            params.scope("decoder"), settings, features.own_size + context, features.edge_size
        )
        sizes = [H, H, H, 2 * geometry.dimensions]
        self.out = MLP(params.scope("out"), sizes, RELU, last_gain=0 if settings.coast else 1)

        # The usual errors of late, one step ahead and over whole forecasts. They scale the losses.
        self.step_error = running.add("step_error", geometry.scales.change)
        self.rollout_error = running.add("rollout_error", 10 * geometry.scales.change)

    def features(self, motion: Motion, graph: Graph) -> tuple[tuple[Array, Array], Any]:
        """own and a, in the network's precision."""
        (own, a), cache = self.geometry.features.forward(motion, graph)
        return (own.astype(self.dtype), a.astype(self.dtype)), cache


def with_context(own: Array, context: Array | None, agent: Array) -> Array:
    """The decoder's input for each node."""
    return own if context is None else np.concatenate([own, context[agent]], axis=1)
