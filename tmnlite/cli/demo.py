"""`tmnlite demo`: forecasts with no training, and then both papers, on simulated data."""

from pathlib import Path

import numpy as np

import tmnlite
from tmnlite import plots
from tmnlite.data.grid import Grid
from tmnlite.data.simulators import simulate
from tmnlite.data.tracks import Tracks
from tmnlite.files import blamed_on_writing, check_output
from tmnlite.models.forecaster import Forecaster, labelled
from tmnlite.plots.forecasts import View
from tmnlite.plots.maps import Page

GROUPS = 60
FLIGHTS, FLIGHT_EPOCHS = 2000, 3
SCENES, SCENE_EPOCHS = 100, 6  # as many again validate, since a tenth of them may hold no push


def run(out: Path) -> None:
    with blamed_on_writing(out):
        out.mkdir(parents=True, exist_ok=True)
    check_output(out / "airport.png")
    passage(out)
    airport(out)
    particles(out)
    print(f"The figures and the models are in {out}")


def passage(out: Path) -> None:
    print(
        "No training. The pretrained model has never seen this passage, where people give way to\n"
        "one side. It looks up what others did from the same place, going the same way.",
        flush=True,
    )
    people = Tracks.from_frame(simulate("crowd", GROUPS)[0])
    people.save(out / "passage.csv")
    model = tmnlite.pretrained(observe=8, horizon=12)
    at = people.time[people.start[-2] + 8]  # the last to come has been seen for long enough
    forecast = model.predict(people, at=at, modes=3, level=0.9)
    forecast.plot(out / "passage_forecast.png", people, "m")
    plots.plot_precedents(model.explain(people, at=at), out / "passage_precedents.png", "m")
    print(f"\n{tmnlite.evaluate(model, people)}\n")


def airport(out: Path) -> None:
    print(
        "Tree memory. An arrival's first half does not show which way the runway is being used;\n"
        "the flights that have just ended do.",
        flush=True,
    )
    train, test = Tracks.from_frame(simulate("airport", FLIGHTS)[0]).split(0.7)
    test.plot(out / "airport.png", "km")
    models = {"lstm": tmnlite.LSTM(25, 25), "tmn": tmnlite.TMN(25, 25, memory="always")}
    for name, model in models.items():
        model.fit(train, epochs=FLIGHT_EPOCHS, out=out / f"airport_{name}.npz")
    for scores in (comparison := tmnlite.compare(models, None, test)):
        scores.plot(out / f"airport_{scores['model']}.png", "km")
    _draw_arrivals(models, test, out / "memory.png")
    print(f"\n{comparison}\n")


def particles(out: Path) -> None:
    print(
        "Local frames. One of three particles is pushed away when another comes near.\n"
        "LoCS is shown only their motion, and infers who pushes whom.",
        flush=True,
    )
    train, validation = (simulate("particles", SCENES, seed)[0] for seed in (0, 2))
    frame, edges = simulate("particles", SCENES, seed=1)
    test = Tracks.from_frame(frame)
    model = tmnlite.LoCS(observe=25, horizon=25)
    model.fit(train, epochs=SCENE_EPOCHS, validate=validation, out=out / "particles_locs.npz")
    scores = tmnlite.evaluate(model, test, edges=edges)
    scores.plot(out / "particles_locs.png")
    plots.plot_edges(model.infer_edges(test), test, out / "particles_edges.png")
    print(f"\n{scores}\n")


def _draw_arrivals(models: dict[str, Forecaster], test: Tracks, path: Path) -> None:
    """The same arrivals from above, as each model forecasts them."""
    page, grid = Page((9, 4.6), path, None, "km"), Grid.of(test)
    rows = grid.windows(25, 25)
    rows = rows[[name.startswith("arr") for name in test.ids[grid.agent[grid.track[rows]]]]][20::60]
    titles = {"lstm": "without memory (lstm)", "tmn": "with the tree memory (tmn)"}
    for axes, name in zip(page.panels(1, 1), titles, strict=True):
        forecast = labelled(grid, rows, 5, models[name].forecast_rows(grid, rows))
        View(page, [axes], forecast, np.arange(len(rows)), test).draw_paths()
        axes.set_title(f"Arrivals {titles[name]}")
    page.add_legend()
    page.finish()
