import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tmnlite

# A step calls a kernel in a file that it imports, and a method in one that it does not.
STEP = """from tmnlite.fast.jit import step
from tmnlite.callee import tens

@step
def ask(part):
    return tens(scale=10) + part.forward()
"""
CALLEE = """from tmnlite.fast.jit import kernel
from tmnlite.helper import answer

@kernel
def tens(scale, more=0):
    return scale * answer() + more
"""
HELPER = "from tmnlite.fast.jit import scalar\n\n@scalar\ndef answer():\n    return {}\n"
PART = """from typing import NamedTuple
from tmnlite.fast.jit import kernel

class Part(NamedTuple):
    w: int

    @kernel
    def forward(self):
        return self.w * {}
"""
ASK = """from tmnlite.asker import ask
from tmnlite.part import Part

class Mine(Part):
    def forward(self):
        return 7

print(ask(Part(1)), len(ask.stats.cache_hits), ask(Mine(1)))
"""


@pytest.fixture
def copy(tmp_path):
    """A package with our jit.py, and the files above."""
    (package := tmp_path / "tmnlite").mkdir()
    (package / "fast").mkdir()
    for name in ("__init__.py", "arrays.py", "errors.py", "fast/jit.py"):
        shutil.copy(Path(tmnlite.__file__).parent / name, package / name)
    texts = {"asker": STEP, "callee": CALLEE, "helper": HELPER.format(1), "part": PART.format(1)}
    for name, text in texts.items():
        (package / f"{name}.py").write_text(text)
    return package


def ask(package, cache):
    """The answer, whether the step came from the cache, and the answer with a Python part."""
    env = os.environ | {"NUMBA_CACHE_DIR": str(cache), "NUMBA_DISABLE_JIT": "0"}
    command = [sys.executable, "-B", "-c", ASK]
    return subprocess.check_output(command, cwd=package.parent, env=env, text=True).strip()


def test_code_is_cached_but_never_stale(copy, tmp_path):
    assert ask(copy, tmp_path / "cache") == "11 0 17"
    assert ask(copy, tmp_path / "cache") == "11 1 17"
    (copy / "helper.py").write_text(HELPER.format(2))
    assert ask(copy, tmp_path / "cache") == "21 0 27"
    (copy / "part.py").write_text(PART.format(0.5))  # it even returns another type
    assert ask(copy, tmp_path / "cache") == "20.5 0 27"


def test_it_runs_with_nowhere_to_write(copy):
    before = set(copy.parent.rglob("*"))
    assert ask(copy, copy / "asker.py" / "cache") == "11 0 17"  # not even root can make that folder
    assert set(copy.parent.rglob("*")) == before


COUNTED = """import numpy as np
from numba.core.runtime import rtsys
from tmnlite.fast.jit import kernel

@kernel
def pieces(pair, index):
    (x, y), new = pair, np.empty(3)
    return x[1:], (y, y.T), new if index else x[index], new[:1]

results = [pieces((np.ones((2, 3)), np.ones((2, 3))), n % 2) for n in range(100)]
assert all((rows == 1).all() and (both[1] == 1).all() for rows, both, _, _ in results)
del results
counts = rtsys.get_allocation_stats()
print(counts.mi_alloc > 0, counts.mi_alloc - counts.mi_free)
"""


def test_arrays_and_their_views_outlive_the_call_and_are_freed_in_the_end(copy):
    env = os.environ | {"NUMBA_NRT_STATS": "1", "NUMBA_DISABLE_JIT": "0"}
    command = [sys.executable, "-B", "-c", COUNTED]
    assert subprocess.check_output(command, cwd=copy.parent, env=env, text=True) == "True 0\n"
