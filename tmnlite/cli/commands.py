"""One function for each command. `check_outputs` comes before any of them starts work."""

import json
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from inspect import signature
from pathlib import Path
from typing import Any

import tmnlite
from tmnlite.cli.arguments import DEFAULT_MODEL
from tmnlite.data import simulators
from tmnlite.data.clock import Clock
from tmnlite.data.edges import read_edges
from tmnlite.data.grid import Grid
from tmnlite.data.readers import PARTITIONS
from tmnlite.data.readers.columns import parse_columns
from tmnlite.data.readers.rows import Options, Rows
from tmnlite.data.resample import resample_to_points
from tmnlite.data.spec import describe
from tmnlite.data.summary import in_words, summarise
from tmnlite.data.writing import check_table, stem, write_table
from tmnlite.errors import InputError, log
from tmnlite.files import check_output
from tmnlite.models.forecaster import create
from tmnlite.settings import parse_settings

INPUTS = ("data", "validate", "test", "history", "graph", "trained", "true_edges", "background")
PLOT_FORMATS = {"inspect": (".html",), "evaluate": (".html",), "predict": (".html", ".gif")}
NO_BETTER_THAN_CONSTANT_VELOCITY = 3  # an exit status


def demo(args: Namespace) -> None:
    from tmnlite.cli.demo import run

    run(Path(args.out))


def simulate(args: Namespace) -> None:
    tracks, edges = simulators.simulate(args.simulator, **_given(args, "count", "seed"))
    _write_with_edges(tracks, edges, args)


def inspect(args: Namespace) -> None:
    tracks = _read(args, args.data)
    summary = summarise(tracks)
    print(json.dumps(summary) if args.json else in_words(summary))
    _draw(args, "plot_tracks", tracks)


def convert(args: Namespace) -> None:
    tracks = _read(args, args.data)
    if args.points is not None:
        return _write(resample_to_points(tracks, args.points), args.out)
    rows = Grid.of(tracks) if tracks.step_given else tracks
    _write_with_edges(rows.to_frame(), tracks.graph, args)


def train(args: Namespace) -> int:
    name, shape = DEFAULT_MODEL, {}
    if args.start not in (None, "pretrained", "scratch"):
        parent = tmnlite.load(args.start)
        name, shape = parent.name, {"observe": parent.observe, "horizon": parent.horizon}
    shape |= _given(args, "observe", "horizon", "seed", "preset")
    if not {"observe", "horizon"} <= set(shape):
        raise InputError("give --observe N and --horizon N, the steps to see and to forecast")
    model = create(args.model or name, **shape, **parse_settings(args.set or ()))
    tracks, validate = _read(args, args.data), _read(args, args.validate)
    log.info(f"training {model.name} on {len(tracks):,} agents, at a step of {tracks.step:g}")
    options = _given(args, "epochs", "minutes", "threads", "resume", "start")
    model.fit(tracks, validate, **options, out=args.out)
    _wrote(args.out)
    _draw(args, "plot_training", model)
    return NO_BETTER_THAN_CONSTANT_VELOCITY if model.beats_constant_velocity is False else 0


def predict(args: Namespace) -> None:
    model, explained = _model(args), args.attention_plot or args.precedents
    if args.agent is not None and not explained:
        raise InputError("--agent chooses whom to explain: add --attention-plot or --precedents")
    if args.precedents and not hasattr(model, "explain"):
        raise InputError(f"{model.name} reads no precedents; leave --precedents out")
    tracks = _read(args, args.data)
    check_table(args.out, geographic=tracks.projection is not None)
    _check_lengths(args, model, tracks.clock, "observe")
    model = model.bind(describe(known := tracks.until(args.at)))
    options = _options(args, model.predict)
    options["horizon"] = None if args.trained == "pretrained" else args.horizon
    forecast = model.predict(tracks, **options)

    # All that can be refused comes first, so that a mistake leaves nothing half done.
    edges = precedents = None
    if args.edges or args.edges_plot:
        from tmnlite.evaluation.scoring import inferred_edges

        edges = inferred_edges(model, known)
    whose = {"at": args.at, "agent": args.agent, "history": options.get("history")}
    if explained and hasattr(model, "explain"):
        precedents = model.explain(tracks, **whose)
    else:
        _draw(args, "plot_attention", model, tracks, into="attention_plot", **whose)
    _draw(args, "plot_forecast", forecast, truth=tracks)
    if precedents is not None:
        _draw(args, "plot_precedents", precedents, into="attention_plot")
    _draw(args, "plot_edges", edges, tracks, into="edges_plot")

    forecast.save(args.out)
    agents = f"{len(forecast):,} agent{'s' * (len(forecast) != 1)}"
    _wrote(args.out, f"{agents}, {forecast.horizon} steps of {forecast.step:g}")
    _write(precedents, args.precedents)
    _write(edges, args.edges)


def stream(args: Namespace) -> None:
    from tmnlite.cli import live

    model = _model(args)
    saved = args.state if args.state and args.state.exists() else None
    options = _given(args, "modes", "level") if saved else _options(args, model.stream)

    def begin(first: Rows) -> Any:
        _check_lengths(args, model, first.clock, "observe", "horizon", "step")
        model.geographic = first.projection is not None
        model.spec = replace(model.spec, seconds=model.spec.seconds or first.clock.seconds)
        return model.stream(restore=saved, **options)

    reading = _given(args, "altitude_unit", "date_format", "decimal")
    live.run(begin, Options(parse_columns(args.columns), **reading), args.state)


def evaluate(args: Namespace) -> None:
    model = _model(args)
    tracks = _read(args, args.data)
    _check_lengths(args, model, tracks.clock, "observe", "horizon")
    if args.errors:
        check_table(args.errors, geographic=tracks.projection is not None)
    options = _options(args, tmnlite.evaluate)
    scores = tmnlite.evaluate(model, tracks, edges=args.true_edges, **options)
    print(json.dumps(scores) if args.json else scores)
    _draw(args, "plot_scores", scores)
    if args.errors:
        _write(scores.errors, args.errors)


def compare(args: Namespace) -> None:
    options = _options(args, tmnlite.compare) | {"settings": parse_settings(args.set or ())}
    comparison = tmnlite.compare(train=_read(args, args.data), **options)
    print(json.dumps(comparison) if args.json else comparison)
    _draw(args, "plot_comparison", comparison)


# What the commands read


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    """Those of the options that the user gave. The others keep the API's defaults."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def _options(args: Namespace, function: Callable[..., Any]) -> dict[str, Any]:
    """Those of the function's arguments that the user gave, with any tracks read."""
    options = _given(args, *signature(function).parameters)
    for name in filter(options.__contains__, ["test", "validate", "history"]):
        options[name] = "none" if options[name] == ["none"] else _read(args, options[name])
    return options


def _model(args: Namespace) -> Any:
    if args.trained != "pretrained":
        return tmnlite.load(args.trained)
    if args.horizon is None:
        raise InputError("pretrained needs --horizon N, the number of steps to forecast")
    step = args.step if args.command == "stream" else None  # a file is read at that step
    return tmnlite.pretrained(args.observe, args.horizon, step=step)


def _check_lengths(args: Namespace, model: Any, clock: Clock, *names: str) -> None:
    """A trained model has its own of these, which the options may only repeat."""
    spec = replace(model.spec, seconds=clock.seconds)
    for name, value in _given(args, *names).items() if args.trained != "pretrained" else ():
        asked = clock.interval(name, value) if name == "step" else float(spec.steps(name, value))
        if asked != (own := getattr(model, name)):
            raise InputError(f"{args.trained} has {name} {own:g}, not {asked:g}; drop --{name}")


def _read(args: Namespace, paths: Sequence[str] | None) -> Any:
    if paths is None:
        return None
    tracks = tmnlite.read(paths, **_given(args, *(option.name for option in fields(Options))))
    # Only reading a folder shows which of its files are inputs.
    args.files = [*getattr(args, "files", []), *tracks.left_out["file"].cat.categories]
    check_outputs(args)
    if not _given(args, "graph"):
        return tracks
    graph = read_edges(args.graph)
    if tracks.numbered(graph).empty:
        raise InputError(f"{args.graph} has no edge between agents of these tracks; check its ids")
    return replace(tracks, graph=graph)


# What they write


def check_outputs(args: Namespace, **more: Path) -> None:
    """Refuse an output that cannot be written, or that is an input or another output."""
    outputs = {name: path for name, path in vars(args).items() if isinstance(path, Path)} | more
    given = [getattr(args, "models", []), *_given(args, "files", *INPUTS).values()]
    named = [name for value in given for name in (value if isinstance(value, list) else [value])]
    files = [file for name in map(Path, named) for file in (name, *name.glob(PARTITIONS))]
    files += [skeleton for f in files if f.suffix == ".amc" for skeleton in f.parent.glob("*.asf")]
    for name, path in outputs.items():
        check_output(path, files + [getattr(args, "start", None) or ""] * (name != "out"))
        if [other.resolve() for other in outputs.values()].count(path.resolve()) > 1:
            raise InputError(f"{path} is named for two outputs; give each its own name")
        if name.endswith("plot"):
            from tmnlite.plots.style import FORMATS, check_format

            check_format(path, FORMATS + PLOT_FORMATS.get(args.command, ()) * (name == "plot"))
        elif args.command not in ("train", "stream"):
            check_table(path, geographic=name in ("out", "errors") and args.command != "simulate")
    if (options := _given(args, "agents", "background", "extent")) and not (
        args.plot or (_given(args, "attention_plot", "edges_plot") and "agents" not in options)
    ):
        raise InputError(f"--{min(options)} changes a figure, so it needs --plot")


def _write_with_edges(table: Any, edges: Any, args: Namespace) -> None:
    """Write a track table and, beside it, any edge table."""
    edges_file = None if edges is None else args.out.with_name(f"{stem(args.out)}_edges.csv")
    if edges_file:
        check_outputs(args, edges=edges_file)
    _write(table, args.out)
    _write(edges, edges_file)


def _draw(args: Namespace, figure: str, *shown: Any, into: str = "plot", **more: Any) -> None:
    """Draw one of `tmnlite.plots`, if the option `into` asks for it. Only then is that imported."""
    if path := getattr(args, into):
        more |= _given(args, "unit", "background", "extent", *["agents"] * (into == "plot"))
        getattr(tmnlite.plots, figure)(*shown, path, **more)
        _wrote(path)


def _write(table: Any, path: Path | None) -> None:
    if path:
        write_table(table, path)
        _wrote(path, f"{len(table):,} rows")


def _wrote(path: Path, what: str = "") -> None:
    log.info(f"wrote {path}" + (f": {what}" if what else ""))
