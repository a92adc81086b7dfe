"""The files of a training run, and the rules by which none of them loses earlier work.

MODEL.npz                      replaced only by a finished run
MODEL.npz.checkpoint           kept up to date while training, and deleted at the end
MODEL.stopped.npz              an unfinished run's best weights, if there is a MODEL.npz already
MODEL.earlier.npz.checkpoint   a stopped run's checkpoint, once another run has taken its name

A checkpoint is a model file of the best weights so far, with `run` (JSON) and `run/NAME` added.
"""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError
from tmnlite.files import PathLike, beside, check_output, clear_drafts, unused_beside
from tmnlite.models import migrations, storage
from tmnlite.models.archive import digest, prefixed, under, write
from tmnlite.models.base import Model
from tmnlite.training.loop import Record, Run

log = logging.getLogger("tmnlite")


class Outputs:
    """Made before the data is prepared, so that an unusable name is refused at once."""

    def __init__(self, model: Model, out: PathLike, resume: bool) -> None:
        check_output(out)
        clear_drafts(f"{out}.checkpoint")
        if model.capacity:
            check_output(beside(out, "memory"))
        self.model = model
        self.out, self.checkpoint = Path(out), Path(f"{out}.checkpoint")
        self.resumes = resume and self.checkpoint.exists()
        if resume and not self.resumes:
            if self.out.exists():
                raise InputError(
                    f"there is no {self.checkpoint} to resume from, so {out} is left as it is; to "
                    f"train it further, use --from {out} in place of --resume"
                )
            log.info(f"there is no {self.checkpoint} to resume from, so training starts afresh")
        self.earlier_steps = None  # of a run that an earlier release began
        if self.resumes:
            with storage.opened(self.checkpoint) as (header, arrays):
                self.earlier_steps = migrations.earlier_run(model, header, _saved(arrays)["plan"])

    def begin(self, parent: Model | None, run: Run, data: list[Tracks]) -> None:
        """Take up the stopped run, or make way for a new one."""
        self.run, self.plan = run, _plan(self.model, parent, run, data)
        if self.resumes:
            self._resume()
        elif self._was_stopped():
            raise InputError(
                "this very run was stopped part way; add --resume to carry on, or delete "
                f"{self.checkpoint} to start again"
            )
        elif self.checkpoint.exists():
            other = unused_beside(self.out, "earlier")
            self.checkpoint.rename(f"{other}.checkpoint")
            log.warning(
                f"a stopped run's checkpoint is now {other}.checkpoint; its own command resumes "
                f"it, with --out {other} --resume"
            )

    def _resume(self) -> None:
        model, run = self.model, self.run
        with storage.opened(self.checkpoint) as (header, arrays):
            model.parts.require(header.get("parts", {}))
            for name, before in _saved(arrays)["plan"].items():
                if (now := self.plan.get(name)) != before:
                    raise InputError(
                        f"it is from a run with {name} = {before}, not {now}; repeat that run's "
                        "command, or start afresh by not resuming"
                    )
            arrays = migrations.with_new_weights(model, header, arrays)
            storage.fill(run.arrays(), under("run/", arrays))
            run.record = Record(**_saved(arrays)["record"])
            model.smoothing = header["smoothing"]  # the weights may depend on it
        if self.earlier_steps:  # that release may have held other rows out
            run.rescore_best()
        log.info(f"resuming from step {run.record.step:,}")

    def _was_stopped(self) -> bool:
        """Whether the checkpoint is of this very run."""
        with suppress(InputError), storage.opened(self.checkpoint) as (_, arrays):
            return bool(_saved(arrays)["plan"].items() <= self.plan.items())
        return False

    def save_checkpoint(self) -> None:
        contents = storage.contents(self.model, self.run.best, self.run.best_statistics)
        contents["run"] = storage.text({"plan": self.plan, "record": asdict(self.run.record)})
        write({self.checkpoint: contents | prefixed("run/", self.run.arrays())}, like=self.out)

    def save_finished(self) -> None:
        storage.save(self.model, self.out)
        self.checkpoint.unlink(missing_ok=True)

    def save_unfinished(self, diverged: bool) -> None:
        if not self.out.exists():
            storage.save(self.model, self.out)
            log.warning(f"{self.out} has the best model so far")
        elif self.run.record.best_step:
            storage.save(self.model, other := unused_beside(self.out, "stopped"), self.out)
            log.warning(f"{self.out} is left as it was; {other} has this run's best model so far")
        else:
            log.warning(f"nothing has been learnt yet, so {self.out} is left as it was")
        if diverged:  # it would only do so again
            self.checkpoint.unlink(missing_ok=True)
        elif self.checkpoint.exists():
            log.warning("to carry on, repeat the command with --resume")


def _saved(arrays: Mapping[str, Array]) -> dict[str, Any]:
    return dict(json.loads(str(arrays["run"])))


def _plan(model: Model, parent: Model | None, run: Run, data: list[Tracks]) -> dict[str, str]:
    """All that must be the same for a checkpoint to continue this run."""
    measured = ("time", "position", "velocity", "heading", "start", "scene")
    graphs = [_hashes(part.graph) for part in data if part.graph is not None]
    columns = [_hashes(pd.DataFrame(part.extra)) for part in data if part.extra]
    plan = {
        "model": model.name,
        "parts": model.parts.names(),
        "observe": model.observe,
        "horizon": model.horizon,
        "seed": model.seed,
        "start": digest([parent.params.values]) if parent else "scratch",
        **asdict(model.settings),
        "step": model.step,
        "data": digest(getattr(part, name) for part in data for name in measured),
        "graph's edges": digest(graphs) if graphs else None,
        "other columns": digest(columns) if columns else None,
        "number of steps": run.steps,
        "minutes": run.seconds / 60,
        "threads": len(run.problem.params),
    }
    return {name: json.dumps(value) for name, value in plan.items()}


def _hashes(table: pd.DataFrame) -> Array:
    return pd.util.hash_pandas_object(table, index=False).to_numpy()
