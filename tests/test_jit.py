import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tmnlite

KERNEL = """from tmnlite.fast.jit import kernel
from tmnlite.helper import answer

@kernel
def ask():
    return answer()
"""
HELPER = "from tmnlite.fast.jit import scalar\n\n@scalar\ndef answer():\n    return {}\n"
ASK = "from tmnlite.asker import ask; print(ask(), len(ask.stats.cache_hits))"


@pytest.fixture
def copy(tmp_path):
    """A package with our jit.py, one kernel, and its helper in another file."""
    (package := tmp_path / "tmnlite").mkdir()
    (package / "fast").mkdir()
    for name in ("__init__.py", "fast/jit.py"):
        shutil.copy(Path(tmnlite.__file__).parent / name, package / name)
    (package / "asker.py").write_text(KERNEL)
    (package / "helper.py").write_text(HELPER.format(1))
    return package


def ask(package, cache):
    env = os.environ | {"NUMBA_CACHE_DIR": str(cache), "NUMBA_DISABLE_JIT": "0"}
    command = [sys.executable, "-B", "-c", ASK]
    return subprocess.check_output(command, cwd=package.parent, env=env, text=True).split()


def test_code_is_cached_but_never_stale(copy, tmp_path):
    assert ask(copy, tmp_path / "cache") == ["1", "0"]
    assert ask(copy, tmp_path / "cache") == ["1", "1"]
    (copy / "helper.py").write_text(HELPER.format(2))
    assert ask(copy, tmp_path / "cache") == ["2", "0"]


def test_it_runs_with_nowhere_to_write(copy):
    before = set(copy.parent.rglob("*"))
    assert ask(copy, copy / "asker.py" / "cache") == [
        "1",
        "0",
    ]  # not even root can make that folder
    assert set(copy.parent.rglob("*")) == before
