"""One function for each command. Each checks its outputs before it starts any work."""

import json
import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tmnlite
from tmnlite.data import simulators
from tmnlite.data.edges import read_edges
from tmnlite.data.given_graph import edge_agents
from tmnlite.data.grid import Grid
from tmnlite.data.readers import list_files
from tmnlite.data.resample import resample_to_points
from tmnlite.data.summary import describe, summarise
from tmnlite.data.writing import write_table
from tmnlite.errors import InputError
from tmnlite.files import check_output
from tmnlite.models import create
from tmnlite.models.inputs import as_history

log = logging.getLogger("tmnlite")

INPUTS = ("data", "validate", "test", "history", "graph", "trained", "true_edges")  # options
KEYWORDS = ("pretrained", "none")  # which stand in place of a file


def demo(args: Namespace) -> None:
    from tmnlite.cli.demo import run

    run(args.out)


def simulate(args: Namespace) -> None:
    _check_outputs(args, [args.out])
    tracks, edges = simulators.simulate(args.simulator, **_given(args, "count", "seed"))
    _write_with_edges(tracks, edges, args)


def inspect(args: Namespace) -> None:
    _check_outputs(args, figures=[args.plot])
    tracks = _read(args, args.data)
    summary = summarise(tracks)
    print(json.dumps(summary) if args.json else describe(summary))
    if args.plot:
        tracks.plot(args.plot, args.unit)
        _wrote(args.plot)


def convert(args: Namespace) -> None:
    _check_outputs(args, [args.out])
    tracks = _read(args, args.data)
    if args.points is not None:
        tracks = resample_to_points(tracks, args.points)
    rows = Grid.of(tracks) if tracks.step_given else tracks
    _write_with_edges(rows.to_frame(), tracks.graph, args)


def train(args: Namespace) -> None:
    _check_outputs(args, [args.out], [args.plot])
    shape = _given(args, "observe", "horizon", "seed", "preset")
    model = create(args.model, **shape, **_settings(args.set))
    tracks, validate = _read(args, args.data), _read(args, args.validate)
    log.info(f"training {model.name} on {len(tracks):,} agents, at a step of {tracks.step:g}")
    budget = _given(args, "epochs", "minutes", "threads", "resume", "start")
    try:
        model.fit(tracks, validate, **budget, out=args.out)
    except KeyboardInterrupt:
        if model.network is not None:
            log.warning(f"{args.out} has the best model so far; add --resume to carry on")
        raise
    if errors := [check["validation"] for check in model.curve if check["validation"] is not None]:
        log.info(f"the lowest validation error was {min(errors):.4g}")
    _wrote(args.out)
    if args.plot:
        tmnlite.plots.plot_training(model, args.plot)
        _wrote(args.plot)


def predict(args: Namespace) -> None:
    animated = args.plot is not None and args.plot.suffix.lower() == ".gif"
    _check_outputs(
        args,
        [args.out, args.edges, args.plot if animated else None],
        [args.edges_plot, args.attention_plot, None if animated else args.plot],
    )
    model = _model(args)
    if with_edges := args.edges or args.edges_plot:
        from tmnlite.evaluation.edges import check_infers_edges

        check_infers_edges(model)
    if args.attention_plot:
        from tmnlite.models.tmn.inspection import require_tree

        require_tree(model)
    elif args.agent is not None:
        raise InputError("--agent chooses whose attention to draw, so it needs --attention-plot")
    tracks = _read(args, args.data)
    model = model.suited(tracks)
    history = as_history(_history(args), model)
    forecast = model.predict(tracks, args.at, args.samples, history)
    if args.attention_plot:  # first, so that an unknown --agent leaves nothing half done
        options = _given(args, "at", "agent", "unit")
        tmnlite.plots.plot_attention(model, tracks, args.attention_plot, history=history, **options)
        _wrote(args.attention_plot)
    forecast.save(args.out)
    _wrote(args.out, f"{len(forecast):,} agents, {model.horizon} steps of {model.step:g}")
    if args.plot:
        draw = tmnlite.plots.animate_forecast if animated else tmnlite.plots.plot_forecast
        draw(forecast, args.plot, tracks, args.unit)
        _wrote(args.plot)
    if with_edges:
        edges = model.infer_edges(tracks if args.at is None else tracks.until(args.at))
        if args.edges:
            write_table(edges, args.edges)
            _wrote(args.edges)
        if args.edges_plot:
            tmnlite.plots.plot_edges(edges, tracks, args.edges_plot, args.unit)
            _wrote(args.edges_plot)


def evaluate(args: Namespace) -> None:
    _check_outputs(args, figures=[args.plot])
    model = _model(args)
    tracks, history = _read(args, args.data), _history(args)
    options = _given(args, "stride", "max_windows", "samples", "threads")
    scores = tmnlite.evaluate(model, tracks, history=history, edges=args.true_edges, **options)
    _report(scores, args)


def compare(args: Namespace) -> None:
    _check_outputs(args, figures=[args.plot])
    comparison = tmnlite.compare(
        [name.strip() for name in args.models.split(",")],
        _read(args, args.data),
        _read(args, args.test),
        validate=_read(args, args.validate),
        **_given(args, "observe", "horizon", "seeds", "epochs", "minutes"),
        **_given(args, "stride", "max_windows", "threads"),
    )
    _report(comparison, args)


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    """Those of the options that the user gave. The others keep the API's defaults."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _model(args: Namespace) -> Any:
    if args.trained == "pretrained":
        if args.horizon is None:
            raise InputError("pretrained needs --horizon N, the number of steps to forecast")
        return tmnlite.pretrained(args.observe, args.horizon)
    model = tmnlite.load(args.trained)
    for name in ("observe", "horizon"):
        if getattr(args, name) not in (None, own := getattr(model, name)):
            raise InputError(f"{args.trained} was trained with --{name} {own}; leave --{name} out")
    return model


def _history(args: Namespace) -> Any:
    return "none" if args.history == ["none"] else _read(args, args.history)


def _read(args: Namespace, paths: Sequence[str] | None) -> Any:
    options = _given(args, "format", "columns", "step", "altitude_unit", "date_format", "decimal")
    options |= _given(args, "join", "separate_sites")
    tracks = None if paths is None else tmnlite.read(paths, **options)
    if tracks is None or args.graph is None:
        return tracks
    graph = read_edges(args.graph)
    if edge_agents(tracks, graph).empty:
        raise InputError(f"{args.graph} has no edge between agents of these tracks; check its ids")
    return replace(tracks, graph=graph)


def _settings(assignments: Sequence[str]) -> dict[str, str]:
    settings = {}
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {assignment!r}")
        if name in ("observe", "horizon", "seed", "preset"):
            raise InputError(f"{name} is not a setting; give it as --{name}")
        settings[name.replace("-", "_")] = value
    return settings


def _check_outputs(
    args: Namespace, outputs: Sequence[Path | None] = (), figures: Sequence[Path | None] = ()
) -> None:
    """Refuse an output that cannot be written, or that is an input or another output."""
    paths = [path for path in (*outputs, *figures) if path is not None]
    given = [value for name in INPUTS if (value := getattr(args, name, None))]
    named = [name for value in given for name in (value if isinstance(value, list) else [value])]
    named = [name for name in named if name not in KEYWORDS or Path(name).exists()]
    files = list_files(named) if named and paths else []
    files += [skeleton for f in files if f.suffix == ".amc" for skeleton in f.parent.glob("*.asf")]
    for number, path in enumerate(paths):
        check_output(path, files)
        if any(path.resolve() == other.resolve() for other in paths[:number]):
            raise InputError(f"{path} is named for two outputs; give each its own name")
    for figure in filter(None, figures):
        from tmnlite.plots.style import check_format

        check_format(figure)


def _write_with_edges(table: Any, edges: Any, args: Namespace) -> None:
    """Write a track table and, beside it, any edge table."""
    stem = Path(args.out.name.removesuffix(".gz")).stem
    beside = args.out.with_name(f"{stem}_edges.csv")
    if edges is not None:
        _check_outputs(args, [beside])
    for frame, path in [(table, args.out), (edges, beside)]:
        if frame is not None:
            write_table(frame, path)
            _wrote(path, f"{len(frame):,} rows")


def _report(result: Any, args: Namespace) -> None:
    print(json.dumps(result) if args.json else result)
    if args.plot:
        result.plot(args.plot, args.unit)
        _wrote(args.plot)


def _wrote(path: Path, what: str = "") -> None:
    log.info(f"wrote {path}" + (f": {what}" if what else ""))
