"""examples/cpp as a project outside the checkout, with find_package(hipdnn_frontend)."""

import shutil

import hipdnn
import pytest
from compile import tool

from frontend import HERE, run

TAGS = {"wheel": "python-runtime", "prefix": "runtime,devel"}


def installed(layout, root):
    """What to put in CMAKE_PREFIX_PATH. It lies elsewhere than it was configured to."""
    package = hipdnn.library_path().parent
    if layout == "wheel" and (package / "cmake").is_dir():
        return package
    if not (package.parent / "meson-info").is_dir():
        pytest.skip("needs the build folder of an editable install: make")
    options = ["--no-rebuild", "--tags", TAGS[layout], "--destdir", root]
    run("meson", "install", "-C", package.parent, *options)
    return next(root.rglob("include")).parent


@pytest.fixture(scope="module", params=["wheel", pytest.param("prefix", marks=pytest.mark.full)])
def project(request, tmp_path_factory):
    cmake, root = tool("cmake", "apt-get install cmake"), tmp_path_factory.mktemp(request.param)
    prefix = installed(request.param, root / "installed")
    folder = shutil.copytree(HERE.parents[1] / "examples/cpp", root / "project")
    with (folder / "CMakeLists.txt").open("a") as file:  # as hipDNNEP does
        file.write("""
            find_package(hipdnn_data_sdk REQUIRED)
            foreach(target hipdnn_frontend hipdnn_backend hipdnn_data_sdk)
              get_target_property(folder ${target} INTERFACE_INCLUDE_DIRECTORIES)
              if(NOT IS_DIRECTORY "${folder}")
                message(FATAL_ERROR "${target} has no folder of headers")
              endif()
            endforeach()
        """)
    run(cmake, ".", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=folder)
    run(cmake, "--build", ".", cwd=folder)
    return folder


def test_the_examples_give_the_right_numbers(project, device):
    assert run(project / "conv_bias_relu", HIPDNN_DEVICE=device) == "0 2 10 14\n"
    assert f"ran on {device}; 0 of 8192 " in run(project / "attention", HIPDNN_DEVICE=device)
