"""A region as text, which Inductor's caches can keep, and by which equal layers share one plan.

A program holds no size that may vary, so it serves every shape of a dynamic graph.
"""

from __future__ import annotations

import functools
import json
import operator
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

REGION_LABEL = "hipdnn: "  # In a profile, before what the region fuses.


class Result(NamedTuple):
    dtype: Any
    order: list[int] | None  # Its axes from the outermost, if we choose them.


class Step(NamedTuple):
    """An ATen operator. Step 3 names its results "3.0", "3.1" and so on.

    A view has no `results`. A pointwise step has a `lead`: the value whose layout it takes.
    """

    operator: Any
    arguments: list[Any]  # All those of the schema, in which {"value": name} stands for a value.
    results: list[Result | None]
    lead: str | None = None


class Program(NamedTuple):
    tensors: list[str]
    sizes: list[str]
    steps: list[Step]
    outputs: list[str]
    rounded: list[str]  # The results that get their own type. The rest stay in the accumulator's.
    float32_family: Any  # "matmul" or "convolution", each of which has its setting for TF32.
    has_fixed_sizes: bool

    def __str__(self) -> str:
        return json.dumps(self, separators=(",", ":"), default=_name_in_torch)

    def summary(self) -> str:
        """Such as "2 x convolution + add + relu, max_pool"."""
        kernels: list[list[str]] = []
        kernel_of: dict[str, list[str]] = {}  # By the number of a step.
        for index, step in enumerate(self.steps):
            source = step.lead if step.results else step.arguments[0]["value"]
            kernel = [] if source is None else kernel_of.get(source.partition(".")[0], [])
            if source is None:
                kernels.append(kernel)
            if step.results:
                kernel.append(step.operator.overloadpacket.__name__.strip("_"))
            kernel_of[str(index)] = kernel
        counts = Counter(" + ".join(each) for each in kernels).items()
        text = ", ".join(name if count == 1 else f"{count} x {name}" for name, count in counts)
        return text.replace("convert_element_type", "cast")


def _name_in_torch(each: Any) -> dict[str, str]:
    return {
        "torch": str(each).removeprefix("torch.")
        if isinstance(each, torch.dtype)
        else f"ops.{each}"
    }


def _from_torch(entry: dict[str, str]) -> Any:
    return operator.attrgetter(entry["torch"])(torch) if "torch" in entry else entry


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Program:
    program = Program(*json.loads(text, object_hook=_from_torch))
    steps = [
        Step(target, arguments, [each and Result(*each) for each in results], lead)
        for target, arguments, results, lead in program.steps
    ]
    return program._replace(steps=steps)


def substitute(argument: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(argument, list):
        return [substitute(each, values) for each in argument]
    return values[argument["value"]] if isinstance(argument, dict) else argument
