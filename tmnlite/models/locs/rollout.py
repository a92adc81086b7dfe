"""A forecast: read the observed steps, then feed the network its own answers.

Edge types come from the prior, as probabilities, or as draws when a sample is wanted. Batch norm
uses its running statistics. Training on a rollout is exactly this, with a backward pass through
the decoder, the encoder, the features and the frames.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.categorical import Draw, Softmax
from tmnlite.layers.losses import MeanDistance, MeanSquare
from tmnlite.layers.messages import sum_into
from tmnlite.layers.pairs import Motion
from tmnlite.models.locs.clips import Spacetime
from tmnlite.models.locs.elbo import LEAST_ERROR
from tmnlite.models.locs.network import Network, State, with_context

EDGES_AT_ONCE = 8192  # of the observed steps, so that memory does not grow with their number


class PathError(MeanDistance):
    SMOOTHING = 0.05  # of the usual error; with more, an agent that will probably stay put creeps


# Each loss, and the power of the error that it grows with.
LOSSES: dict[str, tuple[Any, int]] = {"distance": (PathError(), 1), "square": (MeanSquare(), 2)}


class Read:
    """Takes in one or more steps: (own, a, state before) -> state after."""

    def __init__(
        self, network: Network, context: Array | None, rng: np.random.Generator | None
    ) -> None:
        self.network, self.context = network, context
        self.choose = Draw(network.settings.temperature, rng) if rng else Softmax()

    def forward(self, own: Array, a: Array, now: Spacetime, state: State) -> tuple[State, Any]:
        net = self.network
        g, embedding_cache = net.embedding.forward(own, a, now.graph, from_batch=False)
        (logits, f, c), prior_cache = net.prior.forward(g, now.edges, state.f, state.c)
        z, z_cache = self.choose.forward(logits)
        inputs = with_context(own, self.context, now.agent)
        s, decoder_cache = net.decoder.forward(inputs, a, z, now, state.s)
        nodes, edges = now.nodes.start[-2], now.edges.start[-2]  # the last step's first
        caches = now.agent, embedding_cache, prior_cache, z_cache, decoder_cache
        return State(s[nodes:], f[edges:], c[edges:]), caches

    def backward(
        self, dstate: State, cache: Any, dcontext: Array | None
    ) -> tuple[tuple[Array, Array], State]:
        """Return (down, da) and dstate before. Add to `dcontext`."""
        net, (agent, embedding_cache, prior_cache, z_cache, decoder_cache) = self.network, cache
        dinputs, da, dz, ds = net.decoder.backward(dstate.s, decoder_cache)
        dlogits = self.choose.backward(dz, z_cache)
        dg, df, dc = net.prior.backward((dlogits, dstate.f, dstate.c), prior_cache)
        down, da_embedded = net.embedding.backward(dg, embedding_cache)
        width = down.shape[1]
        if dcontext is not None:
            dcontext += sum_into(len(dcontext), dinputs[:, width:], agent)
        return (down + dinputs[:, :width], da + da_embedded), State(ds, df, dc)


class Rollout:
    """The next `horizon` states of the agents of a clip, who must all be in its last step."""

    def __init__(
        self,
        network: Network,
        horizon: int,
        context: Array | None = None,  # (agents, width)
        rng: np.random.Generator | None = None,
    ) -> None:
        self.network, self.horizon, self.rng = network, horizon, rng
        self.read = Read(network, context, rng)

    def forward(self, motion: Motion, spacetime: Spacetime, keep: bool = True) -> tuple[Array, Any]:
        """Return [p, u] as (2, horizon, agents, D), and a cache if asked to `keep` one."""
        net, geometry = self.network, self.network.geometry
        state, past, future = net.nothing(), [], []
        for nodes, span in spacetime.spans(EDGES_AT_ONCE):
            (own, a), _ = geometry.features.forward(motion.part(nodes), span.graph)
            state, read_cache = self.read.forward(own, a, span, state)
            if keep:
                past.append(read_cache)

        motion, now = motion.part(spacetime.nodes.steps[-1]), spacetime.last()
        fixed = geometry.graph_is_fixed(now.moment)
        path = np.empty((2, self.horizon, *motion.position.shape))
        for t in range(self.horizon):
            step_cache = None
            if t:
                motion, geometry_cache = geometry.forward(motion, path[0, t - 1], path[1, t - 1])
                if not fixed:
                    now = now.next(geometry.draw(motion.position, now.moment))
                elif t == 1:  # a fixed graph's second step stands for all the rest
                    now = now.next(now.graph)
                (own, a), features_cache = geometry.features.forward(motion, now.graph)
                state, read_cache = self.read.forward(own, a, now, state)
                step_cache = geometry_cache, features_cache, read_cache
            d, out_cache = net.out.forward(state.s)
            motion = self._kicked(motion)
            (path[0, t], path[1, t]), advance_cache = geometry.advance.forward(motion, d)
            if keep:
                future.append((step_cache, out_cache, advance_cache))
        return path, (past, future, motion)

    def backward(self, dpath: Array, cache: Any) -> Array | None:
        """Add to the weights' gradients. Return the context's, if there is one."""
        net, geometry, (past, future, motion) = self.network, self.network.geometry, cache
        dcontext = None if self.read.context is None else np.zeros_like(self.read.context)
        # Three gradients come back to a step from the one after it, and none from past the horizon:
        #   dstate   of the network's recurrent state
        #   dp, du   of this step's output, path[:, t], which the next step took as its input
        #   dmotion  of this step's motion, whose frame and trends the next step built on
        dstate, dmotion, (dp, du) = net.nothing(), motion.zeros(), np.zeros_like(dpath[:, 0])
        for t in reversed(range(self.horizon)):
            step_cache, out_cache, advance_cache = future.pop()
            # path[:, t] = advance(motion, d),   d = out(s)
            dp, du = dp + dpath[0, t], du + dpath[1, t]
            dd = geometry.advance.backward(dp, du, advance_cache, dmotion)
            ds = net.out.backward(dd, out_cache)
            ds[: len(dstate.s)] += dstate.s
            dstate = State(ds, dstate.f, dstate.c)
            if t:
                # state = read(features(motion), state before),   motion = geometry(before, path)
                geometry_cache, features_cache, read_cache = step_cache
                dfeatures, dstate = self.read.backward(dstate, read_cache, dcontext)
                dseen = geometry.features.backward(dfeatures, features_cache)
                dmotion = Motion(*map(np.add, dmotion, dseen))
                dmotion, dp, du = geometry.backward(dmotion, geometry_cache)
        while past:  # the observed steps are data, so only the state's gradient goes on
            _, dstate = self.read.backward(dstate, past.pop(), dcontext)
        return dcontext

    def _kicked(self, motion: Motion) -> Motion:
        """For a sample, add noise to each velocity. It is not a trend, so it is not extrapolated.

        Kicks of size σ leave an agent about σ stride sqrt(1² + ... + t²) astray after t steps. σ is
        set so that the mean of this over the horizon is the error seen in training.
        """
        net = self.network
        if self.rng is None or not net.settings.rollout_weight:
            return motion
        scales, D = net.geometry.scales, net.geometry.dimensions
        astray = np.sqrt(D * np.cumsum(np.arange(1.0, self.horizon + 1) ** 2)).mean()
        size = net.rollout_error.value.item() / (astray * scales.stride)
        return motion._replace(velocity=self.rng.normal(motion.velocity, size))


def rollout_loss(network: Network, path: Array, truth: Array, scored: Array) -> tuple[float, Array]:
    """weight (error / b + log b), where b is the usual error of late, and its gradient dpath.

    `truth` is (horizon, agents, D) positions, and `scored` says which of them count.
    """
    settings, dpath = network.settings, np.zeros_like(path)
    if not scored.any():
        return 0.0, dpath
    loss, power = LOSSES[settings.rollout_loss]
    scale, weight = network.rollout_error.value.item(), settings.rollout_weight
    mean, cache = loss.forward((path[0] - truth)[scored] / scale)
    dpath[0][scored] = loss.backward(weight / power / scale, cache)
    floor = LEAST_ERROR * network.geometry.scales.change
    network.rollout_error.noted = floor + scale * mean ** (1 / power)
    return weight * (mean / power + np.log(scale)), dpath
