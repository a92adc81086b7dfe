"""`precedent`'s network and loss in PyTorch, on the same features. `w` has our weights by name."""

import math

import torch
import torch.nn.functional as F

from tmnlite.layers.layer_norm import EPSILON
from tmnlite.precedent import network
from tmnlite.precedent.loss import BELIEF_WEIGHT, END_WEIGHT, SURPRISE, TINY
from tmnlite.precedent.network import BLOCKS, COARSE, GATE, HEADS, MODES
from tmnlite.precedent.spans import KNOTS, LAGS

FINER, CAUTION = torch.tensor(network.FINER), torch.tensor([4.0] + [2.0] * MODES)


def dense(w, name, x):
    return F.linear(x, w[f"{name}.W"].T, w.get(f"{name}.b"))


def norm(x):
    return F.layer_norm(x, x.shape[-1:], eps=EPSILON)


def weights(scores, count):
    padding = torch.arange(scores.shape[1]) >= count[:, None]
    return scores.masked_fill(padding[..., None], -math.inf).softmax(1)


def read(w, name, others, h):
    hidden = F.silu(dense(w, f"{name}.1", others.x) + dense(w, f"{name}.query", h)[:, None])
    e = F.silu(dense(w, f"{name}.2", hidden))
    alpha = weights(dense(w, f"{name}.score", e), others.real)
    z = (alpha[..., None] * e.unflatten(2, (HEADS, -1))).sum(1)
    return dense(w, f"{name}.out", z.flatten(1)), e


def forward(w, view):
    n, D, _ = view.changes.shape
    h = dense(w, "state", F.silu(dense(w, "own", view.own)))
    before, e = read(w, "precedents", view.precedents, h)
    h = h + read(w, "neighbours", view.neighbours, h)[0] + before
    for block in range(BLOCKS):
        h = h + dense(w, f"block{block}.2", F.silu(dense(w, f"block{block}.1", norm(h))))
    h = norm(h)

    scores = dense(w, "borrow", e) + CAUTION * (torch.arange(e.shape[1]) == 0)[:, None]
    borrowed = weights(scores, view.precedents.real).mT @ view.precedents.future
    volume = dense(w, "volume", h).sigmoid()[..., None, None]
    free = dense(w, "free", h).view(n, D, 1 + MODES, COARSE).transpose(1, 2)
    coarse = borrowed.view(free.shape) + volume[:, :1] * free[:, :1]
    coarse = coarse + volume[:, 1:] * free * (torch.arange(1 + MODES) > 0)[:, None, None]
    own = GATE * view.changes @ dense(w, "gates", h).view(n, LAGS, KNOTS)
    modes, stay, spread = dense(w, "beliefs", h).tensor_split([MODES, MODES + 1 + KNOTS], 1)
    return coarse @ FINER + own[:, None], modes, stay, spread.unflatten(1, (D - 1, -1))


def soft_least(d, p):
    return (-((-p * (d + 1e-12).log()).logsumexp(1) - math.log(MODES)) / p).exp()


def loss(w, view, truth, sharpness):
    paths, modes, stay, spread = forward(w, view)
    rows, error = torch.arange(len(paths)), paths - truth.path[:, None]
    distance = ((error * truth.stretch[:, None, :, None]).square().sum(2) + TINY**2).sqrt()
    ade = (distance * truth.weight[:, None]).sum(-1)
    end = soft_least(distance[:, 1:, -1] * truth.end_weight[:, None], sharpness)
    total = ade[:, 0] + soft_least(ade[:, 1:], sharpness) + END_WEIGHT * end

    winner, error = ade[:, 1:].argmin(1), error.detach()
    missed = torch.cat([error[:, 0], error[rows, 1 + winner]], -1)
    missed = torch.cat([missed[:, :1].hypot(missed[:, 1:2]), missed[:, 2:].abs()], 1) + TINY
    of_winner = spread[..., KNOTS : 2 * KNOTS] + spread[rows, :, 2 * KNOTS + winner][..., None]
    log_ratio = missed.log() - torch.cat([spread[..., :KNOTS], of_winner], -1)
    capped = log_ratio.clamp(max=math.log(SURPRISE))
    sized = capped.exp() * (1 + log_ratio - capped) - log_ratio - 1
    sized = (sized.sum(-1) * (truth.stretch[:, 1:] > 0)).sum(-1) / KNOTS
    beliefs = (truth.end_weight > 0) * (sized + F.cross_entropy(modes, winner, reduction="none"))
    beliefs = beliefs + truth.stay_weight * F.cross_entropy(stay, truth.stay, reduction="none")
    return (total + BELIEF_WEIGHT * beliefs).mean()
