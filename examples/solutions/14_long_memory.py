"""Lesson 14's exercise: the least error that a memory of 32 tracks could have.

Each earlier track is of another stream with a chance of 11/12, so (11/12)^32 = 6% have no answer in
the memory. They can only guess a side. Of the rest, 5% flip, and then the best forecast is wrong.
We score that rule, given the exact shape of both bends: no model can do better on average.
"""

import numpy as np

from tmnlite.data.simulators import simulate

table, _ = simulate("streams", 20_000, streams=12)
z = (table["x"] + 1j * table["y"]).to_numpy().reshape(-1, 12)
stream = np.round(np.angle(z[:, 5]) / (2 * np.pi) * 12) % 12
path = z[:, 6:] * np.exp(-2j * np.pi * stream / 12)[:, None]  # as if every stream ran along x
side = np.sign(path[:, -1].imag)
left = path[side > 0].mean(axis=0)

guess, known = np.ones(len(z)), np.zeros(len(z), bool)
for s in range(12):
    tracks = np.flatnonzero(stream == s)
    known[tracks[1:]] = np.diff(tracks) <= 32
    guess[tracks[1:]] = np.where(known[tracks[1:]], side[tracks[:-1]], 1)
error = np.abs(left.real + 1j * guess[:, None] * left.imag - path).mean()
print(f"{1 - known.mean():.1%} have no answer in the memory, and the least ADE is {error:.2f}.")
assert abs(1 - known.mean() - (11 / 12) ** 32) < 0.01 and 0.3 < error < 0.4
