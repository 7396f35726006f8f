"""`hipdnn.torch` on an NVIDIA GPU: a Llama block's training step, and each call's host time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import hipdnn.torch
import torch
from gpu_host_costs import seconds_to_queue
from hipdnn._bench.contest import Call, Contest, Timer, largest_error, require_right
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

# Llama 3 8B's block.
WIDTH, HEADS, KV_HEADS, HEAD_DIM, HIDDEN = 4096, 32, 8, 128, 14336
BATCHES_AND_LENGTHS = [(4, 2048), (2, 8192), (1, 16384)]
PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
WARM_UP_ROUNDS = 3

Attention = Callable[..., torch.Tensor]


def normal(*dims: int) -> torch.Tensor:
    return torch.randn(dims, dtype=torch.bfloat16, device="cuda")


class LlamaBlock(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        place = {"dtype": torch.bfloat16, "device": "cuda"}
        linear = functools.partial(torch.nn.Linear, bias=False, **place)
        self.norms = torch.nn.ModuleList(torch.nn.RMSNorm(WIDTH, **place) for _ in range(2))
        self.qkv = torch.nn.ModuleList(
            linear(WIDTH, heads * HEAD_DIM) for heads in (HEADS, KV_HEADS, KV_HEADS)
        )
        self.out, self.down = linear(HEADS * HEAD_DIM, WIDTH), linear(HIDDEN, WIDTH)
        self.gate, self.up = linear(WIDTH, HIDDEN), linear(WIDTH, HIDDEN)

    def forward(self, x: torch.Tensor, angles: torch.Tensor, attention: Attention) -> torch.Tensor:
        def rotated(t: torch.Tensor) -> torch.Tensor:
            first, second = t.chunk(2, -1)
            return t * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

        normed = self.norms[0](x)
        q, k, v = (each(normed).unflatten(-1, (-1, HEAD_DIM)).transpose(1, 2) for each in self.qkv)
        o = attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
        x = x + self.out(o.transpose(1, 2).flatten(2))
        normed = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


def training_step(block: LlamaBlock, batch: int, length: int) -> Contest:
    """The forward and backward passes with each attention, once their gradients agree."""
    x, dy = normal(batch, length, WIDTH).requires_grad_(), normal(batch, length, WIDTH)
    angles = normal(length, HEAD_DIM // 2).repeat(1, 2)

    def step(attention: Attention) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(block(x, angles, attention), [x, *block.parameters()], dy)

    def peer_step(backend: SDPBackend) -> tuple[torch.Tensor, ...]:
        with sdpa_kernel(backend):
            return step(functional.scaled_dot_product_attention)

    name = f"{batch}, {length}"
    ours = functools.partial(step, hipdnn.torch.scaled_dot_product_attention)
    peers = {peer: functools.partial(peer_step, backend) for peer, backend in PEERS.items()}
    for found, expected in zip(ours(), peers["cuDNN"](), strict=True):
        require_right(name, largest_error(found, expected), 0.03)
    weights = sum(each.numel() for each in block.parameters())
    work = batch * length * (6 * weights + 7 * HEADS * HEAD_DIM * length)
    return Contest(name, work, "TFLOP/s", ours, peers)


def time_back_to_back(contenders: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """The milliseconds of each step, when the contenders alternate and the GPU never rests.

    Steps this long hold the GPU at its power limit, and a pause between rounds sets its clock
    swinging by more than the contenders differ. Each step's data is many times the size of L2.
    """
    events: dict[str, list[list[torch.cuda.Event]]] = {name: [] for name in contenders}
    for number in range(WARM_UP_ROUNDS + rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            contenders[name]()
            end.record()
            events[name].append([start, end])
    torch.cuda.synchronize()
    return {
        name: [start.elapsed_time(end) for start, end in pairs[WARM_UP_ROUNDS:]]
        for name, pairs in events.items()
    }


BACK_TO_BACK = Timer("the median time by GPU events", time_back_to_back, 24, best_counts=False)


def print_training_steps() -> None:
    print("| Batch, length | hipdnn | PyTorch's best | Speed | Range |\n" + "| --- " * 5 + "|")
    block = LlamaBlock()
    for batch, length in BATCHES_AND_LENGTHS:
        result = training_step(block, batch, length).run(BACK_TO_BACK)
        print(
            f"| {result.case} | {result.milliseconds:.2f} ms | "
            f"{result.peer_milliseconds:.2f} ms, {result.peer} | {result.ratio:.3f} | "
            f"{result.ratios[0]:.3f} to {result.ratios[-1]:.3f} |",
            flush=True,
        )


def small_calls() -> dict[str, tuple[object, ...]]:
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
        "layer_norm": (rows, (256,), scale, scale),
        "rms_norm": (rows, (256,), scale),
        "conv2d": (images, filters),
        "max_pool2d": (images, 2),
    }


def print_host_times() -> None:
    print("| Host time of a cached call | hipdnn | With grad | PyTorch | With grad |")
    print("| --- " * 5 + "|")
    for name, (first, *others) in small_calls().items():
        calls = [
            functools.partial(getattr(module, name), first.detach().requires_grad_(grad), *others)
            for module in (hipdnn.torch, functional)
            for grad in (False, True)
        ]
        times = " | ".join(f"{1e6 * seconds_to_queue(call):.1f} us" for call in calls)
        print(f"| `{name}` | {times} |", flush=True)


if __name__ == "__main__":
    print_training_steps()
    print()
    print_host_times()
