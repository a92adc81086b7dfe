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


def table(name: str, models: list[str], seeds: int) -> None:
    (train, test), keys = splits.load(name), list(SCORES[name])
    edges = splits.folder("splits", "particles_test_edges.csv") if name == "particles" else None
    tables.header(name, *SCORES[name].values(), "ADE by seed", "training", "paper")
    for model in models:
        runs = []
        for seed in range(seeds):
            fitted, seconds = tables.trained(model, train, *STEPS[name], seed, minutes=MINUTES)
            infers = hasattr(fitted, "infer_edges")
            scores = tmnlite.evaluate(fitted, test, edges=edges if infers else None)
            for one in scores.forecasters().values():
                one["mse"] = one["mse_by_step"][-1]
            runs.append(scores | {"seconds": seconds})
        notes = tables.spread(runs), tables.seconds(runs), PAPER[name].get(model, "")
        tables.row(f"`{model}`", *tables.means(runs, keys), *notes)
    tables.baseline_rows(runs, keys, 3)
    print(f"\n{scores['windows']} windows\n")


if __name__ == "__main__":
    given = tables.options(__doc__, MODELS, STEPS)
    for name in given.names:
        table(name, given.models, given.seeds)
