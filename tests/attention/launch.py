"""Runs one attention node through the public Graph API, on memory that the test laid out."""

import contextlib
import functools
from dataclasses import dataclass, field

import hipdnn
import numpy as np
from hipdnn.backend import check, ffi, lib

from attention.storage import GUARD_BYTES, TYPE_NAMES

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


@functools.cache
def handle_on(device):
    return hipdnn.Handle(device)


def make_graph(job):
    """The graph, and its tensors by role."""
    graph = hipdnn.Graph(name="attention")
    results = ("dq", "dk", "dv") if job.backward else ("o", "stats")
    tensors = {
        role: hipdnn.Tensor()
        for role in (*job.buffers, *job.constants, *job.runtime_scalars)
        if role not in results
    }

    def describe(role):
        buffer = job.buffers[role]
        tensors[role].set_dim(buffer.dims).set_stride(buffer.strides)
        tensors[role].set_data_type(hipdnn.DataType[TYPE_NAMES[buffer.memory.dtype]])
        if buffer.output:
            tensors[role].set_output(True)
        if buffer.ragged_offsets:
            tensors[role].set_ragged_offset(tensors[buffer.ragged_offsets])

    for role in tensors.keys() & job.buffers.keys():
        describe(role)
    for role, value in job.constants.items():
        tensors[role].set_value(value)
    for role, value in job.runtime_scalars.items():
        tensors[role].set_data_type(hipdnn.DataType[TYPE_NAMES[value.dtype]])
        tensors[role].set_dim([1]).set_stride([1]).set_as_runtime_parameter()

    attributes = hipdnn.SdpaBackwardAttributes() if job.backward else hipdnn.SdpaAttributes()
    inputs = BACKWARD_INPUTS if job.backward else FORWARD_INPUTS
    offsets = {buffer.ragged_offsets for buffer in job.buffers.values()}
    optional = [item for item in tensors.items() if item[0] not in {*inputs, *offsets}]
    for name, value in (*optional, *job.attributes.items()):
        getattr(attributes, f"set_{name}")(value)

    add_node = graph.sdpa_backward if job.backward else graph.sdpa
    made = add_node(*(tensors[role] for role in inputs), attributes)
    for role, tensor in zip(results, made, strict=True):
        if role in job.buffers:
            tensors[role] = tensor
            describe(role)
    for uid, (role, tensor) in enumerate(tensors.items(), 1):
        tensor.set_name(role).set_uid(uid)
    return graph, tensors


class DeviceMemory(contextlib.ExitStack):
    """Allocations that are freed together."""

    def __init__(self, handle):
        super().__init__()
        self.handle = handle.pointer

    def _call(self, function, *arguments):
        check(function(self.handle, *arguments))

    def allocate(self, size):
        pointer = ffi.new("void**")
        self._call(lib.hipdnnAllocate_ext, size, pointer)
        self.callback(lib.hipdnnFree_ext, self.handle, pointer[0])
        return int(ffi.cast("uintptr_t", pointer[0]))

    def copy(self, destination, source, size):
        addresses = (ffi.cast("void*", address) for address in (destination, source))
        self._call(lib.hipdnnCopy_ext, *addresses, size)

    def upload(self, address, array):
        self.copy(address, array.ctypes.data, array.nbytes)

    def download(self, address, array):
        self.copy(array.ctypes.data, address, array.nbytes)


class Launch(DeviceMemory):
    """A job that is planned, with its buffers on the device and a workspace full of NaN."""

    def __init__(self, handle, engine, job):
        super().__init__(handle)
        self.job = job
        self.graph, tensors = make_graph(job)
        self.plan = self.graph.build(handle, engine=engine, deterministic=job.deterministic)
        assert self.plan.engine == engine

        self.pieces = self._place(job.buffers)
        pointers = {}
        for role, buffer in job.buffers.items():
            self.write(role, buffer.memory)
            pointers[role] = self.pieces[role][0] + buffer.start * buffer.memory.itemsize
        self.host_scalars = {role: np.array(x) for role, x in job.runtime_scalars.items()}
        pointers.update({role: x.ctypes.data for role, x in self.host_scalars.items()})
        variant_pack = {tensors[role].get_uid(): pointer for role, pointer in pointers.items()}

        self.workspace = np.full(self.plan.workspace_size + 2 * GUARD_BYTES, 0xFF, np.uint8)
        self.workspace_address = self.allocate(self.workspace.nbytes)
        self.upload(self.workspace_address, self.workspace)
        self.execute = functools.partial(
            self.graph.execute, handle, variant_pack, self.workspace_address + GUARD_BYTES
        )

    def _place(self, buffers):
        """The address of each piece of each buffer.

        Only a buffer with a pitch has several pieces. Those buffers share one allocation of some
        gigabytes, of which only the pieces are touched.
        """
        pieces, column = {}, 0
        spread = [buffer for buffer in buffers.values() if buffer.pitch]
        if spread:
            rows = max(len(buffer.memory) for buffer in spread)
            width = sum(buffer.memory[0].nbytes + GUARD_BYTES for buffer in spread)
            shared = self.allocate((rows - 1) * spread[0].pitch + width)
        for role, buffer in buffers.items():
            if buffer.pitch:
                pieces[role] = [
                    shared + column + row * buffer.pitch for row in range(len(buffer.memory))
                ]
                column += -(-buffer.memory[0].nbytes // GUARD_BYTES) * GUARD_BYTES
            else:
                pieces[role] = [self.allocate(buffer.memory.nbytes)]
        return pieces

    def _pairs(self, role, memory):
        return zip(self.pieces[role], np.atleast_2d(memory), strict=True)

    def write(self, role, memory):
        for address, piece in self._pairs(role, memory):
            self.upload(address, piece)

    def read_all(self):
        """Every buffer's memory as it is now."""
        memories = {role: np.empty_like(b.memory) for role, b in self.job.buffers.items()}
        for role, memory in memories.items():
            for address, piece in self._pairs(role, memory):
                self.download(address, piece)
        self.download(self.workspace_address, self.workspace)
        guards = self.workspace[:GUARD_BYTES], self.workspace[-GUARD_BYTES:]
        assert (np.concatenate(guards) == 0xFF).all(), "wrote outside the workspace"
        return memories


def run(device, engine, job, times=1):
    """Every buffer's memory after each run. Later runs find what earlier ones left."""
    with Launch(handle_on(device), engine, job) as launch:
        results = []
        for _ in range(times):
            launch.execute()
            results.append(launch.read_all())
        return results


def workspace_size(device, engine, job):
    graph, _ = make_graph(job)
    plan = graph.build(handle_on(device), engine=engine, deterministic=job.deterministic)
    return plan.workspace_size
