"""LoCS in JAX: the same cases as `locs_torch`, with every recurrence and the rollout as a scan."""

import math

import jax.numpy as jnp
from jax.lax import collapse, rsqrt, scan
from jax.nn import elu, log_softmax, relu, sigmoid, softmax

from benchmarks.tmn_jax import lstm_cell
from tmnlite.layers.norms import EPSILON
from tmnlite.locs.features import NEAR, TOUCHING
from tmnlite.locs.loss import PATH_SMOOTHING, STEP_SMOOTHING


class Twin:
    """Made inside a traced function, from weights `w` laid out by `locs_torch.converted`."""

    def __init__(self, w, model, graph) -> None:
        self.w, self.settings, self.network = w, model.settings, model.network
        self.scales = model.network.scales
        self.statistics = {name: jnp.float32(x) for name, x in model.statistics.items()}
        self.nodes, self.j, self.i = graph
        self.degree = graph.edges // graph.nodes

    def linear(self, name, x):
        return x @ self.w[f"{name}.W"].T + self.w[f"{name}.b"]

    def mlp(self, name, x, activation, depth, activate_last=False):
        for n in range(1, depth + 1):
            x = self.linear(f"{name}.{n}", x)
            x = activation(x) if n < depth or activate_last else x
        return x

    def norm(self, name, x, from_batch):
        mean, variance = self.statistics[f"{name}.mean"], self.statistics[f"{name}.variance"]
        if from_batch:
            mean, variance = x.mean((0, 1)), x.var((0, 1))
        scale = self.w[f"{name}.gamma"] * rsqrt(variance + EPSILON)
        return (x - mean) * scale + self.w[f"{name}.beta"]

    def mean(self, x):
        return x.reshape(len(x), self.nodes, self.degree, x.shape[2]).sum(2) / max(self.degree, 1)

    def projected(self, name, x):
        """A recurrence's x Wx + b at every step, and its Wh."""
        return x @ self.w[f"{name}.Wx"].T + self.w[f"{name}.b"], self.w[f"{name}.Wh"].T

    def lstm(self, name, x, state=None, reverse=False):
        """Return (the last state, every output)."""

        def cell(state, x):
            h, c = lstm_cell(x + state[0] @ Wh, state[1])
            return (h, c), h

        (x, Wh), zero = self.projected(name, x), jnp.zeros((x.shape[1], self.settings.edge_hidden))
        return scan(cell, state or (zero, zero), x, reverse=reverse)

    def features(self, p, u, trend, axes):
        j, i = self.j, self.i
        r = p[:, j] - p[:, i]
        distance = length(r)
        if self.settings.features == "published":
            vectors = jnp.concatenate([r[:, :, None], u[:, j, None], axes[:, j]], 2)
            local, speed = turn(axes[:, i], vectors), length(u)
            pose = published_pose(local[:, :, 0], local[:, :, 2:], distance[..., 0])
            return speed, jnp.concatenate([local[:, :, 0], pose, local[:, :, 1], speed[:, i]], -1)
        reach = self.scales.reach
        direction = r * distance / (distance**2 + (TOUCHING * reach) ** 2)
        vectors = [r / (reach + distance), axes[:, j, 0], direction, u[:, j] - u[:, i], u[:, i]]
        local = turn(axes[:, i], jnp.stack(vectors, 2))
        local = collapse(local, 2)
        own = turn(axes, jnp.concatenate([u[:, :, None], trend], 2)).reshape(*u.shape[:2], -1)
        return own, jnp.concatenate([NEAR * (reach - distance) / (reach + distance), local], -1)

    def advance(self, p, u, axes, s):
        d = self.mlp("out", s, relu, 3).reshape(*s.shape[:2], 2, -1)
        d = self.network.advance.size * turn(axes.mT, d)
        u = u + d[:, :, 1]
        return p + d[:, :, 0] + self.network.advance.stride * u, u

    def embed(self, own, a, from_batch):
        pose, W = self.network.sizes.pose, self.w["encoder.filter.W"]
        h = elu(self.linear("encoder.filter.1", a[..., pose]))
        h = jnp.concatenate([h, jnp.ones_like(h[..., :1])], -1)
        e = collapse(a[..., None] * h[..., None, :], 2) @ W.reshape(-1, W.shape[2])
        velocity = own[..., : self.network.sizes.velocity]
        n = self.mean(e) + self.linear("encoder.own", velocity)
        n = self.norm("encoder.node_norm", self.mlp("encoder.node", n, elu, 2, True), from_batch)
        sent, received = (n @ W for W in self.w["encoder.edge.ends.W"])
        g = elu(sent[:, self.j] + received[:, self.i] + self.linear("encoder.edge.1", e))
        return self.norm("encoder.edge_norm", elu(self.linear("encoder.edge.2", g)), from_batch)

    def decode(self, own, a, z, s0=None, remembers=1.0):
        types = range(self.settings.skip_first, self.settings.edge_types)
        if self.settings.decoder == "markov":
            x = relu(self.linear("decoder.shared", a))
            messages = {k: relu(self.linear(f"decoder.message{k}", x)) for k in types}
        else:
            messages = {k: self.mlp(f"decoder.message{k}", a, relu, 2, True) for k in types}
        q = self.mean(sum(message * z[..., k, None] for k, message in messages.items()))
        if self.settings.decoder == "markov":
            return q + self.linear("decoder.own", own)

        def confer(k, s, z):
            name = f"decoder.memory_message{k}"
            sent, received = (s @ W for W in self.w[f"{name}.ends.W"])
            first = jnp.tanh(sent[self.j] + received[self.i] + self.w[f"{name}.ends.b"])
            return jnp.tanh(self.linear(f"{name}.2", first)) * z[:, k, None]

        def gru(s, step):
            (x, z), m = step, (s := s * remembers)
            if self.settings.decoder == "recurrent":
                m = self.mean(sum(confer(k, s, z) for k in types)[None])[0]
            (xr, xu, xn), (hr, hu, hn) = jnp.split(x, 3, 1), jnp.split(m @ Wh, 3, 1)
            n = jnp.tanh(xn + sigmoid(xr + hr) * hn)
            s = n + sigmoid(xu + hu) * (s - n)
            return s, s

        s0 = jnp.zeros_like(q[0]) if s0 is None else s0[0]
        x, Wh = self.projected("decoder.gru", jnp.concatenate([own, q], -1))
        return scan(gru, s0, (x, z))[1]

    def elbo(self, motion, target, noise, forgets):
        settings, (p, u, _, axes) = self.settings, motion
        own, a = self.features(*motion)
        g = self.embed(own, a, from_batch=True)
        f, b = self.lstm("encoder.past", g)[1], self.lstm("encoder.future", g, reverse=True)[1]
        prior = self.mlp("encoder.prior", f, elu, 3)
        posterior = self.mlp("encoder.posterior", jnp.concatenate([f, b], -1), elu, 3)
        z = softmax((posterior + noise) / settings.temperature)
        s = self.decode(own, a, z, remembers=~forgets[:, None])
        error = jnp.concatenate(self.advance(p, u, axes, s), -1) - target
        if settings.likelihood == "gaussian":
            nll = jnp.square(error).sum(-1).mean() / (2 * settings.variance)
            nll += math.log(2 * math.pi * settings.variance) / 2
        else:
            nll = settings.sharpness * self.distance(error, "step_error", STEP_SMOOTHING)

        log_q = log_softmax(posterior)
        q = jnp.exp(log_q)
        kl = (q * (log_q - log_softmax(prior))).sum(-1).mean()
        if not settings.no_edge_prior:
            return nll + kl
        if settings.sparsity == "scene":
            q = q.reshape(len(q), -1, self.degree * (self.degree + 1), q.shape[2]).mean(2)
            log_q = jnp.log(q)
        others = settings.edge_types - 1
        fixed = jnp.array(
            [settings.no_edge_prior] + [(1 - settings.no_edge_prior) / others] * others
        )
        return nll + (kl + (q * (log_q - jnp.log(fixed))).sum(-1).mean()) / 2

    def rollout(self, motion, horizon):
        """(horizon, agents, D) positions."""

        def step(state, _=None):
            motion, edges, s = state
            own, a = self.features(*motion)
            edges, f = self.lstm("encoder.past", self.embed(own, a, from_batch=False), edges)
            s = self.decode(own, a, softmax(self.mlp("encoder.prior", f, elu, 3)), s)[-1:]
            p, was, trend, axes = (x[-1:] for x in motion)
            p, u = self.advance(p, was, axes, s)
            trend = (
                self.network.advance.decay[:, None] * trend
                + self.network.advance.gain[:, None] * (u - was)[:, :, None]
            )
            speed, softness = length(u), getattr(self.network.frames, "softness", 0) ** 2
            ahead = (speed * u + softness * axes[:, :, 0]) / (speed**2 + softness)
            axes = jnp.stack([ahead, ahead[..., ::-1] * jnp.array([-1.0, 1.0])], 2)
            return ((p, u, trend, axes), edges, s), p[0]

        state, first = step((motion, None, None))
        return jnp.concatenate([first[None], scan(step, state, length=horizon - 1)[1]])

    def rollout_loss(self, motion, truth):
        error = self.rollout(motion, len(truth)) - truth
        distance = self.distance(error, "rollout_error", PATH_SMOOTHING)
        return self.settings.rollout_weight * distance

    def distance(self, error, usual, smoothing):
        scale = self.statistics[usual].squeeze()
        return jnp.sqrt(jnp.square(error / scale).sum(-1) + smoothing**2).mean() + jnp.log(scale)


def length(vectors):
    return jnp.linalg.norm(vectors, axis=-1, keepdims=True)


def turn(matrix, vectors):
    return (matrix[:, :, None] * vectors[:, :, :, None]).sum(-1)


def published_pose(r, R, distance):
    def angles(v):
        return jnp.arctan2(v[..., 1], v[..., 0]), jnp.arctan2(
            v[..., -1], length(v[..., :2])[..., 0]
        )

    (azimuth, elevation), (yaw, climb) = angles(r), angles(R[:, :, 0])
    if r.shape[-1] == 2:
        return jnp.stack([yaw / math.pi, distance, azimuth / math.pi], -1)
    roll, polar = jnp.arctan2(R[:, :, 1, 2], R[:, :, 2, 2]), math.pi / 2 - elevation
    return jnp.stack([yaw, -climb, roll, math.pi * distance, azimuth, polar], -1) / math.pi
