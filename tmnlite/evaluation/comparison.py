"""`compare`: several models, trained and scored alike over several seeds."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError
from tmnlite.evaluation.scores import Scores, rounded, summary, table
from tmnlite.evaluation.scoring import evaluate, windows_to_score
from tmnlite.models import create
from tmnlite.settings import number

log = logging.getLogger("tmnlite")

DEFAULT_MINUTES = 0.5


class Comparison(list[Scores]):
    """The scores of each model and seed, with `seed` and `train_seconds` added."""

    def values(self, key: str) -> dict[str, np.ndarray]:
        """For each model, this score of each seed."""
        names = dict.fromkeys(scores["model"] for scores in self)
        return {name: np.array([s[key] for s in self if s["model"] == name]) for name in names}

    def baselines(self) -> dict[str, dict[str, Any]]:
        return dict(list(self[0].forecasters().items())[1:])

    def __str__(self) -> str:
        def spread(values: np.ndarray) -> str:
            deviation = f" ± {rounded(values.std(ddof=1), 2)}" if len(values) > 1 else ""
            return rounded(values.mean()) + deviation

        ade, fde, seconds = (self.values(key) for key in ("ade", "fde", "train_seconds"))
        rows = [["", "ADE", "FDE", "training"]]
        rows += [[m, spread(ade[m]), spread(fde[m]), f"{seconds[m].mean():.1f} s"] for m in ade]
        rows += [[b, rounded(s["ade"]), rounded(s["fde"]), ""] for b, s in self.baselines().items()]
        seeds = len(self) // len(ade)
        note = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
        return "\n".join([summary(self[0]), table(rows), note])

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw the table; see `tmnlite.plots.plot_comparison`."""
        from tmnlite.plots import plot_comparison

        return plot_comparison(self, *args, **options)


def compare(
    models: Sequence[str],
    train: Tracks,
    test: Tracks,
    observe: int,
    horizon: int,
    *,
    seeds: int = 3,
    validate: Tracks | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    stride: int = 1,
    max_windows: int | None = None,
    threads: int = 1,
) -> Comparison:
    """Train each model with seeds 0, 1, ... and an equal budget, and score it on `test`.

    The budget is `epochs` or `minutes` for each run; by default, half a minute.
    """
    seeds = number("seeds", seeds, int, 1, 1000)
    if not models or len(set(models)) < len(models):
        raise InputError("name each model to compare once, as in tmn,lstm")
    if epochs is None and minutes is None:
        minutes = DEFAULT_MINUTES
    shape: dict[str, Any] = {"observe": observe, "horizon": horizon}

    # A moment's rehearsal finds any mistake now, and keeps compilation out of the timings.
    log.addFilter(_about_compiling)
    try:
        for rehearsal in [create(name, **shape) for name in models]:
            rehearsal.fit(train, validate, minutes=1e-4, threads=threads, progress=False)
            windows_to_score(rehearsal.grid(test), observe, horizon, stride, max_windows)
    finally:
        log.removeFilter(_about_compiling)

    comparison = Comparison()
    for name in models:
        for seed in range(seeds):
            log.info(f"run {len(comparison) + 1} of {len(models) * seeds}: {name}, seed {seed}")
            model, began = create(name, seed=seed, **shape), time.perf_counter()
            model.fit(train, validate, epochs=epochs, minutes=minutes, threads=threads)
            seconds = time.perf_counter() - began
            scores = evaluate(model, test, stride=stride, max_windows=max_windows, threads=threads)
            scores.update(seed=seed, train_seconds=seconds)
            comparison.append(scores)
    return comparison


def _about_compiling(notice: logging.LogRecord) -> bool:
    return notice.module == "jit"
