"""The Tree Memory Network against its twins, each first checked to compute the same thing."""

from collections.abc import Iterator
from functools import cache, partial

import jax
import numpy as np
import torch

import tmnlite
from benchmarks import tmn_jax, tmn_torch
from benchmarks.steps import jax_step, our_step, torch_step
from benchmarks.timing import Result, assert_close, medians, race
from tmnlite.data.grid import Grid
from tmnlite.data.simulators import simulate
from tmnlite.data.spec import describe
from tmnlite.layers.parameters import Parameters
from tmnlite.memory import Tree
from tmnlite.models.memory import ALONE_AT_ONCE
from tmnlite.tmn.examples import Batch
from tmnlite.tmn.network import Inputs, Sequences

SIZES = {
    "default size": {},
    "paper's size": {"preset": "paper"},
    "k = 50, a batch of 7": {"hidden": 50, "batch": 7},
}
# Times the fastest peer's speed, in a training step and in a batch of forecasts
TARGETS = {"default size": (2.2, 1.5), "paper's size": (1.1, 1), "k = 50, a batch of 7": (1.4,)}
STEPS = 25  # observed, and forecast

assert_same = partial(assert_close, tolerance=1e-3)


@cache
def flights() -> tmnlite.Tracks:
    return tmnlite.Tracks.from_frame(simulate("airport", 1500)[0])


def prepared(**settings):
    """A model with random weights of ordinary size, and its training examples."""
    model = tmnlite.TMN(**{"observe": STEPS, "horizon": STEPS, "memory": "always"} | settings)
    model.spec = describe(flights())
    grid = Grid.of(flights())
    model.statistics = model.measure(grid)
    model.assemble()
    model.network.decoder.W.value[:] *= 10
    return model, model.examples(grid)


def peer_inputs(model, inputs: Inputs, every: bool) -> tuple:
    """Time first, and the tree's plan made beforehand, which spares the peers that work."""
    past, finished = (x.swapaxes(0, 1).copy() for x in (inputs.past.x, inputs.finished.x))
    plan = tmn_torch.plan(model.network.tree, len(inputs.finished.x), inputs.seen, every)
    return past, inputs.velocity.astype(np.float32), finished, *plan


def twins(model) -> tuple[tmn_torch.Twin, dict]:
    weights = model.params.named(model.params.values.copy())
    return tmn_torch.Twin(weights, STEPS), jax.device_put(tmn_torch.fused(weights))


def flops(model, windows: int, writes: int, cells: int) -> int:
    """Of the matrix products in a forward pass. The backward pass has twice as many."""
    s, k, nodes = model.settings, model.settings.hidden, 2**model.settings.levels - 1
    steps, inputs = windows * STEPS + writes * s.points, model.network.encoder.inputs + 1
    encoder = 4 * k * (steps * inputs + (steps - windows - writes) * k)  # the first h is zero
    reads = (k + nodes) * s.attention + nodes * k
    decoder = windows * (STEPS * (4 * k * (k + 7) + reads + 3 * k) + nodes * k * s.attention)
    return 2 * (encoder + decoder + cells * 17 * k * k)


def training(size: str, compiled: bool) -> Result:
    model, examples = prepared(**SIZES[size])

    def full(inputs: Inputs) -> bool:  # every tree is
        return inputs.seen.min() == model.settings.slots and inputs.finished.length.all()

    draws = (examples.draw(model.settings.batch, np.random.default_rng(n)) for n in range(100))
    batch = next(b for b in draws if full(b.inputs))
    # Whole histories, so that PyTorch can use its fused LSTM, and whole futures.
    whole = Sequences(batch.inputs.past.x, np.full(model.settings.batch, STEPS))
    batch = Batch(batch.inputs._replace(past=whole), batch.truth, np.ones_like(batch.measured))
    unit = model.scales.speed[0] * STEPS / 4
    target = tuple((a / unit).astype(np.float32) for a in (model.scales.speed, batch.truth))
    arrays = peer_inputs(model, batch.inputs, every=False), target
    (twin, weights), tensors = twins(model), jax.tree.map(torch.tensor, arrays)

    def torch_loss():
        return tmn_torch.loss(twin(*tensors[0]), *tensors[1])

    def jax_loss(w, inputs, target):
        return tmn_jax.loss(tmn_jax.forward(w, *inputs, STEPS), *target)

    loss = model.gradient(model.network, batch)
    gradients = tmn_torch.fused(model.params.named(model.params.grads))
    (torch_value := torch_loss()).backward()
    for value, theirs in (
        (torch_value.item(), twin.gradients()),
        jax.jit(jax.value_and_grad(jax_loss))(weights, *arrays),
    ):
        assert_same(loss, value, "the loss")
        for name, gradient in gradients.items():
            assert_same(gradient, theirs[name], f"the gradient of {name}")

    peers = {
        "PyTorch": torch_step(twin, torch_loss),
        "JAX": jax_step(weights, jax_loss, *jax.device_put(arrays)),
    }
    if compiled:
        peers["torch.compile"] = torch_step(twin, torch.compile(torch_loss))
    ours = our_step(model.params, partial(model.gradient, model.network, batch))
    cells = sum(map(len, arrays[0][3]))
    work = 3 * flops(model, model.settings.batch, len(batch.inputs.finished.x), cells)
    return race(f"TMN training step, {size}", ours, peers, TARGETS[size][0], work)


def random_inputs(model, count: int) -> Inputs:
    """`count` windows, each after one more write than the last."""
    rng = np.random.default_rng(0)

    def sequences(steps: int) -> Sequences:
        x = rng.normal(size=(count, steps, model.network.encoder.inputs))
        return Sequences(x.astype(np.float32), np.full(count, steps))

    velocity = rng.normal(size=(count, 3))
    return Inputs(sequences(STEPS), velocity, sequences(model.settings.points), np.arange(count))


def forecasting(size: str, compiled: bool, count: int = 1000) -> Result:
    model, _ = prepared(**SIZES[size])
    network, inputs = model.network, random_inputs(model, count)

    def ours():
        queue, parts = network.tree.queue(), []
        for first in range(0, count, ALONE_AT_ONCE):
            part = slice(first, first + ALONE_AT_ONCE)
            past, finished = (Sequences(s.x[part], s.length[part]) for s in inputs[::2])
            leaves, _ = network.encode(finished)
            nodes, _ = network.tree.forward(*leaves, inputs.seen[part] - first, queue)
            parts.append(network.forecast(Inputs(past, inputs.velocity[part]), nodes))
        return np.concatenate(parts, axis=1)

    (twin, weights), arrays = twins(model), peer_inputs(model, inputs, every=True)
    forward = partial(tmn_jax.forward, horizon=STEPS)
    peers = checked_peers(ours, twin, forward, weights, arrays, compiled)
    work = flops(model, count, count, count * network.tree.height)
    case = f"TMN, {count:,} forecasts and writes, {size}"
    return race(case, ours, peers, TARGETS[size][1], work)


def live(agents: int, compiled: bool) -> Result:
    """The network's part of a frame in which no track ends."""
    model, _ = prepared()
    inputs, (twin, weights) = random_inputs(model, agents), twins(model)
    nodes = np.random.default_rng(0).uniform(-1, 1, (15, agents, model.settings.hidden))
    arrays = *peer_inputs(model, inputs, every=True)[:2], nodes.astype(np.float32)

    remembered = arrays[2].swapaxes(0, 1).copy().swapaxes(0, 1)  # laid out as a memory gives them

    def ours():
        return model.network.forecast(inputs, remembered)

    def in_torch(past, u, nodes):
        return twin.decode(*twin.encode(past), u, nodes)

    def in_jax(w, past, u, nodes):
        return tmn_jax.decode(w, *tmn_jax.encode(w, past), u, nodes, STEPS)

    peers = checked_peers(ours, in_torch, in_jax, weights, arrays, compiled)
    ratio = 2 if agents > 1 else 1
    return race(f"TMN, a live frame of {agents}", ours, peers, ratio, flops(model, agents, 0, 0))


def checked_peers(ours, in_torch, in_jax, weights, arrays, compiled: bool) -> dict:
    tensors, on_device, jitted = (
        jax.tree.map(torch.tensor, arrays),
        jax.device_put(arrays),
        jax.jit(in_jax),
    )
    peers = {
        "PyTorch": partial(torch.inference_mode()(in_torch), *tensors),
        "JAX": lambda: jitted(weights, *on_device).block_until_ready(),
    }
    if compiled:
        peers["torch.compile"] = partial(torch.no_grad()(torch.compile(in_torch)), *tensors)
    for name, peer in peers.items():
        assert_same(ours(), peer(), f"the forecast of {name}")
    return peers


def writes() -> Result:
    """One write into a queue of p, which must cost the same for each level."""
    leaf, works = np.ones((1, 48), np.float32), {}
    for p in (64, 256, 1024, 4096, 16384, 65536):
        tree = Tree(Parameters(), 48, p, 4)
        works[p] = partial(tree.forward, leaf, leaf, [1], tree.queue())
    times = medians(works, 0.3)
    each_level = [seconds / np.log2(p) for p, seconds in times.items()]
    note = ", ".join(f"p = {p:,}: {seconds * 1e6:.0f} µs" for p, seconds in times.items())
    met = bool(max(each_level) < 1.5 * min(each_level))
    return Result("TMN, one write", times[65536], "time / log p within 1.5x", met, note=note)


def lengths() -> Result:
    """Forecasts of longer and longer windows, which must cost the same for each step."""
    works = {}
    for steps in (25, 50, 100, 200):
        model, _ = prepared(observe=steps, horizon=steps)
        x = np.ones((128, steps, model.network.encoder.inputs), np.float32)
        past = Sequences(x, np.full(128, steps))
        nodes = np.ones((15, 128, model.settings.hidden), np.float32)
        works[2 * steps] = partial(model.network.forecast, Inputs(past, np.ones((128, 3))), nodes)
    times = medians(works, 0.3)
    each_step = [seconds / steps for steps, seconds in times.items()]
    note = ", ".join(f"{steps} steps: {seconds * 1e3:.1f} ms" for steps, seconds in times.items())
    met = bool(max(each_step) < 1.5 * min(each_step))
    return Result("TMN, 128 forecasts", times[400], "time / steps within 1.5x", met, note=note)


def cases(compiled: bool) -> Iterator[Result]:
    yield training("default size", compiled)
    yield forecasting("default size", compiled)
    yield from (live(agents, compiled) for agents in (1, 20))


def paper_cases(compiled: bool) -> Iterator[Result]:
    yield training("paper's size", compiled)
    yield forecasting("paper's size", compiled)


def growth_cases(compiled: bool) -> Iterator[Result]:
    yield training("k = 50, a batch of 7", compiled)
    yield writes()
    yield lengths()
