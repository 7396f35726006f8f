"""Finding, loading, refusing and unloading plugins, and the queries about what was loaded."""

import contextlib
import ctypes
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p

import hipdnn
import pytest

from .probe import ABSOLUTE, ADDITIVE, BUILT_IN, EAGER, ERROR, LAZY, OFF, id_of

NULL_POINTER = "BAD_PARAM_NULL_POINTER"
KINDS = ["Engine", "Heuristic"]


def test_ids_are_upstreams():
    assert id_of("MIOPEN_ENGINE") == hipdnn.engine_name_to_id("MIOPEN_ENGINE") == 0x15B46865C717A122
    static = "SelectionHeuristic::StaticOrdering"
    assert id_of(static) == hipdnn.engine_name_to_id(static) == 0xB90B95E3C49B021D - 2**64
    assert hipdnn.engine_name_to_id("") == 0


# Paths


def test_a_folder_gives_its_own_libraries_once_each_in_order(abi, probe, tmp_path):
    b, a = probe("b"), probe("a")
    probe("deeper", folder=tmp_path / "deeper")
    probe("versioned").path.rename(tmp_path / "libversioned.so.1")
    (tmp_path / "folder.so").mkdir()
    (tmp_path / "link.so").symlink_to(b.path)
    assert abi.loaded_paths(abi.handle_with(b, tmp_path)) == [a.path, b.path]
    assert len(b.calls("GetName")) == 1


def test_a_bare_name_stands_for_its_library(abi, probe, tmp_path):
    plugin = probe("short")
    assert abi.loaded_paths(abi.handle_with(tmp_path / "short")) == [plugin.path]


def test_a_relative_path_starts_at_the_library(abi, probe, tmp_path, monkeypatch):
    beside = probe("beside", folder=abi.folder / "more")
    probe("here", folder=tmp_path / "more")
    monkeypatch.chdir(tmp_path)
    assert abi.loaded_paths(abi.handle_with("more")) == [beside.path]


MOVES_AFTER_LOADING = """
import ctypes, os
lib = ctypes.CDLL("./libhipdnn_backend.so")
os.chdir("elsewhere")
assert lib.hipdnnCreateOnDevice_ext(ctypes.byref(ctypes.c_void_p()), b"cpu") == 0
"""


def test_the_default_folder_stays_beside_a_library_loaded_by_a_relative_path(probe, tmp_path):
    shutil.copy(hipdnn.library_path(), tmp_path)
    beside = probe(folder=tmp_path / "hipdnn_plugins/engines")
    stray = probe(folder=tmp_path / "elsewhere/hipdnn_plugins/engines")
    subprocess.run([sys.executable, "-S", "-c", MOVES_AFTER_LOADING], cwd=tmp_path, check=True)
    assert (beside.calls("loaded"), stray.calls("loaded")) == (["loaded"], [])


@pytest.fixture
def default_plugin(abi, probe):
    plugin = probe("default", folder=abi.folder / "hipdnn_plugins/engines")
    yield plugin
    abi.set_paths([], ABSOLUTE)
    shutil.rmtree(abi.folder / "hipdnn_plugins")


def test_additive_adds_and_absolute_replaces(abi, probe, default_plugin):
    a, b, c = probe("a"), probe("b"), probe("c")
    default = [*BUILT_IN, default_plugin.engine]
    for plugin, mode, expected in [
        (a, ADDITIVE, [*default, a.engine]),
        (b, ADDITIVE, [*default, a.engine, b.engine]),
        (c, ABSOLUTE, [c.engine]),
        (a, ADDITIVE, [*default, a.engine, c.engine]),
    ]:
        assert abi.engine_names(abi.handle_with(plugin, mode=mode)) == sorted(expected)


def test_the_variable_replaces_the_default_folder(abi, probe, default_plugin, monkeypatch):
    other = probe("other")
    monkeypatch.setenv("HIPDNN_PLUGIN_DIR", str(other.path.parent))
    assert abi.engine_names(abi.Handle()) == [*BUILT_IN, other.engine]
    assert abi.engine_names(abi.handle_with(mode=ABSOLUTE)) == []


def test_a_handle_with_no_engines_ranks_none(abi):
    handle = abi.handle_with(mode=ABSOLUTE)
    assert abi.ranked_configs(handle, abi.attention_graph()) == []
    assert abi.attention_graph().explain(handle) == []
    with abi.refused("BAD_PARAM", "there are none"):
        abi.engine(handle, abi.attention_graph(), id_of("CPU_ENGINE"))


@pytest.mark.parametrize("kind", KINDS)
def test_paths_cannot_change_while_a_handle_lives(abi, kind):
    abi.set_paths(["/a", "/b"], ABSOLUTE, kind)
    handle = abi.Handle()
    abi.set_paths(["/b", "/a"], ABSOLUTE, kind)
    for paths, mode in [(["/a"], ABSOLUTE), (["/a", "/b"], ADDITIVE)]:
        with abi.refused("NOT_SUPPORTED", "while a handle lives"):
            abi.set_paths(paths, mode, kind)
    del handle
    abi.set_paths(["/a"], ABSOLUTE, kind)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("status", "paths", "mode"),
    [
        (NULL_POINTER, None, ADDITIVE),
        (NULL_POINTER, [b"/a", None], ABSOLUTE),
        ("BAD_PARAM", [b"/a", b""], ABSOLUTE),
        ("BAD_PARAM", [b"/a", b"/b"], 2),
    ],
)
def test_bad_paths_change_nothing(abi, kind, status, paths, mode):
    with abi.refused(status):
        abi.call(
            f"hipdnnSet{kind}PluginPaths_ext", c_size_t(2), paths and (c_char_p * 2)(*paths), mode
        )
    assert abi.engine_names(abi.Handle()) == BUILT_IN


# Broken plugins

BROKEN = {
    "required function": ({"without": ["hipdnnEnginePluginSetStream"]}, "export hipdnnEngine"),
    "type": ({"type": 2}, "HIPDNN_PLUGIN_TYPE_ENGINE"),
    "later API": ({"api": "2.0.0"}, "API version is 2.0.0"),
    "garbled API": ({"api": "one"}, "MAJOR.MINOR.PATCH"),
    "null name": ({"version": None}, "null string"),
    "failing name": ({"fails": "GetName"}, "the probe broke in GetName"),
    "failing ids": ({"fails": "GetAllEngineIds"}, "the probe broke in GetAllEngineIds"),
    "throwing": ({"throws": "GetType"}, "the probe threw"),
    "no engine": ({"ids": []}, "0 engines"),
    "an id twice": ({"ids": [5, 5]}, "repeats the id"),
    "a built-in id": ({"ids": [5, id_of("CPU_ENGINE")]}, "repeats the id"),
    "an earlier plugin's id": ({"ids": [5, id_of("A_ENGINE")]}, "repeats the id"),
}


@pytest.mark.parametrize(("settings", "reason"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_skipped(abi, probe, warnings, settings, reason):
    a, broken, c = (
        probe("a"),
        probe("b", engine_name=None, **settings),
        probe("c", ids=[5], engine_name=None),
    )
    assert abi.loaded_paths(abi.handle_with(a, broken, c)) == [a.path, c.path]
    (warning,) = warnings
    assert f'"{broken.path}" is skipped' in warning
    assert reason in warning
    assert broken.calls("Create", "unloaded") == ["unloaded"]
    assert abi.take_last_error() == warning


def test_each_new_handle_leaves_every_reason_as_the_last_error(abi, probe):
    abi.take_last_error()
    abi.handle_with(probe("good"))
    assert abi.take_last_error() == ""
    abi.set_paths([probe("later", api="2.0.0"), "/absent\x1b"])
    for _ in range(2):
        abi.Handle()
        assert re.search(r"/absent\\x1b.*; .*liblater.*major version", abi.take_last_error())


def test_a_plugin_may_throw_when_asked_why_it_failed(abi, probe, warnings):
    abi.handle_with(probe(fails="Destroy", throws="GetLastErrorString"))
    assert warnings == ["the plugin probe: hipdnnEnginePluginDestroy failed with INTERNAL_ERROR"]


def without_section_headers(elf):
    """Loading needs none, and tools such as patchelf put code after them."""
    return elf[:40] + bytes(8) + elf[48:60] + bytes(4) + elf[64:]


@pytest.mark.parametrize("damage", ["missing", "empty", "text", "truncated", "truncated and bare"])
def test_a_damaged_file_is_skipped(abi, probe, warnings, damage):
    path = probe().path
    contents = {
        "empty": b"",
        "text": b"not a library\n" * 99,
        "truncated": path.read_bytes()[:5000],
        "truncated and bare": without_section_headers(path.read_bytes()[:5000]),
    }
    path.unlink()
    if damage in contents:
        path.write_bytes(contents[damage])
    assert abi.engine_names(abi.handle_with(path)) == BUILT_IN
    (warning,) = warnings
    assert f'"{path}" is skipped' in warning


@pytest.mark.parametrize("setting", ["fails", "gives_null"])
def test_only_the_handle_whose_create_failed_goes_without(abi, probe, warnings, setting):
    plugin = probe(**{setting: "Create"})
    without = abi.handle_with(plugin)
    assert "hipdnnEnginePluginCreate" in warnings[0]
    plugin.set(**{setting: None})
    assert abi.engine_names(abi.Handle()) == [*BUILT_IN, plugin.engine]
    assert abi.engine_names(without) == BUILT_IN
    del without
    assert len(plugin.calls("Destroy")) == 1


def test_a_plugin_may_decline_a_device(abi, probe, warnings):
    plugin = probe(declines="SetDevice")
    assert abi.engine_names(abi.handle_with(plugin)) == BUILT_IN
    assert plugin.calls("SetDevice", "Destroy") == ["SetDevice cpu", "Destroy 1"]
    assert warnings == []


def test_only_the_required_functions_are_needed(abi, probe):
    header = (hipdnn.include_dir() / "hipdnn_plugin.h").read_text()
    optional = re.findall(r"(hipdnn\w+)\(", header[header.index("/* Optional") :])
    assert len(optional) == 8
    optional.remove("hipdnnEnginePluginSetDevice_ext")
    plugin = probe(without=optional)
    handle = abi.handle_with(plugin)
    abi.execute(handle, abi.best_plan(handle, abi.custom_graph()), {1: 64, 2: 128})
    assert len(plugin.calls("ExecuteOpGraph")) == 1


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_plugin_that_cannot_be_told_its_device_is_only_for_amds_gpus(abi, probe, on_gpu, request):
    device = request.getfixturevalue("gpu_device") if on_gpu else "cpu"
    plugin = probe(without=["hipdnnEnginePluginSetDevice_ext"])
    abi.set_paths([plugin])
    handle, is_used = abi.Handle(device), device.startswith("hip")
    assert (plugin.engine in abi.engine_names(handle)) == bool(plugin.calls("Create")) == is_used
    answer = abi.custom_graph().explain(handle)[-1]
    assert (answer["engine"], answer["supported"]) == (plugin.engine, is_used)
    assert is_used or "only on AMD's GPUs" in answer["reason"] == abi.take_last_error()


# Handles and unloading


def test_each_handle_has_a_plugin_handle_that_gets_its_stream(abi, probe):
    plugin = probe()
    first, second = abi.handle_with(plugin), abi.Handle()
    abi.call("hipdnnSetStream", second, c_void_p(77))
    del first, second
    expected = ["loaded", "Create 1", "Create 2", "SetStream 2 77", "Destroy 1", "Destroy 2"]
    assert plugin.calls("loaded", "Create", "SetStream", "Destroy", "unloaded") == expected


def test_lazy_plugins_stay_until_the_paths_change(abi, probe):
    plugin = probe()
    abi.handle_with(plugin)
    abi.handle_with(plugin)
    assert plugin.calls("loaded", "unloaded") == ["loaded"]
    abi.set_paths(["/elsewhere"])
    assert plugin.calls("loaded", "unloaded") == ["loaded", "unloaded"]


def test_eager_plugins_go_with_the_last_handle_or_at_once(abi, probe):
    plugin = probe()
    abi.handle_with(plugin)
    abi.call("hipdnnSetPluginUnloadMode_ext", EAGER)
    assert len(plugin.calls("unloaded")) == 1
    first, second = abi.Handle(), abi.Handle()
    del first
    assert len(plugin.calls("unloaded")) == 1
    del second
    assert len(plugin.calls("unloaded")) == 2
    with abi.refused("BAD_PARAM"):
        abi.call("hipdnnSetPluginUnloadMode_ext", 2)


def test_threads_may_change_the_settings_while_others_make_handles(abi, probe):
    a, b = probe("a"), probe("b")
    abi.set_paths([a], ABSOLUTE)

    def churn(thread):
        for turn in range(thread, thread + 50):
            with contextlib.suppress(abi.AbiError):  # Another thread's handle may be alive.
                abi.set_paths([(a, b)[turn % 2]], ABSOLUTE)
            abi.call("hipdnnSetPluginUnloadMode_ext", (LAZY, EAGER)[turn // 3 % 2])
            abi.set_level(OFF)
            assert abi.engine_names(abi.Handle()) in ([a.engine], [b.engine])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))
    abi.set_paths([], ABSOLUTE)
    for first, last in [("loaded", "unloaded"), ("Create", "Destroy")]:
        assert len(a.calls(first) + b.calls(first)) == len(a.calls(last) + b.calls(last)) > 0


def test_a_plan_keeps_its_plugin_alive(abi, probe):
    plugin = probe()
    handle = abi.handle_with(plugin)
    plan = abi.best_plan(handle, abi.custom_graph())
    del handle
    abi.execute(abi.handle_with(mode=ABSOLUTE), plan, {1: 64, 2: 128})
    del plan
    ends = ["ExecuteOpGraph", "DestroyExecutionContext", "Destroy", "unloaded"]
    assert [call.split()[0] for call in plugin.calls(*ends)] == ends


def test_the_log_reaches_and_hears_plugins(abi, probe, warnings):
    plugin = probe(talks_in="Create")
    abi.handle_with(plugin)
    assert warnings == ["probe speaking"]
    abi.set_level(ERROR)
    abi.set_level(OFF)
    assert plugin.calls("SetLogLevel") == ["SetLogLevel 1", "SetLogLevel 2", "SetLogLevel 4"]


# Queries


def test_engine_info(abi, probe, warnings):
    named, misnamed = probe("named"), probe("misnamed", ids=[-2], engine_name="WRONG")
    upstreams = probe("miopen", declines="GetEngineName")
    handle = abi.handle_with(named, misnamed, upstreams)
    kind, ours = "HIPDNN_PLUGIN_TYPE_ENGINE", abi.lib.hipdnnVersionString_ext().decode()
    assert abi.infos(handle) == [
        (-2, ["0xFFFFFFFFFFFFFFFE", "misnamed", "2.5", kind]),
        *((id_of(name), [name, "hipdnn", ours, kind]) for name in BUILT_IN),
        (upstreams.id, ["MIOPEN_ENGINE", "miopen", "2.5", kind]),
        (named.id, ["NAMED_ENGINE", "named", "2.5", kind]),
    ]
    assert ["does not hash" in warning for warning in warnings] == [True]


def test_an_engines_name_and_id_give_each_other(abi, probe):
    handle = abi.handle_with(
        probe(), probe("nameless", ids=[-2], applicable=[-2], engine_name=None)
    )
    for number, (name, *_) in abi.infos(handle):
        found, length = c_int64(), c_size_t()
        abi.call("hipdnnGetEngineIdByName_ext", handle, name.encode(), byref(found))
        abi.call("hipdnnGetEngineNameById_ext", handle, found, None, byref(length))
        text = ctypes.create_string_buffer(length.value)
        abi.call("hipdnnGetEngineNameById_ext", handle, found, text, byref(length))
        assert (found.value, text.raw) == (number, f"{name}\0".encode())
    for number, name in [(id_of("CPU_ENGINE"), b"CPU_ENGINE"), (-2, b"0xFFFFFFFFFFFFFFFE")]:
        engine = abi.engine(handle, abi.attention_graph(), number)
        assert engine.get("ENGINE_NAME_EXT", "CHAR") == name + b"\0"

    for status, function, *arguments in [
        ("NOT_SUPPORTED", "IdByName", handle, b"", byref(found)),
        ("NOT_SUPPORTED", "NameById", handle, c_int64(5), None, byref(length)),
        ("BAD_PARAM", "NameById", handle, found, text, byref(c_size_t(len(text) - 1))),
        (NULL_POINTER, "IdByName", None, b"CPU_ENGINE", byref(found)),
        (NULL_POINTER, "IdByName", handle, None, byref(found)),
        (NULL_POINTER, "IdByName", handle, b"CPU_ENGINE", None),
        (NULL_POINTER, "NameById", handle, found, text, None),
    ]:
        with abi.refused(status):
            abi.call(f"hipdnnGetEngine{function}_ext", *arguments)


def test_policy_info(abi):
    names = {number: texts[0] for number, texts in abi.infos(abi.Handle(), "HeuristicPolicy")}
    expected = ["SelectionHeuristic::Config", "SelectionHeuristic::StaticOrdering"]
    assert names == {id_of(name): name for name in expected}


@pytest.mark.parametrize("kind", ["Engine", "HeuristicPolicy"])
def test_info_lengths_and_misuse(abi, kind):
    handle = abi.Handle()
    _, texts, _ = abi.info(handle, 0, kind)
    exact = [len(text) + 1 for text in texts]
    assert abi.info(handle, 0, kind, [9, None, 9, 9])[1:] == (["", None, "", ""], exact)
    assert abi.info(handle, 0, kind, exact)[1] == texts
    for short in range(4):
        with abi.refused("BAD_PARAM", "room for"):
            abi.info(handle, 0, kind, [size - (i == short) for i, size in enumerate(exact)])
    with abi.refused("BAD_PARAM", "index"):
        abi.info(handle, len(abi.infos(handle, kind)), kind)
    with abi.refused(NULL_POINTER):
        abi.info(None, 0, kind)

    function, lengths = f"hipdnnGet{kind}Info_ext", [None, byref(c_size_t())] * 4
    abi.call(function, handle, c_size_t(0), None, *lengths)
    with abi.refused(NULL_POINTER):
        abi.call(function, handle, c_size_t(0), None, *lengths[:7], None)
    for arguments in [(None, byref(c_size_t())), (handle, None)]:
        with abi.refused(NULL_POINTER):
            abi.call(f"hipdnnGet{kind}Count_ext", *arguments)


def test_path_query_misuse(abi, probe):
    plugin = probe()
    handle, needed = abi.handle_with(plugin), len(bytes(plugin.path)) + 1
    text = ctypes.create_string_buffer(needed)

    def query(handle=handle, count=1, buffer=text, length=needed):
        array = (c_void_p * 1)(buffer and ctypes.addressof(buffer))
        count, length = (None if n is None else byref(c_size_t(n)) for n in (count, length))
        abi.call("hipdnnGetLoadedEnginePluginPaths_ext", handle, count, array, length)

    for argument in ("handle", "count", "buffer", "length"):
        with abi.refused(NULL_POINTER):
            query(**{argument: None})
    for short in ({"count": 0}, {"length": needed - 1}):
        with abi.refused("BAD_PARAM", "room for"):
            query(**short)
    query()
    assert text.value == bytes(plugin.path)


@pytest.mark.gpu
def test_a_plugin_learns_of_a_gpu(abi, probe, gpu_device):
    plugin = probe()
    abi.set_paths([plugin])
    handle = abi.Handle(gpu_device)
    abi.execute(handle, abi.best_plan(handle, abi.custom_graph()), {1: 64, 2: 128})
    assert plugin.calls("SetDevice", "ExecuteOpGraph") == [
        f"SetDevice {gpu_device}",
        "ExecuteOpGraph 1 0",
    ]
