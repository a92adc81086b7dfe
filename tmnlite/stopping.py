"""Ctrl-C and `kill`, handled so that work is saved and nothing half written is left."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

KILLS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Terminated(KeyboardInterrupt):
    """One of `KILLS`, on its way out through the code that tidies up after Ctrl-C."""


@contextmanager
def tidy_exit() -> Iterator[None]:
    """Let `kill` unwind this block as Ctrl-C would. Only then does it end the program."""
    taken = _take_over([signal.SIG_DFL], KILLS, _terminate)
    try:
        yield
    except Terminated as stop:
        if stop.args[0] in taken:
            _give_back(taken)
            signal.raise_signal(stop.args[0])
        raise
    finally:
        _give_back(taken)


@contextmanager
def stop_put_off() -> Iterator[list[int]]:
    """Hold the first Ctrl-C or `kill` until the block ends. The list is empty until one comes."""
    asked: list[int] = []

    def note(number: int, _: object) -> None:
        asked.append(number)
        _give_back(taken)

    taken = _take_over([signal.default_int_handler, _terminate], [signal.SIGINT, *KILLS], note)
    try:
        yield asked
    finally:
        _give_back(taken)
    if asked:
        taken[asked[0]](asked[0], None)


def _terminate(number: int, _: object) -> None:
    raise Terminated(number)


def _take_over(usual: list[Any], numbers: list[int], handler: Any) -> dict[int, Any]:
    """Handle those signals that have a `usual` handler: a program's own are left alone."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {n: signal.signal(n, handler) for n in numbers if signal.getsignal(n) in usual}


def _give_back(handlers: dict[int, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)
