"""All that is known of earlier model files. Every released format must keep opening.

    1   release 0.1
    2   release 0.2: more settings
    3   release 0.3: `facts`, `units`, a calibration, and a memory file beside the model
    4   release 0.4: `precedent`'s spreads have a floor in height, and a velocity may have a stride
    5   release 0.5: `spec` holds the step, dimensions, map and units; `precedent` has more weights,
        and classes in its search and its memory file;
        a calibration holds scores

A release that changes what a file holds or means takes a new number, and adds to `upgrade`.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from tmnlite import __version__
from tmnlite.arrays import Array
from tmnlite.data.spec import DataSpec
from tmnlite.files import digest, prefixed, under
from tmnlite.models.base import Model
from tmnlite.models.regions import HEADROOM

FORMAT = 5

# How a model behaved that was saved before a setting existed, where that is not as the default.
BEFORE_THE_SETTING = {"backwards": 0.0, "features": "basic", "runs": 1}


def upgrade(header: dict[str, Any], settings: Collection[str]) -> dict[str, Any]:
    """The header as this release would write it, for a model that has these `settings`."""
    if header["format"] < 2:
        absent = {name: x for name, x in BEFORE_THE_SETTING.items() if name in settings}
        header = header | {"settings": absent | header["settings"]}
    if header["format"] < 3:
        header = header | {"facts": {}, "memory": None}
    if header["format"] < 5 and header["model"] == "precedent":
        header = header | {"facts": header["facts"] | {"other_class": 0.0}}
    if header["format"] < 5:
        spec = {name: header[name] for name in ("step", "dimensions", "projection")}
        units = dict(header.get("units", {}))
        header = header | {"spec": spec | {"velocity_scale": units.pop("pace", None)} | units}
    return header


def with_new_weights(
    model: Model, header: dict[str, Any], arrays: Mapping[str, Array]
) -> Mapping[str, Array]:
    """A file's arrays, with what `precedent` gained in format 5 set so as to move no path."""
    if header["format"] >= 5 or model.name != "precedent":
        return arrays
    params, arrays = model.params, dict(arrays)
    is_old, added = np.ones(len(params.values), bool), np.zeros_like(params.values)
    for name, mask in params.named(is_old).items():
        mask[...] = name.split(".")[0] not in ("gaps", "follow", "reports", "trust")
    params.named(is_old)["precedents.1.W"][6] = False  # whether a precedent is of another class
    # The network gave mean errors, and now gives medians and the gaps to higher quantiles.
    params.named(added)["beliefs.b"][33:].reshape(-1, 44)[:, :24] = np.log(0.84)
    params.named(added)["gaps.b"][:] = -2.5

    def widened(old: Array, plus: Array | float = added) -> Array:
        whole = np.zeros((*old.shape[:-1], len(is_old)), old.dtype)
        whole[..., is_old] = old
        return whole + plus

    for name in {"run/values", "run/average", "run/best", "run/moments"} & arrays.keys():
        arrays[name] = widened(arrays[name], 0 if name == "run/moments" else added)
    # Its saved streams know it by the digest of the weights that it had.
    model.facts["digest"] = digest(x for _, x in sorted(under("weights/", arrays).items()))
    old = [arrays[key].ravel() for name in params.weights if (key := f"weights/{name}") in arrays]
    return arrays | prefixed("weights/", params.named(widened(np.concatenate(old))))


def recording_of(arrays: dict[str, Array]) -> dict[str, Array]:
    """A saved memory's arrays. Before format 5 it had no classes, and its names were arrays."""
    if "ids" not in arrays:
        return arrays
    names = json.dumps([arrays[name].tolist() for name in ("ids", "scenes", "sites")])
    return arrays | {"names": np.array(names), "classes": np.zeros(len(arrays["time"]), np.uint32)}


def site_of(state: dict[str, Array]) -> dict[str, Array]:
    """The precedents of one site in a saved stream, which before format 5 had no classes."""
    if "entries.classes" in state:
        return state
    unknown = np.zeros(len(state["entries.clock"]), np.uint32)
    renamed = {"hashes.hash": state["marks.mark"], "earlier.pair": state["seen"]}
    waiting = np.insert(state["waiting"], 4, 0, axis=1)
    return state | renamed | {"entries.classes": unknown, "waiting": waiting}


def with_motion(model: Model, header: dict[str, Any]) -> DataSpec:
    """The model's spec. Before format 3, its motion is what the model's scales can tell."""
    scales, units = model.statistics, dict[str, Any]()
    if header["format"] >= 3:
        return model.spec
    if {"speed", "pace"} <= scales.keys():  # the models built on LoCS
        units["velocity_scale"] = float(scales["pace"]) / model.step
        if getattr(model.settings, "normalise", None) == "typical":
            units["speed"] = float(scales["speed"]) * units["velocity_scale"]
    elif {"speed", "extent"} <= scales.keys():
        units["speed"] = float(np.linalg.norm(scales["speed"])) / model.step
    if {"centre", "extent"} <= scales.keys():
        centre, extent = (float(np.linalg.norm(scales[name])) for name in ("centre", "extent"))
        units |= {"distance": max(centre, extent), "top_distance": centre + 3 * extent}
    return replace(model.spec, **units, top_speed=10 * units.get("speed", 0))


def upgraded_calibration(model: Model, saved: dict[str, Array]) -> dict[str, Array]:
    """Formats 3 and 4 kept thresholds at 31 levels. Those that are lengths become scores.

    `precedent`'s were in spreads, which it no longer gives, so it calibrates on the data it meets.
    """
    if "pace" not in saved:
        return saved
    kept = {name: saved[name] for name in ("kalman", "fan")}
    if model.most_modes or "0/thresholds" not in saved:
        return kept
    table, count = saved["0/thresholds"].astype(float), int(saved["0/outcomes"])
    rank = np.random.default_rng(0).permutation(count) + 1
    wanted, logits = np.log(rank / (count + 1 - rank)), np.linspace(-7, 8, 31)  # of their levels
    scores = np.column_stack([np.interp(wanted, logits, step) for step in table[..., 0].T])
    usual = np.maximum(table[19], 1e-30)  # at a level of 0.92
    usual = usual / usual[:, :1] / HEADROOM[: usual.shape[1]]
    widening = np.concatenate([saved.get("widening", np.empty((0, *usual.shape))), [usual * 0 + 1]])
    kept |= {"scores": scores[None], "usual_error": widening * usual}
    return kept | {"motion": np.full((count, model.dimensions), np.inf)}


def stream_outcomes(model: Model, scores: Array) -> tuple[Array, Array]:
    """Likewise, the scores and motion to keep of a stream that was saved before 0.5."""
    scores = scores[: 0 if model.most_modes else None, :, 0]
    return scores, np.full((len(scores), model.dimensions), np.inf)


def earlier_run(model: Model, header: dict[str, Any], plan: dict[str, str]) -> float | None:
    """Let the command that made a checkpoint in an earlier release resume it, though defaults move.

    Settings that the user left alone become the checkpoint's. Return its number of steps.
    """
    this_release = (header["format"], header.get("tmnlite")) == (FORMAT, __version__)
    if this_release or header.get("model") != model.name:
        return None
    theirs = upgrade(header, asdict(model.settings))["settings"]
    model.settings = model.settings.filled_from(theirs)
    return json.loads(plan["number of steps"])
