"""`Scores` and `Comparison`: a dictionary, and a list of them, that show as tables."""

import html
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import pandas as pd

from tmnlite import plots
from tmnlite.arrays import Array
from tmnlite.data.forecast import Forecast
from tmnlite.data.grid import Grid
from tmnlite.data.sampling import tidy
from tmnlite.evaluation.metrics import Tally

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
HEADS = {  # of a comparison
    **{key: METRICS[key] for key in ("in_view_ade", "ade", "median_ade", "fde")},
    "best_of_k_ade": "best of K",
    "region_coverage": "held",
    "region_area": "area",
    "region_interval_score": "interval",
}
BASELINES = {
    "constant_velocity": "constant velocity",
    "smoothed_velocity": "smoothed velocity (span {span})",
    "kalman": "Kalman filter",
    "dead_reckoning": "dead reckoning",
}
COLUMNS = ("ade", "fde", "surprise", "covered", "best_ade", "best_fde")  # of `Scores.errors`
SHOWN_GROUPS = 30

Block: TypeAlias = str | pd.DataFrame  # a line of text, or a table of it


class Report:
    """Lines and tables, as text in a terminal and as HTML in a notebook."""

    def blocks(self) -> Iterator[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(
            one if isinstance(one, str) else one.add_prefix(" ").to_string()
            for one in self.blocks()
        )

    def _repr_html_(self) -> str:
        return "\n".join(
            f"<p>{html.escape(one)}</p>" if isinstance(one, str) else one.to_html(border=0)
            for one in self.blocks()
        )


class Scores(Report, dict[str, Any]):
    """What `evaluate` returns. The keys are those of `tmnlite evaluate --json`."""

    examples: Forecast  # a few of the forecasts scored, evenly spread
    grid: Grid
    rows: Array  # of the windows
    tallies: dict[str, Tally]  # of the "model", and of each baseline

    def forecasters(self) -> dict[str, dict[str, Any]]:
        """The scores of the model and of the baselines, by the name to show."""
        return {self["model"]: self, **baselines_of(self)}

    def to_frame(self) -> pd.DataFrame:
        """A row for the model and for each baseline."""
        rows = {name: flat(one) for name, one in self.forecasters().items()}
        frame = pd.DataFrame.from_dict(rows, "index")
        return frame[[*METRICS, "in_view_fde"]].dropna(axis=1, how="all")

    @cached_property
    def errors(self) -> pd.DataFrame:
        """A row for each window: who, where and when it was forecast, and how that went."""
        grid, own = self.grid, self.tallies["model"]
        each = {name: own.each[name] for name in COLUMNS if name in own.each}
        each |= {f"{key}_ade": self.tallies[key].each["ade"] for key in self["baselines"]}
        rows = self.rows[own.complete]
        agent, time = grid.agent[grid.track[rows]], tidy(grid.time(rows), grid.step)
        columns = {"observed": self["observe"], **{k: x[own.complete] for k, x in each.items()}}
        others = {
            f"{name}_input" if name in columns else name: column[rows]
            for name, column in grid.extra.items()
        }
        return grid.tracks.table(agent, time, grid.position[rows]).assign(**columns | others)

    def blocks(self) -> Iterator[Block]:
        yield summary(self)
        yield table({name: _metrics(one) for name, one in self.forecasters().items()})
        if best := self.get("best_of_k"):
            fan = best["velocity_fan"]
            both = {self["model"]: best, f"fan of {fan['k']} constant velocities": fan}
            yield f"\nbest of K = {best['k']}, {best['rule']}"
            yield table({name: _metrics(one) for name, one in both.items()})
        if "region" in self:
            level, unit = 100 * self["region"]["level"], self["unit"]
            yield f"\nregions for {level:g}% of the truth; areas in square {unit}"
            yield table({name: _region(one["region"]) for name, one in self.forecasters().items()})
        if groups := self.get("groups"):
            largest = sorted(groups, key=lambda name: -groups[name]["windows"])[:SHOWN_GROUPS]
            yield ""
            yield table({x: _group(one) for x, one in groups.items() if x in largest}, self["by"])
            if more := len(groups) - len(largest):
                yield f"and {more:,} smaller groups"
        if "edge_f1" in self:
            yield f"\nedge F1 {self['edge_f1']:.3f}, causal {self['edge_f1_causal']:.3f}"

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw some forecasts, and error by horizon; see `tmnlite.plots.plot_scores`."""
        return plots.plot_scores(self, *args, **options)


class Comparison(Report, list[Scores]):
    """The scores of each model and seed, with `seed`, `train_seconds` and `against_best` added."""

    def runs(self) -> dict[str, list[Scores]]:
        names = dict.fromkeys(scores["model"] for scores in self)
        return {name: [scores for scores in self if scores["model"] == name] for name in names}

    def baselines(self) -> dict[str, dict[str, Any]]:
        return baselines_of(self[0])

    def to_frame(self) -> pd.DataFrame:
        """A row for each model and seed."""
        keys = ["model", "seed", "ade", "median_ade", "fde", "train_seconds"]
        return pd.DataFrame(map(flat, self), columns=[*keys, "in_view_ade", "in_view_fde"])

    def blocks(self) -> Iterator[Block]:
        lines = {name: [scores] for name, scores in self.baselines().items()}
        yield summary(self[0])
        yield table({name: _row(runs) for name, runs in (self.runs() | lines).items()})
        seeds = max(map(len, self.runs().values()))
        note = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
        noise = "tracks and seeds" if seeds > 1 else "tracks alone"
        yield f"{note}; the 95% intervals allow for the choice of {noise}"

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw the table; see `tmnlite.plots.plot_comparison`."""
        return plots.plot_comparison(self, *args, **options)


def _row(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One forecaster's scores over its seeds, and the verdict on it."""
    seeds = pd.DataFrame(map(flat, runs)).dropna(axis=1)
    row: dict[str, Any] = dict.fromkeys([*HEADS.values(), "training"])
    for key in seeds.columns.intersection(HEADS):
        deviation = f" ± {cell(seeds[key].std(), 2)}" if len(runs) > 1 else ""
        row[HEADS[key]] = cell(seeds[key].mean()) + deviation
    if "train_seconds" in seeds:
        row["training"] = f"{seeds['train_seconds'].mean():.1f} s"
    if (against := runs[0]["against_best"]) is None:
        return row | {"in view above the best": "the best"}
    beyond = {True: "yes", False: "no", None: "unknown"}[against["beyond_noise"]]
    gap = against["interval"] or against["difference"]
    return row | {"in view above the best": gap, "beyond noise": beyond}


def flat(scores: Mapping[str, Any]) -> dict[str, Any]:
    """One forecaster's scores, with those in view and their like under keys of their own."""
    parts = ((name, scores.get(name) or {}) for name in ("in_view", "best_of_k", "region"))
    return {**scores, **{f"{name}_{key}": x for name, part in parts for key, x in part.items()}}


def baselines_of(scores: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By the name to show. A velocity smoothed over one step would repeat constant velocity."""
    lines = scores["baselines"].items()
    return {BASELINES[key].format(**one): one for key, one in lines if one.get("span") != 1}


def _metrics(scores: Mapping[str, Any], most: int | None = None) -> dict[str, Any]:
    return {head: flat(scores).get(key) for key, head in list(METRICS.items())[:most]}


def _region(region: dict[str, Any] | None) -> dict[str, Any]:
    if region is None:
        return {"held": "too few outcomes"}
    by_step = [held for held in region["coverage_by_step"] if held is not None]
    by_speed = [f"{held:.0%}" for held in region["coverage_by_speed"] if held is not None]
    return {
        "held": f"{region['coverage']:.1%}",
        "by step": f"{min(by_step):.0%} to {max(by_step):.0%}",
        "slow, middle, fast": ", ".join(by_speed),
        **{key.replace("_", " "): region[key] for key in ("area", "interval_score", "windows")},
    }


def _group(scores: Mapping[str, Any]) -> dict[str, Any]:
    row = {"windows": scores["windows"], "tracks": scores["tracks"], **_metrics(scores, 5)}
    row["held"] = _region(scores["region"])["held"] if "region" in scores else None
    ade, name = min((one["in_view"]["ade"], name) for name, one in baselines_of(scores).items())
    return row | {"best baseline in view": f"{name} {cell(ade)}"}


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


def cell(value: Any, digits: int = 4) -> str:
    """Text, a count, an interval, or a number to so many significant digits, if it has no more."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return " to ".join(map(cell, value))
    if isinstance(value, int) or abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".rstrip(".")


def table(rows: Mapping[str, Mapping[str, Any]], corner: str | None = None) -> pd.DataFrame:
    """Each row's values under their heads, as text. A column with no value is left out."""
    names = [(name or "(empty)") if name.isprintable() else repr(name) for name in rows]
    frame = pd.DataFrame(list(rows.values()), names, dtype=object).dropna(axis=1, how="all")
    return frame.map(cell, na_action="ignore").fillna("").rename_axis(columns=corner)
