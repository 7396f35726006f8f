"""One attention node, made through the public Graph API, and the memory that it runs on."""

from dataclasses import dataclass, field

import hipdnn
from buffers import TYPE_NAMES

FORWARD_INPUTS = ("q", "k", "v")
BACKWARD_INPUTS = ("q", "k", "v", "o", "do", "stats")


@dataclass
class Job:
    """Tensors and attributes are named as their setters are."""

    backward: bool
    buffers: dict = field(default_factory=dict)
    constants: dict = field(default_factory=dict)  # scalars stored in the graph
    runtime_scalars: dict = field(default_factory=dict)  # scalars passed by host pointer
    attributes: dict = field(default_factory=dict)
    deterministic: bool = False
    workspace_byte: int = 0xFF  # NaN
    knobs: dict = field(default_factory=dict)

    def make_graph(self):
        """The graph, and its tensors by role."""
        graph = hipdnn.Graph(name="attention")
        results = ("dq", "dk", "dv") if self.backward else ("o", "stats")
        tensors = {
            role: hipdnn.Tensor()
            for role in (*self.buffers, *self.constants, *self.runtime_scalars)
            if role not in results
        }

        def describe(role):
            buffer = self.buffers[role]
            tensors[role].set_dim(buffer.dims).set_stride(buffer.strides)
            tensors[role].set_data_type(hipdnn.DataType[TYPE_NAMES[buffer.memory.dtype]])
            if buffer.output:
                tensors[role].set_output(True)
            if buffer.ragged_offsets:
                tensors[role].set_ragged_offset(tensors[buffer.ragged_offsets])

        for role in tensors.keys() & self.buffers.keys():
            describe(role)
        for role, value in self.constants.items():
            tensors[role].set_value(value)
        for role, value in self.runtime_scalars.items():
            tensors[role].set_data_type(hipdnn.DataType[TYPE_NAMES[value.dtype]])
            tensors[role].set_dim([1]).set_stride([1]).set_as_runtime_parameter()

        attributes = hipdnn.SdpaBackwardAttributes() if self.backward else hipdnn.SdpaAttributes()
        inputs = BACKWARD_INPUTS if self.backward else FORWARD_INPUTS
        offsets = {buffer.ragged_offsets for buffer in self.buffers.values()}
        optional = [item for item in tensors.items() if item[0] not in {*inputs, *offsets}]
        for name, value in (*optional, *self.attributes.items()):
            getattr(attributes, f"set_{name}")(value)

        add_node = graph.sdpa_backward if self.backward else graph.sdpa
        made = add_node(*(tensors[role] for role in inputs), attributes)
        for role, tensor in zip(results, made, strict=True):
            if role in self.buffers:
                tensors[role] = tensor
                describe(role)
        for uid, (role, tensor) in enumerate(tensors.items(), 1):
            tensor.set_name(role).set_uid(uid)
        return graph, tensors
