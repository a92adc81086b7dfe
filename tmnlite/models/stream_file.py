"""A saved stream: one .npz of plain arrays. Nothing in it is ever unpickled.

header       JSON: the format, the model that it belongs to, all that is not numbers, and a digest
PART/NAME    the arrays of numbers in each part of the stream's state
"""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.clock import Clock
from tmnlite.data.frame import taken
from tmnlite.data.projection import Projection
from tmnlite.data.tracker import AGENT
from tmnlite.data.windows import as_angles, ranges
from tmnlite.errors import InputError
from tmnlite.files import PathLike, digest, read_arrays, under, write_arrays
from tmnlite.models.base import Model

FORMAT = 2  # every earlier format must keep opening. Releases 0.3 and 0.4 wrote 1.
FIRST_PRETRAINED = "632ced99b020"  # the digest by which format 1 knew the pretrained model

State = TypeVar("State")


def save(path: PathLike, model: Model, state: Mapping[str, Array]) -> None:
    _spare_models(path)
    objects = {name: array.tolist() for name, array in state.items() if array.dtype == object}
    numbers = {name: array for name, array in state.items() if name not in objects}
    header = {"stream": FORMAT, "model": _identity(model), "objects": objects}
    header["digest"] = _digest(objects, numbers)
    text = json.dumps(header, default=_plain).encode()
    write_arrays({path: {"header": np.array(text), **numbers}})


@contextmanager
def opened(path: PathLike, model: Model) -> Iterator[dict[str, Array]]:
    """The state that `model`'s stream saved. Any fault met while using it is blamed on the file."""
    with read_arrays(path, "was not written by stream.save") as (header, arrays):
        if header["stream"] > FORMAT:
            raise InputError("a later release saved it; upgrade tmnlite")
        saved = ["pretrained" if one == FIRST_PRETRAINED else one for one in header["model"]]
        if saved != _identity(model):
            raise InputError(
                "it is another model's stream; load that model, or start this one's afresh "
                "with recent tracks as its history"
            )
        state = {name: array for name, array in arrays.items() if name != "header"}
        if header["stream"] > 1 and header["digest"] != _digest(header["objects"], state):
            raise ValueError("the arrays are not those that were saved")
        state |= {name: as_objects(values) for name, values in header["objects"].items()}
        yield state if header["stream"] > 1 else _upgraded(state)


def flattened(state: Any, name: str = "") -> dict[str, Array]:
    """Dataclasses, dicts and what has a `state()`, as arrays. Any other value is one object."""
    if isinstance(state, np.ndarray | float):
        return {name: np.asarray(state)}
    if isinstance(state, Clock):
        return {name: as_objects([state.kind, _zone_name(state.zone), state.unit])}
    if hasattr(state, "state"):
        state = state.state()
    elif is_dataclass(state):
        state = vars(state)
    elif not isinstance(state, dict):
        return {name: as_objects([state])}
    parts = (flattened(part, f"{name}/{key}".lstrip("/")) for key, part in state.items())
    return {key: array for part in parts for key, array in part.items()}


def restored(like: State, arrays: Mapping[str, Array]) -> State:
    """The reverse of `flattened`, for a dataclass. A field with no array stays as it is."""
    fields: dict[str, Any] = {}
    for name, old in vars(like).items():
        inner = under(f"{name}/", arrays)
        if name in arrays and isinstance(old, Clock):
            kind, zone, *unit = arrays[name]
            fields[name] = Clock(kind, zone and pd.Timestamp(0, tz=zone).tzinfo, *unit)
        elif name in arrays:
            fields[name] = arrays[name] if isinstance(old, np.ndarray) else arrays[name].item()
        elif inner:
            fields[name] = restored(old, inner) if is_dataclass(old) else inner
    return replace(like, **fields)  # type: ignore[type-var]


def _upgraded(state: dict[str, Array]) -> dict[str, Array]:
    """From format 1, which had a slot for each id, and its pending rows apart from the rest."""
    old, said, (step, D, centre) = under("live/", state), under("scene/", state), state["suited_to"]
    agents, n, now = np.zeros(len(old["ids"]), AGENT), len(old["ids"]), float(old["now"])
    if not n == len(old["agents"]) == len(old["heard"]) == len(old["until"]) == len(old["serial"]):
        raise ValueError("each id must have a slot")
    agents[list(agents.dtype.names or ())[:-2]] = old["agents"]
    agents["until"], agents["serial"] = old["until"], old["serial"]

    waiting = agents["pending"] * (old["count"] > 0)
    agent = np.repeat(np.tile(np.arange(n), 2), np.append(old["count"], waiting))
    pending = old["heard"][agent[len(old["time"]) :], ranges(-waiting, waiting)]
    time, values = np.append(old["time"], pending[:, 0]), np.vstack([old["values"], pending[:, 1:]])
    rows = {"agent": agent, "id": old["ids"][agent], "time": time, "position": values[:, :D]}
    rows["since"] = np.append(old["time"], np.full(len(pending), np.inf))
    if old["given"][0]:
        rows["velocity"] = values[:, D : 2 * D]
    if old["given"][1]:
        rows["heading"] = as_angles(values[:, 2 * D :])
    rows |= {name: column[agent] for name, column in old.items() if name.startswith("extra/")}
    rows = taken(rows, agent.argsort(kind="stable"))

    usual = np.column_stack([old["usual"], [-np.inf, now], [0, 0]])
    tracker = {"begun": old["begun"], "agents": agents, "histogram": old["counts"], "usual": usual}
    tracks = {"tracker": tracker, "rows": rows, "now": now, "ids": old["ids"]}
    scene = {"tracks": tracks | {"gauge": under("gauge/", state)}, "next_look": np.inf}
    spec = step, D, centre
    if said["step_unknown"] or not D:  # no id had come twice, so its rows are taken again
        if centre:
            rows["position"] = Projection(*centre).to_degrees(rows["position"])
        del rows["agent"], rows["since"]
        scene, spec = {"first_rows": rows if n else {}, "next_look": 0}, (None, None, None)
    if "pairs" in said:
        scene["pairs"] = tuple(said["pairs"])
    return state | flattened({"scene": scene, "spec": spec, "memory": under("watcher/", state)})


def _digest(objects: Mapping[str, Any], numbers: Mapping[str, Array]) -> str:
    kinds = {name: [array.shape, str(array.dtype)] for name, array in numbers.items()}
    text = json.dumps([objects, kinds], sort_keys=True, default=_plain).encode()
    return digest([np.array(text), *(numbers[name] for name in sorted(numbers))])


def as_objects(values: Any) -> Array:
    """(n,) of any values. JSON gives a tuple back as a list, which could not serve as an id."""

    def hashable(value: Any) -> Any:
        return tuple(map(hashable, value)) if isinstance(value, list) else value

    return np.fromiter(map(hashable, values), object)


def _identity(model: Model) -> list[Any]:
    """The pretrained model is the same one from release to release, though its weights change."""
    if model.dimensions is None:
        return [model.name, model.observe, model.horizon, "pretrained"]
    weights = (weight.value for _, weight in sorted(model.params.weights.items()))
    known_by = model.facts.get("digest") or digest(weights)  # see migrations.py
    return [model.name, model.observe, model.horizon, known_by]


def _zone_name(zone: Any) -> str | None:
    """Such as Europe/Paris or, for a zone that has no name, +0100."""
    if zone is None:
        return None
    named = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return named or pd.Timestamp.now(zone).strftime("%z")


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
