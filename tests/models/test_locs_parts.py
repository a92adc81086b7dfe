"""LoCS with parts of a user's own, in plain NumPy."""

import numpy as np
import pytest
import scenes
from locs_scenes import TINY

import tmnlite
from tmnlite import InputError, LoCS, Tracks, check


class Compass:
    """2D frames that keep half of their last direction."""

    def __init__(self, params, dimensions):
        self.turn = np.array([[0.0, 1], [-1, 0]])

    def forward(self, u, last):
        ahead = (u + last[:, 0]) / 2
        return np.stack([ahead, ahead @ self.turn], axis=1), None

    def backward(self, daxes, cache):
        half = (daxes[:, 0] + daxes[:, 1] @ self.turn.T) / 2
        return half, np.stack([half, 0 * half], axis=1)


class Offsets:
    def __init__(self, params, dimensions, distance):
        self.own_size, self.edge_size, self.distance = dimensions, dimensions, distance

    def forward(self, p, u, trend, axes, graph):
        r = (p[graph.sender] - p[graph.receiver]) / self.distance
        own, a = np.einsum("nad,nd->na", axes, u), np.einsum("ead,ed->ea", axes[graph.receiver], r)
        return (own, a), (u, trend, axes, graph, r)

    def backward(self, dy, cache):
        (d_own, da), (u, trend, axes, graph, r) = dy, cache
        dp, daxes = np.zeros_like(u), d_own[:, :, None] * u[:, None]
        dr = np.einsum("ea,ead->ed", da, axes[graph.receiver]) / self.distance
        np.add.at(dp, graph.sender, dr)
        np.add.at(dp, graph.receiver, -dr)
        np.add.at(daxes, graph.receiver, da[:, :, None] * r[:, None])
        return dp, np.einsum("na,nad->nd", d_own, axes), 0 * trend, daxes


class Linear:
    def __init__(self, params, inputs, pose, outputs):
        self.W = params.uniform("W", (inputs, outputs), inputs)

    def forward(self, a):
        return a @ self.W.value, a

    def backward(self, dy, a):
        self.W.grad += a.T @ dy
        return dy @ self.W.value.T


class ScaledSum:
    def __init__(self, params, width):
        self.scale = params.add("scale", np.full(width, 0.5))

    def forward(self, messages, graph):
        total = np.zeros((graph.nodes, messages.shape[1]))
        np.add.at(total, graph.receiver, messages)
        return self.scale.value * total, (total, graph)

    def backward(self, dy, cache):
        total, graph = cache
        self.scale.grad += (dy * total).sum(axis=0)
        return (self.scale.value * dy)[graph.receiver]


PARTS = {"frames": Compass, "features": Offsets, "filter": Linear, "aggregate": ScaledSum}
TABLE = scenes.walkers(agents=6)


def changed(parts, **settings):
    return LoCS(scenes.OBSERVE, scenes.HORIZON, parts=parts, holdout=0, **TINY, **settings)


@pytest.mark.parametrize(
    ("names", "settings"),
    [*(([name], {}) for name in PARTS), (PARTS, {"decoder": "recurrent", "place": True})],
)
def test_the_gradient_goes_through_each_part(names, settings):
    def flipped(kind):
        def backward(self, dy, cache):
            return kind.backward(self, tuple(-d for d in dy) if kind is Offsets else -dy, cache)

        return type("Flipped", (kind,), {"backward": backward})

    parts, tracks = {name: PARTS[name] for name in names}, Tracks.from_frame(TABLE)
    check.model(changed(parts, **settings), tracks)
    with pytest.raises(AssertionError):
        check.model(changed({n: flipped(kind) for n, kind in parts.items()}, **settings), tracks)


def test_a_changed_model_trains_streams_and_saves(tmp_path):
    tracks, path = Tracks.from_frame(TABLE), tmp_path / "model.npz"
    model = changed(PARTS).fit(tracks, epochs=2, progress=False, out=path)
    for stage in ("encoder", "decoder"):
        assert (model.params.weights[f"{stage}.aggregate.scale"].value != 0.5).any()
    scenes.assert_stream_equals_batch(model, TABLE, every=9, tolerance=1e-4)
    loaded = tmnlite.load(path, parts=PARTS)
    np.testing.assert_array_equal(loaded.predict(tracks).position, model.predict(tracks).position)
    with pytest.raises(InputError, match="ScaledSum"):
        tmnlite.load(path)


def test_a_part_that_cannot_work_is_refused():
    class Narrow(ScaledSum):
        def forward(self, messages, graph):
            return messages, None

    class Learnt(Compass):
        def __init__(self, params, dimensions):
            params.add("softness", [1.0])

    for parts, message in (
        ({"aggregate": Narrow}, "'aggregate' gave the shape"),
        ({"frames": Learnt}, "cannot have weights"),
        ({"features": type("Sizeless", (Offsets,), {"__init__": lambda *_: None})}, "own_size"),
    ):
        with pytest.raises(InputError, match=message):
            changed(parts).fit(Tracks.from_frame(TABLE), epochs=1, progress=False)
