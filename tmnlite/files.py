"""Writing files so that nothing is lost, and the .npz files that hold models and streams."""

import hashlib
import itertools
import json
import os
import shutil
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.stopping import stop_put_off, tidy_exit

PathLike = str | os.PathLike[str]
DRAFT = ".tmnlite-"  # begins the name of the folder in which a file is written
MOST_GROWTH = 2**32  # bytes, in unpacking. We do not compress, so our own files open at any size.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, MemoryError),
    *(LookupError, TypeError, ValueError, AttributeError),
)


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output that cannot be written, or that would replace one of `inputs`."""
    path = Path(path)
    with blamed_on_writing(path):
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a file; give a file name")
        if path.exists() and any(Path(one).exists() and path.samefile(one) for one in inputs):
            raise InputError(f"{path} is also an input; choose another name for the output")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only; choose another name")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()


@contextmanager
def atomic_write(path: PathLike, like: PathLike | None = None) -> Iterator[Path]:
    """Give a temporary file of the same name to fill. It becomes `path` whole, or not at all.

    It takes the permissions of the file that it replaces or, if there is none, those of `like`.
    """
    check_output(path)
    target = Path(path).resolve()
    folder = target.with_name(_draft_prefix(target) + os.urandom(4).hex())
    with tidy_exit(), blamed_on_writing(path), ExitStack() as tidying:
        clear_drafts(target)
        tidying.callback(shutil.rmtree, folder, ignore_errors=True)
        # Python makes a folder of mode 0o700 private on Windows too, where its files inherit that.
        folder.mkdir(0o777 if os.name == "nt" else 0o700)
        yield (draft := folder / Path(path).name)
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        copy_permissions(target if target.exists() else Path(like or target), draft)
        os.replace(draft, target)


@contextmanager
def blamed_on_writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"cannot write {path}: {cause}; choose another place") from error


def clear_drafts(path: PathLike) -> None:
    """Remove what killed runs left: drafts of this file, and any beside it that are a day old."""
    target = Path(path).resolve()
    for folder in target.parent.glob(f"{DRAFT}*/"):
        with suppress(OSError):
            stale = time.time() - folder.stat().st_mtime > 86_400
            if stale or folder.name.startswith(_draft_prefix(target)):
                shutil.rmtree(folder)


def _draft_prefix(target: Path) -> str:
    return f"{DRAFT}{zlib.crc32(os.fsencode(target.name)):08x}-"


def copy_permissions(old: Path, new: Path) -> None:
    """Whoever could read the old file, if there is one, and nobody else, can read the new one."""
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


# Files of named arrays, of which one is a `header` in JSON. Nothing is ever pickled.


def write_arrays(files: Mapping[PathLike, Mapping[str, Any]], like: PathLike | None = None) -> None:
    """Every file is written in full before any takes its place, which the last does first."""
    with tidy_exit(), stop_put_off(), ExitStack() as drafts:
        for path, contents in files.items():
            if any(np.asarray(array).dtype.hasobject for array in contents.values()):
                raise TypeError("arrays of Python objects are not saved: they need a pickle")
            with open(drafts.enter_context(atomic_write(path, like)), "wb") as file:
                np.savez(file, **contents)


@contextmanager
def read_arrays(path: PathLike, or_else: str) -> Iterator[tuple[Any, Mapping[str, Array]]]:
    """The header and the arrays. Any fault in using them means the file is damaged, `or_else`."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            assert arrays.zip
            unpacked = sum(entry.file_size for entry in arrays.zip.infolist())
            if unpacked - os.path.getsize(path) > MOST_GROWTH:
                raise InputError(f"it unpacks to more than the limit of {MOST_GROWTH >> 30} GiB")
            yield json.loads(arrays["header"].item()), arrays
    except InputError as error:
        raise InputError(f"cannot use {path}: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except DAMAGE as error:
        raise InputError(f"{path} is damaged, or {or_else}") from error


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The reverse of `prefixed`."""
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def digest(arrays: Iterable[Array | None]) -> str:
    """A short name for the numbers in `arrays`."""
    sha = hashlib.sha256()
    for array in arrays:
        sha.update(b"" if array is None else np.asarray(array).tobytes())
    return sha.hexdigest()[:12]
