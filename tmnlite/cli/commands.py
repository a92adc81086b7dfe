"""One function for each command. Each checks its outputs before it starts any work."""

import json
import logging
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tmnlite
from tmnlite.data import simulators
from tmnlite.data.grid import Grid
from tmnlite.data.readers import list_files
from tmnlite.data.resample import resample_to_points
from tmnlite.data.summary import describe, summarise
from tmnlite.data.writing import write_table
from tmnlite.errors import InputError
from tmnlite.files import check_output
from tmnlite.models import create

log = logging.getLogger("tmnlite")


def demo(args: Namespace) -> None:
    from tmnlite.cli.demo import run

    run(args.out)


def simulate(args: Namespace) -> None:
    _check_outputs([args.out], [])
    tracks, edges = simulators.simulate(args.simulator, **_given(args, "count", "seed"))
    _write_with_edges(tracks, edges, args.out, [])


def inspect(args: Namespace) -> None:
    _check_outputs([], args.data, [args.plot])
    tracks = _read(args, args.data)
    summary = summarise(tracks)
    print(json.dumps(summary) if args.json else describe(summary))
    if args.plot:
        tracks.plot(args.plot, args.unit)
        _wrote(args.plot)


def convert(args: Namespace) -> None:
    _check_outputs([args.out], args.data)
    tracks = _read(args, args.data)
    if args.points is not None:
        tracks = resample_to_points(tracks, args.points)
    rows = Grid.of(tracks) if tracks.step_given else tracks
    _write_with_edges(rows.to_frame(), tracks.graph, args.out, args.data)


def train(args: Namespace) -> None:
    _check_outputs([args.out], [*args.data, *(args.validate or [])], [args.plot])
    shape = _given(args, "observe", "horizon", "seed", "preset")
    model = create(args.model, **shape, **_settings(args.set))
    tracks, validate = _read(args, args.data), _read(args, args.validate)
    log.info(f"training {model.name} on {len(tracks):,} agents, at a step of {tracks.step:g}")
    budget = _given(args, "epochs", "minutes", "threads")
    try:
        model.fit(tracks, validate, **budget, out=args.out, resume=args.resume)
    except KeyboardInterrupt:
        if model.network is not None:
            log.warning(f"{args.out} has the best model so far; add --resume to carry on")
        raise
    if errors := [check["validation"] for check in model.curve if check["validation"] is not None]:
        log.info(f"kept the weights with the lowest validation error, {min(errors):.4g}")
    _wrote(args.out)
    if args.plot:
        tmnlite.plots.plot_training(model, args.plot)
        _wrote(args.plot)


def predict(args: Namespace) -> None:
    animated = args.plot is not None and args.plot.suffix.lower() == ".gif"
    _check_outputs(
        [args.out, args.edges, args.plot if animated else None],
        [args.model, *args.data, *(args.history or [])],
        [args.edges_plot, None if animated else args.plot],
    )
    model = tmnlite.load(args.model)
    if with_edges := args.edges or args.edges_plot:
        from tmnlite.evaluation.edges import check_infers_edges

        check_infers_edges(model)
    tracks = _read(args, args.data)
    forecast = model.predict(tracks, args.at, args.samples, _read(args, args.history))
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
    _check_outputs([], [args.model, args.edges, *args.data, *(args.history or [])], [args.plot])
    model = tmnlite.load(args.model)
    tracks, history = _read(args, args.data), _read(args, args.history)
    options = _given(args, "stride", "max_windows", "edges", "samples", "threads")
    _report(tmnlite.evaluate(model, tracks, history=history, **options), args)


def compare(args: Namespace) -> None:
    from tmnlite.evaluation import compare

    _check_outputs([], [*args.data, *args.test, *(args.validate or [])], [args.plot])
    comparison = compare(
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


def _read(args: Namespace, paths: Sequence[str] | None) -> Any:
    options = _given(args, "format", "columns", "step", "altitude_unit", "date_format", "decimal")
    return None if paths is None else tmnlite.read(paths, **options)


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
    outputs: Sequence[Path | None], inputs: Sequence[Any], figures: Sequence[Path | None] = ()
) -> None:
    """Refuse an output that cannot be written, or that is an input or another output."""
    paths = [path for path in (*outputs, *figures) if path is not None]
    named = [name for name in inputs if name is not None]
    files = list_files(named) if named and paths else []
    files += [skeleton for f in files if f.suffix == ".amc" for skeleton in f.parent.glob("*.asf")]
    for number, path in enumerate(paths):
        check_output(path, files)
        if any(path.resolve() == other.resolve() for other in paths[:number]):
            raise InputError(f"{path} is named for two outputs; give each its own name")
    for figure in filter(None, figures):
        from tmnlite.plots.style import check_format

        check_format(figure)


def _write_with_edges(table: Any, edges: Any, out: Path, inputs: Sequence[str]) -> None:
    """Write a track table and, beside it, any edge table."""
    beside = out.with_name(f"{Path(out.name.removesuffix('.gz')).stem}_edges.csv")
    if edges is not None:
        _check_outputs([beside], inputs)
    for frame, path in [(table, out), (edges, beside)]:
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
