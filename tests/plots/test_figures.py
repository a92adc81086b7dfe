import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.text import Text
from PIL import Image
from scenes import HORIZON, OBSERVE, Coasting, straight, walkers

from tmnlite import InputError, Tracks, evaluate, plots
from tmnlite.data.spec import describe
from tmnlite.data.summary import summarise


def texts(figure):
    return {text.get_text() for text in figure.findobj(Text)}


def found(figure, kind):
    return figure.findobj(
        lambda artist: isinstance(artist, Collection | PathPatch) and artist.get_label() == kind
    )


def drawn(figure, kind):
    return found(figure, kind)[0].get_segments()


def forked(forecast):
    """`forecast` with a second, less likely future to its left, and discs of radius 0.3."""
    modes = np.stack([forecast.position, forecast.position + [0, 2]])
    probability, reach = (
        np.tile([[0.75], [0.25]], len(forecast)),
        np.full((*modes.shape[:3], 1), 0.3),
    )
    return replace(forecast, modes=modes, probability=probability, level=0.9, reach=reach)


def flight():
    """A climb eastwards along 60° north, over the antimeridian."""
    time = np.arange(20)
    table = {"time": time, "id": "a", "latitude": 60.0, "altitude": 3000 + 100 * time}
    longitude = (179.9 + 0.01 * time + 180) % 360 - 180
    return Tracks.from_frame(pd.DataFrame(table | {"longitude": longitude, "altitude_unit": "ft"}))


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
    figure = forecast.plot(truth=tracks)
    np.testing.assert_array_equal(drawn(figure, "true")[0], tracks.position[6 : 7 + HORIZON])
    for kind in ("forecast", "constant velocity"):
        np.testing.assert_allclose(drawn(figure, kind)[0][1:], forecast.position[0])
    assert [axes.get_aspect() for axes in figure.axes] == [1]


def test_futures_are_as_thick_as_they_are_likely_and_regions_are_their_discs(tmp_path):
    forecast = forked(Coasting().predict(Tracks.from_frame(straight(range(9)))))
    figure = forecast.plot(tmp_path / "forecast.png")
    assert {"75%", "25%", "90% region"} <= texts(figure)
    (futures,) = found(figure, "futures, thicker if likelier")
    np.testing.assert_allclose(np.array(futures.get_segments())[:, 1:], forecast.futures[:, 0])
    assert futures.get_linewidths()[0] > futures.get_linewidths()[1]
    (region,), end = found(figure, "90% region"), forecast.futures[1, 0, -1]
    inside = region.get_path().contains_points([end + [0.29, 0], end + [0.31, 0]])
    assert inside.tolist() == [True, False]


def test_earlier_tracks_of_the_same_site_lie_behind_and_no_later_row():
    lanes = [
        straight(range(9), 1, site).assign(y=y, site=site, scene=y)
        for y, site in enumerate("ab", 1)
    ]
    today = Tracks.from_frame(straight(range(20)).assign(y=0, site="a"))
    figure = Coasting().predict(today, at=6, history=pd.concat(lanes)).plot(truth=today)
    ends = [line[-1].tolist() for line in drawn(figure, "earlier tracks")]
    assert ends == [[6, 0], [8, 1]] and "earlier tracks" in texts(figure)


def test_a_crowd_loses_its_names_until_some_agents_are_chosen():
    crowd = pd.concat(straight(range(9), 1, f"p{i}").assign(y=i) for i in range(150))
    forecast = Coasting().predict(tracks := Tracks.from_frame(crowd))
    figure = forecast.plot()
    assert len(drawn(figure, "forecast")) == 150
    assert not {"p7", "constant velocity"} & texts(figure)

    leaving = forecast.paths._replace(present=np.tile([0.9, 0.6, 0.4, 0], (150, 1)))
    assert {len(line) for line in drawn(replace(forecast, paths=leaving).plot(), "forecast")} == {3}

    figure = forecast.plot(agents=["p7", "p9"])
    assert [len(drawn(figure, kind)) for kind in ("forecast", "others")] == [2, 148]
    assert {"p7", "p9"} <= texts(figure) and figure.axes[0].get_ylim()[1] < 20
    assert {"p7", "150 tracks, with 1 drawn"} <= texts(tracks.plot(agents="p7"))
    with pytest.raises(InputError, match="no agent 'q'.*'p0'"):
        forecast.plot(agents=["p7", "q"])


def test_the_figure_counts_tracks_as_inspect_does():
    table = pd.concat([walkers("gaps"), straight([0, 1, 2, 300, 301, 302], 0.1, "back again")])
    tracks = Tracks.from_frame(table)
    figure = tracks.plot()
    assert f"{summarise(tracks)['tracks']} tracks" in texts(figure)
    assert len(figure.axes[0].collections[0].get_segments()) == len(tracks) + 1


def test_a_flight_over_the_antimeridian_is_whole_and_to_scale(tmp_path):
    tracks = flight()
    model = Coasting(dimensions=3)
    model.spec = describe(tracks)
    figure = model.predict(tracks, at=8).plot(tmp_path / "map.png", truth=tracks)
    (true, heights) = (lines.get_segments()[0] for lines in found(figure, "true"))
    np.testing.assert_allclose(true[:, 0] % 360, 179.9 + 0.01 * np.arange(8, 13))
    np.testing.assert_allclose(np.diff(true[:, 0]), 0.01)
    np.testing.assert_allclose(true[:, 1], 60)
    np.testing.assert_allclose(heights, [[k, 3800 + 100 * k] for k in range(5)])
    assert figure.axes[0].get_aspect() == pytest.approx(2)  # 1 / cos 60°
    assert {"180°", "179.98°W", "179.98°E", "altitude (ft)"} <= texts(figure)


@pytest.mark.parametrize("geographic", [False, True])
def test_tick_labels_do_not_collide(geographic):
    far = walkers(dimensions=3).eval("x = x / 100 + 5e6")
    figure = Figure((4, 2), layout="constrained")
    (flight() if geographic else Tracks.from_frame(far)).plot(ax=figure.subplots(1, 2))
    figure.draw_without_rendering()
    for axis in (one for axes in figure.axes for one in (axes.xaxis, axes.yaxis)):
        boxes = [label.get_window_extent() for label in axis.get_ticklabels()]
        assert boxes and not any(a.overlaps(b) for a, b in pairwise(boxes))


@pytest.mark.parametrize("speed", [0, 1])
def test_a_still_or_straight_track_far_from_the_origin_fills_the_view(speed):
    figure = Tracks.from_frame(straight(range(9), speed).assign(y=5e6)).plot()
    figure.draw_without_rendering()
    assert all(1 < size < 20 for size in figure.axes[0].viewLim.size)


def test_given_axes_take_the_panels_in_order_and_nothing_else_changes():
    tracks = Tracks.from_frame(walkers(dimensions=3))
    model, figure = Coasting(dimensions=3), Figure()
    first, second, third, spare = figure.subplots(1, 4)
    assert model.predict(tracks, at=12).plot(ax=first) is figure
    tracks.plot(ax=first)
    plots.plot_errors(evaluate(model, tracks), ax=[second, third])
    assert len(figure.axes) == 4 and not figure.legends and not figure.get_suptitle()
    assert [axes.has_data() for axes in (first, second, third, spare)] == [True, True, False, False]
    assert found(first, "forecast") and first.get_title() == "10 tracks"
    with pytest.raises(InputError, match="ax must be"):
        tracks.plot(ax=figure)


def test_a_background_lies_at_its_extent_or_else_in_pixels(tmp_path):
    Image.new("RGB", (3000, 30)).save(file := tmp_path / "hall.jpg")
    tracks = Tracks.from_frame(walkers())
    axes = tracks.plot(background=file).axes[0]
    assert list(axes.images[0].get_extent()) == [0, 3000, 30, 0] and axes.yaxis_inverted()
    axes = tracks.plot(background=np.eye(3), extent=(-50, 50, -40, 40)).axes[0]
    assert (axes.get_xlim(), axes.get_ylim()) == ((-50, 50), (-40, 40))
    axes = flight().plot(background=file, extent=(179, -179, 59, 61)).axes[0]
    assert axes.get_xlim() == (179, 181)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"background": "absent.png"}, "absent.png: No such file"),
        ({"background": __file__}, "PNG or JPEG"),
        ({"background": [1, 2]}, "rows of pixels"),
        ({"background": np.eye(3)}, "extent in degrees"),
        ({"background": np.eye(3), "extent": (59, 61, 179, 181)}, "west, east, south, north"),
        ({"background": np.eye(3), "extent": (0, 1, 2)}, "four edges"),
        ({"extent": (0, 1, 2, 3)}, "background too"),
    ],
)
def test_a_bad_background_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        flight().plot(**options)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_precedents_are_as_thick_as_their_attention(dimensions, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": ["a", "$b$", "c"], "time": 4.0, "attention": [0.1, 0.6, 0.2]})
    shapes = {"precedent_past": (3, 5), "precedent_future": (3, 4), "observed": (5,)}
    paths = {name: rng.normal(size=(*shape, dimensions)) for name, shape in shapes.items()}
    paths["forecast"] = rng.normal(size=(4, dimensions))
    table.attrs = {"paths": paths, "agent": "me", "projection": None}
    figure = plots.plot_precedents(table[1:], tmp_path / "precedents.png")
    futures = figure.axes[0].collections[1]
    np.testing.assert_array_equal(
        np.array(futures.get_segments())[:, 1:], paths["precedent_future"][1:, :, :2]
    )
    assert futures.get_linewidths()[0] > futures.get_linewidths()[1]
    assert {r"1. \$b\$ at 4", "agent me: 2 precedents"} <= texts(figure)
    assert "agent me: no precedents" in texts(plots.plot_precedents(table[:0]))


def test_no_id_breaks_a_label(tmp_path):
    names = [r"$\frac{$", r"a\$b$", "_hidden", "two\nlines", "x" * 999]
    table = pd.concat(straight(range(9), 1, name).assign(y=i) for i, name in enumerate(names))
    tracks = Tracks.from_frame(table.assign(scene=r"$\bad$"))
    assert "_hidden" in texts(Coasting().predict(tracks).plot(tmp_path / "forecast.png"))
    edges = pd.DataFrame({"time": 3, "sender": names[:-1], "receiver": names[1:], "type": 1})
    assert "_hidden → two lines" in texts(plots.plot_edges(edges, tracks, tmp_path / "edges.png"))


def test_error_by_horizon_shows_every_baseline():
    scores = evaluate(Coasting(), Tracks.from_frame(walkers()))
    lines = plots.plot_errors(scores).axes[0].lines
    assert [line.get_ydata()[-1] for line in lines] == [
        own["fde"] for own in scores.forecasters().values()
    ]


def test_an_animation_has_a_frame_for_each_step(tmp_path):
    tracks = Tracks.from_frame(walkers(agents=2))
    forecast = forked(Coasting().predict(tracks, at=9))
    plots.animate_forecast(forecast, tmp_path / "rollout.gif", tracks)
    with Image.open(tmp_path / "rollout.gif") as picture:
        assert picture.n_frames == OBSERVE + HORIZON


def test_a_table_in_place_of_tracks_is_explained():
    with pytest.raises(InputError, match="tmnlite.read"):
        plots.plot_tracks(walkers())


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.png"):
        Tracks.from_frame(walkers()).plot(tmp_path / "tracks.txt")


def test_plots_import_neither_pyplot_nor_anything_above_them():
    unwanted = "matplotlib.pyplot", "tmnlite.data", "tmnlite.models", "tmnlite.evaluation"
    check = f"import sys, tmnlite.plots; sys.exit(any(map(sys.modules.get, {unwanted})))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
