"""LoCS against its twins, each first checked to compute the same thing.

Our times include laying out the batch, and building its graphs and frames. The twins are
handed those ready made.
"""

import copy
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
from tmnlite.layers.graphs import Graph
from tmnlite.locs.examples import observed_runs
from tmnlite.locs.graph import NEW

assert_same = partial(assert_close, tolerance=5e-3)


def by_step(steps: int, *parts: np.ndarray) -> torch.Tensor:
    """The rows of some parts of a batch as one array of (steps, rows in a step, ...)."""
    return torch.tensor(
        np.hstack([x.reshape(steps, len(x) // steps, *x.shape[1:]) for x in parts])
    ).float()


def twin_with_past(model, observed: Observed) -> tuple[Twin, list[torch.Tensor]]:
    runs = observed_runs(observed, model.network.scales, model.dimensions)
    motion, dynamic, _ = model.known_steps(*runs)
    twin = Twin(model, dynamic.part(0, 1).graph)
    return twin, [by_step(model.observe, x) for x in motion]


def in_jax(model, twin: Twin, tensors):
    """The weights and `tensors` as JAX arrays, and a function from weights to the JAX twin."""
    weights = {name: weight.detach() for name, weight in twin.w.items()}
    arrays = jax.tree.map(lambda x: jax.numpy.array(x.numpy()), (weights, tensors))
    return *arrays, partial(locs_jax.Twin, model=model, graph=twin.graph)


def twin_batch(model, batch):
    """PyTorch twins for the rollout and for the ELBO's part of the batch, and their tensors."""
    (twin, past), steps = twin_with_past(model, batch.observed), model.observe + model.horizon - 1
    true = model.true_steps(batch, np.random.default_rng(0))
    nodes, edges = true.dynamic.nodes, true.dynamic.edges

    def laid_out(array, timeline=nodes):
        return by_step(steps, *(array[timeline.rows(*piece)] for piece in true.pieces))

    motion, target = [laid_out(x) for x in true.motion], laid_out(true.target)
    noise, fresh = laid_out(true.gumbel.T, edges), laid_out(nodes.before == NEW)[1].bool()
    truth = torch.tensor(batch.truth(twin.scales)[0][0]).float()
    graphs = [true.dynamic.part(stop - 1, stop).graph for _, stop in true.pieces]
    first = np.cumsum([0] + [graph.nodes for graph in graphs])
    ends = np.hstack([np.array(graph[1:]) + n for graph, n in zip(graphs, first, strict=False)])
    part = copy.copy(twin).use(Graph(first[-1], *ends))
    return twin, part, (motion, target, noise, fresh, past, truth)


def twin_loss(twin, part, motion, target, noise, fresh, past, truth):
    elbo = part.elbo(motion, target, noise, fresh)
    return elbo + twin.rollout_loss(past, truth) if twin.settings.rollout_weight else elbo


def flops(model, twin: Twin, posterior: bool = False) -> int:
    """Of the matrix products in a forward pass. Backwards has twice as many."""
    total = 0
    for name, weight in model.params.weights.items():
        if weight.value.ndim > 1 and (posterior or not ("future" in name or "posterior" in name)):
            on_nodes = any(part in name for part in ("own", "node", "ends", "gru", "out."))
            total += weight.value.size * (twin.graph.nodes if on_nodes else twin.graph.edges)
    return 2 * total * (model.observe + model.horizon - 1)


def training(case: str, compiled: bool) -> Result:
    model, batch = prepared(case)
    (twin, part, tensors), ours = twin_batch(model, batch), gradient(model, batch)
    loss = partial(twin_loss, twin, part, *tensors)
    weights, arrays, jax_twin = in_jax(model, twin, tensors)

    def jax_loss(w, *arrays):
        return twin_loss(jax_twin(w), jax_twin(w, graph=part.graph), *arrays)

    (torch_value := loss()).backward()
    floor = 1e-5 * np.linalg.norm(model.params.grads)  # batch norm leaves some gradients near 0
    assert_same(ours, torch_value.item(), "the loss in PyTorch")
    assert_same(ours, jax.jit(jax_loss)(weights, *arrays), "the loss in JAX")
    theirs = twin.gradients()
    for name, grad in converted(model.params.named(model.params.grads)).items():
        assert_same(grad, theirs[name], f"the gradient of {name}", floor=floor)

    peers = {"PyTorch": torch_step(twin, loss), "JAX": jax_step(weights, jax_loss, *arrays)}
    if compiled:
        twins = twin.compiled(), part.compiled()
        peers["torch.compile"] = torch_step(twin, partial(twin_loss, *twins, *tensors))
    work = 3 * (flops(model, part, True) + bool(model.settings.rollout_weight) * flops(model, twin))
    step = our_step(model.params, partial(gradient, model, batch))
    bar = {"ratio": 1} if "paper" in case else {"ratio": 3.5}
    return race(f"LoCS training step, {case}", step, peers, flops=work, **bar)


def forecasting(case: str, model, observed: Observed, **bar: float) -> Result:
    twin, past = twin_with_past(model, observed)
    ours = partial(model.forecast, observed)
    weights, arrays, jax_twin = in_jax(model, twin, past)
    rollout = jax.jit(lambda w, past: jax_twin(w).rollout(past, model.horizon))
    peers = {
        "PyTorch": partial(torch.inference_mode()(twin.rollout), past, model.horizon),
        "JAX": lambda: rollout(weights, arrays).block_until_ready(),
    }
    for name, peer in peers.items():
        path = ours().position.swapaxes(0, 1) / twin.scales.length
        assert_same(path, peer(), f"the forecast of {name}")
    work = flops(model, twin)
    return race(f"LoCS, {case}", ours, peers, flops=work, **bar)


def many_forecasts(case: str, scenes: int, **bar: float) -> Result:
    model, batch = prepared(case, batch=scenes)
    return forecasting(f"{len(batch.rows)} forecasts, {case}", model, batch.observed, **bar)


def live_frame(agents: int, ratio: float) -> Result:
    """One scene, in far-apart fives. We look for neighbours at each step; the twins need not."""
    (model, _), rng = prepared("default size, 37 scenes of 5"), np.random.default_rng(0)
    start = rng.normal(size=(agents, 1, 2)) + 100 * (np.arange(agents) // 5)[:, None, None]
    position = start + rng.normal(size=(agents, 1, 2)) * np.arange(model.observe)[:, None]
    observed = Observed(position, np.full(agents, model.observe), np.zeros(agents, int))
    return forecasting(f"one live frame of {agents}", model, observed, ratio=ratio)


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
    return Result(case, seconds, "at most 1.5 GB", peak <= 1.5, note=f"{peak} GB")


def cases(compiled: bool) -> Iterator[Result]:
    yield from (training(case, compiled) for case in CASES if "default" in case)
    yield many_forecasts("default size", 333, ratio=3)
    yield from map(live_frame, (1, 3, 20), (1, 1.5, 2))
    yield crowds()


def paper_cases(compiled: bool) -> Iterator[Result]:
    yield from (training(case, compiled) for case in CASES if "paper" in case)
    yield many_forecasts("paper's size, particles", 40, ratio=1)
    yield memory()
