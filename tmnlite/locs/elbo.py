"""The evidence lower bound: predict each next step from the true states, with posterior edges.

    loss = nll(next state | z) + ½ KL(posterior ‖ prior) + ½ KL(posterior ‖ fixed prior)

The first term is a mean over nodes, and the others over edges. With no fixed prior, the first KL
has weight 1.

A large batch has its scenes in several parts, which are laid out one after another in time. Only
batch norm ties them together. So everything after the embedding runs forwards and backwards a part
at a time, and the buffers never pile up.
"""

from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.categorical import kl, kl_to_fixed
from tmnlite.layers.losses import MeanDistance, MeanSquare
from tmnlite.layers.messages import sum_into
from tmnlite.layers.pairs import Motion
from tmnlite.layers.timeline import NEW
from tmnlite.locs.buffers import Buffers
from tmnlite.locs.graph import DynamicGraph
from tmnlite.locs.step import Network

LEAST_ERROR = 1e-3  # of the typical change of velocity; keeps a perfect fit's loss finite


class StepError(MeanDistance):
    """sqrt(|error|² + 3²): like a square for ordinary errors, and like a distance for outliers.

    A plain distance would spend all its effort on the many steps that are nearly right already.
    """

    SMOOTHING = 3.0


class TrueSteps(NamedTuple):
    """Whole scenes, and where each node went next."""

    motion: Motion
    dynamic: DynamicGraph
    target: Array  # (nodes, 2 D) the next position and velocity
    scored: Array  # (nodes,) whether that target counts
    gumbel: Array  # (types, edges)
    parts: list[slice]  # the steps of each part

    def without_past(self, forgets: Array) -> "TrueSteps":
        """Deny the decoder the trends and earlier states of the agents marked in `forgets`.

        A push that lasts can be guessed from the last step's. With that clue gone, only an edge can
        explain it, and the encoder learns to mark all of an interaction, not just its start.
        """
        motion, dynamic, forgets = self.motion, self.dynamic, forgets[self.dynamic.agent]
        nodes = dynamic.nodes._replace(before=np.where(forgets, NEW, dynamic.nodes.before))
        motion = motion._replace(trend=np.where(forgets[:, None, None], 0, motion.trend))
        return self._replace(motion=motion, dynamic=dynamic._replace(nodes=nodes))


def elbo(net: Network, true: TrueSteps, context: Array | None = None) -> tuple[float, float, Array]:
    """Add to the weights' gradients. Return the nll, the KL terms, and dcontext."""
    dynamic, graph = true.dynamic, true.dynamic.graph
    whole = Buffers(net, true.motion, dynamic, graph.nodes, context, hindsight=True)
    net.geometry.features.fill(true.motion, graph, whole.own, whole.a)
    if graph.edges:
        net.embed(whole)

    nll = divergence = distance = 0.0
    targets, groups = max(int(true.scored.sum()), 1), _groups(net, dynamic)[1]
    dg = [np.empty((graph.edges, net.settings.hidden), net.dtype)]  # a list, to let go of it
    dcontext = np.empty_like(whole.context)
    for steps in true.parts:
        nodes, edges = dynamic.nodes.rows(steps), dynamic.edges.rows(steps)
        now, scored = whole.part(net, steps, context), true.scored[nodes]
        now.gumbel = true.gumbel[:, edges]
        if len(now.a):
            net.infer(now)
        net.decode(now)
        net.move(now)

        error = (np.hstack(now.moved[:2]) - true.target[nodes]).compress(scored, axis=0)
        distance += float(np.sqrt(np.einsum("nd,nd->n", error, error)).sum()) / targets
        part_nll, derror = _nll(net, error, len(error) / targets)
        nll += part_nll

        dmoved = now.moved.zeros()
        dmoved.position[scored], dmoved.velocity[scored] = np.hsplit(derror, 2)
        ds, _ = net.move_backward(now, dmoved)
        _, dcontext[nodes], _, dz, _ = net.decode_backward(now, ds)
        if len(now.a):
            part_kl, dkl = _kl(net, now, graph.edges, groups)
            dg[0][edges], _ = net.infer_backward(now, dz, net.nothing, dkl)
            divergence += part_kl

    if graph.edges:
        del now, whole.g  # freed before the step that needs the most memory
        net.embed_backward(whole, dg.pop())
    if true.scored.any():
        net.step_error.noted = LEAST_ERROR * net.geometry.scales.change + distance
    if context is not None:
        dcontext = sum_into(len(context), dcontext, dynamic.agent)
    return nll, divergence, dcontext


def _nll(net: Network, error: Array, share: float) -> tuple[float, Array]:
    """`share` of the mean negative log likelihood of these errors, and its gradient."""
    settings = net.settings
    if not len(error):
        return 0.0, error
    loss: Any
    if settings.likelihood == "gaussian":
        # nll = |error|² / 2σ² + ½ log 2πσ²
        loss, scale, weight = MeanSquare(), np.sqrt(settings.variance), share / 2
        constant = np.log(2 * np.pi * settings.variance)
    else:
        # nll = sharpness (sqrt(|error / scale|² + 3²) + log scale), for the usual |error| of late
        loss, scale = StepError(), net.step_error.value.item()
        weight, constant = share * settings.sharpness, np.log(scale)
    mean, cache = loss.forward(error / scale)
    return weight * (mean + constant), loss.backward(weight / scale, cache)


def _kl(net: Network, now: Buffers, edges: int, groups: int) -> tuple[float, tuple[Array, Array]]:
    """The KL terms, and (dposterior, dprior). The counts are the whole batch's."""
    first, others = net.settings.no_edge_prior, net.settings.edge_types - 1
    total, dposterior, dprior = kl(now.posterior, now.prior)
    if not first:
        return total / edges, (dposterior / edges, dprior / edges)
    fixed = np.array([first] + [(1 - first) / others] * others)
    sparse, dsparse = kl_to_fixed(now.posterior, fixed, _groups(net, now.dynamic)[0])
    dposterior = dposterior / (2 * edges) + dsparse / (2 * groups)
    return total / (2 * edges) + sparse / (2 * groups), (dposterior, dprior / (2 * edges))


def _groups(net: Network, dynamic: DynamicGraph) -> tuple[Array | None, int]:
    """The groups of edges that are held to the fixed prior, and how many there are."""
    if net.settings.sparsity == "edge":
        return None, dynamic.graph.edges
    opens = np.diff(dynamic.moment[dynamic.graph.receiver], prepend=-1) > 0
    return np.cumsum(opens) - 1, int(opens.sum())
