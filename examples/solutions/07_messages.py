"""Lesson 7's exercise: walkers heed only those who are closing in.

The isotropic filter wins by more. At a given pose the anisotropic one is a matrix, so its message
is linear in v, and no matrix can switch on the sign of v. An assumption helps only where it is
true. LoCS does not stop at the filter: several ordinary layers follow it.
"""

from pathlib import Path

# The lesson up to its training, with the new rule.
text = (Path(__file__).parents[1] / Path(__file__).name).read_text("utf-8")
lesson = {}
exec(
    text[: text.index("tests, filters")].replace("* (v - r)", "* (v - r) * (v[:, :1] < 0)"), lesson
)

test, left = lesson["crowd"](2000), {}
for name in ("Isotropic", "anisotropic"):
    left[name] = lesson["unexplained"](lesson["train"](lesson[name], seed=0), *test)
    print(f"{name.lower():12}{left[name]:7.1%} of the rule is left unexplained")
assert left["Isotropic"] < 0.9 * left["anisotropic"]
