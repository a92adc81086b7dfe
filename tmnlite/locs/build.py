"""The weights that network.py reads, and the parts that the settings and the user choose."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.layers.gru import GRU
from tmnlite.layers.lstm import LSTM
from tmnlite.layers.messages import Mean
from tmnlite.layers.mlp import ELU, LINEAR, MLP, RELU, Dense
from tmnlite.layers.norms import BatchNorm, Running
from tmnlite.layers.parameters import VIEWS, Parameters, View, values
from tmnlite.layers.parts import Checked
from tmnlite.locs import published
from tmnlite.locs.features import DECAYS, Advance, Features, Sizes
from tmnlite.locs.filter import AnisotropicFilter
from tmnlite.locs.frames import Frames
from tmnlite.locs.graph import Timeline
from tmnlite.locs.network import Embedding, Head, NodeGRU, Parts, Weights
from tmnlite.locs.scales import PlacedFeatures, Places, Scales
from tmnlite.locs.settings import LoCSSettings


class Network:
    """`custom` has the user's classes. The decoder reads `context` more columns beside `own`."""

    same_types = False  # whether a forecast keeps the graph and types of the last observed step

    def __init__(
        self, params: Parameters, settings: LoCSSettings, statistics: dict[str, Array], D: int,
        custom: Mapping[str, type], context: int = 0,
    ) -> None:  # fmt: skip
        self.settings, self.custom, self.dimensions, self.dtype = settings, custom, D, params.dtype
        self.scales = scales = Scales.of(statistics)
        self.running = running = Running(statistics)
        H, k, width = settings.hidden, settings.edge_hidden, settings.head_hidden
        types, encoder = settings.edge_types, params.scope("encoder").scope

        self.frames = self._frames(params, D)
        self.features, self.sizes = self._features(params, D)
        if params.weights:
            raise InputError(
                "the parts 'frames' and 'features' describe the data, and cannot have weights; "
                "put what is learnt into 'filter' or 'aggregate'"
            )
        self.filter = self._filter(encoder("filter"))
        self.own = Dense(encoder("own"), self.sizes.velocity, H, LINEAR, gain=1)
        self.node = MLP(encoder("node"), [H, H, H], ELU, ELU)
        self.node_norm = BatchNorm(params, running, "encoder.node_norm", H)
        self.ends = encoder("edge.ends").uniform("W", (2, H, H), 3 * H)
        self.edge1 = Dense(encoder("edge.1"), H, H, ELU, gain=3**-0.5)  # also a fan-in of 3 H
        self.edge2 = Dense(encoder("edge.2"), H, H, ELU, gain=1)
        self.edge_norm = BatchNorm(params, running, "encoder.edge_norm", H)
        self.past = LSTM(encoder("past"), H, k)
        self.prior = MLP(encoder("prior"), [k, width, width, types], ELU)
        self.future = LSTM(encoder("future"), H, k)
        self.posterior = MLP(encoder("posterior"), [2 * k, width, width, types], ELU)
        self.messages, self.update = self._decoder(params.scope("decoder"), context)
        # With `coast`, training starts from d = 0, which is constant velocity.
        widths = [H, H, H, 2 * D]
        self.out = MLP(params.scope("out"), widths, RELU, last_gain=0 if settings.coast else 1)
        self.means = [self._mean(params.scope(f"{s}.aggregate")) for s in ("encoder", "decoder")]

        decay = np.array(DECAYS if settings.features == "continuous" else ())
        size, stride = (scales.change, scales.stride) if settings.coast else (1.0, 0.0)
        self.advance = Advance(size, stride, decay, np.sqrt(1 - decay) / scales.change)
        self.no_s, self.no_f = np.empty((0, H), self.dtype), np.empty((0, k), self.dtype)  # zero

        # The usual errors of late, one step ahead and over whole forecasts. They scale the losses.
        running.add("step_error", scales.change)
        running.add("rollout_error", 10 * scales.change)
        if settings.velocity_weight:
            running.add("velocity_error", scales.change)

    def _frames(self, params: Parameters, D: int) -> Any:
        frame = self.settings.frame
        if "frames" in self.custom:
            frames = self.custom["frames"](params, D)
        elif frame in ("free", "upright"):
            return Frames(float(self.settings.softness), frame == "free" and D == 3)
        else:
            frames = published.WorldFrames() if frame == "world" else published.PublishedFrames()
        return Checked("frames", frames, lambda u, last: last.shape)

    def _features(self, params: Parameters, D: int) -> tuple[Any, Sizes]:
        features: Any = Features(self.scales.reach, np.empty(0, self.dtype))
        sizes = features.sizes(D)
        if "features" in self.custom:
            own = self.custom["features"](params, D, self.scales.reach)
            if not all(hasattr(own, name) for name in ("own_size", "edge_size")):
                raise InputError("the part 'features' must have an own_size and an edge_size")
            pose = getattr(own, "pose", slice(0, own.edge_size))
            sizes = Sizes(own.own_size, own.own_size, own.edge_size, pose)
            features, sizes = self._checked(own, sizes)
        elif self.settings.features == "published":
            angles = published.PublishedFeatures(D, speed_only=self.settings.frame == "published")
            features, sizes = self._checked(angles, angles.sizes)
        if self.settings.place:
            placed = PlacedFeatures(features, sizes, Places(self.running.store, D))
            features, sizes = self._checked(placed, placed.sizes)
        return features, sizes

    def _checked(self, features: Any, sizes: Sizes) -> tuple[Checked, Sizes]:
        def shapes(*inputs: Any) -> list[tuple[int, int]]:
            return [(inputs[-1].nodes, sizes.own), (inputs[-1].edges, sizes.edge)]

        return Checked("features", features, shapes, self.dtype), sizes

    def _filter(self, params: Parameters) -> Any:
        sizes, H = self.sizes, self.settings.hidden
        if "filter" in self.custom:
            filter = self.custom["filter"](params, sizes.edge, sizes.pose, H)
            return Checked("filter", filter, lambda a: (len(a), H))
        if self.settings.filter == "isotropic":
            return MLP(params, [sizes.edge, H, H], ELU)
        return AnisotropicFilter(params, sizes.edge, sizes.pose, self.settings.filter_hidden, H)

    def _mean(self, params: Parameters) -> Any:
        H, kind = self.settings.hidden, self.custom.get("aggregate")
        if kind is None:
            return Mean(H)
        return Checked("aggregate", kind(params, H), lambda m, graph: (graph.nodes, H))

    def _decoder(self, params: Parameters, context: int) -> tuple[list[list[Dense]], Any]:
        """The layers of each type that sends a message, and what updates a node's state."""
        settings, own, edge = self.settings, self.sizes.own + context, self.sizes.edge
        H, types = settings.hidden, range(settings.skip_first, settings.edge_types)
        scopes = [params.scope(f"message{k}") for k in types]
        if settings.decoder == "markov":  # its types share their first layer
            shared = Dense(params.scope("shared"), edge, H, RELU)
            messages = [[shared, Dense(scope, H, H, RELU)] for scope in scopes]
            return messages, published.MarkovDecoder(params, own, H)
        messages = [MLP(scope, [edge, H, H], RELU, RELU).layers for scope in scopes]
        gru = GRU(params.scope("gru"), own + H, H)
        if settings.decoder == "recurrent":
            return messages, published.RecurrentDecoder(params, gru, types, H, self._mean)
        # Messages start with no effect, so a model that never saw a neighbour ignores them.
        gru.Wx.value[:, own:-1] = 0
        return messages, gru

    def weights(self, view: View = values) -> Weights:
        embedding = Embedding(
            self.own.weights(view), self.node.weights(view), self.node_norm.weights(view),
            view(self.ends), self.edge1.weights(view), self.edge2.weights(view),
            self.edge_norm.weights(view),
        )  # fmt: skip
        prior = Head(self.past.weights(view), self.prior.weights(view))
        posterior = Head(self.future.weights(view), self.posterior.weights(view))
        sent = tuple(tuple(layer.weights(view) for layer in one) for one in self.messages)
        return Weights(embedding, prior, posterior, sent, self.out.weights(view))

    def parts(self) -> Parts:
        """Their backward passes read copies of the weights, so are good for one gradient step."""
        frames, features, filter, update = self.frames, self.features, self.filter, self.update
        filter = filter.compiled() if isinstance(filter, AnisotropicFilter) else filter
        update = NodeGRU(*map(update.weights, VIEWS)) if isinstance(update, GRU) else update
        encoder, decoder = self.means
        return Parts(frames, features, filter, encoder, decoder, update, self.advance)

    @cached_property
    def for_forecasts(self) -> tuple[Weights, Parts]:
        """Views, which follow the weights as they change."""
        return self.weights(), self.parts()

    def pooled(self, logits: Array, edges: Timeline) -> Array:
        """The posterior's logits as they are used. It must be linear, and its own transpose."""
        return logits
