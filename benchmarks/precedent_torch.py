"""`precedent`'s network and loss in PyTorch, for 2D positions. `w` has our weights by name."""

import math

import torch
import torch.nn.functional as F

from tmnlite.data.windows import QUANTILE_LEVELS
from tmnlite.layers.norms import EPSILON
from tmnlite.precedent import network
from tmnlite.precedent.attention import HEADS
from tmnlite.precedent.loss import BELIEF_WEIGHT, END_WEIGHT, TINY, WIDEST_GAP
from tmnlite.precedent.network import BLOCKS, COARSE, GAPS, GATE, MODES
from tmnlite.precedent.situation import KNOTS, LAGS

FINER, CAUTION = torch.tensor(network.FINER), torch.tensor([4.0] + [2.0] * MODES)
LEVELS = torch.tensor(QUANTILE_LEVELS)[:, None]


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
    beta = weights(scores, view.precedents.real)
    borrowed = (beta.mT @ view.precedents.offers).view(n, 1 + MODES, D, -1)
    follow = dense(w, "follow", h).view(n, -1, KNOTS)
    volume = dense(w, "volume", h).sigmoid()[..., None, None]
    free = dense(w, "free", h).view(n, D, 1 + MODES, COARSE).transpose(1, 2)
    coarse = borrowed[..., :COARSE] + volume[:, :1] * free[:, :1]
    coarse = coarse + volume[:, 1:] * free * (torch.arange(1 + MODES) > 0)[:, None, None]
    own = GATE * view.changes @ dense(w, "gates", h).view(n, LAGS, KNOTS)
    followed = (borrowed[..., COARSE:].flatten(1, 2) @ follow).view(n, 1 + MODES, D, KNOTS)
    beliefs = dense(w, "beliefs", h).split([MODES, 1 + KNOTS, 2 * KNOTS, MODES], 1)
    gaps = dense(w, "gaps", h).sigmoid().view(n, 2, GAPS, KNOTS)
    return coarse @ FINER + followed + own[:, None], *beliefs, gaps


def soft_least(d, p):
    return (-((-p * (d + 1e-12).log()).logsumexp(1) - math.log(MODES)) / p).exp()


def loss(w, view, truth, sharpness):
    paths, modes, stay, median, mode_scale, gaps = forward(w, view)
    rows, square = torch.arange(len(paths)), (paths - truth.path[:, None]).square().sum(2)
    distance = (square + TINY**2).sqrt()
    ade = (distance * truth.weight[:, None]).sum(-1)
    end = soft_least(distance[:, 1:, -1] * truth.end_weight[:, -1:], sharpness)
    total = ade[:, 0] + soft_least(ade[:, 1:], sharpness) + END_WEIGHT * end

    winner, counted = ade[:, 1:].argmin(1), (truth.weight > 0) / KNOTS
    error = torch.stack([square[:, 0], square[rows, 1 + winner]], 1).detach().sqrt()
    of_winner = median[:, KNOTS:] + mode_scale[rows, winner][:, None]
    median = torch.stack([median[:, :KNOTS], of_winner], 1)[:, :, None]
    over = (error + TINY).log()[:, :, None] - torch.cat([median, WIDEST_GAP * gaps], 2).cumsum(2)
    pinball = torch.maximum(LEVELS * over, (LEVELS - 1) * over)
    beliefs = (counted * pinball.sum((1, 2))).sum(1)
    beliefs = beliefs + counted.sum(1) * F.cross_entropy(modes, winner, reduction="none")
    beliefs = beliefs + truth.stay_weight * F.cross_entropy(stay, truth.stay, reduction="none")
    return (total + BELIEF_WEIGHT * beliefs).mean()
