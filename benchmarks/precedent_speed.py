"""`precedent`: a training step against its twins, the search, and a live frame."""

import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import tmnlite
from benchmarks.timing import Result, assert_close, medians, race
from tmnlite.data.simulators.sites import site
from tmnlite.data.spec import describe
from tmnlite.precedent.frames import Edges
from tmnlite.precedent.index import Index
from tmnlite.precedent.model import SHARPEST
from tmnlite.precedent.store import Asking, speeds
from tmnlite.training.loop import Shard

OBSERVE, HORIZON, SEARCHES, FRAMES = 8, 12, 100_000, 3300


def cases(compiled: bool) -> Iterator[Result]:
    yield from training_step(compiled)
    hall = crowd(1_500_000)
    took = {rows: search(hall, rows) for rows in (10_000, 100_000, 1_000_000)}
    note = ", ".join(f"{seconds:.2g} s among {rows:,}" for rows, seconds in took.items())
    case = "precedent: 100,000 searches among a million rows"
    yield Result(case, took[1_000_000], "5 s", took[1_000_000] <= 5, note=note)
    yield from live_frames(hall)


class Padded(NamedTuple):
    """Edges as the peers want them: the same number for each agent, so that shapes are fixed."""

    x: np.ndarray  # (n, most, width)
    real: np.ndarray  # (n,)
    offers: np.ndarray  # (n, most, D OFFERS)

    @staticmethod
    def of(edges: Edges) -> "Padded":
        real = np.diff(edges.start)
        rows = edges.start[:-1, None] + np.minimum(np.arange(real.max()), real[:, None] - 1)
        return Padded(edges.x[rows], real, edges.offers[rows])


def training_step(compiled: bool) -> Iterator[Result]:
    """All are given the same batch of features, which none is timed making."""
    import jax
    import torch

    from benchmarks import precedent_jax, precedent_torch, steps

    tracks = tmnlite.Tracks.from_frame(crowd(20_000))
    model = tmnlite.pretrained(OBSERVE, HORIZON).bind(describe(tracks))
    examples, rng = model.examples(model.grid(tracks)), np.random.default_rng(0)
    batch, shard = (
        examples.draw(model.settings.batch, rng),
        Shard(model.settings.batch, rng, 1.0),
    )
    ours = model.gradient(model.network, batch, shard)

    used = {name: x for name, x in model.params.weights.items() if x.grad.any()}
    w = {name: jax.numpy.array(weight.value) for name, weight in used.items()}
    view, truth = batch
    neighbours, precedents = Padded.of(view.neighbours), Padded.of(view.precedents)
    arrays = view._replace(neighbours=neighbours, precedents=precedents), truth
    given = jax.tree.map(jax.numpy.array, arrays)

    def loss(w, view, truth):
        return precedent_jax.loss(w, view, truth, SHARPEST)

    def assert_same(theirs, grads):
        assert_close(np.float32(ours), theirs, "the loss", 1e-4)
        flat = np.concatenate([np.ravel(grads[name]) for name in used])
        assert_close(
            np.concatenate([x.grad.ravel() for x in used.values()]), flat, "the gradient", 1e-3
        )

    assert_same(*jax.jit(jax.value_and_grad(loss))(w, *given))
    peers = {"JAX": steps.jax_step(w, loss, *given)}

    tensors = jax.tree.map(torch.tensor, arrays)
    named = {name: torch.nn.Parameter(torch.tensor(np.array(x))) for name, x in w.items()}
    torch_loss = partial(precedent_torch.loss, named, *tensors, SHARPEST)
    (value := torch_loss()).backward()
    assert_same(value.item(), {name: weight.grad for name, weight in named.items()})
    twin = torch.nn.ParameterList(named.values())
    peers["PyTorch"] = steps.torch_step(twin, torch_loss)
    if compiled:
        peers["torch.compile"] = steps.torch_step(twin, torch.compile(torch_loss))

    step = steps.our_step(model.params, lambda: model.gradient(model.network, batch, shard))
    yield (result := race("precedent: training step", step, peers, 1.7))
    drawing = medians({"draw": lambda: examples.draw(shard.size, rng)})["draw"]
    share = drawing / (drawing + result.seconds)
    note = f"{share:.0%} of a whole step"
    yield Result("precedent: making a batch", drawing, "under 10%", share < 0.1, note=note)


def crowd(rows: int) -> pd.DataFrame:
    """One simulated site's walkers, replayed with fresh offsets so that about 100 are in view."""
    table, rng = site(1, "walkers", 60_000), np.random.default_rng(0)
    table = table[["time", "id", "x", "y"]].copy()
    table["time"] -= table.groupby("id")["time"].transform("min")
    step = np.hypot(*table.groupby("id")[["x", "y"]].diff().to_numpy().T)
    track, copies = pd.factorize(table["id"])[0], []
    for copy in range(rows // len(table) + 1):
        x, y = rng.normal(0, np.nanmean(step), (2, track.max() + 1))[:, track]
        late = (copy + rng.random(track.max() + 1)[track]) * len(table) // 100
        moved = {"x": table["x"] + x, "y": table["y"] + y, "time": table["time"] + late}
        copies.append(table.assign(**moved, id=track + copy * len(table)))
    return pd.concat(copies).sort_values("time", kind="stable")[:rows]


def search(table: pd.DataFrame, rows: int) -> float:
    """Seconds for the searches of later agents in a memory of so many rows, sorting included."""
    tracks = tmnlite.Tracks.from_frame(table[: int(1.1 * rows)])
    model = tmnlite.pretrained(OBSERVE, HORIZON).bind(describe(tracks))
    memory = model.new_memory()
    memory.write(model.with_history(tracks).earlier_rows())
    memory.new_scene()
    memory.catch_up()
    site = memory.sites[""]
    site.index = Index(site.index.width)
    site.index.forget(site.forgotten)
    later = model.grid(tmnlite.Tracks.from_frame(table[-150_000:]))
    seen = later.observed(later.windows(OBSERVE, 1)[:SEARCHES], 3).position
    velocity, nothing = (seen[:, -1] - seen[:, 0]) / 2, np.zeros(SEARCHES, np.int64)
    company = np.tile([*speeds(velocity).mean(axis=0), 1], (SEARCHES, 1))
    query = Asking(nothing, nothing + 1.0, nothing, nothing, seen[:, -1], velocity, company)
    began = time.perf_counter()
    found, _ = site.fetch(query, model.settings.precedents)
    seconds = time.perf_counter() - began
    assert (found.which >= 0).mean() > 0.9
    return seconds


def live_frames(table: pd.DataFrame) -> Iterator[Result]:
    now = table["time"].iloc[1_150_000]
    stream = tmnlite.pretrained(OBSERVE, HORIZON).stream(table[table["time"] < now])
    taken, agents = [], []
    for at, frame in table[table["time"].between(now, now + FRAMES)].groupby("time"):
        ids, positions = frame["id"].to_numpy(), frame[["x", "y"]].to_numpy()
        began = time.perf_counter()
        stream.update(at, ids, positions)
        taken.append(time.perf_counter() - began)
        agents.append(len(ids))
    usual, slowest = float(np.median(taken)), max(taken[1:])
    case, note = "live frame, a million rows", f"{np.median(agents):.0f} agents"
    yield Result(f"precedent: {case}", usual, "10 ms", usual <= 0.01, note=note)
    note = f"of {len(taken):,}; the first, which loads compiled code, took {taken[0]:.2g} s"
    yield Result(f"precedent: slowest {case}", slowest, "50 ms", slowest <= 0.05, note=note)
