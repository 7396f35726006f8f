"""Passes the library's log to the logger "hipdnn"."""

from __future__ import annotations

import atexit
import functools
import logging
import os
import sys
from typing import Any

from ..backend import check, ffi, lib

_LOGGER = logging.getLogger("hipdnn")
# Both are in the order of hipdnnSeverity_t.
_NAMES = ("info", "warn", "error", "fatal", "off")
_LEVELS = (logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)


def get_log_level() -> str:
    """The library's level: "info", "warn", "error", "fatal" or "off"."""
    level = ffi.new("hipdnnSeverity_t*")
    check(lib.hipdnnBackendGetGlobalLogLevel_ext(level))
    return _NAMES[int(level[0])]


def set_log_level(level: str | int) -> None:
    """Sets what the library logs: "info", "warn", "error", "fatal", "off" or a level of `logging`.

    It starts as HIPDNN_LOG_LEVEL, or "off". At "info", every call into the library is logged.
    """
    if isinstance(level, int):
        severity = sum(each < level for each in _LEVELS)
    elif isinstance(level, str) and level.lower() in _NAMES:
        severity = _NAMES.index(level.lower())
    else:
        raise ValueError(f"the log level is {level!r}, not a number or one of {', '.join(_NAMES)}")
    if severity != lib.HIPDNN_SEV_OFF:
        _connect()
    check(lib.hipdnnBackendSetGlobalLogLevel_ext(severity))


def _receive(_user: Any, severity: int, message: Any) -> None:
    text = ffi.string(message).decode(errors="replace")
    if _LOGGER.hasHandlers():
        _LOGGER.log(_LEVELS[severity], "%s", text)
    elif sys.stderr and not os.environ.get("HIPDNN_LOG_FILE"):
        sys.stderr.write(f"[hipdnn] {_NAMES[severity]}: {text}\n")


@functools.cache
def _connect() -> None:
    """Takes the place of the library's own output on stderr, until Python exits."""
    callback = ffi.callback("hipdnnUserLogCallback_t", _receive)
    user = ffi.cast("void*", callback)  # It is unused, but may not be null.

    def route(level: int) -> None:
        check(lib.hipdnnSetUserLogCallback_ext(callback, level, lib.HIPDNN_LOG_CALLBACK_SYNC, user))
        check(lib.hipdnnSetLogToStderr_ext(level == lib.HIPDNN_SEV_OFF))

    if _LOGGER.level == logging.NOTSET:
        _LOGGER.setLevel(logging.INFO)  # The library filters, so the root logger's level need not.
    route(lib.HIPDNN_SEV_INFO)
    atexit.register(route, lib.HIPDNN_SEV_OFF)


if get_log_level() != "off":
    _connect()
