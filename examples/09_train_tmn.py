"""Lesson 9. Training a TMN, and looking inside its memory.

Lessons 2 to 5 are the parts, and plain/tmn.py puts them together in plain NumPy: read that first.
Here we train the library's model. Its decoder has an LSTM of its own, and gives changes of velocity
in the agent's axes. docs/tmn.md has the reasons.

The paper compares the tree with a flat memory (`dmn`): one row of slots, all of which an LSTM
updates at every write. We train both, and open them up as its figures 9 and 11 to 14 do.
"""

import matplotlib.pyplot as plt
import numpy as np

import tmnlite
from tmnlite import plots
from tmnlite.data.simulators import simulate

BLUE, RED = "#0072B2", "#D55E00"

# %% Three models
#
# An airport's runway is used from the east or from the west, for about 150 flights at a time. The
# first half of an arrival does not show which, but the flights that have just ended do. We keep
# every third point, and a small network, so that this trains in seconds.

POINTS, OBSERVE, SLOTS = 17, 9, 16
table = simulate("airport", count=2000)[0]
table = table[table.groupby("id").cumcount() % 3 == 0]
table["time"] -= table["time"] % 45
train, test = tmnlite.Tracks.from_frame(table).split(0.7)
test = test.select(np.diff(test.start)[test.agent] == POINTS)  # without those that the split cut

remember = {"memory": "always", "slots": SLOTS}  # by default, validation decides if memory is kept
models, ade = {}, {}
for name, settings in {"lstm": {}, "tmn": remember | {"levels": 3}, "dmn": remember}.items():
    model = tmnlite.models.create(
        name, observe=OBSERVE, horizon=POINTS - OBSERVE, hidden=24, batch=48, **settings
    )
    models[name] = model.fit(train, epochs=3)
    scores = tmnlite.evaluate(model, test, history=train)
    ade[name] = scores["ade"]
ade["constant velocity"] = scores["baselines"]["constant_velocity"]["ade"]
for name, error in ade.items():
    print(f"{name:18} ADE {error:5.2f} km")
assert ade["tmn"] < ade["lstm"] / 2

# %% What a leaf holds (the paper's figure 9)

flights = test.position.reshape(-1, POINTS, 3)  # in the order in which they end
runway = np.where(flights[:, 0, 2] > 1, -flights[:, -2, 0], flights[:, 1, 0]) > 0  # rolling east?


def nodes(model, flights):
    """What can be read after each of these writes: (nodes, flights, k)."""
    return model.memory_states(flights)[1]


tmn, dmn = models["tmn"], models["dmn"]
leaves, _ = tmn.memory_states(flights)
agreement = np.corrcoef(runway, leaves.T)[0, 1:]
unit = abs(agreement).argmax()
print(f"\nUnit {unit} of a leaf has a correlation of {agreement[unit]:.2f} with the runway in use.")

change = np.flatnonzero(np.diff(runway))[-1] + 1  # the first flight after the weather turned
held = np.arange(change - SLOTS // 2, change + SLOTS // 2)
figure, panels = plt.subplot_mosaic("AAB;CCD", figsize=(12, 7.5), layout="constrained")
activation = leaves[held, unit]
high = activation > activation.mean()
for chosen, colour, dashes, label in [(high, RED, "-", "peaks"), (~high, BLUE, "--", "valleys")]:
    panels["A"].bar((held - held[-1])[chosen], activation[chosen], color=colour)
    panels["B"].plot(*flights[held[chosen], :, :2].T, dashes, color=colour, linewidth=1)
    panels["B"].plot([], [], dashes, color=colour, label=label)
panels["A"].set(xlabel="slot, in writes before now", ylabel=f"unit {unit} of h")
panels["A"].set_title("the leaves, just after the runway has changed")
panels["B"].set(xlabel="x (km)", ylabel="y (km)", title="their flights", xlim=(-25, 25))
panels["B"].set(ylim=(-25, 25), aspect="equal")
panels["B"].legend()

# %% How far back does each memory look?
#
# The paper argues from pictures that a flat memory is ruled by its latest writes, and the root of a
# tree is not. We can measure it. Mirror one remembered flight, as if it had used the other runway,
# and see how far the state moves.


def influence(model, part):
    """For each age, its share of the movement of these nodes."""
    moved = np.zeros(SLOTS)
    for run in flights[: 12 * 2 * SLOTS].reshape(12, 2 * SLOTS, POINTS, 3):
        state = nodes(model, run)[part, -1]
        for age in range(SLOTS):
            other = run.copy()
            other[-1 - age, :, 0] *= -1
            moved[age] += np.linalg.norm(nodes(model, other)[part, -1] - state)
    return moved / moved.sum()


print("\nThe share of influence that the newest quarter of the flights has")
newest = {}
for model, part, label, marks, colour in [
    (tmn, slice(1), "the tree's root", "o", BLUE),
    (dmn, slice(None), "the flat memory", "s", RED),
]:
    frozen = model.get_params() | {"learning_rate": 0}  # so it keeps its first weights
    untrained = tmnlite.models.create(model.name, **frozen).fit(train, minutes=0.001)
    for state, one, dashes in [("untrained", untrained, ":"), ("trained", model, "-")]:
        share = influence(one, part)
        newest[model.name, state] = share[: SLOTS // 4].sum()
        print(f"  {label}, {state:10}{newest[model.name, state]:5.0%}")
        panels["C"].plot(share, marks + dashes, color=colour, ms=4, label=f"{label}, {state}")
assert newest["tmn", "untrained"] < 0.35 < 0.5 < newest["dmn", "untrained"]
assert min(newest["tmn", "trained"], newest["dmn", "trained"]) > 0.5

# Before training the paper is right: the tree hears all ages alike, as lesson 3 found, and the flat
# memory does not. After training both listen to the newest flights, since at this airport those
# tell the weather best. So the tree's shape decides what is easy to learn, and the data decides
# what is learnt. With longer training the flat one does as well, though in a run this short it
# sometimes fails to find the runway. This task needs no long memory. Lesson 14 has one that does.

panels["C"].set(xlabel="age of the mirrored flight, in writes", ylabel="share of influence")
panels["C"].set(title="what each memory responds to", ylim=(0, None))
panels["C"].legend()

# %% The same input, in two weathers (figure 14)
#
# The paper finds that like inputs give unlike activations in the flat memory, and counts that as a
# fault. Here it is the whole point, for both: what is remembered must change the forecast.

arrival = change + np.flatnonzero(flights[change:, 0, 2] > 1)[0]
seen = test.select(np.isin(np.arange(len(test.time)), test.start[arrival] + np.arange(OBSERVE)))
panels["D"].plot(*flights[arrival, :OBSERVE, :2].T, "k", label="observed")
for before, colour in [(change - SLOTS, BLUE), (change, RED)]:
    history = test.select((before <= test.agent) & (test.agent < before + SLOTS))
    for name, dashes in [("tmn", "-"), ("dmn", ":")]:
        path = models[name].predict(seen, history=history).position[0]
        path = np.vstack([flights[arrival, OBSERVE - 1], path])
        assert (path[:, 0].mean() < 0) == runway[before]  # to roll east, swing out to the west
        label = f"{name}, after {'east' if runway[before] else 'west'}bound flights"
        panels["D"].plot(*path[:, :2].T, dashes, color=colour, label=label)
panels["D"].set(xlabel="x (km)", ylabel="y (km)", title="one arrival, two memories")
panels["D"].set_aspect("equal", adjustable="datalim")
panels["D"].legend(fontsize=8)
figure.savefig("09_train_tmn.png")

# %% Moments with like activations (figures 11 to 13)
#
# Take one moment, and find the two others, well apart, at which a cell's activations are most like
# it. Then look at the last ten flights that were written before each. A leaf matches on its own
# flight alone. For the other two, see what the flights have in common: the runway.

cells = {
    "the newest leaf": leaves,
    "the tree's root": nodes(tmn, flights)[0],
    "the flat memory's mean slot": nodes(dmn, flights).mean(axis=0),
}
figure, rows = plt.subplots(3, 4, figsize=(13, 8), width_ratios=[2, 1, 1, 1], layout="constrained")
for (label, states), (pattern, *maps) in zip(cells.items(), rows, strict=True):
    moment = change + 2 * SLOTS
    likeness = np.corrcoef(states - states.mean(axis=0))[moment]
    likeness[:SLOTS] = -1
    pattern.plot(states[SLOTS::8].T, color="lightgrey", linewidth=0.5)
    pattern.set(title=label, xlabel="unit", ylabel="activation")
    for axes, colour, dashes in zip(maps, [RED, BLUE, "#009E73"], ["-", "--", ":"], strict=True):
        pattern.plot(states[moment], dashes, color=colour, label=f"write {moment}")
        for age in range(9, -1, -1):
            axes.plot(*flights[moment - age, :, :2].T, color=str(age / 11), linewidth=2 - age / 7)
        axes.set(xlim=(-35, 35), ylim=(-35, 35), aspect="equal", xlabel="x (km)", ylabel="y (km)")
        axes.set_title(f"write {moment}", color=colour)
        likeness[max(moment - 2 * SLOTS, 0) : moment + 2 * SLOTS] = -1
        moment = likeness.argmax()
    pattern.margins(y=0.2)
    pattern.legend(loc="upper center", ncols=3, fontsize=8)
figure.suptitle("Like activations, and the ten flights before them: black is the newest")
figure.savefig("09_activations.png")

# %% What a forecast reads
#
# This figure works for any TMN of yours: `tmnlite predict ... --attention-plot FILE.png`.

flight = change + 6 + np.flatnonzero(flights[change + 6 :, 0, 2] > 1)[0]
at = test.time[test.start[flight] + OBSERVE - 1]
plots.plot_attention(tmn, test, "09_attention.png", at=at, agent=test.ids[flight], unit="km")

# Try: delete the arrivals from the history in figure 14's experiment. Do departures alone tell the
# model which way to land?
