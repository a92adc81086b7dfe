"""A day of airliners over Switzerland, beside dead reckoning from their reported speed and track.

It reads $TMNLITE_DATA/raw/adsb/switzerland.json.gz, which is OpenSky's data as the `traffic`
library ships it in data/samples/collections.
"""

import pandas as pd

import tmnlite
from benchmarks import splits, tables
from benchmarks.precedent_accuracy import fitted

MODELS = ["precedent covariates=velocity", "precedent", "pretrained"]
STEPS = 8, 12  # of 10 s
SCORES = {"ade": "ADE", "median_ade": "median", "fde": "FDE"}

if __name__ == "__main__":
    given = tables.options(__doc__, MODELS)
    day = pd.read_json(splits.folder("raw", "adsb", "switzerland.json.gz"), dtype={"icao24": str})
    train, test = tmnlite.read(day).split(0.7)
    tables.header("airliners (m)", *SCORES.values(), "ADE by seed", "training")
    for model in given.models:
        runs, history = [], train if model == "pretrained" else None
        for seed in range(1 if history else given.seeds):
            made, seconds = fitted(model, train, STEPS, seed)
            runs.append(tmnlite.evaluate(made, test, history=history) | {"seconds": seconds})
        notes = tables.spread(runs), tables.seconds(runs)
        tables.row(f"`{model}`", *tables.means(runs, SCORES), *notes)
    tables.baseline_rows(runs, list(SCORES), 2)
    print(f"\n{runs[0]['windows']:,} windows")
