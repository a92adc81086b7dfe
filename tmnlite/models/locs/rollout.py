"""A forecast: read the observed steps, then feed the network its own answers.

Edge types come from the prior, as probabilities, or as draws when a sample is wanted. Batch norm
uses its running statistics. Training on a rollout is exactly this, with a backward pass through
the decoder, the encoder, the features and the frames.
"""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.categorical import Softmax, gumbel
from tmnlite.layers.losses import MeanDistance, MeanSquare
from tmnlite.layers.messages import sum_into
from tmnlite.layers.pairs import Motion
from tmnlite.models.locs.clips import Spacetime
from tmnlite.models.locs.elbo import LEAST_ERROR
from tmnlite.models.locs.network import Network, with_context

EDGES_AT_ONCE = 8192  # of the observed steps, so that memory does not grow with their number
FAR = 1e100  # a rollout that gets this far has blown up, and keeps its last graph


class PathError(MeanDistance):
    SMOOTHING = 0.3  # of the usual error


# Each loss, and the power of the error that it grows with.
LOSSES: dict[str, tuple[Any, int]] = {"distance": (PathError(), 1), "square": (MeanSquare(), 2)}


class State(NamedTuple):
    """What the network carries from one step to the next, or a gradient with respect to it."""

    nodes: Any = None  # (agents, H) the decoder's s
    edges: Any = None  # (2, edges, k) the prior's LSTM


class Read:
    """Takes in one or more steps: (motion, state before) -> state after."""

    def __init__(
        self, network: Network, context: Array | None, rng: np.random.Generator | None
    ) -> None:
        self.network, self.context, self.rng = network, context, rng
        self.softmax = Softmax(network.settings.temperature if rng else 1.0)

    def forward(self, motion: Motion, spacetime: Spacetime, state: State) -> tuple[State, Any]:
        net = self.network
        (own, a), features_cache = net.features(motion, spacetime.graph)
        g, embedding_cache = net.embedding.forward(own, a, spacetime.graph, from_batch=False)
        (logits, _, edges), prior_cache = net.prior.forward(g, spacetime.edges, state.edges)
        if self.rng:
            logits += gumbel(self.rng, logits.shape, logits.dtype)
        z, z_cache = self.softmax.forward(logits)
        inputs = with_context(own, self.context, spacetime.agent)
        s, decoder_cache = net.decoder.forward(inputs, a, z, spacetime, state.nodes)
        caches = features_cache, embedding_cache, prior_cache, z_cache, decoder_cache
        return State(s[spacetime.nodes.steps[-1]], edges), (spacetime, caches)

    def backward(
        self, dstate: State, cache: Any, dcontext: Array | None, observed: bool
    ) -> tuple[Any, State]:
        """Return dmotion, unless it was `observed`, and dstate before. Add to `dcontext`."""
        net, (spacetime, caches) = self.network, cache
        features_cache, embedding_cache, prior_cache, z_cache, decoder_cache = caches
        ds = np.zeros((spacetime.graph.nodes, dstate.nodes.shape[1]), net.dtype)
        ds[spacetime.nodes.steps[-1]] = dstate.nodes
        dinputs, da, dz, dnodes = net.decoder.backward(ds, decoder_cache)
        dlogits = self.softmax.backward(dz, z_cache)
        dprior = net.prior.backward((dlogits, 0.0, dstate.edges), prior_cache)
        dg, dedges = dprior if isinstance(dprior, tuple) else (dprior, None)
        down, da_embedded = net.embedding.backward(dg, embedding_cache)
        width = down.shape[1]
        if dcontext is not None:
            dcontext += sum_into(len(dcontext), dinputs[:, width:], spacetime.agent)
        if observed:
            return None, State(dnodes, dedges)
        dfeatures = down + dinputs[:, :width], da + da_embedded
        return net.geometry.features.backward(dfeatures, features_cache), State(dnodes, dedges)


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
        """Return (horizon, agents, 2, D), and a cache if asked to `keep` one."""
        net, geometry = self.network, self.network.geometry
        state, past, future = State(), [], []
        for nodes, span in spacetime.spans(EDGES_AT_ONCE):
            state, read_cache = self.read.forward(motion.part(nodes), span, state)
            if keep:
                past.append(read_cache)

        motion, now = motion.part(spacetime.nodes.steps[-1]), spacetime.last()
        fixed = geometry.graph_is_fixed(now.moment)
        path = np.empty((self.horizon, len(now.agent), 2, geometry.dimensions))
        for t in range(self.horizon):
            step_cache = None
            if t:
                motion, geometry_cache = geometry.forward(motion, path[t - 1])
                if not fixed and np.abs(motion.position).max() < FAR:
                    now = now.next(geometry.draw(motion.position, now.moment))
                elif t == 1 or not fixed:  # a fixed graph's second step stands for all the rest
                    now = now.next(now.graph)
                state, read_cache = self.read.forward(motion, now, state)
                step_cache = geometry_cache, read_cache
            d, out_cache = net.out.forward(state.nodes)
            motion = self._kicked(motion)
            path[t], advance_cache = geometry.advance.forward(motion, d)
            if keep:
                future.append((step_cache, out_cache, advance_cache))
        return path, (past, future)

    def backward(self, dpath: Array, cache: Any) -> Array | None:
        """Add to the weights' gradients. Return the context's, if there is one."""
        net, geometry, (past, future) = self.network, self.network.geometry, cache
        dcontext = None if self.read.context is None else np.zeros_like(self.read.context)
        # Three gradients come back to a step from the one after it, and none from past the horizon:
        #   dstate  of the network's recurrent state
        #   dnext   of this step's output, path[t], which the next step took as its input
        #   dlater  of this step's motion, whose frame and trends the next step built on
        nothing: Any = 0.0
        dstate, dnext, dlater = State(nothing), nothing, Motion(*[nothing] * 4)
        for t in reversed(range(self.horizon)):
            step_cache, out_cache, advance_cache = future.pop()
            # path[t] = advance(motion, d),   d = out(state)
            dadvanced, dd = geometry.advance.backward(dpath[t] + dnext, advance_cache)
            dstate = State(dstate.nodes + net.out.backward(dd, out_cache), dstate.edges)
            if t:
                # state = read(motion, state before),   motion = geometry(before, path[t - 1])
                geometry_cache, read_cache = step_cache
                dread, dstate = self.read.backward(dstate, read_cache, dcontext, observed=False)
                # This step's motion was read, advanced, and built on by the next step's.
                dmotion = Motion(
                    *(a + b + c for a, b, c in zip(dread, dadvanced, dlater, strict=True))
                )
                dlater, dnext = geometry.backward(dmotion, geometry_cache)
        while past:  # the observed steps are data, so only the state's gradient goes on
            _, dstate = self.read.backward(dstate, past.pop(), dcontext, observed=True)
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
    mean, cache = loss.forward((path[:, :, 0] - truth)[scored] / scale)
    dpath[:, :, 0][scored] = loss.backward(weight / power / scale, cache)
    floor = LEAST_ERROR * network.geometry.scales.change
    network.rollout_error.noted = floor + scale * mean ** (1 / power)
    return weight * (mean / power + np.log(scale)), dpath
