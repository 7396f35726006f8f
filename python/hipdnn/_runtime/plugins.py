"""Engine plugins: where they are found, and the ids of engines."""

from __future__ import annotations

import enum
import os
from collections.abc import Iterable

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
    if isinstance(paths, str | bytes | os.PathLike):
        raise TypeError(f"expected a list of paths, not the one path {paths!r}")
    encoded = [os.fsencode(path) for path in paths]
    if any(0 in path for path in encoded):
        raise ValueError("a plugin path holds a NUL")
    texts = [ffi.new("char[]", path) for path in encoded]
    check(lib.hipdnnSetEnginePluginPaths_ext(len(texts), texts, PluginLoadingMode(mode).value))


def set_plugin_unload_mode(mode: PluginUnloadingMode) -> None:
    check(lib.hipdnnSetPluginUnloadMode_ext(PluginUnloadingMode(mode).value))


def engine_name_to_id(name: str) -> int:
    """The signed 64-bit FNV-1a hash of the name, whether or not there is such an engine."""
    value = 0xCBF29CE484222325 if name else 0
    for byte in name.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value - 2**64 * (value >> 63)


def engine_id_to_name(engine_id: int) -> str:
    """The name of a built-in engine or of a plugin's, or "" if a CPU handle has no such engine."""
    names = {info.engine_id: info.engine_name for info in Handle("cpu").get_engines()}
    return names.get(engine_id, "")
