"""The map to pan and zoom, in a real browser that has no network."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scenes import Coasting

from tmnlite import Tracks
from tmnlite.data.spec import describe

IDS = ["</script><script>window.ran = 1</script>", "<img src=x onerror='window.ran = 1'>", "$$x$$"]
PLOT = "Bokeh.index.roots[0]"


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no chromium or google-chrome on the PATH")
    with playwright.sync_playwright() as browsers:
        yield browsers.chromium.launch(executable_path=chromium).new_page(offline=True)


@pytest.mark.filterwarnings("error:ColumnDataSource")  # lines that Bokeh would leave undrawn
def test_it_is_to_scale_pans_zooms_and_shows_ids_as_text(page, tmp_path):
    east = [(179.9 + 0.02 * time + 180) % 360 - 180 for time in range(9)]
    ships = ({"id": name, "latitude": 60 + n / 50} for n, name in enumerate(IDS))
    tables = (pd.DataFrame({"time": range(9), "longitude": east} | ship) for ship in ships)
    model, tracks = Coasting(), Tracks.from_frame(pd.concat(tables))
    model.spec = describe(tracks)
    forecast = replace(
        model.predict(tracks), level=0.9, reach=np.full((1, 3, model.horizon, 1), 99)
    )
    forecast.plot(file := tmp_path / "next.html")

    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("pageerror", lambda error: events.append(error))
    page.goto(file.as_uri())
    page.wait_for_function("window.Bokeh?.documents[0]?.is_idle")

    def pixel(longitude, latitude):
        scales = (
            f"{PLOT}.frame.x_scale.compute({longitude}), {PLOT}.frame.y_scale.compute({latitude})"
        )
        return page.evaluate(f"[{scales}]")

    (x, y), (x2, y2) = pixel(-179.94, 60.02), pixel(-179.92, 60.01)
    assert x2 - x == pytest.approx(y2 - y, 0.01)  # cos 60° = 1/2
    page.mouse.move(x, y)
    page.get_by_text(IDS[1], exact=True).wait_for()

    page.mouse.down()
    page.mouse.move(x - 100, y + 50, steps=3)
    page.mouse.up()
    panned = pixel(-179.94, 60.02)
    assert panned == pytest.approx([x - 100, y + 50], abs=15)  # ticks' labels may change its width
    page.mouse.wheel(0, -200)
    page.wait_for_function(f"{PLOT}.frame.x_scale.compute(-179.92) > {panned[0] + 1.2 * (x2 - x)}")
    assert events == [file.as_uri()] and not page.evaluate("window.ran")
