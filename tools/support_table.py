"""Rewrites the support table in docs/operations.md from the engines' own answers.

It needs no GPU and compiles nothing. The sample graphs are those of the tests.
"""

import functools
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

import hipdnn
from hipdnn import DataType
from hipdnn.backend import lib
from hipdnn.backend._library import read_sized

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from operations import nodes  # noqa: E402
from operations.case import Case, Style  # noqa: E402

PAGE = ROOT / "docs/operations.md"
TABLE = re.compile(r"(?<=<!-- support -->\n).*?(?=<!-- end of support -->)", re.S)

TARGETS = ("sm_80", "gfx942", "gfx1100", "gfx1201")
TYPES = [each.name for each in DataType if each is not DataType.NOT_SET]
FLOATS = ("FLOAT", "HALF", "BFLOAT16", "DOUBLE")
SETS = {
    "floats": FLOATS,
    "FP8": ("FP8_E4M3", "FP8_E5M2", "FP8_E4M3_FNUZ", "FP8_E5M2_FNUZ"),
    "narrow": ("FP6_E2M3", "FP6_E3M2", "FP4_E2M1", "INT4"),
}
X = [2, 16, 8, 8]


def attention(style: Style, backward: bool = False) -> Case:
    case, dims = Case(style), [1, 2, 128, 64]
    inputs = [case.input(name, dims) for name in "qkv"]
    if backward:
        inputs += [case.input(name, dims) for name in ("o", "do")]
        results = case.graph.sdpa_backward(
            *inputs, case.input("stats", [1, 2, 128, 1], "parameter")
        )
    else:
        results = case.graph.sdpa(*inputs)[:1]
    for index, result in enumerate(results):
        case.output(result, f"result{index}", dims, "first")
    return case


def pooling(style: Style) -> Case:
    return nodes.resample(style, "AVGPOOL_EXCLUDE_PADDING", X, 2)


SAMPLES: dict[str, Callable[[Style], Case]] = {
    "sdpa": attention,
    "sdpa_backward": functools.partial(attention, backward=True),
    **{
        call: functools.partial(nodes.convolution, call, x=[2, 64, 16, 16], k=64, taps=3)
        for call in nodes.CONVOLUTIONS
    },
    "matmul": lambda style: nodes.matmul(style, 128, 128, 128),
    "pointwise": lambda style: nodes.pointwise(style, "ADD", X),
    "reduction": lambda style: nodes.reduction(style, "ADD", X, [1, 16, 1, 1]),
    "batchnorm": lambda style: nodes.batchnorm(style, X),
    "batchnorm_inference": lambda style: nodes.batchnorm_inference(style, X, optional=False),
    "batchnorm_inference_variance_ext": lambda style: nodes.batchnorm_inference(style, X),
    "batchnorm_backward": lambda style: nodes.batchnorm_backward(style, X),
    "layernorm": lambda style: nodes.layernorm(style, X),
    "layernorm_backward": lambda style: nodes.layernorm_backward(style, X),
    "rmsnorm": lambda style: nodes.rmsnorm(style, X),
    "rmsnorm_backward": lambda style: nodes.rmsnorm_backward(style, X),
    "resample_fwd": pooling,
    "resample_bwd": lambda style: nodes.resample_backward(pooling(style)),
    "block_scale_quantize": lambda style: nodes.quantize(Style(), X, 8, 3, style.dtype, "FP8_E8M0"),
    "block_scale_dequantize": lambda style: nodes.dequantize(
        Style(), X, [8], style.dtype, "FP8_E8M0"
    ),
    "moe_grouped_matmul": lambda style: nodes.moe(style, 128, 2, 64, 64, [0, 64]),
    "moe_grouped_matmul_bwd": lambda style: nodes.moe_backward(style, 128, 64, 64, [0, 64]),
    "softmax": lambda style: nodes.softmax(style, X),
    "gather": lambda style: nodes.gather(style, X, [3]),
    "rotary": lambda style: nodes.rotary(style, X, [8, 4]),
    "groupnorm": lambda style: nodes.groupnorm(style, X, 4),
    "adaptive_pool": lambda style: nodes.adaptive_pool(style, "MAXPOOL", X, [5, 3]),
    "reshape": lambda style: nodes.view(style, "reshape", X, [32, 64], dims=[32, 64]),
    "permute": lambda style: nodes.view(style, "permute", X, [0, 1, 3, 2], dims=X),
    "slice": lambda style: nodes.view(style, "slice", X, 1, dims=X[1:]),
    "broadcast": lambda style: nodes.view(style, "broadcast", X[1:], X, dims=X),
    "as_strided": lambda style: nodes.view(style, "as_strided", X, [9], [2], dims=[9]),
    "concatenate": lambda style: nodes.view(style, "concatenate", [1, *X[1:]], dims=X),
}


def engine_for(graph: hipdnn.Graph, target: str) -> str | None:
    """The best engine that takes the graph."""
    try:
        if target == "cpu":
            return graph.build(hipdnn.Handle("cpu")).engine
        descriptor = graph.descriptor
        text = read_sized(
            lib.hipdnnBackendGetKernelSources_ext, descriptor.pointer, target.encode()
        )
        return str(json.loads(text[:-1])["engine"])
    except (hipdnn.UnsupportedGraphError, hipdnn.InvalidGraphError):
        return None


def summary(types: list[str]) -> str:
    if types == TYPES:
        return "all"
    if len(missing := [each for each in TYPES if each not in types]) <= 2:
        return f"all but {' and '.join(missing)}"
    whole = [name for name, members in SETS.items() if set(members) <= set(types)]
    others = [each for each in types if not any(each in SETS[name] for name in whole)]
    return ", ".join(whole + others) or "none"


def row(call: str) -> str:
    graphs = {}
    for name in TYPES:
        graphs[name] = SAMPLES[call](
            Style(name, out_type=name if name in FLOATS else "FLOAT")
        ).graph

    def accepted(engine: str, target: str) -> str:
        return summary([name for name in TYPES if engine_for(graphs[name], target) == engine])

    portable = {target: accepted("GPU_ENGINE", target) for target in TARGETS}
    cpu, gpu = accepted("CPU_ENGINE", "cpu"), portable[TARGETS[0]]
    if len(set(portable.values())) > 1:
        gpu = "<br>".join(f"{target}: {types}" for target, types in portable.items())
    cells = cpu, "the same" if gpu == cpu else gpu, accepted("HOPPER_ENGINE", "sm_90")
    return f"| `{call}` | {' | '.join(cells)} |"


def table() -> str:
    lines = [
        "| Operation | `CPU_ENGINE` | `GPU_ENGINE` | `HOPPER_ENGINE` |",
        "| --- | --- | --- | --- |",
        *map(row, SAMPLES),
        "",
        f"- `GPU_ENGINE` was asked for {', '.join(TARGETS)}.",
        "- For block scales, the type is that of the quantized tensor.",
        *(f'- "{name}" is {", ".join(members)}.' for name, members in SETS.items()),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text(encoding="utf-8")), encoding="utf-8")
