"""Lesson 15. Changing a paper.

You have an idea for one part of a model. The work is the same every time:

    1. write the part, and derive its backward pass
    2. check its gradient, alone and in the whole model
    3. check that the model's symmetry has survived
    4. compare it with the original, on the same data, over several seeds

We do it once for each paper. docs/parts.md says which parts can be replaced, and their shapes. This
takes about two minutes, and needs Hypothesis. With `--quick` it trains too briefly to compare.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from hypothesis import given, settings

import tmnlite
from tmnlite import check, layers
from tmnlite.check import strategies
from tmnlite.data.simulators import simulate

QUICK = "--quick" in sys.argv
rng = np.random.default_rng(0)
often = settings(max_examples=30, derandomize=True, deadline=None, database=None)


# %% The TMN: look for what is near
#
# The paper scores a node with a small network, which must learn to compare (lesson 5). Our idea is
# to build the comparison in. Make a key from the node and a query from the decoder's state, and
# prefer the nodes whose keys are nearest:
#
#     gap_j = M_j Wk - h Wq           m_j = -½ |gap_j|²
#
# Backwards, the slope of ½ |gap|² is gap. The query was taken from every key, so it gets minus
# their sum. The rest is lesson 1's product, twice:
#
#     dgap_j = -dm_j gap_j            dquery = -Σ_j dgap_j


class Nearest:
    def __init__(self, params, hidden, nodes, width):
        self.Wk = params.uniform("Wk", (hidden, width), hidden)
        self.Wq = params.uniform("Wq", (hidden, width), hidden)

    def forward(self, M, h):
        """M (rows, N, k) and h (rows, k) give m (rows, N)."""
        gap = M @ self.Wk.value - (h @ self.Wq.value)[:, None]
        return -np.sum(gap**2, axis=2) / 2, (M, h, gap)

    def backward(self, dm, cache):
        M, h, gap = cache
        dgap = -dm[..., None] * gap
        dquery = -dgap.sum(axis=1)
        self.Wk.grad += np.tensordot(M, dgap, ([0, 1], [0, 1]))
        self.Wq.grad += h.T @ dquery
        return dgap @ self.Wk.value.T, dquery @ self.Wq.value.T


# Give every axis a length of its own, so that a sum over the wrong one cannot pass.
params = layers.Parameters(dtype=np.float64)
score = Nearest(params, hidden=4, nodes=3, width=2)
check.layer(score, rng.normal(size=(5, 3, 4)), rng.normal(size=(5, 4)), params=params)


def tmn(**parts):
    sizes = {"hidden": 24, "points": 4, "slots": 16, "levels": 5}
    return tmnlite.TMN(6, 6, memory="always", parts=parts, **sizes)


streams = [simulate("streams", 300 if QUICK else 6000, seed, streams=4)[0] for seed in (0, 1)]
check.model(tmn(score=Nearest), streams[0])
print("The new score's gradient is right, alone and in the TMN.")


# %% LoCS: heed some neighbours more
#
# The paper takes the mean of a node's messages x_e, so one that matters is diluted by those that do
# not. Our idea is to weigh them, with a softmax over each node's own edges:
#
#     s_e = x_e · v           α_e = exp(s_e) / Σ exp(s)           y_i = Σ α_e x_e
#
# Backwards it is lesson 5's read. There, a score's gradient was α (dα - Σ α dα). Here dα_e is
# dy_i · x_e, so the sum is just dy_i · y_i. And x is both scored and summed, so it gets two terms:
#
#     ds_e = α_e dy_i · (x_e - y_i)           dx_e = α_e dy_i + ds_e v           dv = Σ ds_e x_e


class Heed:
    def __init__(self, params, width):
        self.v = params.add("v", np.zeros(width))  # so it starts as the paper's mean

    def forward(self, x, graph):
        """x (edges, H) gives y (nodes, H). A node with no edges gets zero."""
        s, i = x @ self.v.value, graph.receiver
        highest = np.full(graph.nodes, -np.inf, s.dtype)
        np.maximum.at(highest, i, s)
        weight = np.exp(s - highest[i])
        alpha = (weight / np.bincount(i, weight)[i])[:, None].astype(x.dtype)
        y = np.zeros((graph.nodes, x.shape[1]), x.dtype)
        np.add.at(y, i, alpha * x)
        return y, (x, i, alpha, y)

    def backward(self, dy, cache):
        x, i, alpha, y = cache
        ds = np.sum(alpha * dy[i] * (x - y[i]), axis=1)
        self.v.grad += ds @ x
        return alpha * dy[i] + ds[:, None] * self.v.value


# Graphs have corners that a random one seldom shows: no edges, a node with none, a node with one.
# And v = 0 would hide the second term of dx, so give it other values first.


@often
@given(strategies.graphs(agents=4))
def test_heeds_gradient(edges):
    params, graph = layers.Parameters(dtype=np.float64), layers.Graph(4, *edges)
    part, x = Heed(params, width=3), np.random.default_rng(0).normal(size=(graph.edges, 3))
    mean, _ = layers.IncomingMean().forward(x, np.ones(graph.edges), graph)
    np.testing.assert_allclose(part.forward(x, graph)[0], mean, atol=1e-12)
    part.v.value[:] = [1, -2, 0.5]
    rivals = np.bincount(graph.receiver).max(initial=0) > 1  # without any, v has no effect
    check.layer(part, x, graph, params=params if rivals else None)


def locs(**parts):
    return tmnlite.LoCS(10, 10, hidden=16, holdout=0, parts=parts)


particles = [simulate("particles", 6 if QUICK else 100, seed)[0] for seed in (0, 1)]
test_heeds_gradient()
check.model(locs(aggregate=Heed), particles[0], batch=1)
print("The new aggregate's gradient is right, alone and in LoCS.")

# %% Is it still symmetric?
#
# The part sees only messages, which are in local frames, so turning and moving are safe. What it
# could break is renaming, by depending on the order of the edges. Test the trained model, as users
# will meet it: saved, and loaded again. A file holds no code, so name the parts.

changed = locs(aggregate=Heed).set_params(dtype="float64")  # float32's rounding would hide a fault
changed.fit(particles[0], epochs=1, out="heed.npz", progress=False)
model = tmnlite.load("heed.npz", parts={"aggregate": Heed})
assert all(w.value.any() for w in model.params.weights.values())  # a layer of zeros is symmetric


@often
@given(strategies.scenes(steps=10), strategies.transforms())
def test_forecasts_turn_move_and_are_renamed(scene, transform):
    def forecast(p, u):
        seen = tmnlite.models.Observed(p, np.full(len(p), 10), np.zeros(len(p), int), u)
        return model.forecast(seen).position

    inputs = {"p": (scene.position, "point"), "u": (scene.velocity, "vector")}
    check.equivariance(forecast, inputs, "point", under=transform)


test_forecasts_turn_move_and_are_renamed()
print("Its forecasts still turn, move and are renamed with the scene.")

# The TMN has no such symmetry to lose, as it is meant to learn the map. It saves in the same way.
changed = tmn(score=Nearest).fit(streams[0], epochs=1, out="nearest.npz", progress=False)
again = tmnlite.load("nearest.npz", parts={"score": Nearest})
assert tmnlite.evaluate(again, streams[1])["ade"] == tmnlite.evaluate(changed, streams[1])["ade"]

# %% Is it better?
#
# One run of each would say nothing: seeds alone can differ by more than the idea does. Give both
# the same data, steps and seeds, and look at every run, with constant velocity beside them.

trials = {
    "the TMN on 4 streams": ({"the paper's": tmn(), "nearest": tmn(score=Nearest)}, streams),
    "LoCS on particles": ({"the paper's": locs(), "heed": locs(aggregate=Heed)}, particles),
}
seeds, epochs = (1, 1) if QUICK else (3, 2)
figure, panels = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for axes, (title, (rivals, data)) in zip(panels, trials.items(), strict=True):
    runs = tmnlite.compare(rivals, *data, seeds=seeds, epochs=epochs)
    straight = runs[0]["baselines"]["constant_velocity"]["ade"]
    print(f"\nADE of {title}, for each seed. Constant velocity has {straight:.3f}.")
    for n, label in enumerate(rivals):
        errors = [run["ade"] for run in runs if run["model"] == label]
        print(f"  {label:12}" + "".join(f"{error:8.3f}" for error in errors))
        axes.plot([n] * seeds, errors, "o", color="#0072B2", fillstyle="none")
        assert QUICK or max(errors) < straight
    axes.axhline(straight, color="grey", linestyle=":", label="constant velocity")
    axes.set(title=title, ylabel="ADE of each seed", xlim=(-0.5, 1.5), ylim=(0, 1.15 * straight))
    axes.set_xticks([0, 1], rivals)
    axes.legend(loc="upper center")
figure.savefig("15_change_a_paper.png")

# Neither idea wins here: in both trials the two ranges overlap, and a lucky pair of runs could
# have shown a gain. That is the usual result, and it is worth having. Before giving an idea
# up, ask whether the data could have shown it. A particle has only two neighbours, so there is
# little for a mean to dilute. And tune on other data than that which gives the final score.

# Try: write an aggregate that takes the greatest message in each unit. What is its backward pass
# where two messages tie, and why must it not just pick the first?
