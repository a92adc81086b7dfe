"""Files of named arrays (.npz), for models, their memories and streams. Nothing is ever pickled."""

import hashlib
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from tmnlite.arrays import Array
from tmnlite.errors import InputError
from tmnlite.files import PathLike, atomic_write
from tmnlite.stopping import stop_put_off, tidy_exit

MOST_GROWTH = 2**32  # bytes, in unpacking. We do not compress, so our own files open at any size.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, MemoryError),
    *(LookupError, TypeError, ValueError, AttributeError),
)


def write(files: Mapping[PathLike, Mapping[str, Any]], like: PathLike | None = None) -> None:
    """Every file is written in full before any takes its place, which the last does first."""
    with tidy_exit(), stop_put_off(), ExitStack() as drafts:
        for path, contents in files.items():
            if any(np.asarray(array).dtype.hasobject for array in contents.values()):
                raise TypeError("arrays of Python objects are not saved: they need a pickle")
            with open(drafts.enter_context(atomic_write(path, like)), "wb") as file:
                np.savez(file, **contents)


@contextmanager
def opened(path: PathLike, or_else: str) -> Iterator[Mapping[str, Array]]:
    """The file's arrays. Any fault met while using them means that it is damaged, `or_else`."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            assert arrays.zip
            unpacked = sum(entry.file_size for entry in arrays.zip.infolist())
            if unpacked - os.path.getsize(path) > MOST_GROWTH:
                raise InputError(f"it unpacks to more than the limit of {MOST_GROWTH >> 30} GiB")
            yield arrays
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
