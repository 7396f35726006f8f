"""What attention on an NVIDIA GPU costs on the host: compiling, planning and launching."""

from __future__ import annotations

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable

import hipdnn
import torch
from hipdnn import backend
from hipdnn.backend import Attribute, AttributeType, Descriptor, DescriptorType


def inputs(batch: int = 2, length: int = 2048) -> list[torch.Tensor]:
    size = batch, 16, length, 128
    return [torch.randn(size, dtype=torch.bfloat16, device="cuda") for _ in range(3)]


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def seconds_to_queue(call: Callable[[], object]) -> float:
    """In runs too short to fill the stream's queue, which would make the host wait."""
    runs = timeit.repeat(call, setup=torch.cuda.synchronize, number=50, repeat=21)
    return statistics.median(runs) / 50


def first_calls() -> None:
    """Prints the seconds of this process's first forward and backward calls."""
    q, k, v = inputs()
    stats = torch.zeros(*q.shape[:3], 1, device="cuda")
    hipdnn.Handle("cuda")
    print(seconds(lambda: hipdnn.sdpa(q, k, v, causal=True)))
    print(seconds(lambda: hipdnn.sdpa_backward(q, k, v, q, q, stats, causal=True)))


def first_calls_in_new_process(cache: str) -> str:
    # The driver keeps a cache of NVRTC's results too.
    environment = os.environ | {"HIPDNN_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
    output = subprocess.check_output([sys.executable, __file__, "first"], env=environment)
    return "{:.0f} ms forward, {:.0f} ms backward".format(*(1e3 * float(x) for x in output.split()))


def new_shapes() -> float:
    shapes = [inputs(1 + number % 5, 100 + 97 * number) for number in range(21)]
    calls = [functools.partial(hipdnn.sdpa, *arrays, causal=True) for arrays in shapes]
    return statistics.median(map(seconds, calls))


def backend_execute(arrays: list[torch.Tensor]) -> float:
    graph, handle = hipdnn.Graph(io_data_type=hipdnn.DataType.BFLOAT16), hipdnn.Handle("cuda")
    tensors = [graph.tensor_like(array) for array in arrays]
    tensors.append(graph.sdpa(*tensors, causal_mask=True)[0].set_output(True))
    plan = graph.build(handle)
    arrays = [*arrays, torch.empty_like(arrays[0])]
    workspace = torch.empty(plan.workspace_size, dtype=torch.uint8, device="cuda")
    pack = Descriptor(DescriptorType.VARIANT_PACK_DESCRIPTOR)
    pack.set(Attribute.VARIANT_PACK_UNIQUE_IDS, AttributeType.INT64, [t.uid for t in tensors])
    pointers = [array.data_ptr() for array in arrays]
    pack.set(Attribute.VARIANT_PACK_DATA_POINTERS, AttributeType.VOID_PTR, pointers)
    pack.set(Attribute.VARIANT_PACK_WORKSPACE, AttributeType.VOID_PTR, workspace.data_ptr())
    arguments = handle.pointer, plan.descriptor.pointer, pack.finalize().pointer
    execute = functools.partial(backend.lib.hipdnnBackendExecute, *arguments)
    if status := execute():
        raise SystemExit(f"hipdnnBackendExecute gave status {status}")
    return seconds_to_queue(execute)


def main() -> None:
    print("| Host cost | Time |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as cache:
        print(f"| First call, cold cache | {first_calls_in_new_process(cache)} |")
        print(f"| First call, from the disk cache | {first_calls_in_new_process(cache)} |")
    arrays = inputs()
    ours = functools.partial(hipdnn.sdpa, *arrays, causal=True)
    theirs = torch.nn.functional.scaled_dot_product_attention
    ours()
    for name, cost in {
        "`hipdnn.sdpa` on a new batch size and length": new_shapes(),
        "`hipdnn.sdpa`, plan cached": seconds_to_queue(ours),
        "`hipdnnBackendExecute`": backend_execute(arrays),
        "PyTorch's attention": seconds_to_queue(functools.partial(theirs, *arrays, is_causal=True)),
    }.items():
        print(f"| {name} | {1e6 * cost:.1f} us |")


if __name__ == "__main__":
    first_calls() if sys.argv[1:] == ["first"] else main()
