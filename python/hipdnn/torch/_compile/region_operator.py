"""`torch.ops.hipdnn.region`, which runs a program as one hipdnn graph."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from ..._arrays import Layout
from ..._functional.builder import PlanOptions, build
from ..._functional.cache import run
from ...ops.dtypes import as_data_type
from .._precision import allows_tf32
from .._shortcuts import with_shortcuts
from .._tensors import plan_options
from .lowering import RegionSettings, region
from .nodes import as_list, call
from .private import example_size, is_profiling
from .program import REGION_LABEL, Program, Step, parse, substitute
from .values import laid_out

_PLANNERS = ThreadPoolExecutor(thread_name_prefix="hipdnn")


def _run(text: str, tensors: list[Tensor], sizes: list[int]) -> list[Tensor]:
    if not is_profiling():
        return _launch(text, tuple(sizes), *tensors)
    with torch.profiler.record_function(REGION_LABEL + parse(text).summary()):
        return _launch(text, tuple(sizes), *tensors)


@with_shortcuts
def _launch(text: str, sizes: tuple[int, ...], *tensors: Tensor) -> list[Tensor]:
    program = parse(text)
    arrays = dict(zip(program.tensors, tensors, strict=True))
    return run(region, (text, sizes), arrays, options=_options(program, tensors))


def _options(program: Program, tensors: Sequence[Tensor]) -> PlanOptions:
    options = plan_options()
    options["deterministic"] = options["deterministic"] or torch.backends.cudnn.deterministic
    if program.float32_family:
        options["tf32"] = any(allows_tf32(program.float32_family, each) for each in tensors)
    return options


def compile_kernels_meanwhile(text: str, tensors: list[Tensor], sizes: list[Any]) -> None:
    """Plans a call on these fake tensors in the background, while Inductor compiles its part.

    That only fills the kernel cache. The call itself plans again, and raises any error.
    """
    if tensors[0].is_cuda:
        program = parse(text)
        device = f"{'hip' if torch.version.hip else 'cuda'}:{tensors[0].device.index}"
        layouts = {
            name: Layout(as_data_type(x.dtype), _examples(x.shape), _examples(x.stride()), device)
            for name, x in zip(program.tensors, tensors, strict=True)
        }
        settings = RegionSettings(text, _examples(sizes))
        _PLANNERS.submit(build, region, settings, layouts, (), _options(program, tensors))


def _examples(sizes: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(example_size, sizes))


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
