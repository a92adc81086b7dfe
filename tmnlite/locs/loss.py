"""What training minimises. The evidence lower bound predicts each next step from the true states:

    loss = nll(next state | z) + ½ KL(posterior ‖ prior) + ½ KL(posterior ‖ fixed prior)

The first term is a mean over nodes, and the others over edges. With no fixed prior, the first KL
has weight 1. By default, the error of a whole forecast is added.
"""

from typing import NamedTuple, cast

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.categorical import KL, kl_to_fixed, softmax, softmax_backward
from tmnlite.locs import network
from tmnlite.locs.build import Network
from tmnlite.locs.features import Motion, zero_gradient
from tmnlite.locs.graph import NEW, DynamicGraph

LEAST_ERROR = 1e-3  # of the typical change of velocity; keeps a perfect fit's loss finite
STEP_SMOOTHING = 3.0  # a plain distance would spend its effort on steps that are nearly right
PATH_SMOOTHING = 0.05  # with more, an agent that will probably stay put creeps


class TrueSteps(NamedTuple):
    """Whole scenes, and where each node went next: the input for teacher forcing."""

    motion: Motion
    dynamic: DynamicGraph
    target: Array  # (nodes, 2 D) the next position and velocity
    scored: Array  # (nodes,) whether that target counts
    gumbel: Array  # (types, edges)
    pieces: list[tuple[int, int]]  # the steps of each: see `elbo`

    def without_past(self, forgets: Array) -> "TrueSteps":
        """Deny the decoder the trends and earlier states of the agents marked in `forgets`.

        A push that lasts can be guessed from the last step's. With that clue gone, only an edge can
        explain it, and the encoder learns to mark all of an interaction, not just its start.
        """
        (p, u, trend, axes), dynamic = self.motion, self.dynamic
        forgets = forgets[dynamic.agent]
        nodes = dynamic.nodes._replace(before=np.where(forgets, NEW, dynamic.nodes.before))
        motion = p, u, np.where(forgets[:, None, None], 0, trend), axes
        return self._replace(motion=motion, dynamic=dynamic._replace(nodes=nodes))


def elbo(
    net: Network, weights: list[network.Weights], parts: network.Parts, true: TrueSteps,
    context: Array, dcontext: Array,
) -> tuple[float, float]:  # fmt: skip
    """Return the nll and the KL terms. `weights` are w, wT and dw. Adds to dw and dcontext.

    A large batch has its scenes in several pieces, one after another in time. Only batch norm ties
    them together, so all that follows the embedding is done a piece at a time, to save memory.
    """
    (w, wT, dw), dynamic, graph = weights, true.dynamic, true.dynamic.graph
    temperature, share = net.settings.temperature, true.scored / max(true.scored.sum(), 1)
    layers, training = (parts.filter, parts.encoder_mean), graph.edges > 0
    own, a = parts.features.forward(*true.motion, graph)[0]
    g, embed_cache = network.embed(w.embedding, *layers, own, a, graph, training)
    dg = g  # once a piece is done with its g, dg takes the place

    def piece(first: int, stop: int) -> tuple[float, float, float]:
        """These steps' part of the nll, of the KL terms, and of the mean error."""
        now, decoder = dynamic.part(first, stop), (parts.decoder_mean, parts.update)
        nodes, edges = dynamic.nodes.rows(first, stop), dynamic.edges.rows(first, stop)
        motion = cast(Motion, tuple(array[nodes] for array in true.motion))
        g_now, own_now, a_now = g[edges], own[nodes], a[edges]
        (prior, f, _), prior_cache = network.prior(w.prior, g_now, now.edges, net.no_f, net.no_f)
        logits, posterior_cache = network.posterior(w.posterior, g_now, f, now.edges)
        logits = net.pooled(logits, now.edges)
        z = softmax(logits + true.gumbel[:, edges], temperature)  # (types, edges)
        s, cache = network.decode(w.messages, *decoder, own_now, context, a_now, z, net.no_s, now)
        (p, u, _, _), move_cache = network.move(w.out, parts.advance, parts.frames, s, motion)

        error = np.hstack([p, u]) - true.target[nodes]
        nll, derror = _nll(net, error, share[nodes])
        divergence, dlogits, dprior = _kl(net, logits, prior, now, dynamic)

        dmoved = zero_gradient(motion)
        dmoved[0][:], dmoved[1][:] = np.hsplit(derror, 2)
        ds, _ = network.move_backward(
            dmoved, move_cache, wT.out, dw.out, parts.advance, parts.frames
        )
        _, _, dz, _ = network.decode_backward(
            ds, cache, wT.messages, dw.messages, *decoder, dcontext, False
        )
        dlogits = net.pooled(dlogits + softmax_backward(dz, z, temperature), now.edges)
        dg_future, df = network.posterior_backward(
            dlogits, posterior_cache, wT.posterior, dw.posterior
        )
        dg_past, _, _ = network.prior_backward(dprior, df, 0 * df, prior_cache, wT.prior, dw.prior)
        np.add(dg_past, dg_future, out=dg[edges])
        return nll, divergence, _mean_length(error, share[nodes])

    nll, divergence, distance = np.sum([piece(*steps) for steps in true.pieces], axis=0).tolist()
    network.embed_backward(dg, embed_cache, wT.embedding, dw.embedding, *layers, False)
    if training:
        net.node_norm.note(embed_cache[1])
        net.edge_norm.note(embed_cache[2])
    if true.scored.any():
        _note(net, "step_error", distance)
    return nll, divergence


def _nll(net: Network, error: Array, share: Array) -> tuple[float, Array]:
    """Σ share · the negative log likelihood of an error, and its gradient."""
    settings = net.settings
    if settings.likelihood == "gaussian":
        # nll = |error|² / 2σ² + ½ log 2πσ², with the constant counted once, as the authors do
        total, derror = _size(error, share, np.sqrt(settings.variance), None)
        return total + share.sum() * np.log(2 * np.pi * settings.variance) / 2, derror
    # nll = sharpness (sqrt(|error / scale|² + 3²) + log scale), for the usual |error| of late
    scale, share = net.running.store["step_error"].item(), settings.sharpness * share
    total, derror = _size(error, share, scale, STEP_SMOOTHING)
    return total + share.sum() * np.log(scale), derror


def _kl(
    net: Network, logits: Array, prior_logits: Array, now: DynamicGraph, whole: DynamicGraph
) -> tuple[float, Array, Array]:
    """These steps' part of the KL terms, and its gradients for the posterior and the prior."""
    first, others = net.settings.no_edge_prior, net.settings.edge_types - 1
    weight = (0.5 if first else 1.0) / max(whole.graph.edges, 1)
    divergence, cache = KL().forward(logits, prior_logits)
    total, (dlogits, dprior) = weight * divergence, KL().backward(weight, cache)
    if first:
        fixed, group = np.array([first] + [(1 - first) / others] * others), None
        if net.settings.sparsity == "scene":  # a group is the edges of one scene at one step
            group, weight = _opens(now).cumsum() - 1, 0.5 / max(int(_opens(whole).sum()), 1)
        sparse, dsparse = kl_to_fixed(logits, fixed, group)
        total, dlogits = total + weight * sparse, dlogits + weight * dsparse
    return total, dlogits, dprior


def _opens(dynamic: DynamicGraph) -> Array:
    """(edges,) whether each is the first of its moment."""
    return np.diff(dynamic.moment[dynamic.graph.receiver], prepend=-1) > 0


def path_loss(net: Network, path: Array, truth: Array, scored: Array) -> tuple[float, Array]:
    """weight (error / b + log b), where b is the usual error of late, and its gradient dpath.

    `truth` is [p, u], like `path`, and `scored` (horizon, agents) says which steps count.

    A distance is least at the likeliest outcome, and a square at the mean. The velocity's loss is
    like a square, so where it could end up pointing anywhere, the forecast's is held back.
    """
    settings, error, dpath = net.settings, path - truth, np.zeros(path.shape)
    if not scored.any():
        return 0.0, dpath
    share, square = scored / scored.sum(), settings.rollout_loss == "square"
    scale = net.running.store["rollout_error"].item()
    mean, dpath[0] = _size(error[0], share, scale, None if square else PATH_SMOOTHING)
    _note(net, "rollout_error", scale * (np.sqrt(2 * mean) if square else mean))
    loss = mean + np.log(scale)
    if weight := settings.velocity_weight:
        scale = net.running.store["velocity_error"].item()
        mean, dpath[1] = _size(error[1], weight * share, scale, STEP_SMOOTHING)
        _note(net, "velocity_error", _mean_length(error[1], share))
        loss += mean + weight * np.log(scale)
    return settings.rollout_weight * loss, settings.rollout_weight * dpath


def _size(error: Array, share: Array, scale: float, smoothing: float | None) -> tuple[float, Array]:
    """Σ share sqrt(|error / scale|² + smoothing²), or with None Σ share |error / scale|² / 2.

    The first is like a square for errors under `smoothing` scales, and like a distance beyond.
    """
    square = np.einsum("...d,...d->...", error, error) / scale**2
    size = square / 2 if smoothing is None else np.sqrt(square + smoothing**2)
    slope = share if smoothing is None else share / size
    return float(np.vdot(share, size)), error * (slope / scale**2)[..., None]


def _mean_length(error: Array, share: Array) -> float:
    return float(np.vdot(share, np.sqrt(np.einsum("...d,...d->...", error, error))))


def _note(net: Network, name: str, usual: float) -> None:
    net.running.noted[name] = LEAST_ERROR * net.scales.change + usual
