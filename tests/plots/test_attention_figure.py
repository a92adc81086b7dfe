import copy

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scenes import HORIZON, straight, tiny, trained, walkers

from tmnlite import InputError, Tracks, plots

TRACKS = Tracks.from_frame(walkers(agents=20))
HISTORY = Tracks.from_frame(walkers(agents=5, seed=1))


def procession(count):
    """Track n moves at speed n, and ends long before the last agent appears."""
    ended = [straight(range(n, n + 6), n, n) for n in range(1, count + 1)]
    return Tracks.from_frame(pd.concat([*ended, straight(range(90, 96), 0.5, "now")]))


@pytest.mark.parametrize("history", [None, HISTORY])
@pytest.mark.parametrize("at", [0, 40, None])
def test_the_reading_is_that_of_the_real_forecast(at, history):
    model = trained("tmn")
    forecast = model.predict(TRACKS, at, history=history)
    for name, position in zip(forecast.ids, forecast.position, strict=True):
        reading = model.read_memory(TRACKS, at, history, name)
        np.testing.assert_allclose(reading.forecast.position[0], position, atol=1e-5)
        assert reading.alpha.shape == (HORIZON, 3)
        np.testing.assert_allclose(reading.alpha.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    "count, older, newer",
    [(0, [], []), (3, [], [1, 2, 3]), (6, [1, 2], [3, 4, 5, 6]), (9, [2, 3, 4, 5], [6, 7, 8, 9])],
)
def test_each_node_holds_its_own_tracks(count, older, newer):
    reading = trained("tmn").read_memory(procession(count))
    speeds = [[reading.tracks[k][1, 0] for k in held] for held in reading.held]
    assert speeds == [older + newer, older, newer]


def test_attention_is_shown_on_the_node_that_got_it():
    model = copy.copy(trained("tmn"))
    model.assemble()
    attention = model.network.decoder.attention
    attention.v.value[:], attention.place.value[:] = 1, [[[-9]], [[9]], [[-9]]]
    figure = plots.plot_attention(model, procession(6), unit="km")
    texts = {text.get_text() for text in figure.findobj(Text)}
    assert {"node 1: 0%\n6 tracks", "node 2: 100%\n2 tracks", "x (km)"} <= texts
    drawn = [figure.findobj(lambda a, n=n: a.get_gid() == f"node {n}")[0] for n in (1, 2, 3)]
    assert [len(lines.get_segments()) for lines in drawn] == [6, 2, 4]


@pytest.mark.parametrize("slots, levels, dimensions", [(1, 1, 2), (64, 6, 3)])
def test_trees_of_any_size_are_drawn(slots, levels, dimensions, tmp_path):
    tracks = Tracks.from_frame(walkers(dimensions=dimensions))
    model = tiny("tmn", slots=slots, levels=levels, holdout=0).fit(tracks, epochs=1, progress=False)
    figure = plots.plot_attention(model, tracks, tmp_path / "attention.png", at=0)
    assert any("48 nodes below" in text.get_text() for text in figure.findobj(Text)) == (levels > 4)


def test_a_model_with_no_tree_in_use_and_an_absent_agent_are_explained():
    with pytest.raises(InputError, match="only for a tmn model, and this is lstm"):
        plots.plot_attention(trained("lstm"), TRACKS)
    unused = copy.copy(trained("tmn"))
    unused.statistics = unused.statistics | {"remembers": np.array(False)}
    with pytest.raises(InputError, match="memory=always"):
        plots.plot_attention(unused, TRACKS)
    with pytest.raises(InputError, match="no agent 'w0'.*'w18'"):
        plots.plot_attention(trained("tmn"), TRACKS, agent="w0")
