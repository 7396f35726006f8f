"""Builds the graph and the plan behind one form of call to `sdpa` or `sdpa_backward`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Layout
from .._errors import InvalidGraphError, UnsupportedGraphError
from .._graph.graph import Graph
from .._runtime.handle import shared_handle
from ..ops import DataType, DiagonalAlignment, SdpaAttributes, SdpaBackwardAttributes
from ..ops.inference import packed_strides
from ..ops.tensor import Tensor
from .calls import Call, pointer_order

# A number here is passed at run time, so a new value needs no new plan.
SCALAR_OPTIONS = frozenset({"scale", "seed", "offset"})
ARRAY_OPTIONS = SCALAR_OPTIONS | {
    "bias",
    "seq_len_q",
    "seq_len_kv",
    "sink",
    "page_table",
    "cu_seqlens_q",
    "cu_seqlens_kv",
}

# Some arrays have fewer axes than their tensors. These are the tensor's axes that theirs become.
_PACKED_AXES = (2, 1, 3)
_SHORT_FORMS = {
    "seq_len_q": ("[B]", (0,)),
    "seq_len_kv": ("[B]", (0,)),
    "cu_seqlens_q": ("[B + 1]", (0,)),
    "cu_seqlens_kv": ("[B + 1]", (0,)),
    "page_table": ("[B, T]", (0, 2)),
    "sink": ("[Hq]", (1,)),
    "dsink": ("[Hq]", (1,)),
}
_QUERY_ARRAYS = ("q", "o", "do", "dq", "stats", "dstats")


class Settings(NamedTuple):
    """The options that are neither arrays nor run-time scalars."""

    causal: bool = False
    window: tuple[int | None, int | None] = (None, None)
    alignment: str | None = None
    alibi: bool = False
    softcap: float | None = None
    dropout_p: float = 0.0
    max_seqlen_q: int | None = None
    max_seqlen_kv: int | None = None
    deterministic: bool = False
    engine: str | None = None


def prepare(
    inputs: dict[str, Layout],
    scalars: tuple[str, ...],
    options: tuple[tuple[str, Any], ...],
    output_names: tuple[str, ...],
) -> Call:
    settings = _read_settings(options)
    _check_arrays(inputs, settings)
    if settings.dropout_p and "seed" not in (*inputs, *scalars):
        raise InvalidGraphError(
            "dropout_p needs a seed: give a new seed or offset at each step, and the same ones to "
            "the backward pass"
        )
    double = inputs["q"].data_type is DataType.DOUBLE
    sum_type = DataType.DOUBLE if double else DataType.FLOAT
    outputs = {name: _output_layout(name, inputs, sum_type) for name in output_names}

    tensors = {name: _tensor(name, layout, inputs) for name, layout in inputs.items()}
    for name in scalars:
        data_type = sum_type if name == "scale" else DataType.INT64
        tensors[name] = Tensor(name=name, data_type=data_type).set_as_runtime_parameter()
    tensors |= {name: _tensor(name, layout, inputs) for name, layout in outputs.items()}
    graph = Graph(compute_data_type=sum_type, nodes=[_node(tensors, settings)])
    _check_alignment(tensors, settings)

    plan = None
    if any(0 in layout.dim for layout in inputs.values()):
        _check_empty(graph, tensors)
    else:
        handle = shared_handle(inputs["q"].device)
        plan = graph._build_launcher(
            handle, engine=settings.engine, deterministic=settings.deterministic
        )
    # What no engine writes must look like the padding of a batch: zeros, and statistics of -inf.
    unwritten = plan is None or "cu_seqlens_q" in inputs
    fills = [(-math.inf if name == "stats" else 0) if unwritten else None for name in outputs]
    return Call(
        plan=plan,
        scalar_types=[tensors[name].data_type for name in scalars],
        outputs=list(zip(outputs.values(), fills, strict=True)),
        in_plan_order=pointer_order(plan, {each: at for at, each in enumerate(tensors.values())}),
    )


def _read_settings(options: Sequence[tuple[str, Any]]) -> Settings:
    for name, _ in options:
        if name not in Settings._fields:
            known = ", ".join(sorted([*Settings._fields, *ARRAY_OPTIONS]))
            raise TypeError(f"{name!r} is not an option of attention, which has: {known}")
    settings = Settings(**{name: value for name, value in options if value is not None})

    def require(name: str, holds: bool, rule: str) -> None:
        if not holds:
            raise InvalidGraphError(f"{name} must be {rule}, not {getattr(settings, name)!r}")

    for name in ("causal", "alibi", "deterministic"):
        value = getattr(settings, name)
        require(name, isinstance(value, int | np.bool_) and value in (0, 1), "True or False")
    for name in ("max_seqlen_q", "max_seqlen_kv"):
        value = getattr(settings, name)
        require(name, value is None or _is_integer_from(0, value), "an integer, at least 0")
    window, softcap, dropout_p = settings.window, settings.softcap, settings.dropout_p
    require(
        "window",
        isinstance(window, tuple)
        and len(window) == 2
        and all(side is None or _is_integer_from(-1, side) for side in window),
        "(left, right), each a number of keys, or None or -1 to leave that side open",
    )
    require(
        "alignment",
        settings.alignment in (None, "top_left", "bottom_right"),
        '"top_left" or "bottom_right"',
    )
    require(
        "softcap",
        softcap is None or (_is_real(softcap) and 0 < softcap < math.inf),
        "a positive number, or None for no cap",
    )
    require(
        "dropout_p", _is_real(dropout_p) and 0 <= dropout_p < 1, "a probability that is below 1"
    )
    require("engine", isinstance(settings.engine, str | None), 'a name such as "GPU_ENGINE"')
    return settings


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real)


def _is_integer_from(lowest: int, value: object) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= lowest


def _check_arrays(inputs: dict[str, Layout], settings: Settings) -> None:
    """Checks what the graph cannot: that options come with their companions."""
    if "page_table" in inputs:
        if "do" in inputs:
            raise UnsupportedGraphError("page_table is for the forward pass only")
        if "seq_len_kv" not in inputs:
            raise InvalidGraphError("page_table needs seq_len_kv, the length of each sequence")
        if "cu_seqlens_kv" in inputs:
            raise InvalidGraphError("with page_table, give seq_len_kv in place of cu_seqlens_kv")
    elif ("cu_seqlens_q" in inputs) != ("cu_seqlens_kv" in inputs):
        raise InvalidGraphError("cu_seqlens_q and cu_seqlens_kv must be given together")
    for side in ("q", "kv"):
        if (f"cu_seqlens_{side}" in inputs) != (
            getattr(settings, f"max_seqlen_{side}") is not None
        ):
            raise InvalidGraphError(
                f"cu_seqlens_{side} and max_seqlen_{side} must be given together"
            )


def _output_layout(name: str, inputs: dict[str, Layout], sum_type: DataType) -> Layout:
    q = inputs["q"]
    if name == "o":
        return q.dense((*q.dim[:-1], *inputs["v"].dim[-1:])[: len(q.dim)])
    if name == "stats":
        dim = (*q.dim[:-1], 1)
        return Layout(sum_type, dim, tuple(packed_strides(dim)), q.device)
    source = name.removeprefix("d")
    if source not in inputs:
        raise InvalidGraphError(f"return_{name} needs a {source}")
    if inputs[source].data_type is DataType.BOOLEAN:
        raise InvalidGraphError(f"a boolean {source} has no gradient {name}")
    return inputs[source].dense(inputs[source].dim)


def _tensor(name: str, layout: Layout, inputs: dict[str, Layout]) -> Tensor:
    """The tensor for an array, with the axes that the graph's attention expects."""
    data_type, dim, stride, _ = layout
    rank = len(dim)
    axes: tuple[int, ...] | None = None
    packed = "cu_seqlens_q" if name in _QUERY_ARRAYS else "cu_seqlens_kv"
    if name in SCALAR_OPTIONS:
        form, fits, axes = "one element", math.prod(dim) == 1, ()
    elif name in _SHORT_FORMS:
        form, axes = _SHORT_FORMS[name]
        fits, axes = rank in (len(axes), 4), None if rank == 4 else axes
    elif name in ("bias", "dbias"):
        form, fits = "rank 1 to 4", 1 <= rank <= 4
    elif packed in inputs:
        form, fits, axes = f"[tokens, H, D], since {packed} is given", rank == 3, _PACKED_AXES
    else:
        form, fits = "rank 4, [B, H, S, D]", rank == 4 or (rank == 3 and name.endswith("stats"))
    if not fits:
        raise InvalidGraphError(f"{name} has dims {list(dim)}, but must have {form}")
    tensor = Tensor(name=name, data_type=data_type, dim=list(dim), stride=list(stride))
    if axes is not None:
        tensor.dim, tensor.stride = [1] * 4, [1] * 4
        for axis, size, step in zip(axes, dim, stride, strict=False):
            tensor.dim[axis], tensor.stride[axis] = size, step
    return tensor


def _node(
    tensors: dict[str, Tensor], settings: Settings
) -> SdpaAttributes | SdpaBackwardAttributes:
    fields: dict[str, Any] = dict(tensors)
    fields["attn_mask"] = fields.pop("bias", None)
    if settings.dropout_p:
        fields["dropout_probability"] = settings.dropout_p
        fields.setdefault("offset", Tensor(name="offset").set_value(0))
    else:
        fields["seed"] = fields["offset"] = None
    for name in ("max_seqlen_q", "max_seqlen_kv"):
        longest = getattr(settings, name)
        fields[name] = None if longest is None else max(longest, 1)
    fields["left_bound"], fields["right_bound"] = settings.window
    fields["causal_mask"] = bool(settings.causal)
    fields["diagonal_alignment"] = DiagonalAlignment[(settings.alignment or "top_left").upper()]
    fields["alibi_mask"] = bool(settings.alibi)
    fields["softcap"] = settings.softcap
    if "do" in tensors:
        return SdpaBackwardAttributes(name="hipdnn.sdpa_backward", **fields)
    fields["sink_token"] = fields.pop("sink", None)
    fields["page_table_k"] = fields["page_table_v"] = fields.pop("page_table", None)
    return SdpaAttributes(name="hipdnn.sdpa", generate_stats="stats" in tensors, **fields)


def _check_alignment(tensors: dict[str, Tensor], settings: Settings) -> None:
    banded = settings.causal or any(side not in (None, -1) for side in settings.window)
    queries = settings.max_seqlen_q or tensors["q"].dim[2]
    keys = settings.max_seqlen_kv or tensors["k"].dim[2]
    if "page_table" in tensors:
        keys *= tensors["page_table"].dim[2]
    if banded and settings.alignment is None and queries != keys:
        raise InvalidGraphError(
            f"a causal or windowed call with {queries} queries and {keys} keys must give "
            'alignment: "top_left" (as PyTorch) or "bottom_right" (as FlashAttention)'
        )


def _check_empty(graph: Graph, tensors: dict[str, Tensor]) -> None:
    """Validates a call with an empty array, whose results are known without running it."""
    q, k, v = (tensors[name].dim for name in "qkv")
    no_queries, no_keys = 0 in (q[0], q[2]), 0 in (k[0], k[2])
    agree = k[2] == v[2] and k[0] == v[0] and ("page_table" in tensors or q[0] == k[0])
    if not (no_queries or no_keys) or not agree or 0 in (*q[1::2], *k[1::2], *v[1::2]):
        empty = next(tensor for tensor in tensors.values() if 0 in tensor.dim)
        raise InvalidGraphError(
            f"{empty.name} is empty, but only the batch or a sequence may be, and then in every "
            f"array that has it: q is {q}, k is {k} and v is {v}"
        )
    returns_stats = "stats" in tensors and "do" not in tensors
    if not no_queries and "sink" in tensors and (returns_stats or "dsink" in tensors):
        raise UnsupportedGraphError(
            "with a sink, stats and dsink need k to have a row: hide it with seq_len_kv"
        )
    for tensor in tensors.values():
        tensor.dim = [max(size, 1) for size in tensor.dim]
    for name in ("q", "k", "v"):
        tensors[name].stride = packed_strides(tensors[name].dim)
    graph.validate()
