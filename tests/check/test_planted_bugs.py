"""Mistakes that trajectory code has made. Each must be found, and shrunk to a small scene."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import Phase, given, settings

from tmnlite import check
from tmnlite.check import strategies


def length(v):
    return np.linalg.norm(v, axis=-1, keepdims=True)


def step(p, u, graph, bug=None):
    """A small LoCS step that is exact under every turn about z, unless a bug is named."""
    sender, receiver = graph
    if bug == "float32 before differences":
        p = p.astype(np.float32).astype(float)
    if bug == "z-scores":
        u = u / np.arange(1, u.shape[1] + 1)
    if bug == "zero means missing":
        u = np.where(p.any(axis=1, keepdims=True), u, 0)

    ground = u[:, :2]
    ahead = ground / np.sqrt(length(ground) ** 2 + 0.01)
    if bug == "a still agent faces along x":
        angle = np.arctan2(u[:, 1], u[:, 0])
        ahead = np.column_stack([np.cos(angle), np.sin(angle)])
    if bug == "a climb has a heading":  # only standing still is guarded against
        ahead = ground / np.where(u.any(axis=1, keepdims=True), length(ground), 1)
    axes = np.stack([ahead, ahead[:, ::-1] * [-1, 1]], axis=1)

    r = (p[sender] - p[receiver])[:, :2]
    seen = np.einsum("ead,ed->ea", axes[sender * 0 if bug == "one frame for all" else receiver], r)
    message = seen / (length(r) + (bug != "coincident agents divide by zero"))
    if bug == "angles wrap":
        angle = np.arctan2(u[:, 1], u[:, 0])
        turn = (angle[sender] - angle[receiver] + np.pi) % (2 * np.pi) - np.pi
        message = message + turn[:, None] * length(ground[sender]) * length(ground[receiver])
    if bug == "ids decide ties" and len(r):  # only the nearest neighbour sends
        apart = np.where(receiver == receiver[:, None], length(r)[:, 0].round(6), np.inf)
        message = message * (apart.argmin(axis=1) == np.arange(len(r)))[:, None]

    total = np.zeros_like(ahead)
    np.add.at(total, receiver, message)
    if bug == "+= keeps one edge":
        total[receiver] = message
    count = np.bincount(receiver, minlength=len(p))[:, None]
    d = np.tanh(1 + total / (count if bug == "the mean of no edges" else np.maximum(count, 1)))
    move = np.einsum("nda,na->nd" if bug == "Q for its transpose" else "nad,na->nd", axes, d)
    return p + u + np.pad(move, [(0, 0), (0, p.shape[1] - 2)])


def smallest_failure(bug, dimensions=2):
    """The scene that Hypothesis ends with, and its message; or None."""
    failures = []

    @settings(max_examples=100, report_multiple_bugs=False, phases=[Phase.generate, Phase.shrink])
    @given(strategies.scenes(dimensions=dimensions))
    def symmetric(scene):
        p, u, graph = scene
        inputs = {"p": (p, "point"), "u": (u, "vector"), "graph": (graph, "graph")}
        failures.append(scene)
        check.equivariance(lambda **x: step(**x, bug=bug), inputs, "point", upright=True)

    try:
        with np.errstate(all="ignore"):
            symmetric()
    except AssertionError as error:
        return failures[-1], str(error)


BUGS = {  # the fewest agents and edges that can show each
    "a still agent faces along x": (1, 0),
    "a climb has a heading": (1, 0),
    "z-scores": (1, 0),
    "zero means missing": (1, 0),
    "float32 before differences": (1, 0),
    "Q for its transpose": (1, 0),
    "the mean of no edges": (1, 0),
    "coincident agents divide by zero": (2, 1),
    "one frame for all": (2, 1),
    "angles wrap": (2, 1),
    "ids decide ties": (3, 2),
    "+= keeps one edge": (3, 2),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found_and_shrunk(bug):
    scene, message = smallest_failure(bug, 3 if "climb" in bug else 2)
    agents, edges = BUGS[bug]
    assert len(scene.position) <= agents + 1 and scene.graph.shape[1] == edges
    assert "For agent" in message


@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_step_without_a_bug_passes(dimensions):
    assert smallest_failure(None, dimensions) is None


@given(strategies.scenes(dimensions=3, steps=3), strategies.transforms(3, reflections=True))
def test_a_drawn_transform_fits_any_scene(scene, transform):
    np.testing.assert_array_equal(np.diff(scene.position, axis=1), scene.velocity[:, 1:])
    inputs = {"p": (scene.position, "point")}
    check.equivariance(lambda p: p - p.mean(axis=0), inputs, "vector", under=transform)
    np.testing.assert_allclose(transform.rotation @ transform.rotation.T, np.eye(3), atol=1e-14)


def test_the_checkers_do_not_import_hypothesis():
    code = "import sys, tmnlite.check; sys.exit('hypothesis' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
