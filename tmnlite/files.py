"""Writing files so that nothing is lost."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tmnlite.errors import InputError
from tmnlite.stopping import tidy_exit

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output that cannot be written, or that would replace one of `inputs`."""
    path = Path(path)
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a file; give a file name")
        if path.exists() and any(Path(one).exists() and path.samefile(one) for one in inputs):
            raise InputError(f"{path} is also an input; choose another name for the output")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only; choose another name")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another place") from error


@contextmanager
def atomic_write(path: PathLike, like: PathLike | None = None) -> Iterator[Path]:
    """Give a temporary file of the same name to fill. It becomes `path` whole, or not at all.

    It takes the permissions of the file that it replaces or, if there is none, those of `like`.
    """
    check_output(path)
    target = Path(path).resolve()
    try:
        with tidy_exit(), tempfile.TemporaryDirectory("", ".tmnlite-", target.parent) as folder:
            draft = Path(folder, Path(path).name)
            yield draft
            with open(draft, "rb+") as file:
                os.fsync(file.fileno())
            if (old := target if target.exists() else Path(like or target)).exists():
                _copy_permissions(old, draft)
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def _copy_permissions(old: Path, new: Path) -> None:
    """Whoever could read the old file, and nobody else, can read the new one."""
    with suppress(AttributeError, OSError):  # not every system, or user, can give a file away
        os.chown(new, -1, old.stat().st_gid)
        os.chown(new, old.stat().st_uid, -1)
    with suppress(OSError):  # nor has every disk permissions
        shutil.copymode(old, new)


def beside(path: PathLike, word: str) -> Path:
    """MODEL.word.npz, for MODEL.npz."""
    return Path(f"{os.fspath(path).removesuffix('.npz')}.{word}.npz")


def unused_beside(path: PathLike, word: str) -> Path:
    """The same, numbered if need be, so that no file's name begins with it."""
    taken = os.listdir(Path(path).parent)
    names = (beside(path, word if n == 1 else f"{word}-{n}") for n in itertools.count(1))
    return next(new for new in names if not any(old.startswith(new.name) for old in taken))
