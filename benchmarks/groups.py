"""The groups of timings. Nothing here imports NumPy until a group runs."""

import sys
from dataclasses import asdict
from importlib import import_module

GROUPS = {  # each one's file, and the function there that gives its results
    "tmn": ("tmn_speed", "cases"),
    "locs": ("locs_speed", "cases"),
    "precedent": ("precedent_speed", "cases"),
    "threads": ("commands", "thread_cases"),
    "compilation": ("commands", "compilation_cases"),
    "tmn-paper": ("tmn_speed", "paper_cases"),
    "locs-paper": ("locs_speed", "paper_cases"),
    "tmn-growth": ("tmn_speed", "growth_cases"),
    "commands": ("commands", "cases"),
    "live": ("live", "cases"),
    "scores": ("scores", "cases"),
    "scale": ("scale", "cases"),
}
QUICK = ["tmn", "locs", "threads", "compilation"]  # the default sizes, and live frames
# Those with peers, or with ratios of their own. The others start their own processes.
ONE_CORE = {"tmn", "locs", "precedent", "tmn-paper", "locs-paper", "tmn-growth", "live"}


def run(group: str, compiled: bool, to_stderr: bool) -> list[dict]:
    """Print each result as it comes, and return them all."""
    from benchmarks.timing import line, one_core

    (file, cases), results = GROUPS[group], []
    with one_core(group in ONE_CORE):
        for result in getattr(import_module(f"benchmarks.{file}"), cases)(compiled):
            print(line(result), file=sys.stderr if to_stderr else sys.stdout, flush=True)
            results.append(asdict(result))
    return results
