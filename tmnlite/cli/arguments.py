"""The commands and their options. Values are checked by the functions that take them."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any, NoReturn

from tmnlite import __version__
from tmnlite.data.simulators import SIMULATORS
from tmnlite.errors import InputError
from tmnlite.models import MODELS

DEFAULT_MODEL = "precedent"


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


# flag: (the name of its value, or None for a switch; its help)
OPTIONS: dict[str, tuple[str | None, str]] = {
    "--format": (
        "NAME",
        "csv, parquet, xlsx, gpx, geolife, eth, petrack, trajair, sdd, mot, ngsim, ind, "
        "edinburgh, trajnet, amc or npy",
    ),
    "--columns": ("MAP", "roles and their columns, as x=x_est,time=frame"),
    "--step": ("STEP", "resample to this step: 1min, or a number in the data's unit of time"),
    "--altitude-unit": ("UNIT", "m, ft or km, where the table does not settle it"),
    "--date-format": ("FORMAT", "for ambiguous dates, as '%%d/%%m/%%Y %%H:%%M:%%S'"),
    "--decimal": ("MARK", ". or , where a number such as 1,234 is ambiguous"),
    "--join": (None, "the files are one scene, on one clock"),
    "--separate-sites": (None, "each scene is a place of its own"),
    "--graph": ("FILE.csv", "an edge table that says who may act on whom, as in a skeleton"),
    "--model": ("NAME", f"{', '.join(MODELS)} (default: {DEFAULT_MODEL})"),
    "--models": ("A,B,C", "names, as tmn, tmn:paper or tmn:hidden=64; saved models; pretrained"),
    "--observe": ("STEPS", "how much is seen before each forecast, as 8 steps or 5min"),
    "--horizon": ("STEPS", "how far to forecast, as 12 steps or 20min"),
    "--validate": ("DATA", "validation tracks (default: the latest part of the training data)"),
    "--test": ("DATA", "the tracks to score on"),
    "--history": ("DATA", "earlier tracks, which only fill the memory; none starts it empty"),
    "--preset": ("NAME", "a named group of settings, such as paper"),
    "--set": ("NAME=VALUE", "any setting"),
    "--epochs": ("N", "train for this many passes over the data"),
    "--minutes": ("M", "fit the whole training schedule into this time"),
    "--seed": ("S", "the random seed (default: 0)"),
    "--seeds": ("N", "runs of each model (default: 3)"),
    "--threads": ("N", "threads to use (default: 1)"),
    "--resume": (None, "carry on from the checkpoint of the same command"),
    "--at": ("TIME", "forecast from this time (default: each scene's last)"),
    "--agent": ("ID", "whose forecast to explain (default: the newest with a whole past)"),
    "--samples": ("K", "draw K sampled futures"),
    "--modes": ("K", "the K futures that cover the most, with their probabilities"),
    "--level": ("L", "regions that hold the truth this often, as 0.9"),
    "--by": ("COLUMN", "also score each value of this column, or each scene or id"),
    "--stride": ("N", "score every Nth window of a track (default: 1)"),
    "--max-windows": ("N", "score only the earliest N windows of each track"),
    "--count": ("N", "how many flights, scenes, groups or sites"),
    "--points": ("N", "resample each whole track to N points, as the TMN paper does"),
    "--json": (None, "print one JSON value"),
    "--unit": ("NAME", "the data's unit of length, for a figure's axes"),
    "--agents": ("A,B", "draw only these ids"),
    "--background": ("IMAGE", "a picture to draw the paths on"),
    "--extent": (
        "EDGES",
        "its edges, in x, y or longitude, latitude (default: x, y are its pixels)",
    ),
}
CELLS = "--columns --step --altitude-unit --date-format --decimal"
READING = f"--format {CELLS} --join --separate-sites --graph"
SCORING = "--stride --max-windows --history --modes --level --threads --json"
PICTURE = "--background --extent"


def parser() -> Parser:
    top = Parser(
        prog="tmnlite",
        description="Forecast the motion of people, aircraft, vehicles and particles on a CPU.",
        epilog="Start with `tmnlite demo`. `tmnlite COMMAND --help` lists a command's options.",
    )
    top.add_argument("--version", action="version", version=f"tmnlite {__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, does: str, model: bool = False, data: bool = True) -> Parser:
        one = commands.add_parser(name, help=does, description=does, allow_abbrev=False)
        if model:
            one.add_argument("trained", metavar="MODEL.npz", help="a trained model, or pretrained")
            _add(one, "--observe --horizon")
        if data:
            one.add_argument("data", nargs="+", metavar="DATA", help="files or folders of tracks")
            _add(one.add_argument_group("reading DATA"), READING)
        return one

    demo = command("demo", "train on simulated data, print scores and save figures", data=False)
    demo.add_argument("--out", default="tmnlite-demo", metavar="DIR", help="where to")

    simulate = command("simulate", "write simulated tracks, and any true edges", data=False)
    simulate.add_argument("simulator", choices=SIMULATORS)
    _file(simulate, "--out", "FILE.csv", "the tracks; true edges go to FILE_edges.csv")
    _add(simulate, "--count --seed")

    inspect = command("inspect", "say what the data holds, and what was repaired")
    _add(inspect, "--json")
    _plot(inspect, "draw the tracks", f"--agents {PICTURE}")

    convert = command("convert", "write the data as one clean track table")
    _file(convert, "--out", "FILE.csv", "the track table")
    _add(convert, "--points")

    train = command("train", "train a model, and save it")
    _add(train, "--model --observe --horizon")
    starts = "first weights; or pretrained, or scratch"
    train.add_argument("--from", dest="start", metavar="MODEL.npz", help=starts)
    _file(train, "--out", "MODEL.npz", "the model")
    _add(train, "--validate --preset --set --epochs --minutes --seed --threads --resume")
    _file(train, "--plot", "FILE.png", "draw the training curves")

    predict = command("predict", "forecast the agents present at the end of each scene", model=True)
    _file(predict, "--out", "FILE.csv", "the forecast, as a track table")
    _add(predict, "--at --history --modes --level --samples --seed")
    _file(predict, "--edges", "FILE.csv", "write the inferred edges")
    _file(predict, "--edges-plot", "FILE.png", "draw the inferred edges")
    _file(predict, "--attention-plot", "FILE.png", "draw what one forecast reads in the memory")
    _file(predict, "--precedents", "FILE.csv", "write the precedents behind that forecast")
    _add(predict, "--agent")
    _plot(predict, "draw the forecast; .html pans and zooms, .gif moves", f"--agents {PICTURE}")

    does = "forecast at each step from a table on standard input, as it arrives"
    stream = command("stream", does, model=True, data=False)
    _file(stream, "--state", "FILE.npz", "carry on from this file, and keep it up to date")
    _add(stream, f"--history --modes --level {CELLS}")

    evaluate = command("evaluate", "score a model beside constant velocity", model=True)
    _add(evaluate, f"{SCORING} --samples --by")
    _file(evaluate, "--errors", "FILE.csv", "write a row for each window")
    evaluate.add_argument(
        "--edges", dest="true_edges", metavar="FILE.csv", help="score inferred edges against these"
    )
    _plot(evaluate, "draw some forecasts, and the error by horizon", PICTURE)

    compare = command("compare", "train several models with equal budgets, and score them")
    _add(compare, "--test --models", required=True)
    _add(compare, "--observe --horizon --preset --set --seeds --validate --epochs --minutes")
    _add(compare, SCORING)
    _plot(compare, "draw the table")
    compare.epilog = "Without --epochs or --minutes, each run trains for half a minute."
    return top


def _add(command: Any, flags: str, required: bool = False) -> None:
    for flag in flags.split():
        value, meaning = OPTIONS[flag]
        kinds: dict[str | None, dict[str, Any]] = {
            None: {"action": "store_true", "default": None},
            "DATA": {"nargs": "+", "action": "extend", "metavar": value},
            "NAME=VALUE": {"nargs": "+", "action": "extend", "metavar": value},
            "EDGES": {"nargs": 4, "type": float, "metavar": ("LEFT", "RIGHT", "BOTTOM", "TOP")},
            "A,B": {"type": _names, "metavar": value},
            "A,B,C": {"type": _names, "metavar": value},
            "N": {"type": int, "metavar": value},
        }
        command.add_argument(
            flag, help=meaning, **kinds.get(value, {"metavar": value}), required=required
        )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _file(command: Parser, flag: str, name: str, meaning: str) -> None:
    """An output. These alone are parsed as a `Path`, which is how `check_outputs` finds them."""
    command.add_argument(flag, type=Path, metavar=name, help=meaning, required=flag == "--out")


def _plot(command: Parser, meaning: str, flags: str = "") -> None:
    _file(command, "--plot", "FILE.png", meaning)
    _add(command, f"--unit {flags}")
