"""A whole forecaster's gradient against finite differences."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from tmnlite.check.gradients import gradients

NOISE = 0.05  # added to every weight
MOST_BATCHES = 20  # drawn in search of one that reaches every weight: a memory may be empty


def model(
    model: Any, tracks: Any, *, batch: int = 4, tolerance: float = 1e-4, seed: int = 0
) -> float:
    """Check the gradient of a forecaster's loss on a batch of `tracks`, for every weight.

    The model may be trained or not, and is left as it is: a float64 copy is checked, as in the
    last stage of training. The copy's weights get a little noise, because a layer that starts at
    zero hides every mistake below it. Return the largest error, or raise AssertionError.
    """
    # Checking a layer need not wait for the readers and the training loop to be imported.
    from tmnlite.models.fitting import prepare
    from tmnlite.models.inputs import as_tracks
    from tmnlite.training.loop import Shard

    twin, rng = copy.copy(model), np.random.default_rng(seed)
    twin.settings = replace(model.settings, dtype="float64", holdout=0)
    _, data = prepare(twin, "scratch" if model.network is None else model, as_tracks(tracks), None)
    for _ in twin.stages[1:]:
        twin.next_stage()
    twin.params.values += rng.normal(0, NOISE, twin.params.values.shape)
    constants: list[Any] = []

    def loss() -> float:
        """Every call draws the same noise, and gets back the constants of the first."""
        first = iter(constants.copy())

        def constant(value: Any) -> Any:
            constants.append(value)
            return next(first, value)

        twin.params.grads[:] = 0
        shard = Shard(0, batch, np.random.default_rng(seed), 1.0, constant)
        return twin.gradient(twin.network, examples, shard)

    for _ in range(MOST_BATCHES):
        examples = data.examples.draw(batch, rng)
        constants.clear()
        loss()
        if all(weight.grad.any() for weight in twin.params.weights.values()):
            break
    if not twin.params.grads.any():
        raise AssertionError("the gradient of every weight is zero, so this model cannot learn")
    # The last weights first: a mistake in a backward pass spoils all that come before it.
    weights = reversed(twin.params.weights.items())
    arrays = {name: (weight.value, weight.grad) for name, weight in weights}
    return gradients(loss, arrays, tolerance=tolerance, directions=2, seed=seed)
