"""The kernels of norms, reductions, pooling and block scales compile for every target."""

import os
import re

import pytest
from operations import nodes
from operations.case import Style

from compile import hipdnn_compile, output_of, report_of, tool
from compile.test_targets import LLVM

HALF, LAST = Style("HALF"), Style("BFLOAT16", layout="channels_last")


def pool(style, n):
    return nodes.resample(style, "MAXPOOL", [n, 64, 8, 8], 3, stride=2, pre=1, index="INT32")


def pool_gradient(style, n):
    forward = nodes.resample(style, "AVGPOOL_EXCLUDE_PADDING", [n, 64, 8, 8], 3, pre=1)
    return nodes.resample_backward(forward)


# Between them they have every routine. Each takes a batch size.
CASES = {
    "layernorm": lambda n: nodes.layernorm(HALF, [n, 768]),
    "batchnorm": lambda n: nodes.batchnorm(LAST, [n, 64, 8, 8]),
    "layernorm_backward": lambda n: nodes.layernorm_backward(Style("DOUBLE"), [n, 768], False),
    "rmsnorm_backward": lambda n: nodes.rmsnorm_backward(HALF, [n, 4096]),
    "batchnorm_backward": lambda n: nodes.batchnorm_backward(HALF, [n, 64, 8, 8]),
    "reduction": lambda n: nodes.reduction(Style("INT64"), "MAX", [n, 768], [1, 768]),
    "pool": lambda n: pool(LAST, n),
    "pool_gradient": lambda n: pool_gradient(Style(), n),
    "quantize": lambda n: nodes.quantize(HALF, [n, 256], 32, None, "FP6_E2M3", "FP8_E8M0"),
    "dequantize": lambda n: nodes.dequantize(HALF, [n, 256], [32], "FP4_E2M1", "FP8_E4M3"),
    "odd_planes": lambda n: nodes.batchnorm(HALF, [n, 64, 7, 7]),
    "max_pool_gradient": lambda n: nodes.resample_backward(pool(LAST, n)),
    "wide_pool": lambda n: nodes.resample(HALF, "MAXPOOL", [n, 64, 8, 8], 9, pre=4, index="INT32"),
    "global_pool": lambda n: nodes.resample(LAST, "AVGPOOL_INCLUDE_PADDING", [n, 64, 7, 7], 7),
    "product": lambda n: nodes.reduction(HALF, "MUL", [n, 768], [1, 768]),
}
TARGETS = ["sm_90", "gfx90a", "sm_80", "gfx942", "sm_89", "gfx950", "sm_120", "gfx1100", "gfx1201"]


def saved(name, batch, folder):
    graph, path = CASES[name](batch).graph, folder / f"{batch}.json"
    graph.validate()
    path.write_text(graph.to_json())
    return path


def sources(path, target):
    result = hipdnn_compile(path, "--target", target, "--source", path.with_suffix(""))
    assert result.returncode == 0, result.stderr
    files = sorted(path.with_suffix("").iterdir())
    assert files
    return files


@pytest.mark.parametrize(
    ("name", "target"),
    [  # Each case has one target in the quick run, and three in the full one.
        pytest.param(name, target, marks=() if row % len(TARGETS) == column else pytest.mark.full)
        for row, name in enumerate(CASES)
        for column, target in enumerate(TARGETS)
        if (row - column) % 3 == 0 or os.environ.get("COMPILE_ALL")
    ],
)
def test_compiles_without_spilling(name, target, tmp_path):
    path = saved(name, 16, tmp_path)
    if target.startswith("sm_"):
        variables = {"HIPDNN_CACHE_DIR": tmp_path / "cache"}
        _, kernels = report_of(hipdnn_compile(path, "--target", target, variables=variables))
        assert [kernel for kernel, row in kernels.items() if row["spill bytes"]] == []
        return
    clang = [tool("clang++-22", LLVM), "-x", "hip", f"--offload-arch={target}", "-O3", "-std=c++17"]
    clang += ["--offload-device-only", "--no-gpu-bundle-output", "-nogpuinc", "-nogpulib"]
    for source in sources(path, target):
        output_of(*clang, source, "-o", tmp_path / "kernel.co")
        notes = output_of(tool("llvm-readelf-22", LLVM), "--notes", tmp_path / "kernel.co")
        assert set(re.findall(r"private_segment_fixed_size: (\d+)", notes)) == {"0"}, source.name


@pytest.mark.parametrize(
    "name", ["layernorm", "batchnorm", "batchnorm_backward", "odd_planes", "pool", "global_pool"]
)
def test_a_batch_of_one_compiles_nothing_new(name, tmp_path):
    one, several = (sources(saved(name, batch, tmp_path), "sm_80") for batch in (1, 3))
    assert [file.read_text() for file in one] == [file.read_text() for file in several]


def test_a_sum_along_a_length_compiles_once_for_every_length(tmp_path):
    texts = set()
    for length in 4096, 4097, 70:
        graph, path = nodes.reduction(HALF, "ADD", [16, length], [16, 1]).graph, tmp_path / "a.json"
        graph.validate()
        path.write_text(graph.to_json())
        texts |= {file.read_text() for file in sources(path, "sm_80")}
    assert len(texts) == 1


@pytest.mark.parametrize("name", ["batchnorm", "layernorm_backward", "rmsnorm_backward"])
def test_a_batch_that_splits_the_sums_compiles_nothing_new(name, tmp_path):
    small, large = (sources(saved(name, batch, tmp_path), "sm_80") for batch in (2, 50000))
    assert [file.read_text() for file in small] == [file.read_text() for file in large]
