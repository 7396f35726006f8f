"""The named suites of `hipdnn bench`. Their cases import PyTorch, so each is imported on use."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .clock_timing import check
from .contest import Contest


class Entry(NamedTuple):
    """A case whose arrays are yet to be made."""

    name: str
    contests: Callable[[], Iterable[Contest]]


def prepare_pytorch(device: str) -> str:
    """Readies PyTorch to be timed on a device, or says why it cannot be."""
    try:
        import torch
    except ImportError:
        return "PyTorch is not installed (pip install torch)"
    if device != "cpu":
        kind, _, index = device.partition(":")
        if not torch.cuda.is_available() or (kind == "hip") != bool(torch.version.hip):
            return f"PyTorch {torch.__version__} cannot use {device} (install a build that can)"
        torch.cuda.set_device(int(index))
        torch.autograd.set_multithreading_enabled(False)
        # Our float32 products are never rounded to TF32.
        torch.backends.cudnn.allow_tf32 = False
    elif (threads := os.environ.get("HIPDNN_NUM_THREADS", "")).isdigit() and int(threads):
        torch.set_num_threads(int(threads))
    else:
        torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.manual_seed(0)
    warnings.simplefilter("ignore", UserWarning)  # PyTorch's reasons for each back end it skips
    return ""


def _entries(cases: Iterable[Any], contests: Callable[[Any], Iterable[Contest]]) -> list[Entry]:
    def name(case: Any) -> str:
        return ", ".join(map(str, case)) if isinstance(case, tuple) else str(case)

    return [Entry(name(case), functools.partial(contests, case)) for case in cases]


def _gpu_attention(shapes: str, backward: bool = False) -> list[Entry]:
    from . import attention_problems as cases

    def contests(shape: cases.Shape) -> Iterator[Contest]:
        problem = cases.Problem(shape)
        yield problem.contest(backward, problem.pytorch_calls(backward))

    return _entries(getattr(cases, shapes), contests)


def _cpu_attention(backward: bool = False) -> list[Entry]:
    from . import cpu_attention as cases

    build = cases.backward if backward else cases.forward
    return _entries(cases.MAIN + cases.OTHER, lambda shape: [build(shape)])


def _cpu_decode() -> list[Entry]:
    from . import cpu_attention as cases

    return _entries(cases.DECODE, lambda sizes: [cases.decode(*sizes)])


def _gpu_contest(case: Any, name: str) -> Contest:
    case.check()
    return Contest(name, case.flop, "TFLOP/s", case.ours, {"PyTorch": case.peer})


def _gpu_matmul() -> list[Entry]:
    from . import gpu_matmul as cases

    return _entries(cases.MAIN, lambda case: [case.contest()])


def _gpu_convolution() -> list[Entry]:
    from . import gpu_convolution as cases

    def contests(layer: cases.Layer) -> Iterator[Contest]:
        for table in cases.PASSES:
            yield _gpu_contest(cases.Case(layer, table), f"{layer}, {table.replace('_', ' ')}")

    return _entries(cases.RESNET_50, contests)


def _cpu_contests(kinds: list[str], pairs_of: Callable[[Any], Any], case: Any) -> Iterator[Contest]:
    for kind, (ours, theirs) in zip(kinds, pairs_of(case), strict=True):
        name = f"{case}, {kind[0].lower()}{kind[1:]}"
        check(ours(), theirs(), name)
        yield Contest(name, case.flop, "GFLOP/s", ours, {"PyTorch": theirs})


def _cpu_matmul() -> list[Entry]:
    from . import cpu_products as cases

    contests = functools.partial(_cpu_contests, cases.MATMUL_KINDS, cases.matmul_pairs)
    return _entries(cases.MATMULS, contests)


def _cpu_convolution() -> list[Entry]:
    from . import cpu_products as cases

    contests = functools.partial(_cpu_contests, cases.CONVOLUTION_KINDS, cases.convolution_pairs)
    return _entries(cases.RESNET, contests)


def _norms(shapes: str) -> list[Entry]:
    from . import norms as cases

    return _entries(getattr(cases, shapes), lambda case: [case.contest()])


# For the CPU, and for a GPU.
SUITES: dict[str, tuple[Callable[[], list[Entry]], Callable[[], list[Entry]]]] = {
    "attention": (_cpu_attention, lambda: _gpu_attention("GRID")),
    "attention-backward": (
        lambda: _cpu_attention(backward=True),
        lambda: _gpu_attention("GRID", backward=True),
    ),
    "decode": (_cpu_decode, lambda: _gpu_attention("DECODE")),
    "matmul": (_cpu_matmul, _gpu_matmul),
    "convolution": (_cpu_convolution, _gpu_convolution),
    "norms": (lambda: _norms("CPU_CASES"), lambda: _norms("GPU_CASES")),
}


def entries_of(suite: str, device: str) -> list[Entry]:
    on_the_cpu, on_a_gpu = SUITES[suite]
    return on_the_cpu() if device == "cpu" else on_a_gpu()
