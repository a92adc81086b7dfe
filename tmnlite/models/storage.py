"""The model file: one .npz of plain arrays. Nothing in it is ever unpickled.

    header            JSON text: format, model, observe, horizon, seed, settings, and data facts
    weights/NAME      each weight
    statistics/NAME   scales and running statistics

A checkpoint is a model file of the best weights so far, with `run` (JSON) and `run/NAME` added.
"""

import json
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tmnlite import __version__
from tmnlite.arrays import Array
from tmnlite.data.projection import Projection
from tmnlite.errors import InputError
from tmnlite.files import PathLike, atomic_write
from tmnlite.models import MODELS, create
from tmnlite.models.forecaster import Forecaster
from tmnlite.settings import number

if TYPE_CHECKING:
    from tmnlite.training.loop import Run

# Every earlier format must keep opening. A release that adds a setting takes a new number, and the
# setting says what its absence means. Any other change to a network needs a migration in `load`.
FORMAT = 2
MOST_BYTES = 2**32


def save(model: Forecaster, path: PathLike) -> None:
    model.require_weights()
    _write(path, _contents(model, model.params.values, model.statistics))


def load(path: PathLike, kind: type[Forecaster] | None = None) -> Forecaster:
    """Open a saved model, or the best model so far in a checkpoint.

    A file holds no code. So for a model of your own, give its class as `kind`.
    """
    with _opened(path) as (header, arrays):
        shape = {name: header[name] for name in ("observe", "horizon", "seed")}
        make = _maker(header["model"], kind)
        model = make(**shape, **make(**shape).Settings.when_absent() | header["settings"])
        model.step = number("step", header["step"], float, 1e-300, 1e300)
        model.dimensions = number("dimensions", header["dimensions"], int, 2, 3)
        model.smoothing = number("smoothing", header["smoothing"], int, 1, model.observe)
        model.projection = header["projection"] and Projection.from_dict(header["projection"])
        model.curve = list(header["curve"])
        model.statistics = _under("statistics/", arrays)
        model.assemble()
        weights = {name: weight.value for name, weight in model.params.weights.items()}
        _fill(weights, _under("weights/", arrays))
        _fill(model.statistics, _under("statistics/", arrays))
        return model


def _maker(name: str, kind: type[Forecaster] | None) -> Callable[..., Forecaster]:
    if kind is None and name not in MODELS:
        raise InputError(
            f"it holds an unknown model, {name!r}; upgrade tmnlite or, if the model is your own, "
            "open it with tmnlite.load(path, ItsClass)"
        )
    if kind is not None and kind.name != name:
        raise InputError(f"it holds the model {name!r}, not {kind.name!r}")
    return kind or partial(create, name)


def save_checkpoint(model: Forecaster, run: "Run", plan: dict[str, str], path: PathLike) -> None:
    contents = _contents(model, run.best, run.best_statistics)
    contents["run"] = np.array(json.dumps({"plan": plan, "record": asdict(run.record)}))
    _write(path, contents | {f"run/{name}": array for name, array in run.arrays().items()})


def earlier_defaults(model: Forecaster, path: PathLike) -> float | None:
    """Let the command that made a checkpoint in an earlier release resume it, though defaults move.

    Settings that the user left alone become the checkpoint's. Return its number of steps.
    """
    with _opened(path) as (header, arrays):
        if header["format"] == FORMAT or header["model"] != model.name:
            return None
        usual = asdict(model.Settings())
        chosen = {name: x for name, x in asdict(model.settings).items() if x != usual[name]}
        model.settings = model.Settings.of(
            model.Settings.when_absent() | header["settings"] | chosen
        )
        return json.loads(json.loads(str(arrays["run"]))["plan"]["number of steps"])


def resume(run: "Run", plan: dict[str, str], path: PathLike) -> None:
    """Put `run` where the checkpoint left off. It must have been started with the same `plan`."""
    with _opened(path) as (_, arrays):
        saved = json.loads(str(arrays["run"]))
        for name, before in saved["plan"].items():
            if plan.get(name) != before:
                raise InputError(
                    f"it is from a run with {name} = {before}, not {plan.get(name)}; repeat that "
                    "run's command, or start afresh by not resuming"
                )
        _fill(run.arrays(), _under("run/", arrays))
        run.record = type(run.record)(**saved["record"])


def _contents(model: Forecaster, values: Array, statistics: Mapping[str, Array]) -> dict[str, Any]:
    header = {
        "format": FORMAT,
        "tmnlite": __version__,
        "model": model.name,
        "observe": model.observe,
        "horizon": model.horizon,
        "seed": model.seed,
        "settings": asdict(model.settings),
        "step": float(model.step),
        "dimensions": model.dimensions,
        "smoothing": int(model.smoothing),
        "projection": model.projection and model.projection.to_dict(),
        "curve": model.curve,
    }
    return {
        "header": np.array(json.dumps(header)),
        **{f"weights/{name}": array for name, array in model.params.named(values).items()},
        **{f"statistics/{name}": array for name, array in statistics.items()},
    }


def _write(path: PathLike, contents: Mapping[str, Any]) -> None:
    with atomic_write(path) as draft, open(draft, "wb") as file:
        np.savez(file, **contents)


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[dict[str, Any], dict[str, Array]]]:
    """A model file's header and arrays. Any fault met while using them is blamed on the file."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip
            if sum(entry.file_size for entry in archive.zip.infolist()) > MOST_BYTES:
                raise InputError(f"it holds more than the limit of {MOST_BYTES >> 30} GiB")
            header = json.loads(str(archive["header"]))
            if number("its format", header["format"], int, 1, math.inf) > FORMAT:
                raise InputError(
                    f"it has format {header['format']} and this tmnlite reads up to {FORMAT}; "
                    "upgrade tmnlite"
                )
            yield header, dict(archive)
    except InputError as error:
        raise InputError(f"cannot use {path}: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path} is damaged, or is not a tmnlite model; give a file saved by `tmnlite train`"
        ) from error


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, MemoryError),
    *(LookupError, TypeError, ValueError, AttributeError),
)


def _under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def _fill(targets: Mapping[str, Array], saved: Mapping[str, Array]) -> None:
    if odd := set(targets) ^ set(saved):
        raise InputError(f"it is damaged: {min(odd)} is missing or out of place")
    for name, target in targets.items():
        if saved[name].shape != target.shape or not np.isfinite(saved[name]).all():
            raise InputError(f"it is damaged: {name} has the wrong shape or is not finite")
        target[...] = saved[name]
