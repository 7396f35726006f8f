"""Fits the cost model that chooses the tiles of Hopper's GEMMs.

    python tools/gemm_cost_model.py measure > tools/gemm_timings.csv     on an H100, with PyTorch
    python tools/gemm_cost_model.py fit BUILD_FOLDER                     anywhere, with SciPy

`fit` compiles the library's own model. It prints the constants for `CostModel`, which is in
lib/engines/hopper/gemm/tiles.cpp, and how much slower than the best its choices are.
"""

import csv
import ctypes
import itertools
import json
import math
import random
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

TIMINGS = Path(__file__).with_name("gemm_timings.csv")
# The rows and columns of the tiles that plans compile, by their values of the knob `tile`. The next
# two values add multicast, and NARROW more takes 32 columns off.
TILES = {
    1: (128, 256),
    7: (128, 128),
    13: (192, 128),
    16: (64, 128),
    22: (128, 64),
    25: (128, 192),
    28: (192, 192),
    31: (64, 192),
    34: (64, 64),
}
NARROW = 36
SPLITS = 1, 2, 3, 5, 7, 11, 16, 22, 33, 66, 132
DIRECT_TILE = 25  # It has no registers for any other epilogue, nor for a narrow width.
# The operations after the matmul, and ResultAccess's `bytes` and `instructions` for them.
EPILOGUES = {"none": (2, 1), "bias": (2, 2), "gelu": (2, 30), "residual": (4, 3)}


class Problem(NamedTuple):
    """A linear layer, or its weight's gradient, in bfloat16 or else TF32."""

    m: int
    n: int
    k: int
    is_gradient: int = 0
    epilogue: str = "none"
    tf32: int = 0


def problems() -> Iterator[Problem]:
    layers = (768, 768), (3072, 768), (768, 3072), (2048, 2048), (8192, 2048), (2048, 8192)
    for m, (n, k) in itertools.product((32, 128, 256, 512, 1024, 2048), layers):
        yield Problem(m, n, k)
    for m, (n, k) in itertools.product((4096, 12608), [*layers[:3], (384, 384)]):
        yield Problem(m, n, k)
    for k, (m, n) in itertools.product((2048, 8192), [*layers[:3], (1024, 4096), (384, 1536)]):
        yield Problem(m, n, k, is_gradient=1)
    for m, (n, k) in itertools.product((128, 512, 2048, 8192), layers[:3]):
        yield Problem(m, n, k, epilogue="gelu" if n > k else "residual")
    yield from (Problem(50176, 384, 96, 0, "gelu"), Problem(50176, 96, 384, 0, "residual"))
    for m, k in (12544, 384), (50176, 192), (200704, 96):
        yield from (Problem(m, 4 * k, k, 0, "gelu"), Problem(m, k, 4 * k, 0, "residual"))
    rng = random.Random(0)
    widths = 128, 192, 320, 384, 512, 640, 768, 1000, 1024, 1152, 1280, 2048, 3072, 4096
    for tf32 in [0] * 70 + [1] * 40:
        m, n, k = round(64 * 600 ** rng.random()), rng.choice(widths), rng.choice(widths)
        yield Problem(m, n, k, 0, "bias", tf32)
    for _ in range(30):  # As in convolutions of 1 x 1, which memory bounds.
        m, n, k = round(8000 * 20 ** rng.random()), *(8 * rng.randrange(9, 64) for _ in range(2))
        yield Problem(m, n, k // 2 // 8 * 8)
    for _ in range(40):
        m, n, k = rng.choice(widths[:9]), rng.choice(widths), 8 * round(100 * 120 ** rng.random())
        yield Problem(m, n, k, is_gradient=1)
    for m, n, k in itertools.product((64, 128), (64, 256, 576), (25088, 200704)):
        yield Problem(m, n, k, is_gradient=1)


def candidates(problem: Problem) -> Iterator[tuple[float, int, int]]:
    """The microseconds that the tensor cores alone need, and the knobs `tile` and `splits`."""
    elements = problem.m * problem.n
    for tile, narrow, multicast, splits in itertools.product(TILES, (0, 1), range(3), SPLITS):
        if tile == DIRECT_TILE and (narrow or problem.epilogue not in ("none", "bias")):
            continue
        if narrow and (problem.is_gradient or splits > 3):
            continue
        may_split = elements * splits <= 5e6 and problem.k >= 384 * splits
        may_multicast = elements * splits >= 2**20 and (splits == 1 or problem.is_gradient)
        if (splits == 1 or may_split) and (not multicast or may_multicast):
            rows, columns = TILES[tile][0], TILES[tile][1] - 32 * narrow
            tiles = math.ceil(problem.m / rows) * math.ceil(problem.n / columns) * splits
            steps = math.ceil(tiles / 132) * problem.k / splits / (64 >> problem.tf32)
            yield steps * rows * columns / 32 / 1755, tile + NARROW * narrow + multicast, splits


def timer(problem: Problem) -> Callable[[int, int], float]:
    """Gives the microseconds of a call, among several in a CUDA graph that have cold weights."""
    import hipdnn
    import torch
    from hipdnn import DataType, PointwiseMode

    def normal(*dims: int) -> Any:
        return torch.randn(dims, dtype=torch.float32 if tf32 else torch.bfloat16, device="cuda")

    m, n, k, is_gradient, epilogue, tf32 = problem
    calls = 8 if m * n * k < 5e9 else 4
    a = normal(k, m).T if is_gradient else normal(m, k)
    weights = normal(calls, k, n) if is_gradient else normal(calls, n, k).mT
    addends = {"none": [], "residual": [normal(1, n), normal(m, n)]}.get(epilogue, [normal(1, n)])

    graph = hipdnn.Graph(intermediate_data_type=DataType.FLOAT)
    arrays = {graph.tensor_like(each): each for each in (a, weights[0], *addends)}
    left, right, *others = arrays
    result = graph.matmul(left, right)
    for other in others:
        result = graph.pointwise(result, other, mode=PointwiseMode.ADD)
    if epilogue == "gelu":
        result = graph.pointwise(result, mode=PointwiseMode.GELU_FWD)
    arrays[result.set_output(True).set_data_type(left.get_data_type())] = normal(m, n)
    handle, stream, evictor = hipdnn.Handle("cuda"), torch.cuda.Stream(), normal(2**25)
    handle.set_stream(stream.cuda_stream)
    torch.cuda.synchronize()

    def time(tile: int, splits: int) -> float:
        plan = graph.build(handle, knobs={"tile": tile, "splits": splits, "tf32": tf32})
        with torch.cuda.stream(stream):
            workspace = torch.empty(plan.workspace_size, dtype=torch.uint8, device="cuda")
            captured = torch.cuda.CUDAGraph()
            captured.capture_begin()
            for b in weights:
                plan.prepare(arrays | {right: b}, workspace.data_ptr())()
            captured.capture_end()
            rounds = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(2)]
            for start, end in rounds:
                evictor.max()
                start.record()
                captured.replay()
                end.record()
        stream.synchronize()
        return 1000 * min(float(start.elapsed_time(end)) for start, end in rounds) / calls

    return time


def measure() -> None:
    print(*Problem._fields, "tile", "splits", "microseconds", sep=",")
    for problem in problems():
        time, best = timer(problem), math.inf
        for least, *knobs in sorted(candidates(problem)):
            if least + 2 > 1.05 * best:  # With its launch, it cannot come near the best.
                break
            best = min(best, microseconds := time(*knobs))
            print(*problem, *knobs, f"{microseconds:.2f}", sep=",", flush=True)


MODEL = """
#include "engines/hopper/gemm/tiles.cpp"
using namespace hipdnn;
using namespace hipdnn::hopper;
#pragma GCC visibility push(default)
extern "C" int read_constants(CostModel* model) { *model = {}; return sizeof *model / 8; }
extern "C" void predict(const CostModel* model, const int (*rows)[8], int count, double* cycles) {
  for (int i = 0; i < count; ++i) {
    const auto [m, n, k, bytes, instructions, tf32, tile, splits] = rows[i];
    const DataType type = tf32 ? DataType::FLOAT : DataType::BFLOAT16;
    GemmFormat format{type, type, true, true};
    format.results.bytes = bytes << tf32;
    format.results.instructions = instructions;
    const GemmTile its = kPlainTiles[(tile - 1) % 36 / 3];
    const int width = its.block_n - (tile > 36 ? 32 : 0);
    const Candidate candidate{its, kMulticasts[(tile - 1) % 3], splits, width};
    const GemmShape shape{.gemms = 1, .rows = m, .columns = n, .steps = ceil_div(k, 64 >> tf32),
                          .splits_lines = k % (64 >> tf32) != 0};
    cycles[i] = model->cycles(shape, format, candidate, {.multiprocessors = 132});
  }
}
"""


def compiled_model(build: Path) -> ctypes.CDLL:
    commands = json.loads((build / "compile_commands.json").read_text())
    command = next(
        each["command"] for each in commands if "engines_hopper_gemm.cpp" in each["file"]
    )
    flags = [flag for flag in shlex.split(command) if flag.startswith(("-I", "-std"))]
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/model.so"
        compiler = ["c++", *flags, "-shared", "-fPIC", "-o", library, "-xc++", "-"]
        subprocess.run(compiler, input=MODEL, text=True, cwd=build, check=True)
        return ctypes.CDLL(library)


def fit(build: Path) -> None:
    from scipy.optimize import least_squares

    with TIMINGS.open() as file:
        _, *rows = csv.reader(file)
    inputs = np.array([[*row[:3], *EPILOGUES[row[4]], *row[5:8]] for row in rows]).astype(np.intc)
    times = np.array([float(row[-1]) for row in rows])
    _, problem = np.unique([",".join(row[:6]) for row in rows], return_inverse=True)
    groups = [np.flatnonzero(problem == each) for each in range(problem.max() + 1)]
    # Only the order of a problem's quickest candidates matters.
    best = np.array([times[group].min() for group in groups])
    weights = (best[problem] / times) ** 3

    model, present = compiled_model(build), np.zeros(64)
    present = present[: model.read_constants(present.ctypes)]

    def predict(constants: Any) -> Any:
        cycles = np.empty(len(rows))
        model.predict(constants.ctypes, inputs.ctypes, len(rows), cycles.ctypes)
        return cycles

    def residuals(logs: Any) -> Any:
        predicted = predict(present * np.exp(logs)) / 1755 + 1.7  # with the launch
        errors = np.log(predicted / times)
        shared = np.bincount(problem, errors * weights**2) / np.bincount(problem, weights**2)
        # What the model's choice loses, if it is unsure among those within a few percent.
        chances = (best[problem] / predicted) ** 60
        losses = np.bincount(problem, chances * times) / np.bincount(problem, chances) / best
        misfits = (errors - 0.8 * shared[problem]) * weights
        return np.concatenate([misfits, 16 * np.log(losses), 1.5 * logs])

    fitted = present * np.exp(least_squares(residuals, 0 * present).x)
    for name, constants in ("present", present), ("fitted", fitted):
        cycles = predict(constants)
        losses = [times[each][cycles[each].argmin()] / times[each].min() for each in groups]
        print(f"{name}:", ", ".join(f"{float(f'{constant:.3g}'):g}" for constant in constants))
        mean = math.prod(losses) ** (1 / len(losses))
        print(
            f"  takes {mean:.3f} times as long as the best choice, and at worst {max(losses):.3f}"
        )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["measure"]:
            measure()
        case ["fit", folder]:
            fit(Path(folder))
        case _:
            sys.exit(__doc__)
