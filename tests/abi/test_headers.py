"""The installed headers and the library's symbols, as a C program meets them."""

import os
import re
import shutil
import subprocess
from ctypes import byref, c_char_p
from pathlib import Path

import hipdnn
import pytest
from c_abi import CONSTANTS, call, lib, read_tsv

EXAMPLE = Path(__file__).parents[2] / "examples/attention.c"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic-errors"]


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}: apt-get install gcc binutils")


def compile_c(*arguments, source=None):
    command = [tool("cc"), "-std=c11", *STRICT, f"-I{hipdnn.include_dir()}", *arguments]
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


def check_c(*lines, header="hipdnn_backend.h"):
    compile_c("-fsyntax-only", "-xc", "-", source="\n".join([f"#include <{header}>", *lines, ""]))


def declared_functions(header):
    text = (hipdnn.include_dir() / header).read_text()
    return set(re.findall(r"^HIPDNN_BACKEND_\w*EXPORT\s[^(]*?(hipdnn\w+)\(", text, re.MULTILINE))


@pytest.mark.parametrize("header", ["hipdnn_backend.h", "hipdnn_ext.h"])
def test_header_is_plain_c11(header):
    check_c(header=header)


def test_enumerators_have_upstreams_values():
    assert len(CONSTANTS) == 549
    check_c(*(f'_Static_assert({c["name"]} == {c["value"]}, "{c["name"]}");' for c in CONSTANTS))


def test_no_enumerator_is_our_own():
    text = (hipdnn.include_dir() / "hipdnn_backend.h").read_text()
    # Upstream's numbers for these are not known, so the table has none.
    names = re.findall(r"(HIPDNN_(?!AUTOTUNE_CACHE_WRITE_)\w+) =", text)
    assert set(names) == {row["name"] for row in CONSTANTS}


@pytest.mark.parametrize("ours_first", [False, True])
def test_upstreams_sdks_may_define_the_same_types(ours_first):
    sdk = """
        #ifndef HIPDNN_CALLBACK_TYPES_DEFINED
        #define HIPDNN_CALLBACK_TYPES_DEFINED
        typedef enum { HIPDNN_SEV_INFO, HIPDNN_SEV_WARN } hipdnnSeverity_t;
        typedef void (*hipdnnCallback_t)(hipdnnSeverity_t, const char*);
        typedef void* hipdnnUserLogCallbackHandle_t;
        typedef void (*hipdnnUserLogCallback_t)(void*, hipdnnSeverity_t, const char*);
        #endif
        #ifndef HIPDNN_BEHAVIOR_NOTE_TYPES_DEFINED
        #define HIPDNN_BEHAVIOR_NOTE_TYPES_DEFINED
        typedef enum { HIPDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION } hipdnnBackendBehaviorNote_t;
        #endif
    """
    first = "hipdnn_backend.h" if ours_first else "stddef.h"
    check_c(sdk, "#include <hipdnn_ext.h>", "#include <hipdnn_plugin.h>", header=first)


def test_functions_have_upstreams_signatures():
    upstream = {row["name"]: row for row in read_tsv("abi-functions.tsv")}
    assert not declared_functions("hipdnn_ext.h") & set(upstream)
    rows = [upstream[name] for name in declared_functions("hipdnn_backend.h")]
    check_c(*(f"{row['returns']} {row['name']}({row['parameters']});" for row in rows))


def test_only_the_declared_functions_are_exported():
    command = [tool("nm"), "--dynamic", "--defined-only", hipdnn.library_path()]
    exported = {
        line.split()[-1] for line in subprocess.check_output(command, text=True).splitlines()
    }
    assert "hipdnnBackendExecute" in exported
    assert exported == declared_functions("hipdnn_backend.h") | declared_functions("hipdnn_ext.h")


def test_every_function_of_upstreams_is_declared():
    upstream = {row["name"] for row in read_tsv("abi-functions.tsv")}
    assert len(upstream) == 38
    assert declared_functions("hipdnn_backend.h") == upstream


def test_version_is_the_packages_and_a_commit():
    deprecated = c_char_p()
    call("hipdnnGetVersion_ext", byref(deprecated))
    assert deprecated.value == lib.hipdnnVersionString_ext()
    version, _, commit = lib.hipdnnVersionString_ext().decode().rpartition(".")
    assert version == hipdnn.__version__
    assert re.fullmatch("[0-9a-f]{7,}|unknown", commit)


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_c_example_saves_reloads_and_runs(on_gpu, request, tmp_path):
    device = request.getfixturevalue("gpu_device") if on_gpu else "cpu"
    program, saved = tmp_path / "attention", tmp_path / "attention.graph"
    compile_c(
        EXAMPLE,
        hipdnn.library_path(),
        f"-Wl,-rpath,{hipdnn.library_path().parent}",
        "-lm",
        "-o",
        program,
    )
    environment = {**os.environ, "HIPDNN_DEVICE": device}
    result = subprocess.run([program, saved], env=environment, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"ran on {device};" in result.stdout
    assert hipdnn.Graph.from_binary(saved.read_bytes()).nodes[0].causal_mask
