"""Lesson 6. Local frames, and three ways to lose a symmetry.

Turn a scene and move it, and its future turns and moves with it. A network can be left to learn
that from data, or be built so that it cannot do otherwise. LoCS does the second. Each agent i gets
axes of its own, the columns of Q, with the first along its velocity u. Then

    a_ji = Qᵀ [p_j - p_i, u_j]        how i sees j
    d_i  = network(a_1i, a_2i, ...)   any network at all
    p_i' = p_i + Q d_i                its answer, back in the world

Turn the scene by R, and Q becomes R Q. Since (R Q)ᵀ R = Qᵀ, a does not change, so d does not, and
the answer becomes R Q d. That is the whole proof. It needs only that the axes turn with the scene.
The library's version is locs/frames.py.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import special_ortho_group

from tmnlite import check, layers

np.set_printoptions(precision=3, suppress=True)
rng = np.random.default_rng(0)
WEIGHTS = {D: (rng.normal(size=(2 * D, 8)), rng.normal(size=(8, D))) for D in (2, 3)}


def step(p, u, axes):
    """The next positions, from a network with random weights. axes is Qᵀ, (agents, D, D)."""
    first, second = WEIGHTS[p.shape[1]]
    r = np.einsum("iad,ijd->ija", axes, p - p[:, None])
    a = np.concatenate([r, np.einsum("iad,jd->ija", axes, u)], axis=2)  # (i, j, 2 D)
    d = np.tanh(a @ first).mean(axis=1) @ second
    return p + np.einsum("iad,ia->id", axes, d)


def flat_axes(ahead):
    return np.stack([ahead, ahead[:, ::-1] * [-1, 1]], axis=1)  # ahead, and left


def paper_2d(p, u):
    angle = np.arctan2(u[:, 1], u[:, 0])
    return step(p, u, flat_axes(np.column_stack([np.cos(angle), np.sin(angle)])))


def report(name, model, u, exact, **options):
    """Print how far turning, moving and renaming the scene is from doing so to the answer."""
    inputs = {"p": (P[:, : u.shape[1]], "point"), "u": (u, "vector")}
    error = check.equivariance(model, inputs, "point", tolerance=np.inf, **options)
    print(f"  {name:52}{error:8.0e}")
    assert error < 1e-12 if exact else error > 0.01


P, U = rng.normal(size=(2, 4, 3))
MOVING = U[:, :2]
print("The error in symmetry, where 1e-15 is rounding")
report("the world's axes", lambda p, u: step(p, u, np.tile(np.eye(2), (4, 1, 1))), MOVING, False)
report("local frames", paper_2d, MOVING, True)

# %% 1. Z-scores
#
# It is a habit to give each input column mean 0 and deviation 1. But a scale for each axis squashes
# the plane, and a shifted velocity points somewhere new. Neither turns with the scene. The paper
# divides everything by one speed, which does.


def z_scored(p, u, mean=(0.5, -0.2), deviation=(2.0, 0.7)):
    return paper_2d(p / deviation, (u - mean) / deviation) * deviation


report("1. z-scores", z_scored, MOVING, False)
report("   one scale for all", lambda p, u: 2 * paper_2d(p / 2, u / 2), MOVING, True)

# %% 2. An agent that stands still
#
# atan2(0, 0) is 0, so a still agent faces the world's x axis however the scene is turned. No choice
# of a unit vector could be right, because a zero vector turns into itself. So let the axis fade, or
# hand over to the axis of the step before, as the speed falls below some softness κ:
#
#     y = (|u| u + κ² last) / b,      b = |u|² + κ²
#
# Backwards, use ∂|u|/∂u = u / |u| and ∂b/∂u = 2 u. There are three places where u appears:
#
#     du    = (|u| dy + (dy · u) u / |u| - 2 (dy · y) u) / b
#     dlast = κ² dy / b
#
# A forecast makes new frames from its own velocities, which is why frames need a backward pass.

SOFTNESS = 0.1


def dot(a, b):
    return np.sum(a * b, axis=1, keepdims=True)


def direction(u, last=0):
    return (np.sqrt(dot(u, u)) * u + SOFTNESS**2 * last) / (dot(u, u) + SOFTNESS**2)


def direction_backward(dy, u, y):
    speed, b = np.sqrt(dot(u, u)), dot(u, u) + SOFTNESS**2
    unit = u / np.maximum(speed, 1e-300)
    return (speed * dy + dot(dy, u) * unit - 2 * dot(dy, y) * u) / b, SOFTNESS**2 * dy / b


def fading(p, u):
    return step(p, u, flat_axes(direction(u)))


ONE_STILL = MOVING * [[0], [1], [1], [1]]
report("2. one agent still", paper_2d, ONE_STILL, False)
report("   axes that fade", fading, ONE_STILL, True)

# Such an agent would never start to move. So LoCS fills in a missing `last` from a given heading,
# or from where the neighbours are. Both turn with the scene.

# %% 3. The missing third angle
#
# In 3D a velocity fixes yaw and pitch, but not the roll about itself. The paper keeps left level,
# which brings in the world's z axis: good for turns about z, and for no others. The cure is a
# second vector that turns with the scene. Ours is last × u, the axis of the agent's latest turn.


def solid_axes(ahead, up):
    left = np.cross(up, ahead)
    return np.stack([ahead, left, np.cross(ahead, left)], axis=1)


def level(p, u):
    return step(p, u, solid_axes(direction(u), [0, 0, 1]))


def free_axes(u, last):
    return solid_axes(direction(u, last), direction(np.cross(last, u)))


def free(p, u):
    return step(p, u, free_axes(u, direction(p - p.mean(axis=0))))  # a stand-in for the last axis


report("3. level frames in 3D, turned about z", level, U, True, upright=True)
report("   the same, turned any way", level, U, False)
report("   frames from two vectors, turned any way", free, U, True)

# %% The gradient, and the library's frames

u, (last, dy) = MOVING * [[0.05], [0.2], [1], [5]], rng.normal(size=(2, 4, 2))
du, dlast = direction_backward(dy, u, direction(u, last))
check.gradients(lambda: np.sum(dy * direction(u, last)), {"u": (u, du), "last": (last, dlast)})

frames = layers.UprightFrames(SOFTNESS)
axes, cache = frames.forward(u, flat_axes(last))
their_du, their_dlast = frames.backward(np.stack([dy, 0 * dy], axis=1), cache)
for ours, theirs in [(flat_axes(direction(u, last)), axes), (du, their_du)]:
    np.testing.assert_allclose(ours, theirs, atol=1e-12)
np.testing.assert_allclose(dlast, their_dlast[:, 0], atol=1e-12)

last = np.zeros((4, 3, 3))
last[:, 0] = direction(P)
frames = layers.FreeFrames(SOFTNESS)
np.testing.assert_allclose(free_axes(U, last[:, 0]), frames.forward(U, last)[0], atol=1e-12)
check.layer(frames, U, last)  # its backward pass adds one rule: for a × b, da = b × dy, db = dy × a
print("Values and gradients agree with finite differences, and with the library's frames.")

# %% The figure
#
# Turn the scene, take a step, and turn the answer back. With symmetry, all the answers coincide.

cases = {
    "1. z-scores": (z_scored, lambda p, u: 2 * paper_2d(p / 2, u / 2), MOVING),
    "2. agent 0 is still": (paper_2d, fading, ONE_STILL),
    "3. no third angle (3D, from above)": (level, free, U),
}
figure, panels = plt.subplots(1, 3, figsize=(13, 5), layout="constrained")
for axes, (title, (broken, mended, u)) in zip(panels, cases.items(), strict=True):
    p = P[:, : u.shape[1]]
    turns = special_ortho_group.rvs(u.shape[1], 150, rng)  # rotations, drawn evenly
    for model, marks, colour, label in [
        (broken, ".", "#D55E00", "broken: agent 0's next place, for 150 turns"),
        (mended, "x", "#0072B2", "mended: the same"),
    ]:
        answers = np.array([model(p @ R.T, u @ R.T)[0] @ R for R in turns])
        size = 4 if model is broken else 9
        axes.plot(*answers.T[:2], marks, color=colour, markersize=size, label=label)
    axes.plot(*p.T[:2], "o", color="k", fillstyle="none", label="the agents")
    for number, place in enumerate(p):
        axes.text(*place[:2], f"  {number}")
    axes.set(title=title, xlabel="x", ylabel="y")
    axes.set_aspect("equal", adjustable="datalim")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure.savefig("06_local_frames.png")

# Try: mirror the scene. Are these frames symmetric under that too? Should they be, for traffic?
