"""The `tmnlite` command: it parses arguments, calls the public API and prints."""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from tmnlite.cli.arguments import parser
from tmnlite.errors import InputError, log


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    level, notices = log.level, logging.StreamHandler(sys.stderr)
    log.addHandler(notices)
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a letter, as stderr may
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = parser().parse_args(argv)
        with _never_collected() if argv is None else nullcontext():
            from tmnlite.cli import commands  # only now, so that --help waits for no library

        commands.check_outputs(args)
        status = getattr(commands, args.command)(args)
        sys.stdout.flush()
        return status or 0
    except InputError as error:
        print("tmnlite: error:", *str(error).splitlines(), file=sys.stderr)
        return 2
    except MemoryError:
        print("tmnlite: error: out of memory; use less data or smaller settings", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("tmnlite: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    finally:
        log.removeHandler(notices)
        log.setLevel(level)


@contextmanager
def _never_collected() -> Iterator[None]:
    """Keep the garbage collector off what is made here, and off everything as the process ends.

    Searching the libraries' objects, again and again, would be a third of a short command.
    """
    gc.disable()
    yield
    gc.freeze()
    gc.set_threshold(20_000)  # Numba has yet to load its own
    gc.enable()
    atexit.register(gc.freeze)
