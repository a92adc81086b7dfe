"""Neural relational inference (Kipf et al.): `dnri`, with one type for an edge's whole life."""

import numpy as np

from tmnlite.arrays import Array
from tmnlite.baselines.dnri import GlobalForecaster
from tmnlite.layers.messages import sum_into
from tmnlite.layers.parameters import Parameters
from tmnlite.layers.running import Running
from tmnlite.layers.timeline import NEW, Timeline
from tmnlite.locs.buffers import Buffers, State
from tmnlite.locs.geometry import Geometry
from tmnlite.locs.graph import DynamicGraph
from tmnlite.locs.step import Network


def births(edges: Timeline) -> Array:
    """(rows,) for an edge at any step, the row at which that edge appeared."""
    birth, previous = np.arange(len(edges.before)), edges.previous()
    for now in edges.steps:
        birth[now] = np.where(previous[now] == NEW, birth[now], birth[previous[now]])
    return birth


def life_means(x: Array, edges: Timeline) -> Array:
    """Each column of x as the mean over its edge's life. The map is its own transpose."""
    birth = births(edges)
    return sum_into(len(birth), x.T, birth)[birth].T / np.bincount(birth)[birth].astype(x.dtype)


class StaticGeometry(Geometry):
    def graph_is_fixed(self, moment: Array) -> bool:
        return True


class StaticNetwork(Network):
    """The posterior's logits are a mean over the edge's life.

    A forecast step has no encoder: it takes z from the step before, and hands dz back to it.
    """

    def posterior(self, now: Buffers) -> None:
        super().posterior(now)
        now.posterior[:] = life_means(now.posterior, now.dynamic.edges)

    def posterior_backward(self, now: Buffers, dposterior: Array) -> tuple[Array, Array]:
        return super().posterior_backward(now, life_means(dposterior, now.dynamic.edges))

    def embed(self, now: Buffers) -> None:
        if now.observed:
            super().embed(now)

    def embed_backward(self, now: Buffers, dg: Array) -> tuple[Array, Array]:
        if now.observed:
            return super().embed_backward(now, dg)
        return np.zeros_like(now.velocity), np.zeros_like(now.a)

    def infer(self, now: Buffers) -> None:
        if now.observed:
            super().infer(now)
        else:
            now.z[:] = now.before.z

    def infer_backward(
        self, now: Buffers, dz: Array, dafter: State, dkl: tuple[Array, Array] | None = None
    ) -> tuple[Array, State]:
        dz[:, dz.shape[1] - dafter.z.shape[1] :] += dafter.z
        if now.observed:
            return super().infer_backward(now, dz, dafter, dkl)
        return now.g[:0], self.nothing._replace(z=dz)


class NRI(GlobalForecaster):
    """Latent edges that never change, inferred and used in global coordinates."""

    name = "nri"

    def build(self, params: Parameters) -> Network:
        return StaticNetwork(params, Running(self.statistics), self._geometry(StaticGeometry))

    def _gumbel(self, dynamic: DynamicGraph, rng: np.random.Generator) -> Array:
        """An edge's type is drawn once, so all its steps share the noise of its first."""
        return super()._gumbel(dynamic, rng).take(births(dynamic.edges), axis=1)
