"""A forecast: take in the observed steps, then feed the network its own answers.

Edge types come from the prior, as probabilities, or as draws when a sample is wanted. Batch norm
uses its running statistics. Training on a rollout is exactly this, with a backward pass through
the decoder, the encoder, the features and the frames.
"""

from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.layers.categorical import gumbel
from tmnlite.layers.losses import MeanDistance, MeanSquare
from tmnlite.layers.messages import sum_into
from tmnlite.layers.pairs import Motion
from tmnlite.locs.buffers import Buffers, State
from tmnlite.locs.elbo import LEAST_ERROR, StepError
from tmnlite.locs.graph import DynamicGraph
from tmnlite.locs.step import Network

EDGES_AT_ONCE = 8192  # of the observed steps, so that memory does not grow with their number


def rollout(
    net: Network,
    motion: Motion,
    past: DynamicGraph,
    horizon: int,
    context: Array | None = None,  # (agents, width)
    rng: np.random.Generator | None = None,
    kept: list[Buffers] | None = None,
) -> Array:
    """[p, u] as (2, horizon, agents, D), for the agents of the last observed step.

    For a backward pass, every step's buffers are added to `kept`. Without it, they are used again.
    """
    geometry, state = net.geometry, net.nothing
    dynamic = past.part(slice(past.steps - 1, past.steps))
    agents, fixed = len(dynamic.agent), geometry.graph_is_fixed(dynamic.moment)
    path = np.empty((2, horizon, agents, geometry.dimensions))

    def step(now: Buffers, before: State) -> None:
        now.before = before
        if rng is not None:
            _add_noise(net, now, horizon, rng)
        net.forward(now)
        if kept is not None:
            kept.append(now)

    # The observed steps are known, so they are taken many at a time. Only the last one moves.
    for steps in past.split(EDGES_AT_ONCE):
        movers = agents if steps.stop == past.steps else 0
        now = Buffers(net, motion.part(past.nodes.rows(steps)), past.part(steps), movers, context)
        step(now, state)
        state = now.after()
    path[0, 0], path[1, 0] = now.moved[:2]

    for t in range(1, horizon):
        motion = now.moved
        if not fixed:
            dynamic = dynamic.next(geometry.draw(motion.position, dynamic.moment))
        elif t == 1:  # a fixed graph's first forecast step stands for all the rest
            dynamic = dynamic.next(dynamic.graph)
        if t == 1 or kept is not None or len(now.a) != len(dynamic.edges.before):
            now = Buffers(net, motion, dynamic, agents, context)
            now.observed, after = False, now.after()
        now.motion, now.dynamic = motion, dynamic
        step(now, state)
        path[0, t], path[1, t], state = now.moved.position, now.moved.velocity, after
    return path


def rollout_backward(net: Network, kept: list[Buffers], dpath: Array) -> Array:
    """Add to the weights' gradients, and return dcontext."""
    _, horizon, agents, _ = dpath.shape
    dcontext = np.zeros((agents, net.context), net.dtype)
    dmoved, dstate = kept[-1].moved.zeros(), net.nothing
    for back, now in enumerate(reversed(kept), 1):
        if back <= horizon:  # its output is a step of the path, as well as the next step's input
            dmoved.position[:] += dpath[0, -back]
            dmoved.velocity[:] += dpath[1, -back]
        else:  # earlier observed steps, where nobody was moved
            dmoved = now.moved.zeros()
        dmoved, dstate, dnodes = net.backward(now, dmoved, dstate)
        if net.context:
            dcontext += sum_into(agents, dnodes, now.dynamic.agent)
    return dcontext


def _add_noise(net: Network, now: Buffers, horizon: int, rng: np.random.Generator) -> None:
    """For a sample, draw the edge types and kick each velocity. A kick does not enter the trends.

    Kicks of size σ leave an agent about σ stride sqrt(1² + ... + t²) astray after t steps. σ is set
    so that the mean of this over the horizon is the error seen in training.
    """
    now.gumbel = gumbel(rng, now.z.shape, net.dtype)
    if net.settings.rollout_weight:
        scales, D = net.geometry.scales, net.geometry.dimensions
        astray = np.sqrt(D * np.cumsum(np.arange(1.0, horizon + 1) ** 2)).mean()
        size = net.rollout_error.value.item() / (astray * scales.stride)
        now.kick = rng.normal(0, size, now.moved.velocity.shape)


class PathError(MeanDistance):
    SMOOTHING = 0.05  # of the usual error; with more, an agent that will probably stay put creeps


# Each loss, and the power of the error that it grows with.
LOSSES: dict[str, tuple[Any, int]] = {"distance": (PathError(), 1), "square": (MeanSquare(), 2)}


def rollout_loss(net: Network, path: Array, truth: Array, scored: Array) -> tuple[float, Array]:
    """weight (error / b + log b), where b is the usual error of late, and its gradient dpath.

    `truth` is (horizon, agents, D) positions, and `scored` says which of them count.
    """
    settings, dpath = net.settings, np.zeros_like(path)
    if not scored.any():
        return 0.0, dpath
    loss, power = LOSSES[settings.rollout_loss]
    scale, weight = net.rollout_error.value.item(), settings.rollout_weight
    mean, cache = loss.forward((path[0] - truth)[scored] / scale)
    dpath[0][scored] = loss.backward(weight / power / scale, cache)
    floor = LEAST_ERROR * net.geometry.scales.change
    net.rollout_error.noted = floor + scale * mean ** (1 / power)
    return weight * (mean / power + np.log(scale)), dpath


def velocity_loss(net: Network, path: Array, truth: Array, scored: Array, dpath: Array) -> float:
    """The same for the velocities, and like a square for all but outliers. It fills dpath[1].

    A distance is least at the likeliest outcome, and a square at the mean. So where the velocity
    could end up pointing anywhere, this loss holds the forecast's back.
    """
    if not scored.any():
        return 0.0
    scale = net.velocity_error.value.item()
    weight = net.settings.velocity_weight * net.settings.rollout_weight
    error = (path[1] - truth)[scored]
    mean, cache = StepError().forward(error / scale)
    dpath[1][scored] = StepError().backward(weight / scale, cache)
    floor = LEAST_ERROR * net.geometry.scales.change
    net.velocity_error.noted = floor + np.linalg.norm(error, axis=1).mean()
    return weight * (mean + np.log(scale))
