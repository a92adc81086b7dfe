"""LoCS against its paper's baselines and ablations, on the particles and on DUT's mixed traffic.

Every model trains for the same processor time, and every window is scored.
"""

import tmnlite
from benchmarks import splits, tables

ABLATIONS = ["locs filter=isotropic", "locs frame=world", "locs normalise=none"]
MODELS = ["locs", *ABLATIONS, "locs preset=fixed-site", "dnri", "nri", "egnn", "gru"]
MINUTES = 0.75
STEPS = {"particles": (25, 25), "dut": (5, 20)}  # observed, forecast
SCORES = {
    "particles": {
        "ade": "ADE",
        "fde": "FDE",
        "mse": "MSE at step 25",
        "edge_f1": "`edge_f1`",
        "edge_f1_causal": "`edge_f1_causal`",
    },
    "dut": {"ade": "ADE", "fde": "FDE"},
}
PAPER = {"particles": {"locs": "F1 0.889"}, "dut": {}}  # the paper has inD, and not DUT


def score(model: tmnlite.LoCS, case: tables.Case) -> dict:
    scoring = case.scoring if hasattr(model, "infer_edges") else {}
    scores = tmnlite.evaluate(model, case.test, **scoring)
    for one in scores.forecasters().values():
        one["mse"] = one["mse_by_step"][-1]
    return dict(scores)


if __name__ == "__main__":
    given = tables.options(__doc__, MODELS, STEPS)
    for name in given.names:
        edges = splits.folder("splits", "particles_test_edges.csv") if name == "particles" else None
        case = tables.Case(*splits.load(name), *STEPS[name], {"minutes": MINUTES}, {"edges": edges})
        tables.table(name, SCORES[name], given, case, score, PAPER[name])
