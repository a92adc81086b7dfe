"""`Scores`: a dictionary that prints as a table."""

from typing import Any

from tmnlite.data.forecast import Forecast
from tmnlite.data.tracks import Tracks

METRICS = {
    "ade": "ADE",
    "fde": "FDE",
    "n_ade": "n-ADE",
    "along_track_error": "along",
    "cross_track_error": "cross",
    "altitude_error": "altitude",
}


class Scores(dict[str, Any]):
    """What `evaluate` returns. The keys are those of `tmnlite evaluate --json`."""

    examples: Forecast  # a few of the forecasts scored, evenly spread
    tracks: Tracks  # where their truth is

    def forecasters(self) -> dict[str, dict[str, Any]]:
        """The scores of the model and of the baselines, by the name to show."""
        smoothed = self["baselines"]["smoothed_velocity"]
        return {
            self["model"]: self,
            "constant velocity": self["baselines"]["constant_velocity"],
            f"smoothed velocity (span {smoothed['span']})": smoothed,
        }

    def __str__(self) -> str:
        shown = [key for key in METRICS if self[key] is not None]
        rows = [
            [name, *(rounded(scores[key]) for key in shown)]
            for name, scores in self.forecasters().items()
        ]
        lines = [summary(self), table([["", *(METRICS[key] for key in shown)], *rows])]
        if best := self.get("best_of_k"):
            lines.append(
                f"best of K = {best['k']}, {best['rule']}: "
                f"ADE {rounded(best['ade'])}, FDE {rounded(best['fde'])}"
            )
        if "edge_f1" in self:
            lines.append(f"edge F1 {self['edge_f1']:.3f}, causal {self['edge_f1_causal']:.3f}")
        return "\n".join(lines)

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw some forecasts, and error by horizon; see `tmnlite.plots.plot_scores`."""
        from tmnlite.plots import plot_scores

        return plot_scores(self, *args, **options)


def summary(scores: dict[str, Any]) -> str:
    """What was scored, and what was left out."""
    lacking = scores["tracks_without_window"]
    return (
        f"{scores['windows']:,} windows of {scores['observe']} + {scores['horizon']} steps of "
        f"{scores['step']:g}, from {scores['tracks']:,} tracks"
        + (f" ({lacking:,} more have no full window)" if lacking else "")
        + f"; errors in {scores['unit']}"
    )


def rounded(value: float, digits: int = 4) -> str:
    """`value` to so many significant digits, or whole if it has more."""
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:#.{digits}g}".rstrip(".")


def table(rows: list[list[str]]) -> str:
    """Rows of text in columns: the first to the left, the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    )
