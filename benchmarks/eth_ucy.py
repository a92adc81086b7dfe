"""ETH and UCY: test on one scene, train and validate on the other recordings. One forecast.

python -m benchmarks.eth_ucy [MODEL ...]

It reads train/, val/ and all_data/ from $TMNLITE_DATA/raw/eth_ucy.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

import tmnlite
from tmnlite.models import create

SCENES = {
    "eth": ["biwi_eth"],
    "hotel": ["biwi_hotel"],
    "univ": ["students001", "students003"],
    "zara1": ["crowds_zara01"],
    "zara2": ["crowds_zara02"],
}


def fold(name: str, scene: str) -> tuple[np.ndarray, float]:
    """ADE and FDE of the model, then of constant velocity; and the seconds of training."""
    folder, held = Path(os.environ["TMNLITE_DATA"], "raw/eth_ucy"), SCENES[scene]
    others = sorted({file.stem for file in folder.glob("all_data/*.txt")} - set(held))
    train, validate = (
        tmnlite.read([folder / part / f"{other}_{part}.txt" for other in others])
        for part in ("train", "val")
    )
    start = time.process_time()
    model = create(name, observe=8, horizon=12).fit(train, validate, progress=False)
    seconds = time.process_time() - start
    scores = tmnlite.evaluate(model, tmnlite.read([folder / f"all_data/{one}.txt" for one in held]))
    both = scores, scores["baselines"]["constant_velocity"]
    return np.array([one[key] for one in both for key in ("ade", "fde")]), seconds


def main(names: list[str]) -> None:
    shown = "{}, {}: {:.3f}/{:.3f}, constant velocity {:.3f}/{:.3f}".format
    for name in names:
        errors = []
        for scene in SCENES:
            found, seconds = fold(name, scene)
            errors.append(found)
            print(shown(name, scene, *found), f"({seconds:.0f} s)", flush=True)
        print(shown(name, "mean", *np.mean(errors, axis=0)))


if __name__ == "__main__":
    main(sys.argv[1:] or ["locs"])
