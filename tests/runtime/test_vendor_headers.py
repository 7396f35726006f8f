"""What we declare of the vendors' APIs agrees with their headers.

Each test writes a C++ file of static assertions, one for every function, constant and field.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from runtime import ROOT, cxx


def include_folder(header, how_to_get_it):
    folders = [Path(folder, "nvidia/cu13/include") for folder in sys.path]
    roots = (os.environ.get("ROCM_PATH", "/opt/rocm"), "/usr/local/cuda", "/usr")
    folders += [Path(root, "include") for root in roots]
    for folder in folders:
        if (folder / header).is_file():
            return folder
    pytest.skip(f"needs {header}: {how_to_get_it}")


def same_function(ours, theirs):
    return f"same_function(static_cast<{ours}>(nullptr), &::{theirs})"


def claims_of(api, space, table):
    """The functions, constants and structs that a header of ours declares."""
    functions = re.findall(r"HIPDNN_IMPORT\(\s*(\w+)", api)
    constants = re.findall(r"constexpr int (\w+) =", api)
    structs = re.findall(
        r"^struct (?:alignas\(\d+\) )?((?:CU|hip)\w+) \{(.*?)^\};", api, re.M | re.S
    )
    assert functions
    assert constants
    assert structs
    claims = [same_function(f"decltype({space}::{table}::{name})", name) for name in functions]
    claims += [f"{space}::{name} == int(::{name})" for name in constants]
    for name, body in structs:
        ours = f"{space}::{name}"
        claims.append(f"same_type<{ours}, ::{name}>()")
        for field in re.findall(r"(\w+)(?:\[\d+\])?[,;]", re.sub("//.*", "", body)):
            if not field.startswith("unused"):
                claims.append(f"offsetof({ours}, {field}) == offsetof(::{name}, {field})")
                claims.append(f"sizeof({ours}::{field}) == sizeof(::{name}::{field})")
    return claims


def compiler_claims(prefix, binary):
    calls = {
        "CreateProgram": "Create",
        "CompileProgram": "Compile",
        "DestroyProgram": "Destroy",
        "GetErrorString": "GetErrorString",
        "GetProgramLogSize": "GetSize",
        "GetProgramLog": "GetBytes",
        f"Get{binary}Size": "GetSize",
        f"Get{binary}": "GetBytes",
    }
    claims = [same_function(f"hipdnn::RtcApi::{b}*", prefix + a) for a, b in calls.items()]
    return [*claims, f"{prefix.upper()}_SUCCESS == 0"]


def refuted(ours, header, folder, claims):
    """The compiler's complaints about the claims: nothing if all hold."""
    text = f'{ours}\n#include "same_abi.hpp"\n#include <{header}>\n'
    text += "".join(f'static_assert({claim}, "{claim}");\n' for claim in claims)
    flags = ["-std=c++20", "-fsyntax-only", "-w", f"-I{ROOT / 'lib'}"]
    flags += ["-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"]
    command = [cxx(), *flags, f"-I{Path(__file__).parent}", "-idirafter", folder, "-x", "c++", "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True).stderr


def read(name):
    return (ROOT / "lib/runtime" / name).read_text()


def refuted_for_cuda(api):
    folder = include_folder("cuda.h", "pip install nvidia-cuda-runtime")
    claims = claims_of(api, "hipdnn::cuda", "Driver")
    claims.append("sizeof(hipdnn::TensorMap) == sizeof(CUtensorMap)")
    # The header renames some calls to newer versions with the same signature, in our struct too.
    return refuted(
        f'#include <cuda.h>\n{api}\n#include "runtime/tensor_map.hpp"', "cuda.h", folder, claims
    )


def test_cuda_driver():
    assert refuted_for_cuda(read("cuda_api.hpp")) == ""


def test_a_wrong_declaration_is_caught():
    mistakes = {
        "cuMemAlloc_v2": ("Result(Address*, size_t)", "Result(Address*, unsigned)"),
        "CU_DEVICE_ATTRIBUTE_WARP_SIZE": ("WARP_SIZE = 10", "WARP_SIZE = 11"),
        "CUlaunchAttribute, value": ("alignas(8) unsigned value", "unsigned value"),
    }
    api = read("cuda_api.hpp")
    for right, wrong in mistakes.values():
        api = api.replace(right, wrong)
    complaints = refuted_for_cuda(api)
    assert [name for name in mistakes if name not in complaints] == []


def test_nvrtc():
    folder = include_folder("nvrtc.h", "pip install nvidia-cuda-nvrtc")
    claims = [
        *compiler_claims("nvrtc", "CUBIN"),
        same_function("int (*)(int*, int*)", "nvrtcVersion"),
    ]
    assert refuted(read("compiler.hpp"), "nvrtc.h", folder, claims) == ""


def test_hip_runtime():
    header = "hip/hip_runtime_api.h"
    folder = include_folder(header, "apt install libamdhip64-dev, or set ROCM_PATH")
    api, theirs = read("hip_api.hpp"), (folder / header).read_text()
    claims = claims_of(api, "hipdnn::hip", "Runtime")
    getter = "hipdnn::hip::Runtime::GetDeviceProperties*"
    claims.append(same_function(getter, "hipGetDeviceProperties"))
    if "hipDeviceProp_tR0600" in theirs:  # these headers no longer hold the layout that we ask for
        claims = [claim for claim in claims if "DeviceProp" not in claim]
    assert refuted(api, header, folder, claims) == ""

    markers = dict(re.findall(r"constexpr uintptr_t (\w+) = (\d+)", api))
    macros = re.findall(r"#define (HIP_LAUNCH_PARAM_\w+) \(\(void\s*\*\)0x0(\d)\)", theirs)
    assert markers == dict(macros)


def test_hiprtc():
    folder = include_folder("hip/hiprtc.h", "apt install libamdhip64-dev, or set ROCM_PATH")
    claims = compiler_claims("hiprtc", "Code")
    assert refuted(read("compiler.hpp"), "hip/hiprtc.h", folder, claims) == ""
