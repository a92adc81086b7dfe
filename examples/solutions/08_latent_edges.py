"""Lesson 8's exercise: with NOISE = 3, q falls back to the prior.

The types' nlls differ by at most (1.8² - 0.2²) / (2 NOISE²). That was 6.4, and is now 0.18: too
little to pay for any KL. The true posterior is close to the prior too, so q is not at fault.
"""

from pathlib import Path

import numpy as np

# The lesson's definitions, with more noise.
text = (Path(__file__).parents[1] / Path(__file__).name).read_text("utf-8")
lesson = {}
exec(text[: text.index("# %% What the temperature")].replace("), 0.5, 0.8", "), 3, 0.8"), lesson)
softmax, prior_logits = lesson["softmax"], lesson["PRIOR_LOGITS"]

logits = np.zeros((3, 1))
for _ in range(1000):
    dlogits = lesson["sampled"](logits, lesson["gumbel"](32), 0.5)[1].mean(axis=1, keepdims=True)
    logits -= 0.1 * (dlogits + lesson["kl"](logits, prior_logits)[1])
q, prior = softmax(logits).ravel(), softmax(prior_logits).ravel()
print(f"\nq {q}, prior {prior}, true posterior {lesson['posterior'].ravel()}")
assert np.abs(q - prior).max() < 0.03
