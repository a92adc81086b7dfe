"""LoCS's accuracy with default settings, on the particles and DUT splits.

    python -m benchmarks.locs_accuracy [particles] [dut] [--seeds N] [--set NAME=VALUE ...]

TMNLITE_DATA names the folder that holds splits/. Times are processor seconds, on one thread.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np

import tmnlite
from tmnlite.data.edges import read_edges

# name: steps observed, steps forecast, seeds
SPLITS = {"particles": (25, 25, 5), "dut": (5, 20, 1)}


def scores(split: str, seed: int, settings: dict[str, str]) -> dict[str, float]:
    folder = Path(os.environ["TMNLITE_DATA"], "splits")
    train, test = (tmnlite.read(folder / f"{split}_{part}.csv") for part in ("train", "test"))
    model, began = tmnlite.LoCS(*SPLITS[split][:2], seed, **settings), time.process_time()
    model.fit(train, progress=False)
    seconds = time.process_time() - began

    edges = read_edges(folder / "particles_test_edges.csv") if split == "particles" else None
    result = tmnlite.evaluate(model, test, edges=edges)
    baseline = min(one["ade"] for one in result["baselines"].values())
    row = {"training seconds": seconds, "ade": result["ade"], "fde": result["fde"]}
    row |= {"constant velocity's ade": baseline, "share of it": result["ade"] / baseline}
    if edges is not None:
        row["mse at the last step"] = result["mse_by_step"][-1]
        row |= {name: result[name] for name in ("edge_f1", "edge_f1_causal")}
    return row


def show(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("splits", nargs="*", help="particles, dut or both")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
    arguments = parser.parse_args()
    settings = dict(pair.split("=", 1) for pair in arguments.set)
    for split in arguments.splits or SPLITS:
        rows = []
        for seed in range(arguments.seeds or SPLITS[split][2]):
            rows.append(scores(split, seed, settings))
            if not seed:
                show(f"{split}, seed", *rows[0])
                show(*["---"] * (1 + len(rows[0])))
            show(seed, *rows[-1].values())
        show("mean", *np.mean([list(row.values()) for row in rows], axis=0))
        print()
