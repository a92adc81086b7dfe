"""The training and test tracks of each experiment, made from the publishers' files.

    python -m benchmarks.splits [NAME ...]

compares each with the ready-made tables, as far as the publishers' files are there. TMNLITE_DATA
names a folder with raw/NAME/, and perhaps splits/NAME_train.csv and splits/NAME_test.csv.
"""

import os
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import tmnlite
from benchmarks.tables import header, row
from tmnlite.data.readers.formats import HEADERLESS, read_edinburgh
from tmnlite.data.readers.rows import Options

PARTS = ("train", "test")
EDINBURGH_DAYS = ("24Aug", "01Jul", "01Aug")
TRAJAIR_LEAST_ROWS = 30
TRAJAIR_DECIMALS = {"x": 4, "y": 4, "z": 4, "wind_x": 2, "wind_y": 2}
DUT_CLIPS = {"train": range(1, 13), "test": range(13, 18)}

Tables = dict[str, pd.DataFrame]  # a track table for each part


def folder(*names: str) -> Path:
    if "TMNLITE_DATA" not in os.environ:
        sys.exit("set TMNLITE_DATA to the folder of the data sets; docs/results.md describes it")
    return Path(os.environ["TMNLITE_DATA"], *names)


def edinburgh(raw: Path) -> Tables:
    """Three days in metres, with gaps filled. The first 70% of tracks are for training."""
    tracks = []
    for scene, day in enumerate(EDINBURGH_DAYS):
        for file in raw.glob(f"tracks.{day}.txt"):
            rows = read_edinburgh(file, Options({})).frame.drop_duplicates(["id", "time"])
            for _, track in rows.groupby("id", sort=False):
                time = np.arange(track["time"].min(), track["time"].max() + 1)
                filled = {axis: np.interp(time, track["time"], track[axis]) for axis in "xy"}
                tracks.append(pd.DataFrame({"scene": scene, "time": time, **filled}).round(3))
    cut = int(0.7 * len(tracks))
    tracks = _by_start(tracks)
    return {"train": _numbered(tracks[:cut]), "test": _numbered(tracks[cut:])}


def trajair(raw: Path) -> Tables:
    """The publisher's split of `7days1`, every 2 s. A gap ends a track, and brief ones go."""
    tables = {}
    for part in PARTS:
        tracks = []
        for file in raw.glob(f"{part}/*.txt"):
            rows = pd.read_csv(file, sep=" ", names=HEADERLESS["trajair"][2].split()).assign(
                scene=int(file.stem)
            )
            rows = rows[rows["time"] % 2 == 0].drop_duplicates(["id", "time"])
            stay = (rows.groupby("id")["time"].diff() > 2).groupby(rows["id"]).cumsum()
            tracks += [track for _, track in rows.groupby(["id", stay])]
        tracks = [track for track in tracks if len(track) >= TRAJAIR_LEAST_ROWS]
        tables[part] = _numbered(_by_start(tracks)).round(TRAJAIR_DECIMALS)
    return tables


def dut(raw: Path) -> Tables:
    """The intersection's clips, every 5th frame. Pedestrians and vehicles get ids apart."""
    tables = {}
    for part, clips in DUT_CLIPS.items():
        found = []
        for clip in clips:
            for file in sorted(raw.glob(f"intersection_{clip:02}_traj_*_filtered.csv")):
                rows = pd.read_csv(file).query("frame % 5 == 0")
                names = rows["label"] + rows["id"].astype(str)
                columns = {"time": rows["frame"], "id": names, "x": rows["x_est"]}
                found.append(pd.DataFrame({"scene": clip, **columns, "y": rows["y_est"]}))
        tables[part] = pd.concat(found).round(3) if found else pd.DataFrame()
    return tables


def _by_start(tracks: list[pd.DataFrame]) -> list[pd.DataFrame]:
    return sorted(tracks, key=lambda track: (track["scene"].iat[0], track["time"].iat[0]))


def _numbered(tracks: list[pd.DataFrame]) -> pd.DataFrame:
    numbered = [track.assign(id=number) for number, track in enumerate(tracks)]
    return pd.concat(numbered) if numbered else pd.DataFrame()


# name: how it is made, and the scenes of the whole data set
RECIPES = {"edinburgh": (edinburgh, 3), "trajair": (trajair, 344), "dut": (dut, 17)}


def rebuilt(name: str) -> tuple[Tables, int]:
    """What the publishers' files give, and how many scenes they lack."""
    recipe, scenes = RECIPES[name]
    tables = {part: table for part, table in recipe(folder("raw", name)).items() if len(table)}
    return tables, scenes - len({scene for table in tables.values() for scene in table["scene"]})


def load(name: str) -> tuple[tmnlite.Tracks, tmnlite.Tracks]:
    """Training and test tracks: rebuilt if the publishers' files are whole, or else ready-made."""
    if name in RECIPES:
        tables, missing = rebuilt(name)
        if missing <= 0:
            print(f"{name}: rebuilt from the publishers' files")
            return tuple(tmnlite.Tracks.from_frame(tables[part]) for part in PARTS)
        print(f"{name}: raw/{name} lacks {missing} scenes, so the ready-made split is used")
    return tuple(tmnlite.read(folder("splits", f"{name}_{part}.csv")) for part in PARTS)


def differences(made: pd.DataFrame, ready: pd.DataFrame) -> tuple[int, int]:
    """The rows only in `made`, and those only in `ready`, in the scenes that were made.

    Ids may be numbered otherwise, so a row's track is known by the time at which it starts.
    """

    def rows(table: pd.DataFrame) -> Counter:
        table = table.assign(id=table.groupby(["scene", "id"])["time"].transform("min"))
        return Counter(table[ready.columns].itertuples(index=False, name=None))

    ours, theirs = rows(made), rows(ready[ready["scene"].isin(made["scene"])])
    return (ours - theirs).total(), (theirs - ours).total()


if __name__ == "__main__":
    header("split", "scenes rebuilt", "rows", "only rebuilt", "only ready-made")
    for name in sys.argv[1:] or RECIPES:
        for part, made in rebuilt(name)[0].items():
            ready = pd.read_csv(folder("splits", f"{name}_{part}.csv"))
            scenes = f"{made['scene'].nunique()} of {ready['scene'].nunique()}"
            row(f"{name}, {part}", scenes, len(made), *differences(made, ready))
