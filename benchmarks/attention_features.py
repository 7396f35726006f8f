"""Attention with one feature added, and every way that PyTorch offers to compute it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import hipdnn
import torch
from hipdnn._bench.attention_problems import Attention, Problem, Shape, with_backend
from torch.nn.attention import flex_attention as flex
from torch.nn.attention.varlen import varlen_attn


def with_flex(length: int, keeps: Any = None, **arguments: Any) -> Attention:
    if keeps:
        arguments["block_mask"] = flex.create_block_mask(keeps, None, None, length, length)
    return functools.partial(torch.compile(flex.flex_attention, dynamic=False), **arguments)


def as_tokens(array: torch.Tensor) -> torch.Tensor:
    """[B, H, S, D] in BSHD layout as [tokens, H, D]."""
    return array.transpose(1, 2).flatten(0, 1)


def from_tokens(array: torch.Tensor, batch: int) -> torch.Tensor:
    return array.unflatten(0, (batch, -1)).transpose(1, 2)


def with_varlen(starts: torch.Tensor, longest: int, **arguments: Any) -> Attention:
    def attention(*inputs: torch.Tensor) -> torch.Tensor:
        o = varlen_attn(*map(as_tokens, inputs), starts, starts, longest, longest, **arguments)
        return from_tokens(o, len(inputs[0]))

    return attention


class Window(Problem):
    """Each query sees its own key and the `keys - 1` before it."""

    def __init__(self, shape: Shape, keys: int, **options: Any) -> None:
        super().__init__(shape, window=(keys - 1, 0), **options)
        self.name += f", window {keys}"
        self.keys = keys
        self.scores *= keys * (1 - keys / shape.length / 2) / shape.length

    def keeps(self, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        return (key <= query) & (key > query - self.keys)

    def mask(self) -> torch.Tensor:
        index = torch.arange(self.shape.length, device="cuda")
        return self.keeps(index[:, None], index)

    def weights(self, scores: torch.Tensor) -> torch.Tensor:
        return scores.masked_fill(~self.mask(), -torch.inf).softmax(-1)

    def peers(self) -> dict[str, Attention]:
        length = self.shape.length
        starts = length * torch.arange(self.shape.batch + 1, dtype=torch.int32, device="cuda")
        return {
            "cuDNN": with_backend("cuDNN", attn_mask=self.mask()),
            "efficient": with_backend("efficient", attn_mask=self.mask()),
            "flash": with_varlen(starts, length, window_size=(self.keys - 1, 0)),
            "flex": with_flex(length, lambda b, h, i, j: self.keeps(i, j)),
        }


class Bias(Problem):
    """A dense bias for each head, which the batch shares."""

    def __init__(self, shape: Shape, **options: Any) -> None:
        size = 1, shape.heads, shape.length, shape.length
        self.bias = torch.randn(size, dtype=shape.dtype, device="cuda")
        super().__init__(shape, bias=self.bias, **options)
        self.name += ", bias"

    def weights(self, scores: torch.Tensor) -> torch.Tensor:
        return super().weights(scores + self.sample(self.bias))

    def peers(self) -> dict[str, Attention]:
        bias = self.bias
        return {
            "cuDNN": with_backend("cuDNN", attn_mask=bias),
            "efficient": with_backend("efficient", attn_mask=bias),
            "flex": with_flex(0, score_mod=lambda score, b, h, i, j: score + bias[0, h, i, j]),
        }


class Dropout(Problem):
    PROBABILITY = 0.1

    def __init__(self, shape: Shape, **options: Any) -> None:
        super().__init__(shape, dropout_p=self.PROBABILITY, seed=1, **options)
        self.name += ", dropout"

    def weights(self, scores: torch.Tensor) -> torch.Tensor:
        # With equal scores and a V of unit rows, the output shows the mask a few keys at a time.
        zeros, pieces = torch.zeros_like(self.q), []
        for first in range(0, self.shape.length, self.shape.head_dim):
            v = torch.zeros_like(self.v)
            v[:, :, first:].diagonal(dim1=2, dim2=3).fill_(1)
            pieces.append(self.sample(hipdnn.sdpa(zeros, self.k, v, **self.options)) > 0)
        return super().weights(scores) * torch.cat(pieces, -1) / (1 - self.PROBABILITY)

    def peers(self) -> dict[str, Attention]:
        return {
            name: with_backend(name, dropout_p=self.PROBABILITY)
            for name in ("cuDNN", "flash", "efficient")
        }


class Ragged(Problem):
    """Sequences packed end to end. PyTorch's side sees them as one batch entry."""

    def __init__(self, shape: Shape, lengths: list[int], **options: Any) -> None:
        starts = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="cuda")
        self.starts, self.lengths = starts, lengths
        for side in ("q", "kv"):
            options |= {f"cu_seqlens_{side}": starts, f"max_seqlen_{side}": max(lengths)}
        super().__init__(Shape(1, shape.heads, sum(lengths), shape.head_dim), **options)
        self.name = f"{len(lengths)}, {shape.heads}, up to {max(lengths)}, {shape.head_dim}, ragged"
        self.scores = shape.heads * sum(length**2 for length in lengths)

    def operands(self) -> list[torch.Tensor]:
        return [as_tokens(array) for array in super().operands()]

    def sample(self, array: torch.Tensor) -> torch.Tensor:
        array = from_tokens(array, 1) if array.ndim == 3 else array
        return super().sample(array)[:, -self.lengths[-1] :]

    def peers(self) -> dict[str, Attention]:
        starts, longest = self.starts, max(self.lengths)
        sequence = torch.repeat_interleave(self.starts.diff())

        def cudnn(*inputs: torch.Tensor) -> torch.Tensor:

            o, *_ = torch.ops.aten._cudnn_attention_forward(
                *map(as_tokens, inputs), None, starts, starts, longest, longest, True
            )
            return from_tokens(o, 1)

        return {
            "cuDNN": cudnn,
            "flash": with_varlen(self.starts, longest),
            "flex": with_flex(sum(self.lengths), lambda b, h, i, j: sequence[i] == sequence[j]),
        }


class Fp8(Problem):
    """E4M3 inputs with their scales, and a bfloat16 output."""

    # Rounding the weights to three bits gives about half of this.
    tolerance = 6e-2

    def __init__(self, shape: Shape, **options: Any) -> None:
        super().__init__(shape, **options)
        self.name += ", FP8"
        self.narrow = [x.to(torch.float8_e4m3fn) for x in (self.q, self.k, self.v)]
        self.q, self.k, self.v = (x.to(shape.dtype) for x in self.narrow)

    def ours(self, backward: bool) -> Callable[[], Any]:
        graph = hipdnn.Graph(io_data_type=hipdnn.DataType.BFLOAT16)
        inputs = {graph.tensor_like(array): array for array in self.narrow}
        factors = {"descale_q": 1, "descale_k": 1, "descale_v": 1, "scale_s": 256}
        scales = {
            name: torch.full((1, 1, 1, 1), float(value), device="cuda")
            for name, value in {**factors, "descale_s": 1 / 256}.items()
        }
        tensors = {name: graph.tensor_like(array) for name, array in scales.items()}
        o, _ = graph.sdpa(*inputs, causal_mask=self.shape.causal, **tensors)
        o.set_output(True).set_dim(list(self.q.shape)).set_stride(list(self.q.stride()))
        plan = graph.build(hipdnn.Handle("cuda"), engine=self.options["engine"])
        arrays = inputs | {tensors[name]: array for name, array in scales.items()}
        return lambda: plan(arrays)[o]


class Paged(Problem):
    """K and V in pools of shuffled pages."""

    def __init__(self, shape: Shape, page_size: int, **options: Any) -> None:
        super().__init__(shape, **options)
        self.name += f", pages of {page_size}"
        self.page_size = page_size

    def ours(self, backward: bool) -> Callable[[], Any]:
        batch, length = self.shape.batch, self.shape.length
        table = torch.randperm(batch * length // self.page_size, dtype=torch.int32, device="cuda")
        pools = [from_tokens(as_tokens(array), len(table)) for array in (self.k, self.v)]
        pools = [pool.transpose(1, 2)[table.argsort()].transpose(1, 2) for pool in pools]
        lengths = torch.full((batch,), length, dtype=torch.int32, device="cuda")
        paging = {"page_table": table.view(batch, -1), "seq_len_kv": lengths}
        return functools.partial(hipdnn.sdpa, self.q, *pools, **paging, **self.options)
