"""The one place that configures Numba.

`@kernel` marks a function that Python calls, `@in_place` a kernel that makes no new array, and
`@scalar` a small function that kernels call.
With NUMBA_DISABLE_JIT=1 all stay plain Python, for stepping through in a debugger.
"""

import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable
from platformdirs import user_cache_dir

Function = TypeVar("Function", bound=Callable[..., Any])

PACKAGE = Path(__file__).parents[1]
OPTIONS: dict[str, Any] = {
    "nogil": True,  # Python threads can run kernels side by side
    "error_model": "numpy",  # without it, a loop that divides is not vectorised
    "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"},  # but NaN stays NaN
    "no_cfunc_wrapper": True,  # one thing less to compile
}


def scalar(function: Function) -> Function:
    """Compile `function` into each kernel that calls it. From Python, it stays Python."""
    return cast(Function, register_jitable(forceinline=True, **OPTIONS)(function))


def in_place(function: Function) -> Function:
    """A kernel that fills the arrays it is given. Numba need not count references to their views.

    Counting takes up to two thirds of a loop over short rows.
    """
    return kernel(function, counted=False)


def kernel(function: Function, counted: bool = True) -> Function:
    """Compile `function` at its first call, and keep the machine code for later runs."""
    folder = _cache_folder(Path(function.__code__.co_filename))
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder or usual
    try:
        return cast(Function, numba.njit(function, cache=bool(folder), _nrt=counted, **OPTIONS))
    finally:
        numba.config.CACHE_DIR = usual


@cache
def _cache_folder(source: Path) -> str | None:
    """Where the kernels of one file are kept, or None if they cannot be.

    Numba notices edits to a kernel's own file, but not to a helper in another. So the folder is
    named after the text of the file and of all the tmnlite code that it imports.
    """
    switches = numba.config.BOUNDSCHECK, os.environ.get("OPENBLAS_CORETYPE")  # change the code too
    digest = hashlib.sha256(repr(switches).encode())
    try:
        for file in sorted(_with_imports(source, set())):
            digest.update(file.read_bytes())
        root = os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir("tmnlite")
        folder = Path(root, f"{source.stem}-{digest.hexdigest()[:16]}")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return str(folder)


def _with_imports(source: Path, found: set[Path]) -> set[Path]:
    """`source` and every tmnlite file that it imports, directly or not."""
    found.add(source)
    for module in re.findall(rb"^from tmnlite\.([\w.]+) import", source.read_bytes(), re.MULTILINE):
        path = PACKAGE.joinpath(*module.decode().split("."))
        file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        if file not in found:
            _with_imports(file, found)
    return found


class _CompileNotice(event.Listener):
    """Says, once, why the first run is slow."""

    said = False

    def on_start(self, event: Any) -> None:
        module = str(event.data["dispatcher"].py_func.__module__)
        if not self.said and module.startswith("tmnlite."):
            self.said = True
            logging.getLogger("tmnlite").info(
                "compiling for this processor, which takes some seconds; later runs reuse the code"
            )

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
