"""Scaled dot-product attention, forward and backward."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, overload

from .enums import AttentionImplementation, DataType, DiagonalAlignment
from .fields import (
    IN,
    OUT,
    Kind,
    Need,
    PerPass,
    Schema,
    accessors,
    extension,
    parameter,
    tensor,
)
from .methods import GraphMethods, configure
from .operation import Operation

if TYPE_CHECKING:
    from .tensor import Tensor


@dataclass(kw_only=True, eq=False)
class _SdpaCommon(Operation):
    """The fields that decide the attention weights, which both passes must agree on."""

    q: Tensor | None = tensor(IN, PerPass("QDESC", "Q_EXT"), 0, Need.REQUIRED)
    k: Tensor | None = tensor(IN, PerPass("KDESC", "K_EXT"), 1, Need.REQUIRED)
    v: Tensor | None = tensor(IN, PerPass("VDESC", "V_EXT"), 2, Need.REQUIRED)
    attn_mask: Tensor | None = tensor(IN, "ATTN_MASK_EXT", PerPass(4, 10))
    scale: Tensor | None = tensor(IN, PerPass("SCALEDESC", "SCALE_EXT"), PerPass(5, 9))
    seq_len_q: Tensor | None = tensor(IN, PerPass("SEQ_LEN_QDESC", "SEQ_LEN_Q_EXT"), PerPass(6, 11))
    seq_len_kv: Tensor | None = tensor(
        IN, PerPass("SEQ_LEN_KVDESC", "SEQ_LEN_KV_EXT"), PerPass(7, 12)
    )
    seed: Tensor | None = tensor(IN, "SEED_EXT", PerPass(8, 13))
    offset: Tensor | None = tensor(IN, "OFFSET_EXT", PerPass(9, 14))
    dropout_mask: Tensor | None = tensor(IN, "DROPOUT_MASK_EXT", PerPass(10, 15))
    dropout_scale: Tensor | None = tensor(IN, "DROPOUT_SCALE_EXT", PerPass(11, 16))

    alibi_mask: bool = parameter(Kind.BOOL, "ALIBI_MASK_EXT", PerPass(29, 19))
    padding_mask: bool = parameter(Kind.BOOL, "PADDING_MASK_EXT", PerPass(30, 20))
    causal_mask: bool = parameter(Kind.BOOL, "CAUSAL_MASK_EXT", PerPass(31, 21))
    causal_mask_bottom_right: bool = parameter(
        Kind.BOOL, "CAUSAL_MASK_BOTTOM_RIGHT_EXT", PerPass(32, 22)
    )
    dropout_probability: float | None = parameter(
        Kind.FLOAT, "DROPOUT_PROBABILITY_EXT", PerPass(33, 23), Need.NULLABLE
    )
    attn_scale_value: float | None = parameter(
        Kind.FLOAT, "ATTN_SCALE_VALUE_EXT", PerPass(34, 24), Need.NULLABLE
    )
    left_bound: int | None = parameter(Kind.INT64, "LEFT_BOUND_EXT", PerPass(35, 25), Need.NULLABLE)
    right_bound: int | None = parameter(
        Kind.INT64, "RIGHT_BOUND_EXT", PerPass(36, 26), Need.NULLABLE
    )
    diagonal_alignment: DiagonalAlignment = parameter(
        DiagonalAlignment, "DIAGONAL_ALIGNMENT_EXT", PerPass(38, 27)
    )

    softcap: float | None = extension(Kind.FLOAT)
    alibi_slopes: Tensor | None = extension(Kind.TENSOR, IN)
    cu_seqlens_q: Tensor | None = extension(Kind.TENSOR, IN)
    cu_seqlens_kv: Tensor | None = extension(Kind.TENSOR, IN)
    max_seqlen_q: int | None = extension(Kind.INT64)
    max_seqlen_kv: int | None = extension(Kind.INT64)
    score_program: Sequence[int] = extension(Kind.INT64_LIST, need=Need.DEFAULT)
    captures: list[Tensor] = extension(Kind.TENSOR_LIST, IN, Need.DEFAULT)
    block_kinds: Tensor | None = extension(Kind.TENSOR, IN)

    set_q, get_q = accessors(q)
    set_k, get_k = accessors(k)
    set_v, get_v = accessors(v)
    set_bias, get_bias = accessors(attn_mask)
    set_seq_len_q, get_seq_len_q = accessors(seq_len_q)
    set_seq_len_kv, get_seq_len_kv = accessors(seq_len_kv)
    set_seed, get_seed = accessors(seed)
    set_offset, get_offset = accessors(offset)
    set_dropout_mask, get_dropout_mask = accessors(dropout_mask)
    set_dropout_scale, get_dropout_scale = accessors(dropout_scale)
    set_alibi_mask, get_alibi_mask = accessors(alibi_mask)
    set_padding_mask, get_padding_mask = accessors(padding_mask)
    set_causal_mask, get_causal_mask = accessors(causal_mask)
    set_causal_mask_bottom_right, get_causal_mask_bottom_right = accessors(causal_mask_bottom_right)
    set_dropout_probability, get_dropout_probability = accessors(dropout_probability)
    set_attn_scale_value, get_attn_scale_value = accessors(attn_scale_value)
    set_diagonal_band_left_bound, get_diagonal_band_left_bound = accessors(left_bound)
    set_diagonal_band_right_bound, get_diagonal_band_right_bound = accessors(right_bound)
    set_diagonal_alignment, get_diagonal_alignment = accessors(diagonal_alignment)
    set_softcap, get_softcap = accessors(softcap)
    set_alibi_slopes, get_alibi_slopes = accessors(alibi_slopes)
    set_cu_seqlens_q, get_cu_seqlens_q = accessors(cu_seqlens_q)
    set_cu_seqlens_kv, get_cu_seqlens_kv = accessors(cu_seqlens_kv)
    set_max_seqlen_q, get_max_seqlen_q = accessors(max_seqlen_q)
    set_max_seqlen_kv, get_max_seqlen_kv = accessors(max_seqlen_kv)
    set_score_program, get_score_program = accessors(score_program)
    set_captures, get_captures = accessors(captures)
    set_block_kinds, get_block_kinds = accessors(block_kinds)

    def set_attn_scale(self, scale: Tensor | float) -> Self:
        """Sets the scale tensor or, given a number, the scale value. The tensor wins over it."""
        if isinstance(scale, numbers.Real | float | int):
            self.attn_scale_value = float(scale)
        else:
            self.scale = scale
        return self

    def get_attn_scale(self) -> Tensor | None:
        return self.scale

    def set_sliding_window_length(self, length: int) -> Self:
        """Sets the left bound, so a query sees `length` keys before the one on the diagonal."""
        return self.set_diagonal_band_left_bound(length)

    def set_score_mod(self, modifier: Callable[..., Any]) -> Self:
        return self._latch_unsupported(
            "a score modifier is not supported through set_score_mod: use set_score_functions"
        )

    def set_score_functions(
        self,
        score_mod: Callable[..., Any] | None = None,
        mask_mod: Callable[..., Any] | None = None,
    ) -> Self:
        """Traces `score_mod(score, b, h, i, j)` and `mask_mod(b, h, i, j)` into `score_program`."""
        self._trace(score_mod, mask_mod)
        return self

    def _trace(self, score_mod: Any, mask_mod: Any, differentiated: Collection[Tensor] = ()) -> Any:
        from .._scores.program import link, trace  # The build imports this package on its own.

        program = link(
            trace(score_mod, False), trace(mask_mod, True), lambda x: x in differentiated
        )
        self.score_program, self.captures = list(program.words), program.captures
        return program

    def _set_dropout_generator(self, probability: float, seed: Tensor, offset: Tensor) -> Self:
        return self.set_dropout_probability(probability).set_seed(seed).set_offset(offset)

    def fills_outputs(self) -> bool:
        return self.cu_seqlens_q is None and self.cu_seqlens_kv is None


@dataclass(kw_only=True, eq=False)
class SdpaAttributes(_SdpaCommon):
    """o = softmax(scale * q k^T + bias) v, with dims in [batch, head, sequence, feature] order.

    `stats` is the log of each row's sum of exponentials, which the backward pass needs.
    `alibi_slopes` broadcasts to [batch, heads, 1, 1], and gives ALiBi the caller's own slopes.

    `k_new` and `v_new` are first written into `k` and `v`, in place, after the `seq_len_kv` keys
    that those hold. `rotary_cos` and `rotary_sin` then rotate q and the new keys. `cache_batch_idx`
    says which entry of the cache each sequence has, and `cache_leftpad` where its keys begin.

    `score_program` is a traced score_mod and mask_mod, which read `captures`. `block_kinds` is the
    `kinds` of a `BlockMask`.

    A node that sets one of these, `softcap`, `alibi_slopes` or a packed batch (`cu_seqlens_*`,
    `max_seqlen_*`) is saved as the custom op `hipdnn.sdpa`: AMD's formats have no place for them.
    """

    schema = Schema(
        call="sdpa",
        union_tag=12,
        descriptor_type="HIPDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_SDPA_FORWARD_EXT",
        compute_type_attribute="HIPDNN_ATTR_SDPA_FWD_COMP_TYPE_EXT",
        tensor_prefix="HIPDNN_ATTR_OPERATION_SDPA_FWD_",
        parameter_prefix="HIPDNN_ATTR_SDPA_FWD_",
        json_group="attributes",
        node_name="SdpaFwd",
        custom_op_id="hipdnn.sdpa",
    )

    o: Tensor | None = tensor(OUT, "ODESC", 3, Need.REQUIRED)
    page_table_k: Tensor | None = tensor(IN, "PAGE_TABLE_KDESC", 12)
    page_table_v: Tensor | None = tensor(IN, "PAGE_TABLE_VDESC", 13)
    block_mask: Tensor | None = tensor(IN, "BLOCK_MASK_DESC", 14)
    sink_token: Tensor | None = tensor(IN, "SINK_TOKEN_EXT", 15)
    descale_q: Tensor | None = tensor(IN, "DESCALE_Q_EXT", 16)
    descale_k: Tensor | None = tensor(IN, "DESCALE_K_EXT", 17)
    descale_v: Tensor | None = tensor(IN, "DESCALE_V_EXT", 18)
    descale_s: Tensor | None = tensor(IN, "DESCALE_S_EXT", 19)
    scale_s: Tensor | None = tensor(IN, "SCALE_S_EXT", 20)
    scale_o: Tensor | None = tensor(IN, "SCALE_O_EXT", 21)
    stats: Tensor | None = tensor(OUT, "STATSDESC", 22)
    max: Tensor | None = tensor(OUT, "MAX_EXT", 23)
    sum_exp: Tensor | None = tensor(OUT, "SUM_EXP_EXT", 24)
    rng_dump: Tensor | None = tensor(OUT, "RNG_DUMP_EXT", 25)
    amax_s: Tensor | None = tensor(OUT, "AMAX_S_EXT", 26)
    amax_o: Tensor | None = tensor(OUT, "AMAX_O_EXT", 27)
    generate_stats: bool | None = parameter(Kind.BOOL, "GENERATE_STATS_EXT", 28, Need.NULLABLE)
    max_seq_len_kv: int | None = parameter(Kind.INT32, "MAX_SEQ_LEN_KV_EXT", 37, Need.NULLABLE)
    mma_core_mode: DataType = parameter(DataType, "MMA_CORE_MODE_EXT", 39)
    implementation: AttentionImplementation = parameter(
        AttentionImplementation, "IMPLEMENTATION_EXT", 40
    )

    k_new: Tensor | None = extension(Kind.TENSOR, IN)
    v_new: Tensor | None = extension(Kind.TENSOR, IN)
    rotary_cos: Tensor | None = extension(Kind.TENSOR, IN)
    rotary_sin: Tensor | None = extension(Kind.TENSOR, IN)
    rotary_interleaved: bool | None = extension(Kind.BOOL)
    cache_batch_idx: Tensor | None = extension(Kind.TENSOR, IN)
    cache_leftpad: Tensor | None = extension(Kind.TENSOR, IN)

    set_o, get_o = accessors(o)
    set_page_table_k, get_page_table_k = accessors(page_table_k)
    set_page_table_v, get_page_table_v = accessors(page_table_v)
    set_block_mask, get_block_mask = accessors(block_mask)
    set_sink_token, get_sink_token = accessors(sink_token)
    set_descale_q, get_descale_q = accessors(descale_q)
    set_descale_k, get_descale_k = accessors(descale_k)
    set_descale_v, get_descale_v = accessors(descale_v)
    set_descale_s, get_descale_s = accessors(descale_s)
    set_scale_s, get_scale_s = accessors(scale_s)
    set_scale_o, get_scale_o = accessors(scale_o)
    set_stats, get_stats = accessors(stats)
    set_max, get_max = accessors(max)
    set_sum_exp, get_sum_exp = accessors(sum_exp)
    set_rng_dump, get_rng_dump = accessors(rng_dump)
    set_amax_s, get_amax_s = accessors(amax_s)
    set_amax_o, get_amax_o = accessors(amax_o)
    set_generate_stats, get_generate_stats = accessors(generate_stats)
    set_paged_attention_max_seq_len_kv, get_paged_attention_max_seq_len_kv = accessors(
        max_seq_len_kv
    )
    set_mma_core_mode, get_mma_core_mode = accessors(mma_core_mode)
    set_implementation, get_implementation = accessors(implementation)
    set_k_new, get_k_new = accessors(k_new)
    set_v_new, get_v_new = accessors(v_new)
    set_rotary_cos, get_rotary_cos = accessors(rotary_cos)
    set_rotary_sin, get_rotary_sin = accessors(rotary_sin)
    set_rotary_interleaved, get_rotary_interleaved = accessors(rotary_interleaved)
    set_cache_batch_idx, get_cache_batch_idx = accessors(cache_batch_idx)
    set_cache_leftpad, get_cache_leftpad = accessors(cache_leftpad)

    @overload
    def set_dropout(self, probability: float, seed: Tensor, offset: Tensor, /) -> Self: ...
    @overload
    def set_dropout(self, mask: Tensor, scale: Tensor, /) -> Self: ...
    def set_dropout(self, first: Any, second: Tensor, third: Any = None, /) -> Self:
        """Drops weights by the generator or by an explicit mask, as the first argument says."""
        if isinstance(first, numbers.Real):
            return self._set_dropout_generator(float(first), second, third)
        return self.set_dropout_mask(first).set_dropout_scale(second)


@dataclass(kw_only=True, eq=False)
class SdpaBackwardAttributes(_SdpaCommon):
    """The gradients of attention, from the forward pass's `o` and `stats` and the gradient `do`.

    `dstats` is the gradient that reaches `stats`. `dsink` receives the gradient of `sink`. A node
    that sets one of these three, or an extension field that the forward pass has too, is saved as
    the custom op `hipdnn.sdpa_backward`.
    """

    schema = Schema(
        call="sdpa_backward",
        union_tag=15,
        descriptor_type="HIPDNN_BACKEND_OPERATION_SDPA_BWD_DESCRIPTOR_EXT",
        operation_type="HIPDNN_OPERATION_TYPE_SDPA_BACKWARD_EXT",
        compute_type_attribute="HIPDNN_ATTR_SDPA_BWD_COMP_TYPE_EXT",
        tensor_prefix="HIPDNN_ATTR_OPERATION_SDPA_BWD_",
        parameter_prefix="HIPDNN_ATTR_SDPA_BWD_",
        json_group="parameters",
        node_name="SdpaBwd",
        backward=True,
        custom_op_id="hipdnn.sdpa_backward",
    )

    o: Tensor | None = tensor(IN, "O_EXT", 3, Need.REQUIRED)
    do: Tensor | None = tensor(IN, "DO_EXT", 4, Need.REQUIRED)
    stats: Tensor | None = tensor(IN, "STATS_EXT", 5, Need.REQUIRED)
    dq: Tensor | None = tensor(OUT, "DQ_EXT", 6, Need.REQUIRED)
    dk: Tensor | None = tensor(OUT, "DK_EXT", 7, Need.REQUIRED)
    dv: Tensor | None = tensor(OUT, "DV_EXT", 8, Need.REQUIRED)
    dropout_scale_inv: Tensor | None = tensor(IN, "DROPOUT_SCALE_INV_EXT", 17)
    dbias: Tensor | None = tensor(OUT, "DBIAS_EXT", 18)

    dstats: Tensor | None = extension(Kind.TENSOR, IN)
    sink: Tensor | None = extension(Kind.TENSOR, IN)
    dsink: Tensor | None = extension(Kind.TENSOR, OUT)
    dcaptures: list[Tensor] = extension(Kind.TENSOR_LIST, OUT, Need.DEFAULT)

    set_o, get_o = accessors(o)
    set_do, get_do = accessors(do)
    set_stats, get_stats = accessors(stats)
    set_dq, get_dq = accessors(dq)
    set_dk, get_dk = accessors(dk)
    set_dv, get_dv = accessors(dv)
    set_dropout_scale_inv, get_dropout_scale_inv = accessors(dropout_scale_inv)
    set_dbias, get_dbias = accessors(dbias)
    set_dstats, get_dstats = accessors(dstats)
    set_sink, get_sink = accessors(sink)
    set_dsink, get_dsink = accessors(dsink)
    set_dcaptures, get_dcaptures = accessors(dcaptures)

    @overload
    def set_dropout(self, probability: float, seed: Tensor, offset: Tensor, /) -> Self: ...
    @overload
    def set_dropout(self, mask: Tensor, scale: Tensor, scale_inv: Tensor, /) -> Self: ...
    def set_dropout(self, first: Any, second: Tensor, third: Tensor, /) -> Self:
        """Drops weights by the generator or by an explicit mask, as the first argument says."""
        if isinstance(first, numbers.Real):
            return self._set_dropout_generator(float(first), second, third)
        return self.set_dropout_mask(first).set_dropout_scale(second).set_dropout_scale_inv(third)

    def set_score_functions(
        self,
        score_mod: Callable[..., Any] | None = None,
        mask_mod: Callable[..., Any] | None = None,
        gradients: Mapping[Tensor, Tensor] | None = None,
    ) -> Self:
        """Sets the forward pass's functions, which are differentiated here.

        `gradients` gives, for a tensor that `score_mod` reads, the output that gets its gradient.
        That is row-major, and FLOAT unless q is DOUBLE.
        """
        gradients = gradients or {}
        program = self._trace(score_mod, mask_mod, gradients)
        order = program.gradient_order(gradients)
        self.dcaptures = [[*gradients.values()][order.index(at)] for at in range(len(order))]
        return self

    # These exist for source compatibility with cuDNN. Each makes validation fail with its reason.

    def set_score_mod_bprop(self, modifier: Callable[..., Any]) -> Self:
        return self._latch_unsupported(
            "score-modifier backprop is not supported: set_score_functions finds the derivative"
        )

    def set_max_total_seq_len_q(self, tokens: int) -> Self:
        return self._latch_unsupported(
            "max_total_seq_len_q is not supported: pack a batch with set_cu_seqlens_q"
        )

    def set_max_total_seq_len_kv(self, tokens: int) -> Self:
        return self._latch_unsupported(
            "max_total_seq_len_kv is not supported: pack a batch with set_cu_seqlens_kv"
        )

    def set_rng_dump(self, dump: Tensor) -> Self:
        return self._latch_unsupported(
            "an RNG dump is not supported in backward: the forward pass dumps the same mask"
        )

    def set_sink_token(self, sink: Tensor) -> Self:
        return self._latch_unsupported(
            "a sink token is not supported through set_sink_token: use set_sink"
        )

    def set_dsink_token(self, dsink: Tensor) -> Self:
        return self._latch_unsupported(
            "a sink-token gradient is not supported through set_dsink_token: "
            "use set_sink and set_dsink"
        )

    def set_deterministic_algorithm(self, deterministic: bool) -> Self:
        if not deterministic:
            return self
        return self._latch_unsupported(
            "Deterministic gradients are a choice of the plan, not of the node: "
            "use Graph.build(deterministic=True)"
        )


class SdpaMethods(GraphMethods):
    def sdpa(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        attributes: SdpaAttributes | None = None,
        *,
        score_mod: Callable[..., Any] | None = None,
        mask_mod: Callable[..., Any] | None = None,
        **fields: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """Attention. Returns o, and stats or None as `generate_stats` says."""
        node = configure(SdpaAttributes, attributes, fields, q=q, k=k, v=v)
        if score_mod or mask_mod:
            node.set_score_functions(score_mod, mask_mod)
        results = ("o", "stats") if node.generate_stats else ("o",)
        return self._add(node, *results)[0], node.stats

    def sdpa_backward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        o: Tensor,
        do: Tensor,
        stats: Tensor,
        attributes: SdpaBackwardAttributes | None = None,
        *,
        score_mod: Callable[..., Any] | None = None,
        mask_mod: Callable[..., Any] | None = None,
        capture_gradients: Mapping[Tensor, Tensor] | None = None,
        **fields: Any,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of attention. Returns dq, dk and dv.

        The three keywords go to `SdpaBackwardAttributes.set_score_functions`.
        """
        node = configure(
            SdpaBackwardAttributes, attributes, fields, q=q, k=k, v=v, o=o, do=do, stats=stats
        )
        if score_mod or mask_mod or capture_gradients:
            node.set_score_functions(score_mod, mask_mod, capture_gradients)
        dq, dk, dv = self._add(node, "dq", "dk", "dv")
        return dq, dk, dv
