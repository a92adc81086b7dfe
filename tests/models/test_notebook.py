import numpy as np
import pytest
from scenes import Coasting, tiny, trained, walkers

import tmnlite
from tmnlite import InputError, Tracks
from tmnlite.models import MODELS, create


def test_a_table_and_a_path_serve_as_tracks(tmp_path):
    table, path = walkers(), tmp_path / "walk.csv"
    table.to_csv(path, index=False)
    expected = None
    for data in (Tracks.from_frame(table), table, path, str(path)):
        model = tiny("tmn").fit(data, data, epochs=1, progress=False)
        found = model.predict(data, history=data).position, tmnlite.evaluate(model, data)["ade"]
        expected = expected or found
        for one, other in zip(found, expected, strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-5)
    with pytest.raises(InputError, match="not a dict"):
        model.predict({"x": [1]})


@pytest.mark.parametrize("name", MODELS)
def test_a_model_can_be_cloned_as_scikit_learn_does_it(name):
    params = create(name, observe=3, horizon=2, seed=5, batch=7).get_params(deep=False)
    copy = type(create(name, observe=1, horizon=1))(**params)
    assert all(value is params[key] for key, value in copy.get_params().items())
    assert repr(copy) == f"{type(copy).__name__}(observe=3, horizon=2, seed=5, batch=7)"


def test_set_params_untrains_a_model_only_if_it_changes_it():
    model = tiny("tmn").fit(walkers(), epochs=1, progress=False)
    with pytest.raises(InputError, match="did you mean hidden"):
        model.set_params(hiden=3)
    assert model.set_params(hidden=8).network is not None
    assert model.set_params(preset="paper", horizon=9).network is None
    assert (model.horizon, model.settings.hidden) == (9, model.presets["paper"]["hidden"])


def test_completion_offers_the_documented_names_and_the_users_own():
    offered = {name for name in dir(trained("locs")) if not name.startswith("_")}
    assert {"fit", "predict", "infer_edges", "build", "forecast"} <= offered
    assert not offered & {"assemble", "forecast_rows", "after_step"} and len(offered) < 25
    own = Coasting()
    own.mine = 1
    assert "mine" in dir(own) and "smoothing" not in dir(own)


def test_a_seed_chooses_the_samples():
    draws = [trained("locs").predict(walkers(), samples=4, seed=s).position for s in (None, 0, 1)]
    assert np.array_equal(draws[0], draws[1]) and not np.array_equal(draws[0], draws[2])


def test_scores_show_as_tables_in_which_the_users_text_stays_text():
    scores = tmnlite.evaluate(Coasting(), walkers().assign(kind="<b>"), by="kind")
    assert repr(scores) == str(scores) and "Kalman filter" in str(scores)
    assert "&lt;b&gt;" in scores._repr_html_() and "<b>" not in scores._repr_html_()
    assert scores.to_frame().loc["coasting", "ade"] == scores["ade"]
