"""Matmul: plain, and grouped for a mixture of experts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .enums import MoeGroupedMatmulMode
from .fields import (
    IN,
    OMITTED,
    OUT,
    Kind,
    Need,
    Schema,
    accessors,
    parameter,
    tensor,
)
from .methods import GraphMethods, configure
from .operation import Operation

if TYPE_CHECKING:
    from .tensor import Tensor


@dataclass(kw_only=True, eq=False)
class MatmulAttributes(Operation):
    """c [..., M, N] = a [..., M, K] @ b [..., K, N]. Strides express a transpose.

    The ranks are equal. On each batch axis one size divides the other, and each entry of the
    smaller operand serves that many consecutive entries of c.
    """

    schema = Schema(
        call="matmul",
        union_tag=9,
        descriptor_type="HIPDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_MATMUL_EXT",
        compute_type_attribute="HIPDNN_ATTR_MATMUL_COMP_TYPE",
        tensor_prefix="HIPDNN_ATTR_OPERATION_MATMUL_",
    )

    a: Tensor | None = tensor(IN, "ADESC", 0, Need.REQUIRED)
    b: Tensor | None = tensor(IN, "BDESC", 1, Need.REQUIRED)
    c: Tensor | None = tensor(OUT, "CDESC", 2, Need.REQUIRED)

    set_a, get_a = accessors(a)
    set_b, get_b = accessors(b)
    set_c, get_c = accessors(c)


@dataclass(kw_only=True, eq=False)
class MoeGroupedMatmulAttributes(Operation):
    """Multiplies groups of the rows of token [1, T, K], each by one expert of weight [E, K, N].

    Group g starts at row first_token_offset[g] and uses expert g mod E. GATHER reads row r from
    token_index[r]. SCATTER writes it to token_index[r] * top_k + token_ks[r]. The offsets are INT32
    [groups, 1, 1], and the two lists INT32 [1, rows, 1]. Rows that nothing writes are 0.
    """

    schema = Schema(
        call="moe_grouped_matmul",
        union_tag=22,
        descriptor_type="HIPDNN_BACKEND_OPERATION_MOE_GROUPED_MATMUL_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_MOE_GROUPED_MATMUL_EXT",
        compute_type_attribute="HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MATH_PREC",
        tensor_prefix="HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_",
    )

    token: Tensor | None = tensor(IN, "TOKEN_DESC", 0, Need.REQUIRED)
    weight: Tensor | None = tensor(IN, "WEIGHT_DESC", 1, Need.REQUIRED)
    first_token_offset: Tensor | None = tensor(IN, "FIRST_TOKEN_OFFSET_DESC", 2, Need.REQUIRED)
    token_index: Tensor | None = tensor(IN, "TOKEN_INDEX_DESC", 3, irregular=OMITTED)
    token_ks: Tensor | None = tensor(IN, "TOKEN_KS_DESC", 4, irregular=OMITTED)
    output: Tensor | None = tensor(OUT, "OUTPUT_DESC", 5, Need.REQUIRED)
    mode: MoeGroupedMatmulMode = parameter(MoeGroupedMatmulMode, "MODE", 6)
    top_k: int = parameter(Kind.INT32, "TOP_K", 7)

    set_token, get_token = accessors(token)
    set_weight, get_weight = accessors(weight)
    set_first_token_offset, get_first_token_offset = accessors(first_token_offset)
    set_token_index, get_token_index = accessors(token_index)
    set_token_ks, get_token_ks = accessors(token_ks)
    set_output, get_output = accessors(output)
    set_mode, get_mode = accessors(mode)
    set_top_k, get_top_k = accessors(top_k)


@dataclass(kw_only=True, eq=False)
class MoeGroupedMatmulBwdAttributes(Operation):
    """The gradient dweight [E, K, N] of a grouped matmul with one group for each expert.

    doutput is [1, T, N], token [1, T, K] and first_token_offset INT32 [E, 1, 1].
    """

    schema = Schema(
        call="moe_grouped_matmul_bwd",
        union_tag=23,
        descriptor_type="HIPDNN_BACKEND_OPERATION_MOE_GROUPED_MATMUL_BWD_DESCRIPTOR",
        operation_type="HIPDNN_OPERATION_TYPE_MOE_GROUPED_MATMUL_BWD_EXT",
        compute_type_attribute="HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_BWD_MATH_PREC",
        tensor_prefix="HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_BWD_",
    )

    doutput: Tensor | None = tensor(IN, "DOUTPUT_DESC", 0, Need.REQUIRED)
    token: Tensor | None = tensor(IN, "TOKEN_DESC", 1, Need.REQUIRED)
    first_token_offset: Tensor | None = tensor(IN, "FIRST_TOKEN_OFFSET_DESC", 2, Need.REQUIRED)
    dweight: Tensor | None = tensor(OUT, "DWEIGHT_DESC", 3, Need.REQUIRED)

    set_doutput, get_doutput = accessors(doutput)
    set_token, get_token = accessors(token)
    set_first_token_offset, get_first_token_offset = accessors(first_token_offset)
    set_dweight, get_dweight = accessors(dweight)


class MatmulMethods(GraphMethods):
    def matmul(
        self, a: Tensor, b: Tensor, attributes: MatmulAttributes | None = None, **fields: Any
    ) -> Tensor:
        """Multiplies matrices: a @ b."""
        node = configure(MatmulAttributes, attributes, fields, a=a, b=b)
        return self._add(node, "c")[0]

    def moe_grouped_matmul(
        self,
        token: Tensor,
        weight: Tensor,
        first_token_offset: Tensor,
        token_index: Tensor | None = None,
        token_ks: Tensor | None = None,
        attributes: MoeGroupedMatmulAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """Multiplies each group of rows of `token` by its expert's weights."""
        node = configure(
            MoeGroupedMatmulAttributes,
            attributes,
            fields,
            token=token,
            weight=weight,
            first_token_offset=first_token_offset,
            token_index=token_index,
            token_ks=token_ks,
        )
        return self._add(node, "output")[0]

    def moe_grouped_matmul_bwd(
        self,
        doutput: Tensor,
        token: Tensor,
        first_token_offset: Tensor,
        attributes: MoeGroupedMatmulBwdAttributes | None = None,
        **fields: Any,
    ) -> Tensor:
        """The gradient of the experts' weights."""
        node = configure(
            MoeGroupedMatmulBwdAttributes,
            attributes,
            fields,
            doutput=doutput,
            token=token,
            first_token_offset=first_token_offset,
        )
        return self._add(node, "dweight")[0]
