"""Lesson 12. Precedents: from nearest neighbours to regions that can be trusted.

To forecast a walker, ask what others did from here, going this way. Those earlier moments are its
precedents. We start by copying the nearest, and mend one fault at a time:

    the nearest one is a lottery        so fetch K of them
    their mean takes in poor matches    so weigh them by attention, in the walker's own frame
    one future cannot go both ways      so give M futures, and train only the winner
    a path does not say how sure it is  so draw discs, sized by the errors on held-out walkers

The network never sees a coordinate. All that it knows of a site comes from the precedents, so we
train it on some sites and score it on others. The library's version is precedent/. It also
learns from agents who leave before the horizon (lesson 16), and sizes a disc for each agent.
"""

import matplotlib.pyplot as plt
import numpy as np

from tmnlite import check

rng = np.random.default_rng(0)
STEPS, H, K = 24, 8, 12  # of a track; to forecast; precedents for each forecast


# %% Sites
#
# A site has four corridors that cross. Each forks somewhere, and one branch is the more popular.


def site(walkers, noise=0.03):
    """Tracks, (walkers, STEPS, 2), in the order in which they were walked."""
    bearing, fork = rng.uniform(0, 2 * np.pi, 4), rng.uniform(9, 15, 4)
    turns = rng.uniform(0.3, 1.5, (4, 2)) * [1, -1] * rng.choice([1, -1], (4, 1))
    way, branch = rng.integers(4, size=walkers), (rng.random(walkers) < 0.3).astype(int)
    speed = rng.uniform(0.8, 1.2, (walkers, 1))
    turned = (1 + np.tanh(speed * np.arange(STEPS) - fork[way, None])) / 2  # from 0 to 1
    heading = bearing[way, None] + turns[way, branch, None] * turned
    ahead = np.stack([np.cos(heading), np.sin(heading)], axis=-1)
    door = -10 * ahead[:, :1] + rng.normal(0, 0.4, (walkers, 1, 2))
    return door + np.cumsum(speed[..., None] * ahead, axis=1) + rng.normal(0, noise, ahead.shape)


def moments(tracks):
    """For each track and time: position p, velocity v, and r, the future less constant velocity."""
    t, ahead = np.arange(2, STEPS - H), np.arange(1, H + 1)
    p, v = tracks[:, t], (tracks[:, t] - tracks[:, t - 2]) / 2  # v looks only backwards
    return p, v, tracks[:, t[:, None] + ahead] - p[:, :, None] - ahead[:, None] * v[:, :, None]


# %% The search
#
# Two moments are alike if they are near in place and in motion, so the key is [p, 0.7 H v]. Each
# track offers only its nearest moment, or one walker's successive steps would fill the list.
#
# What comes back is put into the walker's frame of lesson 6, with axes ahead and to the left. So is
# the answer wanted. Forecasting r = 0 is constant velocity.


def search(memory, p, v):
    """The K nearest of the memory's moments, nearest first, as indices (track, time)."""
    keys = np.concatenate([memory[0], 0.7 * H * memory[1]], axis=-1)  # (tracks, times, 4)
    distance = np.linalg.norm(keys - np.hstack([p, 0.7 * H * v])[:, None, None], axis=-1)
    track = distance.min(axis=2).argsort(axis=1)[:, :K]  # (n, K)
    return track, np.take_along_axis(distance.argmin(axis=2), track, axis=1)


def examples(tracks, times):
    """One moment of each of the last tracks, with precedents from those that ended before them.

    Returns the precedents' features x (n, K, 4 + 2 H), and the true r (n, H, 2).
    """
    memory = moments(tracks[: -len(times)])
    p, v, r = (part[np.arange(len(times)), times] for part in moments(tracks[-len(times) :]))
    found = search(memory, p, v)
    their_p, their_v, their_r = (part[found] for part in memory)
    seen = [(their_p - p[:, None])[:, :, None], H * (their_v - v[:, None])[:, :, None], their_r]
    ahead = v / np.linalg.norm(v, axis=1, keepdims=True)
    Q = np.stack([ahead, ahead[:, ::-1] * [-1, 1]], axis=2)  # (n, 2, 2): its columns are the axes
    return (np.concatenate(seen, axis=2) @ Q[:, None]).reshape(len(p), K, -1), r @ Q


def sample(sites, each, **options):
    """The examples of `each` walkers at each of some new sites."""
    times = rng.integers(STEPS - H - 2, size=(sites, each))
    parts = [examples(site(30 + each, **options), own) for own in times]
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def futures(x):
    return x[..., 4:].reshape(len(x), K, H, 2)


def distances(y, r):
    """From M futures y (n, M, H, 2) to the truth r: (n, M, H)."""
    return np.linalg.norm(y - r[:, None], axis=-1)


def report(name, y):
    """The mean distance from the test truth to the best of the futures y."""
    error = distances(y, TEST[1]).mean(axis=2).min(axis=1).mean()
    print(f"  {name:42}{error:.3f}")
    return error


TRAIN, HELD_OUT, TEST = sample(200, 25), sample(500, 1), sample(200, 10)
print("The mean error on sites never seen")
straight = report("constant velocity", 0 * futures(TEST[0])[:, :1])
nearest = report("the nearest precedent", futures(TEST[0])[:, :1])
mean = report(f"the mean of the nearest {K}", futures(TEST[0]).mean(axis=1, keepdims=True))
assert nearest < min(straight, mean)


def weighted(x, width):
    """A fairer rival than either: a mean in which a precedent's weight falls with its distance."""
    distance = np.linalg.norm(x[..., :4] * [1, 1, 0.7, 0.7], axis=2)
    weights = np.exp((distance.min(axis=1, keepdims=True) - distance) / width)
    return np.einsum("nk,nkhd->nhd", weights / weights.sum(axis=1)[:, None], futures(x))[:, None]


width = min([0.03, 0.1, 0.3, 1, 3], key=lambda w: distances(weighted(TRAIN[0], w), TRAIN[1]).mean())
kernel = report("a weighted mean, its width tuned", weighted(TEST[0], width))

# %% Attention over precedents
#
# The mean is worse than the nearest alone. Only about 8 of the 30 remembered walkers used this
# corridor, so 12 take in some who went elsewhere. No one K suits every place, so let a network
# judge each precedent. This is lesson 5's read, with precedents for nodes:
#
#     e_k = tanh(x_k W1 + b1)       α = softmax(e_k · u)       z = Σ α_k e_k
#     [y, logits] = tanh(z W2 + b2) W3 + b3
#
# y holds M futures, and softmax(logits) their probabilities. At first M is 1.


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def forward(x, W1, b1, u, W2, b2, W3, b3):
    e = np.tanh(x @ W1 + b1)  # (n, K, width)
    alpha = softmax(e @ u)  # (n, K)
    z = np.einsum("nk,nkw->nw", alpha, e)
    h = np.tanh(z @ W2 + b2)
    out = (h @ W3 + b3).reshape(len(x), -1, 2 * H + 1)  # (n, M, 2 H + 1)
    return out[..., 1:].reshape(len(x), -1, H, 2), out[..., 0], (e, alpha, z, h)


def backward(dy, dlogits, cache, x, W1, b1, u, W2, b2, W3, b3):
    e, alpha, z, h = cache
    dout = np.dstack([dlogits, dy.reshape(len(x), -1, 2 * H)]).reshape(len(x), -1)
    dh_in = (dout @ W3.T) * (1 - h**2)  # before the tanh
    dz = dh_in @ W2.T
    dalpha = np.einsum("nw,nkw->nk", dz, e)
    dscore = alpha * (dalpha - np.sum(alpha * dalpha, axis=1, keepdims=True))  # lesson 5
    de = alpha[..., None] * dz[:, None] + dscore[..., None] * u  # e is both read and scored
    de_in = de * (1 - e**2)
    dW1, du = np.tensordot(x, de_in, ([0, 1], [0, 1])), np.tensordot(dscore, e)
    return dW1, de_in.sum((0, 1)), du, z.T @ dh_in, dh_in.sum(0), h.T @ dout, dout.sum(0)


# %% Winner takes all
#
# If every future were pulled towards every truth, all M would end up the same. So pull only the
# winner w, the one that is already nearest. Each then becomes the middle of the truths that it
# wins, as in k-means, and the logits learn how often that is:
#
#     d_m = mean over steps of |y_m - r|       w = argmin d       loss = d_w - log softmax(logits)_w
#
# A small change leaves the winner the same, so the argmin has no gradient of its own:
#
#     dy_m = [m = w] (y_m - r) / (H |y_m - r|)       dlogits_m = softmax(logits)_m - [m = w]
#
# A future that never wins never learns. So early in training the losers share a part `soft` of
# the pull. With M = 1 all this is just the mean distance.


def loss(y, logits, r, soft):
    """The value, dy and dlogits, as means over the batch."""
    n, M = logits.shape
    distance, probability = distances(y, r), softmax(logits)
    won = np.eye(M)[distance.mean(axis=2).argmin(axis=1)]  # (n, M): [m = w]
    pull = (1 - soft) * won + soft / M
    value = np.sum(pull * distance.mean(axis=2) - won * np.log(probability)) / n
    dy = pull[..., None, None] * (y - r[:, None]) / (H * distance[..., None])
    return value, dy / n, (probability - won) / n


def gradient(weights, x, r, soft):
    y, logits, cache = forward(x, *weights)
    value, dy, dlogits = loss(y, logits, r, soft)
    return value, backward(dy, dlogits, cache, x, *weights)


def new_weights(M, width=32):
    out = M * (2 * H + 1)
    shapes = (4 + 2 * H, width), width, width, (width, width), width, (width, out), out
    return [rng.normal(0, 0.1, shape) for shape in shapes]


weights, batch = new_weights(M=3, width=5), (TRAIN[0][:6], TRAIN[1][:6], 0.2)
arrays = zip(weights, gradient(weights, *batch)[1], strict=True)
names = "W1", "b1", "u", "W2", "b2", "W3", "b3"
check.gradients(lambda: gradient(weights, *batch)[0], dict(zip(names, arrays, strict=True)))

# %% Training


def train(M, soft=0.5, steps=1500):
    """Descend with momentum. The rate falls to 0 by the end, and `soft` by half way."""
    weights = new_weights(M)
    momenta = [0 * weight for weight in weights]
    for left in np.linspace(1, 0, steps):
        chosen = rng.integers(len(TRAIN[0]), size=64)
        x, r = TRAIN[0][chosen], TRAIN[1][chosen]
        _, dweights = gradient(weights, x, r, soft * max(2 * left - 1, 0))
        for weight, momentum, dweight in zip(weights, momenta, dweights, strict=True):
            momentum += dweight - 0.1 * momentum
            weight -= 0.1 * left * momentum
    return weights


one, two = train(M=1), train(M=2)
attended = report("attention, one future", forward(TEST[0], *one)[0])
print("and of the best of two futures, which is an easier test")
copied = report("the two nearest precedents", futures(TEST[0])[:, :2])
apart = distances(futures(TEST[0])[:, :4], futures(TEST[0])[:, 0])[..., -1].argmax(axis=1)
unlike = futures(TEST[0])[np.arange(len(apart))[:, None], np.column_stack([0 * apart, apart])]
varied = report("the nearest, and the least like it of 4", unlike)
winners = report("attention, winner takes all", forward(TEST[0], *two)[0])
assert attended < min(nearest, kernel) and winners < min(copied, varied)

# Turn and move a site, its memory included, and the network is shown the very same numbers.
tracks, times = site(31), np.array([4])
moved = tracks @ [[0.6, 0.8], [-0.8, 0.6]] + [500, -70]
np.testing.assert_allclose(examples(moved, times)[0], examples(tracks, times)[0], atol=1e-9)

# %% Conformal regions
#
# Draw a disc around each future at each step. How wide, for them to hold the truth 90% of the time?
# On n held-out walkers, note the radius that would just have been enough:
#
#     s = min over m of |y_m - r|
#
# A new walker's s is one more draw of the same kind, so it is equally likely to take any of the
# n + 1 places in their order. It is therefore at most the j-th smallest with probability
# j / (n + 1). Choose j = ⌈0.9 (n + 1)⌉. Nothing was assumed about the network: a poor one gets wide
# discs, not false ones. But the promise is an average over walkers like the held-out ones, and says
# nothing of any one walker.

LEVEL = 0.9


def needed(weights, x, r):
    return distances(forward(x, *weights)[0], r).min(axis=1)  # s, (n, H)


def radii(s):
    return np.sort(s, axis=0)[int(np.ceil(LEVEL * (len(s) + 1))) - 1]  # (H,)


print(f"\n{LEVEL:.0%} regions at the last step{'held':>12}{'radius':>8}{'area, at most':>15}")
areas = []
for M, weights in [(1, one), (2, two)]:
    radius = radii(needed(weights, *HELD_OUT))
    held = np.mean(needed(weights, *TEST) <= radius, axis=0)
    areas.append(M * np.pi * radius[-1] ** 2)
    print(f"  {f'M = {M}':32}{held[-1]:6.1%}{radius[-1]:8.2f}{areas[-1]:15.1f}")
    assert abs(held - LEVEL).max() < 0.04
assert areas[1] < areas[0] / 2

# %% The figure
#
# One walker who is about to reach a fork, drawn in its own frame: at the origin, facing right.

x, r = examples(tracks, times)
(single,), _, _ = forward(x, *one)
(modes,), (logits,), (_, (alpha,), _, _) = forward(x, *two)
ahead = np.arange(1, H + 1)[:, None]
own = ahead * [np.linalg.norm(moments(tracks)[1][-1, times[0]]), 0]  # constant velocity
theirs = x[0, :, None, :2] + own + ahead * x[0, :, None, 2:4] / H + futures(x)[0]

figure, panels = plt.subplots(1, 3, figsize=(12, 4), sharex=True, sharey=True, layout="constrained")
for path, share in zip(theirs, alpha / alpha.max(), strict=True):
    panels[0].plot(*path.T, color="#009E73", linewidth=0.4 + 3 * share, alpha=0.3 + 0.7 * share)
for axes, weights, paths in [(panels[1], one, single), (panels[2], two, modes)]:
    for path in own + paths:
        axes.plot(*path.T, "--", color="#D55E00")
        for centre, radius in zip(path, radii(needed(weights, *HELD_OUT)), strict=True):
            axes.add_patch(plt.Circle(centre, radius, color="#D55E00", alpha=0.08, linewidth=0))
for path, probability in zip(own + modes, softmax(logits), strict=True):
    panels[2].text(*path[-1], f" {probability:.0%}")
titles = "precedents, thicker with attention", "one future, 90% discs", "two futures, 90% discs"
for axes, title in zip(panels, titles, strict=True):
    axes.plot(*(own + r[0]).T, color="k", label="the truth")
    axes.plot(0, 0, ">", color="#0072B2", markersize=10, label="the walker")
    axes.set(title=title, xlabel="ahead", aspect="equal")
panels[0].set_ylabel("to the left")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
figure.savefig("12_precedents.png")

# Try: keep the radii, and score sites with a worse camera: sample(200, 10, noise=0.15). Do the two
# discs still hold 90%? Which step of the argument fails, and what mends it without training?
