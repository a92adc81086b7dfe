"""ETH and UCY: test on one scene, train and validate on the other recordings. One forecast.

It reads train/, val/ and all_data/ from $TMNLITE_DATA/raw/eth_ucy.
"""

import numpy as np

import tmnlite
from benchmarks import splits, tables

MODELS = ["locs preset=new-site", "locs"]
MINUTES = 1  # for each model, fold and seed
OBSERVE, HORIZON = 8, 12
SCENES = {
    "eth": ["biwi_eth"],
    "hotel": ["biwi_hotel"],
    "univ": ["students001", "students003"],
    "zara1": ["crowds_zara01"],
    "zara2": ["crowds_zara02"],
}
PUBLISHED = {"EqMotion": "0.49/1.03", "Social-LSTM": "0.72/1.54"}  # means, from EqMotion's table 5


def parts(scene: str, **options: bool) -> tuple[tmnlite.Tracks, ...]:
    """The training, validation and test tracks of one fold."""
    folder, held = splits.folder("raw", "eth_ucy"), SCENES[scene]
    others = sorted({file.stem for file in folder.glob("all_data/*.txt")} - set(held))
    train, validate = (
        tmnlite.read([folder / part / f"{other}_{part}.txt" for other in others], **options)
        for part in ("train", "val")
    )
    test = tmnlite.read([folder / "all_data" / f"{one}.txt" for one in held], **options)
    return train, validate, test


def cells(folds: list[list[dict]]) -> list[str]:
    """ADE/FDE for each scene, as a mean over its seeds, and then the mean of the scenes."""
    errors = np.mean([[(run["ade"], run["fde"]) for run in runs] for runs in folds], axis=1)
    return [f"{ade:.3f}/{fde:.3f}" for ade, fde in [*errors, errors.mean(axis=0)]]


if __name__ == "__main__":
    given = tables.options(__doc__, MODELS, SCENES)
    tables.header("ADE/FDE (m)", *given.names, "mean", "its ADE by seed")
    cases = [
        tables.Case(train, test, OBSERVE, HORIZON, {"validate": validate, "minutes": MINUTES})
        for train, validate, test in map(parts, given.names)
    ]
    for model in given.models:
        folds = [tables.runs(model, case, given.seeds) for case in cases]
        by_seed = np.mean([[run["ade"] for run in runs] for runs in folds], axis=0)
        tables.row(f"`{model}`", *cells(folds), tables.spread([{"ade": ade} for ade in by_seed]))
    for name in folds[0][0]["baselines"]:
        baseline = [[runs[0]["baselines"][name]] for runs in folds]
        tables.row(name.replace("_", " "), *cells(baseline), "")
    if set(given.names) == set(SCENES):
        for name, mean in PUBLISHED.items():
            tables.row(f"{name}, as published", *[""] * len(given.names), mean, "")
    tables.row("windows", *(runs[0]["windows"] for runs in folds), "", "")
