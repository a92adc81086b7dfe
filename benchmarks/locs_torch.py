"""LoCS in PyTorch, to time against and to check gradients with.

It is written for speed on batches in which everyone is always present and the graph is fixed.
Arrays are then (steps, nodes or edges, values), and the fused LSTM and GRU apply. It has the
default network in 2D, and the published one with either decoder. Its rollouts are 2D.
"""

import copy
import math

import numpy as np
import torch
from torch.nn import functional as F

from tmnlite.layers.norms import EPSILON
from tmnlite.locs.features import NEAR, TOUCHING
from tmnlite.locs.loss import PATH_SMOOTHING, STEP_SMOOTHING


def converted(named: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Our weights, or our gradients, in PyTorch's layouts."""
    theirs = {}
    for name, array in named.items():
        layer, _, kind = name.rpartition(".")
        if kind in ("Wx", "Wh", "Wm"):
            stacked = array.transpose(0, 2, 1).reshape(-1, array.shape[1])  # a row for each output
            if kind == "Wx":
                stacked, theirs[f"{layer}.b"] = stacked[:, :-1], stacked[:, -1]
            theirs[f"{layer}.{'Wx' if kind == 'Wx' else 'Wh'}"] = stacked
        else:
            theirs[name] = array.T if array.ndim == 2 else array
    return {name: np.array(array, order="C") for name, array in theirs.items()}


class Twin(torch.nn.Module):
    def __init__(self, model, graph) -> None:
        """`graph` is one step's. All its nodes must hear equally many."""
        super().__init__()
        self.settings, self.network = model.settings, model.network
        self.scales = model.network.scales
        weights = converted(model.params.named(model.params.values))
        self.w = {name: torch.nn.Parameter(torch.from_numpy(x)) for name, x in weights.items()}
        self.all = torch.nn.ParameterList(self.w.values())
        self.statistics = {k: torch.tensor(x).float() for k, x in model.statistics.items()}
        self.use(graph)
        self.decay, self.gain = (
            torch.tensor(x[:, None]).float()
            for x in (self.network.advance.decay, self.network.advance.gain)
        )

    def use(self, graph) -> "Twin":
        self.graph, self.degree = graph, graph.edges // graph.nodes
        self.j, self.i = torch.tensor(graph.sender), torch.tensor(graph.receiver)
        return self

    def compiled(self) -> "Twin":
        """With the parts between the recurrences compiled. A whole rollout takes too long."""
        twin = copy.copy(self)
        for part in ("features", "embed", "advance"):
            setattr(twin, part, torch.compile(getattr(self, part), dynamic=False))
        return twin

    def gradients(self) -> dict[str, np.ndarray]:
        return {name: weight.grad.numpy() for name, weight in self.w.items()}

    # Small parts

    def linear(self, name, x):
        return F.linear(x, self.w[f"{name}.W"], self.w[f"{name}.b"])

    def mlp(self, name, x, activation, depth, activate_last=False):
        for n in range(1, depth + 1):
            x = self.linear(f"{name}.{n}", x)
            x = activation(x, inplace=True) if n < depth or activate_last else x
        return x

    def norm(self, name, x, from_batch):
        running = [None if from_batch else self.statistics[f"{name}.{k}"] for k in STATISTICS]
        weights = self.w[f"{name}.gamma"], self.w[f"{name}.beta"]
        y = F.batch_norm(x.flatten(0, 1), *running, *weights, from_batch, eps=EPSILON)
        return y.view_as(x)

    def mean(self, x):
        by_node = x.unflatten(1, (self.graph.nodes, self.degree))
        return by_node.mean(dim=2) if self.degree else by_node.sum(dim=2)

    def recurrent_weights(self, name):
        bias = self.w[f"{name}.b"]
        return [self.w[f"{name}.Wx"], self.w[f"{name}.Wh"], bias, torch.zeros_like(bias)]

    def lstm(self, name, x, state=None):
        weights = self.recurrent_weights(name)
        state = state or [x.new_zeros(1, x.shape[1], weights[1].shape[1])] * 2
        if len(x) == 1:
            h, c = torch.lstm_cell(x[0], [part[0] for part in state], *weights)
            return h[None], [h[None], c[None]]
        h, *state = torch.lstm(x, state, weights, True, 1, 0.0, True, False, False)
        return h, state

    def gru(self, x, s0=None):
        s0 = x.new_zeros(1, x.shape[1], self.settings.hidden) if s0 is None else s0
        weights = self.recurrent_weights("decoder.gru")
        return torch.gru(x, s0, weights, True, 1, 0.0, True, False, False)[0]

    # Geometry

    def features(self, p, u, trend, axes):
        def ends(x):
            return x.index_select(1, self.j), x.index_select(1, self.i)

        (p_j, p_i), (u_j, u_i), (axes_j, axes_i) = ends(p), ends(u), ends(axes)
        r = p_j - p_i
        distance = r.norm(dim=-1, keepdim=True)
        if self.settings.features == "published":
            local = turn(axes_i, torch.cat([r[:, :, None], u_j[:, :, None], axes_j], dim=2))
            speed = u.norm(dim=-1, keepdim=True)
            pose = published_pose(local[:, :, 0], local[:, :, 2:], distance[..., 0])
            return speed, torch.cat([local[:, :, 0], pose, local[:, :, 1], ends(speed)[1]], dim=-1)
        reach = self.scales.reach
        direction = r * distance / (distance**2 + (TOUCHING * reach) ** 2)
        vectors = [r / (reach + distance), axes_j[:, :, 0], direction, u_j - u_i, u_i]
        local = turn(axes_i, torch.stack(vectors, dim=2)).flatten(2)
        own = turn(axes, torch.cat([u[:, :, None], trend], dim=2)).flatten(2)
        return own, torch.cat([NEAR * (reach - distance) / (reach + distance), local], dim=-1)

    def advance(self, p, u, axes, s):
        d = self.mlp("out", s, F.relu, 3).unflatten(-1, (2, -1))
        d_p, d_u = (self.network.advance.size * turn(axes.mT, d)).unbind(dim=2)
        return p + d_p + self.network.advance.stride * (u + d_u), u + d_u

    def next_axes(self, u, last):
        speed = u.norm(dim=-1, keepdim=True)
        softness = getattr(self.network.frames, "softness", 0) ** 2
        ahead = (speed * u + softness * last[:, :, 0]) / (speed**2 + softness)
        return torch.stack([ahead, ahead.flip(-1) * LEFT], dim=2)

    # The network

    def embed(self, own, a, from_batch):
        pose, W = self.network.sizes.pose, self.w["encoder.filter.W"]
        h = F.pad(F.elu(self.linear("encoder.filter.1", a[..., pose])), (0, 1), value=1.0)
        e = (a[..., None] * h[..., None, :]).flatten(2) @ W.flatten(0, 1)
        velocity = own[..., : self.network.sizes.velocity]
        n = self.mean(e) + self.linear("encoder.own", velocity)
        n = self.norm("encoder.node_norm", self.mlp("encoder.node", n, F.elu, 2, True), from_batch)
        sent, received = (n @ W for W in self.w["encoder.edge.ends.W"])
        g = sent.index_select(1, self.j) + received.index_select(1, self.i)
        g = F.elu(g + self.linear("encoder.edge.1", e), inplace=True)
        g = F.elu(self.linear("encoder.edge.2", g), inplace=True)
        return self.norm("encoder.edge_norm", g, from_batch)

    def decode(self, own, a, z, s0=None, forgets=None):
        types = range(self.settings.skip_first, self.settings.edge_types)
        if self.settings.decoder == "markov":
            x = F.relu(self.linear("decoder.shared", a), inplace=True)
            messages = (F.relu(self.linear(f"decoder.message{k}", x), inplace=True) for k in types)
        else:
            messages = (self.mlp(f"decoder.message{k}", a, F.relu, 2, True) for k in types)
        heard = [self.mean(m * z[..., k, None]) for k, m in zip(types, messages, strict=True)]
        q = sum(heard[1:], heard[0])
        if self.settings.decoder == "markov":
            return q + self.linear("decoder.own", own)
        x = torch.cat([own, q], dim=-1)
        if self.settings.decoder == "recurrent":
            return self.conferring(x, z, types)
        if forgets is None or not forgets.any():
            return self.gru(x, s0)
        s = q.new_empty(q.shape)
        s[:, ~forgets] = self.gru(x[:, ~forgets])
        s[:, forgets] = self.gru(x[:, forgets].flatten(0, 1)[None]).view(len(x), -1, s.shape[2])
        return s

    def conferring(self, x, z, types):
        """The paper's recurrent decoder, whose gates read messages between the states."""
        s, states = x.new_zeros(x.shape[1], self.settings.hidden), []
        projected = F.linear(x, self.w["decoder.gru.Wx"], self.w["decoder.gru.b"])
        for x_t, z_t in zip(projected.unbind(), z.unbind(), strict=True):
            heard = 0
            for k in types:
                name = f"decoder.memory_message{k}"
                sent, received = (s @ self.w[f"{name}.ends.W"]).unbind()
                received = (received + self.w[f"{name}.ends.b"]).index_select(0, self.i)
                first = (sent.index_select(0, self.j) + received).tanh_()
                heard = heard + self.linear(f"{name}.2", first).tanh_() * z_t[:, k, None]
            m = F.linear(self.mean(heard[None])[0], self.w["decoder.gru.Wh"])
            (xr, xu, xn), (mr, mu, mn) = x_t.chunk(3, 1), m.chunk(3, 1)
            s = torch.lerp((xn + (xr + mr).sigmoid() * mn).tanh(), s, (xu + mu).sigmoid())
            states.append(s)
        return torch.stack(states)

    def elbo(self, motion, target, noise, forgets):
        settings, (p, u, _, axes) = self.settings, motion
        own, a = self.features(*motion)
        g = self.embed(own, a, from_batch=True)
        f, b = self.lstm("encoder.past", g)[0], self.lstm("encoder.future", g.flip(0))[0].flip(0)
        prior = self.mlp("encoder.prior", f, F.elu, 3)
        posterior = self.mlp("encoder.posterior", torch.cat([f, b], dim=-1), F.elu, 3)
        z = softmax((posterior + noise) / settings.temperature)
        s = self.decode(own, a, z, forgets=forgets)
        error = torch.cat(self.advance(p, u, axes, s), dim=-1) - target
        if settings.likelihood == "gaussian":
            nll = error.square().sum(dim=-1).mean() / (2 * settings.variance)
            nll = nll + math.log(2 * math.pi * settings.variance) / 2
        else:
            nll = settings.sharpness * self.distance(error, "step_error", STEP_SMOOTHING)

        log_q, log_p = (x.movedim(-1, 0).log_softmax(dim=0) for x in (posterior, prior))
        q = log_q.exp()
        kl = (q * (log_q - log_p)).sum(dim=0).mean()
        if not settings.no_edge_prior:
            return nll + kl
        if settings.sparsity == "scene":
            q = q.unflatten(2, (-1, self.degree * (self.degree + 1))).mean(dim=3)
            log_q = q.log()
        others = settings.edge_types - 1
        fixed = [settings.no_edge_prior] + [(1 - settings.no_edge_prior) / others] * others
        sparse = (q * (log_q - torch.tensor(fixed).log()[:, None, None])).sum(dim=0).mean()
        return nll + (kl + sparse) / 2

    def rollout(self, motion, horizon):
        """(horizon, agents, D) positions."""
        path, edges, s = [], None, None
        for _ in range(horizon):
            own, a = self.features(*motion)
            f, edges = self.lstm("encoder.past", self.embed(own, a, from_batch=False), edges)
            s = self.decode(own, a, softmax(self.mlp("encoder.prior", f, F.elu, 3)), s)[-1:]
            p, was, trend, axes = (x[-1:] for x in motion)
            p, u = self.advance(p, was, axes, s)
            trend = self.decay * trend + self.gain * (u - was)[:, :, None]
            motion = p, u, trend, self.next_axes(u, axes)
            path.append(p)
        return torch.cat(path)

    def rollout_loss(self, motion, truth):
        error = self.rollout(motion, len(truth)) - truth
        distance = self.distance(error, "rollout_error", PATH_SMOOTHING)
        return self.settings.rollout_weight * distance

    def distance(self, error, usual, smoothing):
        scale = self.statistics[usual].item()
        return ((error / scale).square().sum(dim=-1) + smoothing**2).sqrt().mean() + math.log(scale)


STATISTICS = ("mean", "variance")
LEFT = torch.tensor([-1.0, 1.0])


def softmax(logits):
    """Over a last axis of two or three, which PyTorch does faster as a first axis."""
    return logits.movedim(-1, 0).softmax(dim=0).movedim(0, -1)


def turn(matrix, vectors):
    """A batched product of matrices this small is slower than multiplying and summing."""
    return (matrix[:, :, None] * vectors[:, :, :, None]).sum(dim=-1)


def published_pose(r, R, distance):
    def angles(v):
        return v[..., 1].atan2(v[..., 0]), v[..., -1].atan2(v[..., :2].norm(dim=-1))

    (azimuth, elevation), (yaw, climb) = angles(r), angles(R[:, :, 0])
    if r.shape[-1] == 2:
        return torch.stack([yaw / math.pi, distance, azimuth / math.pi], dim=-1)
    roll, polar = R[:, :, 1, 2].atan2(R[:, :, 2, 2]), math.pi / 2 - elevation
    return torch.stack([yaw, -climb, roll, math.pi * distance, azimuth, polar], dim=-1) / math.pi
