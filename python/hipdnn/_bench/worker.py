"""An object that lives in a process of its own, so that a crash or a hang loses only its work."""

from __future__ import annotations

import multiprocessing
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from .._errors import ExecutionError

# A fork of the server has its modules imported already, and has never used a GPU.
PROCESSES = multiprocessing.get_context("forkserver")
_SECONDS_TO_EXIT = 3


class Worker:
    """`make()` makes the object, at the first `ask`."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._connection, theirs = PROCESSES.Pipe()
        self._process = PROCESSES.Process(target=_serve, args=(make, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def ask(self, method: str, *arguments: Any, deadline: float) -> Any:
        """Calls a method. At the deadline, a time by `time.monotonic`, the process is ended."""
        try:
            self._connection.send((method, arguments))
            if not self._connection.poll(max(deadline - time.monotonic(), 0)):
                self.close()
                raise ExecutionError("it ran out of time: see --limit")
            error, answer = self._connection.recv()
        except (EOFError, OSError):
            self.close()
            raise ExecutionError(f"its process ended with {self._process.exitcode}") from None
        if error:
            raise ExecutionError(error)
        return answer

    def close(self) -> None:
        self._connection.close()
        self._process.join(_SECONDS_TO_EXIT)
        self._process.kill()
        self._process.join()


def _serve(make: Callable[[], Any], connection: Connection) -> None:
    served = None
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            served = served or make()
            connection.send(("", getattr(served, method)(*arguments)))
        except Exception as error:  # PyTorch and its compiler raise errors of every type.
            traceback.print_exc()
            connection.send((str(error).partition("\n\n")[0] or repr(error), None))
