"""Run the lessons as a reader would: `python examples/run_all.py`, or `... 03 tmn` for some.

Each runs in an empty folder with no screen, and so does the solution to its exercise. Those that
train for long are given `--quick`. Each must succeed, save a figure, and take no more than 30 s of
processor time. A slow first run may have been compiling, so the second decides.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

MOST_SECONDS = 30


def scripts(lesson):
    """A lesson and its solution. A solution that runs its lesson first does for both."""
    if lesson.parent.name == "plain":
        return [lesson]
    solution = lesson.parent / "solutions" / lesson.name
    return [solution] if b"runpy.run_path" in solution.read_bytes() else [lesson, solution]


def run(lesson):
    """Return the processor time that a lesson took, and its fault if it has one."""
    screenless = {k: v for k, v in os.environ.items() if "DISPLAY" not in k and k != "MPLBACKEND"}
    with tempfile.TemporaryDirectory() as folder:
        before = os.times()
        for script in scripts(lesson):
            done = subprocess.run(
                [sys.executable, script, "--quick"],
                cwd=folder,
                env=screenless,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=20 * MOST_SECONDS,
            )
            if done.returncode:
                break
        after = os.times()
        drew = any(Path(folder).glob("*.png"))
    seconds = after.children_user - before.children_user
    seconds += after.children_system - before.children_system
    if done.returncode:
        return seconds, f"failed:\n{done.stdout.decode(errors='replace')}"
    if not drew:
        return seconds, "saved no figure"
    return seconds, "too slow" if seconds > MOST_SECONDS else None


def main(wanted):
    here = Path(__file__).resolve().parent
    lessons = sorted([*here.glob("[0-9][0-9]_*.py"), *here.glob("plain/*.py")])
    lessons = [one for one in lessons if not wanted or one.name.startswith(tuple(wanted))]
    if not lessons:
        sys.exit("there is no such lesson; give its two digits, as in 03")
    faults = 0
    for lesson in lessons:
        seconds, fault = run(lesson)
        if fault == "too slow":
            seconds, fault = run(lesson)
        print(f"{lesson.name:28} {seconds:5.1f} s  {fault or 'ok'}", flush=True)
        faults += fault is not None
    sys.exit(faults > 0)


if __name__ == "__main__":
    main(sys.argv[1:])
