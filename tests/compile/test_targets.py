"""The kernels compile for every target, use its matrix units, and do not spill."""

import itertools
import os
import re
from pathlib import Path

import pytest

from compile import Attention, Product, hipdnn_compile, output_of, report_of, tool

QUICK = [Attention("forward", "BFLOAT16", 128), Attention("backward", "HALF", 64)]
GRID = [
    (direction, dtype, head_dim, causal)
    for direction, head_dim in itertools.product(("forward", "backward"), (64, 128))
    for dtype, causal in (("HALF", head_dim == 64), ("BFLOAT16", head_dim == 128))
]
DEFAULTS = [
    pytest.param(case, id=str(case), marks=() if case in QUICK else pytest.mark.full)
    for case in (*itertools.starmap(Attention, GRID), Attention(causal=False, queries=1))
]
OTHER_PRODUCTS = [
    *map(Product, ("conv_dgrad", "conv_wgrad", "matmul", "moe", "moe_backward")),
    Product("conv_fprop", layout="packed"),
    Product("matmul", rows=16),
]
PRODUCTS = [
    pytest.param(Product("conv_fprop"), id="conv_fprop"),
    *(pytest.param(case, id=str(case), marks=pytest.mark.full) for case in OTHER_PRODUCTS),
]
AMD_INSTRUCTIONS = {
    "gfx90a": "v_mfma",
    "gfx942": "v_mfma",
    "gfx950": "v_mfma",
    "gfx1100": "v_wmma",
    "gfx1201": "v_wmma",
}
LLVM = "apt install clang-22 lld-22 llvm-22"


def through_nvrtc(case, target, folder):
    """The engine, and the machine code and compiler logs of its kernels, none of which spills."""
    nvdisasm = tool("nvdisasm", "pip install nvidia-cuda-nvdisasm")
    cache = folder / "cache"
    arguments = (case.save(folder), "--target", target)
    engine, kernels = report_of(hipdnn_compile(*arguments, variables={"HIPDNN_CACHE_DIR": cache}))
    assert [name for name, row in kernels.items() if row["spill bytes"]] == []
    code = "".join(output_of(nvdisasm, "-c", binary) for binary in cache.glob("*/binary"))
    return engine, code, "".join(log.read_text() for log in cache.glob("*/log"))


def through_clang(case, target, folder):
    """The machine code of the kernels for an AMD GPU, none of which spills."""
    clang = [tool("clang++-22", LLVM), "-x", "hip", f"--offload-arch={target}", "-O3", "-std=c++17"]
    clang += ["--offload-device-only", "--no-gpu-bundle-output", "-nogpuinc", "-nogpulib"]
    result = hipdnn_compile(case.save(folder), "--target", target, "--source", folder / "out")
    assert result.returncode == 0, result.stderr
    code = ""
    for source in (folder / "out").iterdir():
        binary = folder / "kernel.co"
        output_of(*clang, source, "-o", binary)
        code += output_of(tool("llvm-objdump-22", LLVM), "-d", binary)
        notes = output_of(tool("llvm-readelf-22", LLVM), "--notes", binary)
        assert set(re.findall(r"vgpr_spill_count: (\d+)", notes)) == {"0"}, source.name
    return code


@pytest.mark.parametrize("case", DEFAULTS)
def test_hopper(case, tmp_path):
    engine, code, log = through_nvrtc(case, "sm_90", tmp_path)
    assert engine == "HOPPER_ENGINE"
    assert "HGMMA" in code
    assert "UTMALDG" in code
    assert not re.search(r"C75\d\d", log), "ptxas serialised wgmma, or ignored setmaxnreg"


@pytest.mark.parametrize("case", DEFAULTS + PRODUCTS)
@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_120"])
def test_nvidia(target, case, tmp_path):
    engine, code, _ = through_nvrtc(case, target, tmp_path)
    assert engine == "GPU_ENGINE"
    assert "HMMA" in code


@pytest.mark.parametrize("case", DEFAULTS + PRODUCTS)
@pytest.mark.parametrize("target", AMD_INSTRUCTIONS)
def test_amd_sources_through_clang(target, case, tmp_path):
    assert AMD_INSTRUCTIONS[target] in through_clang(case, target, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("case", QUICK, ids=str)
@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100", "gfx1201"])
def test_amd_through_hiprtc(target, case, tmp_path):
    libraries = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib")
    if not list(libraries.glob("libhiprtc.so*")):
        pytest.skip("needs hipRTC: install conda-forge's hip-runtime-amd, and set ROCM_PATH")
    # conda-forge's build needs the libstdc++ beside it, which is newer than some systems'.
    variables = {"HIPDNN_CACHE_DIR": tmp_path / "cache", "LD_LIBRARY_PATH": libraries}
    result = hipdnn_compile(case.save(tmp_path), "--target", target, variables=variables)
    _, kernels = report_of(result)

    code = ""
    for name, row in kernels.items():
        # A second reader of the code objects agrees with the table.
        binaries = list(tmp_path.glob(f"cache/{name.partition('-')[0]}-*/binary"))
        notes = output_of(tool("llvm-readelf-22", LLVM), "--notes", *binaries)
        assert f"vgpr_count: {row['registers']}\n" in re.sub(" +", " ", notes)
        assert f"vgpr_spill_count: {row['spill bytes'] // 4}\n" in notes
        code += output_of(tool("llvm-objdump-22", LLVM), "-d", *binaries)
    assert AMD_INSTRUCTIONS[target] in code
