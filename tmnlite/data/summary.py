"""What some tracks hold, for `tmnlite inspect`."""

from typing import Any

import numpy as np

from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Tracks


def summarise(tracks: Tracks) -> dict[str, Any]:
    """Counts and ranges, as plain values. `rows` and `tracks` are counted before any repair."""
    grid = Grid.of(tracks)
    steps = np.diff(grid.start)
    between = np.ones(len(grid), bool)  # a step after a track's last row fills no gap
    between[grid.start[1:] - 1] = False
    times = tracks.clock.restore(np.array([tracks.time.min(), tracks.time.max()]))
    given = {"velocity": tracks.velocity, "heading": tracks.heading, "graph": tracks.graph}
    return {
        "rows": tracks.source_rows,
        "tracks": tracks.source_tracks,
        "scenes": len(tracks.scene_names),
        "dimensions": tracks.dimensions,
        "step": tracks.step,
        "time": times.tolist() if tracks.clock.kind == "number" else [str(t) for t in times],
        "geographic": tracks.projection is not None,
        "altitude_unit": (
            tracks.projection.altitude_unit if tracks.projection and tracks.dimensions > 2 else None
        ),
        "extent": np.ptp(tracks.position, axis=0).tolist(),
        "given": [name for name, part in given.items() if part is not None],
        "other_columns": list(tracks.extra),
        "track_steps": {
            "shortest": int(steps.min()),
            "median": int(np.median(steps)),
            "longest": int(steps.max()),
        },
        "repairs": {
            **{name: int(count) for name, count in tracks.repairs.items()},
            "filled_steps": int(np.count_nonzero(between & ~grid.measured)),
            "long_gaps": len(grid.agent) - len(tracks),
        },
    }


def describe(summary: dict[str, Any]) -> str:
    """A summary as lines to read."""
    repairs = [f"{n:,} {name.replace('_', ' ')}" for name, n in summary["repairs"].items() if n]
    metres = " m, projected from latitude and longitude" * summary["geographic"]
    lines = {
        **{name: f"{summary[name]:,}" for name in ("rows", "tracks", "scenes", "dimensions")},
        "step": f"{summary['step']:g}",
        "time": "{} to {}".format(*summary["time"]),
        "extent": " × ".join(f"{size:.5g}" for size in summary["extent"]) + metres,
        "altitude unit": summary["altitude_unit"],
        "track steps": ", ".join(f"{name} {n:,}" for name, n in summary["track_steps"].items()),
        "also given": ", ".join(summary["given"]),
        "other columns": ", ".join(summary["other_columns"]),
        "repairs": ", ".join(repairs) or "none",
    }
    return "\n".join(f"{name:<14} {text}" for name, text in lines.items() if text)
