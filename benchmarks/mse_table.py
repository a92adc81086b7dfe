"""The table of the LoCS paper's 3D experiments: the MSE of positions and velocities, by step."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import tmnlite
from benchmarks import tables
from tmnlite.models import create


class Experiment(NamedTuple):
    observe: int
    steps: Sequence[int]  # those that are shown; the last is the horizon
    published: Mapping[str, float]  # at the last step, read from the paper's figure
    stride: int = 1
    gradient_steps: int = 0  # the length of training, unless it is given in minutes
    minutes: float | None = None

    def run(
        self, given: Any, train: tmnlite.Tracks, validate: tmnlite.Tracks, test: tmnlite.Tracks
    ) -> None:
        """Train and score each of the models that the command line names."""
        fitting, scoring = {"validate": validate, "minutes": self.minutes}, {"stride": self.stride}
        case = tables.Case(train, test, self.observe, self.steps[-1], fitting, scoring)
        tables.header("", *(f"MSE at step {step}" for step in self.steps), "ADE", "training")
        for model in given.models:
            kind = type(create(model.split()[0], observe=2, horizon=1))
            with mock.patch.object(kind, "default_steps", return_value=self.gradient_steps):
                runs = tables.runs(model, case, given.seeds)
            for seed, scores in zip(given.seeds, runs, strict=True):
                tables.row(f"seed {seed}", *self._cells([scores]), tables.seconds([scores]))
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
