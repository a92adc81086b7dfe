"""What some tracks hold, for `tmnlite inspect`."""

from typing import Any

import numpy as np
import pandas as pd

from tmnlite.data.grid import Grid
from tmnlite.data.tracks import Tracks

MOST_LINES = 100  # that are listed for each repair
MOST_SHOWN = 8  # runs of lines that are printed for each


def summarise(tracks: Tracks) -> dict[str, Any]:
    """Counts and ranges, as plain values. `rows` are counted before any repair."""
    grid = Grid.of(tracks)
    steps, count = grid.lengths, len(tracks.track_start(absence=np.inf)) - 1
    times = tracks.clock.restore(np.array([tracks.time.min(), tracks.time.max()]))
    given = {"velocity": tracks.velocity, "heading": tracks.heading, "graph": tracks.graph}
    repaired = [] if tracks.left_out is None else tracks.left_out.groupby("reason", observed=True)
    return {
        "rows": tracks.source_rows,
        "rows_kept": len(tracks.time),
        "tracks": count,
        "scenes": len(tracks.scene_names),
        "sites": len(pd.unique(tracks.extra["site"])) if "site" in tracks.extra else 1,
        "dimensions": tracks.dimensions,
        "step": tracks.step,
        "time": times.tolist() if tracks.clock.kind == "number" else [str(t) for t in times],
        "geographic": tracks.projection is not None,
        "altitude_unit": (
            tracks.projection.altitude_unit if tracks.projection and tracks.dimensions > 2 else None
        ),
        "extent": np.ptp(tracks.position, axis=0).tolist(),
        "given": [name for name, part in given.items() if part is not None],
        "other_columns": [name for name in tracks.extra if name != "site"],
        "track_steps": {
            "shortest": int(steps.min()),
            "median": int(np.median(steps)),
            "longest": int(steps.max()),
        },
        "repairs": {
            **{name: int(count) for name, count in tracks.repairs.items()},
            "filled_steps": grid.filled,
            "long_gaps": max(len(grid.agent) - count, 0),
        },
        "lines": {reason: _by_file(rows.head(MOST_LINES)) for reason, rows in repaired},
    }


def _by_file(rows: pd.DataFrame) -> dict[str, list[int]]:
    return {file: own.tolist() for file, own in rows.groupby("file", observed=True)["line"]}


def in_words(summary: dict[str, Any]) -> str:
    """A summary as lines to read."""
    metres = " m, projected from latitude and longitude" * summary["geographic"]
    kept = f", of which {summary['rows_kept']:,} are kept" * (
        summary["rows_kept"] < summary["rows"]
    )
    repairs = [
        f"{count:,} {name.replace('_', ' ')}" + _where(summary["lines"].get(name, {}), count)
        for name, count in summary["repairs"].items()
        if count
    ]
    lines = {
        "rows": f"{summary['rows']:,}{kept}",
        **{name: f"{summary[name]:,}" for name in ("tracks", "scenes")},
        "sites": f"{summary['sites']:,}" * (summary["sites"] > 1),
        "dimensions": summary["dimensions"],
        "step": f"{summary['step']:g}",
        "time": "{} to {}".format(*summary["time"]),
        "extent": " by ".join(f"{size:.5g}" for size in summary["extent"]) + metres,
        "altitude unit": summary["altitude_unit"],
        "track steps": ", ".join(f"{name} {n:,}" for name, n in summary["track_steps"].items()),
        "also given": ", ".join(summary["given"]),
        "other columns": ", ".join(summary["other_columns"]),
        "repairs": f"\n{'':<15}".join(repairs) or "none",
    }
    return "\n".join(f"{name:<14} {text}" for name, text in lines.items() if text)


def _where(files: dict[str, list[int]], count: int) -> str:
    """The first few runs of lines, as ": a.csv line 7, 12-20"."""
    shown: list[str] = []
    for file, lines in files.items():
        runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1)
        for number, run in enumerate(runs[: MOST_SHOWN - len(shown)]):
            place = (f"{file} line " if file else "row ") * (number == 0)
            shown.append(f"{place}{run[0]}" + f"-{run[-1]}" * int(run[-1] > run[0]))
            count -= len(run)
    return f": {', '.join(shown)}" + f" and {count:,} more" * (count > 0) if shown else ""
