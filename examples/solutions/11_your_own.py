"""Lesson 11's exercise: a backward pass that turns the wrong way.

Both gradient tests find it, and Hypothesis shrinks it to one row and one step. The symmetry test
never runs a backward pass. Nor would the scores have told you: these turns are gentle, so the wrong
gradient still points roughly downhill, and the model still beats constant velocity by far.
"""

import re
import runpy
from pathlib import Path

import numpy as np

import tmnlite

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
left, turned = lesson["left"], lesson["turned"]


def planted(self, dway, cache):
    u_t, omega = cache
    du_t = dway[:, ::-1].cumsum(axis=1)[:, ::-1]
    domega = np.sum(du_t * left(u_t), axis=2) @ self.t
    return turned(du_t, omega * self.t).sum(axis=1), domega[:, None]  # the minus is gone


def failure(test):
    """Hypothesis's smallest failing case, if there is one."""
    try:
        test()
    except AssertionError as error:
        notes = "\n".join(getattr(error, "__notes__", []))
        return "fails with " + ", ".join(re.findall(r"\w+=\d+", notes))


lesson["Arc"].backward = planted
names = "the_layers_gradient", "the_networks_gradient", "forecasts_turn_and_move_with_the_scene"
found = {name: failure(lesson[f"test_{name}"]) for name in names}
print("\nWith the bug:")
for name, case in found.items():
    print(f"{name}: {case or 'passed'}")
assert [bool(case) for case in found.values()] == [True, True, False]

model = lesson["model"]
wrong = lesson["Turner"](model.observe, model.horizon).fit(lesson["train"], progress=False)
scores = tmnlite.evaluate(wrong, lesson["test"])
coasting = scores["baselines"]["constant_velocity"]["ade"]
print(f"ADE {scores['ade']:.3f} with the bug, {lesson['scores']['ade']:.3f} without it")
print(f"Constant velocity has {coasting:.3f}.")
assert scores["ade"] < coasting / 2
