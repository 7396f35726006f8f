"""The newest NVRTC is chosen, and 12.8, which PyTorch's cu128 builds bring, makes fast code."""

import re

import pytest
from runtime import wheel_nvrtc

from compile import hipdnn_compile, report_of
from compile.test_targets import QUICK


@pytest.mark.parametrize("case", QUICK, ids=str)
def test_nvrtc_12_overlaps_the_wgmmas_of_attention(case, tmp_path):
    library = wheel_nvrtc(12) or pytest.skip("needs NVRTC 12: pip install nvidia-cuda-nvrtc-cu12")
    variables = {"HIPDNN_CACHE_DIR": tmp_path / "cache", "HIPDNN_NVRTC_LIBRARY": library}
    result = hipdnn_compile(case.save(tmp_path), "--target", "sm_90", variables=variables)
    assert report_of(result)[0] == "HOPPER_ENGINE"
    entries = list(tmp_path.glob("cache/hipdnn_hopper_attention_*ward-*"))
    assert entries
    for entry in entries:
        assert (entry / "source.hip").read_text().startswith("// libnvrtc.so.12")
        assert not re.search(r"C75\d\d", (entry / "log").read_text())


def test_the_newest_is_taken_wherever_it_lies(tmp_path):
    """Each is a file that is no library, and so the error names the one that was chosen."""
    variables = {"HIPDNN_CACHE_DIR": tmp_path / "cache"}
    for variable, minor in ("CUDA_HOME", 17), ("CUDA_PATH", 19), ("CONDA_PREFIX", 18):
        (folder := tmp_path / str(minor) / "lib").mkdir(parents=True)
        (folder / "libnvrtc.so.13").touch()
        (folder / f"libnvrtc-builtins.so.13.{minor}").touch()
        variables[variable] = folder.parent
    result = hipdnn_compile(QUICK[0].save(tmp_path), "--target", "sm_80", variables=variables)
    assert f"{tmp_path}/19/lib/libnvrtc.so.13" in result.stderr
