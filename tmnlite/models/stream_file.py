"""A saved stream: one .npz of plain arrays. Nothing in it is ever unpickled.

header       JSON: the format, the model that it belongs to, and every array of ids or text
PART/NAME    the arrays of numbers in each part of the stream's state
"""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.files import PathLike
from tmnlite.models import archive
from tmnlite.models.base import Model

FORMAT = 1  # every earlier format must keep opening


def save(path: PathLike, model: Model, state: Mapping[str, Array]) -> None:
    _spare_models(path)
    objects = {name: array.tolist() for name, array in state.items() if array.dtype == object}
    numbers = {name: array for name, array in state.items() if name not in objects}
    header = {"stream": FORMAT, "model": _identity(model), "objects": objects}
    text = json.dumps(header, default=_plain).encode()
    archive.write({path: {"header": np.array(text), **numbers}})


@contextmanager
def opened(path: PathLike, model: Model) -> Iterator[dict[str, Array]]:
    """The state that `model`'s stream saved. Any fault met while using it is blamed on the file."""
    with archive.opened(path, "was not written by stream.save") as arrays:
        header = json.loads(arrays["header"].item())
        if header["stream"] > FORMAT:
            raise InputError("a later release saved it; upgrade tmnlite")
        if header["model"] != _identity(model):
            raise InputError(
                "it is another model's stream; load that model, or start this one's afresh "
                "with recent tracks as its history"
            )
        objects = {name: as_objects(values) for name, values in header["objects"].items()}
        yield dict(arrays) | objects


def as_objects(values: Any) -> Array:
    """(n,) of any values. JSON gives a tuple back as a list, which could not serve as an id."""

    def hashable(value: Any) -> Any:
        return tuple(map(hashable, value)) if isinstance(value, list) else value

    return np.fromiter(map(hashable, values), object)


def _identity(model: Model) -> list[Any]:
    weights = (weight.value for _, weight in sorted(model.params.weights.items()))
    digest = model.facts.get("digest") or archive.digest(weights)  # see migrations.py
    return [model.name, model.observe, model.horizon, digest]


def _plain(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    raise InputError(f"cannot save the id {value!r}: ids must be numbers, text or tuples of them")


def _spare_models(path: PathLike) -> None:
    """Both are .npz files, so one name is easily typed for the other."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as saved:
            if any(name.startswith("weights/") for name in saved.namelist()):
                raise InputError(f"{path} holds a model; save the stream under another name")
