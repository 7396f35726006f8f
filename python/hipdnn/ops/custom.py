"""An operation that only its engine understands."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .fields import CUSTOM_OP, IN, OUT, Irregular, Kind, Need, accessors, parameter, tensor_list
from .methods import GraphMethods, configure
from .operation import Operation

if TYPE_CHECKING:
    from .tensor import Tensor


@dataclass(kw_only=True, eq=False)
class CustomOpAttributes(Operation):
    """An id, by convention `<plugin>.<operation>`, and opaque bytes for the engine that claims it.

    Nothing but types is inferred: the caller sets each output's dims and strides.
    """

    schema = CUSTOM_OP

    custom_op_id: str = parameter(Kind.STRING, "ID_EXT", 0, Need.REQUIRED)
    inputs: list[Tensor] = tensor_list(
        IN, "INPUTS_EXT", 1, Irregular(wire_name="input_tensor_uids")
    )
    outputs: list[Tensor] = tensor_list(
        OUT, "OUTPUTS_EXT", 2, Irregular(wire_name="output_tensor_uids")
    )
    data: bytes = parameter(Kind.BYTES, "DATA_EXT", 3)

    set_custom_op_id, get_custom_op_id = accessors(custom_op_id)
    set_inputs, get_inputs = accessors(inputs)
    set_outputs, get_outputs = accessors(outputs)
    set_data, get_data = accessors(data)


class CustomOpMethods(GraphMethods):
    def custom_op(
        self,
        inputs: Iterable[Tensor],
        num_outputs: int,
        attributes: CustomOpAttributes | None = None,
        **fields: Any,
    ) -> list[Tensor]:
        """An operation that only its engine understands. The caller shapes the outputs."""
        outputs = [self._new_result() for _ in range(num_outputs)]
        self._add(
            configure(CustomOpAttributes, attributes, fields, inputs=list(inputs), outputs=outputs)
        )
        return list(outputs)
