"""The Tree Memory Network in PyTorch, from the same weights and with the same O(log p) tree."""

import numpy as np
import torch
from torch import nn


def fused(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """tmnlite's weights (or gradients) with all gates side by side, as the frameworks like them."""

    def side_by_side(gates: np.ndarray) -> np.ndarray:  # (..., gates, in, k) -> (... in, gates k)
        return gates.swapaxes(-3, -2).reshape(-1, gates.shape[-3] * gates.shape[-1])

    out = {name.rsplit(".", 1)[-1]: w for name, w in weights.items() if "attention" in name}
    out |= {"W": weights["decoder.W"], "gate": weights["decoder.gate"], "Wco": weights["tree.Wco"]}
    out |= {name: side_by_side(weights[f"tree.{name}"]) for name in ("Wh", "Wc")}
    for name, ours in (("encoder", "encoder"), ("decoder", "decoder.lstm")):
        Wx = side_by_side(weights[f"{ours}.Wx"])
        out |= {f"{name}_x": Wx[:-1], f"{name}_b": Wx[-1]}
        out[f"{name}_h"] = side_by_side(weights[f"{ours}.Wh"])
    return out


def plan(tree, writes: int, seen: np.ndarray, every: bool) -> tuple[list, list]:
    """Which rows each level merges, and which are read. Row 0 of a level is the empty node.

    Only the nodes that are read are made, unless `every` one is to be kept for later.
    """
    ends = seen - 1 - tree.age[:, None]
    made = [np.flatnonzero(level | every) for level in tree.needed(ends.T, writes)]

    def rows(level: int, s: np.ndarray) -> np.ndarray:
        return np.where(s < 0, 0, np.searchsorted(made[level], s) + 1)

    merges = [
        rows(d - 1, np.stack([made[d] - 2 ** (d - 1), made[d]], 1))
        for d in range(1, tree.height + 1)
    ]
    return merges, [rows(d, ends[tree.level == d]) for d in dict.fromkeys(tree.level)]


class Twin(nn.Module):
    def __init__(self, weights: dict[str, np.ndarray], horizon: int) -> None:
        super().__init__()
        w = {name: torch.tensor(array) for name, array in fused(weights).items()}
        self.horizon, self.k = horizon, len(w["W"])
        self.encoder = nn.LSTM(len(w["encoder_x"]), self.k)
        self.decoder = nn.LSTMCell(len(w["decoder_x"]), self.k)
        self.lstm_weights = {}
        for name in ("encoder", "decoder"):
            *three, second_bias = getattr(self, name).parameters()
            second_bias.requires_grad_(False).zero_()
            for part, parameter in zip("xhb", three, strict=True):
                parameter.data = w.pop(f"{name}_{part}").t().contiguous()
                self.lstm_weights[f"{name}_{part}"] = parameter
        self.w = nn.ParameterDict(w)

    def gradients(self) -> dict[str, np.ndarray]:
        """In the layout of `fused`."""
        lstm = {name: parameter.grad.t().numpy() for name, parameter in self.lstm_weights.items()}
        return lstm | {name: parameter.grad.numpy() for name, parameter in self.w.items()}

    def encode(self, x):
        _, (h, c) = self.encoder(x)
        return h[0], c[0]

    def remember(self, finished, merges, reads):
        """The nodes that each window reads, (nodes, n, k)."""
        w, k = self.w, self.k
        h, c = self.encode(finished)
        levels = [nn.functional.pad(h, (0, 0, 1, 0))]
        for pairs in merges:
            hs = levels[-1].index_select(0, pairs.view(-1)).view(-1, 2 * k)
            cs = nn.functional.pad(c, (0, 0, 1, 0)).index_select(0, pairs.view(-1)).view(-1, 2 * k)
            gates, beta, o = (hs @ w["Wh"]).split([3 * k, k, k], 1)
            i, fL, fR = torch.addmm(gates, cs, w["Wc"]).sigmoid().chunk(3, 1)
            cL, cR = cs.chunk(2, 1)
            c = fL * cL + fR * cR + i * beta.tanh()
            h = torch.addmm(o, c, w["Wco"]).sigmoid() * c.tanh()
            levels.append(nn.functional.pad(h, (0, 0, 1, 0)))
        parts = [
            level.index_select(0, r.view(-1)) for level, r in zip(levels[::-1], reads, strict=False)
        ]
        return torch.cat(parts).view(-1, reads[0].shape[1], k)

    def decode(self, h, c, u, nodes):
        """Each step's velocity, (horizon, n, D)."""
        w = self.w
        keys = (nodes @ w["Wk"] + w["place"]).transpose(0, 1).contiguous()
        nodes = nodes.transpose(0, 1).contiguous()
        gate, v, p, velocities = w["gate"].sigmoid(), w["v"], torch.zeros_like(u), []
        for _ in range(self.horizon):
            h, c = self.decoder(torch.cat([p, u], 1), (h, c))
            alpha = ((keys + (h @ w["Wq"])[:, None]).tanh() @ v).softmax(1)
            z = torch.bmm(alpha[:, None], nodes).squeeze(1)
            u = torch.addmm(u, torch.lerp(h, z, gate).relu(), w["W"])
            p = torch.add(p, u, alpha=2 / self.horizon)
            velocities.append(u)
        return torch.stack(velocities)

    def forward(self, past, u, finished, merges, reads):
        return self.decode(*self.encode(past), u, self.remember(finished, merges, reads))


def loss(velocity, speed, truth):
    """The mean distance, with `speed` and `truth` already divided by the loss's unit."""
    return ((velocity.cumsum(0) * speed - truth).square().sum(-1) + 1e-6).sqrt().mean()
