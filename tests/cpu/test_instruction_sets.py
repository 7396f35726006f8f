"""Each instruction set's kernels, and the wall between them. A plan reads HIPDNN_CPU_ISA."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import hipdnn
import ml_dtypes
import numpy as np
import pytest
from attention import table
from attention.engines import Engine
from attention.table import backward, sized

INSTRUCTION_SETS = ["baseline", "avx2", "avx512"]
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")

DOUBLE = table.EVERYTHING.but(dtype="DOUBLE")
DECODE = table.PLAIN.but(heads=(7, 1, 1), dim=(80, 80))
CONFIGURATIONS = {
    "float": table.FLOAT,
    "double": DOUBLE,
    "half": table.EVERYTHING,
    "bfloat16": table.BIASED.but(bias_type="BOOLEAN", dim=(37, 83)),
    "fp8": table.FP8.but(dim=(48, 20), extras=("amax_s", "amax_o")),
    "decode": DECODE,
    "decode-paged-float": table.PAGED.but(dtype="FLOAT", dim=(64, 19)),
    "float-backward": backward(table.FLOAT),
    "double-backward": backward(DOUBLE, "dbias", "dsink", "dstats"),
    "half-backward": backward(table.EVERYTHING, "dbias"),
}

# Prints a digest of one result's bits, after checking it.
PROGRAM = """
import hashlib, numpy as np, hipdnn
q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 70, 32), np.float32)
o, stats = hipdnn.sdpa(q, k, v, return_stats=True)
dv = hipdnn.sdpa_backward(q, k, v, o, q, stats)[2]
p = np.exp(q.astype(float) @ k.mT / 32**0.5)
p /= p.sum(-1, keepdims=True)
np.testing.assert_allclose(o, p @ v, atol=1e-5)
np.testing.assert_allclose(dv, p.mT @ q, atol=1e-5)
print(hashlib.sha256(o.tobytes() + dv.tobytes()).hexdigest())
"""


def digest_with(isa, *launcher):
    environment = {**os.environ, "HIPDNN_CPU_ISA": isa, "HIPDNN_DEVICE": "cpu"}
    environment.pop("OPENBLAS_CORETYPE", None)  # NumPy must find the emulated processor itself.
    command = [*launcher, sys.executable, "-c", PROGRAM]
    return subprocess.check_output(command, env=environment, text=True, timeout=600)


def processor_has(*flags):
    return set(flags) <= set(Path("/proc/cpuinfo").read_text().split())


def tool(name, package):
    return shutil.which(name) or pytest.skip(f"needs {name}: apt-get install {package}")


def attend(q, k, v):
    """Through a new plan, since hipdnn.sdpa would reuse one made under another setting."""
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    inputs = [graph.tensor_like(x) for x in (q, k, v)]
    o, _ = graph.sdpa(*inputs)
    o.set_output(True)
    return graph.build(hipdnn.Handle("cpu"))(dict(zip(inputs, (q, k, v), strict=True)))[o]


@pytest.fixture(params=INSTRUCTION_SETS)
def _each_instruction_set(request, monkeypatch):
    monkeypatch.setenv("HIPDNN_CPU_ISA", request.param)


@pytest.mark.usefixtures("_each_instruction_set")
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_matches_the_formula(name):
    shapes = [(1, 600), (2, 33)] if "decode" in name else [(3, 50), (67, 131)]
    Engine("CPU_ENGINE", "cpu").check(*(sized(CONFIGURATIONS[name], seq) for seq in shapes))


@pytest.mark.usefixtures("_each_instruction_set")
def test_gpt2_activations_in_float32(gpt2):
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.FLOAT)
    arrays = [gpt2[name].astype(np.float32) for name in "qkv"]
    inputs = [graph.tensor_like(x) for x in arrays]
    o, _ = graph.sdpa(*inputs, causal_mask=True)
    o.set_output(True)
    actual = graph.build(hipdnn.Handle("cpu"))(dict(zip(inputs, arrays, strict=True)))[o]
    assert abs(actual - gpt2["o"]).max() <= 2e-5 * abs(gpt2["o"]).max()


@pytest.mark.usefixtures("_each_instruction_set")
@pytest.mark.parametrize("queries", [1, 17])
def test_every_half_is_read_exactly(queries):
    """With one key, O is V."""
    v = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(1, 64, 1, -1)
    q, k = np.zeros((1, 64, queries, 1), v.dtype), np.zeros((1, 64, 1, 1), v.dtype)
    np.testing.assert_array_equal(attend(q, k, v)[:, :, -1:], v.astype(np.float32))


@pytest.mark.usefixtures("_each_instruction_set")
@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_every_fp8_is_read_exactly(name):
    v = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, f"float8_{name}"))
    zero = np.zeros((1, 1, 1, 1), v.dtype)
    o = attend(zero, zero, v.reshape(1, 1, 1, -1))
    np.testing.assert_array_equal(o.ravel(), v.astype(np.float32))


def test_a_bad_setting_is_an_error(monkeypatch):
    monkeypatch.setenv("HIPDNN_CPU_ISA", "sse9")
    with pytest.raises(hipdnn.HipdnnError, match=r'HIPDNN_CPU_ISA is "sse9".*avx2'):
        attend(*np.ones((3, 1, 1, 2, 2), np.float32))


@x86_only
def test_the_setting_caps_the_instruction_set():
    """Each one sums in an order of its own, so the bits tell which one ran."""
    has_avx2 = processor_has("avx2", "fma", "f16c")
    has_avx512 = processor_has("avx512f", "avx512dq", "avx512bw", "avx512vl")
    baseline, avx2, avx512, default = map(digest_with, [*INSTRUCTION_SETS, ""])
    assert (baseline != avx2, avx2 != avx512) == (has_avx2, has_avx512)
    assert default == avx512


@x86_only
def test_wide_instructions_stay_in_their_own_namespace():
    """The linker keeps one copy of an inline function, which must not be an AVX one."""
    command = [tool("objdump", "binutils"), "-d", "--no-show-raw-insn", hipdnn.library_path()]
    listing = subprocess.check_output(command, text=True)
    parts = re.split(r"^[0-9a-f]+ <(.*)>:$", listing, flags=re.MULTILINE)
    functions = list(zip(parts[1::2], parts[2::2], strict=True))
    users = {  # by the namespaces that may use them, as those are mangled
        "4avx2|6avx512": [name for name, code in functions if re.search(r":\tv(?!err|erw)", code)],
        "6avx512": [name for name, code in functions if re.search(r"%zmm|%k[0-7]", code)],
    }
    for allowed, names in users.items():
        assert names
        assert [name for name in names if not re.search(allowed, name)] == []


@x86_only
@pytest.mark.full
@pytest.mark.parametrize(("processor", "isa"), [("Nehalem", "baseline"), ("Haswell", "avx2")])
def test_an_older_processor_gets_the_kernels_that_it_can_run(processor, isa):
    emulator = tool("qemu-x86_64", "qemu-user"), "-cpu", processor
    assert digest_with("", *emulator) == digest_with(isa, *emulator)
