"""The published network, against values that the authors' code computed with autograd."""

import numpy as np
import pytest
from locs_scenes import random_model

from tmnlite.layers.parameters import VIEWS
from tmnlite.locs import network
from tmnlite.locs.graph import Runs
from tmnlite.locs.loss import TrueSteps, elbo
from tmnlite.locs.scales import Scales

SCENES, STEPS, NODES, H = 2, 5, 4, 6
OWN, FEATURES = [2], [0, 1, 2, 3, 4, 5, 6, 9]  # the published entries that are not always zero


def ours(expected, kind, decoder):
    """The authors' weights or gradients, in our names and layouts. Every one of theirs is used."""
    theirs = {key.split("/")[1]: expected[key] for key in expected if key.startswith(kind)}

    def matrix(name, live=None):
        W = theirs.pop(name).T
        if live is not None and kind == "grad":
            np.testing.assert_allclose(np.delete(W, live, axis=0), 0, atol=1e-13)
        return W if live is None else W[live]

    def affine(name, their_name, live=None):
        named[f"{name}.W"] = matrix(f"{their_name}.W", live)
        named[f"{name}.b"] = theirs.pop(f"{their_name}.b")

    def added(a, b):
        """Biases that only ever appear as a sum are one bias here, with the gradient of either."""
        if kind == "grad":
            np.testing.assert_allclose(a, b, atol=1e-12)
        return a + b if kind == "param" else a

    def gates(W, count):
        return W.reshape(len(W), count, -1).transpose(1, 0, 2)

    named = {}
    for name in ("filter.1", "node.1", "node.2", "edge.2"):
        affine(f"encoder.{name}", name)
    for n in "123":
        affine(f"encoder.prior.{n}", f"prior.{n}")
        affine(f"encoder.posterior.{n}", f"posterior.{n}")
        affine(f"out.{n}", f"out.{n}")
    affine("encoder.own", "own", OWN)
    generator = np.vstack([matrix("filter.2.W"), theirs.pop("filter.2.b")])
    theirs["filter"] = gates(generator, 11).T
    named["encoder.filter.W"] = matrix("filter", FEATURES)
    for name in ("node", "edge"):
        named[f"encoder.{name}_norm.gamma"] = theirs.pop(f"{name}.norm.W")
        named[f"encoder.{name}_norm.beta"] = theirs.pop(f"{name}.norm.b")
    affine("encoder.edge.1", "edge.1")
    W = named["encoder.edge.1.W"].reshape(3, H, H)  # on the sender, the receiver and the edge
    named["encoder.edge.ends.W"], named["encoder.edge.1.W"] = W[:2], W[2]
    for name in ("past", "future"):
        bias = added(theirs.pop(f"{name}.bx"), theirs.pop(f"{name}.bh"))
        named[f"encoder.{name}.Wx"] = gates(np.vstack([matrix(f"{name}.Wx"), bias]), 4)
        named[f"encoder.{name}.Wh"] = gates(matrix(f"{name}.Wh"), 4)

    if decoder == "markov":
        affine("decoder.own", "decoder_own", OWN)
        affine("decoder.shared", "message.1", FEATURES)
        W, b = matrix("message.2.W"), theirs.pop("message.2.b")
        for k in (1, 2):
            named[f"decoder.message{k}.W"] = W[:, k - 1 :: 2]
            named[f"decoder.message{k}.b"] = b[k - 1 :: 2]
    else:
        for k in (1, 2):
            affine(f"decoder.message{k}.1", f"state_message{k}.1", FEATURES)
            affine(f"decoder.message{k}.2", f"state_message{k}.2")
            affine(f"decoder.memory_message{k}.2", f"hidden_message{k}.2")
            ends = f"decoder.memory_message{k}.ends"
            affine(ends, f"hidden_message{k}.1")
            named[f"{ends}.W"] = named[f"{ends}.W"].reshape(2, H, H)[::-1]  # theirs: receiver first
        named["decoder.gru.Wm"] = np.stack([matrix(f"hidden_{gate}.W") for gate in "run"])
        named["decoder.gru.Wx"] = np.stack(
            [
                np.vstack(
                    [
                        matrix(f"own_{gate}.W", OWN),
                        matrix(f"state_{gate}.W"),
                        added(theirs.pop(f"own_{gate}.b"), theirs.pop(f"state_{gate}.b")),
                    ]
                )
                for gate in "run"
            ]
        )
    assert not theirs
    return named


def by_edge(array):
    """Their (scene, step, sender and then receiver, value) as our (edge, value)."""
    sender, receiver = np.nonzero(1 - np.eye(NODES))
    return by_node(array[:, :, np.lexsort([sender, receiver])])


def by_node(array):
    return array.swapaxes(0, 1).reshape(-1, array.shape[-1])


@pytest.mark.parametrize("decoder", ["markov", "recurrent"])
def test_the_published_network_is_reproduced(data_dir, decoder, monkeypatch):
    expected = dict(np.load(data_dir / "expected" / f"locs_2d_{decoder}.npz"))
    sizes = {"hidden": H, "filter_hidden": H, "edge_hidden": 5, "head_hidden": 7, "edge_types": 3}
    loss = {"variance": 0.05, "no_edge_prior": 0.8}
    model = random_model(
        2, scales=Scales(), preset="paper-particles", decoder=decoder, **sizes, **loss
    )
    weights, theirs = model.params.weights, ours(expected, "param", decoder)
    assert set(theirs) == set(weights)
    for name, weight in weights.items():
        weight.value[...] = theirs[name]

    states, agents = expected["states"], SCENES * NODES
    rows = states[:, :-1].swapaxes(1, 2).reshape(-1, 2, 2)
    scene = np.repeat(np.arange(SCENES), NODES)
    start, first, length = STEPS * np.arange(agents), 0 * scene, np.full(agents, STEPS)
    p, u, facing = rows[:, 0].copy(), rows[:, 1].copy(), np.empty((0, 2))
    runs = Runs(p, u, facing, scene, start, first, length, 1.0)
    motion, dynamic, _ = model.known_steps(runs, None)
    target, noise = by_node(states[:, 1:]), by_edge(expected["gumbel"]).T
    true = TrueSteps(motion, dynamic, target, np.ones(len(target), bool), noise, [(0, STEPS)])

    def watch(name, stage):
        def watched(*arguments):
            seen[name], cache = stage(*arguments)
            return seen[name], cache

        monkeypatch.setattr(network, name, watched)

    net, seen, context = model.network, {}, np.empty((agents, 0))
    for name in ("prior", "posterior", "move"):
        watch(name, getattr(network, name))
    views, parts = list(map(net.weights, VIEWS)), net.parts()
    nll, kl = elbo(net, views, parts, true, context, context)

    def same(actual, desired):
        np.testing.assert_allclose(actual, desired, rtol=0, atol=1e-9)

    padded = np.zeros((dynamic.graph.edges, 11))
    padded[:, FEATURES] = parts.features.forward(*motion, dynamic.graph)[0][1]
    same(padded, by_edge(expected["edge_features"]))
    same(seen["prior"][0].T, by_edge(expected["prior_logits"]))
    same(seen["posterior"].T, by_edge(expected["posterior_logits"]))
    same(np.hstack(seen["move"][:2]), by_node(expected["next_states"]))
    same([nll, kl, nll + kl], [expected[key] for key in ("nll", "kl", "loss")])
    for name, grad in ours(expected, "grad", decoder).items():
        same(weights[name].grad, grad)
