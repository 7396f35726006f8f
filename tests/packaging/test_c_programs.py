"""C programs, built outside the checkout against what `meson install` makes of this build."""

import itertools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import hipdnn
import pytest
from compile import tool
from pages import ROOT

# hipcc would otherwise look for nvcc, and for a GPU.
ENVIRONMENT = {"HIP_PLATFORM": "amd", "HCC_AMDGPU_TARGET": "gfx90a", "HIPDNN_DEVICE": "cpu"}
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic-errors"]
TAGS = {"prefix": "runtime,devel", "wheel": "python-runtime"}
UPSTREAM_HEADERS = """
    hipdnn_backend.h hipdnn_backend_export.h HipdnnStatus.h HipdnnDataType.h HipdnnConvolutionMode.h
    HipdnnMoeGroupedMatmulMode.h HipdnnPaddingMode.h HipdnnReduceTensorOp.h HipdnnResampleMode.h
    HipdnnBackendAttributeName.h HipdnnBackendAttributeType.h HipdnnBackendBehaviorNote.h
    HipdnnBackendCallbackTypes.h HipdnnBackendDescriptorType.h HipdnnBackendHeuristicType.h
    HipdnnBackendLimits.h HipdnnBackendPluginLoadingMode.h HipdnnBackendPluginUnloadingMode.h
    HipdnnPointwiseMode.h HipdnnNormFwdPhase.h HipdnnDiagonalAlignment.h HipdnnOperationType.h
    HipdnnAttentionImplementation.h HipdnnBackendFlatbufferData.h hipdnn_plugin_sdk/PluginApi.h
    hipdnn_plugin_sdk/EnginePluginApi.h hipdnn_plugin_sdk/PluginApiDataTypes.h
"""


def run(program, *arguments, cwd=None, source=None, **variables):
    found = program if isinstance(program, Path) else tool(program, f"apt-get install {program}")
    environment = os.environ | ENVIRONMENT | variables
    # It may name a bare runtime, for the hipRTC tests. hipcc finds its own ROCm without it.
    environment.pop("ROCM_PATH", None)
    result = subprocess.run(
        [found, *arguments], cwd=cwd, env=environment, input=source, text=True, capture_output=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Installed(NamedTuple):
    library_dir: Path
    include_dir: Path
    cmake_prefix: Path

    def pkg_config(self, *options):
        folder = str(self.library_dir / "pkgconfig")
        return shlex.split(run("pkg-config", *options, "hipdnn_backend", PKG_CONFIG_PATH=folder))


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    """Each lies elsewhere than it was configured to, so it must be relocatable."""
    build = hipdnn.library_path().parents[1]
    if not (build / "meson-info").is_dir():
        pytest.skip("needs the build folder of an editable install: make")
    installed = {}
    for layout, tags in TAGS.items():
        root = tmp_path_factory.mktemp(layout)
        run("meson", "install", "-C", build, "--no-rebuild", "--tags", tags, "--destdir", root)
        (library,) = root.rglob("libhipdnn_backend.so")
        (header,) = root.rglob("hipdnn_backend.h")
        prefix = Path(os.path.commonpath([library, header]))
        installed[layout] = Installed(library.parent, header.parent, prefix)
    return installed


def build_with_cmake(tree, compiler, examples):
    options = [f"-DCMAKE_PREFIX_PATH={tree.cmake_prefix}", f"-DCMAKE_C_COMPILER={compiler}"]
    run("cmake", ".", *options, cwd=examples)
    run("cmake", "--build", ".", cwd=examples)
    return {}


def build_with_pkg_config(tree, compiler, examples):
    headers, everything = tree.pkg_config("--cflags"), tree.pkg_config("--cflags", "--libs")
    for arguments in [
        ["attention.c", *everything, "-lm", "-o", "attention"],
        ["convolution.c", *everything, "-lm", "-o", "convolution"],
        ["plugin/run_cumsum.c", *everything, "-o", "run_cumsum"],
        ["-shared", "-fPIC", "plugin/cumsum_plugin.c", *headers, "-o", "libcumsum_plugin.so"],
    ]:
        run(compiler, "-std=c11", "-Wall", "-Werror", *arguments, cwd=examples)
    is_in_a_prefix = tree.cmake_prefix != tree.library_dir
    return {"LD_LIBRARY_PATH": str(tree.library_dir)} if is_in_a_prefix else {}


def builds():
    """Half of them have every pair of choices; the others are left to the full run."""
    choices = TAGS, [build_with_cmake, build_with_pkg_config], ["gcc", "hipcc"]
    for numbered in itertools.product(*map(enumerate, choices)):
        places, values = zip(*numbered, strict=True)
        yield pytest.param(*values, marks=[pytest.mark.full] * (sum(places) % 2))


@pytest.mark.parametrize(("layout", "build", "compiler"), list(builds()))
def test_the_examples_build_and_run(trees, tmp_path, layout, build, compiler):
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    tool(compiler, f"apt-get install {compiler}")
    variables = build(trees[layout], compiler, examples)
    assert "ran on cpu" in run(examples / "attention", tmp_path / "graph", **variables)
    assert "ran on cpu" in run(examples / "convolution", **variables)
    output = run(examples / "run_cumsum", examples / "libcumsum_plugin.so", **variables)
    assert "CUMSUM_ENGINE, of cumsum_plugin 1.0.0" in output
    assert output.endswith("1 3 6 10\n10 30 60 100\n")


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_the_convolution_example_needs_only_the_package(on_gpu, request, tmp_path):
    device = request.getfixturevalue("gpu_device") if on_gpu else "cpu"
    source, library = shutil.copy(ROOT / "examples/convolution.c", tmp_path), hipdnn.library_path()
    flags = [f"-I{hipdnn.include_dir()}", library, f"-Wl,-rpath,{library.parent}", "-lm"]
    run("gcc", "-std=c11", *STRICT, source, *flags, "-o", tmp_path / "convolution")
    assert f"ran on {device};" in run(tmp_path / "convolution", HIPDNN_DEVICE=device)


def test_the_prefix_has_upstreams_folders(trees):
    tree = trees["prefix"]
    assert tree.include_dir == tree.cmake_prefix / "include/hipdnn/backend"
    assert tree.pkg_config("--modversion") == [hipdnn.__version__]
    assert list(tree.cmake_prefix.rglob("*.py")) == []


@pytest.mark.parametrize("layout", TAGS)
def test_each_of_upstreams_headers_stands_alone(trees, layout):
    headers = [trees[layout].include_dir / name for name in UPSTREAM_HEADERS.split()]
    run("gcc", "-std=c11", *STRICT, "-fsyntax-only", "-xc", *headers)


@pytest.mark.parametrize("language", [["-xc", "-std=c11"], ["-xc++", "-std=c++17"]], ids=str)
@pytest.mark.parametrize("hip", ["without", "before", "after"])
def test_the_headers_compile_alone_and_with_hips(language, hip):
    headers = ["hipdnn_backend.h", "hipdnn_ext.h", "hipdnn_helpers.h", "hipdnn_plugin.h"]
    if hip != "without":
        if not Path("/usr/include/hip/hip_runtime_api.h").exists():
            pytest.skip("needs HIP's headers: apt-get install libamdhip64-dev")
        headers.insert(0 if hip == "before" else len(headers), "hip/hip_runtime_api.h")
    source = "".join(f"#include <{header}>\n" for header in headers)
    source += """
        hipdnnStatus_t use(hipdnnHandle_t handle, hipStream_t stream) {
          hipdnnSetEnginePluginPaths_ext(0, NULL, HIPDNN_DEFAULT_PLUGIN_LOADING_MODE);
          hipdnnSetPluginUnloadMode_ext(HIPDNN_DEFAULT_PLUGIN_UNLOADING_MODE);
          return hipdnnSetStream(handle, stream);
        }
    """
    flags = [*language, *STRICT, "-D__HIP_PLATFORM_AMD__", f"-I{hipdnn.include_dir()}"]
    run("gcc", *flags, "-fsyntax-only", "-", source=source)


def test_the_example_plugin_from_python(tmp_path):
    folder, plugin = ROOT / "examples/plugin", tmp_path / "libcumsum_plugin.so"
    flags = ["-shared", "-fPIC", f"-I{hipdnn.include_dir()}", "-o", plugin]
    run("gcc", folder / "cumsum_plugin.c", *flags)
    output = run(Path(sys.executable), folder / "run_cumsum.py", plugin.name, cwd=tmp_path)
    assert "engine_name='CUMSUM_ENGINE', plugin_name='cumsum_plugin'" in output
    assert output.endswith("[[10.  9.  7.  4.]\n [26. 21. 15.  8.]]\n")
