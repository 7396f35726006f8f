"""The classes of a graph's parts in which AMD's conventions differ from hipdnn's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

import hipdnn
from hipdnn import DataType, ScalarType
from hipdnn.ops.tensor import Scalar

from ._error import step


class Tensor(hipdnn.Tensor):
    validate: Any = step(hipdnn.Tensor.validate)

    @staticmethod
    def create(dims: Iterable[int], data_type: DataType) -> Tensor:
        """A row-major tensor with no uid."""
        return Tensor(**vars(hipdnn.Tensor.create(dims, data_type)))

    def set_value(self, value: Scalar, data_type: DataType | ScalarType | None = None) -> Self:
        """As hipdnn's, whose second argument may also be the scalar's data type."""
        if isinstance(data_type, ScalarType):
            return super().set_value(value, data_type)
        self.data_type = self.data_type if data_type is None else data_type
        return super().set_value(value)

    def clear_value(self) -> Self:
        self.value = None
        return self

    def get_is_runtime_pass_by_value(self) -> bool:
        return self.is_runtime_parameter

    def get_has_compile_time_constant(self) -> bool:
        return self.value is not None and not self.is_runtime_parameter


class BlockScaleDequantizeAttributes(hipdnn.BlockScaleDequantizeAttributes):
    def set_block_size(self, value: Iterable[int] | int, idx: int = 0) -> Self:
        """Sets all the sizes, or the one at `idx`. Those before it that are not set become 1."""
        if isinstance(value, Iterable):
            self.block_size = list(value)
        else:
            before = [*self.block_size, *[1] * idx][:idx]
            self.block_size = [*before, value, *self.block_size[idx + 1 :]]
        return self


class CustomOpAttributes(hipdnn.CustomOpAttributes):
    def set_data(self, data: Iterable[int]) -> Self:
        self.data = bytes(data)
        return self

    def get_data(self) -> list[int]:  # type: ignore[override]
        return list(self.data)


class SdpaAttributes(hipdnn.SdpaAttributes):
    unfuse_fma_hint = False  # No engine reads it, and no file holds it.

    set_paged_attention_k_table = hipdnn.SdpaAttributes.set_page_table_k
    set_paged_attention_v_table = hipdnn.SdpaAttributes.set_page_table_v
    set_logit_max = hipdnn.SdpaAttributes.set_max
    set_score_sum_exp = hipdnn.SdpaAttributes.set_sum_exp

    def set_unfuse_fma(self, unfuse: bool) -> Self:
        self.unfuse_fma_hint = unfuse
        return self
