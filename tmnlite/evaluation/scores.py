"""`Scores`: a dictionary that shows as tables."""

import html
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.grid import Grid
from tmnlite.data.sampling import tidy
from tmnlite.data.tracks import Tracks

METRICS = {
    "in_view_ade": "ADE in view",
    "ade": "ADE",
    "ade_interval": "95% interval",
    "median_ade": "median",
    "fde": "FDE",
    "n_ade": "n-ADE",
    "along_track_error": "along",
    "cross_track_error": "cross",
    "altitude_error": "altitude",
}
BASELINES = {
    "constant_velocity": "constant velocity",
    "smoothed_velocity": "smoothed velocity (span {span})",
    "kalman": "Kalman filter",
    "dead_reckoning": "dead reckoning",
}
SHOWN_GROUPS = 30

Block = str | list[list[str]]  # a line of text, or a table whose first row is its head


class Report:
    """Lines and tables, as text in a terminal and as HTML in a notebook."""

    def blocks(self) -> list[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(one if isinstance(one, str) else table(one) for one in self.blocks())

    def _repr_html_(self) -> str:
        def shown(block: Block) -> str:
            if isinstance(block, str):
                return f"<p>{html.escape(block)}</p>"
            return pd.DataFrame(block[1:], columns=block[0]).to_html(index=False, border=0)

        return "\n".join(shown(block) for block in self.blocks() if block)


class Windows(NamedTuple):
    """The windows scored, with the scores of each."""

    grid: Grid
    rows: Array
    columns: dict[str, Array]


class Scores(Report, dict[str, Any]):
    """What `evaluate` returns. The keys are those of `tmnlite evaluate --json`."""

    examples: Forecast  # a few of the forecasts scored, evenly spread
    tracks: Tracks  # where their truth is
    each: Windows

    def forecasters(self) -> dict[str, dict[str, Any]]:
        """The scores of the model and of the baselines, by the name to show."""
        return {self["model"]: self, **baselines_of(self)}

    def to_frame(self) -> pd.DataFrame:
        """A row for the model and for each baseline."""
        rows = {name: flat(one) for name, one in self.forecasters().items()}
        return pd.DataFrame.from_dict(rows, "index")[[*METRICS, "in_view_fde"]].dropna(
            axis=1, how="all"
        )

    @cached_property
    def errors(self) -> pd.DataFrame:
        """A row for each window: who, where and when it was forecast, and how that went."""
        grid, rows, columns = self.each
        agent, time = grid.agent[grid.track[rows]], tidy(grid.time(rows), grid.step)
        columns = {"observed": np.full(len(rows), self["observe"])} | columns
        others = {
            f"{name}_input" if name in columns else name: column[rows]
            for name, column in grid.extra.items()
        }
        return grid.tracks.table(agent, time, grid.position[rows]).assign(**columns | others)

    def blocks(self) -> list[Block]:
        forecasters = self.forecasters()
        shown = {key: head for key, head in METRICS.items() if flat(self)[key] is not None}
        rows = [[name, *(cell(flat(x)[key]) for key in shown)] for name, x in forecasters.items()]
        blocks: list[Block] = [summary(self), [["", *shown.values()], *rows]]
        if best := self.get("best_of_k"):
            fan = best["velocity_fan"]
            both = {self["model"]: best, f"fan of {fan['k']} constant velocities": fan}
            rows = [[name, cell(one["ade"]), cell(one["fde"])] for name, one in both.items()]
            blocks += ["", f"best of K = {best['k']}, {best['rule']}"]
            blocks += [[["", "ADE", "FDE"], *rows]]
        if "region" in self:
            rows = [[name, *_region(one["region"])] for name, one in forecasters.items()]
            heads = ["held", "by step", "slow, middle, fast", "area", "interval score", "windows"]
            areas = f"; areas in square {self['unit']}"
            blocks += ["", f"regions for {100 * self['region']['level']:g}% of the truth{areas}"]
            blocks += [[["", *heads], *rows]]
        if "groups" in self:
            blocks += ["", *self._groups()]
        if "edge_f1" in self:
            blocks += ["", f"edge F1 {self['edge_f1']:.3f}, causal {self['edge_f1_causal']:.3f}"]
        return blocks

    def _groups(self) -> list[Block]:
        groups, shown = self["groups"], dict([*METRICS.items()][:5])
        largest = sorted(groups, key=lambda name: -groups[name]["windows"])[:SHOWN_GROUPS]
        held = ["held"] if "region" in self else []
        rows = [[self["by"], "windows", "tracks", *shown.values(), *held, "best baseline in view"]]
        for name in filter(largest.__contains__, groups):
            one, label = flat(groups[name]), name if name.isprintable() else repr(name)
            ade, line = min((x["in_view"]["ade"], line) for line, x in baselines_of(one).items())
            cells = [f"{one['windows']:,}", f"{one['tracks']:,}", *(cell(one[k]) for k in shown)]
            cells += _region(one["region"])[:1] if held else []
            rows.append([label or "(empty)", *cells, f"{line} {cell(ade)}"])
        more = len(groups) - len(largest)
        return [rows, f"and {more:,} smaller groups"] if more else [rows]

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw some forecasts, and error by horizon; see `tmnlite.plots.plot_scores`."""
        from tmnlite.plots import plot_scores

        return plot_scores(self, *args, **options)


def flat(scores: Mapping[str, Any]) -> dict[str, Any]:
    """One forecaster's scores, with those in view under keys of their own."""
    return {**scores, **{f"in_view_{key}": value for key, value in scores["in_view"].items()}}


def baselines_of(scores: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By the name to show. A velocity smoothed over one step would repeat constant velocity."""
    lines = scores["baselines"].items()
    return {BASELINES[key].format(**one): one for key, one in lines if one.get("span") != 1}


def _region(region: dict[str, Any] | None) -> list[str]:
    if region is None:
        return ["too few outcomes", "", "", "", "", "0"]
    by_step = [held for held in region["coverage_by_step"] if held is not None]
    by_speed = [f"{held:.0%}" for held in region["coverage_by_speed"] if held is not None]
    held = f"{region['coverage']:.1%}", f"{min(by_step):.0%} to {max(by_step):.0%}"
    sizes = cell(region["area"]), cell(region["interval_score"])
    return [*held, ", ".join(by_speed), *sizes, f"{region['windows']:,}"]


def summary(scores: dict[str, Any]) -> str:
    """What was scored, and what was left out."""
    lacking = scores["tracks_without_window"]
    return (
        f"{scores['windows']:,} windows of {scores['observe']} + {scores['horizon']} steps of "
        f"{scores['step']:g}, from {scores['tracks']:,} unbroken tracks"
        + (f" ({lacking:,} more have no full window)" if lacking else "")
        + f"; errors in {scores['unit']}\n"
        + f"{scores['in_view']['windows']:,} windows in view, which include those cut short"
    )


def cell(value: Any) -> str:
    """A number, an interval or nothing, as text."""
    if isinstance(value, list):
        return " to ".join(map(rounded, value))
    return "" if value is None else rounded(value)


def rounded(value: float, digits: int = 4) -> str:
    """`value` to so many significant digits, or whole if it has more."""
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".rstrip(".")


def table(rows: list[list[str]]) -> str:
    """Rows of text in columns: the first to the left, the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    )
