"""One whole training step in each library: the gradient, clipping at 1, and Adam."""

import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import torch

from benchmarks.timing import Work
from tmnlite.layers.parameters import Parameters
from tmnlite.training.optimisers import Adam, clip

RATE = 1e-5  # small, so that a thousand repeats leave the weights ordinary


def our_step(params: Parameters, gradient: Work) -> Work:
    adam, count = Adam(params.values), itertools.count(1)

    def step() -> None:
        params.grads[:] = 0
        gradient()
        clip(params.grads, 1.0)
        adam.step(params.grads, RATE, next(count))

    return step


def torch_step(module: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Work:
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    adam = torch.optim.Adam(trained, RATE, fused=True)

    def step() -> None:
        adam.zero_grad()
        loss().backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        adam.step()

    return step


def jax_step(weights: dict, loss: Callable, *batch: object) -> Work:
    """`loss(weights, *batch)`, its gradient and the update are compiled as one function."""

    def update(state: tuple, *batch: object) -> tuple:
        w, m, v, count = state
        g = jax.grad(loss)(w, *batch)
        shrink = jnp.minimum(1, jax.lax.rsqrt(sum(jnp.vdot(x, x) for x in jax.tree.leaves(g))))
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * shrink * g, m, g)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * (shrink * g) ** 2, v, g)
        size = RATE * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        w = jax.tree.map(lambda w, m, v: w - size * m / (jnp.sqrt(v) + 1e-8), w, m, v)
        return w, m, v, count + 1

    compiled = jax.jit(update, donate_argnums=0)
    moments = [jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
    state = (jax.tree.map(jnp.array, weights), *moments, jnp.float32(1))

    def step() -> None:
        nonlocal state
        state = jax.block_until_ready(compiled(state, *batch))

    return step
