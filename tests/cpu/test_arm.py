"""The CPU engine on 64-bit Arm: cross-compiled in build/arm, and run under qemu."""

import fcntl
import sys

import ml_dtypes
import numpy as np
import pytest
from attention.engines import Engine
from attention.table import sized
from compile import output_of, tool
from operations import draw, nodes
from operations.case import Style
from operations.harness import check, results_of
from operations.test_norms import NORMS
from operations.test_pointwise import MODES
from pages import ROOT

from cpu.test_instruction_sets import CONFIGURATIONS

pytestmark = pytest.mark.full

HERE, BUILD = ROOT / "tests/cpu/arm", ROOT / "build/arm"
PACKAGES = "apt-get install g++-aarch64-linux-gnu qemu-user"


@pytest.fixture(scope="module")
def runner():
    compiler, emulator = (
        tool(name, PACKAGES) for name in ("aarch64-linux-gnu-gcc", "qemu-aarch64")
    )
    program, library = BUILD / "run_graph", BUILD / "lib/libhipdnn_backend.so"
    BUILD.mkdir(parents=True, exist_ok=True)
    with (BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (BUILD / "build.ninja").exists():
            meson = [sys.executable, "-m", "mesonbuild.mesonmain"]
            output_of(*meson, "setup", BUILD, ROOT, "--cross-file", HERE / "cross.ini")
        output_of("ninja", "-C", BUILD, library.relative_to(BUILD))
        flags = [f"-I{ROOT / 'include'}", f"-Wl,-rpath,{library.parent}"]
        output_of(compiler, *flags, HERE / "run_graph.c", library, "-o", program)
    # The oldest processor that has NEON's 64-bit form, and so no later extension.
    return emulator, "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu", program


class EmulatedEngine(Engine):
    """Stands in for `launch.run`. The tensors' memory lies in files."""

    def __init__(self, runner, folder):
        super().__init__("CPU_ENGINE", "cpu")
        self.runner, self.folder = runner, folder

    def call(self, _run, job, times=1):
        graph, tensors = job.make_graph()
        graph.validate()
        (self.folder / "graph").write_bytes(graph.to_binary())
        packed = {role: buffer.pack(buffer.memory) for role, buffer in job.buffers.items()}
        starts = {role: buffer.start * buffer.width // 8 for role, buffer in job.buffers.items()}
        arguments = []
        for role, memory in (packed | job.runtime_scalars).items():
            (self.folder / str(role)).write_bytes(memory.tobytes())
            arguments += [tensors[role].uid, self.folder / str(role), starts.get(role, 0)]

        def run_once():
            output_of(*self.runner, self.folder / "graph", *map(str, arguments))
            return {
                role: buffer.unpack(np.fromfile(self.folder / str(role), np.uint8)[None])
                for role, buffer in job.buffers.items()
            }

        return [run_once() for _ in range(times)]


@pytest.fixture
def engine(runner, tmp_path):
    return EmulatedEngine(runner, tmp_path)


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_attention(engine, name):
    engine.check(sized(CONFIGURATIONS[name], (2, 333) if "decode" in name else (67, 131)))


@pytest.mark.parametrize("seed", range(3))
def test_the_other_operations(engine, seed):
    families = ("matmul", "moe", "moe_backward", "reduction", "resample", "quantize", "dequantize")
    drawn = [getattr(draw, family)(seed) for family in families]
    drawn += [draw.convolution(call, seed) for call in nodes.CONVOLUTIONS]
    drawn += [draw.norm(name, seed) for name in NORMS]
    drawn.append(draw.resample(seed, backward=True))
    check(engine, *(next(iter(cases)) for cases in drawn))


def test_gemms_of_whole_register_tiles(engine):
    check(engine, *(nodes.matmul(Style(name), 50, 70, 90) for name in ("FLOAT", "HALF", "DOUBLE")))


def test_each_pointwise_mode(engine):
    check(engine, *(nodes.pointwise(Style(), mode, [3, 37]) for mode in MODES))


@pytest.mark.parametrize(
    ("name", "dtype"), [("HALF", np.float16), ("FP8_E4M3", ml_dtypes.float8_e4m3fn)]
)
def test_every_value_is_read_and_written_exactly(engine, name, dtype):
    size = np.dtype(dtype).itemsize
    values = np.arange(256**size, dtype=f"u{size}").view(dtype)
    case = nodes.pointwise(Style(name), "NEG", [1, values.size])
    case.values = {tensor.name: values for tensor in [case.graph.nodes[0].in_0]}
    (result,) = results_of(engine, case).values()
    np.testing.assert_array_equal(np.float32(result.ravel()), -np.float32(values))
