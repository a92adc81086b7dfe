"""Lesson 11. Your own layer and your own forecaster.

The library's networks know no physics. This one knows a little: things keep turning as they have
been. We write the layer and its backward pass, let Hypothesis hunt for faults in both, and wrap it
in a forecaster that trains, scores and saves like any other. It uses only the names in docs/api.md,
and needs `pip install hypothesis`.
"""

from dataclasses import dataclass

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tmnlite
from tmnlite import check, layers
from tmnlite.check import strategies
from tmnlite.models import Forecaster, Observed, Paths, setting

# %% The layer
#
# It takes a velocity u and a rate of turn ω, and gives the way travelled after each step. R(θ) is
# the rotation by θ, and ⊥ a quarter turn to the left:
#
#     u_t   = R(ω t) u
#     way_t = u_1 + ... + u_t
#
# Backwards, the running sum is lesson 1's. Turning u_t a little further moves it along u_t⊥, and a
# rotation's transpose turns back:
#
#     du_t = dway_t + dway_(t+1) + ...
#     dω   = Σ t du_t · u_t⊥
#     du   = Σ R(-ω t) du_t


def left(v):
    return v[..., ::-1] * [-1, 1]


def turned(v, angle):
    return np.cos(angle)[..., None] * v + np.sin(angle)[..., None] * left(v)


class Arc:
    def __init__(self, steps):
        self.t = np.arange(1, steps + 1)

    def forward(self, u, omega):
        """u (n, 2) and omega (n, 1) give the way, (n, steps, 2)."""
        u_t = turned(u[:, None], omega * self.t)
        return u_t.cumsum(axis=1), (u_t, omega)

    def backward(self, dway, cache):
        u_t, omega = cache
        du_t = dway[:, ::-1].cumsum(axis=1)[:, ::-1]
        domega = np.sum(du_t * left(u_t), axis=2) @ self.t
        return turned(du_t, -omega * self.t).sum(axis=1), domega[:, None]


# %% The network
#
# Two affine layers look at the observed moves in the agent's frame (lesson 6), and pick u and ω. A
# network is only a layer made of layers: its backward pass calls theirs in reverse.


class Network:
    def __init__(self, params, moves, hidden, steps):
        self.first = layers.Affine(params.scope("first"), 2 * moves, hidden)
        self.second = layers.Affine(params.scope("second"), hidden, 3)
        self.tanh, self.arc = layers.Tanh(), Arc(steps)

    def forward(self, moves):
        s, first_cache = self.first.forward(moves.reshape(len(moves), -1))
        h, tanh_cache = self.tanh.forward(s)
        out, second_cache = self.second.forward(h)
        way, arc_cache = self.arc.forward(out[:, :2], 0.1 * out[:, 2:])
        return way, (first_cache, tanh_cache, second_cache, arc_cache)

    def backward(self, dway, cache):
        first_cache, tanh_cache, second_cache, arc_cache = cache
        du, domega = self.arc.backward(dway, arc_cache)
        dh = self.second.backward(np.hstack([du, 0.1 * domega]), second_cache)
        ds = self.tanh.backward(dh, tanh_cache)
        return self.first.backward(ds, first_cache).reshape(len(dway), -1, 2)


# %% The forecaster
#
# It needs a name and three methods. `measure` and `Settings` are optional. Batches, Adam,
# validation, checkpoints, `predict` and `stream` come with the base class.


class Turner(Forecaster):
    name = "turner"

    @dataclass(frozen=True)
    class Settings(Forecaster.Settings):
        hidden: int = setting(32, "the width of the hidden layer", 1, 1024)

    def measure(self, grid):
        """Facts about the training data. They are saved, as `self.statistics`."""
        moves = np.diff(grid.position, axis=0)[np.diff(grid.track) == 0]
        return {"speed": np.array(np.linalg.norm(moves, axis=1).mean())}

    def build(self, params):
        return Network(params, self.observe - 1, self.settings.hidden, self.horizon)

    def gradient(self, network, batch, shard):
        observed, truth = batch
        moves, axes = self.local(observed)
        way, cache = network.forward(moves)
        wanted = (truth.position - observed.position[:, -1:]) @ axes.mT / self.statistics["speed"]
        loss, loss_cache = layers.MeanDistance().forward(way - wanted)
        network.backward(layers.MeanDistance().backward(1.0, loss_cache), cache)
        return loss

    def forecast(self, observed, recall=None, rng=None):
        moves, axes = self.local(observed)
        way, _ = self.network.forward(moves)
        return Paths(observed.position[:, -1:] + way @ axes * self.statistics["speed"])

    def local(self, observed):
        """The observed moves in each agent's frame, and its axes."""
        moves = np.diff(observed.position, axis=1) / self.statistics["speed"]
        no_last = np.zeros((len(moves), 2, 2))
        axes, _ = layers.UprightFrames(softness=0.1).forward(moves.mean(axis=1), no_last)
        return moves @ axes.mT, axes


# %% Train, score, save and load
#
# The data: 300 skaters on noisy circles, each in a scene of its own.

rng = np.random.default_rng(0)
velocity = turned(rng.uniform(0.5, 1.5, (300, 1)) * [1, 0], rng.uniform(0, 2 * np.pi, 300))
circles, _ = Arc(30).forward(velocity, rng.uniform(-0.2, 0.2, (300, 1)))
positions = (circles + rng.normal(0, 0.05, circles.shape))[:, :, None]  # (scene, time, agent, 2)
train, test = tmnlite.Tracks.from_arrays(positions).split(0.8)

check.model(Turner(observe=10, horizon=12), train)  # the whole gradient, the loss's included
Turner(observe=10, horizon=12, hidden=24).fit(train, progress=False).save("turner.npz")
model = tmnlite.load("turner.npz", Turner)  # a file holds no code, so name the class
scores = tmnlite.evaluate(model, test)
print(scores)
assert scores["ade"] < scores["baselines"]["constant_velocity"]["ade"] / 3
scores.plot("11_your_own.png")

# %% Properties
#
# State what must hold for every input, and Hypothesis picks the inputs, awkward ones first: a
# single row, a single step, sizes that happen to be equal. It shrinks a failure to a small case.
# In a test file, pytest would call these for you.

quick = settings(max_examples=30, derandomize=True, deadline=None, database=None)
sizes, seeds = st.integers(1, 5), st.integers(0, 2**32)


@quick
@given(sizes, sizes, seeds)
def test_the_layers_gradient(n, steps, seed):
    rng = np.random.default_rng(seed)
    check.layer(Arc(steps), rng.normal(size=(n, 2)), rng.normal(size=(n, 1)))


@quick
@given(sizes, sizes, sizes, sizes, seeds)
def test_the_networks_gradient(n, moves, hidden, steps, seed):
    params = layers.Parameters(seed, np.float64)
    network = Network(params, moves, hidden, steps)
    check.layer(network, np.random.default_rng(seed).normal(size=(n, moves, 2)), params=params)


def assert_symmetric(model, past):
    def forecast(past):
        n = len(past)
        return model.forecast(Observed(past, np.full(n, model.observe), np.zeros(n, int))).position

    # The tolerance is for a network in float32.
    check.equivariance(forecast, {"past": (past, "point")}, "point", tolerance=1e-4)


@quick
@given(strategies.scenes(steps=model.observe))
def test_forecasts_turn_and_move_with_the_scene(scene):
    assert_symmetric(model, scene.position)


print()
for test_one in (
    test_the_layers_gradient,
    test_the_networks_gradient,
    test_forecasts_turn_and_move_with_the_scene,
):
    test_one()
    print(f"{test_one.__name__}: passed")

# %% A planted bug
#
# A test is only as good as its inputs. Take the axes from an angle, as the LoCS paper does. Random
# walks made from a hundred seeds find nothing wrong, since none ever stands exactly still. The
# scenes of `strategies` are drawn number by number, with zeros and ties, and they shrink.


class ByAngle(Turner):
    def local(self, observed):
        moves = np.diff(observed.position, axis=1) / self.statistics["speed"]
        x, y = moves.mean(axis=1).T
        ahead = turned(np.array([1.0, 0]), np.arctan2(y, x))
        axes = np.stack([ahead, left(ahead)], axis=1)
        return moves @ axes.mT, axes


faulty = tmnlite.load("turner.npz", ByAngle)
for seed in range(100):
    assert_symmetric(faulty, np.random.default_rng(seed).normal(size=(3, 10, 2)).cumsum(axis=1))
print("\nWith axes from an angle, 100 random scenes pass.")


@quick
@given(strategies.scenes(steps=model.observe))
def test_the_faulty_model(scene):
    tried.append(scene)
    assert_symmetric(faulty, scene.position)


tried = []
try:
    test_the_faulty_model()
except AssertionError as error:
    print(f"A drawn one does not:\n{error}\nIt shrank to agents at\n{tried[-1].position[:, -1]}")
    print(f"whose greatest speed is {abs(tried[-1].velocity).max():g}.")
else:
    raise AssertionError("the bug was not found")

# Try: plant a bug. Drop the minus in `turned(du_t, -omega * self.t)`, and see which test finds it
# and with how small a case. Would the scores alone have told you?
