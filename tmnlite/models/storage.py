"""The model file: one .npz of plain arrays. Nothing in it is ever unpickled.

    header            JSON text: format, model, observe, horizon, seed, settings, and data facts
    weights/NAME      each weight
    statistics/NAME   scales and running statistics
    calibration/NAME  what sets the size of regions; see calibration.py

What a model remembers of its training tracks goes beside it, in MODEL.memory.npz, so that the model
can be shared without them. That file has a `header` too, and `memory/NAME`. The two headers hold
one digest, of the weights and the memory together, which is how a model knows its own. A new
memory waits as MODEL.memory.npz.new until its model is in place, so a kill leaves a working pair.

A checkpoint is a model file of the best weights so far, with `run` (JSON) and `run/NAME` added.
"""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tmnlite import __version__, files
from tmnlite.arrays import Array
from tmnlite.data.projection import Projection
from tmnlite.data.spec import DataSpec
from tmnlite.data.tracks import Tracks
from tmnlite.errors import InputError, log
from tmnlite.files import PathLike, digest, prefixed, under
from tmnlite.models import MODELS, class_of, migrations
from tmnlite.models.base import Model
from tmnlite.models.memory import from_arrays, to_arrays
from tmnlite.models.migrations import FORMAT
from tmnlite.settings import Parts, number
from tmnlite.stopping import stop_put_off, tidy_exit
from tmnlite.training.loop import Record, Run


def save(model: Model, path: PathLike, like: PathLike | None = None) -> None:
    """New files are as private as the model that they replace, or as the file `like`."""
    model.require_weights()
    values, (memory_path, waiting) = model.params.values, _memory_paths(path)
    memory = to_arrays(model.remembered) if model.remembered else {}
    tie = digest([values, *memory.values()]) if memory else None
    contents: dict[PathLike, Any] = {path: _contents(model, values, model.statistics, tie)}
    if memory:
        header = _text({"format": FORMAT, "tmnlite": __version__, "memory of": tie})
        contents[waiting] = {"header": header} | prefixed("memory/", memory)

    with tidy_exit(), stop_put_off(), files.blamed_on_writing(memory_path):
        replaced = _tie(path, "memory")
        if replaced and _tie(waiting, "memory of") == replaced:
            waiting.replace(memory_path)  # the last step of a save that was killed
        waiting.unlink(missing_ok=True)
        replaceable = {replaced, tie} - {None, model.unread_memory}
        spared = memory_path.exists() and _tie(memory_path, "memory of") not in replaceable
        if spared and memory:
            memory_path.rename(other := files.unused_beside(memory_path, "unread"))
            log.warning(f"{memory_path.name} could not be used, so it is kept as {other}")
        # The new model takes its place after its memory is `waiting`.
        files.write_arrays(contents, like or path)
        if memory:
            files.copy_permissions(memory_path, waiting)
            waiting.replace(memory_path)
        elif not spared:
            memory_path.unlink(missing_ok=True)


def _memory_paths(path: PathLike) -> tuple[Path, Path]:
    """Where a model's memory is, and where it waits while the model's own file is replaced."""
    memory_path = files.beside(path, "memory").resolve()
    return memory_path, Path(f"{memory_path}.new")


def _tie(path: PathLike, key: str) -> str | None:
    """The digest that ties a model to its memory, if the file has one and can be read whole."""
    with suppress(InputError), _opened(path) as (header, arrays):
        dict(arrays)
        return str(header[key]) if header[key] else None
    return None


def load(
    path: PathLike, kind: type[Any] | None = None, parts: Mapping[str, type] | None = None
) -> Model:
    """Open a saved model, or the best model so far in a checkpoint.

    A file holds no code. So for a model of your own, give its class as `kind`, and for one
    with parts of your own, the same `parts` as it was trained with.
    """
    with _opened(path) as (header, arrays):
        if "memory of" in header:
            raise InputError("it is a model's memory; give the model's own file")
        shape = {name: header[name] for name in ("observe", "horizon", "seed")}
        make = _maker(header["model"], kind)
        header = migrations.upgrade(header, asdict(make(**shape).settings))
        # Our constructors refuse some settings together, but a saved model has been trained so.
        model = make(**shape, **({} if header["model"] in MODELS else header["settings"]))
        model.settings = model.Settings.of(header["settings"])
        model.parts = Parts.of(parts, model.name, model.part_names)
        model.parts.require(header.get("parts", {}))
        model.spec = _checked_spec(header["spec"])
        model.smoothing = number("smoothing", header["smoothing"], int, 1, model.observe)
        model.curve, model.facts = list(header["curve"]), dict(header["facts"])
        model.calibration = migrations.upgraded_calibration(model, under("calibration/", arrays))
        model.statistics = under("statistics/", arrays)
        model.assemble()
        arrays = migrations.with_new_weights(model, header, arrays)
        weights = {name: weight.value for name, weight in model.params.weights.items()}
        _fill(weights, under("weights/", arrays))
        _fill(model.statistics, under("statistics/", arrays))
        model.spec = migrations.with_motion(model, header)
        tie = header["memory"]
    if tie:
        _restore_memory(model, path, tie)
    return model


def _checked_spec(saved: dict[str, Any]) -> DataSpec:
    step = number("step", saved["step"], float, 1e-300, 1e300)
    dimensions = number("dimensions", saved["dimensions"], int, 2, 3)
    projection = saved["projection"] and Projection(**saved["projection"])
    return replace(DataSpec(**saved), step=step, dimensions=dimensions, projection=projection)


def _restore_memory(model: Model, path: PathLike, tie: str) -> None:
    memory_path, waiting = _memory_paths(path)
    try:
        found = waiting if _tie(waiting, "memory of") == tie else memory_path
        with _opened(found) as (header, arrays):
            if header.get("memory of") != tie:
                raise InputError("it belongs to another model")
            saved = migrations.recording_of(under("memory/", arrays))
            model.remembered = from_arrays(saved, model.dimensions)
    except InputError as error:
        model.unread_memory = tie
        log.warning(f"the model's memory starts empty: {error}")


def _maker(name: str, kind: type[Any] | None) -> type[Model]:
    if kind is None and name not in MODELS:
        raise InputError(
            f"it holds an unknown model, {name!r}; upgrade tmnlite or, if the model is your own, "
            "open it with tmnlite.load(path, ItsClass)"
        )
    if kind is not None and kind.name != name:
        raise InputError(f"it holds the model {name!r}, not {kind.name!r}")
    return kind or class_of(name)


def _contents(
    model: Model, values: Array, statistics: Mapping[str, Array], tie: str | None = None
) -> dict[str, Any]:
    header = {
        "format": FORMAT,
        "tmnlite": __version__,
        "model": model.name,
        "observe": model.observe,
        "horizon": model.horizon,
        "seed": model.seed,
        "settings": asdict(model.settings),
        "parts": model.parts.names(),
        "spec": asdict(model.spec),
        "smoothing": int(model.smoothing),
        "curve": model.curve,
        "facts": model.facts,
        "memory": tie,
    }
    weights = prefixed("weights/", model.params.named(values))
    measured = prefixed("statistics/", statistics) | prefixed("calibration/", model.calibration)
    return {"header": _text(header)} | weights | measured


def _text(value: Any) -> Array:
    return np.array(json.dumps(value))


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[dict[str, Any], Mapping[str, Array]]]:
    """A model file's header and arrays."""
    or_else = "is not a tmnlite model; give a file saved by `tmnlite train`"
    with files.read_arrays(path, or_else) as (header, arrays):
        if number("its format", header["format"], int, 1, math.inf) > FORMAT:
            raise InputError(
                f"it has format {header['format']} and this tmnlite reads up to {FORMAT}; "
                "upgrade tmnlite"
            )
        yield header, arrays


def _fill(targets: Mapping[str, Array], saved: Mapping[str, Array]) -> None:
    if odd := set(targets) ^ set(saved):
        raise InputError(f"it is damaged: {min(odd)} is missing or out of place")
    for name, target in targets.items():
        if saved[name].shape != target.shape or not np.isfinite(saved[name]).all():
            raise InputError(f"it is damaged: {name} has the wrong shape or is not finite")
        target[...] = saved[name]


class Outputs:
    """The files of a training run, and the rules by which none of them loses earlier work.

    MODEL.npz                      replaced only by a finished run
    MODEL.npz.checkpoint           kept up to date while training, and deleted at the end
    MODEL.stopped.npz              an unfinished run's best weights, if there is a MODEL.npz already
    MODEL.earlier.npz.checkpoint   a stopped run's checkpoint, once another run has taken its name

    It is made before the data is prepared, so that an unusable name is refused at once.
    """

    def __init__(self, model: Model, out: PathLike, resume: bool) -> None:
        files.check_output(out)
        files.clear_drafts(f"{out}.checkpoint")
        if model.capacity:
            files.check_output(files.beside(out, "memory"))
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
            with _opened(self.checkpoint) as (header, arrays):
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
            other = files.unused_beside(self.out, "earlier")
            self.checkpoint.rename(f"{other}.checkpoint")
            log.warning(
                f"a stopped run's checkpoint is now {other}.checkpoint; its own command resumes "
                f"it, with --out {other} --resume"
            )

    def _resume(self) -> None:
        model, run = self.model, self.run
        with _opened(self.checkpoint) as (header, arrays):
            model.parts.require(header.get("parts", {}))
            for name, before in _saved(arrays)["plan"].items():
                if (now := self.plan.get(name)) != before:
                    raise InputError(
                        f"it is from a run with {name} = {before}, not {now}; repeat that run's "
                        "command, or start afresh by not resuming"
                    )
            arrays = migrations.with_new_weights(model, header, arrays)
            _fill(run.arrays(), under("run/", arrays))
            run.record = Record(**_saved(arrays)["record"])
            model.smoothing = header["smoothing"]  # the weights may depend on it
        if self.earlier_steps:  # that release may have held other rows out
            run.rescore_best()
        log.info(f"resuming from step {run.record.step:,}")

    def _was_stopped(self) -> bool:
        """Whether the checkpoint is of this very run."""
        with suppress(InputError), _opened(self.checkpoint) as (_, arrays):
            return bool(_saved(arrays)["plan"].items() <= self.plan.items())
        return False

    def save_checkpoint(self) -> None:
        saved = _contents(self.model, self.run.best, self.run.best_statistics)
        saved["run"] = _text({"plan": self.plan, "record": asdict(self.run.record)})
        saved |= prefixed("run/", self.run.arrays())
        files.write_arrays({self.checkpoint: saved}, like=self.out)

    def save_finished(self) -> None:
        save(self.model, self.out)
        self.checkpoint.unlink(missing_ok=True)

    def save_unfinished(self, diverged: bool) -> None:
        if not self.out.exists():
            save(self.model, self.out)
            log.warning(f"{self.out} has the best model so far")
        elif self.run.record.best_step:
            save(self.model, other := files.unused_beside(self.out, "stopped"), self.out)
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
        "threads": run.problem.threads,
    }
    return {name: json.dumps(value) for name, value in plan.items()}


def _hashes(table: pd.DataFrame) -> Array:
    return pd.util.hash_pandas_object(table, index=False).to_numpy()
