"""Lesson 14. The TMN's claim: a long memory.

The paper says that a tree remembers further back than a flat memory. Lesson 9's airport cannot
show that, since the newest flight tells all. Here tracks leave a centre along one of K streams, one
at a time, and half way they bend left or right. Each stream keeps to its side for about twenty of
its own tracks. So the answer is in the last track of the same stream. That lies about K writes
back, and must be found by its content.

This takes about two minutes. With `--quick` it trains only the first model, on 4 streams.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import tmnlite
from tmnlite.data.simulators import simulate

QUICK = "--quick" in sys.argv
EPOCHS = {4: 3} if QUICK else {4: 3, 12: 6}  # for each number of streams
SLOTS = 32

train = {K: simulate("streams", 6000, seed=0, streams=K)[0] for K in EPOCHS}
test = {K: simulate("streams", 3000, seed=1, streams=K)[0] for K in EPOCHS}


def lags(K):
    """For each test track, how many tracks back the last one of its stream lies; 0 if none does."""
    x, y = test[K].groupby("id").nth(5)[["x", "y"]].to_numpy().T
    stream, lag = np.round(np.arctan2(y, x) / (2 * np.pi) * K) % K, np.zeros(len(x), int)
    for s in range(K):
        tracks = np.flatnonzero(stream == s)
        lag[tracks[1:]] = np.diff(tracks)
    return lag


# %% The rivals
#
# The first three share their encoder, decoder, widths, data and training, and differ in what is
# read. The paper reads the top 4 levels of its tree. With 32 slots, 6 levels take in the leaves.
# `precedent` (lesson 12) does not learn where to look: it searches by place and velocity.
#
# Each learns 4 streams first, and then goes on to 12. We will see why.

shared = {"observe": 6, "horizon": 6, "hidden": 32, "points": 4, "memory": "always"}
RIVALS = {
    "tree, leaves read too": ("tmn", shared | {"slots": SLOTS, "levels": 6}),
    "tree, top 4 levels": ("tmn", shared | {"slots": SLOTS, "levels": 4}),
    "flat memory": ("dmn", shared | {"lookback": SLOTS}),
    "precedent": ("precedent", {"observe": 6, "horizon": 6}),
}

models, errors = {}, {}
print(f"{'ADE':24}" + "".join(f"{K:4} streams" for K in EPOCHS))
for label, (name, settings) in list(RIVALS.items())[: 1 if QUICK else None]:
    model = None
    for K, epochs in EPOCHS.items():
        epochs = 1 if name == "precedent" else epochs  # it starts from its pretrained weights
        fresh = tmnlite.models.create(name, **settings)
        model = models[label, K] = fresh.fit(train[K], epochs=epochs, start=model, progress=False)
        table = tmnlite.evaluate(model, test[K], history="none").errors.sort_values("time")
        errors[label, K] = table["ade"].to_numpy()
        errors["constant velocity", K] = table["constant_velocity_ade"].to_numpy()
    print(f"{label:24}" + "".join(f"{errors[label, K].mean():12.2f}" for K in EPOCHS), flush=True)
straight = [errors["constant velocity", K].mean() for K in EPOCHS]
print(f"{'constant velocity':24}" + "".join(f"{error:12.2f}" for error in straight))

for K in EPOCHS:  # well below constant velocity, even where the answer is twice as old as usual
    leaves, old = errors["tree, leaves read too", K], (lags(K) > 2 * K) & (lags(K) <= SLOTS)
    assert leaves.mean() < 0.6 and leaves[old].mean() < 0.8

# %% Error against how far back the answer lies

EDGES = {4: np.array([1, 2, 3, 4, 6, 8, 11, 16]), 12: np.array([1, 2, 3, 5, 9, 17, 25, 33, 41, 65])}
plt.style.use("tableau-colorblind10")
figure, panels = plt.subplots(1, 2, figsize=(12, 4.8), sharey=True, layout="constrained")
looks = ["C0o-", "C4D-", "C1s--", "k^-.", "C2:"]
for axes, K in zip(panels, EPOCHS, strict=False):
    bins = [np.digitize(lags(K), EDGES[K]) == n for n in range(1, len(EDGES[K]))]
    middles = [lags(K)[chosen].mean() for chosen in bins]
    for label, look in zip([*RIVALS, "constant velocity"], looks, strict=True):
        if (label, K) in errors:
            axes.plot(middles, [errors[label, K][b].mean() for b in bins], look, label=label)
    axes.set(xlabel="tracks since the last of the same stream", title=f"{K} streams")
panels[0].set(ylabel="ADE", ylim=(0, None))
panels[1].axvline(SLOTS + 0.5, color="grey", linewidth=1, label="the tree's last slot")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6)
figure.savefig("14_long_memory.png")

# %% What holds
#
# One seed says little here. These are the least and the most of seeds 0, 1 and 2. Constant velocity
# has 2.46.
#
#                                4 streams        12 streams
#     tree, leaves read too      0.34 to 0.41     0.48 to 0.51
#     tree, top 4 levels         0.48 to 1.55     1.68 to 1.86
#     flat memory                0.35 to 1.39     1.72 to 1.95
#
# The flat memory does fade with age, as the paper says. A queue read by attention does not: its
# error is level as far as its last slot. But that is the work of the queue, and not of the tree.
# Read as the paper reads it, from its top levels, the tree is no better than the flat memory.
#
# Two things make 12 streams hard.
#
# 1. A merged node is a poor place to look things up. The lowest of the top 4 levels holds four
#    tracks in one vector. The read must find the node with our stream in it, and the output must
#    then tell that track's side from the other three's. A leaf holds one stream and its side.
#    From scratch, four times the training took the top 4 levels only to 1.36, on one seed.
#
# 2. Learning starts on a plateau. The read cannot learn where to look until the output uses what is
#    read, and the output gains little from a read of which one part in twelve is relevant. From
#    scratch, 6 epochs with the leaves read end at 1.5 to 1.9. One part in four is enough to start
#    on, and the skill carries over: hence 4 streams first. `loss="square"` also gets off the
#    plateau, to about 0.7. A dot product for the score does not: 1.7 to 1.9.
#
# This is one task, which asks for one item to be recalled exactly. A tree may suit better where the
# answer is a summary of many tracks.

# Try: the tree's error jumps beyond 32 tracks back. From the task's rules alone, what share of the
# tracks is that at 12 streams, and what is the least ADE that any memory of 32 tracks could have?
