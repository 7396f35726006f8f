"""Plugins: where they are found, and the ids of engines."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Iterable

from ..backend import check, ffi, lib
from .handle import Handle


class PluginLoadingMode(enum.Enum):
    """Whether paths add to those set before, or replace them, the default and built-in engines."""

    ADDITIVE = lib.HIPDNN_PLUGIN_LOADING_ADDITIVE
    ABSOLUTE = lib.HIPDNN_PLUGIN_LOADING_ABSOLUTE


class PluginUnloadingMode(enum.Enum):
    """Whether plugins stay loaded when the last handle goes, or go with it."""

    LAZY = lib.HIPDNN_PLUGIN_UNLOAD_LAZY
    EAGER = lib.HIPDNN_PLUGIN_UNLOAD_EAGER


def set_engine_plugin_paths(
    paths: Iterable[str | os.PathLike[str]], mode: PluginLoadingMode = PluginLoadingMode.ADDITIVE
) -> None:
    """Names files or folders of plugins. A relative path starts at the folder of `library_path()`.

    A change raises while any handle lives. The one-call functions, such as `sdpa`, keep theirs for
    good, so call this before them.
    """
    _set_paths(lib.hipdnnSetEnginePluginPaths_ext, paths, mode)


def set_heuristic_plugin_paths(
    paths: Iterable[str | os.PathLike[str]], mode: PluginLoadingMode = PluginLoadingMode.ADDITIVE
) -> None:
    """The same for plugins that rank engines. HIPDNN_HEUR_POLICY_ORDER says which policies run."""
    _set_paths(lib.hipdnnSetHeuristicPluginPaths_ext, paths, mode)


def _set_paths(
    function: Callable[..., int], paths: Iterable[str | os.PathLike[str]], mode: PluginLoadingMode
) -> None:
    if isinstance(paths, str | bytes | os.PathLike):
        raise TypeError(f"expected a list of paths, not the one path {paths!r}")
    encoded = [os.fsencode(path) for path in paths]
    if any(0 in path for path in encoded):
        raise ValueError("a plugin path holds a NUL")
    texts = [ffi.new("char[]", path) for path in encoded]
    check(function(len(texts), texts, PluginLoadingMode(mode).value))


def set_plugin_unload_mode(mode: PluginUnloadingMode) -> None:
    check(lib.hipdnnSetPluginUnloadMode_ext(PluginUnloadingMode(mode).value))


def engine_name_to_id(name: str) -> int:
    """The signed 64-bit FNV-1a hash of the name, whether or not there is such an engine."""
    value = 0xCBF29CE484222325 if name else 0
    for byte in name.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value - 2**64 * (value >> 63)


def engine_id_to_name(engine_id: int) -> str:
    """The name of an engine of the CPU or of the default device, or "" if neither has it."""
    for device in ("cpu", None):
        for info in Handle(device).get_engines():
            if info.engine_id == engine_id:
                return info.engine_name
    return ""
