import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from PIL import Image
from scenes import HORIZON, OBSERVE, Coasting, straight, walkers

from tmnlite import InputError, Tracks, evaluate, plots


def texts(figure):
    return {text.get_text() for text in figure.findobj(Text)}


@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_forecast_shows_four_kinds_of_path_with_units(dimensions, tmp_path):
    tracks = Tracks.from_frame(walkers(dimensions=dimensions))
    forecast = Coasting(dimensions=dimensions).predict(tracks, at=12)
    figure = forecast.plot(tmp_path / "forecast.png", truth=tracks, unit="km")
    assert {"observed", "true", "forecast", "constant velocity", "x (km)"} <= texts(figure)
    assert "10 tracks" in texts(tracks.plot(tmp_path / "tracks.svg"))


def test_the_lines_drawn_are_the_forecast_and_the_truth_on_equal_axes():
    tracks = Tracks.from_frame(walkers(agents=1))
    forecast = Coasting().predict(tracks, at=6)
    (axes,) = forecast.plot(truth=tracks).axes
    _, true, _, forecasted = (lines.get_segments()[0] for lines in axes.collections)
    np.testing.assert_array_equal(true, tracks.position[6 : 7 + HORIZON])
    np.testing.assert_array_equal(forecasted[1:], forecast.position[0])
    assert axes.get_aspect() == 1


def test_no_id_breaks_a_label(tmp_path):
    names = [r"$\frac{$", r"a\$b$", "_hidden", "two\nlines", "x" * 999]
    table = pd.concat(straight(range(9), i, name) for i, name in enumerate(names))
    tracks = Tracks.from_frame(table.assign(scene=r"$\bad$"))
    assert " _hidden" in texts(Coasting().predict(tracks).plot(tmp_path / "forecast.png"))
    edges = pd.DataFrame({"time": 3, "sender": names[:-1], "receiver": names[1:], "type": 1})
    assert "_hidden → two lines" in texts(plots.plot_edges(edges, tracks, tmp_path / "edges.png"))


def test_error_by_horizon_shows_both_baselines():
    scores = evaluate(Coasting(), Tracks.from_frame(walkers()))
    lines = plots.plot_errors(scores).axes[0].lines
    assert [line.get_ydata()[-1] for line in lines] == [scores["fde"]] * 3


def test_an_animation_has_a_frame_for_each_step(tmp_path):
    tracks = Tracks.from_frame(walkers(agents=2))
    plots.animate_forecast(Coasting().predict(tracks, at=9), tmp_path / "rollout.gif", tracks)
    with Image.open(tmp_path / "rollout.gif") as picture:
        assert picture.n_frames == OBSERVE + HORIZON


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.png"):
        Tracks.from_frame(walkers()).plot(tmp_path / "tracks.txt")


def test_pyplot_is_left_alone():
    check = "import sys, tmnlite.plots; sys.exit('matplotlib.pyplot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
