"""The evidence lower bound: predict each next step from the true states, with posterior edges.

    z    = softmax((posterior + Gumbel noise) / τ)
    loss = nll(next state | z) + ½ KL(posterior ‖ prior) + ½ KL(posterior ‖ fixed prior)

The first term is a mean over nodes, and the others over edges. With no fixed prior, the first KL
has weight 1.

A large batch comes in pieces. Only batch norm ties them together, so everything after the embedding
runs forwards and backwards a piece at a time, and its caches never pile up.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tmnlite.arrays import Array
from tmnlite.data.graphs import side_by_side
from tmnlite.layers.categorical import KL, KLToFixed, Softmax
from tmnlite.layers.losses import MeanDistance, MeanSquare
from tmnlite.layers.messages import sum_into
from tmnlite.layers.pairs import Motion
from tmnlite.layers.timeline import FRESH, Timeline
from tmnlite.models.locs.clips import Spacetime
from tmnlite.models.locs.network import Network, with_context

LEAST_ERROR = 1e-3  # of the typical change of velocity; keeps a perfect fit's loss finite


class StepError(MeanDistance):
    """sqrt(|error|² + 3²): like a square for ordinary errors, and like a distance for outliers.

    A plain distance would spend all its effort on the many steps that are nearly right already.
    """

    SMOOTHING = 3.0


class Piece(NamedTuple):
    """Some whole scenes of a batch."""

    motion: Motion
    spacetime: Spacetime
    target: Array  # (nodes, 2, D) the next position and velocity
    scored: Array  # (nodes,) whether that target counts
    gumbel: Array  # (types, edges)
    context: Array | None = None  # (agents, width)


def without_past(motion: Motion, spacetime: Spacetime, forgets: Array) -> tuple[Motion, Spacetime]:
    """Deny the decoder these nodes' trends and earlier states.

    A push that lasts can be guessed from the last step's. With that clue gone, only an edge can
    explain it, and the encoder learns to mark all of an interaction, not just its start.
    """
    nodes = Timeline(spacetime.nodes.start, np.where(forgets, FRESH, spacetime.nodes.before))
    trend = np.where(forgets[:, None, None], 0, motion.trend)
    return motion._replace(trend=trend), spacetime._replace(nodes=nodes)


class Outcome(NamedTuple):
    """What the network made of a piece. Losses are the piece's shares of the batch's."""

    nll: float
    kl: float
    error: float  # the mean distance from the targets
    prior: Array  # (types, edges) logits
    posterior: Array
    predicted: Array  # (nodes, 2, D)
    dcontext: Array | None


class Elbo:
    def __init__(self, network: Network) -> None:
        self.network, settings = network, network.settings
        self.sample, self.kl, self.kl_to_fixed = Softmax(settings.temperature), KL(), None
        if first := settings.no_edge_prior:
            others = settings.edge_types - 1
            self.kl_to_fixed = KLToFixed(np.array([first] + [(1 - first) / others] * others))

    def gradient(self, pieces: Sequence[Piece]) -> tuple[float, list[Outcome]]:
        """Add to the weights' gradients. Return the loss, and the outcome of each piece."""
        network, graphs = self.network, [piece.spacetime.graph for piece in pieces]
        features = [
            network.geometry.features.forward(p.motion, p.spacetime.graph)[0] for p in pieces
        ]
        own, a = (np.concatenate(column) for column in zip(*features, strict=True))
        g, cache = network.embedding.forward(own, a, side_by_side(graphs), from_batch=True)

        nodes = sum(int(piece.scored.sum()) for piece in pieces)
        groups = sum(self._groups(piece.spacetime)[1] for piece in pieces)
        totals, outcomes, stop = (max(nodes, 1), max(len(g), 1), max(groups, 1)), [], 0
        for piece, (own, a) in zip(pieces, features, strict=True):
            first, stop = stop, stop + len(a)
            outcome, g[first:stop] = self._piece(piece, own, a, g[first:stop], *totals)
            outcomes.append(outcome)

        # g now holds dg. Hand it over with no name left on it, so that it is freed once used.
        dg = [g]
        del g
        network.embedding.backward(dg.pop(), cache)
        if nodes:
            floor = LEAST_ERROR * network.geometry.scales.change
            network.step_error.noted = floor + sum(outcome.error for outcome in outcomes)
        return sum(outcome.nll + outcome.kl for outcome in outcomes), outcomes

    def _piece(
        self, piece: Piece, own: Array, a: Array, g: Array, nodes: int, edges: int, groups: int
    ) -> tuple[Outcome, Array]:
        """Forwards from g to the loss, and back to dg. The counts are the whole batch's."""
        net, spacetime, scored = self.network, piece.spacetime, piece.scored
        s0, f0, c0 = net.nothing()
        (prior, f, _), prior_cache = net.prior.forward(g, spacetime.edges, f0, c0)
        posterior, posterior_cache = net.posterior.forward(g, f, spacetime.edges)
        z, z_cache = self.sample.forward(posterior + piece.gumbel)
        inputs = with_context(own, piece.context, spacetime.agent)
        s, decoder_cache = net.decoder.forward(inputs, a, z, spacetime, s0)
        d, out_cache = net.out.forward(s)
        moved, advance_cache = net.geometry.advance.forward(piece.motion, d)
        predicted = np.stack(moved, axis=1)

        error = (predicted - piece.target)[scored].reshape(-1, d.shape[1])
        distance = float(np.sqrt(np.einsum("nd,nd->n", error, error)).sum()) / nodes
        nll, derror = self._nll(error, len(error) / nodes) if len(error) else (0.0, error)
        kl, dprior, dposterior = self._kl(prior, posterior, spacetime, edges, groups)

        dpredicted = np.zeros_like(predicted)
        dpredicted[scored] = derror.reshape(-1, *predicted.shape[1:])
        dp, du = dpredicted.swapaxes(0, 1)
        dd = net.geometry.advance.backward(dp, du, advance_cache, piece.motion.zeros())
        dinputs, _, dz, _ = net.decoder.backward(net.out.backward(dd, out_cache), decoder_cache)
        dposterior += self.sample.backward(dz, z_cache)
        dg, df = net.posterior.backward(dposterior, posterior_cache)
        dg = dg + net.prior.backward((dprior, df, c0), prior_cache)[0]
        dcontext = None
        if piece.context is not None:
            dcontext = sum_into(len(piece.context), dinputs[:, own.shape[1] :], spacetime.agent)
        return Outcome(nll, kl, distance, prior, posterior, predicted, dcontext), dg

    def _nll(self, error: Array, share: float) -> tuple[float, Array]:
        """`share` of the mean negative log likelihood of these errors, and its gradient."""
        settings = self.network.settings
        loss: Any
        if settings.likelihood == "gaussian":
            # nll = |error|² / 2σ² + ½ log 2πσ²
            loss, scale, weight = MeanSquare(), np.sqrt(settings.variance), share / 2
            constant = np.log(2 * np.pi * settings.variance)
        else:
            # nll = sharpness (|error| / b + log b), where b is the usual |error| of late
            loss, scale = StepError(), self.network.step_error.value.item()
            weight, constant = share * settings.sharpness, np.log(scale)
        mean, cache = loss.forward(error / scale)
        return weight * (mean + constant), loss.backward(weight / scale, cache)

    def _kl(
        self, prior: Array, posterior: Array, spacetime: Spacetime, edges: int, groups: int
    ) -> tuple[float, Array, Array]:
        """The KL terms, with their gradients for the prior's and the posterior's logits."""
        weight = (0.5 if self.kl_to_fixed else 1.0) / edges
        total, cache = self.kl.forward(posterior, prior)
        kl, (dposterior, dprior) = weight * total, self.kl.backward(weight, cache)
        if self.kl_to_fixed:
            total, cache = self.kl_to_fixed.forward(posterior, self._groups(spacetime)[0])
            kl += 0.5 / groups * total
            dposterior += self.kl_to_fixed.backward(0.5 / groups, cache)
        return kl, dprior, dposterior

    def _groups(self, spacetime: Spacetime) -> tuple[Array | None, int]:
        """The groups of edges that are held to the fixed prior, and how many there are."""
        if self.network.settings.sparsity == "edge":
            return None, spacetime.graph.edges
        opens = np.diff(spacetime.moment[spacetime.graph.receiver], prepend=-1) > 0
        return np.cumsum(opens) - 1, int(opens.sum())
