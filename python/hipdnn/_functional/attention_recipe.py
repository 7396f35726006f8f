"""The recipes of attention and of its gradients, and the settings that both take."""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from .._errors import InvalidGraphError, UnsupportedGraphError
from .._graph.graph import Graph
from ..ops import DataType, DiagonalAlignment
from ..ops.tensor import Tensor
from .recipe import constant, copied, flag, is_integer, laid_out, view, zeros


class Settings(NamedTuple):
    """What decides the graph, besides its tensors. None means that an option is not given.

    The one-call functions and PyTorch's operators find their options here, by name and type.
    """

    results: tuple[str, ...]  # Outputs of the node, such as ("o", "stats").
    causal: bool | None = None
    window: tuple[int, int] | None = None  # -1 leaves a side open.
    alignment: str | None = None
    alibi: bool | None = None
    softcap: float | None = None
    dropout_p: float | None = None
    max_seqlen_q: int | None = None
    max_seqlen_kv: int | None = None
    rotary_interleaved: bool | None = None


# The options that are tensors: those that have gradients, those that may be numbers, and the rest.
DIFFERENTIABLE_OPTIONS = ("bias", "sink")
SCALAR_OPTIONS = ("scale", "seed", "offset")
TENSOR_OPTIONS = (
    *DIFFERENTIABLE_OPTIONS,
    *SCALAR_OPTIONS,
    *("alibi_slopes", "seq_len_q", "seq_len_kv", "page_table", "cu_seqlens_q", "cu_seqlens_kv"),
)
# The tensors of a server's cache, which only the forward pass takes.
_DESCALES = ("descale_q", "descale_k", "descale_v")
_ROTARY_TABLES = ("rotary_cos", "rotary_sin")
CACHE_OPTIONS = ("k_new", "v_new", *_ROTARY_TABLES, "cache_batch_idx", "cache_leftpad", *_DESCALES)

# Arrays that may have fewer than the node's four axes. For each form, the axes that it has.
_SHORT_FORMS: dict[str, dict[str, tuple[int, ...]]] = {
    "alibi_slopes": {"[Hq]": (1,), "[B, Hq]": (0, 1)},
    "seq_len_q": {"[B]": (0,)},
    "seq_len_kv": {"[B]": (0,)},
    "cu_seqlens_q": {"[B + 1]": (0,)},
    "cu_seqlens_kv": {"[B + 1]": (0,)},
    "page_table": {"[B, T]": (0, 2)},
    "sink": {"[Hq]": (1,)},
    "dsink": {"[Hq]": (1,)},
    "cache_batch_idx": {"[B]": (0,)},
    "cache_leftpad": {"[B]": (0,)},
    **{name: {"one element": (), "[Hkv]": (1,), "[B, Hkv]": (0, 1)} for name in _DESCALES},
}
_PACKED_AXES = (2, 1, 3)
_KEY_TENSORS = ("k", "v", "dk", "dv")
_STATISTICS = ("stats", "max", "sum_exp")
_TENSORS_WITH_FEATURES = ("q", "o", "do", "dq", "k_new", "v_new", *_KEY_TENSORS)


def sdpa(graph: Graph, settings: Settings, **tensors: Tensor) -> list[Tensor]:
    """The `settings.results` of attention over q, k and v: o, stats, max or sum_exp.

    A tensor `out` takes the place of the result o. Rows that no sequence owns are then left alone.
    """
    fields = _input_fields(graph, settings, tensors)
    fields["sink_token"] = fields.pop("sink", None)
    fields["page_table_k"] = fields["page_table_v"] = fields.pop("page_table", None)
    if "rotary_cos" in fields and settings.rotary_interleaved:
        fields["rotary_interleaved"] = True
    outputs = _outputs(settings, tensors)
    if "out" in fields:
        fields["o"] = fields.pop("out").set_output(True)
    graph.sdpa(**fields, **outputs, generate_stats="stats" in outputs)
    return [_result(graph, name, output, tensors) for name, output in outputs.items()]


def sdpa_backward(graph: Graph, settings: Settings, **tensors: Tensor) -> list[Tensor]:
    """dq, dk and dv, and any dbias or dsink in `settings.results`. It needs o, do and stats too."""
    for name in sorted(tensors.keys() & {"page_table", *CACHE_OPTIONS}):
        raise UnsupportedGraphError(f"{name} is for the forward pass only")
    fields = _input_fields(graph, settings, tensors)
    if "dropout_scale" in fields:
        fields["dropout_scale_inv"] = constant(graph, 1.0)  # The default would divide by 0.
    outputs = _outputs(settings, tensors)
    graph.sdpa_backward(**fields, **outputs)
    return [_result(graph, name, output, tensors) for name, output in outputs.items()]


# Inputs


def _input_fields(graph: Graph, settings: Settings, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The fields that the forward and the backward node share."""
    _check_settings(settings)
    _check_companions(settings, tensors)
    fields: dict[str, Any] = {name: _input(graph, name, tensors) for name in tensors}
    if "k_new" in fields and fields["k_new"].dim[2] == 0:
        if "rotary_cos" in fields:
            raise UnsupportedGraphError("rotary_cos needs k_new to have a row")
        for name in ("k_new", "v_new"):
            fields.pop(name, None)
    _check_lengths(settings, fields)
    if settings.dropout_p and np.float32(settings.dropout_p) < 1:
        if "seed" not in fields:
            raise InvalidGraphError(
                "dropout_p needs a seed: give a new seed or offset at each step, and the same ones "
                "to the backward pass"
            )
        fields["dropout_probability"] = settings.dropout_p
        fields.setdefault("offset", Tensor(name="offset").set_value(0))
    else:
        fields["seed"] = fields["offset"] = None
        if settings.dropout_p:  # Every weight is dropped, but the node takes no probability of 1.
            fields["dropout_scale"] = constant(graph, 0.0)
    fields["left_bound"], fields["right_bound"] = settings.window or (None, None)
    return fields | {
        "compute_data_type": _accumulator(tensors["q"]),
        "causal_mask": bool(settings.causal),
        "diagonal_alignment": DiagonalAlignment[(settings.alignment or "top_left").upper()],
        "alibi_mask": bool(settings.alibi),
        "softcap": settings.softcap,
        "max_seqlen_q": settings.max_seqlen_q,
        "max_seqlen_kv": settings.max_seqlen_kv,
    }


def _accumulator(q: Tensor) -> DataType:
    return DataType.DOUBLE if q.data_type is DataType.DOUBLE else DataType.FLOAT


def _input(graph: Graph, name: str, tensors: dict[str, Tensor]) -> Tensor:
    """One of the caller's tensors, as the node takes it."""
    tensor = tensors[name]
    if tensor.is_runtime_parameter:
        is_real = name == "scale"
        return tensor.set_data_type(_accumulator(tensors["q"]) if is_real else DataType.INT64)
    dim, stride = _node_layout(name, tensor, tensors)
    if name in _TENSORS_WITH_FEATURES and dim[3] == 0:
        # No features add nothing to a dot product, and neither does one feature of zeros.
        return laid_out(zeros(graph, [*dim[:3], 1]), [*dim[:3], 1], tensor.data_type)
    if name.startswith("cu_seqlens") and dim[0] == 1:
        # A batch of no sequences runs as a batch of one empty sequence.
        dim[0], stride[0] = 2, 0
    return view(tensor, dim, stride)


def _node_layout(
    name: str, tensor: Tensor, tensors: dict[str, Tensor]
) -> tuple[list[int], list[int]]:
    """The dims and strides that the node has for a tensor in one of the callers' forms."""
    rank = len(tensor.dim)
    axes: tuple[int, ...] | None = None
    starts = "cu_seqlens_kv" if name in _KEY_TENSORS else "cu_seqlens_q"
    if name in SCALAR_OPTIONS:
        form, fits, axes = "one element", math.prod(tensor.dim) == 1, ()
    elif name in _SHORT_FORMS:
        axes = next((each for each in _SHORT_FORMS[name].values() if len(each) == rank), None)
        form, fits = " or ".join(_SHORT_FORMS[name]), axes is not None or rank == 4
    elif name in _ROTARY_TABLES:
        form, fits = "[positions, pairs]", rank == 2
    elif name in ("bias", "dbias"):
        form, fits = "rank 1 to 4", 1 <= rank <= 4
    elif starts in tensors:
        form, fits, axes = f"[tokens, H, D], since {starts} is given", rank == 3, _PACKED_AXES
    else:
        form, fits = "rank 4, [B, H, S, D]", rank == 4 or (rank == 3 and name.endswith("stats"))
    if not fits:
        raise InvalidGraphError(f"{name} has dims {tensor.dim}, but must have {form}")
    if axes is None:
        return list(tensor.dim), list(tensor.stride)
    dim, stride = [1] * 4, [1] * 4
    for axis, size, step in zip(axes, tensor.dim, tensor.stride, strict=False):
        dim[axis], stride[axis] = size, step
    return dim, stride


# Outputs


def _result_layout(name: str, tensors: dict[str, Tensor]) -> Tensor:
    """A tensor with the type, dims and strides in which the caller gets a result."""
    q, result = tensors["q"], Tensor(name=name, is_virtual=True)
    if name == "o":
        return laid_out(result, [*q.dim[:-1], tensors["v"].dim[-1]], q)
    if name in _STATISTICS:
        return laid_out(result, [*q.dim[:-1], 1], _accumulator(q))
    source = tensors.get(name[1:])
    if source is None:
        raise InvalidGraphError(f"return_{name} needs a {name[1:]}")
    if source.data_type is DataType.BOOLEAN:
        raise InvalidGraphError(f"a boolean {name[1:]} has no gradient {name}")
    return laid_out(result, source.dim, source)


def _outputs(settings: Settings, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The node's output fields."""
    outputs = {}
    for name in settings.results:
        outputs[name] = output = _result_layout(name, tensors)
        output.dim, output.stride = _node_layout(name, output, tensors)
        if name in _TENSORS_WITH_FEATURES and output.dim[3] == 0:
            laid_out(output, [*output.dim[:3], 1], output.data_type)
    return outputs


def _result(graph: Graph, name: str, output: Tensor, tensors: dict[str, Tensor]) -> Tensor:
    """An output of the node, as the caller gets it."""
    layout = _result_layout(name, tensors)
    if 0 in layout.dim:  # This leaves out the feature that stood in for none.
        return laid_out(copied(graph, output), layout.dim, layout)
    # Rows that no kernel writes look like padding: their stats are -inf, and all else is 0.
    fill = None
    is_packed = "cu_seqlens_q" in tensors and "out" not in tensors
    if is_packed or any(0 in tensor.dim for tensor in tensors.values()):
        fill = -math.inf if name in ("stats", "max") else 0
    return view(output, layout.dim, layout.stride, fill)


# Checks


def _check_settings(settings: Settings) -> None:
    def require(name: str, holds: bool, rule: str) -> None:
        if not holds:
            raise InvalidGraphError(f"{name} must be {rule}, not {getattr(settings, name)!r}")

    for name in ("causal", "alibi", "rotary_interleaved"):
        if getattr(settings, name) is not None:
            flag(name, getattr(settings, name))
    for name in ("max_seqlen_q", "max_seqlen_kv"):
        hint = getattr(settings, name)
        require(name, hint is None or (is_integer(hint) and hint >= 0), "an integer, at least 0")
    softcap, dropout_p = settings.softcap, settings.dropout_p
    require(
        "window",
        settings.window is None or min(settings.window) >= -1,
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
        "dropout_p",
        dropout_p is None or (_is_real(dropout_p) and 0 <= dropout_p <= 1),
        "a probability, from 0 to 1",
    )


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real)


def _check_companions(settings: Settings, tensors: dict[str, Tensor]) -> None:
    """Checks that options come with those that they need, in the caller's names for them."""
    if "page_table" in tensors:
        if "seq_len_kv" not in tensors:
            raise InvalidGraphError("page_table needs seq_len_kv, the length of each sequence")
        if "cu_seqlens_kv" in tensors:
            raise InvalidGraphError("with page_table, give seq_len_kv in place of cu_seqlens_kv")
    elif ("cu_seqlens_q" in tensors) != ("cu_seqlens_kv" in tensors) and (
        "cu_seqlens_kv" in tensors or "seq_len_kv" not in tensors
    ):
        raise InvalidGraphError("cu_seqlens_q and cu_seqlens_kv must be given together")
    if "k_new" in tensors and 0 in tensors["q"].dim and 0 not in tensors["k_new"].dim:
        raise UnsupportedGraphError("k_new is appended only by a call that has queries")


def _check_lengths(settings: Settings, fields: dict[str, Tensor]) -> None:
    queries, keys = fields["q"].dim[2], fields["k"].dim[2]
    if "page_table" in fields:
        keys *= fields["page_table"].dim[2]
    is_banded = settings.causal or settings.window not in (None, (-1, -1))
    hints_agree = (settings.max_seqlen_q or queries) == (settings.max_seqlen_kv or keys)
    if is_banded and settings.alignment is None and queries != keys and not hints_agree:
        raise InvalidGraphError(
            f"a causal or windowed call with {queries} queries and {keys} keys must give "
            'alignment: "top_left" (as PyTorch) or "bottom_right" (as FlashAttention)'
        )
    has_only_sink = "sink" in fields and keys == 0 and 0 not in fields["q"].dim
    if has_only_sink and not {"stats", "dsink"}.isdisjoint(settings.results):
        raise UnsupportedGraphError(
            "with a sink, stats and dsink need k to have a row: hide it with seq_len_kv"
        )
