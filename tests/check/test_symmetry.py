import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tmnlite import check
from tmnlite.check.symmetry import random_rotation

POINTS = {"p": (np.random.default_rng(0).normal(size=(4, 3)), "point")}


def test_a_symmetric_function_passes_with_every_kind_of_output():
    def summary(p, mass):
        r = p[:, None] - p
        distance = np.linalg.norm(r, axis=-1)
        force = r.sum(axis=1) * mass[:, None]
        return p + force, force, distance.sum(axis=1), distance, distance.max()

    inputs = POINTS | {"mass": ([1.0, 2, 3, 4], "scalar")}
    assert (
        check.equivariance(summary, inputs, ["point", "vector", "scalar", "pair", "global"]) < 1e-12
    )
    check.invariance(lambda p: p.var(axis=0).sum(), POINTS)


@pytest.mark.parametrize(
    ("function", "broken"),
    [
        (lambda p: p + [1, 0, 0], "rotation"),
        (lambda p: 2 * p, "translation"),
        (lambda p: 2 * p - p[0], "renaming"),
        (lambda p: p * np.nan, "rotation"),
    ],
)
def test_a_failure_names_the_transform_and_the_output(function, broken):
    with pytest.raises(AssertionError, match=f"output 1, a point, is off by .* under {broken};"):
        check.equivariance(lambda p: (p, function(p)), POINTS, ["point", "point"])


def test_gravity_is_symmetric_only_when_upright():
    check.equivariance(lambda p: p - [0, 0, 1], POINTS, "point", upright=True)
    with pytest.raises(AssertionError, match="rotation"):
        check.equivariance(lambda p: p - [0, 0, 1], POINTS, "point")


def test_a_check_of_nothing_is_refused():
    for wrong in ({"under": []}, {"under": ["rotate"]}, {"trials": 0}):
        with pytest.raises(ValueError):
            check.equivariance(lambda p: p, POINTS, "point", **wrong)


@given(st.sampled_from([2, 3]), st.integers(0, 2**31))
def test_rotations_are_proper(dimensions, seed):
    rotation = random_rotation(dimensions, np.random.default_rng(seed))
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(dimensions), atol=1e-14)
    assert np.linalg.det(rotation) == pytest.approx(1)


def test_a_failure_names_the_agent_as_it_was_given_and_both_values():
    def second_is_special(p):
        return np.where(np.arange(3) == 1, 7.0, 0.0) * (p[:, 0] == 5)

    inputs = {"p": ([[0.0, 0], [5, 0], [1, 1]], "point")}
    with pytest.raises(AssertionError, match=r"renaming.*agent 1, .* gives 0.0, .* gives 7.0"):
        check.equivariance(second_is_special, inputs, "scalar", under="renaming")


def test_a_cross_product_turns_but_is_not_mirrored():
    def spin(u):
        return np.cross(u, u.mean(axis=0))

    inputs = {"u": (POINTS["p"][0], "vector")}
    check.equivariance(spin, inputs, "vector")
    check.equivariance(lambda u: 2 * u, inputs, "vector", under=["rotation", "reflection"])
    with pytest.raises(AssertionError, match="under reflection"):
        check.equivariance(spin, inputs, "vector", under=["rotation", "reflection"])


def test_edges_follow_a_given_graph():
    def lengths(p, graph, weight):
        return weight * np.linalg.norm(p[graph[0]] - p[graph[1]], axis=1)

    inputs = POINTS | {"graph": ([[3, 0, 1], [0, 2, 2]], "graph"), "weight": ([1, 2, 3], "edge")}
    check.equivariance(lengths, inputs, "edge")
    with pytest.raises(AssertionError, match="an edge, is off by .* under renaming.*For edge"):
        check.equivariance(lambda **x: np.sort(lengths(**x)), inputs, "edge")


def test_a_function_may_draw_its_own_edges():
    def offsets(p):
        receiver, sender = np.nonzero(1 - np.eye(len(p)))
        return p[sender] - p[receiver]

    check.equivariance(lambda p: np.linalg.norm(offsets(p), axis=1), POINTS, "edge")
    check.equivariance(offsets, {"p": (np.ones((1, 2)), "point")}, "edge")
    with pytest.raises(AssertionError, match="under rotation"):
        check.equivariance(offsets, POINTS, "edge")
    with pytest.raises(ValueError, match=r"shape \(12, 3\), but a scalar's starts \(4,\)"):
        check.equivariance(offsets, POINTS, "scalar")


@pytest.mark.parametrize(
    ("function", "kind", "named"),
    [
        (lambda p: p.sum(), "global", "entry 0"),
        (lambda p: p @ p.T, "pair", r"agent \d and \d"),
    ],
)
def test_other_kinds_are_named_too(function, kind, named):
    with pytest.raises(AssertionError, match=named):
        check.equivariance(function, POINTS, kind)
