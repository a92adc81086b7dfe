import numpy as np
import pytest

from tmnlite.training.optimisers import SGD, Adam, clip, cosine_schedule, decay


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_adam_and_sgd_follow_their_equations(dtype):
    gradients = np.random.default_rng(0).normal(size=(5, 40))
    adam, sgd = Adam(np.zeros(40, dtype)), SGD(np.zeros(40, dtype))
    m = v = velocity = after_adam = after_sgd = 0
    for t, g in enumerate(gradients, 1):
        adam.step(g, 0.1, t)
        sgd.step(g, 0.1, t)
        m, v, velocity = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2, 0.9 * velocity + g
        after_adam -= 0.1 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        after_sgd -= 0.1 * velocity
    tolerance = 20 * np.finfo(dtype).eps
    np.testing.assert_allclose([adam.values, sgd.values], [after_adam, after_sgd], atol=tolerance)


@pytest.mark.parametrize(("limit", "expected"), [(1, [0.6, 0.8]), (6, [3, 4]), (0, [3, 4])])
def test_clipping_keeps_the_direction(limit, expected):
    grads = np.array([3.0, 4.0])
    assert clip(grads, limit) == 5
    np.testing.assert_allclose(grads, expected)


def test_decay_spares_unused_weights():
    values = np.ones(2)
    decay(values, np.array([0.0, 3.0]), 0.25)
    assert values.tolist() == [1, 0.75]


def test_the_schedule_warms_up_and_then_falls():
    rates = np.array([cosine_schedule(n / 100) for n in range(101)])
    assert (np.diff(rates[:6]) > 0).all() and (np.diff(rates[5:]) < 0).all()
    assert rates[[0, 5, 100]] == pytest.approx([0.02, 1, 0.01])
