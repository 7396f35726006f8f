"""The calls that real models make, as `benchmarks/collect_calls.py` recorded them."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any, Protocol

import torch
from torch.nn import functional

from .attention import BACKENDS, with_backend

Function = Callable[..., torch.Tensor]
Normal = Callable[..., torch.Tensor]  # Makes a random tensor of the given dims.


def _text(dims: Sequence[int]) -> str:
    return "x".join(map(str, dims))


class ModelCall(Protocol):
    """A call for some number of samples. Its operands are all that training differentiates."""

    def flop(self) -> float: ...
    def elements(self) -> int: ...
    def operands(self, normal: Normal) -> list[torch.Tensor]: ...
    def through(self, module: Any) -> Function:
        """The call, by the function of that name in `module`."""

    def peers(self, on_cpu: bool) -> Mapping[str, Function]: ...


@dataclasses.dataclass(frozen=True)
class Linear:
    lead: int
    inputs: int
    outputs: int
    bias: bool

    def __str__(self) -> str:
        return f"linear {self.lead}x{self.inputs} to {self.outputs}" + ", bias" * self.bias

    def flop(self) -> float:
        return 2.0 * self.lead * self.inputs * self.outputs

    def elements(self) -> int:
        return self.lead * (self.inputs + self.outputs) + self.inputs * self.outputs

    def operands(self, normal: Normal) -> list[torch.Tensor]:
        shapes = [(self.lead, self.inputs), (self.outputs, self.inputs), (self.outputs,)]
        return [normal(*dims) for dims in shapes[: 2 + self.bias]]

    def through(self, module: Any) -> Function:
        return functools.partial(module.linear)

    def peers(self, on_cpu: bool) -> Mapping[str, Function]:
        return {"PyTorch": self.through(functional)}


@dataclasses.dataclass(frozen=True)
class Convolution:
    """Images and their filters are channels last, and sequences channels first."""

    lead: int
    x: list[int]
    w: list[int]
    bias: bool
    is_first: bool  # Of its model, so that x needs no gradient.
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int

    def __str__(self) -> str:
        words = [f"convolution {_text([self.lead, *self.x])} to {self.w[0]}"]
        words += [f"filter {_text(self.w[2:])}"]
        for name, usual in ("stride", 1), ("padding", 0), ("dilation", 1):
            words += [f"{name} {_text(getattr(self, name))}"] * (max(getattr(self, name)) > usual)
        return ", ".join(
            words + [f"groups {self.groups}"] * (self.groups > 1) + ["bias"] * self.bias
        )

    def _positions(self) -> int:
        axes = zip(self.x[1:], self.w[2:], self.stride, self.padding, self.dilation, strict=True)
        return math.prod((n + 2 * p - d * (r - 1) - 1) // u + 1 for n, r, u, p, d in axes)

    def flop(self) -> float:
        return 2.0 * self.lead * self._positions() * math.prod(self.w)

    def elements(self) -> int:
        return self.lead * (math.prod(self.x) + self.w[0] * self._positions()) + math.prod(self.w)

    def operands(self, normal: Normal) -> list[torch.Tensor]:
        def laid_out(lead: int, channels: int, *size: int) -> torch.Tensor:
            if len(size) == 1:
                return normal(lead, channels, *size)
            return normal(lead, *size, channels).movedim(-1, 1)

        return [laid_out(self.lead, *self.x), laid_out(*self.w), *[normal(self.w[0])] * self.bias]

    def through(self, module: Any) -> Function:
        names = "stride", "padding", "dilation", "groups"
        function = getattr(module, f"conv{len(self.stride)}d")
        return functools.partial(function, **{name: getattr(self, name) for name in names})

    def peers(self, on_cpu: bool) -> Mapping[str, Function]:
        return {"PyTorch": self.through(functional)}


@dataclasses.dataclass(frozen=True)
class Attention:
    """The layout is BSHD. A "padding" mask is boolean, and a "bias" is learned."""

    lead: int
    q: list[int]
    k: list[int]
    mask: str

    def __str__(self) -> str:
        text = f"attention {_text([self.lead, *self.q])} over {_text(self.k[:2])}"
        return text if self.mask == "none" else f"{text}, {self.mask}"

    def flop(self) -> float:
        return (2.0 if self.mask == "causal" else 4.0) * self.lead * math.prod(self.q) * self.k[1]

    def elements(self) -> int:
        return 2 * self.lead * (math.prod(self.q) + math.prod(self.k))

    def operands(self, normal: Normal) -> list[torch.Tensor]:
        shapes = self.q, self.k, self.k
        tensors = [normal(self.lead, s, h, d).transpose(1, 2) for h, s, d in shapes]
        if self.mask == "bias":
            tensors.append(normal(1, *self.q[:2], self.k[1]))
        elif self.mask == "padding":
            keys = torch.arange(self.k[1], device=tensors[0].device)
            lengths = torch.randint(self.k[1] // 4, self.k[1], (self.lead, 1, 1, 1))
            tensors.append(keys <= lengths.to(keys.device))
        return tensors

    def through(self, module: Any) -> Function:
        options = {"is_causal": self.mask == "causal", "enable_gqa": self.q[0] != self.k[0]}
        return functools.partial(module.scaled_dot_product_attention, **options)

    def peers(self, on_cpu: bool) -> Mapping[str, Function]:
        backends = {name: with_backend(name, is_causal=self.mask == "causal") for name in BACKENDS}
        return {"PyTorch": self.through(functional)} | ({} if on_cpu else backends)


FAMILIES: dict[str, Callable[..., ModelCall]] = {
    "linear": Linear,
    "convolution": Convolution,
    "attention": Attention,
}


@dataclasses.dataclass(frozen=True)
class Record:
    """A call for one sample, and the batch that its model is trained with."""

    family: str
    batch: int
    sizes: dict[str, Any]

    def call(self, samples: int) -> ModelCall:
        return FAMILIES[self.family](**self.sizes | {"lead": self.sizes["lead"] * samples})


@functools.cache
def records_by_model() -> dict[str, list[Record]]:
    models: dict[str, list[Record]] = {}
    for line in resources.files("hipdnn._bench").joinpath("calls.jsonl").read_text().splitlines():
        sizes = json.loads(line)
        record = Record(sizes.pop("family"), sizes.pop("batch"), sizes)
        models.setdefault(sizes.pop("model"), []).append(record)
    return models
