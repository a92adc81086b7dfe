"""Acclaim motion capture: an ASF skeleton and AMC joint angles give joint positions."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tmnlite.data.readers.cells import refusing
from tmnlite.data.readers.rows import Options, Rows
from tmnlite.data.readers.tables import standardise
from tmnlite.data.readers.text import open_text
from tmnlite.data.writing import stem
from tmnlite.errors import InputError


@dataclass(frozen=True)
class Bone:
    parent: str | None
    offset: np.ndarray  # (3,) from the parent's end to this bone's end, at rest
    axes: np.ndarray  # (3, 3) C: the axes that the bone turns about, at rest
    channels: list[str]  # what the numbers on its AMC line are: rx, ry, rz, tx, ty, tz


def read_amc(path: Path, options: Options) -> Rows:
    """Each joint is an agent. The graph has each bone, in both directions."""
    skeleton_path = _skeleton_beside(path)
    with refusing(f"{skeleton_path.name} is not a whole ASF skeleton"):
        skeleton, unit = _read_skeleton(skeleton_path)
    frames, motion, unit = _read_channels(path, skeleton, unit)
    ends = forward_kinematics(skeleton, motion, len(frames), unit)  # (joints, frames, 3)
    table = pd.DataFrame(ends.reshape(-1, 3), columns=["x", "y", "z"]).assign(
        scene=stem(path),
        time=np.tile(frames, len(skeleton)),
        id=np.repeat(list(skeleton), len(frames)),
    )
    pairs = [(bone.parent, name) for name, bone in skeleton.items() if bone.parent]
    bones = pd.DataFrame(pairs + [pair[::-1] for pair in pairs], columns=["sender", "receiver"])
    return replace(standardise(table, options), graph=bones.assign(type=1))


def forward_kinematics(
    skeleton: dict[str, Bone], motion: dict[str, np.ndarray], frames: int, unit: float
) -> np.ndarray:
    """Where each bone ends in each frame. Parents come before their children."""
    turn: dict[str | None, np.ndarray] = {None: np.eye(3)}
    end: dict[str | None, np.ndarray] = {None: np.zeros((frames, 3))}
    for name, bone in skeleton.items():
        channels = dict(zip(bone.channels, motion[name].T, strict=True))
        angles = {key[1]: unit * values for key, values in channels.items() if key[0] == "r"}
        # R = R_parent C M C^-1: into the bone's own axes, turn by the frame's angles M, and back
        turn[name] = turn[bone.parent] @ bone.axes @ _rotation(angles) @ bone.axes.T
        # p = p_parent + R offset + translation, but the root's offset is in the world's axes
        moved = np.column_stack([channels.get("t" + axis, np.zeros(frames)) for axis in "xyz"])
        offset = turn[name] @ bone.offset if bone.parent else bone.offset
        end[name] = end[bone.parent] + offset + moved  # (frames, 3)
    return np.stack([end[name] for name in skeleton])


def _rotation(angles: dict[str, np.ndarray]) -> np.ndarray:
    """Turn about the fixed axes named, in their order, by angles in radians."""
    from scipy.spatial.transform import Rotation  # slow to import

    if not angles:
        return np.eye(3)
    return Rotation.from_euler("".join(angles), np.stack(list(angles.values()), -1)).as_matrix()


def _skeleton_beside(path: Path) -> Path:
    """35_01.amc uses 35_01.asf, or else 35.asf, or else the folder's only skeleton."""
    found = {file.stem: file for file in path.parent.iterdir() if file.suffix.lower() == ".asf"}
    trial = path.name.partition(".")[0]
    for name in [trial, trial.partition("_")[0], *(found if len(found) == 1 else [])]:
        if name in found:
            return found[name]
    raise InputError(f"its skeleton is missing; put {trial.partition('_')[0]}.asf beside it")


def _fields(block: str) -> dict[str, list[str]]:
    """Lines of `keyword value value ...`."""
    return {words[0]: words[1:] for words in map(str.split, block.splitlines()) if words}


def _read_skeleton(path: Path) -> tuple[dict[str, Bone], float]:
    """The bones, parents first, and the radians in one unit of angle."""
    with open_text(path) as file:
        text = re.sub(r"#.*|[,()]", " ", file.read())  # commas and brackets count as spaces
    sections = dict(re.findall(r"^\s*:(\w+)(.*?)(?=^\s*:|\Z)", text, re.MULTILINE | re.DOTALL))
    unit = 1.0 if _fields(sections.get("units", "")).get("angle") == ["rad"] else np.pi / 180

    def axes(values: list[str], order: str) -> np.ndarray:
        angles = dict(zip("xyz", unit * np.array(values, dtype=float), strict=True))
        return _rotation({axis: angles[axis] for axis in order.lower()})

    def channels(names: list[str]) -> list[str]:
        lower = [name.lower() for name in names]
        if len(set(lower) & {"rx", "ry", "rz", "tx", "ty", "tz"}) != len(lower):
            raise ValueError(f"unknown channels {names}")
        return lower

    root = _fields(sections["root"])
    root_axes = axes(root["orientation"], root["axis"][0])
    origin = np.array(root.get("position", [0, 0, 0]), float).reshape(3)
    skeleton = {"root": Bone(None, origin, root_axes, channels(root["order"]))}
    blocks = map(_fields, re.findall(r"\bbegin\b(.*?)\bend\b", sections["bonedata"], re.DOTALL))
    bones = {fields["name"][0]: fields for fields in blocks}
    lines = [line.split() for line in sections["hierarchy"].splitlines()]
    waiting = ["root"]
    for parent in waiting:  # grows as children are found
        for name in (name for words in lines if words[:1] == [parent] for name in words[1:]):
            fields = bones.pop(name)
            offset = float(fields["length"][0]) * np.array(fields["direction"], float).reshape(3)
            own_axes = axes(fields["axis"][:3], fields["axis"][3])
            skeleton[name] = Bone(parent, offset, own_axes, channels(fields.get("dof", [])))
            waiting.append(name)
    if bones:
        raise ValueError(f"the hierarchy leaves out {', '.join(bones)}")
    return skeleton, unit


def _read_channels(
    path: Path, skeleton: dict[str, Bone], unit: float
) -> tuple[list[int], dict[str, np.ndarray], float]:
    """The frame numbers, each bone's (frames, channels) values, and the unit of their angles."""
    frames: list[int] = []
    poses: list[dict[str, list[float]]] = []
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            name, *words = line.replace(",", " ").split() or ["#"]
            if name[0] in "#:":
                unit = {":DEGREES": np.pi / 180, ":RADIANS": 1.0}.get(name.upper(), unit)
            elif name.isdecimal() and len(name) < 16 and not words:
                frames.append(int(name))
                poses.append({})
            else:
                with refusing(f"line {number} does not fit the skeleton; check the .asf"):
                    row, channels = [float(word) for word in words], skeleton[name].channels
                    if (
                        len(row) != len(channels)
                        or not math.isfinite(sum(row))
                        or name in poses[-1]
                    ):
                        raise ValueError(f"{name} takes {len(channels)} numbers, once a frame")
                    poses[-1][name] = row
    if not frames:
        raise InputError("there are no frames of motion")
    for frame, pose in zip(frames, poses, strict=True):
        if lacking := [name for name in skeleton if name not in pose and skeleton[name].channels]:
            raise InputError(f"frame {frame} lacks {lacking[0]}; complete or remove it")
    motion = {name: np.array([pose.get(name, []) for pose in poses]) for name in skeleton}
    return frames, motion, unit
