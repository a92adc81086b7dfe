"""The TMN paper's table 2 and figure 5, on the simulated airport.

Models train on calm weather. They are scored on the arrivals of another simulation, whose middle
third is a storm. `sweeps` varies p, k and l, and draws sweeps.png in the current folder.
"""

from functools import cache
from typing import Any

import numpy as np

import tmnlite
from benchmarks import tables
from tmnlite.data.simulators import airport
from tmnlite.plots import style
from tmnlite.plots.maps import Page

STEPS = 25  # observed, and forecast: each flight has one window
TRAINING_FLIGHTS, TEST_FLIGHTS = 2100, 1800
EPOCHS, SWEEP_EPOCHS = 3, 2
MODELS = ["tmn memory=always", "dmn memory=always", "hmm covariates=wind_x,wind_y", "lstm"]
SCORES = {
    "calm": "calm: ADE",
    "ade": "storm: ADE",
    "along_track_error": "along",
    "cross_track_error": "cross",
    "altitude_error": "altitude",
}
PAPER = {MODELS[0]: "1.146/1.513/88.4", MODELS[2]: "1.689/1.967/203.8"}  # in its own units

SWEEPS = {  # setting: its name in the paper, and its values for each model
    "slots": ("p", {"tmn": [8, 32, 128, 512], "dmn": [4, 16, 64]}),
    "hidden": ("k", {"tmn": [6, 16, 48, 96], "dmn": [6, 16, 48, 96]}),
    "levels": ("l", {"tmn": [1, 2, 4, 6]}),
}
COLOURS = {"tmn": style.VERMILION, "dmn": style.BLUE}


@cache
def flights(storm: bool) -> tmnlite.Tracks:
    count = TEST_FLIGHTS if storm else TRAINING_FLIGHTS
    return tmnlite.Tracks.from_frame(airport.simulate(count, int(storm), storm, wind=True)[0])


def case(epochs: int) -> tables.Case:
    return tables.Case(flights(storm=False), flights(storm=True), STEPS, STEPS, {"epochs": epochs})


def score(fitted: Any, case: tables.Case) -> dict[str, Any]:
    """The storm's scores, with the ADE of the other flights as `calm`. All fill the memory."""
    table = case.test.to_frame()
    stormy = 3 * table["id"].str[3:].astype(int) // TEST_FLIGHTS == 1
    table["group"] = table["id"].str[:3] + np.where(stormy, " storm", " calm")
    groups = tmnlite.evaluate(fitted, table, max_windows=1, by="group")["groups"]
    storm, calm = groups["arr storm"], groups["arr calm"]
    storm["baselines"] = {"constant_velocity": storm["baselines"]["constant_velocity"]}
    storm["baselines"]["constant_velocity"]["calm"] = calm["baselines"]["constant_velocity"]["ade"]
    return storm | {"calm": calm["ade"]}


def sweeps(seeds: range) -> None:
    """One setting at a time, with equal numbers of gradient steps. Bars span the seeds."""
    page, done = Page((10, 3.4), "sweeps.png"), {}
    tables.header("sweep", "calm: ADE", "by seed", "storm: ADE", "training")
    panels = page.subplots(1, len(SWEEPS), sharey=True)
    for axes, (setting, (letter, values)) in zip(panels, SWEEPS.items(), strict=True):
        for name, tried in values.items():
            points = []
            for value in tried:
                model = f"{name} memory=always {setting}={value}"
                key = tmnlite.models.create(name, observe=1, horizon=1, **{setting: value}).settings
                if key not in done:  # the default lies on every sweep
                    done[key] = tables.runs(model, case(SWEEP_EPOCHS), seeds, score)
                points.append(runs := done[key])
                calm, storm = tables.means(runs, ["calm", "ade"])
                cells = calm, tables.spread(runs, "calm"), storm, tables.seconds(runs)
                tables.row(f"`{name}`, {letter} = {value}", *cells)
            for which, weather, line in [("calm", "calm", "o-"), ("ade", "storm", "s--")]:
                errors = np.array([[one[which] for one in runs] for runs in points])
                colour, label = COLOURS[name], f"{name}, {weather}"
                axes.plot(tried, errors.mean(axis=1), line, color=colour, label=label)
                axes.vlines(tried, errors.min(axis=1), errors.max(axis=1), colour, alpha=0.5)
        ticks = sorted({value for tried in values.values() for value in tried})
        axes.set(xlabel=f"{letter} ({setting})", xscale="linear" if letter == "l" else "log")
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
    panels[0].set(ylabel="ADE of arrivals (km)", ylim=(0, None))
    page.add_legend()
    page.finish()


if __name__ == "__main__":
    given = tables.options(__doc__, MODELS, ["table", "sweeps"])
    if "table" in given.names:
        tables.table("arrivals", SCORES, given, case(EPOCHS), score, PAPER)
    if "sweeps" in given.names:
        sweeps(given.seeds)
