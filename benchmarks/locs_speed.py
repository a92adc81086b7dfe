"""LoCS against its twins, each first checked to compute the same thing.

Our times include cutting the batch into clips, and building its graphs and frames. The twins are
handed those ready made.
"""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
import torch

from benchmarks import locs_jax
from benchmarks.locs_cases import CASES, gradient, prepared
from benchmarks.locs_torch import Twin, converted
from benchmarks.steps import jax_step, our_step, torch_step
from benchmarks.timing import Result, assert_close, medians, race
from tmnlite.data.windows import Observed
from tmnlite.layers.timeline import FRESH
from tmnlite.models.locs.clips import Clip

assert_same = partial(assert_close, tolerance=5e-3)


def by_step(steps: int, *parts: np.ndarray) -> torch.Tensor:
    """The rows of some pieces as one array of (steps, rows in a step, ...)."""
    return torch.tensor(
        np.hstack([x.reshape(steps, len(x) // steps, *x.shape[1:]) for x in parts])
    ).float()


def twin_with_past(model, observed: Observed) -> tuple[Twin, list[torch.Tensor]]:
    geometry = model.network.geometry
    motion, spacetime = geometry.observe(Clip.of(observed, geometry.scales))
    graph = spacetime.last().graph
    return Twin(model, graph.sender, graph.receiver), [by_step(model.observe, x) for x in motion]


def in_jax(model, twin: Twin, tensors):
    """The weights and `tensors` as JAX arrays, and a function from weights to the JAX twin."""
    weights = {name: weight.detach() for name, weight in twin.w.items()}
    arrays = jax.tree.map(lambda x: jax.numpy.array(x.numpy()), (weights, tensors))
    edges = {"sender": twin.j.numpy(), "receiver": twin.i.numpy()}
    return *arrays, partial(locs_jax.Twin, model=model, **edges)


def twin_batch(model, batch):
    """The PyTorch twin, and the same batch with the same noise as its tensors."""
    (twin, past), steps = twin_with_past(model, batch.observed), model.observe + model.horizon - 1
    pieces = model.pieces(batch, np.random.default_rng(0))
    motion = [by_step(steps, *parts) for parts in zip(*(p.motion for p in pieces), strict=True)]
    target = by_step(steps, *(piece.target for piece in pieces)).flatten(2)
    noise = by_step(steps, *(piece.gumbel.T for piece in pieces))
    fresh = by_step(steps, *(piece.spacetime.nodes.before == FRESH for piece in pieces))[1].bool()
    truth = torch.tensor(batch.truth()[0] / twin.geometry.scales.length).float()
    return twin, (motion, target, noise, fresh, past, truth)


def twin_loss(twin, motion, target, noise, fresh, past, truth):
    elbo = twin.elbo(motion, target, noise, fresh)
    return elbo + twin.rollout_loss(past, truth) if twin.settings.rollout_weight else elbo


def flops(model, agents: int, steps: int, posterior: bool) -> int:
    """Of the matrix products in a forward pass on complete graphs. Backwards has twice as many."""
    others = {2: 2, 3: 4}[model.dimensions]  # each particle's, or each charge's
    total = 0
    for name, weight in model.params.weights.items():
        if weight.value.ndim > 1 and (posterior or not ("future" in name or "posterior" in name)):
            on_nodes = any(part in name for part in ("own", "node", "ends", "gru", "out."))
            total += weight.value.size * (1 if on_nodes else others)
    return 2 * total * agents * steps


def training(case: str, compiled: bool) -> Result:
    model, batch = prepared(case)
    (twin, tensors), ours = twin_batch(model, batch), gradient(model, batch)
    loss, (weights, arrays, jax_twin) = (
        partial(twin_loss, twin, *tensors),
        in_jax(model, twin, tensors),
    )

    def jax_loss(w, *arrays):
        return twin_loss(jax_twin(w), *arrays)

    (torch_value := loss()).backward()
    floor = 1e-5 * np.linalg.norm(model.params.grads)  # batch norm leaves some gradients near 0
    for value, theirs in (
        (torch_value.item(), twin.gradients()),
        jax.jit(jax.value_and_grad(jax_loss))(weights, *arrays),
    ):
        assert_same(ours, value, "the loss")
        for name, grad in converted(model.params.named(model.params.grads)).items():
            assert_same(grad, theirs[name], f"the gradient of {name}", floor=floor)

    peers = {"PyTorch": torch_step(twin, loss), "JAX": jax_step(weights, jax_loss, *arrays)}
    if compiled and "paper" in case:  # a rollout unrolls into more than it can compile in minutes
        peers["torch.compile"] = torch_step(twin, torch.compile(loss))
    size = model, len(batch.rows), model.observe + model.horizon - 1
    work = 3 * (flops(*size, True) + (flops(*size, False) if model.settings.rollout_weight else 0))
    step = our_step(model.params, partial(gradient, model, batch))
    bar = {"ratio": 2, "or_share": 0.8} if "paper" in case else {"ratio": 3}
    return race(f"LoCS training step, {case}", step, peers, flops=work, **bar)


def forecasting(scenes: int) -> Result:
    model, batch = prepared("default size", batch=scenes)
    twin, past = twin_with_past(model, batch.observed)
    ours = partial(model.forecast, batch.observed)
    weights, arrays, jax_twin = in_jax(model, twin, past)
    rollout = jax.jit(lambda w, past: jax_twin(w).rollout(past, model.horizon))
    peers = {
        "PyTorch": partial(torch.inference_mode()(twin.rollout), past, model.horizon),
        "JAX": lambda: rollout(weights, arrays).block_until_ready(),
    }
    for name, peer in peers.items():
        path = ours().position.swapaxes(0, 1) / twin.geometry.scales.length
        assert_same(path, peer(), f"the forecast of {name}")
    work = flops(model, len(batch.rows), model.observe + model.horizon - 1, False)
    case = f"LoCS, {len(batch.rows)} forecasts, default size"
    return race(case, ours, peers, 2, work)


def crowds() -> Result:
    """One scene of more and more agents, which must cost the same for each."""
    (model, _), rng, works = prepared("default size"), np.random.default_rng(0), {}
    model.observe, model.horizon = 8, 12
    for n in (100, 1000, 10_000):
        start, velocity = np.sqrt(n) * rng.random((n, 1, 2)), 0.1 * rng.normal(size=(n, 1, 2))
        position = start + velocity * np.arange(model.observe)[:, None]
        observed = Observed(position, np.full(n, model.observe), np.zeros(n, int))
        works[n] = partial(model.forecast, observed)
    times = medians(works, 0.3, least=3)
    note = ", ".join(f"{n:,} agents: {seconds * 1e3:,.0f} ms" for n, seconds in times.items())
    met = bool(times[10_000] < 1.5 * 10 * times[1000] and times[1000] < 1.5 * 10 * times[100])
    return Result("LoCS, a crowd", times[10_000], "time / agents within 1.5x", met, note=note)


def memory() -> Result:
    """In a process of its own, without PyTorch."""
    command = [sys.executable, "-m", "benchmarks.locs_cases"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    peak, seconds = float(printed[0]), float(printed[2])
    case = "LoCS, peak memory of a charged batch of 128"
    return Result(case, seconds, "under 1.4 GB", peak < 1.4, note=f"{peak} GB")


def cases(compiled: bool) -> Iterator[Result]:
    yield memory()
    yield from (training(case, compiled) for case in CASES)
    yield from (forecasting(scenes) for scenes in (1, 40))
    yield crowds()
