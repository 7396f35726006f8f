"""Levels, callbacks, the log file and graph dumps."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import uuid
from ctypes import byref, c_int
from pathlib import Path

import hipdnn
import pytest
from compile import tool

from .probe import ASYNC, ERROR, FATAL, INFO, OFF, SYNC, WARN, LogCallback

MODES = pytest.mark.parametrize("mode", [SYNC, ASYNC], ids=["sync", "async"])
PATIENCE = 60  # seconds


@contextlib.contextmanager
def listening(abi, mode, level=INFO, then=lambda: None):
    """Gives the messages. Removing a callback waits for them all."""
    heard = []

    @LogCallback
    def callback(user, severity, message):
        heard.append((severity, message.decode()))
        then()

    abi.subscribe(callback, level, mode)
    try:
        yield heard
    finally:
        abi.subscribe(callback, OFF)


def test_the_global_level(abi):
    level = c_int(-1)
    abi.set_level(FATAL)
    for bad in (-1, 5):
        with abi.refused("BAD_PARAM"):
            abi.set_level(bad)
    abi.call("hipdnnBackendGetGlobalLogLevel_ext", byref(level))
    assert level.value == FATAL
    with abi.refused("BAD_PARAM_NULL_POINTER"):
        abi.call("hipdnnBackendGetGlobalLogLevel_ext", None)


@MODES
@pytest.mark.parametrize(("global_level", "own_level"), [(WARN, ERROR), (ERROR, INFO), (OFF, INFO)])
def test_both_levels_filter_a_callback(abi, capfd, mode, global_level, own_level):
    abi.set_level(global_level)
    with listening(abi, mode, own_level) as heard:
        for severity in range(-1, 6):
            abi.say(severity, "100%s")
        abi.lib.hipdnnLoggingCallback_ext(FATAL, None)
    abi.say(FATAL, "too late")
    assert heard == [(severity, "100%s") for severity in range(max(global_level, own_level), OFF)]
    names = ["info", "warn", "error", "fatal"][global_level:]
    assert capfd.readouterr().err.splitlines()[: len(names)] == [
        f"[hipdnn] {n}: 100%s" for n in names
    ]


def test_calls_and_failures_are_logged(abi):
    abi.set_level(INFO)
    with listening(abi, SYNC) as heard, abi.refused("BAD_PARAM_NULL_POINTER"):
        abi.call("hipdnnDestroy", None)
    assert heard[-3:-1] == [(INFO, "hipdnnDestroy"), (ERROR, "handle is null")]


def test_stderr_can_be_turned_off(abi, capfd):
    abi.set_level(WARN)
    for enabled in (False, True):
        abi.call("hipdnnSetLogToStderr_ext", enabled)
        abi.say(WARN, str(enabled))
    assert capfd.readouterr().err == "[hipdnn] warn: True\n"


def test_a_callback_is_keyed_by_function_and_user(abi):
    heard = []
    callback = LogCallback(lambda user, severity, message: heard.append((user, severity)))
    abi.set_level(WARN)
    for user, level in [(1, WARN), (2, WARN), (1, FATAL)]:
        abi.subscribe(callback, level, user=user)
    abi.say(WARN, "")
    abi.say(FATAL, "")
    for user in (1, 2):
        abi.subscribe(callback, OFF, user=user)
    assert heard == [(2, WARN), (1, FATAL), (2, FATAL)]


@pytest.mark.parametrize(
    "misuse", [{"callback": None}, {"user": None}, {"level": 5}, {"mode": 2}, {"level": OFF}]
)
def test_callback_misuse(abi, misuse):
    with abi.refused("BAD_PARAM"):
        abi.subscribe(**{"callback": LogCallback(lambda *_: None)} | misuse)


@MODES
def test_messages_from_many_threads_all_arrive_in_order(abi, mode):
    def speak(name):
        for number in range(200):
            abi.say(WARN, f"{name} {number}")

    abi.set_level(WARN)
    callers = set()
    threads = [threading.Thread(target=speak, args=[name]) for name in "abcd"]
    with listening(abi, mode, then=lambda: callers.add(threading.get_native_id())) as heard:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    for name in "abcd":
        assert [text for _, text in heard if text[0] == name] == [f"{name} {n}" for n in range(200)]
    speakers = {thread.native_id for thread in threads}
    assert callers == speakers if mode == SYNC else len(callers - speakers) == len(callers) == 1


def test_a_stuck_async_callback_holds_nothing_up_and_learns_what_it_missed(abi):
    entered, go_on = threading.Event(), threading.Event()
    has_room = threading.Event()

    def stick():
        has_room.set() if entered.is_set() else entered.set()
        go_on.wait(PATIENCE)

    abi.set_level(WARN)
    abi.call("hipdnnSetLogToStderr_ext", False)
    with listening(abi, ASYNC, then=stick) as heard:
        abi.say(WARN, "first")
        assert entered.wait(PATIENCE)
        for _ in range(65536 + 3):
            abi.say(WARN, "more")
        go_on.set()
        assert has_room.wait(PATIENCE)
        abi.say(WARN, "last")
    abi.call("hipdnnSetLogToStderr_ext", True)
    assert len(heard) == 65536 + 2
    assert heard[-1][1].startswith("last (3 earlier messages were dropped")


@MODES
def test_a_callback_may_call_the_library(abi, probe, mode):
    def reenter():
        abi.Handle()
        abi.lib.hipdnnDestroy(None)
        abi.set_level(WARN)

    abi.set_level(WARN)
    with listening(abi, mode, then=reenter) as heard:
        handle = abi.handle_with(probe(talks_in="Create"))  # logs under the library's locks
        with abi.refused("BAD_PARAM_NULL_POINTER", "stream is null"):
            abi.call("hipdnnGetStream", handle, None)
    assert heard == [(WARN, "probe speaking"), (ERROR, "stream is null")]


@MODES
def test_a_callback_may_remove_itself(abi, mode):
    heard, all_said, removed = [], threading.Event(), threading.Event()

    @LogCallback
    def once(user, severity, message):
        heard.append(message)
        if mode == ASYNC:
            all_said.wait(PATIENCE)
        abi.subscribe(once, OFF)
        removed.set()

    abi.set_level(WARN)
    abi.subscribe(once, mode=mode)
    with listening(abi, mode):  # Its end waits for the queue that the two share.
        abi.say(WARN, "first")
        abi.say(WARN, "second")
        all_said.set()
    assert removed.is_set()
    assert heard == [b"first"]


def test_async_messages_survive_fork_and_exit(tmp_path):
    library, program = hipdnn.library_path(), tmp_path / "fork_and_exit"
    source = Path(__file__).with_name("fork_and_exit.c")
    flags = [f"-I{hipdnn.include_dir()}", library, f"-Wl,-rpath,{library.parent}", "-o", program]
    subprocess.run([tool("cc", "apt-get install gcc"), source, *flags], check=True)
    output = subprocess.check_output([program], stderr=subprocess.DEVNULL, timeout=PATIENCE)
    assert sorted(output.split()) == [b"before"] * 20 + [b"child"] * 20 + [b"parent"] * 20


def run_with(code, **variables):
    """In a new process, and without the Python package, which takes the log over."""
    script = f"import ctypes; lib = ctypes.CDLL({str(hipdnn.library_path())!r})\n{code}"
    command, environment = [sys.executable, "-S", "-c", script], os.environ | variables
    return subprocess.run(
        command, env=environment, check=True, timeout=PATIENCE, capture_output=True, text=True
    ).stderr


def test_a_callback_may_make_a_handle_while_the_first_is_being_made():
    code = """
create = lambda *_: lib.hipdnnCreate(ctypes.byref(ctypes.c_void_p()))
callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p)(
    lambda user, severity, message: message == b"hipdnnCreate" or create()
)
lib.hipdnnSetUserLogCallback_ext(callback, 0, 0, callback)
assert create() == 0
"""
    assert "info: hipdnnCreate" in run_with(code, HIPDNN_LOG_LEVEL="info", HIPDNN_DEVICE="")


def test_the_level_and_the_file_come_from_the_environment(tmp_path):
    failure, line = "lib.hipdnnDestroy(None)", "[hipdnn] error: handle is null\n"
    file = tmp_path / "log"
    assert run_with(failure, HIPDNN_LOG_LEVEL="") == ""
    assert run_with(failure, HIPDNN_LOG_LEVEL="ERROR") == line
    assert "using warn" in run_with(failure, HIPDNN_LOG_LEVEL="loud")
    for _ in range(2):
        assert run_with(failure, HIPDNN_LOG_LEVEL="warn", HIPDNN_LOG_FILE=str(file)) == ""
    assert file.read_text() == line * 2
    unwritable = run_with(failure, HIPDNN_LOG_LEVEL="warn", HIPDNN_LOG_FILE=str(tmp_path))
    assert "cannot append" in unwritable
    assert unwritable.endswith(line)


def test_finalized_graphs_are_dumped_whatever_the_level(abi, tmp_path, monkeypatch):
    folder = tmp_path / "new/folder"
    monkeypatch.setenv("HIPDNN_LOG_GRAPH_DIR", str(folder))
    handle, graph_id = abi.Handle(), str(uuid.uuid4())
    named = abi.attention_graph().set("OPERATIONGRAPH_NAME_EXT", "CHAR", "../escape")
    with_id = abi.from_json(json.loads(named.json()) | {"id": graph_id})
    graphs = [abi.custom_graph(), abi.custom_graph(), named, with_id]
    for graph in graphs:
        abi.finalized_on(handle, graph)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.parent for path in files} == {folder}
    assert sorted(path.read_text() for path in files) == sorted(g.json() for g in graphs[1:])
    assert (folder / f"graph_{graph_id}.json").read_text() == with_id.json()


def test_a_failed_dump_is_only_a_warning(abi, warnings, monkeypatch):
    monkeypatch.setenv("HIPDNN_LOG_GRAPH_DIR", __file__)
    abi.finalized_on(abi.Handle(), abi.custom_graph())
    assert ["HIPDNN_LOG_GRAPH_DIR" in warning for warning in warnings] == [True]
