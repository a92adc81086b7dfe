"""Writing files so that nothing is lost."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tmnlite.errors import InputError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output that cannot be written, or that would replace one of `inputs`."""
    path = Path(path)
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a file; give a file name")
        if path.exists() and any(Path(one).exists() and path.samefile(one) for one in inputs):
            raise InputError(f"{path} is also an input; choose another name for the output")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another place") from error


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Give a temporary file of the same name to fill. It becomes `path` whole, or not at all."""
    check_output(path)
    target = Path(path).resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".tmnlite-", dir=target.parent) as folder:
            draft = Path(folder, Path(path).name)
            yield draft
            with open(draft, "rb+") as file:
                os.fsync(file.fileno())
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
