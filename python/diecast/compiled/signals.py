"""Runs Python's signal handlers during a long call of the runtime, so that Ctrl-C stops it."""

import ctypes
import threading
from collections.abc import Callable, Generator
from typing import Any

Check = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)


def _run_handlers(raised: list[BaseException]) -> Generator[bool, None, None]:
    """Gives whether a handler has raised an exception, which is then in `raised`.

    Python also runs handlers on entering a function, before any `try` of its own, and ctypes would
    drop their exception. A generator is resumed inside its `try`.
    """
    while True:
        try:
            while True:
                yield bool(raised)
                ctypes.pythonapi.PyErr_CheckSignals()
        except GeneratorExit:
            return
        except BaseException as error:
            raised.append(error)


class Signals:
    """Stops one session's calls when a handler raises an exception, and raises that in turn."""

    def __init__(self, install: Callable[[Any], None]) -> None:
        """`install` gives the session its interrupt check, or None."""
        self._install, self._is_installed = install, False
        self._raised: list[BaseException] = []
        handlers = _run_handlers(self._raised)
        next(handlers)
        self._check = Check(handlers.send)

    def call(self, function: Callable[..., None], *arguments: Any) -> None:
        # Other threads get no signals, and must not enter Python while it shuts down.
        is_main = threading.get_ident() == threading.main_thread().ident
        if is_main != self._is_installed:
            self._install(self._check if is_main else None)
            self._is_installed = is_main
        try:
            function(*arguments)
        finally:
            if self._raised:
                error = self._raised[0]
                self._raised.clear()
                raise error from None
