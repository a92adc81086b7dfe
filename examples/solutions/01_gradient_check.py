"""Lesson 1's exercise: ReLU at exactly 0.

Neither is wrong, because there is no derivative to be right about. The slope is 0 on the left and
1 on the right. The backward pass picks one side, and a central difference measures the mean of the
two, whatever the step. So check at random points, which never land on a corner.
"""

import numpy as np

s, dy = np.array([-1.0, 0.0, 2.0]), np.array([0.3, 0.8, -0.5])
claimed = dy * (s > 0)


def loss(s):
    return dy @ np.maximum(s, 0)


for step in (1e-2, 1e-6):
    measured = np.array([loss(s + nudge) - loss(s - nudge) for nudge in step * np.eye(3)])
    measured /= 2 * step
    print(f"step {step:g}: claimed {claimed}, measured {measured.round(6)}")
    np.testing.assert_allclose(measured - claimed, [0, dy[1] / 2, 0], atol=1e-8)
