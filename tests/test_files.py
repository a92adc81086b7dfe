import os
import signal
import subprocess
import sys

import pytest

from tmnlite.files import atomic_write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX's modes and signals")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions(mode, tmp_path):
    (path := tmp_path / "private.csv").write_text("old")
    path.chmod(mode)
    with atomic_write(path) as draft:
        draft.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


@pytest.mark.parametrize(("block", "left"), [("nullcontext", "old"), ("stop_put_off", "new")])
def test_kill_leaves_no_draft_and_still_ends_the_program(block, left, tmp_path):
    program = f"""
import signal
from contextlib import nullcontext
from tmnlite.files import atomic_write
from tmnlite.stopping import stop_put_off, tidy_exit

with tidy_exit(), {block}(), atomic_write({str(tmp_path / "a.csv")!r}) as draft:
    signal.raise_signal(signal.SIGTERM)
    draft.write_text("new")
print("carried on")
"""
    (tmp_path / "a.csv").write_text("old")
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (run.returncode, run.stdout, run.stderr) == (-signal.SIGTERM, b"", b"")
    assert [path.read_text() for path in tmp_path.iterdir()] == [left]


def test_stale_drafts_are_cleared_but_not_those_of_another_file_being_written(tmp_path):
    (old := tmp_path / ".tmnlite-x1y2z3ab").mkdir()
    os.utime(old, (0, 0))
    with atomic_write(tmp_path / "a.csv") as draft:
        draft.write_text("a")
        with atomic_write(tmp_path / "b.csv") as other:
            other.write_text("b")
    assert sorted(os.listdir(tmp_path)) == ["a.csv", "b.csv"]
