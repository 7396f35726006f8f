"""`linear`, over operators on matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._errors import InvalidGraphError
from .._functional.matmul import matmul, matmul_backward
from ._operators import Derivative, Operator, only_wanted, where_wanted, zeros_if_empty
from ._tensors import autocast_down, empty_like, plan_options, require_type_of_input, with_real_rows


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`. Every row of the result has the same bias."""
    input, weight, bias = autocast_down(input, weight, bias)
    require_type_of_input(input, weight=weight, bias=bias)
    x, w = input.shape, weight.shape
    if len(w) not in (1, 2) or not x or x[-1] != w[-1] or 0 in w:
        raise InvalidGraphError(
            f"input has dims {list(x)} and weight {list(w)}, but they must be [..., K] and "
            "[N, K] or [K], where neither N nor K is 0"
        )
    if len(w) == 1:
        weight = weight.unsqueeze(0)
    if bias is not None and bias.shape != weight.shape[:1]:
        if any(size != 1 for size in bias.shape[:-1]) or bias.numel() not in (1, weight.shape[0]):
            raise InvalidGraphError(
                f"bias has dims {list(bias.shape)}, but must be one row, of 1 or N elements, "
                f"where weight has dims {list(w)}"
            )
        bias = bias.reshape(-1).expand(weight.shape[0])
    if len(x) == len(w) == 2:
        return _FORWARD(input, weight, bias)[0]
    y = _FORWARD(input.reshape(math.prod(x[:-1]), x[-1]), weight, bias)[0]
    return y.view((*x[:-1], *w[:-1]))


def _forward(x: Tensor, w: Tensor, bias: Tensor | None) -> list[Tensor]:
    return [matmul(x, w.t(), bias, **plan_options())]


def _describe_forward(x: Tensor, w: Tensor, bias: Tensor | None) -> list[Tensor]:
    return [x.new_empty((x.shape[0], w.shape[0]))]


def _backward(dy: Tensor, x: Tensor, w: Tensor, wanted: Sequence[bool]) -> list[Tensor]:
    gradients = list(
        matmul_backward(
            x,
            w.t(),
            with_real_rows(dy),
            return_da=wanted[0],
            return_db=wanted[1],
            return_dbias=wanted[2],
            **plan_options(),
        )
    )
    if wanted[1]:
        gradients[wanted[0]].t_()
    return gradients


def _describe_backward(dy: Tensor, x: Tensor, w: Tensor, wanted: Sequence[bool]) -> list[Tensor]:
    return only_wanted(wanted, [empty_like(x), empty_like(w.t()).t_(), w.new_empty(w.shape[0])])


def _save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    ctx.save_for_backward(*arguments[:2])


def _gradients(ctx: Any, given: Sequence[Tensor]) -> list[Tensor | None]:
    wanted = ctx.needs_input_grad[:3]
    return where_wanted(wanted, _BACKWARD(given[0], *ctx.saved_tensors, wanted))


_FORWARD = Operator(
    "linear",
    "Tensor x, Tensor w, Tensor? bias",
    *zeros_if_empty(_forward, _describe_forward),
    Derivative(3, _save, _gradients),
)
_BACKWARD = Operator(
    "linear_backward",
    "Tensor dy, Tensor x, Tensor w, bool[] wanted",
    *zeros_if_empty(_backward, _describe_backward),
)
