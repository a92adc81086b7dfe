"""Neural relational inference (Kipf et al.): `dnri`, with one type for an edge's whole life."""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.messages import sum_into
from tmnlite.layers.pairs import Motion
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.timeline import FRESH, Timeline
from tmnlite.models.baselines.dnri import DNRI
from tmnlite.models.locs.clips import Spacetime
from tmnlite.models.locs.elbo import Piece
from tmnlite.models.locs.encoder import Posterior
from tmnlite.models.locs.geometry import Geometry
from tmnlite.models.locs.network import Network, State
from tmnlite.models.locs.rollout import Read, Rollout


def births(edges: Timeline) -> Array:
    """(rows,) for an edge at any step, the row at which that edge appeared."""
    birth = np.arange(edges.rows)
    for now in edges.steps:
        before = edges.before[now]
        birth[now] = np.where(before == FRESH, birth[now], birth[before])
    return birth


def life_means(x: Array, birth: Array) -> Array:
    """Each column of x as the mean over its edge's life. The map is its own transpose."""
    steps = np.bincount(birth)[birth].astype(x.dtype)
    return np.ascontiguousarray(sum_into(len(birth), x.T, birth)[birth].T / steps)


class StaticPosterior:
    """The mean of the dynamic posterior's logits over the edge's life."""

    def __init__(self, dynamic: Posterior) -> None:
        self.dynamic = dynamic

    def forward(self, g: Array, f: Array, edges: Timeline) -> tuple[Array, Any]:
        (logits, cache), birth = self.dynamic.forward(g, f, edges), births(edges)
        return life_means(logits, birth), (birth, cache)

    def backward(self, dlogits: Array, cache: Any) -> tuple[Array, Array]:
        birth, dynamic_cache = cache
        return self.dynamic.backward(life_means(dlogits, birth), dynamic_cache)


class StaticGeometry(Geometry):
    def graph_is_fixed(self, moment: Array) -> bool:
        return True


class HeldTypes:
    """Reads observed steps as LoCS does. Forecast steps keep the types of the last of them.

    Those types are z = softmax(head(f)), for the prior's f at that step. Going back, each forecast
    step adds its share to that f's gradient.
    """

    context = None

    def __init__(self, read: Read, observed_steps: int) -> None:
        self.read, self.unread = read, observed_steps

    def forward(self, own: Array, a: Array, now: Spacetime, state: State) -> tuple[State, Any]:
        net = self.read.network
        if self.unread:
            self.unread -= len(now.nodes.steps)
            state, cache = self.read.forward(own, a, now, state)
            logits, self.head_cache = net.prior.head.forward(state.f)
            self.z, self.z_cache = self.read.choose.forward(logits.T)
            return state, (True, cache)
        s, cache = net.decoder.forward(own, a, self.z, now, state.s)
        return state._replace(s=s), (False, cache)

    def backward(self, dstate: State, cache: Any, _: None) -> tuple[tuple[Array, Array], State]:
        net, (observed, cache) = self.read.network, cache
        if observed:
            return self.read.backward(dstate, cache, None)
        down, da, dz, ds = net.decoder.backward(dstate.s, cache)
        df = net.prior.head.backward(self.read.choose.backward(dz, self.z_cache).T, self.head_cache)
        df[: len(dstate.f)] += dstate.f  # past the horizon, dstate has no rows
        return (down, da), State(ds, df, dstate.c)


class StaticRollout(Rollout):
    def forward(self, motion: Motion, spacetime: Spacetime, keep: bool = True) -> tuple[Array, Any]:
        dynamic = Read(self.network, None, self.rng)
        self.read = HeldTypes(dynamic, len(spacetime.nodes.steps))  # type: ignore[assignment]
        return super().forward(motion, spacetime, keep)


class NRI(DNRI):
    """Latent edges that never change, inferred and used in global coordinates."""

    name = "nri"
    Geometry = StaticGeometry
    Rollout = StaticRollout

    def build(self, params: Parameters) -> Network:
        network: Any = super().build(params)
        network.posterior = StaticPosterior(network.posterior)
        return network

    def pieces(self, *arguments: Any, **more: Any) -> list[Piece]:
        """An edge's type is drawn once, so all its steps share the noise of its first."""
        return [
            piece._replace(gumbel=piece.gumbel.take(births(piece.spacetime.edges), axis=1))
            for piece in super().pieces(*arguments, **more)
        ]
