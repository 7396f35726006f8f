"""`hipdnn info` and `hipdnn cache`."""

from __future__ import annotations

import importlib.metadata
from typing import Annotated, Any

import typer

from .. import __version__
from .._errors import HipdnnError
from .._graph.graph import Graph
from .._runtime.handle import Handle
from ..backend import check, lib
from ..backend._library import library_path, read_json
from ..ops import DataType
from ._common import counted, print_table, say

_VENDORS = {"cuda": ("NVIDIA GPUs", "NVRTC"), "hip": ("AMD GPUs", "hipRTC")}
_PACKAGES = {
    "torch": "hipdnn.torch, and the peers of `hipdnn bench`",
    "transformers": 'attn_implementation="hipdnn"',
    "matplotlib": "`hipdnn bench --plot`",
}


def info() -> None:
    """List devices, engines and compilers, and what is missing."""
    system = read_json(lib.hipdnnDescribeSystem_ext)
    devices = {"cpu": counted(system["cpu_threads"], "thread")}
    compilers, packages, missing = [], [], []
    for platform in system["platforms"]:
        vendor, compiler = _VENDORS[platform["platform"]]
        for gpu in platform["gpus"]:
            devices[gpu["device"]] = f"{gpu['arch']}, {gpu['multiprocessors']} multiprocessors"
            if gpu["problem"] not in ("", platform["compiler_problem"]):
                missing.append([gpu["device"], gpu["problem"]])
        if platform["compiler"]:
            compilers.append([compiler, platform["compiler"]])
        problems = {vendor: platform["driver_problem"], compiler: platform["compiler_problem"]}
        missing += [[name, problem] for name, problem in problems.items() if problem]
    for package, use in _PACKAGES.items():
        try:
            packages.append([package, importlib.metadata.version(package)])
        except importlib.metadata.PackageNotFoundError:
            missing.append([package, f"For {use}: pip install {package}"])
    try:
        devices[Handle().device] += "; the default"
    except HipdnnError as error:
        missing.append(["A default device", str(error)])

    say(f"hipdnn {__version__}, {library_path()}")
    _section("Devices", [[name, facts] for name, facts in devices.items()])
    _section("Engines", _engines(list(devices)))
    plugins = Handle("cpu").get_loaded_engine_plugin_paths()
    _section("Plugins", [[path.name, str(path.parent)] for path in plugins])
    _section("Compilers", compilers)
    _section("Packages", packages)
    _section("Kernel cache", _cache_rows())
    _section("Missing", missing)


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove every compiled kernel.")] = False,
) -> None:
    """Show the kernel cache's folder and size, or clear it."""
    if clear:
        before = read_json(lib.hipdnnGetKernelCacheInfo_ext)
        check(lib.hipdnnClearKernelCache_ext())
        after = read_json(lib.hipdnnGetKernelCacheInfo_ext)
        removed = {key: max(before[key] - after[key], 0) for key in ("entries", "bytes")}
        say(f"Removed {_contents(removed)} from {before['folder'] or 'no folder'}")
        if after["entries"]:
            raise HipdnnError(f"{after['folder']} still holds {_contents(after)}")
    else:
        print_table(_cache_rows(), left=2)


def _section(title: str, rows: list[list[str]]) -> None:
    if rows:
        say()
        say(title)
        print_table([[f"  {name}", text] for name, text in rows], left=2)


def _engines(devices: list[str]) -> list[list[str]]:
    """Each engine's plugin or, if it is built in, the devices on which it accepts attention."""
    graph = Graph(io_data_type=DataType.BFLOAT16)
    x = graph.tensor(dim=[1, 1, 128, 64])
    graph.sdpa(x, x, x)[0].set_output(True)
    accepting = {
        device: {answer.engine for answer in graph.explain(Handle(device)) if answer.supported}
        for device in devices
    }
    rows = []
    for engine in Handle("cpu").get_engines():
        served = [device for device in devices if engine.engine_name in accepting[device]]
        facts = f"runs on {', '.join(served) or 'no device here'}"
        if engine.plugin_name != "hipdnn":
            facts = f"from the plugin {engine.plugin_name} {engine.version}"
        rows.append([engine.engine_name, facts])
    return rows


def _cache_rows() -> list[list[str]]:
    state = read_json(lib.hipdnnGetKernelCacheInfo_ext)
    return [
        ["folder", state["folder"] or "none: set HIPDNN_CACHE_DIR"],
        ["holds", _contents(state)],
        ["limit", f"{state['limit_bytes'] / 2**20:.0f} MiB"],
    ]


def _contents(state: Any) -> str:
    return f"{counted(state['entries'], 'kernel')}, {state['bytes'] / 2**20:.1f} MiB"
