"""The table of the LoCS paper's 3D experiments: the MSE of positions and velocities, by step."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import tmnlite
from benchmarks import tables


class Experiment(NamedTuple):
    observe: int
    steps: Sequence[int]  # those that are shown; the last is the horizon
    minutes: float
    published: Mapping[str, float]  # at the last step, read from the paper's figure
    stride: int = 1

    def run(
        self, given: Any, train: tmnlite.Tracks, validate: tmnlite.Tracks, test: tmnlite.Tracks
    ) -> None:
        """Train and score each of the models that the command line names."""
        window, budget = (self.observe, self.steps[-1]), {"minutes": self.minutes}
        tables.header("", *(f"MSE at step {step}" for step in self.steps), "ADE", "training")
        for model in given.models:
            runs = []
            for seed in range(given.seeds):
                fitted, seconds = tables.trained(
                    model, train, *window, seed, validate=validate, **budget
                )
                scores = tmnlite.evaluate(fitted, test, stride=self.stride)
                runs.append(scores | {"seconds": seconds})
            tables.row(f"`{model}`", *self._cells(runs), tables.seconds(runs))
        tables.row(
            "constant velocity", *self._cells([scores["baselines"]["constant_velocity"]]), ""
        )
        for name, last in self.published.items():
            tables.row(
                f"{name}, in the paper", *[""] * (len(self.steps) - 1), f"{last:.3f}", "", ""
            )
        print(f"\n{scores['windows']:,} windows of one agent each")

    def _cells(self, runs: Sequence[Mapping[str, Any]]) -> list[str]:
        mse = np.mean([run["mse_by_step"] for run in runs], axis=0)
        return [
            *(tables.figure(mse[step - 1]) for step in self.steps),
            *tables.means(runs, ["ade"]),
        ]
