import numpy as np
import pytest

from tmnlite.data.simulators import simulate


@pytest.mark.parametrize("streams", [4, 12])
def test_only_the_last_track_of_its_own_stream_tells_where_a_track_bends(streams):
    table, _ = simulate("streams", 4000, streams=streams)
    z = (table["x"] + 1j * table["y"]).to_numpy().reshape(-1, 12)
    stream = np.round(np.angle(z[:, 5]) / (2 * np.pi) * streams) % streams
    side = np.sign(np.angle(z[:, -1] / z[:, 5]))
    assert len(set(stream)) == streams and table["time"].is_unique
    np.testing.assert_allclose(z[:, :6], z[:, 5:6] * np.arange(1, 7) / 6, atol=0.15)

    kept = np.concatenate([np.diff(side[stream == s]) == 0 for s in range(streams)])
    assert kept.mean() == pytest.approx(0.95, abs=0.015)
    assert np.mean((np.diff(side) == 0)[np.diff(stream) != 0]) == pytest.approx(0.5, abs=0.06)
