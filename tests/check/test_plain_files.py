"""The library computes what examples/plain does, given the same weights by their saved names."""

import ast
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import tmnlite
from tmnlite import Tracks, layers, memory
from tmnlite.layers.categorical import gumbel
from tmnlite.training.loop import Shard

PLAIN = Path(__file__).parents[2] / "examples/plain"
tmn, locs = (SimpleNamespace(**runpy.run_path(str(PLAIN / f"{n}.py"))) for n in ("tmn", "locs"))


@pytest.mark.parametrize("name", ["tmn.py", "locs.py"])
def test_they_import_only_numpy_matplotlib_and_the_standard_library(name):
    nodes = list(ast.walk(ast.parse((PLAIN / name).read_text("utf-8"))))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [one.name for node in nodes if isinstance(node, ast.Import) for one in node.names]
    assert {one.split(".")[0] for one in modules} - sys.stdlib_module_names == {
        "numpy",
        "matplotlib",
    }


def saved(params, part="value"):
    return {name: getattr(weight, part) for name, weight in params.weights.items()}


def shaken(model, tracks):
    model.fit(tracks, epochs=1, progress=False)
    model.params.values += np.random.default_rng(0).normal(0, 0.2, model.params.values.shape)
    return model


def assert_same(ours, theirs):
    for name in theirs:
        assert theirs[name].any(), name
        assert abs(ours[name] - theirs[name]).max() < 1e-9 * abs(theirs[name]).max(), name


# The Tree Memory Network


def lstm_weights(w, name):
    Wx = np.hstack(w[f"{name}.Wx"])
    return {"x": Wx[:-1], "b": Wx[-1], "h": np.hstack(w[f"{name}.Wh"])}


def memory_weights(w):
    """The encoder's, the tree's and the read's."""
    W = lstm_weights(w, "encoder") | {"co^P": w["tree.Wco"]}
    for g, gate in enumerate(tmn.GATES):
        for (state, side), name in tmn.sources(gate):
            W[name] = w[f"tree.W{state}"]["LR".index(side), g]
    for name, saved_name in {"key": "Wk", "query": "Wq", "place": "place", "v": "v"}.items():
        W[name] = w[f"decoder.attention.{saved_name}"].squeeze()
    return W


def test_the_encoder_the_tree_and_the_read_have_the_same_values_and_gradients():
    params, rng, k, P = layers.Parameters(dtype=np.float64), np.random.default_rng(0), 17, tmn.P
    encoder = layers.LSTM(params.scope("encoder"), 2, k)
    tree = memory.Tree(params.scope("tree"), k, P, tmn.LEVELS)
    attention = layers.Attention(params.scope("decoder.attention"), k, 2**tmn.LEVELS - 1, 5)
    params.pack()
    params.values += rng.normal(0, 0.2, params.values.shape)
    moves, (query, dz) = rng.normal(size=(P + 2, 4, 2)), rng.normal(size=(2, 3, k))
    seen, packing = P + np.arange(3), layers.Packing([4] * len(moves))

    (h, c), lstm_cache = encoder.forward(moves[packing.sequence, packing.step], packing)
    last = np.flatnonzero(packing.step == 3)
    last = last[np.argsort(packing.sequence[last])]
    nodes, tree_cache = tree.forward(h[last], c[last], seen)
    z, read_cache = attention.forward(nodes, query)
    (dnodes, dquery), dh, dc = attention.backward(dz, read_cache), 0 * h, 0 * c
    dh[last], dc[last] = tree.backward(dnodes, tree_cache)
    encoder.backward((dh, dc), lstm_cache)

    W = memory_weights(saved(params))
    dW = {name: np.zeros_like(weight) for name, weight in W.items()}
    *leaves, lstm_cache = tmn.encode(W, moves[seen[:, None] + np.arange(-P, 0)])
    M, tree_cache = tmn.tree(W, *leaves)
    plain_z, read_cache = tmn.read(W, M, query)
    dM, plain_dquery = tmn.read_backward(W, dW, dz, read_cache)
    tmn.encode_backward(W, dW, *tmn.tree_backward(W, dW, dM, tree_cache), lstm_cache)
    assert_allclose([z, dquery], [plain_z, plain_dquery], atol=1e-12)
    assert_same(memory_weights(saved(params, "grad")), dW)


def test_a_tmn_forecast_is_equations_3_to_14_with_the_departures_of_the_manual():
    paths = tmn.simulate(tmn.P + 1, np.random.default_rng(0))[0].cumsum(axis=1)
    earlier, past = paths[:-1], paths[-1, :2]  # one move, which is then the course
    history = Tracks.from_arrays(earlier[:, :, None])
    sizes = {"hidden": 5, "slots": tmn.P, "levels": tmn.LEVELS, "points": 7, "features": "basic"}
    model = tmnlite.TMN(2, 3, memory="always", dtype="float64", holdout=0, **sizes)
    w, scales = saved(shaken(model, history).params), model.statistics
    W = memory_weights(w) | {"out": np.diag(expit(w["decoder.gate"])), "move": w["decoder.W"]}

    def described(position, move, axes):
        place, move = (position - scales["centre"]) / scales["extent"], move / scales["speed"]
        return np.concatenate([place, move, move @ axes.T, 0 * move[..., :1]], axis=-1)

    moves = np.diff(past, axis=0, prepend=past[:1])
    ahead = moves[-1] / np.linalg.norm(moves[-1])
    axes = np.array([ahead, [-ahead[1], ahead[0]]])
    written = described(earlier[:, 1:], np.diff(earlier, axis=1), 0 * axes)
    M, _ = tmn.tree(W, *tmn.encode(W, written[None])[:2])
    h, c, _ = tmn.encode(W, described(past, moves, axes)[None])
    u, r, path = moves[-1:] @ axes.T / scales["speed"], np.zeros((1, 2)), [past[-1]]
    for _ in range(3):
        h, c, _ = tmn.lstm(lstm_weights(w, "decoder.lstm"), np.hstack([r, u]), h, c)
        u = u + tmn.output(W, tmn.read(W, M, h)[0], h)[0]
        r = r + 2 / 3 * u
        path.append(path[-1] + u[0] * scales["speed"] @ axes)
    forecast = model.predict(Tracks.from_arrays(past[:, None]), history=history)
    assert_allclose(forecast.position[0], path[1:], atol=1e-10)


# LoCS

STATES = locs.simulate(1, np.random.default_rng(3))[0][8:15]  # one scene
SCENE = Tracks.from_arrays(*np.split(STATES.swapaxes(0, 1), 2, axis=3))


def published(**settings):
    sizes = {"hidden": 17, "filter_hidden": 4, "edge_hidden": 5, "head_hidden": 7, "batch": 1}
    model = tmnlite.LoCS(
        len(STATES) - 1,
        1,
        preset="paper-particles",
        dtype="float64",
        holdout=0,
        **sizes,
        **settings,
    )
    return shaken(model, SCENE)


def locs_weights(w):
    W = {name.removeprefix("encoder."): weight for name, weight in w.items()}
    W["filter.W"] = W["filter.W"].reshape(-1, W["filter.W"].shape[-1])
    W["edge.1.W"] = np.vstack([*W.pop("edge.ends.W"), W["edge.1.W"]])
    for name in ("past", "future"):
        lstm = lstm_weights(W, name)
        W |= {f"{name}.Wx.W": lstm["x"], f"{name}.Wx.b": lstm["b"], f"{name}.Wh": lstm["h"]}
    renamed = {"own.": "own.1.", "node_norm": "node", "edge_norm": "edge"}
    renamed |= {"decoder.own": "decoder_own.1", "decoder.shared": "message.1"}
    renamed |= {"decoder.message1": "message.2"}
    for old, new in renamed.items():
        W |= {new + name[len(old) :]: W[name] for name in W if name.startswith(old)}
    return W


def running(model):
    """Batch norm's mean and variance, and the speed that everything is divided by."""
    s = model.statistics
    norms = {n: f"encoder.{n}_norm" for n in ("node", "edge")}
    statistics = {n: (s[f"{norm}.mean"], s[f"{norm}.variance"]) for n, norm in norms.items()}
    return statistics, np.linalg.norm(STATES[..., 2:], axis=-1).max()


def test_the_published_loss_has_the_same_gradient():
    model, rng = published(), np.random.default_rng
    W, (_, fastest) = locs_weights(saved(model.params)), running(model)
    batch, losses = model.examples(model.grid(SCENE)).draw(1, rng(0)), []
    for seed in (0, 1):
        model.params.grads[:] = 0
        ours = model.gradient(model.network, batch, Shard(1, rng(seed), 1.0))
        noise = gumbel(rng(seed), (2, 6 * 6), np.float64).T.reshape(6, 1, 6, 2)
        theirs, dW = locs.gradient(W, STATES / fastest, noise)
        losses.append(ours - theirs)
        dW = {name: dW[name] for name in locs.new_weights(rng(0))}
        assert_same(locs_weights(saved(model.params, "grad")), dW)
    assert losses[0] == pytest.approx(losses[1], abs=1e-6)  # the Gaussian's constant


def test_the_published_edges_and_forecasts_are_the_same():
    model = published()
    W, (statistics, fastest) = locs_weights(saved(model.params)), running(model)
    q = locs.softmax(locs.encode(W, *locs.local(STATES / fastest)[1:], statistics)[1])
    edges = model.infer_edges(SCENE).sort_values(["time", "receiver", "sender"])
    assert_allclose(edges["probability"], q.max(axis=-1).ravel(), atol=1e-10)
    assert_allclose(edges["type"], q.argmax(axis=-1).ravel())

    forecast = model.predict(SCENE)
    ahead = fastest * locs.rollout(W, STATES[1:] / fastest, 1, statistics)[0, 0]
    assert_allclose(np.dstack([forecast.position, forecast.velocity])[:, 0], ahead, atol=1e-10)


def test_the_published_recurrent_decoder_is_a_gru_over_two_kinds_of_message():
    model = published(decoder="recurrent")
    W, (statistics, fastest) = locs_weights(saved(model.params)), running(model)
    x = STATES[1:] / fastest
    theta, own, a = locs.local(x)
    z, h = locs.softmax(locs.encode(W, own, a, statistics)[0])[..., 1:], np.zeros((1, 3, 17))
    (from_sender, from_receiver), bias = (W[f"decoder.memory_message1.ends.{n}"] for n in "Wb")
    for t in range(len(x)):
        sent = np.tanh(locs.SENDER @ h @ from_sender + locs.RECEIVER @ h @ from_receiver + bias)
        m = locs.MEAN @ (z[t] * np.tanh(locs.dense(W, "decoder.memory_message1.2", sent)[0]))
        q = locs.MEAN @ (z[t] * locs.mlp(W, "decoder.message1", a[t], "relu", "relu")[0])
        sx = np.dstack([own[t], q, np.ones_like(own[t])]) @ W["decoder.gru.Wx"]
        sm = m @ W["decoder.gru.Wm"]
        reset, keep = expit(sx[:2] + sm[:2])
        h = (1 - keep) * np.tanh(sx[2] + reset * sm[2]) + keep * h
    d, _ = locs.mlp(W, "out", h, "relu", "relu", None)
    ahead = fastest * (x[-1] + locs.turn(d, theta[-1]))[0]
    assert_allclose(model.predict(SCENE).position[:, 0], ahead[:, :2], atol=1e-10)
