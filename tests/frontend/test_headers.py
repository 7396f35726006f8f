"""What must compile."""

import re
from pathlib import Path

import hipdnn
import pytest
from compile import tool
from hipdnn import ops
from pages import ROOT

from frontend import STRICT, run


def check_syntax(folder, source, *options):
    (folder / "source.cpp").write_text(source + "\n")
    flags = [*STRICT, *options, f"-I{hipdnn.include_dir()}", "-fsyntax-only"]
    run(tool("g++", "apt-get install g++"), *flags, folder / "source.cpp")


def test_cpp_has_pythons_setters_and_getters(tmp_path):
    """Deriving lets `using` name a member whatever its overloads."""
    lines = ["#include <hipdnn_frontend/attributes/ConvolutionFpropAttributes.hpp>"]
    for operation in ops.OPERATIONS:
        cls = operation.__name__
        names = {name for name in dir(operation) if name.startswith(("set_", "get_"))}
        names -= {"get_unsupported_reason"}  # Upstream's C++ spells it getUnsupportedReason.
        names -= {"set_score_functions"}  # It traces Python. C++ has set_score_program.
        members = "".join(f"using {cls}::{name};" for name in sorted(names))
        lines.append(f"struct Has{cls} : hipdnn_frontend::graph::{cls} {{ {members} }};")
    check_syntax(tmp_path, "\n".join(lines))


def test_the_pages_code_compiles(tmp_path):
    whole, *parts = re.findall(r"```cpp\n(.*?)```", (ROOT / "docs/cpp.md").read_text(), re.S)
    given = "Graph& graph, T q, T k, T v, T x"
    function = f"Error parts({given}) {{ {''.join(parts)} return {{}}; }}"
    check_syntax(tmp_path, f"{whole} using T = std::shared_ptr<TensorAttributes>; {function}")


@pytest.mark.full
def test_cpp20_with_hip_and_nlohmann_json(tmp_path):
    json = pytest.importorskip("nlohmann_json", reason="needs the build requirements: make")
    if not Path("/usr/include/hip/hip_runtime_api.h").exists():
        pytest.skip("needs HIP's headers: apt-get install libamdhip64-dev")
    source = """
        #include <hip/hip_runtime_api.h>
        #include <filesystem>
        #include <hipdnn_frontend.hpp>
        #include <nlohmann/json.hpp>
        using namespace hipdnn_frontend;
        Error use(graph::Graph& graph, hipStream_t stream, nlohmann::json& json,
                  std::vector<std::filesystem::path>& paths) {
          HIPDNN_CHECK_ERROR(setEnginePluginPaths(paths, PluginLoadingMode::ADDITIVE));
          const auto [handle, error] = createHipdnnHandle(stream);
          HIPDNN_CHECK_ERROR(error);
          HIPDNN_CHECK_ERROR(getLoadedEnginePluginPaths(*handle, paths));
          HIPDNN_CHECK_ERROR(graph.serialize(json));
          HIPDNN_CHECK_ERROR(graph.deserialize(json));
          return graph.deserialize(*handle, json);
        }
    """
    options = ["-std=c++20", "-D__HIP_PLATFORM_AMD__", f"-isystem{json.__path__[0]}/include"]
    check_syntax(tmp_path, source, *options)
