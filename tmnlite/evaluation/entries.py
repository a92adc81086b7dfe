"""The models that `compare` is given, in any of their forms."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tmnlite.errors import InputError
from tmnlite.models import MODELS, create
from tmnlite.models.forecaster import Forecaster
from tmnlite.models.inputs import parse_settings
from tmnlite.models.storage import load
from tmnlite.precedent.pretrained import pretrained


def entries(
    models: Sequence[Any] | Mapping[str, Any],
    observe: int | None,
    horizon: int | None,
    preset: str | None,
    settings: Mapping[str, Any],
) -> dict[str, Forecaster]:
    """Each model by its label. All have the same observe and horizon."""
    if isinstance(models, str):
        models = [name.strip() for name in models.split(",")]
    labels = list(models) if isinstance(models, Mapping) else [_label(one) for one in models]
    given = list(models.values() if isinstance(models, Mapping) else models)
    if not given or len(set(labels)) < len(labels):
        raise InputError("name each model to compare once, as in tmn,lstm, or give each a label")
    given = [load(one) if _is_file(one) else one for one in given]

    shape: dict[str, Any] = {"observe": observe, "horizon": horizon}
    for label, one in zip(labels, given, strict=True):
        for name in shape if isinstance(one, Forecaster) else ():
            if shape[name] not in (None, own := getattr(one, name)):
                raise InputError(f"{label} has {name} {own}, not {shape[name]}; all must agree")
            shape[name] = own
    if None in shape.values():
        raise InputError("give observe and horizon, the steps to see and to forecast")

    shared = {**settings, **({"preset": preset} if preset else {})}
    unused = set(shared)

    def made(one: Any) -> Forecaster:
        if isinstance(one, Forecaster):
            return one
        if one == "pretrained":
            return pretrained(**shape)
        name, *parts = str(one).split(":")
        plain = create(name, **shape)
        taken = {key: value for key, value in settings.items() if key in plain.get_params()}
        taken |= {"preset": preset} if preset in plain.presets else {}
        unused.difference_update(taken)
        if parts and "=" not in parts[0]:
            taken["preset"] = parts.pop(0)
        for key, value in parse_settings(parts).items():
            # A comma would end the name, so a list is joined by +.
            is_text = isinstance(getattr(plain.settings, key, None), str)
            taken[key] = value.replace("+", ",") if is_text else value
        return create(name, **shape | taken)

    chosen = {str(label): made(one) for label, one in zip(labels, given, strict=True)}
    if unused:
        raise InputError(f"no model given by name takes {min(unused)}={shared[min(unused)]}")
    return chosen


def _is_file(one: Any) -> bool:
    if isinstance(one, str) and one.split(":")[0] not in (*MODELS, "pretrained"):
        return one.endswith((".npz", ".checkpoint")) or os.path.isfile(one)
    return isinstance(one, os.PathLike)


def _label(one: Any) -> str:
    if not isinstance(one, Forecaster):
        return str(one)
    changes = [f"{name}={value}" for name, value in one.changed_settings().items()]
    trained = [f"seed={one.seed}"] if one.seed and one.network is not None else []
    return ":".join([one.name, *changes, *trained])
