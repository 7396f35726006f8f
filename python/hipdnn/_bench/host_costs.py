"""What a call on a GPU costs the host: compiling, planning and launching."""

from __future__ import annotations

import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional

import hipdnn
import hipdnn.torch
from hipdnn import backend
from hipdnn.backend import Attribute, AttributeType, Descriptor, DescriptorType

from .contest import Entry, Figure, Options
from .gpu_timers import seconds_to_queue
from .host_timers import seconds
from .tensors import handle_for


def normal(*dims: int) -> torch.Tensor:
    return torch.randn(dims, dtype=torch.bfloat16, device="cuda")


def inputs(batch: int = 2, length: int = 2048) -> list[torch.Tensor]:
    return [normal(batch, 16, length, 128) for _ in range(3)]


def print_first_calls() -> None:
    """Prints the seconds of this process's first forward and backward calls."""
    q, k, v = inputs()
    stats = torch.zeros(*q.shape[:3], 1, device=q.device)
    handle_for(q)
    print(seconds(lambda: hipdnn.sdpa(q, k, v, causal=True)))
    print(seconds(lambda: hipdnn.sdpa_backward(q, k, v, q, q, stats, causal=True)))


def first_calls() -> Iterator[Figure]:
    command = [sys.executable, "-m", __name__, str(torch.cuda.current_device())]
    with tempfile.TemporaryDirectory() as cache:
        # The driver keeps a cache of NVRTC's results too.
        environment = os.environ | {"HIPDNN_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        for state in ("cold cache", "from the disk cache"):
            times = subprocess.check_output(command, env=environment).split()
            for direction, time in zip(("forward", "backward"), times, strict=True):
                yield Figure(f"first call, {state}, {direction}", 1e3 * float(time), "ms")


def new_shapes() -> float:
    shapes = [inputs(1 + number % 5, 100 + 97 * number) for number in range(21)]
    calls = [functools.partial(hipdnn.sdpa, *arrays, causal=True) for arrays in shapes]
    return statistics.median(map(seconds, calls))


def backend_execute(arrays: list[torch.Tensor]) -> float:
    graph, handle = hipdnn.Graph(io_data_type=hipdnn.DataType.BFLOAT16), handle_for(arrays[0])
    q, k, v = tensors = [graph.tensor_like(array) for array in arrays]
    tensors.append(graph.sdpa(q, k, v, causal_mask=True)[0].set_output(True))
    plan = graph.build(handle)
    arrays = [*arrays, torch.empty_like(arrays[0])]
    workspace = torch.empty(plan.workspace_size, dtype=torch.uint8, device=arrays[0].device)
    pack = Descriptor(DescriptorType.VARIANT_PACK_DESCRIPTOR)
    pack.set(Attribute.VARIANT_PACK_UNIQUE_IDS, AttributeType.INT64, [t.uid for t in tensors])
    pointers = [array.data_ptr() for array in arrays]
    pack.set(Attribute.VARIANT_PACK_DATA_POINTERS, AttributeType.VOID_PTR, pointers)
    pack.set(Attribute.VARIANT_PACK_WORKSPACE, AttributeType.VOID_PTR, workspace.data_ptr())
    arguments = handle.pointer, plan.descriptor.pointer, pack.finalize().pointer
    execute = functools.partial(backend.lib.hipdnnBackendExecute, *arguments)
    backend.check(execute())
    return seconds_to_queue(execute)


def attention_calls() -> Iterator[Figure]:
    arrays = inputs()
    ours = functools.partial(hipdnn.sdpa, *arrays, causal=True)
    theirs = functools.partial(functional.scaled_dot_product_attention, *arrays, is_causal=True)
    ours()
    yield Figure("hipdnn.sdpa, on a new batch size and length", 1e6 * new_shapes(), "us")
    yield Figure("hipdnn.sdpa, plan cached", 1e6 * seconds_to_queue(ours), "us")
    yield Figure("hipdnnBackendExecute", 1e6 * backend_execute(arrays), "us")
    yield Figure("PyTorch's attention", 1e6 * seconds_to_queue(theirs), "us")


def small_calls() -> dict[str, tuple[Any, ...]]:
    """The arguments of each function, so small that the GPU keeps up with the host."""
    qkv = [normal(2, 16, 256, 128) for _ in range(3)]
    rows, scale = normal(64, 256), normal(256)
    images, filters = (
        normal(*dims).to(memory_format=torch.channels_last)
        for dims in [(2, 64, 8, 8), (64, 64, 3, 3)]
    )
    return {
        "scaled_dot_product_attention": (*qkv, None, 0.0, True),
        "linear": (rows, normal(256, 256), scale),
        "layer_norm": (rows, (256,), scale, normal(256)),
        "rms_norm": (rows, (256,), scale),
        "conv2d": (images, filters),
        "max_pool2d": (images, 2),
    }


def pytorch_calls() -> Iterator[Figure]:
    for name, (first, *others) in small_calls().items():
        for library, module in ("hipdnn", hipdnn.torch), ("PyTorch", functional):
            for grad in (False, True):
                leaf = first.detach().requires_grad_(grad)
                call = functools.partial(getattr(module, name), leaf, *others)
                yield _cell(name, library, grad, seconds_to_queue(call))


def intercepted_calls() -> Iterator[Figure]:
    first, *others = small_calls()["scaled_dot_product_attention"]
    for grad in (False, True):
        leaf = first.detach().requires_grad_(grad)
        call = functools.partial(functional.scaled_dot_product_attention, leaf, *others)
        with hipdnn.torch.enable():
            seconds = seconds_to_queue(call)
        yield _cell("scaled_dot_product_attention, under enable()", "hipdnn", grad, seconds)


def _cell(name: str, library: str, grad: bool, seconds: float) -> Figure:
    return Figure(name, 1e6 * seconds, "us", f"{library}{', autograd' * grad}")


def host_costs(options: Options) -> list[Entry]:
    return [
        Entry("first calls", first_calls),
        Entry("attention calls", attention_calls),
        Entry("hipdnn.torch calls", pytorch_calls),
        Entry("calls under enable()", intercepted_calls),
    ]


if __name__ == "__main__":
    torch.cuda.set_device(int(sys.argv[1]))
    print_first_calls()
