"""Lesson 10. A whole LoCS, forwards and backwards, and then watching it infer who pushes whom.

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
First comes the paper's network in plain NumPy. The library's version is locs/step.py.
"""

import matplotlib.pyplot as plt
import numpy as np

import tmnlite
from tmnlite import check
from tmnlite.data.grid import Grid
from tmnlite.data.simulators import simulate
from tmnlite.data.spec import DataSpec
from tmnlite.models import Observed
from tmnlite.training.loop import Shard

# %% The data
#
# Particles 0 and 1 move in straight lines, and push particle 2 away when within a distance of 1.
# The simulator also tells us when each push happened. The model never sees that.

train = tmnlite.Tracks.from_frame(simulate("particles", count=100, seed=0)[0])
table, true_edges = simulate("particles", count=50, seed=1)
test = tmnlite.Tracks.from_frame(table)

# %% The paper's network, small
#
# One scene of N agents and all E edges between them. Arrays are (steps, nodes or edges, values).
# SENDER @ n copies each node's row to the edges that it sends, and SENDER.T @ dn adds them back.

N, STEPS, TAU, VARIANCE, FIXED = 3, 5, 0.5, 0.05, np.array([0.9, 0.1])
i, j = np.nonzero(1 - np.eye(N))  # each edge's receiver and sender
SENDER, RECEIVER = np.eye(N)[j], np.eye(N)[i]
MEAN = RECEIVER.T / (N - 1)  # over the edges into a node

# We borrow the library's random weights, so that the two can be compared.
sizes = {"hidden": 6, "filter_hidden": 4, "edge_hidden": 5, "head_hidden": 7}
plain = {"normalise": "none", "variance": VARIANCE, "dtype": "float64", "batch": 1}
small = tmnlite.LoCS(STEPS, 1, preset="paper-particles", **sizes, **plain)
short = tmnlite.Tracks.from_frame(table.query("scene == 0 and time <= @STEPS"))
grid = Grid.of(short)
small.spec, small.statistics = DataSpec(1.0, 2), small.measure(grid)
small.assemble()
W = {name.removeprefix("encoder."): weight.value for name, weight in small.params.weights.items()}
dW, saved = {name: np.zeros_like(value) for name, value in W.items()}, {}

# %% Its layers
#
# Each saves what its backward pass needs under its name. That adds to dW, and returns dx.


def summed(x, y):
    """xᵀ y, summed over the steps: the gradient of a matrix."""
    return np.einsum("tni,tno->io", x, y)


def dense(name, x, kind="linear", extra=0):
    s = x @ W[f"{name}.W"] + W[f"{name}.b"] + extra
    below = {"linear": (s, 1), "relu": (0, 0), "elu": (np.expm1(s), np.exp(s))}[kind]
    saved[name] = x, np.where(s > 0, 1, below[1])  # the input, and the activation's slope
    return np.where(s > 0, s, below[0])


def dense_backward(name, dy):
    x, slope = saved[name]
    dW[f"{name}.W"] += summed(x, dy * slope)
    dW[f"{name}.b"] += np.sum(dy * slope, axis=(0, 1))
    return (dy * slope) @ W[f"{name}.W"].T


def mlp(name, x, *kinds):
    for number, kind in enumerate(kinds, 1):
        x = dense(f"{name}.{number}", x, kind)
    return x


def mlp_backward(name, dy, layers):
    for number in range(layers, 0, -1):
        dy = dense_backward(f"{name}.{number}", dy)
    return dy


def norm(name, x):
    deviation = np.sqrt(x.var(axis=(0, 1)) + 1e-5)
    saved[name] = (normal := (x - x.mean(axis=(0, 1))) / deviation), deviation
    return W[f"{name}.gamma"] * normal + W[f"{name}.beta"]


def norm_backward(name, dy):
    normal, deviation = saved[name]
    dW[f"{name}.gamma"] += np.sum(dy * normal, axis=(0, 1))
    dW[f"{name}.beta"] += np.sum(dy, axis=(0, 1))
    through_statistics = dy.mean(axis=(0, 1)) + normal * np.mean(dy * normal, axis=(0, 1))
    return W[f"{name}.gamma"] / deviation * (dy - through_statistics)


def lstm(name, x):
    """Lesson 2. The weights have a block for each gate, and the last row of Wx is the bias."""
    Wx, Wh, saved[name] = W[f"{name}.Wx"], W[f"{name}.Wh"], []
    h = c = np.zeros((x.shape[1], Wh.shape[1]))
    outputs = []
    for x_t in np.dstack([x, np.ones(x.shape[:2])]):
        s = x_t @ Wx + h @ Wh
        (write, keep, _, show), new = 1 / (1 + np.exp(-s)), np.tanh(s[2])
        h0, c0, c = h, c, keep * c + write * new
        outputs.append(h := show * np.tanh(c))
        saved[name].append((x_t, h0, c0, write, keep, new, show, np.tanh(c)))
    return np.array(outputs)


def lstm_backward(name, dy):
    dh, dc, dx = 0, 0, []
    for dy_t, step in zip(dy[::-1], saved[name][::-1], strict=True):
        x_t, h0, c0, write, keep, new, show, squashed = step
        dh = dh + dy_t
        dc = dc + dh * show * (1 - squashed**2)
        dgates = np.array([dc * new, dc * c0, dc * write, dh * squashed])
        ds = dgates * [write * (1 - write), keep * (1 - keep), 1 - new**2, show * (1 - show)]
        dW[f"{name}.Wx"] += x_t.T @ ds
        dW[f"{name}.Wh"] += h0.T @ ds
        dx.append(np.sum(ds @ W[f"{name}.Wx"].mT, axis=0)[:, :-1])
        dh, dc = np.sum(ds @ W[f"{name}.Wh"].mT, axis=0), dc * keep
    return np.array(dx[::-1])


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)


def softmax_backward(dz, z):
    return z * (dz - np.sum(z * dz, axis=2, keepdims=True))


# %% The step, forwards


def forward(x, target, gumbel):
    """The loss. x = [p, u] and its target are (steps, N, 4), and gumbel is (steps, E, 2)."""
    # 1. Local frames. As complex numbers, Q is e^(iθ), and Qᵀ v is v / Q.
    p, u = x[..., 0] + 1j * x[..., 1], x[..., 2] + 1j * x[..., 3]
    Q, own = u / abs(u), abs(u)[..., None]
    r, u_j = (p[:, j] - p[:, i]) / Q[:, i], u[:, j] / Q[:, i]
    pose = np.dstack([np.angle(Q[:, j] / Q[:, i]) / np.pi, abs(r), np.angle(r) / np.pi])
    a = np.dstack([r.real, r.imag, pose, u_j.real, u_j.imag, own[:, i]])

    # 2. The embedding
    h = np.dstack([dense("filter.1", pose, "elu"), np.ones(r.shape)])
    e = np.einsum("tef,teg,fgo->teo", a, h, W["filter.W"])
    n = norm("node_norm", mlp("node", dense("own", own, extra=MEAN @ e), "elu", "elu"))
    from_nodes = SENDER @ n @ W["edge.ends.W"][0] + RECEIVER @ n @ W["edge.ends.W"][1]
    g = norm("edge_norm", dense("edge.2", dense("edge.1", e, "elu", from_nodes), "elu"))

    # 3. The edge types
    f, b = lstm("past", g), lstm("future", g[::-1])[::-1]
    prior = softmax(mlp("prior", f, "elu", "elu", "linear"))
    logits = mlp("posterior", np.dstack([f, b]), "elu", "elu", "linear")
    q, z = softmax(logits), softmax((logits + gumbel) / TAU)

    # 4. The decoder. Only type 1 sends a message.
    message = dense("decoder.message1", dense("decoder.shared", a, "relu"), "relu")
    s = dense("decoder.own", own, extra=MEAN @ (z[..., 1:] * message))

    # 5. Back to the world: x' = x + Q d, for the position and for the velocity
    d = mlp("out", s, "relu", "relu", "linear")
    error = x + (Q[..., None] * d.view(complex)).view(float) - target

    nll = np.mean(np.sum(error**2, axis=2)) / (2 * VARIANCE) + np.log(2 * np.pi * VARIANCE) / 2
    kl = np.sum(q * np.log(q / prior), axis=2)
    usual = q.mean(axis=1, keepdims=True)  # over the scene's edges
    kl_fixed = np.sum(usual * np.log(usual / FIXED), axis=2)
    saved["step"] = Q, a, h, n, prior, q, z, message, error, usual
    return nll + kl.mean() / 2 + kl_fixed.mean() / 2


# %% The step, backwards
#
# The same lines from the bottom up. A value that was used twice gets the sum of two gradients:
# logits, f, g and e. The states are data here, so stage 1 needs no backward pass. It gets one
# when the network is trained on its own forecasts.


def backward():
    Q, a, h, n, prior, q, z, message, error, usual = saved["step"]
    derror, share = error / (VARIANCE * STEPS * N), 1 / (2 * STEPS * len(i))

    # 5 and 4
    dd = (derror.view(complex) / Q[..., None]).view(float)
    ds = mlp_backward("out", dd, 3)
    dense_backward("decoder.own", ds)
    dsent = MEAN.T @ ds
    dense_backward("decoder.shared", dense_backward("decoder.message1", z[..., 1:] * dsent))
    dz = np.sum(dsent * message, axis=2, keepdims=True) * [0, 1]

    # 3. The slope of a KL in q is its log ratio, plus a 1 that the softmax ignores.
    dq = share * (np.log(q / prior) + np.log(usual / FIXED))
    dlogits = softmax_backward(dz, z) / TAU + softmax_backward(dq, q)
    df, db = np.split(mlp_backward("posterior", dlogits, 3), 2, axis=2)
    df = df + mlp_backward("prior", share * (prior - q), 3)
    dg = lstm_backward("past", df) + lstm_backward("future", db[::-1])[::-1]

    # 2
    dedge1 = dense_backward("edge.2", norm_backward("edge_norm", dg))
    de, dfrom_nodes, dn = dense_backward("edge.1", dedge1), dedge1 * saved["edge.1"][1], 0
    for end, copy in enumerate([SENDER, RECEIVER]):
        dW["edge.ends.W"][end] += summed(copy @ n, dfrom_nodes)
        dn = dn + copy.T @ dfrom_nodes @ W["edge.ends.W"][end].T
    dnode = mlp_backward("node", norm_backward("node_norm", dn), 2)
    dense_backward("own", dnode)
    de = de + MEAN.T @ dnode
    dW["filter.W"] += np.einsum("tef,teg,teo->fgo", a, h, de)
    dense_backward("filter.1", np.einsum("tef,teo,fgo->teg", a, de, W["filter.W"])[..., :-1])


# %% Against finite differences, and against the library
#
# Lesson 1's check does not care how long the chain is. It needs the same noise at every call.

states = short.to_frame().sort_values(["time", "id"])[["x", "y", "vx", "vy"]].to_numpy()
states = np.ascontiguousarray(states).reshape(STEPS + 1, N, 4)
noise = -np.log(np.random.default_rng(0).standard_exponential((2, STEPS, len(i))))
inputs = states[:-1], states[1:], noise.transpose(1, 2, 0)

loss = forward(*inputs)
backward()
check.gradients(lambda: forward(*inputs), {name: (W[name], dW[name]) for name in W})

batch = small.examples(grid).draw(1, np.random.default_rng(0))
small.params.grads[:] = 0
their_loss = small.gradient(small.network, batch, Shard(0, 1, np.random.default_rng(0), 1.0))
np.testing.assert_allclose(loss, their_loss, rtol=1e-12)
np.testing.assert_allclose(
    np.hstack([x.ravel() for x in dW.values()]), small.params.grads, atol=1e-9
)
print(
    f"All {len(small.params.values):,} gradients agree with finite differences and the library.\n"
)

# %% Train and score
#
# Now the library's defaults: smooth features, a GRU decoder, and whole forecasts in the loss too.

model = tmnlite.LoCS(observe=10, horizon=15).fit(train, epochs=2)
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

# Try: make the small network's frames the world's, with Q = 1. Does its gradient still check? And
# what happens to its loss when the scene is turned?
