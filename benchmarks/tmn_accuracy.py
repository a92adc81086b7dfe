"""The TMN paper's tables 3 and 1: people in Edinburgh's Forum, and TrajAir's aircraft.

Each track's first window is scored. The memory starts empty, and is filled by the test tracks.
"""

import tmnlite
from benchmarks import splits, tables

MODELS = ["tmn", "lstm", "dmn", "hmm", "social-lstm", "sh-attention"]
STEPS = {"edinburgh": 30, "trajair": 25}  # observed, and forecast
SCORES = {
    "edinburgh": {"ade": "ADE", "fde": "FDE", "n_ade": "n-ADE"},
    "trajair": {
        "ade": "ADE",
        "fde": "FDE",
        "along_track_error": "along",
        "cross_track_error": "cross",
        "altitude_error": "altitude",
    },
}
# On other data and by other formulas, so only their order can be compared with ours.
PAPER = {
    "edinburgh": {
        "tmn": "1.051/1.398/0.987",
        "dmn": "1.798/2.276/1.456",
        "social-lstm": "1.843/2.421/1.988",
        "sh-attention": "1.066/1.551/1.021",
    },
    "trajair": {"tmn": "1.020/1.011/87.0", "dmn": "1.039/1.056/92.0", "hmm": "1.103/1.042/147.8"},
}


def score(model: tmnlite.TMN, case: tables.Case) -> dict:
    kept = {"kept": model.remembers} if isinstance(model, tmnlite.TMN) else {}
    return tables.evaluated(model, case) | kept


if __name__ == "__main__":
    given = tables.options(__doc__, MODELS, STEPS)
    for name in given.names:
        case = tables.Case(*splits.load(name), STEPS[name], STEPS[name], {}, {"max_windows": 1})
        columns = SCORES[name] | {"kept": "share of seeds that kept the memory"}
        tables.table(name, columns, given, case, score, PAPER[name])
