"""`torch.ops.hipdnn.region`, which runs a program as one hipdnn graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._functional.builder import PlanOptions
from ..._functional.cache import run
from ..._functional.shortcuts import with_shortcuts
from .._operators import KERNELS
from .._precision import allows_tf32
from .._tensors import plan_options
from .lowering import region
from .nodes import as_list, call
from .private import is_profiling
from .program import REGION_LABEL, Program, Step, parse, substitute
from .values import laid_out


def _run(text: str, tensors: list[Tensor], sizes: list[int]) -> list[Tensor]:
    if not is_profiling():
        return _launch((text, tuple(sizes)), *tensors)
    with torch.profiler.record_function(REGION_LABEL + parse(text).summary()):
        return _launch((text, tuple(sizes)), *tensors)


@with_shortcuts
def _launch(settings: tuple[str, tuple[int, ...]], *tensors: Tensor) -> list[Tensor]:
    program = parse(settings[0])
    arrays = dict(zip(program.tensors, tensors, strict=True))
    return run(region, settings, arrays, options=_options(program, tensors))


def _options(program: Program, tensors: Sequence[Tensor]) -> PlanOptions:
    options = plan_options()
    options["deterministic"] = options["deterministic"] or torch.backends.cudnn.deterministic
    options["lazy"] = program.has_fixed_sizes
    if program.float32_family:
        options["tf32"] = any(allows_tf32(program.float32_family, each) for each in tensors)
    return options


def _describe(text: str, tensors: list[Tensor], sizes: list[Any]) -> list[Tensor]:
    program = parse(text)
    values = dict(zip([*program.tensors, *program.sizes], [*tensors, *sizes], strict=True))
    for index, step in enumerate(program.steps):
        for at, result in enumerate(_describe_step(step, values)):
            values[f"{index}.{at}"] = result
    return [values[name] for name in program.outputs]


def _describe_step(step: Step, values: dict[str, Any]) -> list[Tensor | None]:
    if step.lead is not None and step.results[0]:
        lead = values[step.lead]
        return [lead.new_empty_strided(lead.shape, lead.stride(), dtype=step.results[0].dtype)]
    given = call(step.operator, substitute(step.arguments, values))
    if not step.results:
        return [given]
    return [
        result and laid_out(tensor, result.order, result.dtype)
        for tensor, result in zip(as_list(given), step.results, strict=True)
    ]


_LIBRARY = torch.library.Library("hipdnn", "FRAGMENT")
_LIBRARY.define(
    "region(str program, Tensor[] tensors, SymInt[] sizes) -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)
_LIBRARY.impl("region", _run, "CompositeExplicitAutograd")
torch.library.register_fake("hipdnn::region", _describe, lib=_LIBRARY)

REGION = torch.ops.hipdnn.region.default
KERNELS[REGION] = _run
