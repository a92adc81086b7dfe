"""Lesson 10. Training LoCS, and watching it infer who pushes whom.

Lessons 6 to 8 are the parts. At each step, for each edge j -> i:

    a         = how i sees j, in i's own frame                              lesson 6
    g         = the filtered a, after a round of messages                   lesson 7
    prior     = head(an LSTM over the edge's past g)                        lesson 2
    posterior = head(that, and an LSTM over its future g)
    z         = softmax((posterior + Gumbel noise) / τ)                     lesson 8
    x_i'      = x_i + Q_i decoder(the mean of z · message(a))               lessons 7 and 6

    loss      = nll(x') + ½ KL(posterior ‖ prior) + ½ KL(posterior ‖ a fixed, sparse prior)

Type 0 sends nothing, and the fixed prior favours it. So an edge has a price, and is bought only
where its message explains the motion. A forecast cannot see the future, so it uses the prior.

Read plain/locs.py first: it is the paper's network, forwards and backwards, in plain NumPy. Here we
train the library's, which adds smooth features, a GRU (lesson 13) and whole forecasts in the loss.
"""

import matplotlib.pyplot as plt
import numpy as np

import tmnlite
from tmnlite import check
from tmnlite.data.simulators import simulate
from tmnlite.models import Observed

# %% The data
#
# Particles 0 and 1 move in straight lines, and push particle 2 away when within a distance of 1.
# The simulator also tells us when each push happened. The model never sees that.

train = tmnlite.Tracks.from_frame(simulate("particles", count=100, seed=0)[0])
table, true_edges = simulate("particles", count=50, seed=1)
test = tmnlite.Tracks.from_frame(table)

# %% Check, train and score
#
# Lesson 1's check does not care how long the chain is. Here it runs through every step of a
# forecast, and through the frames, which are made from the network's own velocities.

model = tmnlite.LoCS(observe=10, horizon=15)
check.model(model, train, batch=1)
print("The gradient of every weight agrees with finite differences.\n")

model.fit(train, epochs=2)
scores = tmnlite.evaluate(model, test, edges=true_edges)
print(scores)
assert scores["ade"] < scores["baselines"]["constant_velocity"]["ade"] / 2
assert scores["edge_f1_causal"] > 0.7

# Lesson 6's proof holds for any weights. What is left here is float32's rounding.
states = table[table["time"] < 10].sort_values(["scene", "id", "time"])[["x", "y", "vx", "vy"]]
p, u = np.split(states.to_numpy().reshape(-1, 10, 4)[:3], 2, axis=2)  # the first scene


def forecast(p, u):
    return model.forecast(Observed(p, np.full(3, 10), np.zeros(3, int), u)).position


inputs = {"p": (p, "point"), "u": (u, "vector")}
error = check.equivariance(forecast, inputs, "point", tolerance=1e-4)
print(f"Turning, moving and renaming the scene changes the forecast by {error:.0e}.")

# %% The edges over time
#
# `infer_edges` gives the posterior's most likely type for each edge and step. The simulator files a
# push under the step that it led to, so we move the truth back by one, to the step that caused it.

edges = model.infer_edges(test)
edges["on"] = np.where(edges["type"] == 1, edges["probability"], 1 - edges["probability"])
keys = ["scene", "time", "sender", "receiver"]
pushes = true_edges.assign(time=true_edges["time"] - 1).set_index(keys).index
edges["true"] = edges.set_index(keys).index.isin(pushes)

pushed = true_edges["scene"].value_counts(sort=False).sort_values(kind="stable")
scene = pushed.index[len(pushed) // 2]  # one with a middling number of pushes
print(f"\nScene {scene}, a mark for each step: # is an edge")
for (sender, receiver), pair in edges[edges["scene"] == scene].groupby(["sender", "receiver"]):
    for name, on in [(f"{sender} -> {receiver} true", pair["true"]), ("inferred", pair["type"])]:
        print(f"{name:>12}  {''.join('#' if one else '.' for one in on)}")

# The rule that it has found: the chance of an edge into particle 2, by distance.
place = table.set_index(["scene", "time", "id"])[["x", "y"]]
ends = [place.loc[edges.set_index([*keys[:2], end]).index].to_numpy() for end in keys[2:]]
edges["distance"] = np.linalg.norm(ends[0] - ends[1], axis=1)

figure, (over_time, by_distance) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
into_2 = edges[edges["receiver"] == 2]
for sender, colour, dashes in [(0, "#0072B2", "-"), (1, "#D55E00", "--")]:
    pair = into_2[(into_2["scene"] == scene) & (into_2["sender"] == sender)]
    over_time.plot(pair["time"], pair["on"], dashes, color=colour, label=f"{sender} → 2, inferred")
    over_time.fill_between(
        pair["time"], pair["true"], step="mid", color=colour, alpha=0.15, label="and true"
    )
for label, part, marks in [
    ("into particle 2", into_2, "o-"),
    ("into 0 and 1", edges.drop(into_2.index), "s--"),
]:
    part = part[part["distance"] < 2.5]
    by_distance.plot(part["on"].groupby(part["distance"].round(1)).mean(), marks, label=label)
by_distance.axvline(1, color="grey", linestyle=":", label="the true reach")
over_time.set(xlabel="step", ylabel="probability of an edge", title=f"scene {scene}")
by_distance.set(xlabel="distance", ylabel="mean probability", title="all the test scenes")
over_time.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=4, frameon=False)
by_distance.legend()
figure.savefig("10_train_locs.png")

# And the forecast of that scene, from its tenth step.
alone = tmnlite.Tracks.from_frame(table[table["scene"] == scene])
model.predict(alone, at=9).plot("10_forecast.png", truth=alone)

# Try: in plain/locs.py, give every agent the world's axes, with θ = 0. Does its gradient still
# check? And what happens to its loss when the scene is turned?
