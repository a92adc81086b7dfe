"""Lesson 16. Scoring only those who stay.

The field's benchmarks cut tracks into windows, and keep those with a whole future. But whether an
agent stays in view depends on where it goes, which is the very thing to be forecast. So the rule
tells the model part of the answer: near an exit, everyone in a kept window stops or turns
back. A model learns that, the benchmark rewards it, and in use it is wrong about most people.
"""

import matplotlib.pyplot as plt
import numpy as np

import tmnlite

rng = np.random.default_rng(0)
OBSERVE, HORIZON, DOOR, STEPS = 4, 12, 20, 50
AHEAD = np.arange(1, HORIZON + 1)

# %% A corridor
#
# A camera sees it from x = 0 to the door. One walker in five stops a little short of the door, to
# read a notice. Being a simulation, it also knows where the others went once they were outside.


def corridor(walkers):
    """x, (walkers, STEPS), and whether each is in view."""
    x = rng.uniform(0.8, 1.2, (walkers, 1)) * (np.arange(STEPS) + rng.random((walkers, 1)))
    reads, notice = rng.random((walkers, 1)) < 0.2, rng.uniform(14, 18, (walkers, 1))
    x = np.where(reads, np.minimum(x, notice), x) + rng.normal(0, 0.02, x.shape)
    return x, (x < DOOR) & (np.arange(STEPS) < 32)  # the readers leave by a side door


def windows(x, in_view):
    """Every moment with a whole past: place, speed, the way ahead, and which of it was seen."""
    now = np.arange(OBSERVE - 1, STEPS - HORIZON)
    kept, later = in_view[:, now + 1], now[:, None] + AHEAD
    way = x[:, later] - x[:, now, None]
    return x[:, now][kept], (x[:, now] - x[:, now - 1])[kept], way[kept], in_view[:, later][kept]


# %% Three ways to count
#
# Each is a mask on the errors. For each step ahead, take the mean over the windows that count; then
# the mean over the steps.

MASKS = {
    "whole windows": lambda seen: seen & seen.all(axis=1, keepdims=True),  # the field's ADE
    "in view": lambda seen: seen,  # every step that was measured
    "everyone": lambda seen: seen | True,  # what we want, and only a simulation knows
}


def score(forecast, way, mask):
    return np.mean(np.sum(mask * abs(forecast - way), axis=0) / mask.sum(axis=0))


# %% Two models, alike but for their mask
#
# The model is a table: for each metre of corridor and each step ahead, the way as a multiple of the
# speed. The median has the least mean distance. In a network the mask multiplies the loss, and so
# its gradient: dforecast = mask sign(forecast - way). A step that nobody saw pulls on nothing.


def fit(place, speed, way, mask):
    table = np.tile(AHEAD, (DOOR + 1, 1)).astype(float)  # with no data, constant velocity
    for metre, step in np.ndindex(table.shape):
        chosen = (place.astype(int) == metre) & (speed > 0.5) & mask[:, step]
        if chosen.any():
            table[metre, step] = np.median(way[chosen, step] / speed[chosen])
    return lambda place, speed: table[place.astype(int)] * speed[:, None] * (speed[:, None] > 0.5)


*train, train_seen = windows(*corridor(2000))
models = {"constant velocity": lambda place, speed: speed[:, None] * AHEAD} | {
    f"learnt from {name}": fit(*train, MASKS[name](train_seen))
    for name in ("whole windows", "in view")
}

x, in_view = corridor(300)
place, speed, way, seen = windows(x, in_view)
print(f"{seen.all(axis=1).mean():.0%} of the windows are whole. The mean distance, counting:")
print(f"{'':28}" + "".join(f"{name:>15}" for name in MASKS))
scores = {}
for name, model in models.items():
    scores[name] = [score(model(place, speed), way, mask(seen)) for mask in MASKS.values()]
    print(f"  {name:26}" + "".join(f"{error:15.2f}" for error in scores[name]))
straight, stayers, masked = scores.values()
assert stayers[0] < masked[0] < straight[0]  # the benchmark's order
assert masked[1] < stayers[1] and straight[2] < masked[2] < stayers[2]

# The model that learnt from whole windows wins the benchmark. It stops everyone at the notice,
# where four in five walk on, and so it loses once every measured step is counted.
#
# But look at the last column: both lose to constant velocity. Twelve steps on, only the readers are
# still in view, so the masked model follows the crowd as far as the door and then jumps back to the
# notice. No score can reward what nobody measured. A path learnt from a camera means "if still in
# view", and needs the chance of that beside it.

# %% In the library
#
# `evaluate` gives both: `ade` as the field defines it, and `in_view`. A forecast of `precedent` has
# `present`, the chance of being still in view, to be read before its path.

positions = np.where(in_view[..., None], np.stack([x, 0 * x], axis=2), np.nan)
tracks = tmnlite.Tracks.from_arrays(positions[:, :, None])  # a scene for each walker
result = tmnlite.evaluate(tmnlite.pretrained(OBSERVE, HORIZON), tracks)
coasting = result["baselines"]["constant_velocity"]
for name, one in {"evaluate: constant velocity": coasting, "evaluate: pretrained": result}.items():
    print(f"{name:28}{one['ade']:15.2f}{one['in_view']['ade']:15.2f}")
np.testing.assert_allclose([coasting["ade"], coasting["in_view"]["ade"]], straight[:2], rtol=1e-6)

# %% The figure

plt.style.use("tableau-colorblind10")
figure, (paths, bars) = plt.subplots(1, 2, figsize=(12, 4.4), layout="constrained")
START = 12.5
near = np.flatnonzero((abs(place - START) < 0.5) & (speed > 0.5))[:60]
for n in near:
    whole = seen[n].all()
    paths.plot(AHEAD, place[n] + way[n], color="k" if whole else "lightgrey", linewidth=0.6)
paths.plot([], color="k", linewidth=0.6, label="true, and a whole window")
paths.plot([], color="lightgrey", label="true, and left out")
for n, ((name, model), marks) in enumerate(zip(models.items(), ["^:", "s--", "o-"], strict=True)):
    forecast = START + model(np.array([START]), np.ones(1))[0]
    paths.plot(AHEAD, forecast, marks, color=f"C{[2, 1, 0][n]}", linewidth=2, label=name)
    bars.bar(np.arange(3) + (n - 1) / 4, scores[name], 0.25, color=f"C{[2, 1, 0][n]}", label=name)
paths.axhline(DOOR, color="grey", linestyle=":", label="the door")
paths.set(xlabel="steps ahead", ylabel="x", title=f"walkers at x = {START}")
bars.set(ylabel="mean distance", title="the winner depends on who is counted")
bars.set_xticks(range(3), MASKS)
paths.legend(fontsize=8)
bars.legend(fontsize=8, loc="upper center")
bars.margins(y=0.25)
figure.savefig("16_who_stays.png")

# Try: let tracks break off at random, whatever the walker does, and move the door out of reach. Do
# the three ways to count still disagree?
