"""`hipdnn compile` as a user meets it."""

import ctypes.util
import re

import hipdnn
import pytest
from runtime import wheel_nvrtc

from compile import Attention, hipdnn_compile, output_of, report_of, tool

SMALL = Attention(dtype="HALF", head_dim=32)


@pytest.fixture
def graph(tmp_path):
    return SMALL.save(tmp_path)


def refusal(*arguments, variables=None):
    result = hipdnn_compile(*arguments, variables=variables)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def test_it_fills_a_cache_that_serves_every_length(graph, tmp_path):
    cache = tmp_path / "cache"
    variables = {"HIPDNN_CACHE_DIR": cache}
    _, kernels = report_of(hipdnn_compile(graph, "--target", "sm_80", variables=variables))
    written = {path: path.stat().st_mtime_ns for path in cache.glob("*/binary")}
    assert len(written) == len(kernels)

    cuobjdump = tool("cuobjdump", "pip install nvidia-cuda-cuobjdump")
    usage = "".join(output_of(cuobjdump, "-res-usage", binary) for binary in written)
    registers = sorted(map(int, re.findall(r"REG:(\d+)", usage)))
    assert sorted(row["registers"] for row in kernels.values()) == registers
    assert 0 < max(row["shared bytes"] for row in kernels.values()) <= 163 << 10

    other = tmp_path / "other.bin"
    other.write_bytes(SMALL._replace(queries=3001).graph().to_binary())
    report_of(hipdnn_compile(other, "--target", "sm_80", variables=variables))
    assert {path: path.stat().st_mtime_ns for path in cache.glob("*/binary")} == written


@pytest.mark.parametrize(("target", "suffix"), [("gfx942", ".hip"), ("sm_90", ".cu")])
def test_sources_need_no_compiler_and_no_header(graph, tmp_path, target, suffix):
    absent, folder = tmp_path / "absent", tmp_path / "new" / "folder"
    names = ("HIPDNN_CACHE_DIR", "HIPDNN_NVRTC_LIBRARY", "HIPDNN_HIP_LIBRARY")
    arguments = (graph, "--target", target, "--source", folder)
    result = hipdnn_compile(*arguments, variables=dict.fromkeys(names, absent))
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == sorted(map(str, folder.iterdir()))
    assert {path.suffix for path in folder.iterdir()} == {suffix}
    assert not any(re.search(r"^\s*#\s*include", p.read_text(), re.M) for p in folder.iterdir())
    assert not absent.exists()


def test_a_cache_that_cannot_be_filled_is_an_error(graph):
    if not wheel_nvrtc():
        pytest.skip("needs NVRTC: pip install nvidia-cuda-nvrtc")
    message = refusal(graph, "--target", "sm_80", variables={"HIPDNN_CACHE_DIR": graph / "cache"})
    assert f'{graph}/cache" cannot be written' in message


def test_an_unknown_target_lists_the_known_ones(graph):
    message = refusal(graph, "--target", "gfx803")
    assert all(name in message for name in ("gfx803", "gfx942", "sm_90"))


@pytest.mark.parametrize(
    ("target", "variable", "advice"),
    [("sm_80", "HIPDNN_NVRTC_LIBRARY", "pip install"), ("gfx942", "HIPDNN_HIP_LIBRARY", "ROCm")],
)
def test_a_missing_compiler_says_what_to_install(graph, tmp_path, target, variable, advice):
    assert advice in refusal(graph, "--target", target, variables={variable: tmp_path / "absent"})


def test_an_old_hiprtc_is_not_given_a_target_that_would_kill_it(graph):
    if ctypes.util.find_library("amdhip64") != "libamdhip64.so.5":
        pytest.skip("needs the HIP runtime of ROCm 5: on Debian 12, apt install libamdhip64-dev")
    variables = {"HIPDNN_HIP_LIBRARY": "libamdhip64.so.5"}
    assert "Install ROCm 6.0 or later" in refusal(graph, "--target", "gfx942", variables=variables)


def test_a_truncated_file_is_named(graph):
    graph.write_text(graph.read_text()[:100])
    assert str(graph) in refusal(graph, "--target", "sm_80")


def test_a_graph_that_no_engine_runs_gives_the_reasons(tmp_path):
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    (y,) = graph.custom_op([graph.tensor(dim=[8])], 1, custom_op_id="elsewhere.blur")
    y.set_dim([8]).set_stride([1]).set_output(True)
    graph.validate()
    path = tmp_path / "custom.json"
    path.write_text(graph.to_json())
    message = refusal(path, "--target", "gfx1100")
    assert "GPU_ENGINE" in message
    assert "elsewhere.blur" in message
